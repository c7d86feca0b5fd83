"""Gathering ragged rows, back to back or into padded batches.

Rows are `values[starts[i] : starts[i] + lengths[i]]`, counted in elements. Batch `b` holds the rows from `cuts[b]`
to `cuts[b + 1]`, each `widths[b]` wide, and the batches lie one after another in `out`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]

AHEAD = 12  # rows: far enough for a cache miss to be served before its row is copied
LINES = 4  # of the cache, from the start of a row; the processor sees the rest coming

unsigned: Any = np.uint64  # such an index needs no check for being negative, so its loop is vectorised


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask for `array[index]` to be brought into the cache. It never faults, whatever the index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, index), generate


@kernel
def _fetch_ahead(values: Array, starts: Array, row: int) -> None:
    start = starts[min(row + AHEAD, len(starts) - 1)]
    for line in range(LINES):
        _prefetch(values, start + line * (64 // values.itemsize))


@kernel
def gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = 0
    for row in range(len(starts)):
        _fetch_ahead(values, starts, row)
        source, target = unsigned(starts[row]), unsigned(at)
        for i in range(unsigned(lengths[row])):
            out[target + i] = values[source + i]
        at += lengths[row]


@kernel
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
            _fetch_ahead(values, starts, row)
            source, target = unsigned(starts[row]), unsigned(at + width - lengths[row] if left else at)
            for i in range(unsigned(lengths[row])):
                out[target + i] = values[source + i]
            at += width


@kernel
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
