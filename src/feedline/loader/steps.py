"""Going over a pass's steps without preparing them, and preparing one step outside any pass. Any planner will do."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from feedline.errors import DataError
from feedline.loader.prefetch import Delivery, Prefetcher, TaskRunner, Tasks
from feedline.loader.sizing import MOST_BATCHES, TaskSizer
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.task import PlannedTask, Task
from feedline.plan.batching import Shard


class Planner(Protocol):
    def tasks(self, position: Position, shard: Shard, sizer: TaskSizer) -> Tasks: ...


def advanced(planner: Planner, position: Position, count: int, shard: Shard) -> tuple[Position, bool]:
    """The position so many steps later, but not beyond the epoch's end; and whether that is the end."""
    with closing(planner.tasks(position, shard, TaskSizer(0, 1, batches=min(count, MOST_BATCHES)))) as tasks:
        for planned in tasks:
            taken = min(count, len(planned.ends))
            row, count = int(planned.ends[taken - 1]), count - taken
            position = Position(position.epoch, position.step + taken, row, planned.block(row))
            if not count:
                return position, planned.last and taken == len(planned.ends)
    return position, True


def prepared(task: Task, runner: TaskRunner, convert: Callable[[Any], Any] | None) -> Any:
    """The one batch of a task, as a pass would hand it out."""
    skipped: list[DataError] = []

    def tasks() -> Generator[PlannedTask, None, list[DataError]]:
        yield PlannedTask(task, np.zeros(1, np.int64))
        return []

    prefetcher = Prefetcher(
        Position(), tasks(), runner, TaskSizer(0, 1), False, Delivery(convert, skipped.extend, False)
    )
    with closing(prefetcher):
        for batch in prefetcher.batches(None, Stats()):
            return batch
    raise DataError(f"this step has no batch, since all its records are bad and were skipped. The first: {skipped[0]}")
