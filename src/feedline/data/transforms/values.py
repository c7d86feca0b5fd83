"""Transforms of a column's values: `cast`, `fill_missing` and `stack`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import Block, Columns, naming
from feedline.columns.collate import collate
from feedline.columns.column import Column, Uneven, copied, describe, numeric_form, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.numbers import convert, scalar
from feedline.columns.ragged import Spans
from feedline.data.request import Request
from feedline.data.transforms.functions import call_each
from feedline.data.transforms.names import add_column
from feedline.data.transforms.transform import T, Transform
from feedline.errors import DataError, blame, blamed, quoted


@dataclass(frozen=True)
class Cast(Transform):
    dtypes: dict[Name, np.dtype[Any] | type[str]]

    _kind = "cast"
    _itemwise = True
    _spelling = "Cast(dtypes)"

    @property
    def _reads(self) -> tuple[Name, ...]:
        return tuple(self.dtypes)

    @property
    def _writes(self) -> tuple[Name, ...]:
        return self._reads

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self.dtypes, _cast)


def _cast(column: Column, dtype: np.dtype[Any] | type[str]) -> Column:
    return to_numbers(column, dtype) if isinstance(dtype, np.dtype) else _to_text(column)


def to_numbers(column: Column, dtype: np.dtype[Any]) -> Column:
    """Any column of numbers, or of text that spells them, as `dtype`. What is missing stays so: NaN in a float."""
    if isinstance(column, Uneven):
        return Uneven(call_each(lambda image: convert(image, dtype), column))
    if isinstance(column, np.ndarray | Spans):
        if column.dtype.kind not in "biufc":
            raise DataError(f"{column.dtype} cannot be cast to {dtype}. Convert the values in a map.")
        return convert(column, dtype)
    if isinstance(column, pa.Array) and arrow.is_number(arrow.leaf_type(column.type)):
        return arrow.from_arrow(_cast_arrow(column, dtype), square=False)
    if isinstance(column, pa.Array) and arrow.is_text(column.type) and dtype.kind != "b":
        try:
            return to_numbers(column.cast(pa.float64() if dtype.kind == "f" else pa.int64()), dtype)
        except pa.ArrowInvalid:
            pass  # Python reads more spellings, and finds the row at fault
    values = [_fitted(_number(value, row), dtype, row) for row, value in enumerate(row_values(column))]
    parsed = collate(values) if any(value is not None for value in values) else pa.nulls(len(values), pa.int64())
    if isinstance(parsed, list):
        row = max(range(len(values)), key=lambda row: abs(values[row] or 0))
        raise blame(DataError(f"the value {values[row]} does not fit {dtype}. Keep the column as text."), row)
    return to_numbers(parsed, dtype)


def _cast_arrow(array: pa.Array, dtype: np.dtype[Any]) -> pa.Array:
    if arrow.is_list(array.type):
        try:
            return arrow.with_values(array, _cast_arrow(array.flatten(), dtype))
        except DataError as error:
            raise blame(error, arrow.row_of(array, blamed(error) or 0)) from None
    present = array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(zero_copy_only=False)
    return pa.array(convert(present, dtype), mask=array.is_null().to_numpy(zero_copy_only=False))


def _number(value: Any, row: int) -> Any:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, int | float):
        return value
    text = str(value).strip().lower()
    if text in ("true", "false"):
        return text == "true"
    with suppress(InvalidOperation):
        return Decimal(text.replace("_", "?").replace("snan", "?"))  # a float would round a long integer
    raise blame(DataError(f"expected a number, found {quoted(value)}. Fix the value, or convert it in a map."), row)


def _fitted(number: int | float | Decimal | None, dtype: np.dtype[Any], row: int) -> int | float | None:
    """All as floats or all as integers, so that no value's fate depends on its neighbours."""
    if number is None:
        return None
    exact = Decimal(number)
    if dtype.kind == "f":
        return float(exact)
    if exact.is_finite() and -(2**63) <= exact < 2**64 and exact == int(exact):
        return int(exact)
    if exact.is_nan():
        way_out = "Give missing values a number with fill_missing first."
    else:
        way_out = "Round it in a map first, or choose a float type."
    raise blame(DataError(f"the value {number} does not fit {dtype}. {way_out}"), row)


