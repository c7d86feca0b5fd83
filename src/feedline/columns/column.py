"""What can be done with a column, whichever form it has.

Inside feedline a column is a NumPy array, Spans, an Arrow array (text, bytes, nested values, and integers with gaps)
or a list of objects. Users see an array, a Ragged or a list.
"""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.collate import as_array, collate, is_array_type, numbers_of
from feedline.columns.memory import Array
from feedline.columns.ragged import BorrowedBytes, Ragged, Spans, picked
from feedline.errors import DataError, blame, call_each, quoted


class Uneven(list[Array]):
    """An array for each row. Rows can show them as they are, but a batch only those of one shape."""

    def stacked(self) -> Array:
        first = self[0]
        for image in self:
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                # No row is blamed: the images are sound, so on_error="skip" must not drop them.
                raise DataError(
                    f"a batch needs images of one size, but found {first.dtype}{list(first.shape)} beside "
                    f"{image.dtype}{list(image.shape)}. End the Pipeline with a step that sets the size, such as "
                    "Resize((224, 224)), CenterCrop or CropOrPad; pad their heights and widths with Pad(axis=...); or "
                    "batch them yourself with collate_fn."
                )
        return np.stack(self, out=memory.empty((len(self), *first.shape), first.dtype))


Column: TypeAlias = "Array | Spans | pa.Array | list[Any]"

PYTHON_TYPES = (np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64))
PANDAS_COLUMNS = (("pandas", "Series"), ("pandas", "Index"), ("pandas.api.extensions", "ExtensionArray"))


def adopt(value: Any) -> Column:
    """A whole column that a user gave."""
    if isinstance(value, Ragged):
        return Spans.of(value)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return arrow.from_arrow(value)
    if is_instance(value, "polars", "Series"):
        return arrow.from_arrow(value.to_arrow()) if fits_arrow(value) else collate(value.to_list())
    if any(is_instance(value, *kind) for kind in PANDAS_COLUMNS):
        return _from_pandas(sys.modules["pandas"].Series(value, copy=False))
    if isinstance(value, np.ma.MaskedArray) and value.ndim == 1:
        return arrow.from_arrow(pa.array(value))
    if is_array_type(type(value)) and len(value.shape):
        array = np.asarray(as_array(value))
        if array.dtype.kind in "OUST":
            return collate(array.tolist())
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return collate(value)
    raise TypeError(f"a column must be an array, a list or a Ragged, not {quoted(value)}")


def collate_uneven(values: Sequence[Any]) -> Column:
    """As `collate`, but arrays may differ along any axis."""
    if all(map(is_array_type, set(map(type, values)))) and len({tuple(value.shape[1:]) for value in values}) > 1:
        arrays = call_each(numbers_of, values)
        if all(array is not None and array.ndim for array in arrays):
            return Uneven(arrays)
    column: Column = collate(values)
    return column


def fits_arrow(series: Any) -> bool:
    """Whether Arrow can hold a polars Series. It has no 128-bit integers, and of objects it would get the addresses."""
    try:
        series.clear().to_arrow()
    except pa.ArrowInvalid:
        return False
    return not series.dtype.is_object()


def _from_pandas(series: Any) -> Column:
    if series.dtype != object:
        with suppress(pa.ArrowException):  # complex and sparse numbers, and categories of mixed types
            array = pa.array(series)
            if "extension<pandas." not in str(array.type):  # periods and intervals, which would become bare numbers
                return arrow.from_arrow(array)
    objects: Column = collate([None if gap else item for item, gap in zip(series, series.isna(), strict=True)])
    return objects


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, for a library that need not be installed: unless it is imported, `value` cannot be from it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def take(column: Column, indices: Array, borrowed: bool = False) -> Column:
    """The rows at `indices`, which must be in range. An array is a fresh copy, and so is an image unless `borrowed`."""
    if isinstance(column, np.ndarray):
        # np.take is slower for single numbers, and would first copy the whole of a column with gaps.
        if column.ndim == 1 or not column.flags.c_contiguous:
            return np.ascontiguousarray(picked(column, indices))
        out = memory.empty((len(indices), *column.shape[1:]), column.dtype)
        return column.take(indices, 0, out, "clip")  # "raise" would write to a buffer first
    if isinstance(column, Spans):
        return column[indices]
    if isinstance(column, Uneven):
        return Uneven(column[index] if borrowed else column[index].copy() for index in indices.tolist())
    if isinstance(column, list):
        return [column[index] for index in indices.tolist()]
    return column.take(arrow.to_arrow(indices))


