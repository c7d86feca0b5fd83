"""Work that runs a bounded way ahead of its consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

from feedline.executors.executor import Pending
from feedline.executors.threads import Job, Pool, join_thread, start_thread

T = TypeVar("T")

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
    owner = getattr(_this_thread, "owner", None)
    if owner is not None and owner._stopped:
        raise GeneratorExit


class Background(Generic[T]):
    """Reads up to `depth()` items ahead on a thread of its own, which also closes `items` in the end."""

    def __init__(self, items: Generator[T, None, None], depth: Callable[[], int]) -> None:
        self._waiting: deque[T] = deque()
        self._changed = threading.Condition()
        self._stopped = self._ended = False
        self._error: BaseException | None = None
        self._thread = start_thread(lambda: self._read(items, depth), "feedline-reader")

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            while not self._waiting and not self._ended:
                self._changed.wait(0.5)
            if self._waiting:
                self._changed.notify_all()
                return self._waiting.popleft()
        error, self._error = self._error, None
        raise StopIteration if error is None else error

    def stop(self) -> None:
        """Ask the thread to end, without waiting for it."""
        with self._changed:
            self._stopped = True
            self._waiting.clear()
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        join_thread(self._thread)

    def _read(self, items: Generator[T, None, None], depth: Callable[[], int]) -> None:
        _this_thread.owner = self
        try:
            try:
                for item in items:
                    with self._changed:
                        self._waiting.append(item)
                        del item
                        self._changed.notify_all()
                        while len(self._waiting) >= max(1, depth()) and not self._stopped:
                            self._changed.wait()
                        if self._stopped:
                            break
            finally:
                items.close()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()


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
