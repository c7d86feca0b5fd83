"""From Python values, one a row, to a column."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.layout import odd_ones_out
from feedline.columns.memory import Array
from feedline.columns.numbers import common_dtype, convert
from feedline.columns.ragged import Spans
from feedline.errors import DataError, blame, outvote, quoted

NUMBERS = (bool, int, float, complex, np.bool_, np.number)
NONE = type(None)


def collate(values: Sequence[Any]) -> Any:
    """Numbers become an array; sequences of numbers one array if their shapes agree, else Spans; the rest a list."""
    kinds = set(map(type, values))
    present = kinds - {NONE}
    column: Any = None
    if not present:
        pass
    elif kinds in ({np.datetime64}, {np.timedelta64}):
        column = np.array(values)
    elif all(issubclass(kind, NUMBERS) for kind in present):
        column = _with_missing(values, present) if NONE in kinds else _numbers(values, kinds)
    elif kinds <= {list, tuple} and (flat := _flat_lists(values)) is not None:
        column = flat
    elif all(issubclass(kind, (list, tuple, range, *NUMBERS)) or is_array_type(kind) for kind in present):
        column = _sequences(values)
    return list(values) if column is None else column


def is_array_type(kind: type) -> bool:
    """NumPy's arrays, and the tensors of other frameworks."""
    return hasattr(kind, "__array__") and hasattr(kind, "shape") and not issubclass(kind, np.generic)


def as_array(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        array: Array = value.numpy(force=True)
        return array
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        if value.dtype.kind not in "fc":
            raise DataError(f"an array of {value.dtype} has masked values. Give them a value with its filled method.")
        value = value.filled(np.nan)
    return np.asarray(value)


def _numbers(values: Sequence[Any], kinds: set[type]) -> Array | None:
    """None where no NumPy type holds them all exactly."""
    dtypes = [_dtype(kind) for kind in kinds]
    dtype = common_dtype(dtypes)
    try:
        array = np.array(values, dtype)
    except OverflowError:
        return _unsigned(values) if dtype.kind == "i" else None
    if dtype.kind == "f" and any(each.kind in "iu" for each in dtypes):
        for row in np.flatnonzero(abs(array) >= 2 ** np.finfo(dtype).nmant).tolist():
            if isinstance(values[row], int | np.integer) and int(values[row]) != int(array[row]):
                return None
    return array


def _dtype(kind: type) -> np.dtype[Any]:
    if issubclass(kind, np.generic):
        return np.dtype(kind)
    return np.dtype(next(plain for plain in (bool, int, float, complex) if issubclass(kind, plain)))


def _unsigned(values: Sequence[Any]) -> Array | None:
    return np.array(values, np.uint64) if min(values) >= 0 and max(values) < 2**64 else None


def _with_missing(values: Sequence[Any], kinds: set[type]) -> Any:
    missing = np.array([value is None for value in values])
    present = _numbers([value for value in values if value is not None], kinds)
    if present is None:
        return None
    full = np.full(len(values), np.nan if present.dtype.kind in "fc" else 0, present.dtype)
    full[~missing] = present
    return full if full.dtype.kind in "fc" else pa.array(full, mask=missing)


def _flat_lists(values: Sequence[Any]) -> Any:
    """Lists of plain numbers, without an array for each."""
    flat = list(chain.from_iterable(values))
    kinds = set(map(type, flat))
    if not all(issubclass(kind, NUMBERS) for kind in kinds):
        return None
    numbers = _numbers(flat, kinds) if flat else np.zeros(0, np.int64)
    if numbers is None:
        return list(values)
    return _shaped(numbers, np.fromiter(map(len, values), np.int64, len(values)))


def _sequences(values: Sequence[Any]) -> Any:
    arrays = []
    for row, value in enumerate(values):
        if value is None:
            continue
        try:
            array = numbers_of(value)
        except DataError as error:
            raise blame(error, row) from None
        if array is None:
            return _with_gaps_inside(values)
        arrays.append(array)
    if len(arrays) == len(values):
        return _joined(arrays, values)
    if any(not array.ndim for array in arrays) or all(array.shape == (0,) for array in arrays):
        return None  # an empty list may as well be one of text
    try:
        present = _joined(arrays, values)
    except DataError:  # shapes that differ, which a map or a collate_fn may yet even out
        return None
    return None if present is None else _arrow_lists(Spans.of(present).values, values)


def _joined(arrays: list[Array], values: Sequence[Any]) -> Array | Spans | None:
    """The arrays that were made of `values`, as a column."""
    typed = [array for array in arrays if array.size] or arrays
    dtype, rest = common_dtype([array.dtype for array in typed]), typed[0].shape[1:]
    for row, array in enumerate(arrays):
        if array.shape == (0,) and rest:
            array = arrays[row] = array.reshape(0, *rest)
        if array.shape[1:] != rest or array.ndim != typed[0].ndim:
            if all(isinstance(value, (list, tuple, *NUMBERS)) for value in values):
                return None  # nested JSON of no one shape
            raise _misshapen(arrays, typed[0], values)
        if array.dtype != dtype:
            try:
                arrays[row] = convert(array.reshape(-1), dtype, rounding=False).reshape(array.shape)
            except DataError as error:
                raise blame(error, row) from None
    if not typed[0].ndim:
        return np.array(arrays, dtype)
    return _shaped(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays)))


