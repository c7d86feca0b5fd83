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

AHEAD = 8  # rows: far enough for a cache miss to be served before its row is copied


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
def gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = 0
    for row in range(len(starts)):
        if row + AHEAD < len(starts):
            _prefetch(values, starts[row + AHEAD])
        source = values[starts[row] : starts[row] + lengths[row]]
        target = out[at : at + len(source)]
        for i in range(len(target)):
            target[i] = source[i]
        at += len(source)


@kernel
def pad(
    values: Array, starts: Array, lengths: Array, cuts: Array, widths: Array, left: bool, filler: Any, out: Array
) -> None:
    line = max(1, 64 // values.itemsize)
    at = 0
    for batch in range(len(widths)):
        width = widths[batch]
        for row in range(cuts[batch], cuts[batch + 1]):
            if row + AHEAD < len(starts):
                for ahead in range(0, min(lengths[row + AHEAD] + line, 8 * line), line):
                    _prefetch(values, starts[row + AHEAD] + ahead)
            source = values[starts[row] : starts[row] + lengths[row]]
            gap = width - len(source)
            # Loops over slices, from zero, need no check for negative indices, and so are vectorised.
            target = out[at + gap : at + width] if left else out[at : at + len(source)]
            padding = out[at : at + gap] if left else out[at + len(source) : at + width]
            for i in range(len(target)):
                target[i] = source[i]
            for i in range(len(padding)):
                padding[i] = filler
            at += width


@kernel
def mask(lengths: Array, cuts: Array, widths: Array, left: bool, real: Any, padding: Any, out: Array) -> None:
    at = 0
    for batch in range(len(widths)):
        width = widths[batch]
        whole = out[at : at + width * (cuts[batch + 1] - cuts[batch])]
        for i in range(len(whole)):
            whole[i] = padding
        for row in range(cuts[batch], cuts[batch + 1]):
            first = at + width - lengths[row] if left else at
            target = out[first : first + lengths[row]]
            for i in range(len(target)):
                target[i] = real
            at += width


def bits(array: Array) -> Array:
    """A flat view as unsigned integers, so that one compiled kernel moves every type of that size."""
    return array.reshape(-1).view(np.dtype(f"u{min(array.itemsize, 8)}"))
