"""CSV rows of nothing but short, plain numbers.

A few rows at a time, the bytes of each cell are loaded into 64-bit words. Arithmetic on those has no branch and no
table, so it is vectorised across the rows.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numpy.typing import NDArray

from feedline.kernels.intrinsics import RECORDS_AHEAD, WIDE, matches, prefetch, word_at
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]
u: Any = np.uint64

_ROWS = 32
_CELL = 16  # bytes, besides the sign
_MOST_DIGITS = 15  # so the digits are exact as a float, and one division rounds correctly
_CELLS_PER_SEARCH = WIDE // (_CELL + 2)
_LENGTH, _HEAD, _HIGH, _LOW = range(4)  # the words of a cell: its first 8 bytes, and its last 16
_EACH, _ALL = u(0x0101010101010101), ~u(0)


@borrowing
def _load_cells(data: Array, at: Any, end: Any, delimiter: int, cells: Array, row: int) -> None:
    """Load a row's words. Too few cells leave the last empty, and too many put a delimiter in it: neither is plain."""
    base, found, left = at, u(0), 0
    for column in range(len(cells)):
        if not left:  # one search finds several delimiters, so a cell need not wait for the one before it
            base, found, left = at, matches(data, at, delimiter, delimiter, delimiter), _CELLS_PER_SEARCH
        stop = end if column == len(cells) - 1 else min(base + u(trailing_zeros(found)), end)
        cells[column, _LENGTH, row], cells[column, _HEAD, row] = stop - at, word_at(data, at)
        cells[column, _HIGH, row], cells[column, _LOW, row] = word_at(data, stop - u(16)), word_at(data, stop - u(8))
        at, found, left = stop + u(1), found & (found - u(1)), left - 1


@borrowing
def _digits(word: Any, count: Any) -> tuple[Any, Any, Any]:
    """The digits in a word's last `count` bytes, a 1 in each non-digit byte, and whether those are at most a point."""
    word = (word ^ _EACH * u(48)) & (~(_ALL >> (u(8) * count)) if count < u(8) else _ALL)
    others = (((word + _EACH * u(0x76)) | word) >> u(7)) & _EACH
    spread = (others << u(8)) - others
    invalid = ((word ^ _EACH * u(46 ^ 48)) & spread) | (others & (others - u(1)))
    return word & ~spread, others, invalid == u(0)


@borrowing
def _value(digits: Any) -> Any:
    digits = (digits * u(10) + (digits >> u(8))) & u(0x00FF00FF00FF00FF)
    digits = (digits * u(100) + (digits >> u(16))) & u(0x0000FFFF0000FFFF)
    return np.float64(np.int32(digits * u(10000) + (digits >> u(32))))


@borrowing
def _number(length: Any, head: Any, high: Any, low: Any, whole: bool) -> tuple[Any, Any]:
    """The value of a cell without its sign, and whether it is plain."""
    high, early, valid_high = _digits(high, max(length, u(8)) - u(8))
    low, late, valid_low = _digits(low, length)
    has_point = (early | late) != u(0)
    places = (u(leading_zeros(late)) + (u(0) if late else u(leading_zeros(early)))) >> u(3) & u(15)

    # The digits before the point move up a byte, over it.
    before_low, before_high = late - u(late != u(0)), _ALL if late else early - u(early != u(0))
    low = low & ~before_low | (low & before_low) << u(8) | (high >> u(56) if late else u(0))
    high = high & ~before_high | (high & before_high) << u(8)
    divisor = 1.0
    for bit, scale in (1, 1e1), (2, 1e2), (4, 1e4), (8, 1e8):
        divisor *= scale if places & u(bit) else 1.0

    count = length - u(has_point)
    zeros = (head & u(255) == u(48)) & (count - places > u(1))  # leading zeros, as in 007
    plain = valid_high & valid_low & ((early == u(0)) | (late == u(0))) & ~(whole & has_point) & ~zeros
    return (_value(high) * 1e8 + _value(low)) / divisor, plain & (places < count) & (count <= u(_MOST_DIGITS))


@borrowing
def _column(cells: Array, column: int, whole: bool, long: bool, out: Array, first: int, odd: Array) -> bool:
    """Parse a column. Without `long` it is twice as fast, but returns True if a cell has over 8 bytes and a sign."""
    left = u(0)
    for i in range(u(len(odd))):
        length, head = cells[column, _LENGTH, i], cells[column, _HEAD, i]
        negative = head & u(255) == u(45)
        length, head = length - u(negative), head >> u(8) * u(negative)
        fits = long | (length <= u(8))
        high, low = cells[column, _HIGH, i], cells[column, _LOW, i]
        value, plain = _number(length if long else min(length, u(8)), head, high, low, whole)
        out[column, u(first) + i] = -value if negative else value
        odd[i] |= u(fits & ~plain)
        left |= u(~fits)
    return bool(left)


@kernel
def parse_plain_rows(
    data: Array, starts: Array, ends: Array, delimiter: int, whole: Array, floats: Array, unusual: Array
) -> int:
    """Parse rows such as `-1.25,30` into `floats[column, row]`; the `whole` columns must have no point.

    Any other row, or one at the very edge of `data`, is listed in `unusual`, and its outputs are undefined. Returns
    their count, or -1 when `unusual` is full.
    """
    cells, odd = np.zeros((len(whole), 4, _ROWS + 8), np.uint64), np.empty(_ROWS, np.uint64)
    count, long = 0, np.zeros(len(whole), np.bool_)
    for first in range(0, len(starts), _ROWS):
        rows = min(_ROWS, len(starts) - first)
        for row in range(rows):
            prefetch(data, starts[min(first + row + 2 * RECORDS_AHEAD, len(starts) - 1)])
            start, end = starts[first + row], ends[first + row]
            odd[row] = not _CELL <= start <= end < len(data) - WIDE
            if not odd[row]:
                _load_cells(data, u(start), u(end), delimiter, cells, row)
        marks = odd[:rows]
        for column in range(len(whole)):
            if not long[column]:
                long[column] = _column(cells, column, whole[column], False, floats, first, marks)
            if long[column]:
                _column(cells, column, whole[column], True, floats, first, marks)
        for row in range(rows):
            if odd[row]:
                if count == len(unusual):
                    return -1
                unusual[count] = first + row
                count += 1
    return count
