"""A unit of work, and how it becomes batches. The result depends on the task alone, so any executor may run it."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns import memory
from feedline.columns.batches import LazyBatches, Padding, cut, uneven_names
from feedline.columns.block import Block, Rows, with_uneven
from feedline.columns.column import row_bytes
from feedline.columns.forms import Form
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, passed_by, refuse_unnamed
from feedline.columns.ragged import offsets_of
from feedline.data import blaming
from feedline.data.dataset import Dataset
from feedline.data.datasets.pooled import Pooled
from feedline.data.datasets.read_ahead import Maps, ReadAhead
from feedline.data.pickling import Picklable, cached_property
from feedline.data.request import Request
from feedline.data.transforms.names import add_column
from feedline.errors import DataError, HeldError, at_row, blamed, quoted, warn
from feedline.executors.seeding import seed_globals
from feedline.loader.batch_functions import BatchFunction
from feedline.loader.single_rows import SingleRows
from feedline.plan.permutation import Purpose, derive


class Emptied:
    """Stands for a batch whose records were all skipped."""


@dataclass(frozen=True, eq=False)
class Task:
    """Consecutive batches of one rank. `sizes`, `real` and `positions` are as in `RankSteps`.

    `key` and a batch's first position tell it from every other batch of the run, and so seed `batch_fn`.
    """

    dataset: Dataset
    request: Request
    sizes: Array
    real: Array
    positions: Array
    key: int

    def part(self, start: int, stop: int) -> "Task":
        """The task of some of its batches."""
        rows, batches = slice(self._bounds[start], self._bounds[stop]), slice(start, stop)
        request = self.request.part(rows).having(clock={})
        return Task(self.dataset, request, self.sizes[batches], self.real[batches], self.positions[rows], self.key)

    @cached_property
    def _bounds(self) -> list[int]:
        return [0, *accumulate(self.sizes.tolist())]

    def __str__(self) -> str:
        return f"the rows {Request(self.dataset._numbers_of(self.request.indices))}"


@dataclass(eq=False)
class TaskResult:
    """The batches that a task finished, then the error that stopped it, if any. Large ones may stop it too."""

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
    batch_fn: Callable[[Any, np.random.Generator], Any] | None = None
    grouped: bool = False

    @property
    def user_code(self) -> bool:
        return self.collate_fn is not None or not isinstance(self.batch_fn, BatchFunction | None)

    def run(self, task: Task, key: int | None = None) -> TaskResult:
        """With a `key`, the global generators are seeded for each batch: so never in the user's own process."""
        result = self._assembled(self._padded(task), key)
        if self.batch_fn is not None:
            started = perf_counter()
            self._apply_batch_fn(self.batch_fn, task, key, result)
            result.clock["batch_fn"] = perf_counter() - started
        return result

    def _padded(self, task: Task) -> Task:
        """With a request that says which columns may differ on any axis."""
        uneven = uneven_names(self.padding)
        return replace(task, request=replace(task.request, uneven=uneven)) if uneven else task

    def _apply_batch_fn(self, function: Callable[..., Any], task: Task, key: int | None, result: TaskResult) -> None:
        """Replace each batch by its result. An error, or results that prove large, leave the later ones undone."""
        given, made, size = result.batches, list[Any](), 0
        result.batches = made
        for number, (batch, start) in enumerate(zip(given, offsets_of(task.sizes).tolist(), strict=False)):
            if size > memory.MOST_TASK_BYTES:
                result.error = None  # it belongs to a later batch, and comes again there
                break
            if batch is not Emptied:
                position = task.positions[start]
                if key is not None and not isinstance(function, BatchFunction):
                    seed_globals(key, position, Purpose.BATCH_FN)
                try:
                    batch = function(batch, np.random.default_rng(derive(task.key, Purpose.BATCH_FN, position)))
                    if batch is None:
                        raise TypeError("batch_fn returned None. Return the batch, also if it was changed in place")
                except Exception as error:
                    result.error = self._pointed(error, task.part(number, number + 1))
                    break
                with suppress(RuntimeError):  # a sparse tensor does not tell its bytes
                    size += row_bytes(batch)
            made.append(batch)
        result.nbytes = max(result.nbytes, size)

    def _pointed(self, error: Exception, task: Task) -> Exception:
        """An error of `batch_fn`, which names the batch's rows, or the one that it blames."""
        if (position := blamed(error)) is None:
            error.add_note(f"Raised by batch_fn, on {task}.")
        else:
            rows = self.sound(task)
            blaming.point(error, task.dataset, rows.part(np.array([position % len(rows.indices)])))
        return error

    def _assembled(self, task: Task, key: int | None) -> TaskResult:
        result = TaskResult(clock=task.request.clock)
        cuts = offsets_of(task.sizes)
        full = self.fill_last is None or bool((task.real == (self.fill_to or task.sizes)).all())
        # A user's code gets one batch at a time: its results' shapes and types may depend on which rows come together.
        # So do the images of groups, whose sizes may differ from batch to batch.
        apart = task.dataset._traits.user_code or (self.grouped and task.dataset._traits.bulky)
        if full and len(task.sizes) > 1 and not apart and self.collate_fn is None:
            try:
                with ExitStack() as guards:
                    request = task.request.having(several=True, again=self.skip, guards=guards)
                    fetch = partial(task.dataset._fetch, request)
                    result.batches = self._batches(task.dataset, fetch, request, cuts, len(request.indices), result)
            except Exception:
                pass  # it comes again below, at the batch that it belongs to
            else:
                return result
        result.batches = batches = []
        pooled = self._pooled(task, key, result)
        read = None if pooled else self._read_ahead(task, result)
        rows = read.row_by_row() if read and full and self._plain_single_rows(task) else None
        try:
            if read is not None and rows is not None:
                self._single_rows(task, key, read, *rows, result)
                return result
            for number, real in enumerate(task.real.tolist()):
                if key is not None:
                    seed_globals(key, task.positions[cuts[number]])
                own = slice(int(cuts[number]), int(cuts[number + 1]))
                first = pooled.pop(0) if pooled else None if read is None else partial(read.fetch, own)
                batches.append(self._one(task.dataset, task.request.part(own), real > 0, result, first))
                if result.nbytes > memory.MOST_TASK_BYTES:
                    break
        except Exception as error:
            result.error = error
        return result

    def filled(self, count: int) -> Array:
        """Which of a batch's `count` rows stands at each of its places."""
        return np.arange(max(count, self.fill_to or 0)) % count

    def sound(self, task: Task) -> Request:
        """The rows of a task of one batch that are not skipped."""

        def work(request: Request) -> Request:
            block = task.dataset._fetch(request)
            if self.collate_fn is None:
                cut(with_uneven(block, request.uneven).to_columns(), np.array([0, len(block)]), self.padding)
            return request

        if not self.skip:
            return task.request
        return blaming.attempt(task.dataset, self._padded(task).request, work, lambda error: None) or Request.empty()

    def _pooled(self, task: Task, key: int | None, result: TaskResult) -> list[Callable[[], Block]]:
        """What gives each batch's rows, where a transform after a user's code works for all of them at once."""
        # collate_fn, and a second try, go on with the global generators where the batch's own fetch has left them.
        if len(task.sizes) == 1 or (key is not None and (self.skip or self.collate_fn is not None)):
            return []
        if (pooled := Pooled.of(task.dataset, replace(task.request, again=self.skip))) is None:
            return []
        parts = [slice(*rows) for rows in pairwise(offsets_of(task.sizes).tolist())]

        def seed(rows: slice) -> None:
            if key is not None:
                seed_globals(key, task.positions[rows.start])

        with _reading(result.clock):
            return pooled.fetches(parts, seed)

    def _read_ahead(self, task: Task, result: TaskResult) -> ReadAhead | None:
        if len(task.sizes) > 1 and (task.dataset._traits.user_code or self.collate_fn is not None):
            with suppress(Exception), _reading(result.clock):  # an error comes again at the batch that it belongs to
                return ReadAhead.of(task.dataset, replace(task.request, several=True, again=self.skip))
        return None

    def _plain_single_rows(self, task: Task) -> bool:
        plain = self.collate_fn is None and self.fill_last is None and SingleRows.can_pad(self.padding)
        return plain and len(task.sizes) == len(task.request.indices)

    def _single_rows(
        self, task: Task, key: int | None, read: ReadAhead, rows: list[Any], maps: Maps, result: TaskResult
    ) -> None:
        """A row that fails or is unusual goes on in the usual way, but its functions are not called again."""
        assert isinstance(result.batches, list)
        given = read.block if read.object is None else None
        single = SingleRows(self.padding, given)
        calls = [call for call, _ in maps]
        seconds, started = 0.0, perf_counter()
        for number, (row, *extras) in enumerate(zip(rows, *(extras for _, extras in maps), strict=False)):
            if key is not None:
                seed_globals(key, task.positions[number])
            held, batch = HeldError(), None
            called = perf_counter()
            with held:
                for call, extra in zip(calls, extras, strict=True):
                    row = call(row, extra)
            seconds += perf_counter() - called
            if not held:
                with suppress(DataError):
                    batch = single.batch(row, number)
            if batch is None:
                own = slice(number, number + 1)
                made = partial(_made, held, Rows([row], given and given.sliced(own)))
                batch = self._one(task.dataset, task.request.part(own), True, result, made)
            result.batches.append(batch)
            if result.nbytes + single.nbytes > memory.MOST_TASK_BYTES:
                break
        result.nbytes += single.nbytes
        result.clock[read.stage] = result.clock.get(read.stage, 0.0) + seconds
        result.clock["collate"] = perf_counter() - started - seconds

    def _one(
        self, dataset: Dataset, request: Request, real: bool, result: TaskResult, first: Callable[[], Block] | None
    ) -> Any:
        """`first` gives the rows the first time, if they are at hand."""

        def work(request: Request) -> LazyBatches | list[Any]:
            nonlocal first
            fetch, first = first or partial(dataset._fetch, request), None
            count = len(request.indices)
            return self._batches(dataset, fetch, request, np.array([0, count]), count if real else 0, result)

        def skip(error: DataError) -> None:
            if real:  # otherwise the row is another rank's, which lists it
                result.skipped.setdefault(len(result.batches), []).append(error)

        probe = None if self.collate_fn is None else dataset._fetch  # collate_fn gets nothing but whole batches
        batches = blaming.attempt(dataset, request, work, skip if self.skip else None, probe)
        return Emptied if batches is None else next(iter(batches))

    def _batches(
        self, dataset: Dataset, fetch: Callable[[], Block], request: Request, cuts: Array, real: int, result: TaskResult
    ) -> LazyBatches | list[Any]:
        """The first `real` rows are no repeats."""
        clock = result.clock
        with _reading(clock):
            block = fetch()
        fetched = perf_counter()

        count = len(block)
        if len(cuts) == 2 and count < (self.fill_to or 0):
            block = block.take(self.filled(count))
            cuts = np.array([0, len(block)])
        marks = None if self.fill_last is None else np.arange(len(block)) < real
        batches: LazyBatches | list[Any]
        if self.collate_fn is not None:
            batches = [self._collated(block, marks, request)]
        else:
            columns = with_uneven(block, request.uneven).to_columns()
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


