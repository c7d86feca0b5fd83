"""Tar archives (ustar, GNU and pax), as runs of neighbouring files whose names agree up to the first dot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]

BLOCK = 512
FILE, NOT_PLAIN, OVERLONG, DAMAGED, CUT, _SKIPPED = range(6)

_MAX_NAME = 4096 + 1  # a name that fills this room is over the limit
_DOT, _SLASH, _SPACE, _ZERO, _UNDERSCORE = b"./ 0_"
_LONG_NAME, _LONG_LINK, _PAX, _GLOBAL, _SPARSE = b"LKxgS"
_PATH, _SIZE, _PAX_SPARSE, _USTAR = (
    np.frombuffer(word, np.uint8) for word in (b"path=", b"size=", b"GNU.sparse", b"ustar\0")
)


@kernel
def _begins(data: Array, at: int, end: int, word: Array) -> bool:
    same = 0
    while same < len(word) and at + same < end and data[at + same] == word[same]:
        same += 1
    return same == len(word)


@kernel
def _number(data: Array, at: int, end: int, base: int) -> tuple[Any, int]:
    """A header's number, capped at 2**55, and where it ends."""
    while at < end and data[at] == _SPACE:
        at += 1
    value = 0
    while at < end and _ZERO <= data[at] < _ZERO + base:
        value = min(base * value + data[at] - _ZERO, 1 << 55)
        at += 1
    return value, at


@kernel
def _copy(data: Array, at: int, end: int, name: Array, length: int) -> int:
    """Append bytes to `name`, up to a zero byte. Returns its new length."""
    while at < end and data[at] and length < len(name):
        name[length] = data[at]
        length, at = length + 1, at + 1
    return length


@kernel
def _member(data: Array, at: int, end: int, name: Array) -> tuple[Any, Any, Any, Any, Any]:
    """The member's kind, the lengths of its key and name, and its bytes' start and end, which may lie past `end`."""
    first, length, stated, sparse, zero = at, np.int64(0), -1, False, np.int64(0)
    while True:
        total, block = 0, data[at : min(end, at + BLOCK)]
        for place in range(len(block)):  # by index, which the compiler turns into vector instructions
            total += block[place]
        if not total and at == first:
            return _SKIPPED, 0, 0, at, at + BLOCK
        if end - at < BLOCK:
            return CUT, 0, 0, at, end + 1
        for byte in data[at + 148 : at + 156]:
            total += _SPACE - byte
        if total != _number(data, at + 148, at + 156, np.int64(8))[0]:
            return DAMAGED, 0, 0, at, at + BLOCK
        size, flag, body = _number(data, at + 124, at + 136, np.int64(8))[0], data[at + 156], at + BLOCK
        if data[at + 124] > 127:  # GNU's way to say 8 GiB or more
            size = 1 << 55
        if flag not in (_LONG_NAME, _LONG_LINK, _PAX, _GLOBAL):
            break
        if body + size > end:
            return CUT, 0, 0, at, end + 1
        if flag == _LONG_NAME:
            length = _copy(data, body, body + size, name, zero)
        line = body
        while flag == _PAX and line < body + size:
            count, text = _number(data, line, body + size, np.int64(10))
            if not text + 1 < line + count <= body + size:
                return DAMAGED, 0, 0, at, body
            line += count
            sparse |= _begins(data, text + 1, line, _PAX_SPARSE)
            if _begins(data, text + 1, line, _PATH):
                length = _copy(data, text + 1 + len(_PATH), line - 1, name, zero)
            elif _begins(data, text + 1, line, _SIZE):
                stated = _number(data, text + 1 + len(_SIZE), line, np.int64(10))[0]
        at = body + (size + BLOCK - 1) // BLOCK * BLOCK
    if not length:
        if _begins(data, at + 257, end, _USTAR) and data[at + 345]:
            length = _copy(data, at + 345, at + 500, name, zero) + 1
            name[length - 1] = _SLASH
        length = _copy(data, at, at + 100, name, length)
    plain, link = flag in (0, _ZERO, _ZERO + 7), flag in (_ZERO + 1, _ZERO + 2)
    size = 0 if _ZERO < flag < _ZERO + 7 else size if stated < 0 else stated
    if length == len(name) and plain:
        return OVERLONG, length, length, body, body + size
    base = length
    while base and name[base - 1] != _SLASH:
        base -= 1
    dot = base
    while dot < length and name[dot] != _DOT:
        dot += 1
    top = 0
    while top < length and name[top] != _SLASH:
        top += 1
    meta = top >= 4 and name[0] == name[1] == name[top - 2] == name[top - 1] == _UNDERSCORE  # as in __meta__
    if dot == base or dot >= length - 1 or meta or not (plain or link or flag == _SPARSE):
        return _SKIPPED, 0, 0, body, body + size
    return FILE if plain and not sparse else NOT_PLAIN, dot, length, body, body + size


@kernel
def scan_samples(data: Array, final: bool, found: Array) -> tuple[int, int, int]:
    """Like `scan_lines`. The samples on both sides of damage become one bad record: either may have lost a file."""
    name, key = np.empty(_MAX_NAME, np.uint8), np.empty(_MAX_NAME, np.uint8)
    count = at = stop = 0
    start = key_length = -1
    while at < len(data) and count < found.shape[1]:
        kind, length, _, _, end = _member(data, at, len(data), name)
        if (
            kind <= OVERLONG
            and key_length >= 0
            and not (length == key_length and _begins(name, 0, length, key[:length]))
        ):
            found[0, count], found[1, count], found[2, count] = start, stop, count
            count, start, key_length = count + 1, -1, -1
            continue
        after = (end + BLOCK - 1) // BLOCK * BLOCK
        if after > len(data) and not final:
            break
        if kind != _SKIPPED or (end > len(data) and data[at]):
            start, stop, key_length = at if start < 0 else start, min(after, len(data)), length or -1
            for place in range(length):
                key[place] = name[place]
        at = min(after, len(data))
    if final and start >= 0 and at == len(data):
        found[0, count], found[1, count], found[2, count] = start, stop, count
        count, start = count + 1, -1
    return count, at if start < 0 else start, count


@kernel
def list_files(data: Array, starts: Array, ends: Array, status: Array, names: Array, files: Array) -> int:
    """Count the files. `files[:, i]` gets a file's row, its name's start, dot and end in `names`, and its span."""
    name = np.empty(_MAX_NAME, np.uint8)
    count = used = 0
    for row in range(len(starts)):
        at, status[row] = starts[row], FILE
        while at < ends[row] and status[row] == FILE:
            kind, dot, length, body, end = _member(data, at, ends[row], name)
            if end > ends[row] or kind not in (FILE, _SKIPPED):
                status[row] = CUT if end > ends[row] else kind
            elif kind == FILE:
                for place in range(length):
                    names[used + place] = name[place]
                for place, value in enumerate((np.int64(row), used, used + dot, used + length, body, end - body)):
                    files[place, count] = value
                count, used = count + 1, used + length
            at += (end - at + BLOCK - 1) // BLOCK * BLOCK
    return count
