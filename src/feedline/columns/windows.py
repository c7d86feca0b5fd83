"""Stretches of consecutive rows: copying them out of a block, and folding each into one row, a window."""

import math

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import Columns
from feedline.columns.column import Column, Uneven, copied, take
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of, ranges

LONG = 1024  # bytes; in a shorter stretch, the two ends that fill no cache line cost too much
FAR = 1 << 19  # so many bytes are written past the CPU cache, which they would leave before the loop gets to them


def stretches(block: Columns, starts: Array, length: int) -> Columns:
    """A copy of the `length` rows from each of `starts`, one stretch after another. They must lie in the block."""
    indices = None
    data: dict[Name, Column] = {}
    for name, column in block.data.items():
        if isinstance(column, np.ndarray) and column.flags.c_contiguous and column.flags.aligned:
            data[name] = _copied(column, starts, length)
            continue
        indices = (starts[:, None] + np.arange(length)).ravel() if indices is None else indices
        rows = take(column, indices)
        data[name] = (
            Spans.of(rows.gathered()) if isinstance(rows, Spans) else copied(rows) if type(rows) is list else rows
        )
    return Columns(data, len(starts) * length, block.layout)


def _copied(array: Array, starts: Array, length: int) -> Array:
    """Each stretch in one move."""
    row = math.prod(array.shape[1:]) * array.itemsize
    if row * length >= LONG and row * length * len(starts) >= FAR:
        from feedline.kernels.stretches import copy_stretches

        out = memory.empty((len(starts) * length, *array.shape[1:]), array.dtype)
        if copy_stretches(array.ravel().view(np.uint8), starts, row, length, out.ravel().view(np.uint8)):
            return out
    values: Array = Spans(array, starts, np.full(len(starts), length, np.int64)).gathered().values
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
