"""Stretches of consecutive rows: copying them out of a block, and folding each into one row, a window."""

import math

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import Columns
from feedline.columns.column import Column, Uneven, copied, take
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of, ranges

LONG = 1024  # bytes; in a shorter stretch, the two ends that fill no cache line cost too much
FAR = 1 << 19  # so many bytes are written past the CPU cache, which they would leave before the loop gets to them


def stretches(block: Columns, starts: Array, length: int) -> Columns:
    """A copy of the `length` rows from each of `starts`, one stretch after another. They must lie in the block."""
    lengths = np.full(len(starts), length, np.int64)
    indices = None
    data = {}
    for name, column in block.data.items():
        if isinstance(column, np.ndarray) and column.flags.c_contiguous and column.flags.aligned:
            data[name] = _copied(column, starts, lengths)
        else:
            indices = ranges(starts, lengths) if indices is None else indices
            rows = take(column, indices)
            data[name] = copied(rows) if type(rows) is list else rows
    return Columns(data, len(starts) * length, block.layout).compact()


def _copied(array: Array, starts: Array, lengths: Array) -> Array:
    """Stretches of one length, each in one move."""
    row = math.prod(array.shape[1:]) * array.itemsize
    size = row * int(lengths[0]) if len(lengths) else 0
    if size >= LONG and size * len(starts) >= FAR:
        from feedline.kernels.stretches import LINE, copy_stretches

        if (out := memory.empty(size * len(starts), np.uint8)).ctypes.data % LINE == 0:
            copy_stretches(array.reshape(-1).view(np.uint8), starts * row, size, out)
            return out.view(array.dtype).reshape(-1, *array.shape[1:])
    values: Array = Spans(array, starts, lengths).gathered().values
    return values


def covered(starts: Array, length: int) -> tuple[Array, Array]:
    """The rows of these stretches, in order and each once; and where each stretch begins among them."""
    firsts, back = np.unique(starts, return_inverse=True)
    counts = np.minimum(np.diff(firsts, append=firsts[-1:] + length), length)  # up to where the next one begins
    return ranges(firsts, counts), offsets_of(counts)[back]


def folded(column: Column, length: int) -> Column:
    """With each `length` rows as one, along a new first axis."""
    if isinstance(column, np.ndarray):
        return column.reshape(len(column) // length, length, *column.shape[1:])
    if isinstance(column, list):
        windows = [column[start : start + length] for start in range(0, len(column), length)]
        return Uneven(Uneven(images).stacked() for images in windows) if isinstance(column, Uneven) else windows
    values = arrow.to_arrow(column) if isinstance(column, Spans) else column
    return pa.FixedSizeListArray.from_arrays(values, length)
