"""Batches of one row, for which making columns and cutting them again would be most of the cost."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from feedline.columns.batches import Padding
from feedline.columns.block import Columns
from feedline.columns.collate import collate
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.numbers import misfits
from feedline.columns.padding import Pad
from feedline.columns.ragged import Spans, unchecked

_TEXT = (str, bytes)


class SingleRows:
    """Makes the batch that `cut` would make of one row. `given` has the rows that a user's function made them from."""

    def __init__(self, padding: Padding, given: Columns | None) -> None:
        self._named = padding if isinstance(padding, Mapping) else {}
        self._for_all = padding if isinstance(padding, Pad) else None
        self.nbytes = 0  # of the batches so far
        columns = {} if given is None else given.data
        self._lengths = {name: column.lengths.tolist() for name, column in columns.items() if isinstance(column, Spans)}

    @staticmethod
    def can_pad(padding: Padding) -> bool:
        """Whether it leaves a lone row as it is."""
        pads = padding.values() if isinstance(padding, Mapping) else [] if padding is None else [padding]
        return all(pad == Pad(pad.value, side=pad.side) for pad in pads)

    def batch(self, row: Any, number: int) -> Any | None:
        """None unless the row is a plain dict or tuple of numbers, text and arrays. It is the `number`th of `given`."""
        kind = type(row)
        if kind is not dict and kind is not tuple:
            return None
        batch = {}
        for name, value in row.items() if kind is dict else enumerate(row):
            column = None if kind is tuple and isinstance(value, tuple) else self._column(name, value, number)
            if column is None:
                return None
            batch[name] = column
        if self._named and not self._named.keys() <= batch.keys():
            return None
        return batch if kind is dict else tuple(batch.values())

    def _column(self, name: Name, value: Any, number: int) -> Any | None:
        kind = type(value)
        if kind in _TEXT:
            self.nbytes += len(value)
            return None if name in self._named else [value]
        column: Array
        if kind is np.ndarray and value.dtype.kind in "biuf" and value.dtype.isnative:
            column = np.array(value[None], order="C")
        elif kind is float or kind is bool or (kind is int and -(2**63) <= value < 2**63):
            column = np.array([value])
        elif not isinstance(column := collate([value]), np.ndarray):
            return None
        self.nbytes += column.nbytes
        pad = self._named.get(name)
        if column.ndim == 1:
            return column if pad is None else None
        ragged = name in self._lengths and self._lengths[name][number] == column.shape[1]  # see `still_ragged`
        if ragged and (pad := pad or self._for_all) is None:
            return unchecked(column[0], np.array([0, column.shape[1]]))
        return column if pad is None or _fits(pad.value, column.dtype) else None


@lru_cache(64)
def _fits(value: float, dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= 8 and misfits(np.asarray([value]), dtype, rounding=True) is None
