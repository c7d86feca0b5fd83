"""Gathering rows: single items, and ragged rows back to back or into padded batches.

Rows are `values[starts[i] : starts[i] + lengths[i]]`, counted in elements. Batch `b` holds the rows from `cuts[b]`
to `cuts[b + 1]`, each `widths[b]` wide, and the batches lie one after another in `out`.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import SPAN, address, finish_stores, pointer, prefetch, prefetch_item, store_past_cache
from feedline.kernels.jit import borrowing

Array = NDArray[Any]

AHEAD = 32  # how many short rows to prefetch ahead, so that each is in the CPU cache when it is copied
WINDOW = 8192  # bytes; small enough to stay in the L1 cache
LINE = 64  # bytes in a cache line
FAR = 1 << 20  # an output of this many bytes is written past the CPU cache, which it would leave before it is read

unsigned: Any = np.uint64  # an unsigned index needs no check for being negative, so its loop can be vectorised


@intrinsic  # type: ignore[untyped-decorator]
def _memcpy(typing: Any, out: Any, at: Any, values: Any, start: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = address(context, builder, out, *args[:2]), address(context, builder, values, *args[2:4])
        cgutils.raw_memcpy(builder, target, source, args[4], 1)

    return types.none(out, types.int64, values, types.int64, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _stream_line(typing: Any, out: Any, at: Any, values: Any, start: Any) -> Any:
    """Copy one cache line's bytes to `out[at:]`, which must be aligned to a line, bypassing the CPU cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = ir.VectorType(ir.IntType(64), LINE // 8)
        loaded = builder.load(pointer(context, builder, values, args[2], args[3], line), align=1)
        store_past_cache(builder, loaded, pointer(context, builder, out, args[0], args[1], line), LINE)

    return types.none(out, types.int64, values, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _size(typing: Any, array: Any) -> Any:
    """`array.itemsize`, but as a constant, so that no code is made for other sizes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(array.dtype)))

    return types.int64(array), build


@intrinsic  # type: ignore[untyped-decorator]
def _window(typing: Any, like: Any) -> Any:
    """WINDOW bytes on the calling kernel's stack, as an array of the type of `like`."""
    kind = types.Array(like.dtype, 1, "C")

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item, array = context.get_data_type(like.dtype), context.make_array(kind)(context, builder)
        size, whole = context.get_abi_sizeof(item), ir.IntType(64)
        data = cgutils.alloca_once(builder, item, WINDOW // size)
        data.align = LINE
        layout = {"shape": [whole(WINDOW // size)], "strides": [whole(size)], "itemsize": whole(size)}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return kind(like), build


@borrowing
def _copy(values: Array, start: int, count: int, out: Array, at: int) -> None:
    if _size(values) == _size(out):
        _memcpy(out, at, values, start, count * _size(out))
    else:
        for i in range(unsigned(count)):
            out[unsigned(at) + i] = values[unsigned(start) + i]


@borrowing
def _fill(window: Array, filler: Any) -> None:
    for i in range(unsigned(len(window))):
        window[i] = filler


@partial(borrowing, inline=False)
def _flush(window: Array, filler: Any, out: Array, at: int) -> int:
    """Copy the window to `out[at:]`, refill it with padding, and return where the next window goes."""
    count = min(len(window), len(out) - at)
    if count == len(window) and len(out) * _size(out) >= FAR and out.ctypes.data % LINE == 0:
        for i in range(0, count, LINE // _size(out)):
            _stream_line(out, at + i, window, i)
    else:
        _copy(window, 0, count, out, at)
    _fill(window, filler)
    return at + count


@borrowing
def gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = 0
    for row in range(len(starts)):
        prefetch(values, starts[min(row + AHEAD, len(starts) - 1)])
        _copy(values, starts[row], lengths[row], out, at)
        at += lengths[row]


@borrowing
def pad(
    values: Array, starts: Array, lengths: Array, cuts: Array, widths: Array, left: bool, filler: Any, out: Array
) -> None:
    """Rows are copied into a small buffer prefilled with padding, so that `out` is written once and never read."""
    window = _window(out)
    _fill(window, filler)
    at = done = 0
    span, reach = SPAN // _size(values), WINDOW // _size(values)
    for batch in range(len(widths)):
        width = widths[batch]
        ahead = max(2, min(AHEAD, AHEAD * 1024 // max(1, width * _size(values))))
        for row in range(cuts[batch], cuts[batch + 1]):
            later = min(row + ahead, len(starts) - 1)
            asked = 0
            while asked < min(lengths[later], reach):
                prefetch(values, starts[later] + asked)
                asked += span
            start, count = starts[row], lengths[row]
            target = at + width - count if left else at
            while target + count > done + len(window):
                part = max(0, done + len(window) - target)
                _copy(values, start, part, window, target - done)
                start, target, count = start + part, target + part, count - part
                done = _flush(window, filler, out, done)
            _copy(values, start, count, window, target - done)
            at += width
    while done < len(out):
        done = _flush(window, filler, out, done)
    finish_stores()


def bits(array: Array) -> Array:
    """A flat view as unsigned integers, so that one compiled kernel moves every type of that size."""
    return array.reshape(-1).view(np.dtype(f"u{min(array.itemsize, 8)}"))


ITEMS_AHEAD = 64


@borrowing
def take_items(values: NDArray[Any], indices: NDArray[np.int64], out: NDArray[Any]) -> bool:
    """`out[i] = values[indices[i]]`. Returns False, and stops, at an index that is negative or too large."""
    for i in range(len(indices)):
        prefetch_item(values, indices[np.uint64(min(i + ITEMS_AHEAD, len(indices) - 1))])
        index = np.uint64(indices[i])
        if index >= np.uint64(len(values)):
            return False
        out[i] = values[index]
    return True
