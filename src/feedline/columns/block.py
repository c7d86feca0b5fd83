"""A block of rows on its way through feedline: as columns, or as the objects that a user's code made."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline import compat
from feedline.columns import column as columns
from feedline.columns import dictionaries, forms
from feedline.columns.collate import collate
from feedline.columns.column import Column
from feedline.columns.layout import Layout, Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.errors import DataError, quoted


@dataclass(frozen=True, eq=False)
class Columns:
    """`size` rows as named columns. Without a `layout`, a row is a dict."""

    data: dict[Name, Column]
    size: int
    layout: Layout | None = None

    @classmethod
    def adopt(cls, batch: Any, each: Callable[[Name, Any], Column] | None = None) -> "Columns":
        """From a user's dict, tuple or dataclass of columns, or table. `each` adopts one column in another way."""
        batch = _by_name(batch)
        layout = Layout.of(batch)
        data = {}
        for name, (value,) in layout.split([batch]):
            with naming(name):
                data[name] = columns.adopt(value) if each is None else each(name, value)
        sizes = {name: len(column) for name, column in data.items()}
        if len(set(sizes.values())) != 1:
            raise ValueError(f"expected one or more columns of one length, but their lengths are {quoted(sizes, 200)}")
        return cls(data, max(sizes.values()), None if layout.kind is dict else layout)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, name: Name) -> Column:
        self.require([name])
        return self.data[name]

    def require(self, names: Iterable[Name]) -> None:
        for name in names:
            if name not in self.data:
                raise DataError(no_such_column(name, self.data))

    def having(self, data: Mapping[Name, Column]) -> "Columns":
        """With these columns added or replaced."""
        return replace(self, data={**self.data, **data})

    def changed(self, settings: Mapping[Name, Any], change: Callable[[Column, Any], Column]) -> "Columns":
        """With each column of `settings` replaced by `change(column, setting)`."""
        self.require(settings)
        data = {}
        for name, setting in settings.items():
            with naming(name):
                data[name] = change(self.data[name], setting)
        return self.having(data)

    def take(self, indices: Array, borrowed: Name | None = None) -> "Columns":
        """The column `borrowed` may share its images with this block."""
        data = {name: columns.take(column, indices, name == borrowed) for name, column in self.data.items()}
        return Columns(data, len(indices), self.layout)

    def sliced(self, rows: slice) -> "Columns":
        """Some consecutive rows, uncopied."""
        data = {name: columns.sliced(column, rows) for name, column in self.data.items()}
        return Columns(data, rows.stop - rows.start, self.layout)

    def compact(self) -> "Columns":
        """Fit to be pickled: without the values of other rows, which ragged columns and dictionaries share."""
        spans = {name: column for name, column in self.data.items() if isinstance(column, Spans)}
        coded = {name: dictionaries.lightened(own) for name, own in self.data.items() if dictionaries.is_coded(own)}
        return self.having({name: Spans.of(column.gathered()) for name, column in spans.items()} | coded)

    def detached(self) -> "Columns":
        """Fit to be held for long: after `take`, it keeps no other rows in memory."""
        return self.compact()

    def shared_lengths(self, indices: Array) -> Array | None:
        """The lengths of these rows, if every column is Spans and they agree."""
        known = [column.lengths[indices] for column in self.data.values() if isinstance(column, Spans)]
        if not known or len(known) < len(self.data):
            return None
        return known[0] if all(np.array_equal(other, known[0]) for other in known[1:]) else None

    def narrowed(self, row_slices: Array | None) -> "Columns":
        """Of each row, only the slice (start, length), which must lie inside it. Every column must be Spans."""
        if row_slices is None:
            return self
        starts, lengths = np.ascontiguousarray(row_slices.T)
        data: dict[Name, Column] = {}
        for name, column in self.data.items():
            assert isinstance(column, Spans)
            data[name] = Spans(column.values, column.starts + starts, lengths)
        return replace(self, data=data)

    def to_columns(self, only: Collection[Name] | None = None) -> "Columns":
        return self

    def to_rows(self) -> list[Any]:
        values = [columns.row_values(column) for column in self.data.values()]
        rows = [dict(zip(self.data, row, strict=True)) for row in zip(*values, strict=True)]
        if not values:
            rows = [{} for _ in range(self.size)]
        return rows if self.layout is None else [self.layout.build(row) for row in rows]

    def to_batch(self) -> Any:
        batch = {}
        for name, column in self.data.items():
            with naming(name):
                batch[name] = columns.export(column)
        return batch if self.layout is None else self.layout.build(batch)

    @property
    def nbytes(self) -> int:
        return sum(map(columns.nbytes, self.data.values()))


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows as a user's code made them. They are collated only when something needs columns.

    `made_from` is the block that the code was given, if that was columns. The arrays in the columns `uneven` may differ
    along any axis.
    """

    rows: list[Any]
    made_from: Columns | None = None
    uneven: Collection[Name] = ()

    __setstate__ = compat.restore

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Array) -> "Rows":
        rows = [self.rows[index] for index in indices.tolist()]
        # Dicts are copied, so that a map which sets a key does not change their source.
        rows = [row.copy() if type(row) is dict else row for row in rows]
        return Rows(rows, self.made_from and self.made_from.take(indices))

    def compact(self) -> "Rows":
        return Rows(self.rows, self.made_from and self.made_from.compact())

    @property
    def nbytes(self) -> int:
        return len(self.rows) * columns.row_bytes(self.rows[0]) if self.rows else 0

    def detached(self) -> "Rows":
        return Rows(columns.copied(self.rows), self.made_from and self.made_from.compact())

    def to_rows(self) -> list[Any]:
        return self.rows

    def to_columns(self, only: Collection[Name] | None = None) -> Columns:
        """With `only`, other columns may be left out."""
        if not self.rows:
            return Columns({}, 0)
        layout = Layout.of(self.rows[0])
        names = set(layout.names())
        wanted = set(only) if only is not None and names.issuperset(only) else names
        data = {}
        for name, values in layout.split(self.rows):
            if name in wanted:
                with naming(name):
                    data[name] = columns.collate_uneven(values) if name in self.uneven else collate(values)
        return still_ragged(Columns(data, len(self.rows), None if layout.kind is dict else layout), self.made_from)


Block = Columns | Rows


def with_uneven(block: Block, names: Collection[Name]) -> Block:
    """The block, whose arrays in these columns need not have one shape when it is collated."""
    return replace(block, uneven=names) if names and isinstance(block, Rows) else block


def still_ragged(made: Columns, given: Columns | None) -> Columns:
    """Keep a ragged column that passed through a user's function ragged, even where its rows have one length."""
    if given is None:
        return made
    kept = {}
    for name, column in made.data.items():
        before = given.data.get(name)
        if not isinstance(before, Spans) or not isinstance(column, np.ndarray) or column.ndim < 2:
            continue
        if (before.lengths == column.shape[1]).all():
            kept[name] = Spans.of(column)
    return made.having(kept) if kept else made