def _to_text(column: Column) -> Column:
    if isinstance(column, Spans) or (isinstance(column, np.ndarray) and column.ndim > 1):
        raise DataError(f"{describe(column)} cannot be cast to str. Convert the values in a map.")
    texts: list[str | None] = []
    for row, value in enumerate(row_values(column)):
        if isinstance(value, list | np.ndarray):
            raise blame(DataError(f"{quoted(value)} cannot be cast to str. Convert the values in a map."), row)
        try:
            text = value.decode() if isinstance(value, bytes) else str(value)
        except UnicodeDecodeError:
            raise blame(DataError(f"{quoted(value)} is not UTF-8. Decode it in a map."), row) from None
        texts.append(None if value is None or value != value else text)
    return texts


@dataclass(frozen=True)
class FillMissing(Transform):
    values: dict[Name, Any]

    _kind = "fill_missing"
    _spelling = "FillMissing(values)"

    @property
    def _reads(self) -> tuple[Name, ...]:
        return tuple(self.values)

    @property
    def _writes(self) -> tuple[Name, ...]:
        return self._reads

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self.values, _fill)


def _fill(column: Column, value: Any) -> Column:
    if isinstance(value, list) and (isinstance(column, Spans) or (isinstance(column, np.ndarray) and column.ndim > 1)):
        return column  # these forms have no missing rows
    if isinstance(column, Spans):
        return Spans.packed(np.asarray(_fill(column.gathered().values, value)), column.lengths)
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "mM":
            try:
                return np.where(np.isnat(column), np.array(value, column.dtype), column)
            except (TypeError, ValueError):
                raise DataError(f"the fill value {quoted(value)} is no {column.dtype}, as the column is.") from None
        filler = scalar(value, column.dtype, "the fill value")
        return np.where(np.isnan(column), filler, column) if column.dtype.kind in "fc" else column
    if isinstance(column, pa.Array):
        if arrow.is_number(arrow.leaf_type(column.type)):
            return arrow.from_arrow(_fill_numbers(column, value), square=False)
        if arrow.is_text(column.type):
            if not isinstance(value, str):
                raise DataError(f"the fill value {quoted(value)} is no text, as the column is. Give a str.")
            return column.fill_null(value)
    filled = [copied([value])[0] if _missing(item) else item for item in row_values(column)]
    # Collated where the gaps hid the type; values of a file's mixed column stay objects, whatever is in this block.
    hidden = isinstance(column, list) and all(item is None or (type(item) is list and not item) for item in column)
    return collate(filled) if hidden else filled


def _missing(item: Any) -> bool:
    """Lists that come from pandas have NaN for a missing string."""
    return item is None or (isinstance(item, float | np.floating) and item != item)


def _fill_numbers(array: pa.Array, value: Any) -> pa.Array:
    """A list fills missing rows; a number fills gaps, also inside lists."""
    dtype = arrow.number_dtype(arrow.leaf_type(array.type))
    if not arrow.is_list(array.type):
        filled = array.fill_null(pa.array(scalar(value, dtype, "the fill value"))[0])
        return pa.array(_fill(filled.to_numpy(), value)) if dtype.kind == "f" else filled
    if not isinstance(value, list):
        return arrow.with_values(array, _fill_numbers(array.flatten(), value))
    for item in np.ravel(value):
        scalar(item, dtype, "the fill value")
    try:
        return array.fill_null(pa.scalar(value, array.type))
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        raise DataError(f"the fill value {quoted(value)} is no {describe(array)}, as the rows are.") from None


@dataclass(frozen=True)
class Stack(Transform):
    name: Name
    parts: tuple[Name, ...]
    dtype: np.dtype[Any]

    _kind = "stack"
    _spelling = "Stack(name, parts, dtype)"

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
