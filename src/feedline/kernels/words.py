"""Splitting UTF-8 at white space as `str.split` does, and giving each distinct word a number."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.jit import kernel
from feedline.kernels.prefetch import prefetch_item

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Keys = NDArray[np.uint64]

SLACK = 80  # bytes that may be read or written beyond the end of a text: a vector, and a key

_LANES = 64
_SPACE = 32
_GROUP = 256
_KEY = 16  # bytes of a word that its key holds
_SPACES = np.uint64(0x2020202020202020)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_OTHER_ODD = np.uint64(0xC2B2AE3D27D4EB4F)
_MASKS = np.array([(1 << 8 * min(max(size - 8, 0), 8)) - 1 for size in range(_KEY + 9)], np.uint64)


def _load(context: Any, builder: Any, data: Any, args: Any, kind: Any) -> Any:
    address = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def _eight(typing: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]`, as one number."""
    return types.uint64(data, types.int64), lambda c, builder, _, args: _load(c, builder, data, args, ir.IntType(64))


@intrinsic  # type: ignore[untyped-decorator]
def _filled(typing: Any, data: Any, at: Any) -> Any:
    """A bit for each of the 64 bytes from `data[at]`: set unless it is a space."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), _LANES)
        differs = builder.icmp_unsigned("!=", _load(context, builder, data, args, vector), vector([_SPACE] * _LANES))
        return builder.bitcast(differs, ir.IntType(_LANES))

    return types.uint64(data, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _lowest(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic  # type: ignore[untyped-decorator]
def _ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _, args: builder.ctpop(args[0])


@kernel
def _blank_wide_spaces(text: Bytes, start: int, end: int) -> None:
    """Overwrite the white space beyond ASCII with spaces."""
    for at in range(start, end):
        lead = text[np.uint64(at)]
        if lead < 0xC2:
            continue
        second, third = np.int64(text[at + 1]), np.int64(text[at + 2])
        if lead == 0xC2 and second in (0x85, 0xA0):
            text[at] = text[at + 1] = _SPACE
        elif lead >> 4 == 0xE:
            point = (np.int64(lead) & 15) << 12 | (second & 63) << 6 | third & 63
            if 0x2000 <= point <= 0x200A or point in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
                text[at] = text[at + 1] = text[at + 2] = _SPACE


@kernel
def find_words(data: Bytes, offsets: Ints, lower: bool, text: Bytes, edges: Ints, lengths: Ints) -> int:
    """Copy each row into `text`, with a space after it and for all white space; with `lower`, A-Z become a-z.

    `edges` gets where each word starts and ends in `text`, and `lengths` the words in each row. Both `text` and `edges`
    need room for the rows' bytes, one more for each row, and SLACK. Returns the number of words.
    """
    shift = np.uint8(32 if lower else 0)
    used = found = 0
    for row in range(len(lengths)):
        source = data[offsets[row] : offsets[row + 1]]
        end = used + len(source)
        target = text[used : end + _LANES]
        seen = np.uint8(0)
        for at in range(len(source)):
            byte = source[at]
            seen = np.uint8(seen | byte)
            blank = (np.uint8(byte - 9) < 5) | (np.uint8(byte - 28) < 4)
            folded = np.uint8(byte | shift) if np.uint8(byte - 65) < 26 else byte
            target[at] = np.uint8(_SPACE) if blank else folded
        target[len(source) :] = _SPACE
        if seen > 127:
            _blank_wide_spaces(text, used, end)

        before, carry = found, np.uint64(0)
        for at in range(used, end + 1, _LANES):
            filled = _filled(text, at)
            changes = filled ^ (filled << np.uint64(1) | carry)
            carry = filled >> np.uint64(63)
            count = _ones(changes)
            # Eight at a time, wanted or not: a loop that ends at the last one would be mispredicted.
            for group in range(found, found + count, 8):
                for place in range(8):
                    edges[np.uint64(group + place)] = at + _lowest(changes)
                    changes &= changes - np.uint64(1)
            found += count
        lengths[row] = (found - before) >> 1
        used = end + 1
    return found >> 1


@kernel
def intern(
    text: Bytes, edges: Ints, codes: Codes, slots: Codes, keys: Keys, starts: Ints, words: Bytes, known: int
) -> tuple[int, int]:
    """Put each word's number in `codes`, until they are done or the table is full. Returns how many, and `known`.

    The table holds `known` words. Word `n` lies at `words[starts[n]:]`, before a space, and its first 16 bytes are in
    `keys[2 * n : 2 * n + 2]`. `slots` has n at about the word's hash, or -1; it is larger, and a power of two.
    """
    wrap = np.uint64(len(slots) - 1)
    shift = np.uint64(64 - _ones(wrap))
    heads, tails, hashes = np.empty(_GROUP, np.uint64), np.empty(_GROUP, np.uint64), np.empty(_GROUP, np.uint64)
    # A group goes through short loops without branches, so that its cache misses overlap.
    for group in range(0, len(codes), _GROUP):
        count = min(_GROUP, len(codes) - group)
        for at in range(count):
            start = edges[np.uint64(2 * (group + at))]
            size = edges[np.uint64(2 * (group + at) + 1)] - start
            # No word holds a space, so after this a zero byte can only mean that the word has ended.
            heads[at] = head = (_eight(text, start) ^ _SPACES) & _MASKS[np.uint64(min(size, _KEY) + 8)]
            tails[at] = tail = (_eight(text, start + 8) ^ _SPACES) & _MASKS[np.uint64(min(size, _KEY))]
            hashes[at] = state = (head ^ head >> np.uint64(32)) * _ODD + tail * _OTHER_ODD
            prefetch_item(slots, np.int64(state >> shift))
        for at in range(count):
            codes[np.uint64(group + at)] = code = slots[hashes[at] >> shift]
            prefetch_item(keys, 2 * code)
        for at in range(count):
            code = codes[np.uint64(group + at)]
            key = np.uint64(2 * max(code, 0))
            differs = keys[key] ^ heads[at] | keys[key + np.uint64(1)] ^ tails[at] | tails[at] >> np.uint64(56)
            codes[np.uint64(group + at)] = code | -np.int32(differs != 0)

        for at in range(count):  # the words that are new, long, or not in their first slot
            if codes[np.uint64(group + at)] >= 0:
                continue
            start, state = edges[2 * (group + at)], hashes[at]
            size = edges[2 * (group + at) + 1] - start
            for byte in range(start + _KEY, start + size):
                state = (state ^ state >> np.uint64(29) ^ np.uint64(text[byte])) * _ODD
            slot = state >> shift
            while slots[slot] >= 0:
                code = slots[slot]
                if keys[2 * code] == heads[at] and keys[2 * code + 1] == tails[at]:
                    same = _KEY
                    while same <= size and text[start + same] == words[starts[code] + same]:
                        same += 1
                    if same > size:  # the spaces after them matched too
                        break
                slot = (slot + np.uint64(1)) & wrap
            if slots[slot] < 0:
                first = starts[known]
                if 2 * known == len(keys) or first + size + SLACK > len(words):
                    return group + at, known
                for byte in range(size + 1):
                    words[first + byte] = text[start + byte]
                keys[2 * known], keys[2 * known + 1], starts[known + 1] = heads[at], tails[at], first + size + 1
                slots[slot] = known
                known += 1
            codes[group + at] = slots[slot]
    return len(codes), known