def sliced(column: Column, rows: slice) -> Column:
    return Uneven(column[rows]) if isinstance(column, Uneven) else column[rows]


def copied(values: list[Any]) -> list[Any]:
    """With their lists, dicts and arrays copied, so that changing one in place leaves the source as it was."""
    if {list, tuple, dict, np.ndarray}.isdisjoint(map(type, values)):
        return values.copy()
    return [_copied(value) for value in values]


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return dict(zip(value, copied(list(value.values())), strict=True))
    if kind is tuple:
        return tuple(copied(list(value)))
    return copied(value) if kind is list else value.copy() if kind is np.ndarray else value


def export(column: Column) -> Array | Ragged | list[Any]:
    """The column as a batch holds it."""
    column = numeric_form(column)
    if isinstance(column, Spans):
        return column.gathered()
    if isinstance(column, Uneven):
        return column.stacked() if column else []
    if isinstance(column, np.ndarray):
        return column if column.flags.writeable else column.copy()
    return column if isinstance(column, list) else arrow.to_objects(column)


def numeric_form(array: Column) -> Column:
    """Arrow numbers as an array or Spans, refusing gaps. Anything else stays as it is."""
    if not isinstance(array, pa.Array) or not arrow.is_number(arrow.leaf_type(array.type)):
        return array
    row = arrow.first_missing(array)
    if row is not None and arrow.is_list(array.type) and not array[row].is_valid:
        raise blame(DataError("a sequence is missing. Give it a value with fill_missing, such as []."), row)
    if row is not None:
        problem = (
            f"a value is missing, and a batch of {arrow.leaf_type(array.type)} cannot show that. Give it a value with "
            "fill_missing, or make it NaN with a cast to a float type."
        )
        raise blame(DataError(problem), row)
    column = arrow.from_arrow(array, square=False)
    return column.copy() if isinstance(column, np.ndarray) else column


def holds_sequences(column: Column) -> TypeGuard["Array | Spans"]:
    """Whether each row is a sequence of numbers, with no gaps."""
    return isinstance(column, Spans) or (isinstance(column, np.ndarray) and column.ndim > 1)


def as_sequences(column: Column, verb: str, way_out: str) -> Spans:
    """Sequences of numbers as Spans. An error says that anything else cannot be `verb`, such as "padded"."""
    column = numeric_form(column)
    if holds_sequences(column):
        return Spans.of(column)
    gaps = [value is None for value in row_values(column)]
    if any(gaps):
        problem = f"a sequence is missing, so it cannot be {verb}. Give it a value with fill_missing, such as []."
        raise blame(DataError(problem), gaps.index(True))
    raise DataError(f"only sequences of numbers can be {verb}, but found {describe(column)}. {way_out}")


def text_in_arrow(column: Column) -> Column:
    """A list of str as an Arrow array. Anything else stays as it is."""
    if isinstance(column, list) and set(map(type, column)) - {type(None)} == {str}:
        with suppress(UnicodeError):  # lone surrogates, as in some file names
            return pa.array(column, pa.large_string())
    return column


def row_values(column: Column) -> list[Any]:
    """The column as rows hold it. A number is Python's own where that keeps its type, and otherwise NumPy's."""
    if isinstance(column, np.ndarray):
        return column.tolist() if column.ndim == 1 and column.dtype in PYTHON_TYPES else list(column)
    if isinstance(column, Spans):
        return list(column.gathered())
    if isinstance(column, list):
        return column
    if not arrow.is_number(arrow.leaf_type(column.type)):
        return arrow.to_objects(column)
    if arrow.first_missing(column) is None:
        whole = numeric_form(column)
        return arrow.to_objects(whole) if isinstance(whole, pa.Array) else row_values(whole)
    if not arrow.is_list(column.type):
        values = row_values(arrow.from_arrow(column.fill_null(pa.scalar(0).cast(column.type))))
        return [value if valid else None for value, valid in zip(values, column.is_valid().to_pylist(), strict=True)]
    if len(column) == 1:
        return arrow.to_objects(column)
    half = len(column) // 2
    return row_values(column[:half]) + row_values(column[half:])


def is_text_or_bytes(column: Column) -> bool:
    stored = isinstance(column, pa.Array) and column.type in (pa.large_string(), pa.large_binary())
    return stored or isinstance(column, BorrowedBytes)