def _misshapen(arrays: list[Array], model: Array, values: Sequence[Any]) -> DataError:
    same = [
        (array.shape[1:] == model.shape[1:] and array.ndim == model.ndim) or (array.shape == (0,) and model.ndim > 1)
        for array in arrays
    ]
    odd, usual = odd_ones_out(same)
    # Lists and numbers may differ in shape among themselves, so those after the last array may yet prove sound.
    last = max(row for row, value in enumerate(values) if not isinstance(value, (list, tuple, *NUMBERS)))
    odd = [row for row in odd if row <= last] or odd[:1]
    return outvote({row: _other_shape(arrays[row].shape, arrays[usual].shape) for row in odd})


def _other_shape(found: tuple[int, ...], usual: tuple[int, ...]) -> str:
    way_out = "Transpose them" if len(found) == len(usual) == 2 and found[0] == usual[0] else "Give them one shape"
    axes = " A loader can also pad a map's results on other axes, with Pad(axis=...)." * (len(found) == len(usual))
    return (
        f"found the shape {found} beside {usual}, but rows may differ only along their first axis. {way_out} in a "
        f"map, or batch them yourself with collate_fn.{axes}"
    )


def numbers_of(value: Any) -> Array | None:
    """One row's value as an array of numbers, if it is one."""
    if isinstance(value, list | tuple | range):
        inner = collate(value) if len(value) else np.zeros(0, np.int64)
        return inner if isinstance(inner, np.ndarray) else None
    try:
        array = as_array(value)
    except TypeError:
        problem = f"NumPy cannot hold {quoted(value)}. Convert it in a map, or batch it yourself with collate_fn."
        raise DataError(problem) from None
    return array if array.dtype.kind in "biufc" else None


def _with_gaps_inside(values: Sequence[Any]) -> pa.Array | None:
    rows = [value for value in values if value is not None]
    if not all(isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1) for row in rows):
        return None
    flat = list(chain.from_iterable(rows))
    if not all(value is None or isinstance(value, NUMBERS) for value in flat):
        return None
    return _arrow_lists(collate(flat), values)


def _arrow_lists(items: Any, values: Sequence[Any]) -> pa.Array | None:
    """Sequences of numbers with gaps stay in Arrow, where fill_missing and cast can reach them."""
    if isinstance(items, np.ndarray) and items.dtype.kind != "c":
        items = arrow.to_arrow(items)
    if not isinstance(items, pa.Array):
        return None
    offsets = np.cumsum([0, *(0 if value is None else len(value) for value in values)])
    return pa.LargeListArray.from_arrays(offsets, items, mask=pa.array([value is None for value in values]))


def _shaped(values: Array, lengths: Array) -> Array | Spans:
    if (lengths == lengths[0]).all():
        return values.reshape(len(lengths), int(lengths[0]), *values.shape[1:])
    return Spans.packed(values, lengths)
