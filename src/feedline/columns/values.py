"""Changing the values of a column, whichever form it has: casting them, filling gaps, and stacking columns."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import Columns, naming
from feedline.columns.collate import collate
from feedline.columns.column import (
    Column,
    Uneven,
    copied,
    describe,
    holds_sequences,
    numeric_form,
    row_values,
    storable,
)
from feedline.columns.layout import Name
from feedline.columns.memory import Array, read_only
from feedline.columns.numbers import convert, scalar
from feedline.columns.ragged import Spans
from feedline.errors import DataError, blame, blamed, call_each, quoted

_STACKED_BYTES, _STACKED_ROWS = 1 << 20, 2000
LONG = 1 << 13  # rows; for fewer, loading a kernel does not pay


def cast(column: Column, dtype: np.dtype[Any] | type[str]) -> Column:
    return _to_numbers(column, dtype) if isinstance(dtype, np.dtype) else _to_text(column)


def _to_numbers(column: Column, dtype: np.dtype[Any]) -> Column:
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
            return _to_numbers(column.cast(pa.float64() if dtype.kind == "f" else pa.int64()), dtype)
        except pa.ArrowInvalid:
            pass  # Python reads more spellings, and finds the row at fault
    values = [_fitted(_number(value, row), dtype, row) for row, value in enumerate(row_values(column))]
    parsed = collate(values) if any(value is not None for value in values) else pa.nulls(len(values), pa.int64())
    if isinstance(parsed, list):
        row = max(range(len(values)), key=lambda row: abs(values[row] or 0))
        raise blame(DataError(f"the value {values[row]} does not fit {dtype}. Keep the column as text."), row)
    return _to_numbers(parsed, dtype)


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
        way_out = "Cast it to a float type first, and give missing values a number with fill_missing."
    else:
        way_out = "Round it in a map first, or choose a float type."
    raise blame(DataError(f"the value {number} does not fit {dtype}. {way_out}"), row)


def _to_text(column: Column) -> Column:
    if holds_sequences(column):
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


def filled(column: Column, value: Any) -> Column:
    if isinstance(value, list) and holds_sequences(column):
        return column  # these forms have no missing rows
    if isinstance(column, Spans):
        return Spans.packed(np.asarray(filled(column.gathered().values, value)), column.lengths)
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
    result = [copied([value])[0] if _missing(item) else item for item in row_values(column)]
    # Collated where the gaps hid the type; values of a file's mixed column stay objects, whatever is in this block.
    hidden = isinstance(column, list) and all(item is None or (type(item) is list and not item) for item in column)
    return collate(result) if hidden else result


def _missing(item: Any) -> bool:
    """Lists that come from pandas have NaN for a missing string."""
    return item is None or (isinstance(item, float | np.floating) and item != item)


def _fill_numbers(array: pa.Array, value: Any) -> pa.Array:
    """A list fills missing rows; a number fills gaps, also inside lists."""
    dtype = arrow.number_dtype(arrow.leaf_type(array.type))
    if not arrow.is_list(array.type):
        filler = scalar(value, dtype, "the fill value")
        if dtype == np.int64 and array.null_count and len(array) >= LONG:
            from feedline.kernels.tables import fill_gaps

            valid, out = np.frombuffer(array.buffers()[0], np.uint8), np.empty(len(array), dtype)
            fill_gaps(read_only(arrow.stored_numbers(array)), read_only(valid), array.offset, filler.item(), out)
            return arrow.to_arrow(out)
        result = array.fill_null(arrow.to_arrow(filler)[0])
        return pa.array(filled(result.to_numpy(), value)) if dtype.kind == "f" else result
    if not isinstance(value, list):
        return arrow.with_values(array, _fill_numbers(array.flatten(), value))
    for item in np.ravel(value):
        scalar(item, dtype, "the fill value")
    try:
        return array.fill_null(pa.scalar(value, array.type))
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        raise DataError(f"the fill value {quoted(value)} is no {describe(array)}, as the rows are.") from None


def gathered(numbers: Array, indices: Array) -> Array:
    """The int64 `numbers` of a dictionary's values, for each of its rows. A missing row gets any of them."""
    if indices.dtype != np.int32 or len(indices) < LONG:
        return numbers.take(indices, mode="clip")
    from feedline.kernels.tables import gather

    gather(read_only(numbers), read_only(indices), out := np.empty(len(indices), np.int64))
    return out


def stacked(columns: Mapping[Name, Column], dtype: np.dtype[Any]) -> Array:
    """Columns of numbers, or of vectors of one length, side by side in one matrix."""
    parts: list[Any] = list(columns.values())
    plain = all(isinstance(part, np.ndarray) and part.ndim == 1 and part.dtype.kind in "biuf" for part in parts)
    integers = plain and all(part.dtype == np.int64 and part.flags.c_contiguous for part in parts)
    if integers and dtype in (np.int64, np.float32) and len(parts[0]) >= LONG:
        from feedline.kernels.tables import side_by_side

        matrix = memory.empty((min(map(len, parts)), len(parts)), dtype)
        side_by_side(np.array([part.ctypes.data for part in parts], np.int64), matrix)
        return matrix
    if plain and (dtype.kind == "f" or all(np.can_cast(part.dtype, dtype) for part in parts)):
        # For each stretch of rows, one call converts them all and one transposes, while they are in the CPU's cache.
        rows, step = len(parts[0]), max(_STACKED_ROWS, _STACKED_BYTES // (len(parts) * dtype.itemsize))
        wide, matrix = memory.empty(len(parts) * min(rows, step), dtype), memory.empty((rows, len(parts)), dtype)
        with suppress(FloatingPointError), np.errstate(over="raise"):  # the checked way below names the row
            for start in range(0, rows, step):
                own = matrix[start : start + step]
                np.concatenate([part[start : start + step] for part in parts], out=wide[: own.size], casting="unsafe")
                own[...] = wide[: own.size].reshape(len(parts), -1).T
            return matrix
    return np.column_stack([_stackable(name, column, dtype) for name, column in columns.items()])


def _stackable(name: Name, column: Column, dtype: np.dtype[Any]) -> Array:
    with naming(name):
        numbers = numeric_form(_to_numbers(column, dtype))
        if not isinstance(numbers, np.ndarray) or numbers.ndim > 2:
            raise DataError(f"stack takes numbers, or vectors of one length, but found {describe(column)}.")
        return numbers


def as_table(block: Columns) -> pa.Table:
    arrays = {}
    for name, column in block.data.items():
        with naming(name):
            arrays[str(name)] = storable(column, "cannot be held in Arrow. Convert it in a map, or drop it.")
    return pa.table(arrays)