def byte_spans(column: Column) -> Spans | None:
    """The rows of a column of bytes, uncopied. None unless they lie in one buffer and none is missing."""
    if (found := packed_bytes(column, pa.large_binary())) is not None:
        return Spans(found[0], found[1][:-1], np.diff(found[1]))
    return column if isinstance(column, BorrowedBytes) else None


def packed_bytes(column: Column, kind: pa.DataType) -> tuple[Array, Array] | None:
    """The data and offsets of an Arrow column of `kind` (large_string or large_binary) with no row missing."""
    if not isinstance(column, pa.Array) or column.type != kind or column.null_count or not len(column):
        return None
    _, offsets, data = column.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)


def lengths(column: Column) -> Array:
    """What `bucket_by` sorts by: the length of each row, or the value itself in a column of numbers."""
    if isinstance(column, pa.Array):
        if arrow.is_list(column.type):
            return arrow.list_lengths(column)
        column = export(column)
    if isinstance(column, Spans):
        return column.lengths
    if isinstance(column, np.ndarray):
        if column.ndim > 1:
            return np.full(len(column), column.shape[1], np.int64)
        if column.dtype.kind in "iuf":
            return column.astype(np.float64 if column.dtype.kind == "f" else np.int64)
    elif all(value is None or hasattr(value, "__len__") for value in column):
        return np.array([0 if value is None else len(value) for value in column], np.int64)
    raise DataError(f"bucket_by needs sequences, or their lengths as numbers, but found {describe(column)}.")


def describe(column: Column) -> str:
    """The type, for people."""
    if isinstance(column, np.ndarray):
        return _with_shape(column.dtype, column.shape[1:])
    if isinstance(column, BorrowedBytes):
        return "bytes"
    if isinstance(column, Spans):
        return _with_shape(column.dtype, (None, *column.values.shape[1:]))
    if isinstance(column, Uneven):
        return "image"
    if isinstance(column, list):
        return " | ".join(sorted({type(value).__name__ for value in column[:100] if value is not None})) or "object"
    return _with_shape(_describe_leaf(arrow.leaf_type(column.type)), arrow.shape_of(column.type))


def nbytes(column: Column) -> int:
    if isinstance(column, Uneven):
        return sum(image.nbytes for image in column)
    if isinstance(column, list):
        return sys.getsizeof(column[0]) * len(column) if column else 0
    return int(column.nbytes)


def row_bytes(row: Any) -> int:
    """About how much memory a user's row takes. A list's first item stands for all."""
    if isinstance(row, dict | tuple):
        return sum(map(row_bytes, row.values() if isinstance(row, dict) else row))
    if isinstance(row, list) and row:
        return len(row) * row_bytes(row[0])
    return int(row.nbytes) if is_array_type(type(row)) and hasattr(row, "nbytes") else sys.getsizeof(row)


def _with_shape(leaf: object, shape: tuple[int | None, ...]) -> str:
    return f"{leaf}[{', '.join('*' if size is None else str(size) for size in shape)}]" if shape else str(leaf)


def _describe_leaf(kind: pa.DataType) -> str:
    if arrow.is_number(kind):
        return str(arrow.number_dtype(kind))
    if arrow.is_text(kind):
        return "str"
    if pa.types.is_large_binary(kind) or pa.types.is_binary(kind):
        return "bytes"
    return "json" if isinstance(kind, pa.JsonType) else "dict" if pa.types.is_struct(kind) else str(kind)


def storable(
    column: Column, advice: str = "cannot be written. Turn such values into numbers, text, bytes or JSON."
) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if not isinstance(column, list):
        try:
            return arrow.to_arrow(column)
        except pa.ArrowException:
            raise DataError(f"{column.dtype} {advice}") from None
    kinds = set(map(type, column)) - {type(None)}
    if not kinds:
        return pa.nulls(len(column))
    if kinds in ({str}, {bytes}):
        with suppress(UnicodeError):  # JSON can hold lone surrogates, as in some file names
            return pa.array(column, pa.large_string() if str in kinds else pa.large_binary())
    if all(map(_is_json, column)):
        texts = [None if value is None else json.dumps(value) for value in column]
        return pa.ExtensionArray.from_storage(arrow.JSON, pa.array(texts, pa.large_string()))
    try:
        array = pa.array(column)  # dates, decimals, lists of bytes and the like
        if array.to_pylist() == column:
            return array
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        pass
    raise DataError(f"{quoted(next(value for value in column if not _is_json(value)))} {advice}")


def _is_json(value: Any) -> bool:
    """Whether it comes back from JSON as it is."""
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
