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
from torch.utils.data._utils import worker as torch_worker

from feedline.errors import WorkerError, quoted
from feedline.executors.ahead import ResultThread
from feedline.executors.processes.pool import Processes
from feedline.executors.seeding import GLOBALS, drawn_since, global_states, seed_globals
from feedline.executors.threads import Job
from feedline.loader.sizing import REMOTE_SECONDS, TaskSizer
from feedline.loader.task import TaskResult
from feedline.torch.drop_in.fetching import Fetcher, install_collate_rules
from feedline.torch.drop_in.order import Order


class Ended:
    """Stands for the batch after the last of a worker's IterableDataset."""


@dataclass
class Failed:
    """Stands for a batch that raised. As with torch, the next one can still be asked for."""

    error: Exception


class WorkerState:
    """What a worker process runs, and remembers between calls. Each process has its own copy."""

    def __init__(self, fetcher: Fetcher, init_fn: Callable[[int], None] | None, count: int) -> None:
        self._fetcher, self._init_fn, self._count = fetcher, init_fn, count
        self._make: Callable[[Any], Any] | None = None
        self._failed: Failed | None = None
        self._groups: Iterator[Any] = iter(())
        self._reseeded: list[str] = []  # the global generators that worker_init_fn has left alone
        self._seed = self._turn = 0

    def begin(self, number: int, seed: int, turn: int) -> None:
        """Called before each pass."""
        self._seed, self._turn, self._failed = seed, turn, None
        try:
            if self._make is None:
                self._set_up(number)
            if self._fetcher.iterable:
                if turn:  # reseed a persistent worker, or a resumed pass would differ from the original
                    seed_globals(self._seed, turn, number)
                self._groups = self._fetcher.groups()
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
            if not self._fetcher.iterable:
                seed_globals(self._seed, self._turn, step, which=self._reseeded)
                return self._make(indices)
            group = next(self._groups, Ended)
            return Ended if group is Ended else self._make(group)
        except Exception as error:
            return Failed(error)

    def _set_up(self, number: int) -> None:
        """Seed and initialise this process as torch does its workers."""
        seed = self._seed + number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(np.random.SeedSequence([number, self._seed & 0xFFFFFFFF, self._seed >> 32, 0]).generate_state(4))
        info = {"id": number, "num_workers": self._count, "seed": seed, "dataset": self._fetcher.dataset}
        torch_worker._worker_info = torch_worker.WorkerInfo(**info)
        install_collate_rules()
        self._reseeded = list(GLOBALS)
        if self._init_fn is not None:
            before = global_states()
            self._init_fn(number)
            self._reseeded = list(set(GLOBALS) - set(drawn_since(before)))
        self._make = self._fetcher.maker()


Item = tuple[int, Any]  # a step, and its indices


class WorkerPool:
    """The processes, and the thread that pins their batches. With `persistent_workers` it serves many passes."""

    def __init__(self, loader: Any, fetcher: Fetcher, pin: Callable[[Any], Any] | None) -> None:
        self.count: int = loader.num_workers
        self._worker = WorkerState(fetcher, loader.worker_init_fn, self.count)
        self._processes = Processes(self.count, [self._worker], loader.multiprocessing_context)
        self._pinner = None if pin is None else ResultThread(partial(_pinned, pin))

    @property
    def closed(self) -> bool:
        return self._processes.closed

    def begin(self, seed: int, turn: int) -> None:
        for number in range(self.count):
            self._processes.submit(partial(self._worker.begin, number, seed, turn), "the start of a pass", number)

    def submit(self, number: int, items: list[Item]) -> Job[TaskResult]:
        job = self._processes.submit(partial(self._worker.run, items), _Description(items), number)
        return job if self._pinner is None else self._pinner.after(job)

    def close(self) -> None:
        try:
            self._processes.close()
        finally:
            if self._pinner is not None:
                self._pinner.close()


