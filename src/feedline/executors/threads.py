"""Running calls on threads, or in the caller's own."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

JOIN_SECONDS = 5.0  # how long to wait for a thread that is stuck in a user's code; as a daemon, it cannot block exit


class Job(Generic[T]):
    """A call that some thread will make. A `concurrent.futures.Future` would cost as much as a small task."""

    __slots__ = ("_call", "_done", "_error", "_value", "nbytes")

    def __init__(self, call: Callable[[], T] | None = None) -> None:
        self.nbytes = 0
        self._call = call
        self._error: BaseException | None = None
        self._done = threading.Lock()
        self._done.acquire()

    def run(self) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            self._value = call()
        except BaseException as error:
            self._error = error
        self._done.release()

    def set_result(self, value: Any, error: BaseException | None) -> Self:
        """Used instead of `run` when the call was made elsewhere, as in another process."""
        self._value, self._error = value, error
        self._done.release()
        return self

    def wait(self, seconds: float) -> bool:
        done = self._done.acquire(timeout=seconds)
        if done:
            self._done.release()
        return done

    def result(self) -> T:
        # On Windows only a wait with a time limit lets Ctrl-C in.
        while not self.wait(0.5):
            pass
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Makes calls on up to `threads` threads, started as needed. With none, `submit` makes the call itself."""

    def __init__(self, threads: int) -> None:
        self.size = threads
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, call: Callable[[], T], label: object = None) -> Job[T]:
        job = Job(call)
        if not self.size:
            job.run()
            return job
        self._jobs.put(job)
        if len(self._threads) < self.size:
            self._threads.append(start_thread(lambda: _serve(self._jobs), "feedline-worker"))
        return job

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for those that have."""
        with suppress(Empty):
            while True:
                self._jobs.get_nowait()
        threads, self._threads = self._threads, []
        for _ in threads:
            self._jobs.put(None)
        for thread in threads:
            join_thread(thread)


def start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def join_thread(thread: threading.Thread) -> None:
    # The garbage collector may close a loader from one of that loader's own threads.
    if thread is not threading.current_thread():
        thread.join(JOIN_SECONDS)


def _serve(jobs: SimpleQueue[Job[Any] | None]) -> None:
    while job := jobs.get():
        job.run()
        del job  # so that its result is freed as soon as the user drops it
