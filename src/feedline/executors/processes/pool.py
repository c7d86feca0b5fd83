"""The parent's side: it starts the worker processes, deals calls to them, and collects their results."""

import multiprocessing
import os
import signal
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from feedline.errors import WorkerError
from feedline.executors import interrupts
from feedline.executors.messages import Codec
from feedline.executors.processes.channel import Channel
from feedline.executors.processes.worker import GRACE_SECONDS, SpawnPayload, serve
from feedline.executors.threads import Job, join_thread, refuse_fork, start_thread

# A worker notices its parent's death when its pipes close, so no forked process may keep the parent's ends open.
_parents_ends: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_parents_ends() -> None:
    for end in list(_parents_ends):
        with suppress(OSError):
            end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parents_ends)

_IMPORTED_IN = os.getpid()


class WorkerProcess:
    """The parent's handle on one process. `jobs` have been sent to it and not yet answered."""

    def __init__(self, context: Any, resident: Sequence[object] | SpawnPayload) -> None:
        self.jobs: deque[tuple[Job[Any], object]] = deque()
        self._lock = threading.RLock()
        self._error: WorkerError | None = None
        self._payload = resident if isinstance(resident, SpawnPayload) else None
        calls, self.calls = context.Pipe(duplex=False)
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self.results, results = Channel.pair(context)
        _parents_ends.update((self.calls, self._lifeline, self.results))
        arguments = (calls, results, lifeline, resident)
        self.process = context.Process(target=serve, args=arguments, name="feedline-worker", daemon=True)
        try:
            self.process.start()
        except BaseException:
            self._close_pipes()
            self.calls.close()
            raise
        finally:
            for end in (calls, results, lifeline):
                end.close()

    def send_payload(self) -> None:
        if self._payload is not None:
            with suppress(OSError):
                self.calls.send_bytes(self._payload.data)
            self._payload.data = b""

    def send(self, message: bytes, job: Job[Any], label: object) -> None:
        with self._lock:
            if self._error is not None:
                job.set_result(None, self._error)
                return
            self.jobs.append((job, label))
        with suppress(OSError):  # it has died, and its collector will say how
            self.calls.send_bytes(message)

    def answer(self, value: object, error: BaseException | None, nbytes: int) -> None:
        """Give the oldest job its result. There is none if `fail` came first."""
        with self._lock:
            if self.jobs:
                job, _ = self.jobs.popleft()
                job.nbytes = nbytes
                job.set_result(value, error)

    def fail(self, error: WorkerError) -> None:
        with self._lock:
            self._error = self._error or error
            while self.jobs:
                self.jobs.popleft()[0].set_result(None, error)

    def reap(self) -> int | None:
        """Wait for the process to end, or kill it. Close its pipes and shared memory, and return its exit code."""
        self.process.join(GRACE_SECONDS)
        self.process.kill()
        self.process.join()
        code: int | None = self.process.exitcode
        self._close_pipes()
        return code

    def death_error(self, code: int | None) -> WorkerError:
        if code is not None and code < 0:
            how = "was killed by " + next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        else:
            how = f"exited with status {code}"
        with self._lock:
            when = f"while it had {self.jobs[0][1]}" if self.jobs else "between two tasks"
        if how.endswith("SIGKILL"):
            advice = "That mostly means that memory ran out: use fewer workers, or smaller batches."
        elif code == 1 and self._payload is not None:
            advice = 'Workers import the main script, so its work must stand under if __name__ == "__main__".'
        else:
            advice = "To debug it in this process, use num_workers=0."
        return WorkerError(f"worker process {self.process.pid} {how} {when}. {advice}")

    def _close_pipes(self) -> None:
        self.results.close()
        self._lifeline.close()


T = TypeVar("T")

AFTER_DEATH_SECONDS = 2.0  # how long the other workers get to deliver the batches that precede a dead worker's


