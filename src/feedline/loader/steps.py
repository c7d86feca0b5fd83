"""Going over a pass's steps without preparing them, and preparing one step outside any pass. Any planner will do."""

from contextlib import closing
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.data.history import History
from feedline.data.origins import Origin
from feedline.data.source import Source
from feedline.errors import DataError
from feedline.executors.executor import Workers
from feedline.loader.output import OutputStages
from feedline.loader.passes import EpochTracker
from feedline.loader.planners.planner import Planner, Tasks
from feedline.loader.prefetch import Delivery, Prefetcher, TaskRunner
from feedline.loader.sizing import MOST_BATCHES, TaskSizer
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.task import BatchBuilder, PlannedTask, Task
from feedline.plan.batching import Shard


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


def known_start(
    planner: Planner, passes: EpochTracker, steps: int | None, history: History | None, epoch: int, step: int
) -> Position | None:
    """A position in that epoch, from which the step is reached. None if only the epoch's start will do."""
    now, known = passes.position, passes.latest_up_to(epoch, step)
    if history is not None and [epoch, step] < history.step:
        raise ValueError(
            "the mix was changed at step {1} of epoch {0}. For an earlier step, ask a loader that is built as it was "
            "then.".format(*history.step)
        )
    if history is not None and known is None and planner.per_rank:
        raise ValueError(
            f"the mix was changed, and this loader knows its rows only from step {passes.earliest.step} of epoch "
            f"{passes.earliest.epoch} on. For an earlier step, load a state from before it."
        )
    if history is not None and steps is not None and epoch > now.epoch:
        return now._replace(epoch=epoch, step=now.step - (epoch - now.epoch) * steps)  # the passes run on
    return known if known is not None and known.epoch == epoch else None


def indices_of(task: Task, builder: BatchBuilder) -> Array:
    """The rows of a Dataset that are in the task's one batch."""
    if np.any(task.request.epochs) and task.dataset._redrawn():
        raise ValueError(
            "a mix with a length has other rows in each epoch, and an index gives only the first epoch's. Use "
            "loader.origins(step, epoch), which tells each row's source and record."
        )
    rows = task.request.indices
    return rows[builder.filled(len(rows))]


def origins_of(task: Task, builder: BatchBuilder) -> list[list[Origin]]:
    """Those of each row in the task's one batch."""
    origins = task.dataset._origins(builder.sound(task)).listed()
    return [origins[row] for row in builder.filled(len(origins)).tolist()] if origins else []


def prepared(task: Task, source: Source, builder: BatchBuilder, workers: Workers, output: OutputStages) -> Any:
    """The one batch of a task, as a pass on these workers would hand it out."""
    skipped: list[DataError] = []

    def tasks() -> Tasks:
        yield PlannedTask(task, np.zeros(1, np.int64))
        return []

    # A worker process seeds the global generators for each batch, which must not be done to this one's.
    own = Workers(1, "processes") if workers.remote else Workers(0)
    runner = TaskRunner(own, source, builder, task.key, output.ahead, False)
    delivery = Delivery(output.convert, skipped.extend, False)
    prefetcher = Prefetcher(Position(), tasks(), runner, TaskSizer(0, 1), False, delivery)
    with closing(prefetcher):
        for batch in prefetcher.batches(None, Stats()):
            return batch
    raise DataError(f"this step has no batch, since all its records are bad and were skipped. The first: {skipped[0]}")