def join(blocks: Sequence[Block]) -> Block:
    """The blocks' rows, one after another."""
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if len(blocks) == 1:
        return blocks[0]
    parts = [block for block in blocks if isinstance(block, Columns)]
    if len(parts) < len(blocks) or any(part.data.keys() != parts[0].data.keys() for part in parts):
        return Rows([row for block in blocks for row in block.to_rows()])
    data = {}
    for name in parts[0].data:
        with naming(name):
            data[name] = forms.join([part.data[name] for part in parts])
    return Columns(data, sum(map(len, parts)), parts[0].layout)


def named(names: Sequence[Name], values: Sequence[Any]) -> dict[Name, Any]:
    if len(set(names)) < len(names):
        raise ValueError(f"some columns have the same name, so one would be lost: {quoted(list(names), 200)}")
    return dict(zip(names, values, strict=True))


def _by_name(batch: Any) -> Any:
    """A table as a dict of its columns; anything else as it is."""
    if columns.is_instance(batch, "pandas", "DataFrame"):
        frame = batch.reset_index([name for name in batch.index.names if name is not None and name not in batch])
        return named(list(frame.columns), [column for _, column in frame.items()])
    if columns.is_instance(batch, "polars", "DataFrame"):
        return batch.to_dict()
    return named(batch.column_names, batch.columns) if isinstance(batch, pa.Table | pa.RecordBatch) else batch


def no_such_column(name: Name, names: Iterable[Name]) -> str:
    return f"there is no column {quoted(name)}. The columns are {quoted(list(names), 400)}."


class naming:
    """Add the column's name to an error from code that sees only its values. A `contextmanager` is slower."""

    __slots__ = ("_column",)

    def __init__(self, column: Name) -> None:
        self._column = column

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DataError) and error.column is None:
            error.column = self._column
