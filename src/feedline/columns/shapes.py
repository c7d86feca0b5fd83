"""Rows that are arrays whose sizes may differ along any axis, such as images and spectrograms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns import column as columns
from feedline.columns.collate import numbers_of
from feedline.columns.column import Column, Uneven
from feedline.columns.layout import odd_ones_out
from feedline.columns.memory import Array
from feedline.columns.numbers import common_dtype, convert
from feedline.columns.ragged import Spans, offsets_of, ranges
from feedline.errors import DataError, blame, call_each, outvote

WAY_OUT = "Turn the values into such sequences in a map, or leave the column out of pad."


@dataclass(frozen=True, eq=False)
class Shaped:
    """Row `i` has the shape `shapes[i]`. Its values are an array of a list, or else a row of flat Spans."""

    values: Spans | list[Array]
    shapes: Array

    @classmethod
    def of(cls, column: Column) -> "Shaped":
        column = columns.numeric_form(column)
        if isinstance(column, list) and not any(value is None for value in column):
            arrays = column if isinstance(column, Uneven) else call_each(numbers_of, column)
            if all(array is not None and array.ndim for array in arrays):
                return cls._of_arrays(arrays)
        if isinstance(column, pa.Array) and arrow.is_number(arrow.leaf_type(column.type)):
            return cls._of_lists(column)
        spans = columns.as_sequences(column, "padded", WAY_OUT)
        shapes = np.empty((len(spans), spans.values.ndim), np.int64)
        shapes[:, 0], shapes[:, 1:] = spans.lengths, spans.values.shape[1:]
        scale = int(np.prod(spans.values.shape[1:]))
        return cls(Spans(spans.values.reshape(-1), spans.starts * scale, spans.lengths * scale), shapes)

    @classmethod
    def _of_arrays(cls, arrays: list[Any]) -> "Shaped":
        axes = next((array.ndim for array in arrays if array.shape != (0,)), 1)
        shapes = [(0,) * axes if array.shape == (0,) else array.shape for array in arrays]  # [] fits any rows
        if not all(same := [len(shape) == len(shapes[0]) for shape in shapes]):
            odd, usual = odd_ones_out(same)
            way_out = "Give them the same number of axes in a map."
            raise outvote({row: f"found the shape {shapes[row]} beside {shapes[usual]}. {way_out}" for row in odd})
        return cls(arrays, np.array(shapes, np.int64).reshape(len(arrays), axes))

    @classmethod
    def _of_lists(cls, lists: pa.Array) -> "Shaped":
        """Lists of lists, a level at a time. `counts` has the items that each row has at that level."""
        counts, sizes = np.ones(len(lists), np.int64), []
        while arrow.is_list(lists.type):
            lengths, size = arrow.list_lengths(lists), np.zeros(len(counts), np.int64)
            size[counts > 0] = lengths[offsets_of(counts)[:-1][counts > 0]]
            owners = np.repeat(np.arange(len(counts)), counts)
            if (odd := np.flatnonzero(lengths != size[owners])).size:
                problem = (
                    f"this row holds lists of {size[owners[odd[0]]]} and of {lengths[odd[0]]} items, so it is no "
                    "array. Give them one length in a map, or batch them yourself with collate_fn."
                )
                raise blame(DataError(problem), owners[odd[0]])
            sizes.append(size)
            lists, counts = lists.flatten(), counts * size
        return cls(Spans.packed(arrow.from_arrow(lists), counts), np.stack(sizes, axis=1))

    def axes(self, axis: int | tuple[int, ...]) -> list[int]:
        """Counted from the first, and in their order."""
        given, count = [axis] if isinstance(axis, int) else axis, self.shapes.shape[1]
        found = sorted({each % count for each in given if -count <= each < count})
        if len(found) < len(given):
            raise DataError(
                f"Pad(axis={axis}) does not fit rows that have {count} ax{'i' if count == 1 else 'e'}s. It counts a "
                "row's own axes from 0, without that of the batch, and takes each once."
            )
        return found

    def common_shape(self, axes: list[int]) -> Array:
        """The sizes that all rows have along the other axes. A row with no values fits any."""
        telling = np.flatnonzero(self.shapes.all(axis=1))
        if not len(telling):
            return np.asarray(self.shapes.max(axis=0))
        others = np.delete(self.shapes[telling], axes, axis=1)
        if not (same := (others == others[0]).all(axis=1)).all():
            odd, usual = odd_ones_out(same.tolist())
            raise outvote({int(row): self._unpadded(row, telling[usual], axes) for row in telling[odd]})
        return np.asarray(self.shapes[telling[0]])

    def _unpadded(self, row: int, usual: int, axes: list[int]) -> str:
        found, model = self.shapes[row], self.shapes[usual]
        differing = tuple(np.flatnonzero(found != model).tolist())
        return (
            f"found the shape {tuple(found.tolist())} beside {tuple(model.tolist())}, but Pad pads only axis "
            f"{' and '.join(map(str, axes))}. Name every axis that varies, as in "
            f"Pad(axis={differing[0] if len(differing) == 1 else differing}), or give the rows one shape in a map."
        )

    def flat(self) -> Spans:
        if isinstance(self.values, Spans):
            return self.values
        dtype = common_dtype([array.dtype for array in [each for each in self.values if each.size] or self.values])
        parts = call_each(lambda array: convert(array.reshape(-1), dtype, rounding=False), self.values)
        counts = self.shapes.prod(axis=1)
        return Spans.packed(np.concatenate(parts, out=memory.empty(int(counts.sum()), dtype)), counts)


def strips(starts: Array, shapes: Array, firsts: Array, kept: Array, outer: Array, left: bool) -> tuple[Array, ...]:
    """Padding several axes is padding the strips along the last of them, where a strip in the padding is empty.

    `shapes`, and the `firsts` and counts (`kept`) of the items that stay, have the axes up to that last one. `outer`
    has the padded sizes before it. Returns each strip's start, its length, and the row that it belongs to.
    """
    owners, offsets, real = np.arange(len(starts)), np.zeros(len(starts), np.int64), np.ones(len(starts), bool)
    for axis in range(outer.shape[1]):
        sizes = outer[owners, axis]
        places = ranges(np.zeros_like(sizes), sizes)
        owners, offsets, real = (np.repeat(each, sizes) for each in (owners, offsets, real))
        if left:
            places -= outer[owners, axis] - kept[owners, axis]
        real &= (places >= 0) & (places < kept[owners, axis])
        offsets = (offsets + places + firsts[owners, axis]) * shapes[owners, axis + 1]
    offsets += starts[owners] + firsts[owners, -1]
    lengths = kept[owners, -1] * real
    return offsets * (lengths > 0), lengths, owners
