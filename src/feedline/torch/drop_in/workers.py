"""The drop-in's worker processes: what each does, and how a pass's batches are dealt to them, as PyTorch deals them."""

import random
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from feedline.data.datasets.adapters import has_own_state
from feedline.errors import StateError, WorkerError, quoted
from feedline.executors.ahead import ResultThread
from feedline.executors.processes.pool import Processes
from feedline.executors.seeding import GLOBALS, drawn_since, global_states, seed_globals
from feedline.executors.threads import Job
from feedline.loader.sizing import REMOTE_SECONDS, TaskSizer
from feedline.loader.task import TaskResult
from feedline.torch.drop_in.fetching import Fetcher, install_collate_rules
from feedline.torch.drop_in.generators import global_generators
from feedline.torch.drop_in.order import Order
from feedline.torch.drop_in.reader import BEFORE, DURING, OPEN, Mark, Reader, load_holder, mark_of
from feedline.torch.drop_in.shares import Item, Resumed


class Ended:
    """Stands for the batch after the last of a worker's IterableDataset."""


@dataclass
class Failed:
    """Stands for a batch that raised. As with torch, the next one can still be asked for."""

    error: Exception


@dataclass
class MarkedResult(TaskResult):
    """With the dataset's mark after each batch, or None where none was taken. It is empty if no mark can be."""

    marks: list[Mark | None] = field(default_factory=list)


