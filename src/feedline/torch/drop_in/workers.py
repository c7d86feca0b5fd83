"""The drop-in's worker processes: what each does, and how a pass's batches are dealt to them, as PyTorch deals them."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as theirs

from feedline.errors import WorkerError, quoted
from feedline.executors.ahead import ResultThread
from feedline.executors.processes.pool import Processes
from feedline.executors.seeding import GLOBALS, seed_globals
from feedline.executors.threads import Job
from feedline.loader.sizing import REMOTE_SECONDS, TaskSizer
from feedline.loader.task import TaskResult
from feedline.torch.drop_in.fetching import Fetching, install
from feedline.torch.drop_in.order import Order, global_generators, states


class Ended:
    """Stands for the batch after the last of a worker's IterableDataset."""


@dataclass
class Failed:
    """Stands for a batch that raised. As with torch, the next one can still be asked for."""

    error: Exception


class Worker:
    """Each process has its own copy."""

    def __init__(self, fetching: Fetching, init_fn: Callable[[int], None] | None, count: int) -> None:
        self._fetching, self._init_fn, self._count = fetching, init_fn, count
        self._make: Callable[[Any], Any] | None = None
        self._failed: Failed | None = None
        self._groups: Iterator[Any] = iter(())
        self._ours: list[str] = []  # the global generators that worker_init_fn has left alone
        self._seed = self._turn = 0

    def begin(self, number: int, seed: int, turn: int) -> None:
        """Before each pass."""
        self._seed, self._turn, self._failed = seed, turn, None
        try:
            if self._make is None:
                self._set_up(number)
            if self._fetching.iterable:
                if turn:  # or a resumed pass would depend on those before it
                    seed_globals(self._seed, turn, number)
                self._groups = self._fetching.groups()
        except Exception as error:
            self._failed = Failed(error)

    def run(self, items: list[tuple[int, Any]]) -> TaskResult:
        """A batch for each pair of a step and its indices."""
        started = perf_counter()
        batches = [self._failed or self._batch(step, indices) for step, indices in items]
        return TaskResult(batches, clock={"read": perf_counter() - started})

    def _batch(self, step: int, indices: Any) -> Any:
        assert self._make is not None
        try:
            if not self._fetching.iterable:
                seed_globals(self._seed, self._turn, step, which=self._ours)
                return self._make(indices)
            group = next(self._groups, Ended)
            return Ended if group is Ended else self._make(group)
        except Exception as error:
            return Failed(error)

    def _set_up(self, number: int) -> None:
        """With the seeds that torch gives its workers."""
        seed = self._seed + number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(np.random.SeedSequence([number, self._seed & 0xFFFFFFFF, self._seed >> 32, 0]).generate_state(4))
        info = {"id": number, "num_workers": self._count, "seed": seed, "dataset": self._fetching.dataset}
        theirs._worker_info = theirs.WorkerInfo(**info)
        install()
        self._ours = list(GLOBALS)
        if self._init_fn is not None:
            before = states(global_generators())
            self._init_fn(number)
            self._ours = [name for name, state in states(global_generators()).items() if state == before[name]]
        self._make = self._fetching.maker()


Item = tuple[int, Any]  # a step, and its indices


class WorkerPool:
    """With `persistent_workers` it serves many passes."""

    def __init__(self, loader: Any, fetching: Fetching, pin: Callable[[Any], Any] | None) -> None:
        self.count: int = loader.num_workers
        self._worker = Worker(fetching, loader.worker_init_fn, self.count)
        self._processes = Processes(self.count, [self._worker], loader.multiprocessing_context)
        self._relay = None if pin is None else ResultThread(partial(_pinned, pin))

    @property
    def closed(self) -> bool:
        return self._processes.closed

    def begin(self, seed: int, turn: int) -> None:
        for number in range(self.count):
            self._processes.submit(partial(self._worker.begin, number, seed, turn), "the start of a pass", number)

    def submit(self, number: int, items: list[Item]) -> Job[TaskResult]:
        job = self._processes.submit(partial(self._worker.run, items), _About(items), number)
        return job if self._relay is None else self._relay.after(job)

    def close(self) -> None:
        self._processes.close()
        if self._relay is not None:
            self._relay.close()