@dataclass
class _Description:
    items: list[Item]

    def __str__(self) -> str:
        step, indices = self.items[0]
        if indices is None:
            return f"about batch {step} of the IterableDataset"
        others = f" and {len(self.items) - 1} later batches" if len(self.items) > 1 else ""
        return f"the rows {quoted(indices, 200)}{others}"


def _pinned(pin: Callable[[Any], Any], result: TaskResult) -> TaskResult:
    result.batches = [b if b is Ended or isinstance(b, Failed) else pin(b) for b in result.batches]
    return result


@dataclass(eq=False)
class _WorkerQueue:
    """One worker's batches: not yet requested, in flight, and received."""

    number: int
    unsent: list[Item] = field(default_factory=list)
    jobs: deque[Job[TaskResult]] = field(default_factory=deque)
    ready: deque[Any] = field(default_factory=deque)


class RoundRobin:
    """Deals batches to the workers in turn, `prefetch_factor` each ahead, or more within `Order.safe_to_draw`."""

    def __init__(self, loader: Any, pool: WorkerPool, order: Order, iterable: bool) -> None:
        self._pool, self._order, self._iterable = pool, order, iterable
        self._pace = TaskSizer(loader.prefetch_factor, 4, REMOTE_SECONDS)  # small at first, for a quick first batch
        self._timeout: float = loader.timeout
        self._window: int = loader.prefetch_factor * pool.count
        self._safe_ahead = order.safe_to_draw
        self._queues = deque(_WorkerQueue(number) for number in range(pool.count))  # in the order of their turns
        self._due: deque[tuple[_WorkerQueue, Any]] = deque()
        self._drawn = 0 if iterable else order.step
        self._to_discard = order.step - self._drawn  # an IterableDataset resumes by reading earlier batches again
        self._queues.rotate(-self._drawn)
        self._sampler_ended = False
        pool.begin(order.seed, order.turn)
        self._draw()

    def next(self) -> tuple[Any, Any]:
        """The next batch, or `Failed`, and its indices."""
        while self._due:
            queue, indices = self._due[0]
            if not queue.ready:
                self._receive(queue)
            self._due.popleft()
            batch = queue.ready.popleft()
            if batch is Ended:
                self._queues = deque(other for other in self._queues if other is not queue)
            self._draw()
            if batch is not Ended:
                if not self._to_discard:
                    return batch, indices
                self._to_discard -= 1
        if self._to_discard:
            raise self._order.ended_early()
        raise StopIteration

    def _draw(self) -> None:
        size = self._pace.batches
        while self._queues and not self._sampler_ended:
            if len(self._due) >= self._window * (size if self._drawn < self._safe_ahead else 1):
                break
            try:
                indices = self._order.next()
            except StopIteration:
                self._sampler_ended = True
                break
            queue = self._queues[0]
            self._queues.rotate(-1)
            self._due.append((queue, indices))
            queue.unsent.append((self._drawn, None if self._iterable else indices))
            self._drawn += 1
            if len(queue.unsent) >= size or not self._safe_ahead:
                self._send(queue)
        if self._drawn >= self._safe_ahead:
            for queue in self._queues:
                self._send(queue)

    def _send(self, queue: _WorkerQueue) -> None:
        if queue.unsent:
            items, queue.unsent = queue.unsent, []
            queue.jobs.append(self._pool.submit(queue.number, items))

    def _receive(self, queue: _WorkerQueue) -> None:
        if not queue.jobs:
            self._send(queue)
        job = queue.jobs[0]
        if self._timeout and not job.wait(self._timeout):
            raise WorkerError(f"DataLoader timed out after {self._timeout} seconds, waiting for worker {queue.number}.")
        try:
            result = job.result()
        except Exception:
            self._pool.close()  # a whole task is lost, so the pass cannot go on
            raise
        queue.jobs.popleft()
        result.nbytes = job.nbytes
        self._pace.learn(result)
        queue.ready.extend(result.batches)
