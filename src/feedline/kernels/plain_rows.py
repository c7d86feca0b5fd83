"""CSV rows of nothing but short, plain numbers, split and parsed in one pass, eight digits at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.distance import distance
from feedline.kernels.jit import borrowing
from feedline.kernels.prefetch import RECORDS_AHEAD, prefetch

u: Any = np.uint64

_MOST_DIGITS = 15  # so the digits are exact as a float, and one division rounds correctly
_REACH = 48  # the most that a cell's loads go beyond its start
_TENS = np.array([10**power for power in range(17)], np.uint64)
_DIVISORS = np.array([[sign * 10.0**power for power in range(17)] for sign in (1, -1)])


@intrinsic  # type: ignore[untyped-decorator]
def _word(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes from `data[at]`, the first in the lowest bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.uint64), build


@borrowing
def _digits(word: Any) -> tuple[Any, Any]:
    """The value and the count of the digits that a word begins with."""
    word ^= u(0x3030303030303030)
    count = u(trailing_zeros(((word + u(0x7676767676767676)) | word) & u(0x8080808080808080))) >> u(3)
    word = (word << (u(32) - u(4) * count)) << (u(32) - u(4) * count)  # in two steps, since 64 is no valid shift
    word = (word * u(10) + (word >> u(8))) & u(0x00FF00FF00FF00FF)
    word = (word * u(100) + (word >> u(16))) & u(0x0000FFFF0000FFFF)
    return (word * u(10000) + (word >> u(32))) & u(0xFFFFFFFF), count


@borrowing
def parse_plain_rows(
    data: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    delimiter: int,
    whole: NDArray[np.bool_],
    floats: NDArray[np.float64],
    unusual: NDArray[np.int64],
) -> int:
    """Parse rows such as `-1.25,30` into `floats[column, row]`; the `whole` columns must have no point.

    Any other row is listed in `unusual`, and its outputs hold anything. Returns their count, or -1 when that is full.
    """
    count = 0
    for row in range(len(starts)):
        if row + RECORDS_AHEAD < len(starts):
            prefetch(data, starts[row + RECORDS_AHEAD])
        at, end = u(starts[row]), u(ends[row])
        plain = starts[row] >= 0 and 0 <= ends[row] <= len(data) - _REACH
        for column in range(len(whole)):
            if not plain or at >= end:
                plain = False
                break
            # Found apart from the digits, so that the processor can start on the next cell before this one is done.
            stop = at + u(distance(data, np.int64(at), delimiter, delimiter, delimiter))
            negative = u(data[at] == 45)
            at += negative
            digits, length = _digits(_word(data, at))
            if length == 8:
                more, extra = _digits(_word(data, at + u(8)))
                digits, length = digits * _TENS[extra] + more, length + extra
            plain = (length > 0) & ((data[at] != 48) | (length == 1))  # 007 is a code
            at += length
            places = u(0)
            if data[at] == 46 and not whole[column]:
                more, places = _digits(_word(data, at + u(1)))
                digits = digits * _TENS[places] + more
                if places == 8:
                    more, extra = _digits(_word(data, at + u(9)))
                    digits, places = digits * _TENS[extra] + more, places + extra
                at += places + u(1)
            floats[column, row] = np.float64(np.int64(digits)) / _DIVISORS[negative, places]
            closed = at == end if column == len(whole) - 1 else at == stop
            plain &= closed & (length + places <= _MOST_DIGITS)
            at = stop + u(1)
        if not plain:
            if count == len(unusual):
                return -1
            unusual[count] = row
            count += 1
    return count