@dataclass
class _About:
    items: list[Item]

    def __str__(self) -> str:
        step, indices = self.items[0]
        if indices is None:
            return f"about batch {step} of the IterableDataset"
        others = f" and {len(self.items) - 1} later batches" if len(self.items) > 1 else ""
        return f"the rows {quoted(indices, 200)}{others}"


def _pinned(pin: Callable[[Any], Any], outcome: TaskResult) -> TaskResult:
    outcome.batches = [b if b is Ended or isinstance(b, Failed) else pin(b) for b in outcome.batches]
    return outcome


@dataclass(eq=False)
class _Lane:
    """One worker's batches, from the youngest to the oldest."""

    number: int
    unsent: list[Item] = field(default_factory=list)
    jobs: deque[Job[TaskResult]] = field(default_factory=deque)
    ready: deque[Any] = field(default_factory=deque)


class RoundRobin:
    """The sampler is drawn `prefetch_factor` batches a worker ahead, and further only where `Order.unseen` allows."""

    def __init__(self, loader: Any, team: WorkerPool, order: Order, iterable: bool) -> None:
        self._team, self._order, self._iterable = team, order, iterable
        self._pace = TaskSizer(loader.prefetch_factor, 4, REMOTE_SECONDS)  # anew, so that the first batch comes soon
        self._timeout: float = loader.timeout
        self._window: int = loader.prefetch_factor * team.count
        self._unseen = order.unseen
        self._lanes = deque(_Lane(number) for number in range(team.count))  # those not ended, the next one first
        self._due: deque[tuple[_Lane, Any]] = deque()
        self._drawn = 0 if iterable else order.step
        self._unwanted = order.step - self._drawn  # the way to a step of an IterableDataset leads through all before
        self._lanes.rotate(-self._drawn)
        self._drained = False
        team.begin(order.seed, order.turn)
        self._draw()

    def next(self) -> tuple[Any, Any]:
        """The next batch, or `Failed`, and its indices."""
        while self._due:
            lane, indices = self._due[0]
            if not lane.ready:
                self._receive(lane)
            self._due.popleft()
            batch = lane.ready.popleft()
            if batch is Ended:
                self._lanes = deque(other for other in self._lanes if other is not lane)
            self._draw()
            if batch is not Ended:
                if not self._unwanted:
                    return batch, indices
                self._unwanted -= 1
        if self._unwanted:
            raise self._order.ended_early()
        raise StopIteration

    def _draw(self) -> None:
        size = self._pace.batches
        while self._lanes and not self._drained:
            if len(self._due) >= self._window * (size if self._drawn < self._unseen else 1):
                break
            try:
                indices = self._order.next()
            except StopIteration:
                self._drained = True
                break
            lane = self._lanes[0]
            self._lanes.rotate(-1)
            self._due.append((lane, indices))
            lane.unsent.append((self._drawn, None if self._iterable else indices))
            self._drawn += 1
            if len(lane.unsent) >= size or not self._unseen:
                self._send(lane)
        if self._drawn >= self._unseen:
            for lane in self._lanes:
                self._send(lane)

    def _send(self, lane: _Lane) -> None:
        if lane.unsent:
            items, lane.unsent = lane.unsent, []
            lane.jobs.append(self._team.submit(lane.number, items))

    def _receive(self, lane: _Lane) -> None:
        if not lane.jobs:
            self._send(lane)
        job = lane.jobs[0]
        if self._timeout and not job.wait(self._timeout):
            raise WorkerError(f"DataLoader timed out after {self._timeout} seconds, waiting for worker {lane.number}.")
        try:
            outcome = job.result()
        except Exception:
            self._team.close()  # a whole task is lost, so the pass cannot go on
            raise
        lane.jobs.popleft()
        outcome.nbytes = job.nbytes
        self._pace.learn(outcome)
        lane.ready.extend(outcome.batches)
