"""Numbering the keys that put rows together: for `group_by`, `split` and `windows`.

Keys are numbered as they first appear, so that no order depends on their own values or types, and encoding them
changes nothing.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.column import Column, is_text_or_bytes, row_values
from feedline.columns.memory import Array

MISSING = -1  # the number of None and NaN


def by_first_row(keys: "Array | pa.Array") -> Array:
    """A number for each of these keys, of which none is missing."""
    if isinstance(keys, np.ndarray):
        if keys.dtype.kind == "f":
            keys = keys.astype(np.float64) + 0.0  # which makes -0.0 the same as 0.0
        keys = arrow.to_arrow(keys.view(f"u{keys.itemsize}"))
    return arrow.stored_numbers(keys.dictionary_encode().indices).astype(np.int64)


class Keys(NamedTuple):
    """A block's distinct keys, in any order, and each row's place among them, or MISSING."""

    distinct: list[Any]
    places: Array

    @classmethod
    def of(cls, column: Column) -> "Keys | None":
        """None if it holds sequences or dicts."""
        if isinstance(column, np.ndarray) and column.ndim == 1:
            keys, places = np.unique(column, return_inverse=True)
            return cls(keys.tolist(), np.where(column == column, places, MISSING))
        if isinstance(column, pa.Array) and (is_text_or_bytes(column) or pa.types.is_integer(column.type)):
            encoded = column.dictionary_encode()
            return cls(encoded.dictionary.to_pylist(), arrow.from_arrow(encoded.indices.fill_null(MISSING)))
        values, numbers = row_values(column), dict[Any, int]()
        if not all(isinstance(value, Hashable) for value in values):
            return None
        found = [MISSING if key is None or key != key else numbers.setdefault(key, len(numbers)) for key in values]
        return cls(list(numbers), np.array(found, np.int64))

    def numbered(self, numbers: dict[Any, int]) -> Array:
        """Each row's entry in `numbers`, which all blocks share, and to which new keys are added."""
        own = [numbers.setdefault(key, len(numbers)) for key in self.distinct]
        return np.array([*own, MISSING], np.int64)[self.places]  # a place of -1 takes the last entry
