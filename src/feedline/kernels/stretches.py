"""Copying many long stretches of one size out of an array, as a batch of windows needs."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import finish_stores, pointer, prefetch_item, store_past_cache
from feedline.kernels.jit import borrowing

LINE = 64  # bytes in a cache line
AHEAD = 6144  # bytes that are on their way into the CPU cache

unsigned: Any = np.uint64  # an unsigned index needs no check for being negative


@intrinsic  # type: ignore[untyped-decorator]
def _line(typing: Any, out: Any, at: Any, data: Any, start: Any) -> Any:
    """One whole cache line of `out`, which is not read first, as it would be for a plain store."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = ir.VectorType(ir.IntType(64), LINE // 8)
        source, target = (
            pointer(context, builder, data, args[2], args[3], words),
            pointer(context, builder, out, args[0], args[1], words),
        )
        store_past_cache(builder, builder.load(source, align=1), target, LINE)

    return types.none(out, types.int64, data, types.int64), build


@borrowing
def copy_stretches(
    data: NDArray[np.uint8], starts: NDArray[np.int64], width: int, length: int, out: NDArray[np.uint8]
) -> bool:
    """The `length` rows of `width` bytes from each start, at least a line in all. False unless `out` begins at a line.

    With each line that it copies, it asks for that line of a later stretch, so that loads and stores keep pace.
    """
    if out.ctypes.data % LINE:
        return False
    size = width * length
    ahead = AHEAD // size
    for row in range(len(starts)):
        start, at = starts[row] * width, row * size
        later = starts[min(row + ahead, len(starts) - 1)] * width if ahead else start + AHEAD
        head = -at & (LINE - 1)
        tail = size - ((size - head) & (LINE - 1))
        for i in range(head):
            out[unsigned(at + i)] = data[unsigned(start + i)]
        prefetch_item(data, later + size - 1)
        for i in range(head, tail, LINE):
            prefetch_item(data, later + i)
            _line(out, at + i, data, start + i)
        for i in range(tail, size):
            out[unsigned(at + i)] = data[unsigned(start + i)]
    finish_stores()
    return True
