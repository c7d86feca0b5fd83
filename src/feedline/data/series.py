"""Reading the columns that arrange rows: the one that tells their groups, and the one that tells their order."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, forms
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, describe, holds_sequences, row_values, take
from feedline.columns.keys import by_first_row
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.errors import DataError, blame, quoted, warn

KEY_ROWS = 1 << 16  # are read at once


class Groups(NamedTuple):
    """The rows from `bounds[i]` up to `bounds[i + 1]` are of the group `numbers[i]`, whose value is in `values`."""

    bounds: Array
    numbers: Array
    values: Column

    @classmethod
    def single(cls, size: int) -> "Groups":
        count = min(1, size)
        return cls(np.array([0, size][: count + 1], np.int64), np.zeros(count, np.int64), [None] * count)

    @classmethod
    def read(cls, dataset: Dataset, name: Name, argument: str) -> "Groups":
        """It holds a value for each change of group, and so next to nothing where each group's rows lie together."""
        starts, values = [], []
        for first, column, keys in _keys(dataset, name, argument):
            changes = _changes(keys if isinstance(keys, np.ndarray) else by_first_row(keys))
            starts.append(first + changes)
            values.append(take(column, changes))
        if not starts:
            return cls.single(0)._replace(values=dataset._sample().data.get(name, []))
        firsts = np.concatenate(starts)
        with blaming.pointing(dataset, firsts), naming(name):
            heads = forms.join(values)
            numbers = by_first_row(_comparable(heads, argument))
        changes = _changes(numbers)  # a block's first row may be of the group that the last block ended with
        earliest = _changes(np.maximum.accumulate(numbers))
        return cls(np.append(firsts[changes], len(dataset)), numbers[changes], take(heads, earliest))

    @property
    def sizes(self) -> Array:
        """Each group's count of rows."""
        return np.bincount(self.numbers, np.diff(self.bounds), len(self.values)).astype(np.int64)

    def by_row(self) -> Array:
        return np.repeat(self.numbers, np.diff(self.bounds))


def arranged(dataset: Dataset, groups: Groups, order: Name | None) -> Array | None:
    """The rows' indices, group by group, and in each sorted by `order`. None if they lie so already."""
    together = len(groups.numbers) == len(groups.values)
    if not len(dataset) or (together and (order is None or _is_sorted(dataset, groups, order))):
        return None
    rows = np.lexsort([*([] if order is None else [_times(dataset, order)]), groups.by_row()])
    return None if (rows[1:] > rows[:-1]).all() else rows.astype(np.min_scalar_type(len(rows)))


def _is_sorted(dataset: Dataset, groups: Groups, order: Name) -> bool:
    """Found without holding the column. False also where that cannot be done."""
    last = None
    for first, _, times in _keys(dataset, order, "order"):
        if not isinstance(times, np.ndarray) or (last is not None and last.dtype != times.dtype):
            return False
        falls = first + np.flatnonzero(times < np.append(times[0] if last is None else last, times[:-1]))
        if (groups.bounds[groups.bounds.searchsorted(falls)] != falls).any():
            return False
        last = times[-1]
    return True


def _times(dataset: Dataset, order: Name) -> Array:
    """An array that sorts as the column does."""
    import pyarrow.compute as pc

    with blaming.pointing(dataset, range(len(dataset))), naming(order):
        times = _comparable(forms.join([column for _, column, _ in _keys(dataset, order, "order")]), "order")
    if isinstance(times, np.ndarray):
        return times
    ranks: Array = pc.rank(_dates(times, order) if arrow.is_text(times.type) else times, tiebreaker="dense").to_numpy()
    return ranks


def _dates(texts: pa.Array, order: Name) -> pa.Array:
    """The times that they spell in ISO 8601, where a change of offset does not upset the order; or else the texts."""
    import pyarrow.compute as pc

    for unit, zone in product(["us", "ns"], [None, "UTC"]):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.timestamp(unit, zone))
    if pc.all(pc.match_substring_regex(texts, r"^\d{4}-\d\d$")).as_py():  # months
        return texts
    warn(
        f"order={quoted(order)} is text, such as {quoted(texts[0].as_py())}, and not all of it dates in ISO 8601. So "
        'it is sorted letter by letter, with "10" before "9". Cast it to a number, or give CSV a date_format.'
    )
    return texts


def _keys(dataset: Dataset, name: Name, argument: str) -> Iterator[tuple[int, Column, "Array | pa.Array"]]:
    """For each block of rows: the index of its first, the column, and that in a form which can be compared."""
    source = dataset._only([name])

    def work(request: Request) -> tuple[int, Column, "Array | pa.Array"]:
        block: Columns = source._fetch(request).to_columns([name])
        with naming(name):
            return int(request.indices[0]), block[name], _comparable(block[name], argument)

    return scanning.scan(source, f"reading {name}", work, rows=KEY_ROWS)


def _comparable(column: Column, argument: str) -> "Array | pa.Array":
    """Single values, of which none is missing."""
    if isinstance(column, pa.Array) and isinstance(column.type, pa.JsonType):
        column = row_values(column)
    if isinstance(column, list):
        column = _of_one_kind(column, argument)
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind != "c":
        missing = column != column
    elif isinstance(column, pa.Array) and not pa.types.is_nested(column.type):
        missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    else:
        raise blame(_no_key(argument, describe(column), holds_sequences(column)), 0)
    if missing.any():
        way_out = "Give it one with fill_missing, or drop the row with filter."
        raise blame(
            DataError(f"the value is missing, and {argument}= needs one in every row. {way_out}"), missing.argmax()
        )
    if isinstance(column, pa.Array) and arrow.is_text(column.type) and (row := column.index("").as_py()) >= 0:
        problem = (
            f"the text is empty, and {argument}= needs a value in every row. Fill it in, or drop the row with filter."
        )
        raise blame(DataError(problem), row)  # which is how a CSV file's missing text is read
    return column


def _of_one_kind(values: list[object], argument: str) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        present = [(row, value) for row, value in enumerate(values) if value is not None and value == value]
        row, odd = next((item for item in present if type(item[1]) is not type(present[0][1])), present[0])
        raise blame(_no_key(argument, quoted(odd), False), row) from None


def _no_key(argument: str, found: str, sequences: bool) -> DataError:
    way_out = "Make such a column in a map." if sequences else "Give the column one type with cast or a map."
    return DataError(f"{argument}= needs one number, time or text a row, all of one kind, but found {found}. {way_out}")


def _changes(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
