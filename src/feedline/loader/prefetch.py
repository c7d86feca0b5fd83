"""The running part of a loader: it keeps tasks in flight, and hands out their batches."""

import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns.batches import LazyBatches
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import merge_before_fork
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.excerpt import excerpt, lasting
from feedline.errors import DataError, warn
from feedline.executors.ahead import Background, ResultThread, ahead, leave_if_stopped
from feedline.executors.executor import Pending, Workers
from feedline.executors.seeding import drawn_since, global_states
from feedline.executors.threads import POLL_SECONDS
from feedline.loader.containers import Convert
from feedline.loader.planners.planner import Tasks
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.task import BatchBuilder, Emptied, PlannedTask, Task, TaskResult


class TaskRunner:
    """Submits tasks. Remote workers get the source once, and seed their global generators from `key`.

    Each batch goes through `ahead` in this process, and on a background thread unless there are no workers.
    """

    def __init__(
        self, workers: Workers, source: Source, builder: BatchBuilder, key: int, ahead: Convert | None, by_files: bool
    ) -> None:
        self._convert = None if ahead is None else partial(_convert_batches, ahead)
        self._result_thread = ResultThread(self._convert) if self._convert and workers.remote else None
        self._builder, self._lock = builder, threading.Lock()
        self._key = key if workers.remote else None
        self._excerpts = workers.remote and isinstance(source, Stream)
        if workers.remote:  # a Stream's generators and filters still run on a thread of this process
            self.user_code_on_threads = source._traits.user_code and isinstance(source, Stream) and not by_files
        else:
            self.user_code_on_threads = workers.count > 0 and (source._traits.user_code or builder.user_code)
        needs_kernels = builder.padding is not None or not source._traits.objects
        if workers.kind == "processes" and workers.count and needs_kernels:
            # Load the kernels before a fork: otherwise each worker would, in each epoch.
            Spans.packed(np.zeros(1, np.int64), np.ones(1, np.int64)).gathered()
        if workers.kind == "processes" and workers.count and isinstance(source, Dataset):
            merge_before_fork(source, builder.skip)
        self._executor = workers.start([builder, *lasting(source, by_files)] if workers.remote else ())

    def submit(self, task: Task) -> Pending[TaskResult]:
        with self._lock:  # a Stream is planned on one thread, and the rest of a task is submitted on another
            return self._submit(task)

    def call(self, call: Callable[[], Any], label: object) -> Pending[Any]:
        """Other work for the same workers."""
        with self._lock:
            return self._executor.submit(call, label)

    def _submit(self, task: Task) -> Pending[TaskResult]:
        sent = task
        if self._excerpts:
            indices = task.request.indices
            rows = excerpt(task.dataset, indices, self._builder.skip)
            sent = replace(task, dataset=rows, request=Request(np.arange(len(indices))))
        call, convert = partial(self._builder.run, sent, self._key), self._convert
        if self._result_thread is not None:
            return self._result_thread.after(self._executor.submit(call, task))
        return self._executor.submit(call if convert is None else lambda: convert(call()), task)

    def close(self) -> None:
        try:
            self._executor.close()
        finally:
            if self._result_thread is not None:
                self._result_thread.close()


def _convert_batches(ahead: Convert, result: TaskResult) -> TaskResult:
    started = perf_counter()
    result.batches = [batch if batch is Emptied else ahead(batch) for batch in result.batches]
    result.clock["output"] = perf_counter() - started
    return result


@dataclass(frozen=True)
class Delivery:
    """What happens to a batch in the calling thread."""

    convert: Convert | None
    report: Callable[[list[DataError]], None]  # takes the skipped records
    sharded: bool


