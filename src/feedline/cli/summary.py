"""What a column holds, gathered a block at a time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.columns import arrow
from feedline.columns.column import Column, describe
from feedline.columns.memory import Array
from feedline.columns.spans import Spans
from feedline.plan.buckets import bucket_order
from feedline.plan.permutation import derive, permutation

MOST_LABELS = 30
BINS = 10


@dataclass
class Summary:
    """`labels` is None once a column has too many distinct values to be labels. `unit` is what `lengths` count."""

    type: str
    rows: int = 0
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)
    labels: Counter[Any] | None = field(default_factory=Counter)
    lengths: list[Array] = field(default_factory=list)
    unit: str = "items"

    @classmethod
    def of(cls, column: Column) -> "Summary":
        return cls(describe(column))

    def add(self, column: Column) -> None:
        self.rows += len(column)
        if isinstance(column, Spans):
            self.lengths.append(column.lengths)
            return
        if isinstance(column, np.ndarray) and column.ndim > 1:
            self.missing += int(np.isnan(column).any(axis=tuple(range(1, column.ndim))).sum())
            return
        if isinstance(column, list):
            self.missing += sum(value is None for value in column)
            return
        array = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
        present = array.drop_null()
        self.missing += len(array) - len(present)
        self._add_present(present)

    def _add_present(self, array: pa.Array) -> None:
        kind = array.type
        if arrow.is_list(kind):
            self.lengths.append(arrow.list_lengths(array))
        elif arrow.is_text(kind):
            self.unit = "words"
            words = pc.list_value_length(pc.utf8_split_whitespace(trimmed := pc.utf8_trim_whitespace(array)))
            written = pc.binary_length(trimmed).to_numpy() > 0
            self.lengths.append(words.to_numpy()[written])
            self.missing += int((~written).sum())
        elif arrow.is_number(kind) and not pa.types.is_boolean(kind) and len(array):
            values = array.to_numpy(zero_copy_only=False)
            found = [values.min().item(), values.max().item(), *self.extremes]
            self.extremes = [min(found), max(found)]
        if self.labels is not None and (arrow.is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            self.labels.update(value for value in array.to_pylist() if value != "")
            if len(self.labels) > MOST_LABELS:
                self.labels = None

    def report(self, classes: list[Any] | None, batch_size: int) -> dict[str, Any]:
        """As JSON."""
        report: dict[str, Any] = {"type": self.type, "missing": self.missing}
        if self.extremes and classes is None:
            report["range"] = self.extremes
        if self.labels and (classes is not None or 2 * len(self.labels) <= self.rows - self.missing):
            report["labels"] = {classes[label] if classes else label: n for label, n in self.labels.most_common()}
        elif self.lengths and (lengths := np.concatenate(self.lengths)).size and lengths.min() < lengths.max():
            report["lengths"] = _lengths(lengths, self.unit, batch_size)
        return report


def _lengths(lengths: Array, unit: str, batch_size: int) -> dict[str, Any]:
    least, most = int(lengths.min()), int(lengths.max())
    # The last bin takes the longest hundredth, which would otherwise leave the other bins empty.
    step = max(1, -(-(int(np.percentile(lengths, 99)) - least + 1) // BINS))
    counts = np.bincount(np.minimum((lengths - least) // step, BINS)).tolist()
    bins = [[least + i * step, least + (i + 1) * step - 1, rows] for i, rows in enumerate(counts)]
    bins[-1][1] = most
    shuffled = lengths[permutation(len(lengths), derive(0))]
    bucketed = shuffled[bucket_order(shuffled, batch_size, 0, None)]
    return {
        "unit": unit,
        "min": least,
        "median": int(np.median(lengths)),
        "max": most,
        "histogram": bins,
        "padding": {"shuffled": _padding(shuffled, batch_size), "bucketed": _padding(bucketed, batch_size)},
    }


def _padding(lengths: Array, batch_size: int) -> float:
    starts = np.arange(0, len(lengths), batch_size)
    cells = np.maximum.reduceat(lengths, starts) @ np.diff(starts, append=len(lengths))
    return round(float(1 - lengths.sum() / cells), 4)
