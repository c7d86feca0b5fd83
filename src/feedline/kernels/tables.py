"""Long columns of a table, each in one pass and one release of the GIL, where NumPy needs several of both."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.intrinsics import integer_at
from feedline.kernels.jit import borrowing

Ints = NDArray[np.int64]


@borrowing
def gather(numbers: Ints, indices: NDArray[np.int32], out: Ints) -> None:
    """`numbers[indices]`. An index out of bounds, as a missing row may have, gives the last number."""
    last = np.uint64(len(numbers) - 1)
    for row in range(len(out)):
        out[row] = numbers[min(np.uint64(indices[row]), last)]


@borrowing
def fill_gaps(values: Ints, valid: NDArray[np.uint8], first: int, filler: int, out: Ints) -> None:
    """`valid` has Arrow's bit for each row, from the bit `first` on. No branch, which gaps would make mispredict."""
    for row in range(len(out)):
        bit = np.uint64(first + row)
        present = -np.int64(valid[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1))
        out[row] = (values[row] ^ filler) & present ^ filler


@borrowing
def side_by_side(addresses: Ints, out: NDArray[Any]) -> None:
    """Each address is that of a contiguous int64 column. A tuple of arrays would be compiled for each count."""
    rows, columns = out.shape
    for row in range(rows):
        for column in range(columns):
            out[row, column] = integer_at(addresses[column] + 8 * row)
