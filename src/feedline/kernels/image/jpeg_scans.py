"""Following the codes of a JPEG's scan, to find where they end. No pixel is computed."""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Table = NDArray[np.uint16]  # for any 16 bits: the length of the code that they begin with, times 256, plus its symbol

BROKEN = -1


@kernel
def _peek(data: Bytes, at: int) -> int:
    """The 16 bits from bit `at`, with zeros past the end."""
    window = 0
    for byte in range(at >> 3, (at >> 3) + 3):
        window = window << 8 | (np.int64(data[byte]) if byte < len(data) else 0)  # type: ignore[assignment]
    return window >> (8 - (at & 7)) & 0xFFFF


@kernel
def _band(
    data: Bytes, at: int, table: Table, first: int, last: int, refining: bool, known: int, empty: int
) -> tuple[int, int, int]:
    """Pass over one block's AC coefficients from `first` to `last`, and give the new `at`, `known` and `empty`.

    `known` has a bit for each coefficient that is not 0. `empty` counts the blocks to come that gain none.
    """
    place = first
    while place <= last and not empty:
        entry = np.int64(table[_peek(data, at)])
        if not entry:
            return BROKEN, known, empty
        at += entry >> 8  # type: ignore[assignment]
        zeros, size = entry >> 4 & 15, entry & 15
        if not size and zeros < 15:
            empty = (1 << zeros) + (_peek(data, at) >> (16 - zeros))
            at += zeros  # type: ignore[assignment]
            break
        at += size  # type: ignore[assignment]
        if refining:  # each known coefficient on the way has one more bit, and does not count among the zeros
            while place <= last and (zeros or known >> place & 1):
                at += known >> place & 1
                zeros -= 1 - (known >> place & 1)
                place += 1
        else:
            place += zeros  # type: ignore[assignment]
        if place > last and (size or refining):
            return BROKEN, known, empty
        if size:
            known |= 1 << place
        place += 1
    if empty:
        for rest in range(place, last + 1 if refining else 0):
            at += known >> rest & 1
        empty -= 1
    return at, known, empty


@kernel
def follow(
    data: Bytes, at: int, count: int, tables: Table, blocks: Ints, first: int, last: int, refining: bool, known: Ints
) -> int:
    """The bit after the `count` units (MCUs) that begin at bit `at` of unstuffed `data`, or BROKEN.

    A negative `count` means as many as lead to the padding in the last byte. `blocks` has the numbers of the DC and AC
    tables of each block of a unit. `known` is as in `_band`, for each block of a progressive scan of AC coefficients.
    """
    unit, empty, end = 0, 0, 8 * len(data)
    while unit != count:
        if count < 0 and end - at < 8 and _peek(data, at) >> (16 - (end - at)) == (1 << (end - at)) - 1:
            break
        for block in range(len(blocks)):
            if not first and refining:
                at += 1
            elif not first:
                entry = np.int64(tables[blocks[block, 0], _peek(data, at)])
                if not entry:
                    return BROKEN
                at += (entry >> 8) + (entry & 15)  # type: ignore[assignment]
            if last:
                before = known[unit] if first else 0
                at, after, empty = _band(
                    data, at, tables[blocks[block, 1]], max(first, 1), last, refining, before, empty
                )
                if first:
                    known[unit] = after
            if not 0 <= at <= end:
                return BROKEN
        unit += 1
    return BROKEN if empty else at
