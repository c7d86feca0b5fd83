"""Reading a Stream in blocks, each of which is shuffled and bucketed on its own."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import computed, joined, pieces
from feedline.errors import DataError
from feedline.executors.executor import Workers
from feedline.loader.lengths import Ruler
from feedline.plan.batching import Batching
from feedline.plan.permutation import Purpose, derive, permutation


@dataclass(frozen=True, eq=False)
class Block:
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
class Blocks:
    stream: Stream
    batching: Batching
    shuffle_buffer: int
    ruler: Ruler | None

    def read(self, run: Run, origin: dict[str, Any] | None, world: int) -> Generator[Block, None, None]:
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

    def _arranged(self, rows: Dataset, run: Run, origin: dict[str, Any]) -> Block:
        key = derive(run.seed, run.epoch, Purpose.BLOCK, origin["number"])
        if self.ruler is not None and rows._only(self.ruler.names) is rows:
            rows = computed(rows, list(pieces(rows, run)))  # measuring them takes all the work, so keep its result
        order = permutation(len(rows), key) if self.batching.shuffle else np.arange(len(rows))
        if self.ruler is None:
            return Block(rows, order, None, origin)
        order, cuts = self.ruler.measure(rows, Workers(0)).arrange(order, origin["start"], key)
        return Block(rows, order, None if cuts is None else origin["start"] + cuts, origin)
