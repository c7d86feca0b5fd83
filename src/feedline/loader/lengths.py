"""Finding the lengths that `bucket_by` sorts by."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.columns import column as columns
from feedline.columns.batches import Padding
from feedline.columns.block import naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, padded_lengths, refuse_unnamed
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.identity import digest
from feedline.data.request import Request
from feedline.errors import DataError, blame, quoted
from feedline.executors.cores import default_threads
from feedline.executors.executor import Workers
from feedline.plan.batching import Batching
from feedline.plan.buckets import Lengths


@dataclass(frozen=True)
class RowLengths:
    """Measures rows as they will be padded."""

    names: tuple[Name, ...]
    padding: Padding
    batching: Batching
    skip: bool

    def measure(self, dataset: Dataset, workers: Workers) -> Lengths:
        """A bad record that will be skipped counts as empty."""
        source = dataset._only(self.names, whole=self.skip)
        if workers.remote and not source._traits.user_code:
            workers = Workers(min(workers.count, default_threads()))
        table = np.zeros((len(self.names), len(dataset)), np.int64)

        def work(request: Request) -> tuple[Array, Array]:
            block = source._fetch(request).to_columns(self.names)
            if isinstance(self.padding, Pad) and self.batching.max_tokens is not None:
                refuse_unnamed({name: block[name] for name in self.names}, self.padding)
            lines = []
            for name in self.names:
                column = block[name]
                with naming(name):
                    lines.append(columns.lengths(column))
            return request.indices, np.array(lines)

        for rows, lines in scanning.scan(
            source, "measuring rows", work, workers, (lambda _: None) if self.skip else None
        ):
            table[:, rows] = lines
        for line, name in zip(table, self.names, strict=True):
            line[:] = padded_lengths(self._pad(name), line)
        return within_budget(table, self.batching, dataset, self.names)

    def settings(self) -> str:
        """A digest of all that decides a row's length, besides the row."""
        pads = map(self._pad, self.names)
        return digest(self.names, [(pad.length, pad.max_length, pad.multiple_of) for pad in pads])

    def _pad(self, name: Name) -> Pad:
        return (self.padding.get(name) if isinstance(self.padding, Mapping) else self.padding) or Pad()


@dataclass(frozen=True, eq=False)
class WindowedLengths:
    """Given lengths, and how many batches are sorted together: what a text iterator passes as `bucket_by`."""

    lengths: Array
    window: int


def given_lengths(lengths: Any, dataset: Dataset, batching: Batching) -> Lengths:
    if isinstance(lengths, WindowedLengths):
        return replace(given_lengths(lengths.lengths, dataset, batching), window=lengths.window)
    table = np.array(lengths)
    if table.shape != (len(dataset),) or (table.size and (table.dtype.kind not in "iu" or table.min() < 0)):
        raise ValueError(
            f"bucket_by must name columns, or give a length (an integer, not negative) for each of the {len(dataset)} "
            f"rows, not {quoted(lengths)}"
        )
    return within_budget(table.astype(np.int64)[None], batching, dataset, ())


def within_budget(table: Array, batching: Batching, dataset: Dataset, names: tuple[Name, ...]) -> Lengths:
    """`names` are the columns that were measured: none, if the lengths were given."""
    totals = table.sum(axis=0)
    if batching.max_tokens is not None and (over := np.flatnonzero(totals > batching.max_tokens)).size:
        problem = (
            f"this row takes {totals[over[0]]} positions, more than max_tokens={batching.max_tokens}; so do "
            f"{len(over) - 1} others, and the longest takes {totals.max()}. Raise max_tokens, truncate with "
            "Pad(max_length=...), or drop such rows with filter."
            + ("" if names else " If you truncate or drop rows, give bucket_by the lengths that remain.")
        )
        with blaming.pointing(dataset, over):
            raise blame(DataError(problem, column=names[0] if len(names) == 1 else None), 0)
    return Lengths(table, batching)
