"""Tasks for `shard_by="files"`. A rank reads only its share: of each whole epoch, or with `steps` of lap after lap."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.batches import Padding, uneven_names
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.blaming import Skip
from feedline.data.dataset import Dataset
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.shares import remixing
from feedline.data.shares.building import Builder, records_of
from feedline.data.shares.cursor import Reading, Share, ShareCursor, State, Taken, Window, picked
from feedline.data.shares.epochs import EpochCursor
from feedline.data.shares.records import Records
from feedline.data.stream import Run, Stream
from feedline.data.streams.chunks import converts_anywhere
from feedline.errors import DataError, StateError, warn
from feedline.executors.executor import Workers
from feedline.executors.threads import Pool
from feedline.loader import own_states
from feedline.loader.lengths import RowLengths
from feedline.loader.planners.buckets import Buckets, bucketed
from feedline.loader.planners.planner import Planner, Submit, Tasks
from feedline.loader.planners.stream import WindowSize, task_at
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.task import PlannedTask, Task, warn_of_unpadded
from feedline.plan import schedule as schedules
from feedline.plan.batching import Batching, Shard
from feedline.plan.permutation import derive, permutation
from feedline.plan.runs import LANES, Windowing, rank_run

FEW_PIECES = 4  # for each rank


@dataclass(frozen=True)
class FilesPlanner(Planner):
    stream: Stream
    batching: Batching
    shuffle_buffer: int
    row_lengths: RowLengths | None
    skip: bool
    padding: Padding

    by_files = True

    @property
    def source(self) -> Stream:
        return self.stream

    @abstractmethod
    def steps(self, shard: Shard) -> int: ...

    @abstractmethod
    def _tasks(self, position: Position, shard: Shard, sizer: TaskSizer, reading: Reading) -> Tasks: ...

    def order(self) -> dict[str, Any]:
        return {
            "shard_by": "files",
            **({} if self.row_lengths is None else self.row_lengths.settings()),
            "shuffle_buffer": None if self._plain else self.shuffle_buffer,
        }

    def key(self, batching: Batching, epoch: int, shard: Shard) -> int:
        return derive(batching.key(epoch), shard.rank)

    def task_at(self, start: Position, step: int, shard: Shard) -> Task:
        return task_at(partial(self.tasks, start, shard), start.step, step, self.steps(shard))

    def tasks(
        self,
        position: Position,
        shard: Shard,
        sizer: TaskSizer,
        workers: Workers | None = None,
        submit: Submit | None = None,
    ) -> Tasks:
        skipped: list[DataError] = []
        size = WindowSize(self.shuffle_buffer)
        reading = replace(self._reading(skipped.append), expect=partial(size.add, filtered=True))
        if workers is not None and submit is not None and workers.count:
            reading = replace(reading, workers=workers, submit=submit, pool=Pool(LANES))
        with closing(reading.pool), closing(self._tasks(position, shard, sizer, reading)) as tasks:
            started = perf_counter()
            for number, planned in enumerate(tasks):
                if not number:
                    warn_of_unpadded(planned.task.dataset, self.padding)
                found, skipped[:] = skipped.copy(), []
                yield replace(planned, skipped=found, seconds=perf_counter() - started)
                started = perf_counter()
        return skipped

    def _reading(self, skip: Skip = lambda error: None) -> Reading:
        return Reading(skip=skip if self.skip else None, uneven=uneven_names(self.padding))

    @property
    def _plain(self) -> bool:
        return not self.batching.shuffle and self.row_lengths is None

    @property
    def _run(self) -> Run:
        return Run(self.batching.seed, shuffle=self.batching.shuffle)

    @cached_property
    def _warned(self) -> set[int]:
        return set()

    def _warn_of_few_pieces(self, sources: Sequence[Records], world: int) -> None:
        fewest = min((len(records.sizes) for records in sources if records.has_files), default=None)
        if fewest is not None and world > 1 and fewest < FEW_PIECES * world and world not in self._warned:
            self._warned.add(world)
            warn(
                f"these files have only {fewest:,} piece{'' if fewest == 1 else 's'} that can be read alone, for "
                f"{world:,} ranks. Every row still comes once, but ranks that share a piece each read it, and rows mix "
                f"less. Write more files: feedline convert SOURCE OUTPUT --shards {LANES * world}"
            )


@contextmanager
def _closed_after(cursor: ShareCursor, reading: Reading) -> Iterator[None]:
    try:
        yield
    finally:
        reading.stop()
        cursor.close()


def _in_tasks(taken: Taken, sizes: Array) -> Iterator[tuple[int, int, Dataset]]:
    """Runs of batches, with their rows. A batch's types must not depend on which others share its task."""
    rows = taken.rows(0, taken.size)
    if len(sizes) == 1 or not converts_anywhere(rows):
        yield 0, len(sizes), rows
        return
    cuts = offsets_of(sizes).tolist()
    for number in range(len(sizes)):
        yield number, number + 1, taken.rows(cuts[number], cuts[number + 1])


