"""Transforms of which columns there are."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from feedline.columns.block import Block, Columns, no_such_column
from feedline.columns.column import Column
from feedline.columns.layout import Layout, Name
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError


@dataclass(frozen=True)
class Keep(Transform):
    names: tuple[Name, ...]

    _kind = "keep"
    _spelling = "Keep(names)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=self.names, writes=(), keeps=frozenset(self.names), itemwise=True)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns(only=self.names)
        return Columns({name: columns[name] for name in self.names}, len(block))


@dataclass(frozen=True)
class Drop(Transform):
    names: tuple[Name, ...]

    _kind = "drop"
    _spelling = "Drop(names)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(writes=(), drops=frozenset(self.names), itemwise=True)

    def _apply(self, block: Block, request: Request) -> Block:
        if isinstance(block, Columns):
            present = list(block.data)
        else:  # the dropped values are not collated, since they may be what cannot be
            present = Layout.of(block.rows[0]).names() if block.rows else []
        return Keep(self.others(present))._apply(block, request) if present else block

    def others(self, present: Sequence[Name]) -> tuple[Name, ...]:
        """The columns that stay."""
        for name in self.names:
            if name not in present:
                raise DataError(no_such_column(name, present))
        if not (others := tuple(name for name in present if name not in self._effects.drops)):
            raise DataError("drop would leave no column. Name fewer.")
        return others


@dataclass(frozen=True)
class Rename(Transform):
    names: dict[Name, Name]

    _kind = "rename"
    _spelling = "Rename(names)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=tuple(self.names), writes=tuple(self.names.values()), renames=self.names, itemwise=True)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        columns.require(self.names)
        data: dict[Name, Column] = {}
        for old, column in columns.data.items():
            add_column(data, self.names.get(old, old), column)
        return Columns(data, len(block))

    def _making(self, names: Collection[Name]) -> Transform:
        asked = set(names)
        needed = {old: new for old, new in self.names.items() if new in asked}
        return self if len(needed) == len(self.names) else Rename(needed)


@dataclass(frozen=True)
class WithIndex(Transform):
    name: Name

    _kind = "with_index"
    _spelling = "WithIndex(name)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(numbers_rows=True, writes=(self.name,))

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        data = dict(columns.data)
        add_column(data, self.name, request.indices.copy())
        return columns.having(data)


def add_column(data: dict[Name, Column], name: Name, column: Column) -> None:
    if name in data:
        raise DataError("a column of this name exists already, and would be lost. Choose another name.", column=name)
    data[name] = column
