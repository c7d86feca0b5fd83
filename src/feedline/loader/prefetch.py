"""The running part of a loader: tasks in flight, and their batches on the way out."""

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns.batches import LazyBatches
from feedline.columns.ragged import Spans
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.excerpt import excerpt, lasting
from feedline.errors import DataError
from feedline.executors.ahead import Background, ResultThread, ahead
from feedline.executors.executor import Pending, Workers
from feedline.loader.output import Convert
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.task import BatchBuilder, Emptied, PlannedTask, Task, TaskResult


class TaskRunner:
    """Remote workers get the source once, and seed their global generators from `key` and each batch's position.

    Each batch goes through `ahead` in this process, and on a background thread unless there are no workers.
    """

    def __init__(
        self, workers: Workers, source: Source, builder: BatchBuilder, key: int, ahead: Convert | None
    ) -> None:
        self._finish = None if ahead is None else partial(_through, ahead)
        self._relay = ResultThread(self._finish) if self._finish and workers.remote else None
        self._builder = builder
        self._key = key if workers.remote else None
        self._excerpts = workers.remote and isinstance(source, Stream)
        if (
            workers.kind == "processes"
            and workers.count
            and (builder.padding is not None or not source._traits.objects)
        ):
            # Load the kernels before a fork: otherwise each worker would, in each epoch.
            Spans.packed(np.zeros(1, np.int64), np.ones(1, np.int64)).gathered()
        self._executor = workers.start([builder, *lasting(source)] if workers.remote else ())

    def submit(self, task: Task) -> Pending[TaskResult]:
        sent = task
        if self._excerpts:
            indices = task.request.indices
            sent = replace(task, dataset=excerpt(task.dataset, indices), request=Request(np.arange(len(indices))))
        call, finish = partial(self._builder.run, sent, self._key), self._finish
        if self._relay is not None:
            return self._relay.after(self._executor.submit(call, task))
        return self._executor.submit(call if finish is None else lambda: finish(call()), task)

    def close(self) -> None:
        self._executor.close()
        if self._relay is not None:
            self._relay.close()


def _through(ahead: Convert, outcome: TaskResult) -> TaskResult:
    started = perf_counter()
    outcome.batches = [batch if batch is Emptied else ahead(batch) for batch in outcome.batches]
    outcome.clock["output"] = perf_counter() - started
    return outcome


Tasks = Generator[PlannedTask, None, list[DataError]]


@dataclass(frozen=True)
class Delivery:
    """What happens to a batch in the calling thread."""

    convert: Callable[[Any], Any] | None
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
        crew: TaskRunner,
        sizer: TaskSizer,
        background: bool,
        delivery: Delivery,
    ) -> None:
        self.epoch, self.step = start.epoch, start.step
        self.exhausted = False
        self._row, self._block = start.row, start.block
        self._sizer = sizer
        self._delivery = delivery
        self._planned: PlannedTask | None = None
        self._outcome = TaskResult()
        self._rest: Iterator[Any] = iter(())
        self._taken = self._count = 0

        # Nothing that a thread holds may lead back to this object, which could then never be collected.
        stack = ExitStack()
        stack.callback(crew.close)
        jobs = _submitted(tasks, crew)
        running = (
            Background(jobs, sizer.depth) if background else ahead(stack.enter_context(closing(jobs)), sizer.depth)
        )
        stack.callback(running.close)
        self._jobs: Iterator[tuple[PlannedTask, Pending[TaskResult]] | list[DataError]] = running
        # Also at exit, while threads still run: one cut off inside compiled code could crash the process.
        self.close = weakref.finalize(self, stack.close)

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
        """To the end of the tasks, or to the step `until`."""
        convert = self._delivery.convert
        while until is None or self.step < until:
            if self._taken == self._count and not self._advance(stats):
                return
            skipped = self._outcome.skipped
            for batch in self._rest if until is None else islice(self._rest, until - self.step):
                if skipped or batch is Emptied:
                    self._settle_skipped(batch)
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
        if self._outcome.error is not None:
            raise self._outcome.error
        started = perf_counter()
        _, _, self._row, self._block = self.position
        item = next(self._jobs)
        if isinstance(item, list):
            self._delivery.report(item)
            self.exhausted = True
            return False
        planned, job = item
        outcome = job.result()
        outcome.nbytes = max(outcome.nbytes, job.nbytes)
        self._planned, self._outcome, self._taken = planned, outcome, 0
        self._sizer.learn(outcome)
        self._rest, self._count = _drained(outcome.batches), len(outcome.batches)
        self._delivery.report(planned.skipped)
        for stage, seconds in (*outcome.clock.items(), ("stream", planned.seconds)):
            stats.add(stage, seconds)
        if stats.batches:
            stats.waited += perf_counter() - started
        else:
            stats.start_up += perf_counter() - started
        return True

    def _settle_skipped(self, batch: Any) -> None:
        skipped = self._outcome.skipped.get(self._taken, [])
        self._delivery.report(skipped)
        if batch is Emptied and self._delivery.sharded:
            raise DataError(
                f"every record of this rank's batch at step {self.step} is bad, and leaving the batch out would make "
                "the other ranks wait for ever. Mend the records in loader.skipped, or use larger batches."
            )


def _drained(batches: LazyBatches | list[Any]) -> Iterator[Any]:
    """A batch that has been handed out must die with the user's last reference."""
    if isinstance(batches, LazyBatches):
        return iter(batches)
    batches.reverse()
    return map(list.pop, repeat(batches, len(batches)))


def _submitted(
    tasks: Tasks, crew: TaskRunner
) -> Generator[tuple[PlannedTask, Pending[TaskResult]] | list[DataError], None, None]:
    """Each task with its job; and last, the skipped records that no task carried."""
    with closing(tasks):
        while True:
            try:
                planned = next(tasks)
            except StopIteration as end:
                yield end.value
                return
            yield planned, crew.submit(planned.task)
