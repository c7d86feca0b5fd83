"""Changing the type of numbers without changing their values."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, holder
from feedline.errors import DataError, blame, blamed, quoted


def misfits(values: Array, dtype: np.dtype[Any], *, rounding: bool) -> Array | None:
    """Which values `dtype` cannot hold, or None where it holds all. With `rounding`, the nearest float will do."""
    kind = values.dtype.kind
    widens_integers = kind in "iu" and dtype.kind == "f" and dtype.itemsize > values.itemsize
    if (
        not values.size
        or widens_integers
        or (np.can_cast(values.dtype, dtype) and kind + dtype.kind not in ("if", "uf"))
    ):
        return None
    with np.errstate(all="ignore"):
        if dtype.kind in "fc":
            converted = values.astype(dtype)
            bad = np.isinf(converted) & np.isfinite(values)
            if not rounding:
                bad |= (converted.astype(values.dtype) != values) & (values == values)
        else:
            low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
            if kind == "f":
                # high + 1 is a power of two, so exact as a float where high itself is not.
                bad = ~((values >= np.float64(low)) & (values < np.float64(high + 1)) & (values == np.trunc(values)))
            else:
                bad = (values < low) | (values > high)
    return np.asarray(bad) if bad.any() else None


def convert(column: Any, dtype: np.dtype[Any], *, rounding: bool = True) -> Any:
    """An array or Spans as `dtype`; a DataError blames the first row with a value that does not fit."""
    if column.dtype == dtype:
        return column
    if isinstance(column, Spans):
        try:
            return Spans.packed(convert(column.gathered().values, dtype, rounding=rounding), column.lengths)
        except DataError as error:
            raise blame(error, holder(column.lengths, blamed(error) or 0)) from None
    if column.dtype.kind == "c" and dtype.kind != "c":
        raise DataError(f"complex numbers do not fit {dtype}. Take their parts in a map.")
    if rounding and dtype.kind == "f":
        with np.errstate(over="raise"), suppress(FloatingPointError):  # one pass, where nothing overflows
            return column.astype(dtype)
    bad = misfits(column, dtype, rounding=rounding)
    if bad is not None:
        first = int(bad.argmax())
        value = column.flat[first].item()
        if value != value:
            way_out = "Give missing values a number with fill_missing first."
        elif math.isinf(value):
            way_out = "Keep a float type."
        elif dtype.kind != "f" and value % 1 > 0:
            way_out = "Round it in a map first, or keep a float type."
        else:
            way_out = "Choose a wider type."
        row = first // math.prod(column.shape[1:])
        raise blame(DataError(f"the value {value} does not fit {dtype}. {way_out}"), row)
    return column.astype(dtype)


def common_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """The type for joining arrays. NumPy would turn int64 beside uint64 into floats."""
    dtype = np.result_type(*set(dtypes))
    return np.dtype(np.int64) if dtype.kind == "f" and all(each.kind in "biu" for each in dtypes) else dtype


def scalar(value: Any, dtype: np.dtype[Any], role: str) -> Array:
    """A user's pad or fill value, as an array of one element."""
    given = np.asarray([value])
    if given.shape != (1,) or given.dtype.kind not in "biuf" or misfits(given, dtype, rounding=True) is not None:
        found = quoted(value.item() if isinstance(value, np.generic) else value)
        raise DataError(f"{role} {found} does not fit the column's type, {dtype}. Choose another, or cast the column.")
    return given.astype(dtype)
