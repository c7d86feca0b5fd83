"""Rows of different lengths: `Ragged`, which users get, and `Spans`, which can be reordered without moving values."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array


class Ragged:
    """Rows of different lengths, stored back to back: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: All rows, joined along their first axis.
        offsets: Where each row begins, then where the last one ends: from 0 up to `len(values)`.

    With `output="torch"` or `"jax"`, both are arrays of that framework.

    >>> ids = Ragged([5, 3, 8, 2, 9], [0, 3, 5])
    >>> len(ids), ids[1], ids.lengths
    (2, array([2, 9]), array([3, 2]))
    """

    __slots__ = ("offsets", "values")

    values: Any
    offsets: Any

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values, self.offsets = np.asarray(values), np.asarray(offsets)
        if self.values.ndim == 0 or self.values.dtype.kind not in "biufc":
            raise TypeError("the values of a Ragged must be an array of numbers")
        if self.offsets.ndim != 1 or self.offsets.dtype.kind not in "iu" or not len(self.offsets):
            raise TypeError("the offsets of a Ragged must be a flat array of integers, one more than its rows")
        self.offsets = self.offsets.astype(np.int64, copy=False)
        if self.offsets[0] != 0 or self.offsets[-1] != len(self.values) or (self.lengths < 0).any():
            raise ValueError(f"the offsets of a Ragged must rise from 0 to len(values), which is {len(self.values)}")

    @property
    def lengths(self) -> Any:
        """The length of each row.

        >>> Ragged([5, 3, 8], [0, 2, 3]).lengths
        array([2, 1])
        """
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            rows = range(len(self))[index]
            if rows.step != 1:
                raise ValueError("a Ragged can be sliced only with a step of 1")
            offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
            return unchecked(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[Any]:
        """The rows as Python lists.

        >>> Ragged([5, 3, 8], [0, 2, 3]).tolist()
        [[5, 3], [8]]
        """
        return [row.tolist() for row in self]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        lengths = set(self.lengths.tolist())
        if len(lengths) > 1:
            raise ValueError("the rows of this Ragged differ in length: pad them with DataLoader(pad=...) or fl.pad")
        shape = (len(self), max(lengths, default=0), *self.values.shape[1:])
        return np.array(self.values.reshape(shape), dtype=dtype, copy=copy)

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __getattr__(self, name):
            advice = "Its rows differ in length: for an array, pad them with DataLoader(pad=...) or fl.pad."
            raise AttributeError(f"a Ragged has no attribute {name!r}. {advice}", name=name, obj=self)

    def __repr__(self) -> str:
        lengths = np.array2string(np.array(self.lengths.tolist(), int), separator=", ", threshold=12)
        return f"Ragged({len(self)} rows of {self.values.dtype}, lengths={lengths})"


def unchecked(values: Any, offsets: Any) -> Ragged:
    """A Ragged from parts that are known to be sound, of any framework."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged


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
        from feedline.kernels.padding import bits, take_items

        out = np.empty(len(rows), values.dtype)
        if take_items(bits(values), rows, bits(out)):
            return out
    taken: Array = values[rows]
    return taken


class BorrowedBytes(Spans):
    """A column of bytes that still lie in their records. Only the transform that asked for it so ever sees it."""


def owners_of(offsets: Array, indices: Array | int) -> Array:
    """Which part holds each of these items, where part `p` has those from `offsets[p]` up to `offsets[p + 1]`."""
    return np.searchsorted(offsets, indices, side="right") - 1


def grouped(owners: Array) -> list[tuple[int, Array]]:
    """Each number that occurs, in rising order, with its places."""
    # A stable sort of 16-bit numbers is a radix sort, which is several times quicker.
    order = np.argsort(owners.astype(np.uint16) if owners.max(initial=0) < 1 << 16 else owners, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(owners[order])) + 1).tolist(), len(order)]
    return [(int(owners[order[start]]), order[start:stop]) for start, stop in pairwise(edges) if start < stop]


def holder(lengths: Array, element: int) -> int:
    """Which of the rows, laid back to back, holds this element."""
    return int(np.searchsorted(np.cumsum(lengths), element, side="right"))


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.asarray(lengths).cumsum(out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """The integers of every `range(start, start + length)`, joined."""
    offsets = offsets_of(lengths)
    joined: Array = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return joined
