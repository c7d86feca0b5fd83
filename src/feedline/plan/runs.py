"""Dealing counted pieces to ranks for one whole epoch. It is defined in integers, and never changes.

The pieces lie on a line, which is cut into one *run* for each rank, equal to a row. A run is read in windows. To mix
well it is cut into *lanes*, at the edges of pieces, and each window takes the same fraction of every lane. So any
window is found without those before it. On a change of ranks, what is left of the runs is joined and cut again.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.plan.batching import Shard
from feedline.plan.permutation import Purpose, derive, permutation

LANES = 16


def piece_order(count: int, key: int | None) -> Array:
    """The piece at each place on the line."""
    return np.arange(count) if key is None else permutation(count, derive(key, Purpose.FILES))


@dataclass(frozen=True)
class Windowing:
    """How a run is read. Where it is `plain`, the rows keep their order, and so the size of windows changes nothing."""

    window_rows: int
    shuffle: bool
    plain: bool


class Portion(NamedTuple):
    """The rows from `start` to `stop` of a window of some run, in the order in which that window gives them."""

    run: "RankRun"
    window: int
    start: int
    stop: int


class _Line(NamedTuple):
    """Each line of `slices` is (piece, start, stop). A negative piece `-1 - i` stands for `portions[i]`'s window."""

    slices: Array
    offsets: Array
    portions: Sequence[Portion] = ()

    @classmethod
    def of(cls, slices: Array, portions: Sequence[Portion] = ()) -> "_Line":
        slices = slices[slices[:, 2] > slices[:, 1]]
        return cls(slices, offsets_of(slices[:, 2] - slices[:, 1]), portions)

    def cut(self, start: int, stop: int) -> Array:
        if start >= stop:
            return self.slices[:0]
        first, last = np.searchsorted(self.offsets, [start, stop - 1], side="right") - 1
        slices = self.slices[first : last + 1].copy()
        slices[0, 1] += start - self.offsets[first]
        slices[-1, 2] -= self.offsets[last + 1] - stop
        return slices


def _even(rows: int, shard: Shard) -> tuple[int, int]:
    """A rank's part in some rows. The first ranks get one more, as in a schedule's tail."""
    each, extra = divmod(rows, shard.world)
    start = shard.rank * each + min(shard.rank, extra)
    return start, start + each + (shard.rank < extra)


class RankRun:
    """One rank's rows: first what it has taken over of other ranks' windows, and then its own windows."""

    def __init__(self, line: _Line, shard: Shard, windowing: Windowing, key: int) -> None:
        self._windowing, self._key = windowing, derive(key, *shard)
        slices = line.cut(*_even(int(line.offsets[-1]), shard))
        self._taken_over = [
            line.portions[-1 - piece]._replace(start=start, stop=stop)
            for piece, start, stop in slices[slices[:, 0] < 0].tolist()
        ]
        self._first = sum(portion.stop - portion.start for portion in self._taken_over)
        self._line = _Line.of(slices[slices[:, 0] >= 0])
        offsets = self._line.offsets
        lanes = LANES if windowing.shuffle else 1
        if len(offsets) > lanes + 1:
            offsets = np.unique(offsets[np.searchsorted(offsets, offsets[-1] * np.arange(lanes + 1) // lanes)])
        self._lane_starts, self._lane_rows = offsets[:-1], np.diff(offsets)
        self._windows = -(-int(offsets[-1]) // windowing.window_rows)

    def lanes(self, window: int) -> list[Array]:
        """For each lane, the (piece, start, stop) that the window takes from it."""
        return list(map(self._line.cut, self._reached(window).tolist(), self._reached(window + 1).tolist()))

    def key(self, window: int) -> int:
        return derive(self._key, Purpose.BLOCK, window)

    def start(self, window: int) -> int:
        """How many of the run's rows come before the window."""
        return self._first + int((self._reached(window) - self._lane_starts).sum())

    def portions(self, row: int) -> Iterator[Portion]:
        """The run from this row on."""
        begun, first = self._begun(row)
        yield from begun
        for window in range(first, self._windows):
            yield Portion(self, window, 0, self.start(window + 1) - self.start(window))

    def left(self, row: int) -> tuple[list[Portion], Array]:
        """The run from this row on, as the rest of its begun windows, and the slices that are unread."""
        if self._windowing.plain:
            return [], self._line.cut(row, int(self._line.offsets[-1]))
        begun, first = self._begun(row)
        unread = map(self._line.cut, self._reached(first).tolist(), (self._lane_starts + self._lane_rows).tolist())
        return begun, np.concatenate([self._line.slices[:0], *unread])

    def _reached(self, window: int) -> Array:
        reached: Array = self._lane_starts + self._lane_rows * window // max(1, self._windows)
        return reached

    def _begun(self, row: int) -> tuple[list[Portion], int]:
        """The rest of the windows that are open at this row, and the number of the first that is not."""
        begun, passed = [], row
        for portion in self._taken_over:
            if portion.start + passed < portion.stop:
                begun.append(portion._replace(start=portion.start + passed))
            passed = max(0, passed - (portion.stop - portion.start))
        window = max(0, bisect_right(range(self._windows + 1), row, key=self.start) - 1)
        if row <= (start := self.start(window)):
            return begun, window
        return [Portion(self, window, row - start, self.start(window + 1) - start)], window + 1


def rank_run(
    counts: Array, key: int, windowing: Windowing, worlds: Sequence[Sequence[int]], rank: int, row: int
) -> tuple[RankRun, int]:
    """A rank's run, and how far it is in it once all ranks have consumed `row` rows.

    `worlds` has each count of ranks that the epoch has had, with the row at which it began. The last is today's.
    """
    order = piece_order(len(counts), key if windowing.shuffle else None)
    line = _Line.of(np.stack([order, np.zeros_like(order), counts[order]], axis=1))
    for number, (world, first) in enumerate(worlds[:-1]):
        portions: list[Portion] = []
        slices = []
        for shard in (Shard(old, world) for old in range(world)):
            start, stop = _even(worlds[number + 1][1] - first, shard)
            begun, unread = RankRun(line, shard, windowing, derive(key, number)).left(stop - start)
            rests = [(-1 - place, each.start, each.stop) for place, each in enumerate(begun, len(portions))]
            slices += [np.array(rests, np.int64).reshape(-1, 3), unread]
            portions += begun
        line = _Line.of(np.concatenate(slices), portions)
    world, first = worlds[-1]
    start, stop = _even(row - first, Shard(rank, world))
    return RankRun(line, Shard(rank, world), windowing, derive(key, len(worlds) - 1)), stop - start
