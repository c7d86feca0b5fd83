"""Gathering ragged rows, back to back or into padded batches.

Rows are `values[starts[i] : starts[i] + lengths[i]]`, counted in elements. Batch `b` holds the rows from `cuts[b]`
to `cuts[b + 1]`, each `widths[b]` wide, and the batches lie one after another in `out`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing
from feedline.kernels.prefetch import prefetch

Array = NDArray[Any]

AHEAD = 12  # rows: far enough for a cache miss to be served before its row is copied

unsigned: Any = np.uint64  # such an index needs no check for being negative, so its loop is vectorised


@borrowing
def gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = 0
    for row in range(len(starts)):
        prefetch(values, starts[min(row + AHEAD, len(starts) - 1)])
        source, target = unsigned(starts[row]), unsigned(at)
        for i in range(unsigned(lengths[row])):
            out[target + i] = values[source + i]
        at += lengths[row]


@borrowing
def pad(
    values: Array, starts: Array, lengths: Array, cuts: Array, widths: Array, left: bool, filler: Any, out: Array
) -> None:
    at = 0
    for batch in range(len(widths)):
        width = widths[batch]
        # One long fill, then the rows over it, beats two short loops a row, though it writes more.
        for i in range(unsigned(width * (cuts[batch + 1] - cuts[batch]))):
            out[unsigned(at) + i] = filler
        for row in range(cuts[batch], cuts[batch + 1]):
            prefetch(values, starts[min(row + AHEAD, len(starts) - 1)])
            source, target = unsigned(starts[row]), unsigned(at + width - lengths[row] if left else at)
            for i in range(unsigned(lengths[row])):
                out[target + i] = values[source + i]
            at += width


@borrowing
def mask(lengths: Array, cuts: Array, widths: Array, left: bool, real: Any, padding: Any, out: Array) -> None:
    at = 0
    for batch in range(len(widths)):
        width = widths[batch]
        for i in range(unsigned(width * (cuts[batch + 1] - cuts[batch]))):
            out[unsigned(at) + i] = padding
        for row in range(cuts[batch], cuts[batch + 1]):
            target = unsigned(at + width - lengths[row] if left else at)
            for i in range(unsigned(lengths[row])):
                out[target + i] = real
            at += width


def bits(array: Array) -> Array:
    """A flat view as unsigned integers, so that one compiled kernel moves every type of that size."""
    return array.reshape(-1).view(np.dtype(f"u{min(array.itemsize, 8)}"))
