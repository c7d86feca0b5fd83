"""Giving the loader's batches the shapes that Podium's have."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from feedline.columns.block import Columns
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.data import dataset
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import DataError, blame, quoted
from feedline.text.columns import FieldColumn
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, Example
from feedline.text.field import Field
from feedline.text.labels import MultilabelField

Key = Callable[[Example], Any]

ROW = 0  # the name of the column of row indices. It is no string, so no field has it


class IndexedRows(dataset.Dataset):
    """A text dataset plus a column of row indices. It declares no default padding: the iterator chooses that."""

    def __init__(self, rows: Dataset) -> None:
        self._rows = rows
        self._traits = Traits(functions=rows._traits.functions, staged=True)

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Columns:
        return self._rows._fetch(request).having({ROW: request.indices})

    def _origins(self, request: Request) -> Origins:
        return self._rows._origins(request)

    def _known_columns(self) -> list[Name]:
        return [*self._rows.columns, ROW]

    def _identity(self) -> Identity:
        return self._rows._identity()


@dataclass(frozen=True)
class Shaper:
    """Gives a loader's batch Podium's shapes. Rows are sorted by `sort_keys`, and arrays go through `conversions`."""

    columns: Mapping[str, FieldColumn]
    unpadded: bool
    sort_keys: Array | None
    conversions: Sequence[Callable[[Any], Any]] = ()

    def pads(self, batch_size: int) -> dict[str, Pad]:
        pads = {}
        for name, column in self.columns.items():
            if column.ragged and not (self.unpadded or column.field._unpadded):
                field, lengths = column.field, _lengths_of(name) if column.custom else None
                if field._padding_id is None and not column.custom:
                    _require_even(column, batch_size)
                pads[name] = Pad(field._padding_id or 0, length=field._fixed_length, lengths=lengths)
        return pads

    def __call__(self, batch: dict[Name, Any]) -> Batch:
        rows = batch[ROW]
        order = None if self.sort_keys is None else np.argsort(self.sort_keys[rows], kind="stable")
        return Batch({name: self._shaped(column, batch, order) for name, column in self.columns.items()})

    def _shaped(self, column: FieldColumn, batch: dict[Name, Any], order: Array | None) -> Any:
        field, numeric = column.field, column.numbering.numeric
        values, rows, own_lengths = batch[field.name], batch[ROW], batch.get(_lengths_of(field.name))
        absent = column.absent(rows) if field._allow_missing else np.zeros(len(rows), bool)
        if numeric and column.flat:
            values = values[:, None]
        is_matrix = numeric and not (self.unpadded or field._unpadded)
        if is_matrix:
            if own_lengths is not None and field._padding_id is None:
                _require_length(field, np.where(absent, values.shape[1], own_lengths), values.shape[1])
            if field._allow_missing and absent.any():
                values[absent] = field._missing_token
            shaped = self._matrix(values if order is None else values[order])
        else:
            if numeric:
                values = [None if gap else self._matrix(row) for row, gap in zip(values, absent, strict=True)]
            shaped = values if order is None else [values[place] for place in order]
        if not field._include_lengths:
            return shaped
        if own_lengths is not None:
            lengths = own_lengths * ~absent
        elif column.custom or isinstance(field, MultilabelField):
            lengths = (
                np.array([len(row) if isinstance(row, Sized) else int(row is not None) for row in values]) * ~absent
            )
        else:
            lengths = column.tokens.codes.lengths[rows] * ~absent
        if is_matrix:
            lengths = np.minimum(lengths, values.shape[1])
        return shaped, self._matrix(lengths if order is None else lengths[order])

    def _matrix(self, array: Any) -> Any:
        for conversion in self.conversions:
            array = conversion(array)
        return array


def integer_keys(key: Key, rows: Dataset) -> Array:
    """An integer for each row that compares with the others as the rows' keys do, whatever type those have."""
    keys = rows._each(key)
    order = sorted(range(len(keys)), key=keys.__getitem__)
    sort_keys = np.zeros(len(keys), np.int64)
    sort_keys[order[1:]] = np.cumsum([keys[low] < keys[high] for low, high in pairwise(order)], dtype=np.int64)
    return sort_keys


def _require_even(column: FieldColumn, batch_size: int) -> None:
    """Without a padding id no row may need padding. All rows are checked at once, as any two may share a batch."""
    lengths, fixed = column.tokens.codes.lengths, column.field._fixed_length
    present = ~column.absent(np.arange(len(lengths)))
    if present.any() and (fixed is not None or batch_size > 1):
        width = fixed or int(lengths[present].max())
        _require_length(column.field, np.where(present, lengths, width), width)


def _require_length(field: Field, lengths: Array, width: int) -> None:
    if (short := np.flatnonzero(lengths < width)).size:
        problem = (
            f"the field {quoted(field.name)} has no padding id, but this row has {lengths[short[0]]} tokens where a "
            f"batch may need {width}. Put PAD() among its vocabulary's specials, or give it padding_token= or "
            "disable_batch_matrix=True."
        )
        raise blame(DataError(problem), int(short[0]))


def _lengths_of(name: str) -> str:
    """The column with the lengths of the rows that a subclass's `numericalize` has made."""
    return f"{name} (lengths)"
