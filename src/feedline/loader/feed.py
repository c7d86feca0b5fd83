"""The running part of a loader: tasks in flight, and their batches on the way out."""

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice, repeat
from time import perf_counter
from typing import Any

from feedline.columns.batches import Cut
from feedline.errors import DataError
from feedline.executors.ahead import Background, ahead
from feedline.executors.executor import Pending
from feedline.loader.crew import Crew
from feedline.loader.pace import Pace
from feedline.loader.planner import Planned
from feedline.loader.position import Position
from feedline.loader.stats import Stats
from feedline.loader.task import Emptied, Outcome

Tasks = Generator[Planned, None, list[DataError]]


@dataclass(frozen=True)
class Delivery:
    """What happens to a batch in the calling thread."""

    convert: Callable[[Any], Any] | None
    report: Callable[[list[DataError]], None]  # takes the skipped records
    sharded: bool


class Feed:
    """Runs `tasks` ahead, in order. Its position counts only the batches that it has handed out.

    With `background`, the tasks are planned on a thread of their own, since planning them reads a stream.
    """

    def __init__(
        self,
        start: Position,
        tasks: Tasks,
        crew: Crew,
        pace: Pace,
        background: bool,
        delivery: Delivery,
    ) -> None:
        self.epoch, self.step = start.epoch, start.step
        self.exhausted = False
        self._row, self._block = start.row, start.block
        self._pace = pace
        self._delivery = delivery
        self._planned: Planned | None = None
        self._outcome = Outcome()
        self._rest: Iterator[Any] = iter(())
        self._taken = self._count = 0

        # Nothing that a thread holds may lead back to this object, which could then never be collected.
        stack = ExitStack()
        stack.callback(crew.close)
        jobs = _submitted(tasks, crew)
        running = Background(jobs, pace.depth) if background else ahead(stack.enter_context(closing(jobs)), pace.depth)
        stack.callback(running.close)
        self._jobs: Iterator[tuple[Planned, Pending[Outcome]] | list[DataError]] = running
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
        self._pace.learn(outcome)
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


def _drained(batches: Cut | list[Any]) -> Iterator[Any]:
    """A batch that has been handed out must die with the user's last reference."""
    if isinstance(batches, Cut):
        return iter(batches)
    batches.reverse()
    return map(list.pop, repeat(batches, len(batches)))


def _submitted(tasks: Tasks, crew: Crew) -> Generator[tuple[Planned, Pending[Outcome]] | list[DataError], None, None]:
    """Each task with its job; and last, the skipped records that no task carried."""
    with closing(tasks):
        while True:
            try:
                planned = next(tasks)
            except StopIteration as end:
                yield end.value
                return
            yield planned, crew.submit(planned.task)
