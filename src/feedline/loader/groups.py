"""Finding the groups that `group_by` keeps apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns.column import Column, describe
from feedline.columns.keys import MISSING, Keys, by_first_row
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.errors import DataError, quoted, warn
from feedline.plan.batching import Batching

UNREAD = MISSING - 1  # in place of a group's number
MOST_DRY_BLOCKS = 100


def group_keys(column: Column) -> Keys:
    if (keys := Keys.of(column)) is None:
        raise DataError(
            f"group_by needs one number or text for each row, but found {describe(column)}. Make such a key in a map."
        )
    return keys


class GroupTable:
    """Collects the keys of a dataset's rows, a block at a time. `names` are None for keys that were given."""

    def __init__(self, dataset: Dataset, names: Sequence[Name | None]) -> None:
        self._dataset, self._names = dataset, names
        self._table = np.full((len(names), len(dataset)), UNREAD, np.int64)
        self._numbers: list[dict[Any, int]] = [{} for _ in names]

    def add(self, rows: Array, found: Sequence[Keys]) -> None:
        for line, numbers, keys in zip(self._table, self._numbers, found, strict=True):
            line[rows] = keys.numbered(numbers)

    def groups(self) -> Array:
        """Each row's group. A bad record joins the row before it, so that it makes no batch of its own."""
        groups = np.zeros(len(self._dataset), np.int64)
        read = np.flatnonzero(self._table[0] != UNREAD)
        if not len(read):
            return groups
        nearest = read[np.maximum(0, np.searchsorted(read, np.arange(len(groups)), side="right") - 1)]
        for line, numbers, name in zip(self._table, self._numbers, self._names, strict=True):
            if (missing := np.flatnonzero(line == MISSING)).size:
                problem = "group_by finds no value. Give it one with fill_missing, or drop such rows with filter."
                blaming.raise_at(DataError(problem, column=name), self._dataset, missing[0])
            groups = by_first_row(groups * len(numbers) + line[nearest])
        return groups


def given_groups(keys: Array, dataset: Dataset) -> Array:
    if keys.shape != (len(dataset),):
        raise ValueError(f"group_by must have one key for each of the {len(dataset)} rows, not the shape {keys.shape}")
    table = GroupTable(dataset, [None])
    table.add(np.arange(len(keys)), [group_keys(keys.tolist() if keys.dtype == object else keys)])
    return table.groups()


def warn_of_decoding(rows: Dataset, names: Sequence[Name]) -> None:
    needed = rows._only(names, whole=True)._walk() if names and rows._traits.bulky else ()
    if any(isinstance(part, Mapped) and part._transform._effects.bulky for part in needed):
        warn(
            f"to learn each row's group, the loader has to run the Pipeline, since a step after it may change "
            f"{quoted(names[0])}. Put every map before the Pipeline, and do later work in batch_fn."
        )


def no_full_batch(batching: Batching, where: str, way_out: str = "") -> str:
    return (
        f"no group has batch_size={batching.batch_size} rows in {where}, so drop_last leaves no batch. Give fill_last "
        f"in its place, a smaller batch_size, or fewer groups.{way_out}"
    )


@dataclass
class DryBlocks:
    """Stops a stream that would be read without end, because `drop_last` drops all rows of block after block."""

    batching: Batching
    count: int = 0  # in a row

    def add(self, order: Array) -> None:
        self.count = self.count + 1 if self.batching.drops_groups and not len(order) else 0
        if self.count >= MOST_DRY_BLOCKS:
            raise self.error()

    def error(self) -> DataError:
        where = f"any of the last {self.count} block{'s' * (self.count > 1)} of the stream"
        return DataError(no_full_batch(self.batching, where, " A larger shuffle_buffer makes larger blocks."))
