"""What the planners of Datasets and of Streams both give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.loader.task import Task


@dataclass(frozen=True, eq=False)
class Planned:
    """A task, and where its steps leave the loader."""

    task: Task
    ends: Array  # the count of rows consumed after each step
    block: Callable[[int], dict[str, Any] | None] = lambda row: None  # for the Position at such a count
    last: bool = False  # its last step ends the epoch
    skipped: list[DataError] = field(default_factory=list)  # found while planning it
    seconds: float = 0.0
