"""The parent's side of one worker process."""

import os
import signal
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from feedline.errors import WorkerError
from feedline.executors.processes.channel import Channel
from feedline.executors.processes.parcel import Parcel
from feedline.executors.processes.worker import GRACE, serve
from feedline.executors.threads import Job

# A worker learns of its parent's end when its pipes close, so no forked process may keep the parent's ends open.
_parents_ends: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_parents_ends() -> None:
    for end in list(_parents_ends):
        with suppress(OSError):
            end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parents_ends)


class Child:
    """`jobs` are those that it has been sent, and has not answered."""

    def __init__(self, context: Any, resident: Sequence[object] | Parcel) -> None:
        self.jobs: deque[tuple[Job[Any], object]] = deque()
        self._lock = threading.RLock()
        self._error: WorkerError | None = None
        self._parcel = resident if isinstance(resident, Parcel) else None
        self._forked = self._parcel is None
        calls, self.calls = context.Pipe(duplex=False)
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self.results, results = Channel.pair(context)
        _parents_ends.update((self.calls, self._lifeline, self.results))
        arguments = (calls, results, lifeline, resident)
        self.process = context.Process(target=serve, args=arguments, name="feedline-worker", daemon=True)
        try:
            self.process.start()
        except BaseException:
            self._hang_up()
            self.calls.close()
            raise
        finally:
            for end in (calls, results, lifeline):
                end.close()

    def send_parcel(self) -> None:
        parcel, self._parcel = self._parcel, None
        if parcel is not None:
            with suppress(OSError):
                self.calls.send_bytes(parcel.data)

    def send(self, message: bytes, job: Job[Any], about: object) -> None:
        with self._lock:
            if self._error is not None:
                job.settle(None, self._error)
                return
            self.jobs.append((job, about))
        with suppress(OSError):  # it has died, and its collector will say how
            self.calls.send_bytes(message)

    def settle(self, value: object, error: BaseException | None, nbytes: int) -> None:
        """The oldest job, unless all have failed."""
        with self._lock:
            if self.jobs:
                job, _ = self.jobs.popleft()
                job.nbytes = nbytes
                job.settle(value, error)

    def fail(self, error: WorkerError) -> None:
        with self._lock:
            self._error = self._error or error
            while self.jobs:
                self.jobs.popleft()[0].settle(None, error)

    def bury(self) -> int | None:
        """Wait for the end of a process that has hung up, free all that it held, and give its exit code."""
        self.process.join(GRACE)
        self.process.kill()
        self.process.join()
        code: int | None = self.process.exitcode
        self._hang_up()
        return code

    def death(self, code: int | None) -> WorkerError:
        if code is not None and code < 0:
            how = "was killed by " + next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        else:
            how = f"exited with status {code}"
        with self._lock:
            when = f"while it had {self.jobs[0][1]}" if self.jobs else "between two tasks"
        if how.endswith("SIGKILL"):
            advice = "That mostly means that memory ran out: use fewer workers, or smaller batches."
        elif code == 1 and not self._forked:
            advice = 'Workers import the main script, so its work must stand under if __name__ == "__main__".'
        else:
            advice = "To debug it in this process, use num_workers=0."
        return WorkerError(f"worker process {self.process.pid} {how} {when}. {advice}")

    def _hang_up(self) -> None:
        self.results.close()
        self._lifeline.close()
