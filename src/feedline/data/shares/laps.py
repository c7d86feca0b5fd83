"""A rank's records, lap after lap, as `plan/laps.py` deals them."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from feedline.columns.block import Columns
from feedline.columns.memory import Array
from feedline.data.datasets.table import Table
from feedline.data.shares.cursor import Reading, State, Window, WindowCursor, Windowed
from feedline.data.shares.records import OpenPieces, PieceRecords, Records
from feedline.plan.batching import Shard
from feedline.plan.laps import WHOLE, Lane, Lap, Span
from feedline.plan.permutation import Purpose, derive, permutation

KEPT_WINDOWS = 2


class _Frontier(NamedTuple):
    """`begun` lists `[lap, lanes]` for what the rank has yet to read of some laps. Those from `fresh` on follow."""

    rank: int
    world: int
    fresh: int
    begun: Sequence[State]


def _lanes(state: State) -> list[Lane]:
    return [Lane(weight, [Span(*span) for span in spans]) for weight, spans in state]


class Laps(Windowed):
    """A window's recipe is the lanes as they were before it. Without a `seed`, the records keep their order."""

    def __init__(
        self, records: Records, seed: int | None, window_rows: int, endless: bool, require_rows: Callable[..., None]
    ) -> None:
        self.records, self.seed, self.window_rows, self.endless = records, seed, window_rows, endless
        self._require_rows = require_rows
        self._laps: dict[int, Lap] = {}

    def plan(self, number: int) -> Lap:
        if (lap := self._laps.get(number)) is None:
            lap = Lap(self.records.sizes, number, None if self.seed is None else derive(self.seed, number))
            self._laps = dict([*list(self._laps.items())[-1:], (number, lap)])
        return lap

    def first_frontier(self, shard: Shard) -> State:
        return _Frontier(*shard, 0, [])

    def frontier_lap(self, frontier: State) -> int:
        _, _, fresh, begun = frontier
        return int(begun[0][0] if begun else fresh)

    def dealt_frontier(self, frontiers: Sequence[State], shard: Shard) -> State:
        olds = [_Frontier(*frontier) for frontier in frontiers]
        fresh = max(old.fresh for old in olds)
        unread: dict[int, list[Span]] = defaultdict(list)
        for old in olds:
            for number, lanes in old.begun:
                unread[number] += [span for lane in _lanes(lanes) for span in lane.spans]
        for number in range(min(old.fresh for old in olds), fresh):
            behind = (Shard(old.rank, old.world) for old in olds if old.fresh <= number)
            unread[number] += [span for old in behind for span in self.plan(number).run(old)]
        dealt = [[number, self.plan(number).lanes(self.plan(number).dealt(unread[number], shard))] for number in unread]
        return _Frontier(*shard, fresh, sorted((lap for lap in dealt if lap[1]), key=lambda lap: lap[0]))

    def require_rows(self, reading: Reading) -> None:
        self._require_rows(reading)

    def open(self, reading: Reading, state: State, ahead: bool) -> "_LapCursor":
        return _LapCursor(self, reading, state, ahead)


class _LaneRead(NamedTuple):
    """What one lane gave to a window: which of its rows are this rank's, and the lane after them."""

    parts: list[PieceRecords]
    owned: list[Array]
    lane: Lane


class _LapCursor(WindowCursor):
    def __init__(self, share: Laps, reading: Reading, state: State, ahead: bool) -> None:
        super().__init__(share, reading, state)
        self._share = share
        self._live, self._ahead = ahead, ahead and reading.pool.size > 0
        self._pieces = OpenPieces(share.records, reading)
        self._begun: Callable[[], list[_LaneRead]] | None = None  # the window at the frontier
        if self._ahead and not state[0] and (frontier := self._with_lanes(state[1])) is not None:
            self._begun = self._begin(*frontier.begun[0])  # so that the sources of a mix are fetched together

    def _next(self, frontier: State) -> tuple[State, Window, State] | None:
        if (found := self._with_lanes(frontier)) is None:
            return None
        (lap, lanes), *later = found.begun
        if self._live:
            self._reading.windows.pop(self._share, None)
            begun, self._begun = self._begun or self._begin(lap, lanes), None
            window, left = self._window_of(lap, lanes, begun())
            # Not into the next lap, which the pass may never reach: on small data that would double what is fetched.
            self._begun = self._begin(lap, left) if self._ahead and left else None
        else:
            window, left = self._remembered(lap, lanes)
        return lanes, window, found._replace(begun=[[lap, left], *later] if left else later)

    def _again(self, lap: int, recipe: State) -> Window:
        return self._remembered(lap, recipe)[0]

    def close(self) -> None:
        self._pieces.close()

    def _with_lanes(self, state: State) -> _Frontier | None:
        """With the next lap begun, if no other is."""
        frontier = _Frontier(*state)
        if frontier.begun:
            return frontier
        if frontier.fresh and not self._share.endless:
            return None
        lap = self._share.plan(frontier.fresh)
        lanes = lap.lanes(lap.run(Shard(frontier.rank, frontier.world)))
        return frontier._replace(fresh=frontier.fresh + 1, begun=[[frontier.fresh, lanes]])

    def _remembered(self, lap: int, lanes: State) -> tuple[Window, list[Lane]]:
        known, name = self._reading.windows.setdefault(self._share, {}), json.dumps([lap, lanes])
        if name not in known:
            if len(known) >= KEPT_WINDOWS:
                del known[next(iter(known))]
            known[name] = self._window_of(lap, lanes, self._begin(lap, lanes)())
        found: tuple[Window, list[Lane]] = known[name]
        return found

    def _begin(self, number: int, state: State) -> Callable[[], list[_LaneRead]]:
        lap, lanes, rows = self._share.plan(number), _lanes(state), self._share.window_rows
        total = sum(lane.weight for lane in lanes)
        records = self._share.records
        self._reading.expect(min(rows * records.row_bytes, total * 32))  # as in `Opener.most_bytes`
        return self._pieces.begin([partial(self._read, lap, lane, -(-rows * lane.weight // total)) for lane in lanes])

    def _read(self, lap: Lap, lane: Lane, count: int) -> _LaneRead:
        parts: list[PieceRecords] = []
        owned: list[Array] = []
        spans = list(lane.spans)
        while spans and count:
            span = spans[0]
            found, state = self._pieces.read(int(lap.pieces[span.first]), span.row, count, span.state)
            rows = np.arange(span.row, span.row + sum(len(part.records) for part in found))
            parts += found
            owned.append(np.ones(len(rows), bool) if span.high - span.low == WHOLE else lap.owned(span, rows))
            count -= len(rows)
            if state is not None:
                spans[0] = span._replace(row=span.row + len(rows), state=state)
            else:
                spans[:1] = [Span(span.first + 1, span.stop)] if span.first + 1 < span.stop else []
        return _LaneRead(parts, owned, Lane(lane.weight, spans))

    def _window_of(self, lap: int, lanes: State, reads: Sequence[_LaneRead]) -> tuple[Window, list[Lane]]:
        """With the lanes that go on after it."""
        left = [read.lane for read in reads if read.lane.spans]
        if not (parts := [part for read in reads for part in read.parts]):
            return Window(Table(Columns({}, 0)), np.zeros(0, np.int64)), left
        rows, order = self._share.records.chunk(parts, lap)
        order = order[np.concatenate([owned for read in reads for owned in read.owned])]
        if (seed := self._share.seed) is not None:
            head = Span(*lanes[0][1][0])
            order = order[permutation(len(order), derive(seed, lap, Purpose.BLOCK, head.first, head.low, head.row))]
        return Window(rows, order), left
