"""`bucket_by`, `max_tokens` and `group_by` on a rank's own share."""

from contextlib import closing

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.shares import blocks
from feedline.data.shares.building import PACKED_ROWS
from feedline.data.shares.cursor import ParentWindows, Reading, Share, State, Taken, Window, WindowCursor, picked
from feedline.data.shares.keys import keys_of
from feedline.data.streams import cursors
from feedline.data.streams.chunks import joined
from feedline.executors.ahead import result_of
from feedline.executors.executor import Workers
from feedline.loader.groups import DryBlocks, warn_of_decoding
from feedline.loader.lengths import RowLengths
from feedline.plan.permutation import Purpose, derive


def bucketed(rows: Dataset, lengths: RowLengths, reading: Reading, key: int, start: int) -> Window:
    """The rows in batches of like lengths, or of one group. `start` rows come before them."""
    warn_of_decoding(rows, lengths.group_by)
    measured = rows._only(lengths.columns, whole=lengths.skip)
    works = any(isinstance(part, Mapped) and part._transform._effects.writes != () for part in measured._walk())
    if works and measured._traits.bulky == rows._traits.bulky:  # measuring them takes the work, so keep its result
        parts = np.split(np.arange(len(rows)), range(PACKED_ROWS, len(rows), PACKED_ROWS))
        jobs = [blocks.submit(reading, [blocks.Step((), None)], picked(rows, part), lengths.skip) for part in parts]
        done = [result_of(job) for job in jobs]
        if not any(each.skipped for each in done):  # a bad record keeps its place, since the ranks count on it
            rows = joined([each.rows for each in done])
    return Window(rows, *lengths.measure(rows, Workers(0)).arrange(np.arange(len(rows)), start, key))


class Buckets(ParentWindows):
    """A window is whole batches, of one lap where it can be. Its recipe is the parent's state and its count of rows."""

    def __init__(self, parent: Share, lengths: RowLengths, window_rows: int) -> None:
        self.parent, self.lengths, self.window_rows = parent, lengths, window_rows

    def open(self, reading: Reading, state: State, ahead: bool) -> WindowCursor:
        return _BucketCursor(self, reading, state, ahead)


class _BucketCursor(WindowCursor):
    def __init__(self, share: Buckets, reading: Reading, state: State, ahead: bool) -> None:
        super().__init__(share, reading, state)
        self._share, self._dry = share, DryBlocks(share.lengths.batching)
        self._inner = share.parent.open(reading, state[1], ahead)

    def close(self) -> None:
        self._inner.close()

    def _next(self, frontier: State) -> tuple[State, Window, State]:
        share, inner = self._share, self._inner
        lap, parts, count = share.parent.lap(frontier), [], 0
        while not count or (count < share.window_rows and share.parent.lap(inner.state) == lap):
            part = inner.read(min(cursors.FIXED_READ_ROWS, share.window_rows - count))
            assert part is not None
            parts.append(part)
            count += part.size
        taken = Taken.joined([*parts, inner.take(-count % (share.lengths.batching.fixed_size or 1))])
        window = self._window_of(taken)
        self._dry.add(window.order)
        return [frontier, taken.size], window, inner.state

    def _again(self, lap: int, recipe: State) -> Window:
        state, count = recipe
        with closing(self._share.parent.open(self._reading, state, False)) as inner:
            return self._window_of(inner.take(count))

    def _window_of(self, taken: Taken) -> Window:
        rows, lengths = taken.rows(0, taken.size), self._share.lengths
        key = derive(lengths.batching.seed, Purpose.BATCHES, int(keys_of(rows)[0]))
        return bucketed(rows, lengths, self._reading, key, 0)
