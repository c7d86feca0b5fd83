"""Transforms of which columns there are."""

from collections.abc import Mapping
from dataclasses import dataclass

from feedline.columns.block import Block, Columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.data.request import Request
from feedline.data.transforms.transform import T, Transform
from feedline.errors import DataError


@dataclass(frozen=True)
class Keep(Transform):
    names: tuple[Name, ...]

    _kind = "keep"
    _itemwise = True
    _spelling = "Keep(names)"

    @property
    def _reads(self) -> tuple[Name, ...]:
        return self.names

    @property
    def _writes(self) -> tuple[Name, ...]:
        return ()

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns(only=self.names)
        return Columns({name: columns[name] for name in self.names}, len(block))

    def _carried(self, notes: Mapping[Name, T]) -> Mapping[Name, T]:
        return {name: note for name, note in notes.items() if name in self.names}


@dataclass(frozen=True)
class Rename(Transform):
    names: dict[Name, Name]

    _kind = "rename"
    _itemwise = True
    _spelling = "Rename(names)"

    @property
    def _reads(self) -> tuple[Name, ...]:
        return tuple(self.names)

    @property
    def _writes(self) -> tuple[Name, ...]:
        return tuple(self.names.values())

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        columns.require(self.names)
        data: dict[Name, Column] = {}
        for old, column in columns.data.items():
            add_column(data, self.names.get(old, old), column)
        return Columns(data, len(block))

    def _carried(self, notes: Mapping[Name, T]) -> Mapping[Name, T]:
        return {self.names.get(name, name): note for name, note in notes.items()}


@dataclass(frozen=True)
class WithIndex(Transform):
    name: Name

    _kind = "with_index"
    _numbers_rows = True
    _spelling = "WithIndex(name)"

    @property
    def _writes(self) -> tuple[Name, ...]:
        return (self.name,)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        data = dict(columns.data)
        add_column(data, self.name, request.indices.copy())
        return columns.having(data)


def add_column(data: dict[Name, Column], name: Name, column: Column) -> None:
    if name in data:
        raise DataError("a column of this name exists already, and would be lost. Choose another name.", column=name)
    data[name] = column
