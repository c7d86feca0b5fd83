"""What every executor does, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from feedline.executors.threads import Pool

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

KINDS = ("threads", "processes", "ray")


class Pending(Protocol[T_co]):
    nbytes: int  # what the result took on its way here, if it travelled

    def result(self) -> T_co:
        """Wait for the call, and give its value or raise its exception. Any thread may ask."""


class Executor(Protocol):
    """Makes calls. The caller keeps them in order, and bounds how many are in flight."""

    def submit(self, call: Callable[[], T], about: object = None) -> Pending[T]:
        """`str(about)` names the call's rows, should its worker die."""

    def close(self) -> None:
        """Drop the calls that are not done, and leave nothing running."""


@dataclass(frozen=True)
class Workers:
    """`count` workers of one kind. With none, the calling thread does the work."""

    count: int
    kind: str = "threads"

    @classmethod
    def fitting(cls, count: int, user_code: bool) -> "Workers":
        """Built-in work releases the GIL, and a user's Python does not."""
        return cls(count, "processes" if user_code else "threads")

    @property
    def remote(self) -> bool:
        """Whether calls and their results are pickled."""
        return self.count > 0 and self.kind != "threads"

    def start(self, resident: Sequence[object] = ()) -> Executor:
        """A remote worker gets the `resident` objects once. In a call, each then travels as a number."""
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
