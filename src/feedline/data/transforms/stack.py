"""Joining columns of numbers into one matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.columns.block import Block, Columns, naming
from feedline.columns.column import Column, describe, numeric_form
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.request import Request
from feedline.data.transforms.cast import to_numbers
from feedline.data.transforms.names import add_column
from feedline.data.transforms.transform import T, Transform
from feedline.errors import DataError


@dataclass(frozen=True)
class Stack(Transform):
    name: Name
    parts: tuple[Name, ...]
    dtype: np.dtype[Any]

    _kind = "stack"

    @property
    def _reads(self) -> tuple[Name, ...]:
        return self.parts

    @property
    def _writes(self) -> tuple[Name, ...]:
        return (self.name,)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        columns.require(self.parts)
        matrix = self._matrix(columns)
        data: dict[Name, Column] = {}
        for name, column in columns.data.items():
            if name == self.parts[0]:
                add_column(data, self.name, matrix)
            elif name not in self.parts:
                add_column(data, name, column)
        return Columns(data, len(block))

    def _carried(self, notes: Mapping[Name, T]) -> Mapping[Name, T]:
        return {name: note for name, note in notes.items() if name not in self.parts}

    def _matrix(self, columns: Columns) -> Array:
        parts: list[Any] = [columns.data[name] for name in self.parts]
        plain = all(isinstance(part, np.ndarray) and part.ndim == 1 and part.dtype.kind in "biuf" for part in parts)
        if plain and self.dtype.kind == "f":
            # One call converts them all, and one transposes: twice as fast as a strided copy of each.
            wide, matrix = (memory.empty(len(parts) * len(columns), self.dtype) for _ in range(2))
            try:
                with np.errstate(over="raise"):
                    np.concatenate(parts, out=wide, casting="unsafe")
            except FloatingPointError:
                pass  # the checked way below names the row
            else:
                matrix = matrix.reshape(len(columns), len(parts))
                matrix[...] = wide.reshape(len(parts), len(columns)).T
                return matrix
        return np.column_stack([self._checked(name, columns.data[name]) for name in self.parts])

    def _checked(self, name: Name, column: Column) -> Array:
        with naming(name):
            numbers = to_numbers(column, self.dtype)
            if isinstance(numbers, pa.Array):
                numbers = numeric_form(numbers)
            if not isinstance(numbers, np.ndarray) or numbers.ndim > 2:
                raise DataError(f"stack takes numbers, or vectors of one length, but found {describe(column)}.")
            return numbers
