"""Tasks for a Dataset."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.identity import digest
from feedline.data.outline import chain_of
from feedline.data.request import Request
from feedline.errors import SourceName
from feedline.executors.executor import Workers
from feedline.loader.planners.planner import Planner, Submit, Tasks
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.task import PlannedTask, Task
from feedline.plan.batching import Shard
from feedline.plan.buckets import Lengths
from feedline.plan.epochs import Epochs
from feedline.plan.schedule import Schedule

PLANNED_ROWS, MOST_TOGETHER = 1 << 15, 16  # the rows and the tasks that share a plan, at most


@dataclass(frozen=True)
class DatasetPlanner(Planner):
    dataset: Dataset
    epochs: Epochs
    counted: dict[int, tuple[int, Counter[SourceName]]] = field(default_factory=dict)  # for `consumed`, by epoch

    @property
    def source(self) -> Dataset:
        return self.dataset

    def steps(self, shard: Shard) -> int:
        return self.epochs.steps(shard.world)

    def start(self, epoch: int, shard: Shard) -> Position:
        return Position(epoch, 0, self.epochs.start(epoch, shard.world))

    def schedule(self, position: Position, shard: Shard) -> Schedule:
        return self.epochs.schedule(position.epoch, position.step, position.row, shard.world)

    def plan(self, schedule: Schedule, epoch: int, shard: Shard, first: int, count: int) -> PlannedTask:
        share = schedule.share(shard, first, count)
        indices, epochs = self.epochs.rows(epoch, share.positions)
        salts = self.epochs.repeats(epochs, share.positions, indices) if self.dataset._traits.random else None
        request = Request(indices, self.epochs.batching.seed, epochs, salts=salts)
        task = Task(self.dataset, request, share.sizes, share.real, share.positions, self.epochs.batching.key(epoch))
        return PlannedTask(task, share.ends, last=first + count == schedule.steps)

    def task_at(self, start: Position, step: int, shard: Shard) -> Task:
        schedule = self.schedule(start, shard)
        if step >= start.step + schedule.steps:
            raise IndexError(f"there is no step {step} in an epoch of {start.step + schedule.steps}")
        return self.plan(schedule, start.epoch, shard, step - start.step, 1).task

    def tasks(
        self,
        position: Position,
        shard: Shard,
        sizer: TaskSizer,
        workers: Workers | None = None,
        submit: Submit | None = None,
    ) -> Tasks:
        schedule = self.schedule(position, shard)
        first = begin = end = last_count = together = 0
        while first < schedule.steps:
            count = min(sizer.batches, schedule.steps - first)
            if first + count > end:
                # A plan of a few rows costs as much as one of thousands. So once tasks keep their size, they share one.
                begin, end = first, min(schedule.steps, first + count * (together if count == last_count else 1))
                planned = self.plan(schedule, position.epoch, shard, begin, end - begin)
                rows = len(planned.task.positions) * count // (end - begin)
                together = max(1, min(MOST_TOGETHER, PLANNED_ROWS // rows))
            yield planned if count == end - begin else planned.part(first - begin, first - begin + count)
            first, last_count = first + count, count
        return []

    def unchangeable(self) -> str | None:
        epochs = self.epochs
        options = {
            "shuffle=True": epochs.batching.shuffle,
            "group_by": epochs.batching.grouped,
            "bucket_by": epochs.lengths is not None,
            "weights": epochs.cumulative_weights is not None,
        }
        if option := next((name for name, given in options.items() if given), None):
            return f"the loader's {option}"
        steps = [step for step in chain_of(self.dataset)[:-1] if not isinstance(step, Mapped)]
        return f"the {getattr(steps[-1], '_kind', 'pack')} after it" if steps else None

    def order(self) -> dict[str, Any]:
        lengths, weights = self.epochs.lengths, self.epochs.cumulative_weights
        return {
            "bucket_by": None if lengths is None or not len(lengths.table) else _digest(lengths),
            "group_by": None if lengths is None or lengths.groups is None else digest(lengths.groups),
            "weights": None if weights is None else digest(weights),
        }


def _digest(lengths: Lengths) -> str:
    return digest(lengths.table, *([lengths.axes] if max(lengths.axes, default=1) > 1 else []))
