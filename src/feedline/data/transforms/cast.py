"""Changing the types of columns."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Block
from feedline.columns.collate import collate
from feedline.columns.column import Column, describe, row_values
from feedline.columns.layout import Name
from feedline.columns.numbers import convert
from feedline.columns.spans import Spans
from feedline.columns.uneven import Uneven
from feedline.data.request import Request
from feedline.data.transforms.functions import call_each
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, blame, blamed, quoted


@dataclass(frozen=True)
class Cast(Transform):
    dtypes: dict[Name, np.dtype[Any] | type[str]]

    _kind = "cast"
    _itemwise = True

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
