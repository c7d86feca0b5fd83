"""`mix` on a rank's own share of every source."""

from collections.abc import Sequence

import numpy as np

from feedline.columns.ragged import grouped
from feedline.data.dataset import Dataset
from feedline.data.shares.cursor import Reading, Share, ShareCursor, State, Taken
from feedline.data.streams.chunks import Picked, joined
from feedline.data.streams.mixed import MixedStream
from feedline.plan.batching import Shard


class Mixing(Share):
    """Its state is `[(rank, ranks), place in the blend, each source's rows so far, each source's state]`.

    If it is not `endless`, it ends after the rank's part of the mix's length, or else when a source ends.
    """

    def __init__(self, stream: MixedStream, parts: Sequence[Share], endless: bool) -> None:
        self.stream, self.parts, self.endless = stream, parts, endless

    def start(self, shard: Shard) -> State:
        return [list(shard), 0, [0] * len(self.parts), [part.start(shard) for part in self.parts]]

    def dealt(self, states: Sequence[State], shard: Shard) -> State:
        inherited = states[shard.rank :: shard.world]
        return [
            list(shard),
            sum(state[1] for state in states) // shard.world,
            [sum(state[2][number] for state in inherited) for number in range(len(self.parts))],
            [part.dealt([state[3][number] for state in states], shard) for number, part in enumerate(self.parts)],
        ]

    def lap(self, state: State) -> int:
        stages = self.stream._blend.scaled(state[0][1]).stages
        shares = [blend for start, blend in stages if start <= state[1]][-1].shares
        return min(part.lap(own) for part, own, share in zip(self.parts, state[3], shares, strict=True) if share)

    def open(self, reading: Reading, state: State, ahead: bool) -> ShareCursor:
        return _MixCursor(self, reading, state, ahead)


class _MixCursor(ShareCursor):
    def __init__(self, share: Mixing, reading: Reading, state: State, ahead: bool) -> None:
        self._share, self._reading, self._ahead = share, reading, ahead
        self.state = state
        (rank, world), length = state[0], share.stream._length
        self._blend = share.stream._blend.scaled(world)
        self._end = None if share.endless or length is None else length // world + (rank < length % world)
        self._open: dict[int, ShareCursor] = {}

    def read(self, count: int) -> Taken | None:
        shard, position, counts, states = self.state
        count = count if self._end is None else min(count, self._end - position)
        if not count:
            return None
        owners, _ = self._blend.turns(position + np.arange(count))
        groups = grouped(owners)
        for owner, _ in groups:
            if owner not in self._open:
                self._open[owner] = self._share.parts[owner].open(self._reading, states[owner], self._ahead)
        taken = [(owner, places, self._open[owner].take(len(places))) for owner, places in groups]
        for _, places, part in taken:
            if part.size < len(places):
                count = min(count, int(places[part.size]))
                self._end = position + count

        def rows(start: int, stop: int) -> Dataset:
            chunks, order = [], []
            for _, places, part in taken:
                first, last = np.searchsorted(places, [start, stop]).tolist()
                if first < last:
                    chunks.append(part.rows(first, last))
                    order.append(places[first:last])
            return Picked(joined(chunks), np.argsort(np.concatenate(order)))

        def after(given: int) -> State:
            new_counts, new_states = list(counts), list(states)
            for owner, places, part in taken:
                if own := int(np.searchsorted(places, given)):
                    new_counts[owner], new_states[owner] = counts[owner] + own, part.after(own)
            return [shard, position + given, new_counts, new_states]

        self.state = after(count)
        return Taken(count, rows, after) if count else None

    def close(self) -> None:
        for cursor in self._open.values():
            cursor.close()