class EpochPlanner(FilesPlanner):
    """A position's block lists the epoch's counts of ranks, each with the row at which it began."""

    @cached_property
    def _records(self) -> Records:
        return records_of(self.stream, self._run, counted=True)

    def steps(self, shard: Shard) -> int:
        return self._schedule(0, shard).steps

    def start(self, epoch: int, shard: Shard) -> Position:
        return Position(epoch)

    def restored(self, positions: Sequence[Position], shard: Callable[[], Shard]) -> Position:
        if any(position != positions[0] for position in positions):
            raise StateError("these states are from different steps. Give one of them: every rank's is the same.")
        return positions[0]

    def _schedule(self, row: int, shard: Shard) -> schedules.Schedule:
        assert self._records.counts is not None
        assert self.batching.batch_size is not None
        size = int(self._records.counts.sum())
        return schedules.fixed(row, size, self.batching.batch_size, shard.world, self.batching.tail)

    def _tasks(self, position: Position, shard: Shard, sizer: TaskSizer, reading: Reading) -> Tasks:
        records, how = self._records, self.batching
        assert records.counts is not None
        self._warn_of_few_pieces([records], shard.world)
        worlds = [world for world in (position.block or {}).get("worlds", ()) if world[1] < position.row]
        if not worlds or worlds[-1][0] != shard.world:
            worlds.append([shard.world, position.row])
        windowing = Windowing(records.stride if self._plain else 2 * self.shuffle_buffer, how.shuffle, self._plain)
        epoch_key = derive(how.seed, position.epoch)
        run, row = rank_run(records.counts, epoch_key, windowing, worlds, shard.rank, position.row)
        cursor = EpochCursor(records, reading, position.epoch, run.portions(row), partial(self._arranged, reading))
        schedule, key, done = self._schedule(position.row, shard), self.key(how, position.epoch, shard), 0
        with _closed_after(cursor, reading):
            while done < schedule.steps:
                share = schedule.share(shard, done, min(sizer.batches, schedule.steps - done))
                taken = cursor.take(int(share.real.sum()))
                if not share.real[-1]:  # only ever in an epoch's last step
                    taken = Taken.joined([taken, Taken(1, lambda start, stop: cursor.any_row(), taken.after)])
                cuts = offsets_of(share.sizes)
                for first, stop, rows in _in_tasks(taken, share.sizes):
                    own, positions = slice(first, stop), share.positions[cuts[first] : cuts[stop]]
                    task = Task(rows, Request(np.arange(len(rows))), share.sizes[own], share.real[own], positions, key)
                    done += stop - first
                    yield PlannedTask(task, share.ends[own], lambda row: {"worlds": worlds}, done == schedule.steps)
        return []

    def _arranged(self, reading: Reading, window: Window, key: int, start: int) -> Window:
        rows, order, _ = window
        order = order[permutation(len(order), key)] if self.batching.shuffle else order
        if self.row_lengths is None:
            return Window(rows, order)
        return bucketed(picked(rows, order), self.row_lengths, reading, key, start)


class _Built(NamedTuple):
    share: Share
    sources: list[Records]


