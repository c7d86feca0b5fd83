"""Tasks for a Stream. Every rank reads the same blocks and follows the same plan, and fetches only its own rows."""

from bisect import bisect_right
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from feedline.data.request import Request
from feedline.data.stream import Run
from feedline.data.streams.chunks import joined
from feedline.errors import DataError, StateError
from feedline.loader.blocks import Block, Blocks
from feedline.loader.pace import Pace
from feedline.loader.planner import Planned
from feedline.loader.position import Position
from feedline.loader.task import Task
from feedline.plan import schedule as schedules
from feedline.plan.batching import Shard, Tail
from feedline.plan.schedule import Schedule

USER_ROWS = 64  # what a user's code gets at once where a budget, not a number, sets the size of batches


@dataclass(frozen=True)
class StreamPlanner:
    blocks: Blocks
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

    def tasks(self, position: Position, shard: Shard, pace: Pace) -> Generator[Planned, None, list[DataError]]:
        """To the end of the pass, or with `steps` beyond it. Returns the skipped records that no task carried."""
        batching = self.blocks.batching
        window = _Window(self.blocks, shard, pace, position)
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


class _Window:
    """The blocks that hold the rows from `row` on, which are in no task yet."""

    def __init__(self, blocks: Blocks, shard: Shard, pace: Pace, position: Position) -> None:
        self._size = blocks.batching.fixed_size
        self._shard = shard
        self._pace = pace
        self._blocks: list[Block] = []
        self._unwanted: int = (position.block or {}).get("after_batches", 0)
        self.origin = None if self._unwanted else position.block
        self.row = position.row
        self.stop = 0
        self.skipped: list[DataError] = []
        self.seconds = 0.0

    def add(self, block: Block) -> None:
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

    def plan(self, schedule: Schedule, hold: int = 0, last: bool = False) -> Generator[Planned, None, None]:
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
            yield Planned(task, share.ends, origin, last and first == steps, skipped, seconds)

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
