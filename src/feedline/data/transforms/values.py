"""Transforms of a column's values: `cast`, `fill_missing` and `stack`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.values import cast, filled, stacked
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.names import add_column
from feedline.data.transforms.transform import Effects, Transform


@dataclass(frozen=True)
class Cast(Transform):
    dtypes: dict[Name, np.dtype[Any] | type[str]]

    _kind = "cast"
    _spelling = "Cast(dtypes)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=tuple(self.dtypes), writes=tuple(self.dtypes), itemwise=True)

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self.dtypes, cast)

    def _making(self, names: Collection[Name]) -> Transform:
        dtypes = {name: self.dtypes[name] for name in names if name in self.dtypes}
        return self if len(dtypes) == len(self.dtypes) else Cast(dtypes)


@dataclass(frozen=True)
class FillMissing(Transform):
    values: dict[Name, Any]

    _kind = "fill_missing"
    _spelling = "FillMissing(values)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=tuple(self.values), writes=tuple(self.values))

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self.values, filled)

    def _making(self, names: Collection[Name]) -> Transform:
        values = {name: self.values[name] for name in names if name in self.values}
        return self if len(values) == len(self.values) else FillMissing(values)


@dataclass(frozen=True)
class Stack(Transform):
    name: Name
    parts: tuple[Name, ...]
    dtype: np.dtype[Any]

    _kind = "stack"
    _spelling = "Stack(name, parts, dtype)"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=self.parts, writes=(self.name,), drops=frozenset(self.parts))

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        columns.require(self.parts)
        matrix = stacked({name: columns.data[name] for name in self.parts}, self.dtype)
        data: dict[Name, Column] = {}
        for name, column in columns.data.items():
            if name == self.parts[0]:
                add_column(data, self.name, matrix)
            elif name not in self._effects.drops:
                add_column(data, name, column)
        return Columns(data, len(block))
