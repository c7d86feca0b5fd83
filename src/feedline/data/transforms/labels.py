"""Turning labels into the numbers 0..k-1."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Block, naming
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.ragged import Spans
from feedline.columns.values import MIXED_LABELS, label_array
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError, blame, quoted


@dataclass(frozen=True)
class EncodeLabels(Transform):
    name: Name
    labels: tuple[Any, ...]
    listed: bool = field(default=False, repr=False)  # the rows hold lists, which no rows of JSON or objects can show

    _kind = "encode_labels"
    _spelling = "EncodeLabels(name, labels)"

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=(self.name,), writes=(self.name,), classes={self.name: list(self.labels)})

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        column = columns[self.name]
        if self.listed and not len(column):
            column = pa.nulls(0, pa.large_list(pa.int64()))
        with naming(self.name):
            return columns.having({self.name: self._encode(label_array(column))})

    def _encode(self, array: pa.Array) -> Column:
        nested = arrow.is_list(array.type)
        if nested and array.null_count:
            problem = "the list of labels is missing. Give it a value with fill_missing, such as []."
            raise blame(DataError(problem), arrow.first_missing(array) or 0)
        # Arrow finds the distinct labels, so that Python looks up each only once.
        encoded = (array.flatten() if nested else array).dictionary_encode(null_encoding="encode")
        distinct, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        codes = np.array([self._codes.get(label, -1) for label in distinct], np.int64)[places]
        if (codes < 0).any():
            first = int(codes.argmin())
            label = distinct[places[first]]
            if label is None:
                problem = "the label is missing. Give it a value with fill_missing, or drop the row with filter."
            else:
                problem = (
                    f"the label {quoted(label)} is not among the classes {quoted(list(self.labels), 200)}. Add it to "
                    "classes, or drop the row with filter."
                )
            raise blame(DataError(problem), arrow.row_of(array, first) if nested else first)
        return Spans.packed(codes, arrow.list_lengths(array)) if nested else codes


def distinct_labels(columns: Iterable[Column]) -> list[Any]:
    """All labels in the parts of a column, sorted."""
    found: set[Any] = set()
    for column in columns:
        array = label_array(column)
        found.update((array.flatten() if arrow.is_list(array.type) else array).unique().to_pylist())
    try:
        return sorted(found - {None})
    except TypeError:
        raise DataError(MIXED_LABELS) from None
