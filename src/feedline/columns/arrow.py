"""Between Arrow arrays and the other forms of a column."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, holder, offsets_of

JSON = pa.json_(pa.large_string())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def nbytes(rows: pa.Table | pa.RecordBatch) -> int:
    try:
        return int(rows.nbytes)
    except pa.ArrowTypeError:  # older releases of pyarrow cannot measure a view, but can its whole buffers
        return int(rows.get_total_buffer_size())


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, below any lists."""
    return leaf_type(kind.value_type) if is_list(kind) else kind


@cache
def number_dtype(kind: pa.DataType) -> np.dtype[Any]:
    """NumPy's name for one of Arrow's number types."""
    return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind))


def shape_of(kind: pa.DataType) -> tuple[int | None, ...]:
    """The length of the lists at each depth, or None where the type does not fix it."""
    if not is_list(kind):
        return ()
    return (kind.list_size if pa.types.is_fixed_size_list(kind) else None, *shape_of(kind.value_type))


def shaped_type(leaf: pa.DataType, shape: Sequence[int | None]) -> pa.DataType:
    """The reverse of `leaf_type` and `shape_of`."""
    for size in reversed(shape):
        leaf = pa.large_list(leaf) if size is None else pa.list_(leaf, size)
    return leaf


def from_arrow(array: pa.Array | pa.ChunkedArray, *, square: bool = True) -> Any:
    """The form that a column takes in memory: NumPy or Spans where they can hold it, else Arrow.

    With `square`, lists that all have one length become an array of one more dimension.
    """
    array = plain(array)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.FixedShapeTensorArray) and not array.null_count:
        return array.to_numpy_ndarray()
    dense = _dense(array, square)
    if dense is not None:
        return dense
    if not is_list(array.type) or not is_number(leaf_type(array.type)):
        return array
    if array.null_count and not (square and is_list(array.type.value_type)):
        return array
    values = _dense(array.flatten(), square)
    if values is None:
        return array
    return with_values(array, to_arrow(values)) if array.null_count else Spans.packed(values, list_lengths(array))


def from_arrow_shaped(array: pa.Array | pa.ChunkedArray, shape: Sequence[int | None]) -> Any:
    """As `from_arrow`, but lists become dimensions only where `shape` gives their length, and they all have it."""
    length, *inner = shape or (None,)
    column = from_arrow(array, square=False)
    if inner and None not in inner and isinstance(column, pa.Array):
        with suppress(pa.ArrowInvalid):
            items = column.flatten().cast(shaped_type(leaf_type(column.type), inner))
            column = from_arrow(with_values(column, items), square=False)
    if isinstance(column, Spans) and length and (column.lengths == length).all():
        return column.values.reshape(len(column), length, *column.values.shape[1:])
    return column


def to_arrow(column: Any) -> pa.Array:
    """An array or Spans of numbers as Arrow."""
    if isinstance(column, Spans):
        ragged = column.gathered()
        return pa.LargeListArray.from_arrays(to_arrow(ragged.offsets), to_arrow(ragged.values))
    if column.ndim > 1:
        values = to_arrow(column.reshape(column.shape[0] * column.shape[1], *column.shape[2:]))
        return pa.Array.from_buffers(pa.list_(values.type, column.shape[1]), len(column), [None], children=[values])
    if column.dtype.kind not in "iuf":
        return pa.array(column)
    # pa.array would import pandas, which takes longer than the rest of our start-up.
    buffer = pa.py_buffer(np.ascontiguousarray(column))
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, buffer])


def to_objects(array: pa.Array) -> list[Any]:
    """The values as Python objects."""
    if isinstance(array.type, pa.JsonType):
        return [None if text is None else json.loads(text) for text in array.storage.to_pylist()]
    objects: list[Any] = array.to_pylist()
    return [_parsed(value, array.type) for value in objects] if _holds_json(array.type) else objects


def _holds_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType) or any(_holds_json(kind.field(i).type) for i in range(kind.num_fields))


def _parsed(value: Any, kind: pa.DataType) -> Any:
    """With the JSON that lies in its lists and dicts as objects, which Arrow gives as text."""
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return json.loads(value)
    if pa.types.is_struct(kind):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    return [_parsed(item, kind.value_type) for item in value] if is_list(kind) else value


def list_lengths(array: pa.Array) -> Array:
    """The length of each list, 0 for a missing one."""
    if pa.types.is_fixed_size_list(array.type):
        lengths = np.full(len(array), array.type.list_size)
    elif _is_list_view(array.type):
        lengths = _numbers(array.sizes)
    else:
        lengths = np.diff(_numbers(array.offsets)) if len(array) else np.zeros(0)
    if array.null_count:
        lengths = lengths * _numbers(array.is_valid())
    return lengths.astype(np.int64, copy=False)


def with_values(lists: pa.Array, values: pa.Array) -> pa.Array:
    """Lists of the same lengths, around other values."""
    missing = lists.is_null() if lists.null_count else None
    if pa.types.is_fixed_size_list(lists.type) and missing is None:
        return pa.FixedSizeListArray.from_arrays(values, lists.type.list_size)
    return pa.LargeListArray.from_arrays(to_arrow(offsets_of(list_lengths(lists))), values, mask=missing)