class Prefetcher:
    """Runs `tasks` ahead, in order. Its position counts only the batches that it has handed out.

    With `background`, the tasks are planned on a thread of their own, since planning them reads a stream.
    """

    def __init__(
        self,
        start: Position,
        tasks: Tasks,
        runner: TaskRunner,
        sizer: TaskSizer,
        background: bool,
        delivery: Delivery,
    ) -> None:
        self.epoch, self.step = start.epoch, start.step
        self.exhausted = False
        self._row, self._block = start.row, start.block
        self._runner, self._sizer = runner, sizer
        self._delivery = delivery
        self._planned: PlannedTask | None = None
        self._result = TaskResult()
        self._remaining: Iterator[Any] = iter(())
        self._taken = self._count = 0
        self._asked: SimpleQueue[bool] = SimpleQueue()  # whether to go on after a pause

        # The loop waits while the first batch is made, so a number that is drawn meanwhile is drawn on our threads.
        self._generators = global_states() if runner.user_code_on_threads and (background or sizer.most_ahead) else None

        # No thread may hold a reference to this object, or it would never be collected, and so never closed.
        stack = ExitStack()
        # This also runs at exit: a daemon thread that is cut off inside compiled code could crash the process.
        self.close = weakref.finalize(self, stack.close)
        try:
            stack.callback(runner.close)
            jobs = _submitted(tasks, runner, self._asked if background else None)
            running = (
                Background(jobs, sizer.depth) if background else ahead(stack.enter_context(closing(jobs)), sizer.depth)
            )
            stack.callback(running.close)
            stack.callback(self._asked.put, False)
        except BaseException:
            self.close()
            raise
        self._jobs: Iterator[tuple[PlannedTask, Pending[TaskResult]] | list[DataError]] = running

    @property
    def position(self) -> Position:
        if self._planned is None or not self._taken:
            return Position(self.epoch, self.step, self._row, self._block)
        row = int(self._planned.ends[self._taken - 1])
        return Position(self.epoch, self.step, row, self._planned.block(row))

    @property
    def at_end(self) -> bool:
        """Whether the epoch's last batch has been handed out."""
        planned = self._planned
        return self.exhausted or (planned is not None and planned.last and self._taken == len(planned.ends))

    def batches(self, until: int | None, stats: Stats) -> Iterator[Any]:
        """The batches up to the step `until`, or to the end of the tasks."""
        convert = self._delivery.convert
        while until is None or self.step < until:
            if self._taken == self._count and not self._advance(stats):
                return
            skipped = self._result.skipped
            for batch in self._remaining if until is None else islice(self._remaining, until - self.step):
                if skipped or batch is Emptied:
                    self._report_skipped(batch)
                if convert is not None and batch is not Emptied:
                    started = perf_counter()
                    batch = convert(batch)
                    seconds = perf_counter() - started
                    stats.add("output", seconds)
                    stats.waited += seconds if stats.batches else 0.0
                self._taken += 1
                self.step += 1
                if batch is not Emptied:
                    stats.batches += 1
                    yield batch

    def _advance(self, stats: Stats) -> bool:
        if self._result.error is not None:
            raise self._result.error
        started = perf_counter()
        _, _, self._row, self._block = self.position
        if self._planned is not None and self._taken < len(self._planned.ends):  # it stopped at its large batches
            rest = self._planned.part(self._taken, len(self._planned.ends))
            item: tuple[PlannedTask, Pending[TaskResult]] | list[DataError] = rest, self._runner.submit(rest.task)
        else:
            if self._planned is not None and self._planned.pauses:
                self._asked.put(True)
            item = next(self._jobs)
        if isinstance(item, list):
            self._delivery.report(item)
            self.exhausted = True
            return False
        planned, job = item
        result = job.result()
        if self._generators is not None:
            _warn_if_drawn(self._generators)
            self._generators = None
        result.nbytes = max(result.nbytes, job.nbytes)
        self._planned, self._result, self._taken = planned, result, 0
        self._sizer.learn(result)
        self._remaining, self._count = _popped(result.batches), len(result.batches)
        self._delivery.report(planned.skipped)
        for stage, seconds in (*result.clock.items(), ("stream", planned.seconds)):
            stats.add(stage, seconds)
        if stats.batches:
            stats.waited += perf_counter() - started
        else:
            stats.start_up += perf_counter() - started
        return True

    def _report_skipped(self, batch: Any) -> None:
        skipped = self._result.skipped.get(self._taken, [])
        self._delivery.report(skipped)
        if batch is Emptied and self._delivery.sharded:
            raise DataError(
                f"every record of this rank's batch at step {self.step} is bad, and leaving the batch out would make "
                "the other ranks wait for ever. Mend the records in loader.skipped, or use larger batches."
            )


def _warn_if_drawn(before: dict[str, object]) -> None:
    if names := drawn_since(before):
        warn(
            f"your code draws from the global generator of {' and '.join(names)} on one of the loader's threads, ahead "
            "of the training loop, so runs and resumed runs may differ despite a seed. Use random_map, which is given "
            "a generator; or num_workers=0; or, for a map, collate_fn or batch_fn, num_workers=2 with no executor, "
            "whose processes seed the generators for each batch."
        )


def _popped(batches: LazyBatches | list[Any]) -> Iterator[Any]:
    """Iterate without keeping the batches, so that each is freed as soon as the user drops it."""
    if isinstance(batches, LazyBatches):
        return iter(batches)
    batches.reverse()
    return map(list.pop, repeat(batches, len(batches)))


def _submitted(
    tasks: Tasks, runner: TaskRunner, asked: SimpleQueue[bool] | None
) -> Generator[tuple[PlannedTask, Pending[TaskResult]] | list[DataError], None, None]:
    """Each task with its job; and last, the skipped records that no task carried."""
    with closing(tasks):
        while True:
            try:
                planned = next(tasks)
            except StopIteration as end:
                yield end.value
                return
            yield planned, runner.submit(planned.task)
            if planned.pauses and asked is not None and not _goes_on(asked):
                return


def _goes_on(asked: SimpleQueue[bool]) -> bool:
    while True:
        leave_if_stopped()
        with suppress(Empty):
            return asked.get(timeout=POLL_SECONDS)
