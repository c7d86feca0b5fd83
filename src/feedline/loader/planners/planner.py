"""What a loader asks of a planner, whichever way its source is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar

from feedline.data.dataset import Dataset
from feedline.data.stream import Stream
from feedline.errors import DataError
from feedline.executors.executor import Pending, Workers
from feedline.loader.own_states import Gather
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.task import PlannedTask, Task
from feedline.plan.batching import Batching, Shard

Tasks = Generator[PlannedTask, None, list[DataError]]  # it returns the skipped records that no task carried
Submit = Callable[[Callable[[], Any], object], Pending[Any]]


class Planner(ABC):
    """Turns a position into tasks."""

    by_files: ClassVar[bool] = False
    per_rank: ClassVar[bool] = False  # each rank has a position of its own

    @property
    @abstractmethod
    def source(self) -> Dataset | Stream: ...

    @abstractmethod
    def steps(self, shard: Shard) -> int | None:
        """Those of a whole pass, if they are known."""

    @abstractmethod
    def start(self, epoch: int, shard: Shard) -> Position: ...

    @abstractmethod
    def order(self) -> dict[str, Any]:
        """What the order depends on, besides the seed, the shuffle and the data."""

    @abstractmethod
    def task_at(self, start: Position, step: int, shard: Shard) -> Task: ...

    @abstractmethod
    def tasks(
        self,
        position: Position,
        shard: Shard,
        sizer: TaskSizer,
        workers: Workers | None = None,
        submit: Submit | None = None,
    ) -> Tasks:
        """By files, `submit` has the `workers` compute what the order depends on. Without them, this thread does."""

    def start_after(self, earlier: Position, epoch: int, shard: Shard) -> Position:
        """The start of a pass of `steps`, given the latest position that is known before it."""
        return self.start(epoch, shard)

    def key(self, batching: Batching, epoch: int, shard: Shard) -> int:
        """That of the epoch's tasks."""
        return batching.key(epoch)

    def stored(self, position: Position, shard: Shard, gather: Gather) -> Position:
        """As it goes into a state."""
        return position

    def restored(self, positions: Sequence[Position], shard: Callable[[], Shard]) -> Position:
        """From the state of one rank; by files, of one or more."""
        return positions[0]

    def unchangeable(self) -> str | None:
        """What keeps it from taking each of a mix's sources in order, so that a count tells where each stopped."""
        return None