class Processes:
    """Makes calls in `count` processes, which start now: by `context`, or else as `multiprocessing` is set to."""

    _owner: int | None = None  # the process that has started the workers

    def __init__(self, count: int, resident: Sequence[object], context: Any = None) -> None:
        if context is None:
            method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
            inherited = method == "forkserver" and os.getpid() != _IMPORTED_IN  # a fork cannot use its parent's server
            context = multiprocessing.get_context("spawn" if inherited else method)
        forks = context.get_start_method() == "fork"
        self._codec = Codec(resident, by_value=not forks)
        self._closed = threading.Event()
        self._workers: list[WorkerProcess] = []
        self._collectors: list[threading.Thread] = []
        self._owner = os.getpid()
        try:
            with interrupts.deferred():
                for _ in range(count):
                    self._workers.append(WorkerProcess(context, resident if forks else SpawnPayload(resident)))
                # Threads start only after the last fork, since forking a process that has threads is less safe.
                for worker in self._workers:
                    arguments = (worker, self._workers, self._codec, self._closed)
                    start_thread(self._collectors, "feedline-collector", _collect, *arguments)
            for worker in self._workers:
                worker.send_payload()
        except BaseException:
            self.close()
            raise

    def submit(self, call: Callable[[], T], label: object = None, worker: int | None = None) -> Job[T]:
        """To the given worker, or to the least busy. Each makes its calls in order."""
        refuse_fork(self._owner)
        chosen = min(self._workers, key=lambda each: len(each.jobs)) if worker is None else self._workers[worker]
        job: Job[T] = Job()
        try:
            message = self._codec.dumps(call)
        except Exception as error:
            error.add_note(f"Raised as {label} were pickled for a worker process. Use plain data, or num_workers=0.")
            return job.set_result(None, error)
        try:
            chosen.send(message, job, label)
        except BaseException:
            self.close()  # Ctrl-C may have left half a message in the pipe
            raise
        return job

    @property
    def closed(self) -> bool:
        """Also in a fork of the process that started the workers, which must leave them alone."""
        return os.getpid() != self._owner or self._closed.is_set()

    def close(self) -> None:
        if self.closed:
            return
        with interrupts.deferred():
            self._closed.set()
            try:
                for worker in self._workers:
                    worker.calls.close()
                deadline = time.monotonic() + GRACE_SECONDS
                for thread in self._collectors:
                    join_thread(thread, max(0.0, deadline - time.monotonic()))
            finally:
                for worker in self._workers:
                    worker.process.kill()
                for thread in self._collectors:
                    join_thread(thread)
                for worker in self._workers[sum(thread.ident is not None for thread in self._collectors) :]:
                    worker.reap()  # it has no collector to do that
                if not any(thread.is_alive() for thread in self._collectors):
                    for worker in self._workers:
                        if worker.process.exitcode is not None:  # never known to a program that ignores SIGCHLD
                            worker.process.close()  # or its pipes stay open while any traceback refers to this pool

    def __del__(self) -> None:
        self.close()  # Ctrl-C may have come before the caller could arrange for that, or as it was calling it


def _collect(worker: WorkerProcess, workers: list[WorkerProcess], codec: Codec, closed: threading.Event) -> None:
    """Take one worker's results as they come, so that neither it nor the training loop waits for the copy."""
    try:
        while True:
            if worker.results.connection.poll(1.0):
                _deliver(worker, codec, worker.results.receive())
            elif not worker.process.is_alive():  # a child of its own may hold the pipe open
                break
    except (OSError, EOFError):
        pass
    finally:
        code = worker.reap()
        error = WorkerError("the workers were closed") if closed.is_set() else worker.death_error(code)
        worker.fail(error)
    if not closed.wait(AFTER_DEATH_SECONDS):
        for other in workers:
            other.fail(error)


def _deliver(worker: WorkerProcess, codec: Codec, parts: list[Any]) -> None:
    try:
        value, error = codec.loads(*parts)
    except Exception as unreadable:
        unreadable.add_note("Raised as the result of a worker process was unpickled.")
        value, error = None, unreadable
    worker.answer(value, error, sum(map(len, parts)))