class WorkerState:
    """What a worker process runs, and remembers between calls. Each process has its own copy."""

    def __init__(self, fetcher: Fetcher, init_fn: Callable[[int], None] | None, count: int, every: int | None) -> None:
        self._fetcher, self._init_fn, self._count = fetcher, init_fn, count
        self._every = every and max(1, every // count)  # of this worker's own batches
        self._iterable, self._stateful = fetcher.iterable, has_own_state(fetcher.dataset)
        self._make: Callable[[Any], Any] | None = None
        self._failed: Failed | None = None
        self._reader: Reader | None = None
        self._reseeded: list[str] = []  # the global generators that worker_init_fn has left alone
        self._seed = self._turn = self._batches = 0

    def begin(self, number: int, seed: int, turn: int, resumed: Resumed | None) -> Mark | Failed | None:
        """Called before each pass. It gives the dataset's mark at its start."""
        self._seed, self._turn, self._failed, self._batches = seed, turn, None, 0
        try:
            if self._make is None:
                self._set_up(number)
            return self._begin_reading(number, resumed) if self._iterable else self._begin_fetching(resumed)
        except Exception as error:
            self._failed = Failed(error)
            return self._failed

    def run(self, items: list[Item]) -> MarkedResult:
        """A batch for each pair of a step and its indices."""
        started = perf_counter()
        result = MarkedResult()
        batches: list[Any] = []
        for step, indices in items:
            batches.append(self._failed or self._batch(self._turn, step, indices))
            if self._stateful or self._iterable or self._failed:
                result.marks.append(self._mark(batches[-1]))
        result.batches, result.clock = batches, {"read": perf_counter() - started}
        return result

    def _begin_fetching(self, resumed: Resumed | None) -> Mark | None:
        dataset = self._fetcher.dataset
        if resumed is not None:
            if resumed.share.mark is not None:
                load_holder(dataset, resumed.share.mark)
            for step, indices in resumed.share.since:
                self._batch(resumed.turn, step, indices)
            self._batches = 0 if resumed.onward else resumed.share.batches
        return mark_of(dataset, None, 0, OPEN) if self._stateful else None

    def _begin_reading(self, number: int, resumed: Resumed | None) -> Mark | None:
        fetcher = self._fetcher
        reader = self._reader = Reader(
            fetcher.dataset, fetcher.batch_size, fetcher.drop_last, global_generators(), self._reader
        )
        mark = resumed.share.mark if resumed else None
        if resumed and resumed.onward:
            if mark is not None:
                reader.load_holder(Mark(0, BEFORE, mark.states))
            resumed = mark = None
        if self._turn:  # reseed a persistent worker, or a resumed pass would differ from the original
            seed_globals(self._seed, self._turn, number)
        if mark is not None:
            reader.resume(mark)
        reader.open()
        self._batches = resumed.share.batches if resumed else 0
        for _ in range(mark.batches if mark else 0, self._batches):
            if self._batch(self._turn, 0, None) is Ended:
                raise StateError(
                    f"this state is at batch {self._batches} of worker {number}, but its dataset now ends before "
                    "that. To resume, it must yield what it did."
                )
        return reader.mark

    def _batch(self, turn: int, step: int, indices: Any) -> Any:
        assert self._make is not None
        try:
            if self._reader is None:
                seed_globals(self._seed, turn, step, which=self._reseeded)
                return self._make(indices)
            group = next(self._reader, Ended)
            return Ended if group is Ended else self._make(group)
        except Exception as error:
            return Failed(error)

    def _mark(self, batch: Any) -> Mark | None:
        """One is always taken after the first batch, since one from before it may still show the pass before."""
        self._batches += batch is not Ended
        due = batch is Ended or self._batches == 1 or (self._every and not self._batches % self._every)
        if not due or self._failed:
            return None
        if self._reader is None:
            return mark_of(self._fetcher.dataset, None, self._batches, DURING)
        return self._reader.take_mark(self._batches)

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


class WorkerPool:
    """The processes, and the thread that pins their batches. With `persistent_workers` it serves many passes."""

    def __init__(self, loader: Any, fetcher: Fetcher, pin: Callable[[Any], Any] | None) -> None:
        self.count: int = loader.num_workers
        self._worker = WorkerState(fetcher, loader.worker_init_fn, self.count, loader.snapshot_every_n_steps)
        self._processes = Processes(self.count, [self._worker], loader.multiprocessing_context)
        self._pinner = None if pin is None else ResultThread(partial(_pinned, pin))

    @property
    def closed(self) -> bool:
        return self._processes.closed

    def begin(self, seed: int, turn: int, resumed: list[Resumed]) -> list[Job[Mark | Failed | None]]:
        calls = (partial(self._worker.begin, n, seed, turn, resumed[n] if resumed else None) for n in range(self.count))
        return [self._processes.submit(call, "the start of a pass", number) for number, call in enumerate(calls)]

    def submit(self, number: int, items: list[Item]) -> Job[Any]:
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
    jobs: deque[Job[MarkedResult]] = field(default_factory=deque)
    ready: deque[Any] = field(default_factory=deque)
    marks: deque[Mark | None] = field(default_factory=deque)  # one for each that is ready, if there are shares


class RoundRobin:
    """Deals batches to the workers in turn, `prefetch_factor` each ahead, or more within `Order.safe_to_draw`."""

    def __init__(self, loader: Any, pool: WorkerPool, order: Order, iterable: bool) -> None:
        self._pool, self._order, self._iterable = pool, order, iterable
        self._pace = TaskSizer(loader.prefetch_factor, 4, REMOTE_SECONDS)  # small at first, for a quick first batch
        self._timeout: float = loader.timeout
        self._window: int = loader.prefetch_factor * pool.count
        self._safe_ahead = order.safe_to_draw
        self._queues = deque(_WorkerQueue(number) for number in range(pool.count))  # in the order of their turns
        self._due: deque[tuple[_WorkerQueue, int, Any]] = deque()
        self._shares = shares = order.shares
        resumed = shares.resumed if shares else []
        self._drawn = 0 if iterable and not resumed else order.step
        self._to_discard = order.step - self._drawn  # with no state, an IterableDataset reads earlier batches again
        self._queues.rotate(-(shares.first if shares and iterable else self._drawn))
        self._sampler_ended = False
        openings = pool.begin(order.seed, order.turn, resumed)
        if not order.waits:
            self._draw()
        if shares is not None:
            # The loader keeps the shares, and must not keep this object's batches with them.
            at_end = weakref.WeakMethod(self._at_end)
            shares.run_out = lambda: (method := at_end()) is not None and method()
            shares.opening = partial(_opening, openings)
            if has_own_state(loader.dataset):  # wait, so that the first marks outlive an iterator that is dropped
                for number, job in enumerate(openings):
                    if isinstance(opening := self._result(job, number), Failed):
                        raise opening.error

    def next(self) -> tuple[Any, Any]:
        """The next batch, or `Failed`, and its indices."""
        if not self._due:
            self._draw()
        while self._advance():
            batch, indices = self._take()
            if self._shares is not None and type(batch) is not Failed:
                self._shares.commit()
            if not self._to_discard:
                return batch, indices
            self._to_discard -= 1
        if self._to_discard:
            raise self._order.ended_early()
        raise StopIteration

    def _at_end(self) -> bool:
        return not self._pool.closed and not self._advance()

    def _advance(self) -> bool:
        """Wait for the next batch, and pass over workers that have ended. False if there is none."""
        while self._due:
            queue = self._due[0][0]
            if not queue.ready:
                self._receive(queue)
            if queue.ready[0] is not Ended:
                return True
            self._queues = deque(other for other in self._queues if other is not queue)
            self._take()
        if self._shares is not None:
            self._shares.commit()
        return False

    def _take(self) -> tuple[Any, Any]:
        queue, step, indices = self._due.popleft()
        batch = queue.ready.popleft()
        if self._shares is not None:
            self._shares.note(queue.number, None if batch is Ended else (step, indices), queue.marks.popleft())
        self._draw()
        return batch, indices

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
            self._due.append((queue, self._drawn, indices))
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
        result = self._result(job, queue.number)
        queue.jobs.popleft()
        result.nbytes = job.nbytes
        self._pace.learn(result)
        queue.ready.extend(result.batches)
        queue.marks.extend(result.marks)

    def _result(self, job: Job[Any], number: int) -> Any:
        if self._timeout and not job.wait(self._timeout):
            raise WorkerError(f"DataLoader timed out after {self._timeout} seconds, waiting for worker {number}.")
        try:
            return job.result()
        except Exception:
            self._pool.close()  # a whole task is lost, so the pass cannot go on
            raise


def _opening(jobs: list[Job[Mark | Failed | None]], number: int) -> Mark | None:
    """None also for a worker that ended before it began. It has given no batch, so a new one takes its place."""
    with suppress(Exception):
        return mark if isinstance(mark := jobs[number].result(), Mark) else None
    return None
