"""Ragged rows that point into a shared array, so that choosing and shuffling them moves no values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.ragged import Ragged, unchecked

MANY = 4096  # rows
UNCACHED = 1 << 20  # bytes


@dataclass(frozen=True, eq=False)
class Spans:
    """Row `i` is `values[starts[i] : starts[i] + lengths[i]]`. `values` is C-contiguous; the others are int64."""

    values: Array
    starts: Array
    lengths: Array

    @classmethod
    def packed(cls, values: Array, lengths: Array) -> "Spans":
        """Rows that lie back to back."""
        return cls(np.ascontiguousarray(values), offsets_of(lengths)[:-1], lengths.astype(np.int64, copy=False))

    @classmethod
    def of(cls, column: "Spans | Ragged | Array") -> "Spans":
        """The same rows, from a Ragged or from an array of two or more dimensions."""
        if isinstance(column, Spans):
            return column
        if isinstance(column, Ragged):
            checked = Ragged(column.values, column.offsets)  # a user may have changed it, and kernels trust it
            values = np.asarray(checked.values)
            return cls.packed(values if values.dtype.isnative else values.astype(values.dtype.name), checked.lengths)
        rows, length, *rest = column.shape
        return cls.packed(column.reshape(rows * length, *rest), np.full(rows, length))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Spans":
        return Spans(self.values, picked(self.starts, rows), picked(self.lengths, rows))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return int(self.lengths.sum()) * math.prod(self.values.shape[1:]) * self.values.itemsize

    def gathered(self) -> Ragged:
        """A copy of the rows, back to back."""
        from feedline.kernels.padding import bits, gather

        offsets = offsets_of(self.lengths)
        out = memory.empty((int(offsets[-1]), *self.values.shape[1:]), self.dtype)
        values = bits(self.values)
        scale = len(values) // max(1, len(self.values))
        gather(values, self.starts * scale, self.lengths * scale, bits(out))
        return unchecked(out, offsets)


def picked(values: Array, rows: slice | Array) -> Array:
    """`values[rows]`, and quicker where many rows are taken from more single numbers than the cache holds."""
    far = values.nbytes >= UNCACHED and values.ndim == 1 and values.flags.c_contiguous and values.dtype.kind in "biuf"
    if far and values.itemsize <= 8 and isinstance(rows, np.ndarray) and len(rows) >= MANY and rows.dtype == np.int64:
        from feedline.kernels.padding import bits
        from feedline.kernels.take import take_items

        out = np.empty(len(rows), values.dtype)
        if take_items(bits(values), rows, bits(out)):
            return out
    taken: Array = values[rows]
    return taken


class LooseBytes(Spans):
    """A column of bytes that still lie in their records. Only the transform that asked for it so ever sees it."""


def holder(lengths: Array, element: int) -> int:
    """Which of the rows, laid back to back, holds this element."""
    return int(np.searchsorted(np.cumsum(lengths), element, side="right"))


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """The integers of every `range(start, start + length)`, joined."""
    offsets = offsets_of(lengths)
    joined: Array = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return joined
