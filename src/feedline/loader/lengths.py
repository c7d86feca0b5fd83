"""Finding the lengths that `bucket_by` sorts by, and with them the groups of `group_by`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from feedline.columns import column as columns
from feedline.columns.batches import Padding, uneven_names
from feedline.columns.block import naming, with_uneven
from feedline.columns.keys import Keys
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, SharedPad, axis_count, padded_lengths, refuse_unnamed, row_sizes
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.identity import digest
from feedline.data.request import Request
from feedline.errors import DataError, quoted
from feedline.executors.cores import default_threads
from feedline.executors.executor import Workers
from feedline.loader.groups import GroupTable, group_keys
from feedline.plan.batching import Batching
from feedline.plan.buckets import Lengths, positions


@dataclass(frozen=True)
class RowLengths:
    """Measures the columns `names` as they will be padded, and in the same reading finds the rows' groups."""

    names: tuple[Name, ...]
    padding: Padding
    batching: Batching
    skip: bool
    group_by: tuple[Name, ...] = ()

    @property
    def columns(self) -> tuple[Name, ...]:
        """All that it reads."""
        return tuple(dict.fromkeys([*self._measured, *self.group_by]))

    def measure(self, dataset: Dataset, workers: Workers) -> Lengths:
        """A bad record that will be skipped counts as empty."""
        names, measured = self.columns, self._measured
        source, uneven = dataset._only(names, whole=self.skip), uneven_names(self.padding)
        if workers.remote and not source._traits.user_code:
            workers = Workers(min(workers.count, default_threads()))
        tables = {name: np.zeros((axis_count(self._pad(name)), len(dataset)), np.int64) for name in measured}
        groups = GroupTable(dataset, self.group_by)

        def work(request: Request) -> tuple[Array, list[Array], list[Keys]]:
            block = with_uneven(source._fetch(replace(request, uneven=uneven)), uneven).to_columns(names)
            if isinstance(self.padding, Pad) and self.batching.max_tokens is not None:
                refuse_unnamed({name: block[name] for name in measured}, self.padding)
            lines, keys = [], []
            for name in measured:
                column, pad = block[name], self._pad(name)
                with naming(name):
                    lines.append(columns.lengths(column) if pad.axis == 0 else row_sizes(column, pad).T)
            for name in self.group_by:
                column = block[name]
                with naming(name):
                    keys.append(group_keys(column))
            return request.indices, lines, keys

        label = "measuring rows" if measured else "grouping rows"
        for rows, lines, keys in scanning.scan(source, label, work, workers, (lambda _: None) if self.skip else None):
            groups.add(rows, keys)
            for name, found in zip(measured, lines, strict=True):
                tables[name] = tables[name].astype(np.result_type(tables[name], found), copy=False)
                tables[name][:, rows] = found
        for name, table in tables.items():
            if (row := _first_unsound(table[0])) is not None:
                problem = (
                    f"a length must be finite and not negative, but found {table[0, row]}. Correct it in a map or with "
                    "fill_missing, or drop such rows with filter."
                )
                blaming.raise_at(DataError(problem, column=name), dataset, row)
        padded = [self._padded(name, tables) for name in self.names]
        table = np.concatenate([np.zeros((0, len(dataset)), np.int64), *padded])
        lengths = Lengths(table, self.batching, axes=tuple(map(len, padded)))
        return within_budget(
            replace(lengths, groups=groups.groups()) if self.group_by else lengths, dataset, self.names
        )

    def settings(self) -> dict[str, str | None]:
        """Digests of all that decides a row's length and its group, besides the row."""
        pads = list(map(self._pad, self.names))
        limits = [(pad.length, pad.max_length, pad.multiple_of) for pad in pads]
        others = [[(other, self._pad(other).axis) for other in self._sharing(name)] for name in self.names]
        plain = others == [[(name, 0)] for name in self.names]
        return {
            "bucket_by": digest(self.names, limits, *([] if plain else [others])) if self.names else None,
            "group_by": digest(self.group_by) if self.group_by else None,
        }

    @property
    def _measured(self) -> list[Name]:
        return list(dict.fromkeys(other for name in self.names for other in self._sharing(name)))

    def _sharing(self, name: Name) -> tuple[Name, ...]:
        """The columns that decide its width."""
        return pad.columns if isinstance(pad := self._pad(name), SharedPad) else (name,)

    def _padded(self, name: Name, tables: Mapping[Name, Array]) -> Array:
        table: Array = reduce(np.maximum, [tables[other] for other in self._sharing(name)])
        # Floats are no counts of items, so a Pad for all ragged columns says nothing about them.
        return table if table.dtype.kind == "f" else padded_lengths(self._pad(name), table)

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
    line = np.array(lengths)
    wanted = f"bucket_by must name columns, or give a length (finite, not negative) for each of the {len(dataset)} rows"
    if line.shape != (len(dataset),) or (line.size and line.dtype.kind not in "iuf"):
        raise ValueError(f"{wanted}, not {quoted(lengths)}")
    line = line.astype(np.float64 if line.size and line.dtype.kind == "f" else np.int64)
    if (row := _first_unsound(line)) is not None:
        raise ValueError(f"{wanted}, but that of row {row} is {line[row]}")
    return within_budget(Lengths(line[None], batching), dataset, ())


def within_budget(lengths: Lengths, dataset: Dataset, names: tuple[Name, ...]) -> Lengths:
    """`names` are the columns that were measured: none, if the lengths were given."""
    totals, most = positions(lengths.table, lengths.axes), lengths.batching.max_tokens
    if most is not None and (over := np.flatnonzero(totals > most)).size:
        counted = totals.dtype.kind != "f"
        others = f"; so do {len(over) - 1} others, and the longest takes {totals.max()}" if len(over) > 1 else ""
        problem = (
            f"this row takes {totals[over[0]]}{' positions' * counted}, more than max_tokens={most}{others}. "
            "Raise max_tokens, "
            f"{'truncate with Pad(max_length=...), ' * counted}or drop such rows with filter."
            + ("" if names else " If you truncate or drop rows, give bucket_by the lengths that remain.")
        )
        blaming.raise_at(DataError(problem, column=names[0] if len(names) == 1 else None), dataset, over[0])
    return lengths


def _first_unsound(line: Array) -> int | None:
    unsound = np.flatnonzero(~np.isfinite(line) | (line < 0))
    return int(unsound[0]) if len(unsound) else None
