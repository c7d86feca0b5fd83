"""What `encode_labels` and `standardize` learn from a dataset, in one pass over all their columns."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, row_values
from feedline.columns.labels import Counts, is_flat
from feedline.columns.layout import Name
from feedline.columns.moments import NO_VALUES, Moments
from feedline.columns.ragged import Spans
from feedline.data import scanning
from feedline.data.identity import SAMPLED_ROWS, spread
from feedline.data.request import Request
from feedline.data.transforms.labels import ClassRule
from feedline.errors import DataError, quoted, warn

if TYPE_CHECKING:
    from feedline.data.dataset import Dataset

T = TypeVar("T")

BLOCK_BYTES = 1 << 25
MOST_ROWS = 1 << 16


def classes(dataset: "Dataset", names: Sequence[Name], rule: ClassRule) -> dict[Name, tuple[Any, ...]]:
    counts = {name: Counts() for name in names}
    locks = {name: threading.Lock() for name in names}

    def count(block: Columns) -> None:
        waiting, passed = deque(names), 0
        while waiting:  # a column that another thread is counting is left for later
            name = waiting.popleft()
            if not locks[name].acquire(blocking=passed >= len(waiting)):
                waiting.append(name)
                passed += 1
                continue
            try:
                with naming(name):
                    counts[name].add(block[name])
            finally:
                locks[name].release()
            passed = 0

    deque(_scan(dataset, names, "encode_labels", "finding labels", count), 0)
    found = {}
    for name in names:
        with naming(name):
            found[name] = rule.fitted(counts.pop(name))
    return found


def holds_lists(dataset: "Dataset", name: Name) -> bool:
    """Whether the column's first value is a list. False where finding that would run a user's code."""
    if dataset._waits() or (not dataset._traits.user_code and is_flat(dataset._sample().data.get(name))):
        return False
    source = dataset._only([name])
    if not source._traits.user_code:
        with suppress(DataError):  # it comes again when the rows are used
            return any(isinstance(value, list) for value in row_values(scanning.first_row(source)[name]))
    return False


def moments(dataset: "Dataset", names: Sequence[Name]) -> dict[Name, tuple[Any, Any]]:
    stepped = set(dataset._traits.neighbours.stepped)

    def measure(block: Columns) -> dict[Name, Moments]:
        found = {}
        for name in names:
            with naming(name):
                found[name] = Moments.of(_steps(block[name]) if name in stepped else block[name])
        return found

    totals = dict.fromkeys(names, NO_VALUES)
    for found in _scan(dataset, names, "standardize", "finding moments", measure):
        totals = {name: total.joined(found[name]) for name, total in totals.items()}
    for name, total in totals.items():
        if not np.isfinite([total.mean, total.squares]).all():
            raise DataError("its values are too large to be squared. Scale them down in a map first.", column=name)
    if empty := [name for name, total in totals.items() if not total.count.all()]:
        warn(f"standardize found no values in {quoted(empty, 200)}, and takes their mean and deviation for 0.")
    return {name: (total.mean.tolist(), total.deviation.tolist()) for name, total in totals.items()}


def _steps(windows: Column) -> Column:
    """Windows of single numbers as sequences, whose values share their moments, as the places of a vector do not."""
    if isinstance(windows, pa.Array) and len(arrow.shape_of(windows.type)) == 1:
        return windows.cast(pa.large_list(windows.type.value_type))
    return Spans.of(windows) if isinstance(windows, np.ndarray) and windows.ndim == 2 else windows


def _scan(
    dataset: "Dataset", names: Sequence[Name], method: str, label: str, use: Callable[[Columns], T]
) -> Iterator[T]:
    """`use` of each block, which must keep none of its values."""
    source = dataset._only(names)
    scanning.refuse_random(source, method)

    def work(request: Request) -> T:
        with ExitStack() as guards:
            return use(source._fetch(replace(request, guards=guards)).to_columns(names))

    return scanning.scan(source, label, work, rows=_block_rows(source))


def _block_rows(source: "Dataset") -> int:
    """Large blocks, since each costs some calls for each column. A user's function gets what it gets elsewhere."""
    rows = scanning.block_rows(source)
    if len(source) > rows and not source._traits.user_code and not source._traits.bulky:
        with suppress(DataError):  # it comes again in the scan, which names its row
            size = source._fetch(Request(spread(len(source)))).nbytes
            return max(rows, min(MOST_ROWS, BLOCK_BYTES * SAMPLED_ROWS // max(1, size)))
    return rows
