"""Gathering ragged rows, back to back or into padded batches.

Rows are `values[starts[i] : starts[i] + lengths[i]]`, counted in elements. Batch `b` holds the rows from `cuts[b]`
to `cuts[b + 1]`, each `widths[b]` wide, and the batches lie one after another in `out`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing
from feedline.kernels.prefetch import prefetch

Array = NDArray[Any]

AHEAD = 12  # rows: far enough for a cache miss to be served before its row is copied
FILL = 4096  # elements

unsigned: Any = np.uint64  # such an index needs no check for being negative, so its loop is vectorised


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


@intrinsic  # type: ignore[untyped-decorator]
def _memcpy(typing: Any, out: Any, at: Any, values: Any, start: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = _address(context, builder, out, *args[:2]), _address(context, builder, values, *args[2:4])
        cgutils.raw_memcpy(builder, target, source, args[4], 1)

    return types.none(out, types.int64, values, types.int64, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _zero(typing: Any, out: Any, at: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, _address(context, builder, out, *args[:2]), args[2], 0)

    return types.none(out, types.int64, types.int64), build


@borrowing
def _copy(values: Array, starts: Array, lengths: Array, row: int, out: Array, at: int) -> None:
    prefetch(values, starts[min(row + AHEAD, len(starts) - 1)])
    if values.itemsize == out.itemsize:
        _memcpy(out, at, values, starts[row], lengths[row] * out.itemsize)
    else:
        for i in range(unsigned(lengths[row])):
            out[unsigned(at) + i] = values[unsigned(starts[row]) + i]


@borrowing
def gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = 0
    for row in range(len(starts)):
        _copy(values, starts, lengths, row, out, at)
        at += lengths[row]


@borrowing
def pad(
    values: Array, starts: Array, lengths: Array, cuts: Array, widths: Array, left: bool, filler: Any, out: Array
) -> None:
    at = filled = 0
    for batch in range(len(widths)):
        width = widths[batch]
        end = at + width * (cuts[batch + 1] - cuts[batch])
        for row in range(cuts[batch], cuts[batch + 1]):
            # A long fill, then the rows over it while it is in the cache, beats two short loops a row.
            if filled < at + width:
                count = min(end - filled, max(width, FILL))
                if filler == 0:
                    _zero(out, filled, count * out.itemsize)
                else:
                    for i in range(unsigned(count)):
                        out[unsigned(filled) + i] = filler
                filled += count
            _copy(values, starts, lengths, row, out, at + width - lengths[row] if left else at)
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