@contextmanager
def _reading(clock: dict[str, float]) -> Iterator[None]:
    """Count the time that no transform has counted."""
    started, counted = perf_counter(), sum(clock.values())
    yield
    clock["read"] = clock.get("read", 0.0) + perf_counter() - started - (sum(clock.values()) - counted)


def _made(held: HeldError, row: Rows) -> Rows:
    if held.error is not None:
        raise at_row(held.error, 0)
    return row


def warn_of_unpadded(rows: Dataset, padding: Padding) -> None:
    """After a user's code, where it varies from batch to batch, it is an error: see `refuse_unnamed`."""
    if isinstance(padding, Pad) and not rows._traits.user_code:
        data: dict[Any, Any] = rows._sample().data
        any_ragged = any(Form.of(column).shape[:1] == (None,) for column in data.values())
        for name, problem in passed_by(data, padding):
            # Beside a ragged column, pictures and vectors of floats are hardly what the Pad was meant for.
            if not any_ragged or (data[name].ndim == 2 and data[name].dtype.kind != "f"):
                warn(f"pad leaves the column {quoted(name)} as it is: {problem}")


@dataclass(frozen=True, eq=False)
class PlannedTask:
    """A task, and where its steps leave the loader."""

    task: Task
    ends: Array  # the count of rows consumed after each step
    block: Callable[[int], dict[str, Any] | None] = lambda row: None  # for the Position at such a count
    last: bool = False  # its last step ends the epoch
    skipped: list[DataError] = field(default_factory=list)  # found while planning it
    seconds: float = 0.0
    pauses: bool = False  # its last step ends a pass, and no more is planned until the next pass asks for it

    def part(self, start: int, stop: int) -> "PlannedTask":
        """That of some of its steps."""
        task, final = self.task.part(start, stop), stop == len(self.ends)
        return PlannedTask(task, self.ends[start:stop], self.block, self.last and final, pauses=self.pauses and final)
