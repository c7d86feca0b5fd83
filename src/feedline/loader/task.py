"""A unit of work, and how it becomes batches. The result depends on the task alone, so any executor may run it."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns.batches import LazyBatches, Padding, cut
from feedline.columns.block import Block
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, refuse_unnamed
from feedline.columns.ragged import offsets_of
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.pickling import Picklable
from feedline.data.request import Request
from feedline.data.transforms.names import add_column
from feedline.errors import DataError
from feedline.executors.seeding import seed_globals


class Emptied:
    """Stands for a batch whose records were all skipped."""


@dataclass(frozen=True, eq=False)
class Task:
    """Consecutive batches of one rank. `sizes`, `real` and `positions` are as in `Share`."""

    dataset: Dataset
    request: Request
    sizes: Array
    real: Array
    positions: Array

    def __str__(self) -> str:
        return f"the rows {Request(self.dataset._numbers_of(self.request.indices))}"


@dataclass(eq=False)
class TaskResult:
    """The batches that a task finished, then the error that stopped it, if any."""

    batches: LazyBatches | list[Any] = field(default_factory=list)
    error: Exception | None = None
    skipped: dict[int, list[DataError]] = field(default_factory=dict)  # by batch
    nbytes: int = 0
    clock: dict[str, float] = field(default_factory=dict)  # seconds, by stage


@dataclass(frozen=True)
class BatchBuilder(Picklable):
    """How rows become batches. `fill_to` is the size to which `fill_last` fills them."""

    padding: Padding = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    fill_last: str | None = None
    fill_to: int | None = None
    skip: bool = False

    def run(self, task: Task, key: int | None = None) -> TaskResult:
        """With a `key`, the global generators are seeded for each batch: so never in the user's own process."""
        result = TaskResult(clock=task.request.clock)
        cuts = offsets_of(task.sizes)
        full = self.fill_last is None or bool((task.real == (self.fill_to or task.sizes)).all())
        # A user's code gets one batch at a time: its results' shapes and types may depend on which rows come together.
        if full and len(task.sizes) > 1 and not task.dataset._traits.user_code and self.collate_fn is None:
            try:
                request = replace(task.request, several=True)
                result.batches = self._batches(task.dataset, request, cuts, len(request.indices), result)
            except Exception:
                pass  # it comes again below, at the batch that it belongs to
            else:
                return result
        result.batches = batches = []
        try:
            for number, real in enumerate(task.real.tolist()):
                if key is not None:
                    seed_globals(key, task.positions[cuts[number]])
                request = task.request.part(slice(cuts[number], cuts[number + 1]))
                batches.append(self._one(task.dataset, request, real > 0, result))
        except Exception as error:
            result.error = error
        return result

    def filled(self, count: int) -> Array:
        """Which of a batch's `count` rows stands at each of its places."""
        return np.arange(max(count, self.fill_to or 0)) % count

    def _one(self, dataset: Dataset, request: Request, real: bool, result: TaskResult) -> Any:
        def work(request: Request) -> LazyBatches | list[Any]:
            count = len(request.indices)
            return self._batches(dataset, request, np.array([0, count]), count if real else 0, result)

        def skip(error: DataError) -> None:
            if real:  # otherwise the row is another rank's, which lists it
                result.skipped.setdefault(len(result.batches), []).append(error)

        batches = blaming.attempt(dataset, request, work, skip if self.skip else None)
        return Emptied if batches is None else next(iter(batches))

    def _batches(
        self, dataset: Dataset, request: Request, cuts: Array, real: int, result: TaskResult
    ) -> LazyBatches | list[Any]:
        """The first `real` rows are no repeats."""
        clock = result.clock
        started, counted = perf_counter(), sum(clock.values())
        block = dataset._fetch(request)
        fetched = perf_counter()
        clock["read"] = clock.get("read", 0.0) + fetched - started - (sum(clock.values()) - counted)

        count = len(block)
        if len(cuts) == 2 and count < (self.fill_to or 0):
            block = block.take(self.filled(count))
            cuts = np.array([0, len(block)])
        marks = None if self.fill_last is None else np.arange(len(block)) < real
        batches: LazyBatches | list[Any]
        if self.collate_fn is not None:
            batches = [self._collated(block, marks, request)]
        else:
            columns = block.to_columns()
            if self.fill_last is not None:
                data = dict(columns.data)
                add_column(data, self.fill_last, marks)
                columns = columns.having(data)
            if isinstance(self.padding, Pad) and dataset._traits.user_code:
                refuse_unnamed(columns.data, self.padding)
            batches, nbytes = cut(columns, cuts, self.padding)
            result.nbytes += nbytes
        clock["collate"] = clock.get("collate", 0.0) + perf_counter() - fetched
        return batches

    def _collated(self, block: Block, marks: Array | None, request: Request) -> Any:
        assert self.collate_fn is not None
        rows = block.to_rows()
        try:
            batch = self.collate_fn(rows)
        except Exception as error:
            error.add_note(f"Raised by collate_fn, on the rows {request}.")
            raise
        if marks is None:
            return batch
        if isinstance(batch, MutableMapping):
            if self.fill_last in batch:
                raise DataError("collate_fn made a column of this name. Give fill_last another.", column=self.fill_last)
            batch[self.fill_last] = marks
            return batch
        return (*batch, marks) if type(batch) in (tuple, list) else (batch, marks)


@dataclass(frozen=True, eq=False)
class PlannedTask:
    """A task, and where its steps leave the loader."""

    task: Task
    ends: Array  # the count of rows consumed after each step
    block: Callable[[int], dict[str, Any] | None] = lambda row: None  # for the Position at such a count
    last: bool = False  # its last step ends the epoch
    skipped: list[DataError] = field(default_factory=list)  # found while planning it
    seconds: float = 0.0
