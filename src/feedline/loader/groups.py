"""Finding the groups that `group_by` keeps apart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns import column as columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.errors import DataError, quoted, warn
from feedline.plan.batching import Batching
from feedline.plan.groups import by_first_row

MISSING, UNREAD = -1, -2  # in place of a group's number
MOST_DRY_BLOCKS = 100

Keys = tuple[list[Any], Array]  # a block's distinct keys, and each row's place among them


def distinct(column: Column) -> Keys:
    if isinstance(column, np.ndarray) and column.ndim == 1:
        keys, places = np.unique(column, return_inverse=True)
        return keys.tolist(), np.where(column == column, places, MISSING)
    if isinstance(column, pa.Array) and (columns.is_text_or_bytes(column) or pa.types.is_integer(column.type)):
        encoded = column.dictionary_encode()
        return encoded.dictionary.to_pylist(), arrow.from_arrow(encoded.indices.fill_null(MISSING))
    values, numbers = columns.row_values(column), dict[Any, int]()
    if not all(isinstance(value, Hashable) for value in values):
        raise DataError(
            f"group_by needs one number or text for each row, but found {columns.describe(column)}. Make such a key "
            "in a map."
        )
    found = [MISSING if key is None or key != key else numbers.setdefault(key, len(numbers)) for key in values]
    return list(numbers), np.array(found, np.int64)


class GroupTable:
    """Collects the keys of a dataset's rows, a block at a time. `names` are None for keys that were given."""

    def __init__(self, dataset: Dataset, names: Sequence[Name | None]) -> None:
        self._dataset, self._names = dataset, names
        self._table = np.full((len(names), len(dataset)), UNREAD, np.int64)
        self._numbers: list[dict[Any, int]] = [{} for _ in names]

    def add(self, rows: Array, found: Sequence[Keys]) -> None:
        for line, numbers, (keys, places) in zip(self._table, self._numbers, found, strict=True):
            # A place of -1 takes the last entry.
            line[rows] = np.array([*(numbers.setdefault(key, len(numbers)) for key in keys), MISSING])[places]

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
    table.add(np.arange(len(keys)), [distinct(keys.tolist() if keys.dtype == object else keys)])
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
