"""Datasets whose rows are in memory."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.block import Block, Columns, Rows
from feedline.columns.column import Column, copied, row_values, take, text_in_arrow
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.columns.windows import stretches
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, exact, sketch, spelled, spread
from feedline.data.request import Request
from feedline.data.traits import Traits


class Table(Dataset):
    """Columns, in memory or memory-mapped."""

    def __init__(self, block: Columns) -> None:
        self._block = block

    @classmethod
    def compact(cls, block: Columns) -> "Table":
        """With text in Arrow: a fraction of the memory, and no reference counts for forked workers to write to."""
        return cls(block.having({name: text_in_arrow(column) for name, column in block.data.items()}))

    def __len__(self) -> int:
        return len(self._block)

    def _fetch(self, request: Request) -> Columns:
        block = self._taken(request).narrowed(request.row_slices)
        objects = {name: copied(column) for name, column in block.data.items() if type(column) is list}
        return block.having(objects) if objects else block

    def _taken(self, request: Request) -> Columns:
        """Consecutive rows of text stay where they are, if the caller will soon be done with them."""
        rows, data = request.indices, self._block.data
        in_order = request.guards is not None and len(rows) > 1 and rows[-1] - rows[0] == len(rows) - 1
        texts = in_order and {name for name, own in data.items() if isinstance(own, pa.LargeStringArray)}
        if not texts or (np.diff(rows) != 1).any():
            return self._block.take(rows, request.borrowed)
        taken = {
            name: own[rows[0] : rows[-1] + 1] if name in texts else take(own, rows, name == request.borrowed)
            for name, own in data.items()
        }
        return Columns(taken, len(rows), self._block.layout)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return stretches(self._block, request.indices, length)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        if not set(names) <= self._block.data.keys():
            return self
        return Table(Columns({name: self._block[name] for name in names}, len(self)))

    def _lengths(self, indices: Array) -> Array | None:
        return self._block.shared_lengths(indices)

    def _bytes_at_hand(self) -> float:
        return self._block.nbytes

    def _identity(self) -> Identity:
        rows = spread(len(self))
        sample = {name: row_values(self._rows_of(name, rows)) for name in self._block.data}
        return Identity(digest(len(self), *(sketch([name, values]) for name, values in sample.items())))

    def _rows_of(self, name: Name, rows: Array) -> Column:
        return take(self._block[name], rows)

    def _signature(self) -> str:
        parts = (part for name, column in self._block.data.items() for part in self._signed(name, column))
        return digest(spelled(self._block.layout), *parts)

    def _signed(self, name: Name, column: Column) -> list[Any]:
        if isinstance(column, Spans):
            return [name, column.dtype, column.values.shape[1:], digest(column.lengths, column.gathered().values)]
        if isinstance(column, np.ndarray):
            return [name, column.dtype, column.shape, digest(column)]
        return [name, digest(*map(exact, row_values(column)))]


class RowList(Dataset):
    """Rows that stay the objects that they are, and are collated a batch at a time."""

    _traits = Traits(functions=True)

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Rows:
        rows = self._rows.take(request.indices)
        return Rows(copied(rows.rows), rows.made_from) if request.again else rows

    def _identity(self) -> Identity:
        return Identity(digest(len(self), sketch(self._rows.take(spread(len(self))).rows)))


class Range(Dataset):
    """The integers of a range, which take no memory."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def _fetch(self, request: Request) -> Columns:
        return Columns.adopt(self._numbers.start + self._numbers.step * request.indices)

    def _identity(self) -> Identity:
        return Identity(digest("range", self._numbers.start, self._numbers.step, len(self)))


def holding(block: Block) -> Dataset:
    return Table(block) if isinstance(block, Columns) else RowList(block)