def first_missing(array: pa.Array) -> int | None:
    """The first row that is missing, or that holds a missing integer or boolean."""
    found = []
    if array.null_count and not pa.types.is_floating(array.type):
        found.append(int(_numbers(array.is_null()).argmax()))
    if is_list(array.type) and (element := first_missing(array.flatten())) is not None:
        found.append(row_of(array, element))
    return min(found, default=None)


def row_of(lists: pa.Array, element: int) -> int:
    """The row that holds this element of `lists.flatten()`."""
    return holder(list_lengths(lists), element)


def plain(array: Any) -> Any:
    """One type for the several ways in which programs store the same values.

    It has no dictionaries, runs or views, and 64-bit offsets, so that it can be joined and gathered at any size.
    """
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([plain(chunk) for chunk in array.chunks or [pa.nulls(0, kind)]])
    if is_number(kind):
        return array
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return plain(array.values).take(to_arrow(np.searchsorted(_numbers(array.run_ends), rows, side="right")))
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary())
    if pa.types.is_map(kind):
        return array.cast(pa.map_(plain_type(kind.key_type), plain_type(kind.item_type)))
    if pa.types.is_struct(kind) and kind.num_fields:
        missing = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays([plain(field) for field in array.flatten()], kind.names, mask=missing)
    if pa.types.is_fixed_size_list(kind):
        return array.cast(pa.list_(plain_type(kind.value_type), kind.list_size))
    if is_list(kind) and plain_type(kind.value_type) == kind.value_type:
        return array if pa.types.is_large_list(kind) else array.cast(pa.large_list(kind.value_type))
    # Not by a cast, which gives list views wrong offsets.
    return with_values(array, plain(array.flatten())) if is_list(kind) or _is_list_view(kind) else array


def repeated_bytes(array: pa.Array) -> int:
    """At most how many bytes `plain` makes of dictionaries, runs and views, which hold once what many rows repeat."""
    kind = array.type
    if is_number(kind) or not len(array):
        return 0
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        values = array.dictionary if pa.types.is_dictionary(kind) else array.values
        return len(array) * (16 + _largest(values))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return len(array) * _largest(array)
    if _is_list_view(kind):
        return int(list_lengths(array).sum()) * (16 + _largest(array.values))
    if pa.types.is_struct(kind):
        return sum(map(repeated_bytes, array.flatten()))
    return repeated_bytes(array.flatten()) if is_list(kind) else 0


def _largest(values: pa.Array) -> int:
    """At most how many bytes one of these values takes."""
    kind = values.type
    if not len(values) or pa.types.is_primitive(kind):
        return 0
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):  # a view is 16 bytes, and begins with its length
        return int(np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)[::4].max())
    if is_text(kind) or is_bytes(kind):
        return int(np.diff(byte_offsets(values)).max())
    return int(values.nbytes) + repeated_bytes(values)


def plain_type(kind: pa.DataType) -> pa.DataType:
    if is_text(kind):  # the usual types need no trial, which would cost more than opening a small file
        return pa.large_string()
    return kind if is_number(kind) else plain(pa.nulls(0, kind)).type


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind))


def _dense(array: pa.Array, square: bool) -> Array | None:
    kind = array.type
    if pa.types.is_floating(kind) or (is_number(kind) and not array.null_count):
        return _numbers(array)
    if (pa.types.is_timestamp(kind) and kind.tz is None) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        times: Array = array.to_numpy(zero_copy_only=False)
        return times
    if not is_list(kind) or array.null_count or not is_number(leaf_type(kind)):
        return None
    if pa.types.is_fixed_size_list(kind):
        length = kind.list_size
    else:
        lengths = list_lengths(array)
        if not square or not len(lengths) or (lengths != lengths[0]).any():
            return None
        length = int(lengths[0])
    values = _dense(array.flatten(), square)
    return None if values is None else values.reshape(len(array), length, *values.shape[1:])


def _numbers(array: pa.Array) -> Array:
    if array.null_count or pa.types.is_boolean(array.type) or not len(array):
        copied: Array = array.to_numpy(zero_copy_only=False)
        return copied
    return stored_numbers(array)


def stored_numbers(array: pa.Array) -> Array:
    """Its integers or floats, uncopied. What stands for a missing one is arbitrary."""
    dtype = number_dtype(array.type)
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def byte_offsets(array: pa.Array) -> Array:
    """Where each value of text or bytes begins in the array's data, and where the last one ends."""
    dtype = np.dtype(np.int32 if pa.types.is_string(array.type) or pa.types.is_binary(array.type) else np.int64)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def missing_rows(array: pa.Array) -> Array:
    """A boolean for each row."""
    if (valid := array.buffers()[0]) is None:
        return np.full(len(array), pa.types.is_null(array.type))
    first, before = divmod(array.offset, 8)
    gaps = ~np.frombuffer(valid, np.uint8, (before + len(array) + 7) // 8, first)
    return np.unpackbits(gaps, count=before + len(array), bitorder="little")[before:].view(bool)
