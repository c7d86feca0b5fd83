"""Giving missing values a value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Block
from feedline.columns.collate import collate
from feedline.columns.column import Column, copied, describe, row_values
from feedline.columns.layout import Name
from feedline.columns.numbers import scalar
from feedline.columns.spans import Spans
from feedline.data.request import Request
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, quoted


@dataclass(frozen=True)
class FillMissing(Transform):
    values: dict[Name, Any]

    _kind = "fill_missing"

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
