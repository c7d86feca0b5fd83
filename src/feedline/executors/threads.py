"""Running calls on threads, or in the caller's own.

Ctrl-C can raise in the main thread between any two calls. So that thread uses only locks and queues that are written
in C, whose operations happen whole or not at all; `threading.Condition` and `Event` can be left locked.
"""

import _thread
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

from feedline.errors import WorkerError

T = TypeVar("T")

JOIN_SECONDS = 5.0  # how long to wait for a thread that is stuck in a user's code; as a daemon, it cannot block exit
POLL_SECONDS = 0.5  # on Windows only a wait with a time limit lets Ctrl-C in


def refuse_fork(owner: int | None) -> None:
    """Raise unless this is the process `owner`. A fork copies neither threads nor workers, so a wait would not end."""
    if os.getpid() != owner:
        raise WorkerError(
            f"this iterator was begun in process {owner}, and cannot go on in a fork of it. Begin a new one in the "
            "forked process, with iter() or a for loop."
        )


class Job(Generic[T]):
    """A call that some thread will make. A `concurrent.futures.Future` would cost as much as a small task."""

    __slots__ = ("_call", "_done", "_error", "_owner", "_running", "_value", "nbytes")

    def __init__(self, call: Callable[[], T] | None = None) -> None:
        self.nbytes = 0
        self._call = call
        self._owner = os.getpid()
        self._done = False
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            value = call()
        except BaseException as error:
            self.set_result(None, error)
        else:
            self.set_result(value, None)

    def set_result(self, value: Any, error: BaseException | None) -> Self:
        """Used instead of `run` when the call was made elsewhere, as in another process."""
        self._value: T = value
        self._error = error
        self._done = True
        self._running.release()
        return self

    def wait(self, seconds: float) -> bool:
        if not self._done:
            refuse_fork(self._owner)
            if self._running.acquire(timeout=seconds):
                self._running.release()
        return self._done

    def result(self) -> T:
        while not self.wait(POLL_SECONDS):
            pass
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Makes calls on up to `threads` threads, started as needed. With none, `submit` makes the call itself."""

    def __init__(self, threads: int) -> None:
        self.size = threads
        self._reset()

    def submit(self, call: Callable[[], T], label: object = None) -> Job[T]:
        job = Job(call)
        if not self.size:
            job.run()
            return job
        if self._owner != job._owner:  # after a fork, which has left the threads behind
            self._reset()
        self._jobs.put(job)
        if len(self._threads) < self.size:
            start_thread(self._threads, "feedline-worker", _serve, self._jobs, weakref.ref(self, self._jobs.put))
        return job

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for those that have."""
        with suppress(Empty):
            while True:
                self._jobs.get_nowait()
        self._jobs.put(None)
        threads = self._threads
        self._reset()
        for thread in threads:
            join_thread(thread)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._owner = os.getpid()


def once(call: Callable[[], T]) -> Callable[[], T]:
    """A function that gives what `call` first gave. Threads that ask meanwhile wait, and a failure is not kept."""
    results: list[T] = []
    lock = threading.Lock()

    def result() -> T:
        with lock:
            if not results:
                results.append(call())
            return results[0]

    return result


def start_thread(threads: list[threading.Thread], name: str, target: Callable[..., None], *args: Any) -> None:
    """Start a daemon thread, having first added it to `threads`, so that its owner knows it even after Ctrl-C."""
    thread = threading.Thread(target=target, args=args, name=name, daemon=True)
    threads.append(thread)
    # Thread.start waits on an Event, so it is called from a short-lived thread, which Ctrl-C never reaches.
    # It runs in the caller's context, since a free-threaded Python keeps the warning filters there.
    starting = Job(partial(copy_context().run, thread.start))
    _thread.start_new_thread(starting.run, ())
    starting.result()


def join_thread(thread: threading.Thread, seconds: float = JOIN_SECONDS) -> None:
    # The garbage collector may close a loader from one of that loader's own threads.
    if thread.is_alive() and thread.ident != threading.get_ident():
        thread.join(seconds)


def _serve(jobs: SimpleQueue[Any], pool: "weakref.ref[Pool]") -> None:
    """Until anything but a job comes. If the pool is collected without having been closed, that is `pool` itself."""
    while isinstance(job := jobs.get(), Job):
        job.run()
        del job  # so that its result is freed as soon as the user drops it
    jobs.put(None)  # for the next thread
