"""Cutting one block of columns into the batches of a task."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import column as columns
from feedline.columns.block import Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, pad_batches
from feedline.columns.ragged import Ragged, unchecked
from feedline.columns.spans import Spans

Padding = Mapping[Name, Pad] | Pad | None


def cut(block: Columns, cuts: Array, padding: Padding) -> tuple[list[Any], int]:
    """The batches, of which batch `b` has the rows `cuts[b]:cuts[b + 1]`, and about how many bytes they take.

    A batch is the same whichever others are cut with it. A single Pad is for every ragged column.
    """
    named = padding if isinstance(padding, Mapping) else {}
    block.require(named)
    pieces: dict[Name, list[Any]] = {}
    added: dict[Name, list[Any]] = {}
    size = 0
    for name, column in block.data.items():
        with naming(name):
            if isinstance(column, pa.Array):
                column = columns.numeric_form(column)
            how = padding if isinstance(padding, Pad) and isinstance(column, Spans) else named.get(name)
            if how is None:
                size += columns.nbytes(column)
                pieces[name] = _slices(columns.export(column), cuts)
            else:
                padded = pad_batches(name, column, how, cuts)
                size += sum(_estimate(arrays) for arrays in padded.values())
                pieces[name] = padded.pop(name)
                added |= padded
    pieces |= added

    batches: list[dict[Name, Any]] = [{} for _ in range(len(cuts) - 1)]
    for name, values in pieces.items():
        for batch, value in zip(batches, values, strict=True):
            batch[name] = value
    return batches if block.layout is None else [block.layout.build(batch) for batch in batches], size


def _estimate(arrays: list[Array]) -> int:
    sample = arrays[:8]
    return sum(array.nbytes for array in sample) * len(arrays) // len(sample)


def _slices(column: Array | Ragged | list[Any], cuts: Array) -> list[Any]:
    sizes = cuts[1:] - cuts[:-1]
    if isinstance(column, np.ndarray) and (sizes == sizes[0]).all():
        return list(column.reshape(len(sizes), sizes[0], *column.shape[1:]))  # twice as fast as slicing
    bounds = pairwise(cuts.tolist())
    if not isinstance(column, Ragged):
        return [column[start:stop] for start, stop in bounds]
    values, offsets = column.values, column.offsets
    return [
        unchecked(values[first:last], offsets[start : stop + 1] - first)
        for (start, stop), (first, last) in zip(bounds, pairwise(offsets[cuts].tolist()), strict=True)
    ]
