"""Shaping the loader's batches as Podium's programs expect them."""

from collections.abc import Callable, Mapping, Sequence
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
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import Place, quoted
from feedline.text.columns import FieldColumn
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, Example

Key = Callable[[Example], Any]

ROW = 0  # no field has this name


class Numbered(dataset.Dataset):
    """A text dataset with each row's index, and with no padding but what the iterator asks for."""

    def __init__(self, rows: Dataset) -> None:
        self._rows = rows
        self._traits = Traits(functions=rows._traits.functions, staged=True)

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Columns:
        return self._rows._fetch(request).having({ROW: request.indices})

    def _known_columns(self) -> list[Name]:
        return [*self._rows.columns, ROW]

    def _identity(self) -> Identity:
        return self._rows._identity()


@dataclass(frozen=True)
class Shaper:
    """`ranks` orders the rows within a batch. Each array goes through the `conversions`."""

    columns: Mapping[str, FieldColumn]
    unpadded: bool
    ranks: Array | None
    conversions: Sequence[Callable[[Any], Any]] = ()

    def pads(self, batch_size: int) -> dict[str, Pad]:
        pads = {}
        for name, column in self.columns.items():
            if column.ragged and not (self.unpadded or column.field._unpadded):
                if column.padding_id is None:
                    _require_even(column, batch_size)
                pads[name] = Pad(column.padding_id or 0, length=column.field._fixed_length)
        return pads

    def __call__(self, batch: dict[Name, Any]) -> Batch:
        rows = batch[ROW]
        order = None if self.ranks is None else np.argsort(self.ranks[rows], kind="stable")
        return Batch({name: self._shaped(column, batch[name], rows, order) for name, column in self.columns.items()})

    def _shaped(self, column: FieldColumn, values: Any, rows: Array, order: Array | None) -> Any:
        field, numeric = column.field, column.numbering.numeric
        absent = column.absent(rows) if field._allow_missing else np.zeros(len(rows), bool)
        if numeric and column.flat:
            values = values[:, None]
        is_matrix = numeric and not (self.unpadded or field._unpadded)
        if is_matrix:
            if field._allow_missing and absent.any():
                values[absent] = field._missing_token
            shaped = self._matrix(values if order is None else values[order])
        else:
            if numeric:
                values = [None if gap else self._matrix(row) for row, gap in zip(values, absent, strict=True)]
            shaped = values if order is None else [values[place] for place in order]
        if not field._include_lengths:
            return shaped
        lengths = column.tokens.codes.lengths[rows] * ~absent
        if is_matrix:
            lengths = np.minimum(lengths, values.shape[1])
        return shaped, self._matrix(lengths if order is None else lengths[order])

    def _matrix(self, array: Any) -> Any:
        for conversion in self.conversions:
            array = conversion(array)
        return array


def ranks_by(key: Key, rows: Dataset) -> Array:
    """Integers that sort as the rows' keys do, whatever those are, and are equal where they are."""
    keys = rows._each(key)
    order = sorted(range(len(keys)), key=keys.__getitem__)
    ranks = np.zeros(len(keys), np.int64)
    ranks[order[1:]] = np.cumsum([keys[low] < keys[high] for low, high in pairwise(order)], dtype=np.int64)
    return ranks


def _require_even(column: FieldColumn, batch_size: int) -> None:
    """Without a padding id, no row may need padding. Said now, since which rows meet in a batch is chance."""
    lengths, fixed = column.tokens.codes.lengths, column.field._fixed_length
    present = ~column.absent(np.arange(len(lengths)))
    if present.any() and (fixed is not None or batch_size > 1):
        width = fixed or int(lengths[present].max())
        if (short := np.flatnonzero(present & (lengths < width))).size:
            raise Place(None, "row", int(short[0])).error(
                f"the field {quoted(column.field.name)} has no padding id, but this row has {lengths[short[0]]} tokens "
                f"where a batch may need {width}. Put PAD() among its vocabulary's specials, or give it padding_token= "
                "or disable_batch_matrix=True."
            )
