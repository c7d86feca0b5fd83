"""Work that runs a bounded way ahead of its consumer."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from feedline.executors.executor import Pending
from feedline.executors.threads import POLL_SECONDS, Job, Pool, join_thread, refuse_fork, start_thread

T = TypeVar("T")

STOP_SECONDS = 0.05  # how soon a thread that waits notices that it was stopped

_this_thread = threading.local()


def ahead(items: Iterable[T], depth: Callable[[], int]) -> Generator[T, None, None]:
    """Yield `items`, always having taken `depth()` further ones already. It uses no thread."""
    source = iter(items)
    waiting: deque[T] = deque()
    while True:
        waiting.extend(islice(source, max(0, depth() + 1 - len(waiting))))
        if not waiting:
            return
        yield waiting.popleft()


def leave_if_stopped() -> None:
    """End the calling thread's work if its `Background` was closed. For loops that may yield nothing for long."""
    stopped = getattr(_this_thread, "stopped", None)
    if stopped is not None and stopped():
        raise GeneratorExit


@contextmanager
def stoppable(stopped: Callable[[], bool]) -> Iterator[None]:
    """Inside it, `leave_if_stopped` asks this function."""
    before, _this_thread.stopped = getattr(_this_thread, "stopped", None), stopped
    try:
        yield
    finally:
        _this_thread.stopped = before


def unless_stopped(stopped: Callable[[], bool], call: Callable[[], T]) -> T:
    """Make a call, as on a pool's thread, that ends at a `leave_if_stopped` once nobody wants its result."""
    with stoppable(stopped):
        return call()


def result_of(job: Pending[T]) -> T:
    """As `job.result()`, but the wait ends if the calling thread is stopped: the job may hang, or never run."""
    while isinstance(job, Job) and not job.wait(STOP_SECONDS):
        leave_if_stopped()
    return job.result()


@dataclass
class _End:
    """Follows the last item of a `Background`."""

    error: BaseException | None


class Background(Generic[T]):
    """Reads up to `depth()` items ahead on a thread of its own, which also closes `items` in the end."""

    def __init__(self, items: Generator[T, None, None], depth: Callable[[], int]) -> None:
        self._ready: SimpleQueue[T | _End] = SimpleQueue()
        self._wake: SimpleQueue[Any] = SimpleQueue()  # anything in it makes the thread look whether to go on
        self._stopped = False
        self._owner = os.getpid()
        self._threads: list[threading.Thread] = []
        # The thread holds this object only weakly, and ends when it is collected, even if it was never closed.
        this = weakref.ref(self, self._wake.put)

        def stopped() -> bool:
            return getattr(this(), "_stopped", True)

        start_thread(self._threads, "feedline-reader", _read, items, depth, self._ready, self._wake, stopped)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        while not self._stopped:
            if self._ready.empty():
                refuse_fork(self._owner)
            try:
                item = self._ready.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if isinstance(item, _End):
                self._stopped = True
                raise StopIteration if item.error is None else item.error
            if self._wake.empty():
                self._wake.put(None)
            return item
        raise StopIteration

    def stop(self) -> None:
        """Ask the thread to end, without waiting for it."""
        self._stopped = True
        self._wake.put(None)

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            join_thread(thread)
        with suppress(Empty):
            while True:
                self._ready.get_nowait()


def _read(
    items: Generator[T, None, None],
    depth: Callable[[], int],
    ready: SimpleQueue[T | _End],
    wake: SimpleQueue[Any],
    stopped: Callable[[], bool],
) -> None:
    _this_thread.stopped = stopped
    try:
        with closing(items):
            for item in items:
                ready.put(item)
                del item
                while ready.qsize() >= max(1, depth()) and not stopped():
                    wake.get()
                if stopped():
                    break
    except BaseException as error:
        ready.put(_End(error))
    else:
        ready.put(_End(None))


class ResultThread(Generic[T]):
    """Applies `convert` to each result, in order, on a thread. Close the executor first, since this waits for it."""

    def __init__(self, convert: Callable[[T], T]) -> None:
        self._convert = convert
        self._pool = Pool(1)
        self.close = self._pool.close

    def after(self, pending: Pending[T]) -> Job[T]:
        converted: Job[T] = Job()

        def convert() -> None:
            try:
                value = self._convert(pending.result())
            except Exception as error:
                converted.set_result(None, error)
            else:
                converted.nbytes = pending.nbytes
                converted.set_result(value, None)

        self._pool.submit(convert)
        return converted
