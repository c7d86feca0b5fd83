"""The executor: it deals calls to its processes, and collects their results."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from feedline.errors import WorkerError
from feedline.executors.messages import Codec
from feedline.executors.processes.child import Child
from feedline.executors.processes.parcel import Parcel
from feedline.executors.processes.worker import GRACE
from feedline.executors.threads import Job, finish, start

T = TypeVar("T")

MOURNING = 2.0  # seconds for the other workers to finish the batches before a dead one's


class Processes:
    """Makes calls in `count` processes, which start now: by `context`, or else as `multiprocessing` is set to."""

    def __init__(self, count: int, resident: Sequence[object], context: Any = None) -> None:
        if context is None:
            method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
            context = multiprocessing.get_context(method)
        forks = context.get_start_method() == "fork"
        self._codec = Codec(resident, by_value=not forks)
        self._owner = os.getpid()
        self._closed = threading.Event()
        self._workers: list[Child] = []
        self._collectors: list[threading.Thread] = []
        try:
            for _ in range(count):
                self._workers.append(Child(context, resident if forks else Parcel(resident)))
            # Only after the last fork, which threads make less safe.
            for worker in self._workers:
                self._collectors.append(start(partial(self._collect, worker), "feedline-collector"))
                worker.send_parcel()
        except BaseException:
            self.close()
            raise

    def submit(self, call: Callable[[], T], about: object = None, worker: int | None = None) -> Job[T]:
        """To the given worker, or to the least busy. Each makes its calls in order."""
        chosen = min(self._workers, key=lambda each: len(each.jobs)) if worker is None else self._workers[worker]
        job: Job[T] = Job()
        try:
            message = self._codec.dumps(call)
        except Exception as error:
            error.add_note(f"Raised as {about} were pickled for a worker process. Use plain data, or num_workers=0.")
            job.settle(None, error)
            return job
        try:
            chosen.send(message, job, about)
        except BaseException:
            self.close()  # Ctrl-C may have left half a message in the pipe
            raise
        return job

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def close(self) -> None:
        if self._closed.is_set() or os.getpid() != self._owner:
            return
        self._closed.set()
        try:
            for worker in self._workers:
                worker.calls.close()
            deadline = time.monotonic() + GRACE
            for thread in self._collectors:
                if thread is not threading.current_thread():
                    thread.join(max(0.0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.process.kill()
            for thread in self._collectors:
                finish(thread)
            for worker in self._workers[len(self._collectors) :]:
                worker.bury()

    def _collect(self, worker: Child) -> None:
        """Takes results as they come, so that neither the worker nor the training loop waits for the copy."""
        try:
            while True:
                if worker.results.connection.poll(1.0):
                    self._settle(worker, worker.results.receive())
                elif not worker.process.is_alive():  # a child of its own may hold the pipe open
                    break
        except (OSError, EOFError):
            pass
        finally:
            code = worker.bury()
            closed = self._closed.is_set()
            error = WorkerError("the workers were closed") if closed else worker.death(code)
            worker.fail(error)
        if not self._closed.wait(MOURNING):
            for other in self._workers:
                other.fail(error)

    def _settle(self, worker: Child, parts: list[Any]) -> None:
        try:
            value, error = self._codec.loads(*parts)
        except Exception as unreadable:
            unreadable.add_note("Raised as the result of a worker process was unpickled.")
            value, error = None, unreadable
        worker.settle(value, error, sum(map(len, parts)))
