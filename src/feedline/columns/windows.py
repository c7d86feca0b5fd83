"""Stretches of consecutive rows: copying them out of a block, and folding each into one row, a window."""

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns
from feedline.columns.column import Column, Uneven, copied, take
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of, ranges


def stretches(block: Columns, starts: Array, length: int) -> Columns:
    """A copy of the `length` rows from each of `starts`, one stretch after another. They must lie in the block."""
    lengths = np.full(len(starts), length, np.int64)
    indices = None
    data = {}
    for name, column in block.data.items():
        if isinstance(column, np.ndarray) and column.flags.c_contiguous and column.flags.aligned:
            data[name] = Spans(column, starts, lengths).gathered().values  # one memcpy for each stretch
        else:
            indices = ranges(starts, lengths) if indices is None else indices
            rows = take(column, indices)
            data[name] = copied(rows) if type(rows) is list else rows
    return Columns(data, len(starts) * length, block.layout).compact()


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
