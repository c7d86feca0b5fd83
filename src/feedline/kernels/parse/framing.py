"""TFRecord's frames: 8 bytes of length, their checksum, the data, and its checksum. Each is a masked CRC32C."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import RECORDS_AHEAD, prefetch, word_at
from feedline.kernels.jit import borrowing

Array = NDArray[Any]

HEADER, FOOTER = 12, 4
INTACT, BAD_HEADER, CUT, BAD_DATA = range(4)

# The CRC instruction takes three cycles but can start every cycle, so three stripes of this size are summed at once.
_STRIPE = 1024
_INSTRUCTIONS = {"+sse4.2": ("llvm.x86.sse42.crc32.64.64", 64), "+crc": ("llvm.aarch64.crc32cx", 32)}


def _tables() -> tuple[Array, Array]:
    """What each byte of the CRC register becomes after 8 more bytes of zeros, and after a stripe of zeros."""
    byte = np.arange(256, dtype=np.uint64)
    for _ in range(8):
        byte = (byte >> 1) ^ (byte & 1) * 0x82F63B78
    slices = [byte]
    for _ in range(7):
        slices.append((slices[-1] >> 8) ^ byte[slices[-1] & 255])
    word = np.array(slices[::-1])
    stripe = word[:4]
    for _ in range((_STRIPE // 8).bit_length() - 1):
        stripe = np.bitwise_xor.reduce([stripe[place][(stripe >> 8 * place) & 255] for place in range(4)])
    return word, stripe


_WORD, _SHIFT = _tables()


def _instruction(context: Any) -> tuple[str, int] | None:
    """The CRC instruction and its register's width, if the processor that numba compiles for has one."""
    features = context.codegen().magic_tuple()[2].split(",")
    return next((found for feature, found in _INSTRUCTIONS.items() if feature in features), None)


@intrinsic  # type: ignore[untyped-decorator]
def _has_instruction(typing_context: Any) -> Any:
    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, bool(_instruction(context)))


@intrinsic  # type: ignore[untyped-decorator]
def _by_instruction(typing_context: Any, crc: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = _instruction(context)
        if found is None:
            return arguments[0]
        long, register = ir.IntType(64), ir.IntType(found[1])
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(register, [register, long]), found[0])
        return builder.zext(builder.call(function, [builder.trunc(arguments[0], register), arguments[1]]), long)

    return types.uint64(types.uint64, types.uint64), generate


@borrowing
def _step(crc: Any, word: Any) -> Any:
    if _has_instruction():
        return _by_instruction(crc, word)
    mixed, crc = crc ^ word, np.uint64(0)
    for place in range(8):
        crc ^= _WORD[place, (mixed >> np.uint64(8 * place)) & np.uint64(255)]
    return crc


@borrowing
def _shifted(crc: Any) -> Any:
    moved = np.uint64(0)
    for place in range(4):
        moved ^= _SHIFT[place, (crc >> np.uint64(8 * place)) & np.uint64(255)]
    return moved


@borrowing
def _masked(crc: Any) -> Any:
    value = np.int64(crc) ^ 0xFFFFFFFF
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF


@partial(borrowing, inline=False)
def checksum(data: Array, at: int, end: int) -> Any:
    """The masked CRC32C of `data[at:end]`, which must follow at least 8 other bytes."""
    crc = np.uint64(0xFFFFFFFF)
    while end - at >= 3 * _STRIPE:
        second = third = np.uint64(0)
        for line in range(0, _STRIPE, 64):
            prefetch(data, at + 3 * (_STRIPE + line))  # stripes are too short for the hardware's prefetcher
            for place in range(at + line, at + line + 64, 8):
                crc = _step(crc, word_at(data, place))
                second = _step(second, word_at(data, place + _STRIPE))
                third = _step(third, word_at(data, place + 2 * _STRIPE))
        crc = _shifted(_shifted(crc) ^ second) ^ third
        at += 3 * _STRIPE
    while end - at >= 8:
        crc = _step(crc, word_at(data, at))
        at += 8
    if at < end:
        # The last bytes in one step: zeros before them leave an empty register empty.
        used, spare = np.uint64(8 * (end - at)), np.uint64(64 - 8 * (end - at))
        crc = (crc >> used) ^ _step(np.uint64(0), ((word_at(data, end - 8) >> spare) ^ crc) << spare)
    return _masked(crc)


@borrowing
def _length(data: Array, at: int) -> Any:
    """The length that the header at `at` gives, capped at 2**62, or -1 if its checksum fails."""
    length = word_at(data, at)
    if _masked(_step(np.uint64(0xFFFFFFFF), length)) != np.int64(word_at(data, at + 4) >> np.uint64(32)):
        return -1
    return np.int64(min(length, np.uint64(1 << 62)))


@borrowing
def scan_frames(data: Array, final: bool, limit: int, found: Array) -> tuple[int, int, int]:
    """Like `scan_lines`. A damaged frame, up to the next intact header, counts as one bad record."""
    count = at = 0
    while count < found.shape[1] and at < len(data):
        length = _length(data, at) if len(data) - at >= HEADER else 0
        end = at + HEADER + length + FOOTER
        if length < 0 or end > len(data):
            if 0 <= length <= limit and not final:
                break
            end = at + 1
            while len(data) - end >= HEADER and _length(data, end) < 0:
                end += 1
            if len(data) - end < HEADER:
                if not final:
                    break
                end = len(data)
        found[0, count], found[1, count], found[2, count] = at, end, count
        count += 1
        at = end
    return count, at, count


@borrowing
def verify(data: Array, starts: Array, ends: Array, status: Array) -> None:
    for row in range(len(starts)):
        prefetch(data, starts[min(row + RECORDS_AHEAD, len(starts) - 1)])
        start, end = starts[row], ends[row]
        if start < 0 or end > len(data) or end - start < HEADER:
            status[row] = CUT
        elif _length(data, start) < 0:
            status[row] = BAD_HEADER
        elif _length(data, start) != end - start - HEADER - FOOTER:
            status[row] = CUT
        elif checksum(data, start + HEADER, end - FOOTER) != np.int64(word_at(data, end - 8) >> np.uint64(32)):
            status[row] = BAD_DATA
        else:
            status[row] = INTACT


@borrowing
def seal(data: Array, offsets: Array) -> None:
    """Write the headers and footers of frames whose data is in place."""
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        length = end - start - HEADER - FOOTER
        first = _masked(_step(np.uint64(0xFFFFFFFF), np.uint64(length)))
        last = checksum(data, start + HEADER, end - FOOTER)
        for place in range(8):
            data[start + place] = length >> 8 * place & 255
        for place in range(4):
            data[start + 8 + place] = first >> 8 * place & 255
            data[end - FOOTER + place] = last >> 8 * place & 255
