"""What every executor does, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from feedline import arguments
from feedline.executors.cores import default_threads
from feedline.executors.threads import Pool

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

KINDS = ("threads", "processes", "ray")


class Pending(Protocol[T_co]):
    nbytes: int  # the size of the pickled result, if it came from another process

    def result(self) -> T_co:
        """Wait for the call, and give its value or raise its exception. Any thread may ask."""


class Executor(Protocol):
    """Makes calls. The caller keeps them in order, and bounds how many are in flight."""

    def submit(self, call: Callable[[], T], label: object = None) -> Pending[T]:
        """`str(label)` names the call's rows in the error, should its worker die."""

    def close(self) -> None:
        """Drop the calls that are not done, and leave nothing running."""


@dataclass(frozen=True)
class Workers:
    """`count` workers of one kind. With none, the calling thread does the work."""

    count: int
    kind: str = "threads"

    @classmethod
    def fitting(cls, count: int, user_code: bool) -> "Workers":
        """Threads for built-in work, which releases the GIL, and processes for a user's Python, which does not."""
        return cls(count, "processes" if user_code else "threads")

    @classmethod
    def chosen(cls, num_workers: Any, executor: Any, user_code: bool, objects: bool) -> "Workers":
        """From a user's arguments. `objects` says that the work calls a user's own dataset object."""
        arguments.one_of("executor", executor, "auto", *KINDS)
        count = arguments.whole_or_none("num_workers", num_workers)
        if executor == "ray":
            from feedline.executors.ray import cluster

            return cls(cluster.cores() if count is None else count, executor)
        if executor not in ("auto", "threads"):
            return cls(default_threads() if count is None else count, executor)
        if count is not None:
            return cls.fitting(count, user_code and executor == "auto")
        if objects and executor == "auto":
            return cls(0)  # it may hold a connection or a handle that belongs to its thread
        return cls(1 if user_code else default_threads())

    @property
    def remote(self) -> bool:
        """Whether calls and their results are pickled."""
        return self.count > 0 and self.kind != "threads"

    def start(self, resident: Sequence[object] = ()) -> Executor:
        """Remote workers get the `resident` objects once. Calls then refer to them by their place in that list."""
        if not self.remote:
            return Pool(self.count)
        if self.kind == "ray":
            from feedline.executors.ray.tasks import RayExecutor

            return RayExecutor(self, self.count, resident)
        from feedline.executors.processes.pool import Processes

        return Processes(self.count, resident)

    def release(self) -> None:
        """End what is kept from one executor to the next: a Ray cluster that was started for them."""
        if self.kind == "ray":
            from feedline.executors.ray import cluster

            cluster.release(self)
