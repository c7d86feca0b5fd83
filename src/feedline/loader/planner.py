"""What turns a position into tasks."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, Protocol

from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.loader.pace import Pace
from feedline.loader.position import Position
from feedline.loader.task import Task
from feedline.plan.batching import Shard


@dataclass(frozen=True, eq=False)
class Planned:
    """A task, and where its steps leave the loader."""

    task: Task
    ends: Array  # the count of rows consumed after each step
    block: Callable[[int], dict[str, Any] | None] = lambda row: None  # for the Position at such a count
    last: bool = False  # its last step ends the epoch
    skipped: list[DataError] = field(default_factory=list)  # found while planning it
    seconds: float = 0.0


class Planner(Protocol):
    def steps(self, shard: Shard) -> int | None:
        """The steps in a pass, if that can be known."""

    def start(self, epoch: int, shard: Shard) -> Position:
        """Where a pass begins, if all before it ran whole."""

    def tasks(self, position: Position, shard: Shard, pace: Pace) -> Generator[Planned, None, list[DataError]]:
        """From `position` to the end of the pass, or beyond it. Returns the skipped records that no task carried."""

    def order(self) -> dict[str, Any]:
        """What the order depends on, besides the seed, the shuffle and the data."""
