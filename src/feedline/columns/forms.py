"""Joining the parts of a column, whose forms may differ: integers beside floats, or one length beside many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, dictionaries
from feedline.columns.column import Column, Uneven, row_values
from feedline.columns.numbers import common_dtype, convert
from feedline.columns.ragged import Spans
from feedline.errors import DataError


@dataclass(frozen=True)
class Form:
    """Numbers of `dtype`, whose rows have `shape`, with None for a length that varies. Without a dtype, objects.

    With `lists`, the objects are plain Python, so sequences of numbers among them are lists too.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] = ()
    lists: bool = False

    @classmethod
    def of(cls, column: Column) -> "Form":
        if isinstance(column, Spans):
            return cls(column.dtype, (None, *column.values.shape[1:]))
        if isinstance(column, np.ndarray):
            return cls(column.dtype, column.shape[1:])
        if isinstance(column, list) or not arrow.is_number(arrow.leaf_type(column.type)):
            return cls()
        shape = arrow.shape_of(column.type)
        return cls() if None in shape[1:] else cls(arrow.number_dtype(arrow.leaf_type(column.type)), shape)

    def fit(self, column: Column) -> Column:
        if self.dtype is None:
            if Form.of(column).dtype is None:
                return column
            return [row.tolist() if self.lists and isinstance(row, np.ndarray) else row for row in row_values(column)]
        if _hollow(column) and self.shape[:1] == (None,):
            values = np.zeros([size or 0 for size in self.shape], self.dtype)
            return Spans.packed(values, np.zeros(len(column), np.int64))
        if isinstance(column, list):  # of nothing but None
            column = pa.nulls(len(column))
        if isinstance(column, pa.Array):
            kind = arrow.shaped_type(pa.from_numpy_dtype(self.dtype), self.shape)
            try:
                return arrow.from_arrow(column.cast(kind), square=False)
            except pa.ArrowInvalid as error:
                raise DataError(f"the parts have no type in common ({error}). Cast each to the same one.") from None
        numbers = convert(column, self.dtype, rounding=False)
        return Spans.of(numbers) if self.shape[:1] == (None,) else numbers


def common_form(columns: Sequence[Column]) -> Form | None:
    """The form that holds them all unchanged; None where they have one already."""
    if len({Form.of(column) for column in columns}) == 1:
        return None
    typed = [column for column in columns if not _untyped(column)]
    telling = [column for column in typed if not _hollow(column)] or typed
    forms = {Form.of(column) for column in telling}
    dtypes = [form.dtype for form in forms if form.dtype is not None]
    if len(dtypes) < len(forms):
        objects = (value for column in typed if isinstance(column, list) for value in column)
        return Form(lists=not any(isinstance(value, np.ndarray) for value in objects))
    hollow = len(telling) < len(typed)
    items = {(len(form.shape), form.shape[1:]) for form in forms}  # rows may differ only along their first axis
    if len(items) > 1 or (hollow and not all(form.shape for form in forms)):
        return Form()
    if len({dtype.kind if dtype.kind in "mM" else "" for dtype in dtypes}) > 1:
        return Form()
    shapes = {form.shape for form in forms}
    shape = shapes.pop()
    return Form(common_dtype(dtypes), (None, *shape[1:]) if shapes or hollow else shape)


def join(parts: Sequence[Column]) -> Column:
    """The parts' rows, one after another, in a form that holds them all unchanged."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) > 1 and _uneven(parts):
        return Uneven(image for part in parts for image in row_values(part))
    if any(map(dictionaries.is_coded, parts)) and all(map(_is_text, parts)):
        return dictionaries.joined(parts)
    form = common_form(parts)
    fitted: list[Any] = list(parts) if form is None else [form.fit(part) for part in parts]
    kinds = set(map(type, fitted))
    if len(fitted) == 1:
        return fitted[0]
    if kinds == {np.ndarray}:
        return np.concatenate(fitted)
    if kinds == {Spans}:
        values = np.concatenate([part.gathered().values for part in fitted])
        return Spans.packed(values, np.concatenate([part.lengths for part in fitted]))
    if Form.of(fitted[0]).dtype is not None:  # numbers, some with gaps
        arrays = [part if isinstance(part, pa.Array) else arrow.to_arrow(part) for part in fitted]
        return pa.concat_arrays([array.cast(arrays[0].type) for array in arrays])
    if list not in kinds and len({part.type for part in fitted}) == 1:
        return pa.concat_arrays(fitted)
    return [value for part in fitted for value in row_values(part)]


def _is_text(column: Column) -> bool:
    return dictionaries.is_coded(column) or (isinstance(column, pa.Array) and arrow.is_text(column.type))


def _uneven(parts: Sequence[Column]) -> bool:
    """Whether they hold images, of more sizes than one array or Spans can show."""
    arrays = [part for part in parts if isinstance(part, np.ndarray) and part.ndim == 4]
    lists = sum(isinstance(part, Uneven) for part in parts)
    return len(arrays) + lists == len(parts) and (lists > 0 or len({part.shape[2:] for part in arrays}) > 1)


def _hollow(column: Column) -> bool:
    """Whether its rows are all empty lists, which say nothing of the type or the shape of their items."""
    return isinstance(column, np.ndarray) and column.shape[1:] == (0,)


def _untyped(column: Column) -> bool:
    """Whether it holds nothing but missing values of no known type."""
    if isinstance(column, list):
        return bool(column) and all(value is None for value in column)
    return isinstance(column, pa.Array) and bool(pa.types.is_null(arrow.leaf_type(column.type)))
