"""Any column as an Arrow array from which its values come back as they are."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.column import Column
from feedline.errors import DataError, quoted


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
