"""`mix` on a rank's own share of every source."""

from collections.abc import Mapping, Sequence

import numpy as np

from feedline.columns.ragged import grouped
from feedline.data.dataset import Dataset
from feedline.data.shares.cursor import Reading, Share, ShareCursor, State, Taken
from feedline.data.streams.chunks import Picked, joined
from feedline.data.streams.mixed import MixedStream
from feedline.plan.batching import Shard
from feedline.plan.blend import Blend, Stages, stages_from


class Mixing(Share):
    """Its state is `[(rank, ranks), place in the blend, each source's rows so far, each source's state]`.

    Once a run has changed its mix, the number of the state's era follows, and a removed source has no part.

    If it is not `endless`, it ends after the rank's part of the mix's length, or else when a source ends.
    """

    def __init__(self, stream: MixedStream, parts: Mapping[int, Share], endless: bool) -> None:
        self.stream, self.parts, self.endless = stream, parts, endless
        self._eras, self._numbers = stream._eras, range(len(stream._parts))
        self._last_era = [len(self._eras) - 1] if len(self._eras) > 1 else []

    def start(self, shard: Shard) -> State:
        return self.in_last_era([list(shard), 0, [], []])

    def in_last_era(self, state: State) -> State:
        """The sources that are new to this state are at their start."""
        shard, position, counts, states = state[:4]
        own = {n: states[n] if n < len(states) else part.start(Shard(*shard)) for n, part in self.parts.items()}
        counts = [*counts, *[0] * (len(self._numbers) - len(counts))]
        return [shard, position, counts, list(map(own.get, self._numbers)), *self._last_era]

    def blend(self, state: State) -> Blend | Stages:
        return self._eras[state[4] if len(state) > 4 else 0].scaled(state[0][1])

    def needs_removed(self, state: State) -> bool:
        """Whether rows from this state on may be those of a source that has been removed since."""
        stages = stages_from(self.blend(state), state[1])
        return any(share and n not in self.parts for _, blend in stages for n, share in enumerate(blend.shares))

    def dealt(self, states: Sequence[State], shard: Shard) -> State:
        inherited = states[shard.rank :: shard.world]
        own = {n: part.dealt([state[3][n] for state in states], shard) for n, part in self.parts.items()}
        return [
            list(shard),
            sum(state[1] for state in states) // shard.world,
            [sum(state[2][number] for state in inherited) for number in self._numbers],
            list(map(own.get, self._numbers)),
            *self._last_era,
        ]

    def lap(self, state: State) -> int:
        shares = stages_from(self.blend(state), state[1])[0][1].shares
        return min(self.parts[number].lap(state[3][number]) for number, share in enumerate(shares) if share)

    def open(self, reading: Reading, state: State, ahead: bool) -> ShareCursor:
        return _MixingCursor(self, reading, state, ahead)


class _MixingCursor(ShareCursor):
    def __init__(self, share: Mixing, reading: Reading, state: State, ahead: bool) -> None:
        self._share, self._reading, self._ahead = share, reading, ahead
        self.state = state
        (rank, world), length = state[0], share.stream._length
        self._blend = share.blend(state)
        self._end = None if share.endless or length is None else length // world + (rank < length % world)
        self._open: dict[int, ShareCursor] = {}

    def read(self, count: int) -> Taken | None:
        shard, position, counts, states, *era = self.state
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
            return [shard, position + given, new_counts, new_states, *era]

        self.state = after(count)
        return Taken(count, rows, after) if count else None

    def close(self) -> None:
        for cursor in self._open.values():
            cursor.close()