class LapPlanner(FilesPlanner):
    """A position is a rank's own. It counts that rank's rows, and its block has the shard and the cursor's state."""

    per_rank = True

    @cached_property
    def _built(self) -> _Built:
        builder = Builder(2 * self.shuffle_buffer)
        share = builder.share(self.stream, self._run, endless=True)
        if self.row_lengths is not None:
            share = Buckets(share, self.row_lengths, 2 * self.shuffle_buffer)
        return _Built(share, builder.records)

    def order(self) -> dict[str, Any]:
        walked = any(getattr(node, "_length", None) for node in self.stream._walk(lambda n: isinstance(n, Stream)))
        return super().order() | ({"shuffle_buffer": self.shuffle_buffer} if walked else {})

    def steps(self, shard: Shard) -> int:
        assert self.batching.steps is not None
        return self.batching.steps

    def start(self, epoch: int, shard: Shard) -> Position:
        return self.start_after(Position(), epoch, shard)

    def start_after(self, earlier: Position, epoch: int, shard: Shard) -> Position:
        """It reads on from `earlier`, since the ranks or the mix may have changed before that."""
        block = earlier.block or {}
        between = max(0, (epoch - earlier.epoch) * self.steps(shard) - earlier.step)  # a state may be of longer passes
        batches = block.get("after_batches", 0) + between
        return Position(epoch, 0, earlier.row, block | {"after_batches": batches} if batches else earlier.block)

    def stored(self, position: Position, shard: Shard, gather: own_states.Gather) -> Position:
        gather.require(shard)
        row, state = self._place(position, shard, self._reading())
        return own_states.stored(position._replace(row=row), state, shard, gather)

    def restored(self, positions: Sequence[Position], shard: Callable[[], Shard]) -> Position:
        return self._continued(own_states.restored(positions, shard()), shard())

    def remixed(self, positions: Sequence[Position], shard: Shard) -> tuple[Position, bool]:
        """As `restored`, from states whose mix was another. Also tells whether any open window was left out."""
        restored = own_states.restored(positions, shard)
        changed, lost = zip(*(remixing.remixed(self._built.share, state) for state in restored.states), strict=True)
        return self._continued(restored._replace(states=list(changed)), shard), any(lost)

    def given(self, position: Position, shard: Shard) -> list[int]:
        """Each source's rows that the outermost mix has given to this rank."""
        return remixing.given(self._built.share, self._place(position, shard, self._reading())[1])

    def _continued(self, restored: own_states.Restored, shard: Shard) -> Position:
        position, states, other_ranks = restored
        state = self._built.share.dealt(states, shard) if other_ranks else states[0]
        return position._replace(block=_block(shard, state))

    def _place(self, position: Position, shard: Shard, reading: Reading) -> tuple[int, State]:
        """The rank's count of rows, and its cursor's state."""
        share, block = self._built.share, position.block or {}
        if block.get("shard", list(shard)) != list(shard):
            raise StateError(
                "this loader is a copy of that of rank {} of {}, which had begun its share. Build a loader on each "
                "rank, and give it the states of all.".format(*block["shard"])
            )
        row, state = position.row, block["cursor"] if "cursor" in block else share.start(shard)
        if not (batches := block.get("after_batches", 0)):
            return row, state
        with closing(share.open(reading, state, False)) as cursor:
            while batches:
                taken, sizes = self._take(cursor, min(batches, 64))
                row, batches = row + taken.size, batches - len(sizes)
            return row, cursor.state

    def _take(self, cursor: ShareCursor, batches: int) -> tuple[Taken, Array]:
        """Up to that many batches, and their sizes. More than one only from the window that is open."""
        size = self.batching.fixed_size
        taken = cursor.read(batches * (size or 1))
        assert taken is not None
        if size is None:
            assert taken.sizes is not None
            return taken, taken.sizes
        if lacking := -taken.size % size:
            taken = Taken.joined([taken, cursor.take(lacking)])
        return taken, np.full(taken.size // size, size)

    def _tasks(self, position: Position, shard: Shard, sizer: TaskSizer, reading: Reading) -> Tasks:
        share, sources = self._built
        self._warn_of_few_pieces(sources, shard.world)
        row, state = self._place(position, shard, reading)
        step, steps, key = position.step, self.steps(shard), self.key(self.batching, position.epoch, shard)
        with _closed_after(cursor := share.open(reading, state, True), reading):
            while True:
                step = 0 if step >= steps else step
                taken, sizes = self._take(cursor, min(sizer.batches, steps - step))
                ends = row + offsets_of(sizes)
                block = partial(_block_at, shard, taken.after, row)
                for first, stop, rows in _in_tasks(taken, sizes):
                    own, positions = sizes[first:stop], np.arange(ends[first], ends[stop])
                    task = Task(rows, Request(np.arange(len(rows))), own, own, positions, key)
                    step += stop - first
                    yield PlannedTask(task, ends[first + 1 : stop + 1], block, pauses=step == steps)
                row += taken.size


def _block(shard: Shard, state: State) -> dict[str, Any]:
    return {"shard": list(shard), "cursor": state}


def _block_at(shard: Shard, after: Callable[[int], State], first: int, row: int) -> dict[str, Any]:
    return _block(shard, after(row - first))
