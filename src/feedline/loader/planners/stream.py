"""Tasks for a Stream. Every rank reads the same blocks and follows the same plan, and fetches only its own rows."""

from bisect import bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import computed, joined, pieces
from feedline.errors import DataError, StateError
from feedline.executors.executor import Workers
from feedline.loader.lengths import RowLengths
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.task import PlannedTask, Task
from feedline.plan import schedule as schedules
from feedline.plan.batching import Batching, Shard, Tail
from feedline.plan.permutation import Purpose, derive, permutation
from feedline.plan.schedule import Schedule


@dataclass(frozen=True, eq=False)
class ShuffleWindow:
    """Rows that take the positions from `start` on, in `order`. `origin` is all that is needed to read them again."""

    rows: Dataset
    order: Array
    cuts: Array | None  # under a budget, the positions at which its batches begin and end
    origin: dict[str, Any]

    @property
    def start(self) -> int:
        return int(self.origin["start"])

    @property
    def stop(self) -> int:
        return self.start + len(self.order)


@dataclass(frozen=True)
class WindowReader:
    stream: Stream
    batching: Batching
    shuffle_buffer: int
    ruler: RowLengths | None

    def read(self, run: Run, origin: dict[str, Any] | None, world: int) -> Generator[ShuffleWindow, None, None]:
        """The blocks from `origin`, or from the start of the run's epoch, to its end; with `steps`, without end."""
        origin = origin or {"epoch": run.epoch, "number": 0, "start": 0, "cursor": None}
        while True:
            run = replace(run, epoch=origin["epoch"])
            first = None if origin["number"] else origin["start"]
            with closing(self.stream._open(run, origin["cursor"])) as cursor:
                while (rows := self._next_rows(cursor, run.batch_rows * world)) is not None:
                    block = self._arranged(rows, run, origin)
                    yield block
                    origin = {**origin, "number": origin["number"] + 1, "start": block.stop, "cursor": cursor.state()}
            if self.batching.steps is None:
                return
            if origin["start"] == first:
                raise DataError(f"the stream has no rows, so it cannot fill steps={self.batching.steps}.")
            origin = {"epoch": origin["epoch"] + 1, "number": 0, "start": origin["start"], "cursor": None}

    def _next_rows(self, cursor: Cursor, step_rows: int) -> Dataset | None:
        if not self.batching.shuffle and self.ruler is None:
            return cursor.read(max(cursor.stride or 1, step_rows))  # the order is the same however it is cut
        # Blocks of twice the buffer mix as well as a sliding buffer, and leave no rows to be saved in a state.
        wanted = 2 * self.shuffle_buffer
        chunks: list[Dataset] = []
        count = 0
        # After a filter, asking only for the last few rows would take many reads.
        while count < wanted and (chunk := cursor.read(max(wanted - count, wanted // 8))) is not None:
            chunks.append(chunk)
            count += len(chunk)
        return joined(chunks) if count else None

    def _arranged(self, rows: Dataset, run: Run, origin: dict[str, Any]) -> ShuffleWindow:
        key = derive(run.seed, run.epoch, Purpose.BLOCK, origin["number"])
        if self.ruler is not None and rows._only(self.ruler.names) is rows:
            rows = computed(rows, list(pieces(rows, run)))  # measuring them takes all the work, so keep its result
        order = permutation(len(rows), key) if self.batching.shuffle else np.arange(len(rows))
        if self.ruler is None:
            return ShuffleWindow(rows, order, None, origin)
        order, cuts = self.ruler.measure(rows, Workers(0)).arrange(order, origin["start"], key)
        return ShuffleWindow(rows, order, None if cuts is None else origin["start"] + cuts, origin)


USER_ROWS = 64  # what a user's code gets at once where a budget, not a number, sets the size of batches


@dataclass(frozen=True)
class StreamPlanner:
    blocks: WindowReader
    threads: bool
    skip: bool

    def steps(self, shard: Shard) -> int | None:
        return self.blocks.batching.steps

    def start(self, epoch: int, shard: Shard) -> Position:
        # With `steps`, the way to a later pass leads through the batches of all before it.
        earlier = epoch * (self.blocks.batching.steps or 0) * shard.world
        return Position(epoch, block={"after_batches": earlier} if earlier else None)

    def order(self) -> dict[str, Any]:
        """What the order depends on, besides the seed, the shuffle and the data."""
        ruler = self.blocks.ruler
        return {
            "bucket_by": None if ruler is None else ruler.settings(),
            "shuffle_buffer": self.blocks.shuffle_buffer if ruler or self.blocks.batching.shuffle else None,
        }

    def tasks(self, position: Position, shard: Shard, pace: TaskSizer) -> Generator[PlannedTask, None, list[DataError]]:
        """To the end of the pass, or with `steps` beyond it. Returns the skipped records that no task carried."""
        batching = self.blocks.batching
        window = _Backlog(self.blocks, shard, pace, position)
        epoch = position.epoch if batching.steps is None else 0
        skip = window.skipped.append if self.skip else None
        run = Run(batching.seed, epoch, batching.shuffle, self.threads, skip, batching.batch_size or USER_ROWS)
        with closing(self.blocks.read(run, window.origin, shard.world)) as blocks:
            while True:
                started = perf_counter()
                try:
                    block = next(blocks, None)
                except Exception:
                    yield from window.plan(window.schedule("drop"))  # the whole batches before an error come first
                    raise
                window.seconds += perf_counter() - started
                if block is None:
                    break
                window.add(block)
                # The last whole step waits, with the rows after it: if the stream ends there, they are the tail.
                yield from window.plan(window.schedule("drop"), hold=1)
        if window.stop < window.row:
            raise StateError(
                f"the state is at row {window.row}, but the stream ends after {window.stop}. It has changed."
            )
        yield from window.plan(window.schedule(batching.tail), last=True)
        return window.skipped


class _Backlog:
    """The blocks that hold the rows from `row` on, which are in no task yet."""

    def __init__(self, blocks: WindowReader, shard: Shard, pace: TaskSizer, position: Position) -> None:
        self._size = blocks.batching.fixed_size
        self._shard = shard
        self._pace = pace
        self._blocks: list[ShuffleWindow] = []
        self._unwanted: int = (position.block or {}).get("after_batches", 0)
        self.origin = None if self._unwanted else position.block
        self.row = position.row
        self.stop = 0
        self.skipped: list[DataError] = []
        self.seconds = 0.0

    def add(self, block: ShuffleWindow) -> None:
        self._blocks = [held for held in (*self._blocks, block) if held.stop > max(self.row, held.start)]
        self.stop = block.stop
        if self._unwanted:
            passed = self._schedule(1, "drop")
            count = min(self._unwanted, passed.steps)
            self.row = int(passed.edge(np.array([count]))[0])
            self._unwanted -= count

    def schedule(self, tail: Tail) -> Schedule:
        return self._schedule(self._shard.world, tail)

    def _schedule(self, world: int, tail: Tail) -> Schedule:
        if self._size is not None:
            return schedules.fixed(self.row, max(self.row, self.stop), self._size, world, tail)
        cuts = [block.cuts[1:] for block in self._blocks if block.cuts is not None]
        return schedules.listed(self.row, np.concatenate([np.zeros(0, np.int64), *cuts]), world, tail)

    def plan(self, schedule: Schedule, hold: int = 0, last: bool = False) -> Generator[PlannedTask, None, None]:
        steps = schedule.steps - hold
        starts = [block.start for block in self._blocks]
        origins = [block.origin for block in self._blocks]

        def origin(row: int) -> dict[str, Any]:
            return origins[bisect_right(starts, row) - 1]

        first = 0
        while first < steps:
            count = min(self._pace.batches, steps - first)
            share = schedule.share(self._shard, first, count)
            # A task stays within a block where it can, since fetching from two costs an extra copy.
            edge = self._blocks[bisect_right(starts, share.positions[0]) - 1].stop
            inside = int(np.searchsorted(share.ends, edge, side="right"))
            inside += inside <= 1  # the step that waited for the next block goes with the one that runs into it
            if inside < count:
                count, share = inside, schedule.share(self._shard, first, inside)
            first += count
            self.row = int(share.ends[-1])
            task = self._task(share)
            skipped, seconds, self.seconds = self.skipped.copy(), self.seconds, 0.0
            self.skipped.clear()
            yield PlannedTask(task, share.ends, origin, last and first == steps, skipped, seconds)

    def _task(self, share: schedules.Share) -> Task:
        positions = share.positions
        blocks = [block for block in self._blocks if block.start <= positions[-1] and block.stop > positions[0]]
        parts = np.split(positions, np.searchsorted(positions, [block.stop for block in blocks[:-1]]))
        first = blocks[0].start
        indices = [
            block.order[part - block.start] + (block.start - first) for block, part in zip(blocks, parts, strict=True)
        ]
        rows = joined([block.rows for block in blocks])
        return Task(rows, Request(np.concatenate(indices)), share.sizes, share.real, positions)
