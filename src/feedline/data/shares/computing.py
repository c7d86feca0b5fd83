"""`filter`, `flat_map` and `pack` on a rank's own share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.columns.block import Columns
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.packed import Packed
from feedline.data.datasets.table import Table
from feedline.data.origins import NONE, Origins
from feedline.data.request import Request
from feedline.data.shares.blocks import Blocks, DoneBlock, Step
from feedline.data.shares.cursor import ParentWindows, Reading, Share, State, Taken, Window, WindowCursor
from feedline.data.shares.keys import hashed, keys_of
from feedline.data.stream import Run, Stream
from feedline.data.streams import packed
from feedline.data.streams.chunks import Chunk, joined
from feedline.data.streams.expanding import Growth
from feedline.data.streams.flat_mapped import FlatMappedStream
from feedline.data.streams.packed import PackedStream
from feedline.plan.batching import Shard
from feedline.plan.packing import SplitIndex
from feedline.plan.permutation import Purpose, derive, permutation

# The least sequences in a window under split=True, which is part of the order. The documents are shuffled already, and
# no best fit needs a choice of them, so more would mostly delay the first batch.
SPLIT_WINDOW = 32
MOST_BLOCKS = 256  # in a window of sequences, so that making it again is bounded after a filter that passes few rows


@dataclass(eq=False)
class Computing(ParentWindows):
    """A run of steps, done in one call for each block of `size` rows. A window is a block, and its recipe a state."""

    stream: Stream  # the last step's
    parent: Share
    steps: Sequence[Step]
    size: int
    run: Run
    expansions: dict[int, FlatMappedStream]  # by the number of their step
    row_check: Callable[[Reading], None]

    def require_rows(self, reading: Reading) -> None:
        self.row_check(reading)

    def open(self, reading: Reading, state: State, ahead: bool) -> WindowCursor:
        return _BlockCursor(self, reading, state, state[1], ahead)

    def blocks(self, reading: Reading, state: State, ahead: bool) -> Blocks:
        return Blocks(self.parent, reading, state, self.steps, self.size, ahead)

    def again(self, reading: Reading, state: State, count: int) -> Iterator[DoneBlock]:
        """So many blocks from this state on."""
        if count:
            with closing(self.blocks(reading, state, False)) as blocks:
                yield from filter(None, (blocks.next() for _ in range(count)))

    def shuffled(self, rows: Dataset, kept: int = 0) -> Window:
        """The rows that one row or one document has given would otherwise come together. The first `kept` stay."""
        if not self.run.shuffle or not len(rows):
            return Window(rows, np.arange(len(rows)))
        first = int(rows._numbers_of(np.zeros(1, np.int64))[0])
        order = permutation(len(rows), derive(self.run.seed, Purpose.BLOCK, first))
        return Window(rows, order[np.argsort(order >= kept, kind="stable")])


class _BlockCursor(WindowCursor):
    def __init__(self, share: Computing, reading: Reading, state: State, parent_state: State, ahead: bool) -> None:
        super().__init__(share, reading, state)
        self._share = share
        self._blocks = share.blocks(reading, parent_state, ahead)
        self._growths = {number: Growth() for number in share.expansions}

    def read(self, count: int) -> Taken | None:
        if self._window is not None:
            self._blocks.work_ahead()
        return super().read(count)

    def close(self) -> None:
        self._blocks.close()

    def _next(self, frontier: State) -> tuple[State, Window, State] | None:
        block = self._next_block()
        return block and (block.before, self._window_of(block), block.after)

    def _again(self, lap: int, recipe: State) -> Window:
        [block] = self._share.again(self._reading, recipe, 1)
        return self._window_of(block)

    def _next_block(self) -> DoneBlock | None:
        if (block := self._blocks.next()) is not None:
            for number, growth in block.computed.growths.items():
                total = self._growths[number]
                total.given, total.made = total.given + growth.given, total.made + growth.made
                self._share.expansions[number]._report(total)
        return block

    def _window_of(self, block: DoneBlock) -> Window:
        rows = block.computed.rows
        return self._share.shuffled(rows) if self._share.expansions else Window(rows, np.arange(len(rows)))


class _BlockDocuments(NamedTuple):
    """Those of the block at the state `bookmark`, from its token `first` on."""

    bookmark: State
    first: int
    rows: Dataset
    lengths: Array

    @property
    def entry(self) -> State:
        return [self.bookmark, self.first, int(self.lengths.sum())]

    def after(self, tokens: int) -> "_BlockDocuments":
        """Without so many of its tokens, but fewer than all. It holds only the others."""
        if not tokens:
            return self
        ends = np.cumsum(self.lengths)
        kept = np.flatnonzero(ends > tokens)
        lengths = np.minimum(self.lengths[kept], ends[kept] - tokens)
        block = self.rows._fetch(Request(kept)).to_columns()
        block = block.narrowed(np.stack([self.lengths[kept] - lengths, lengths], axis=1))
        rows = Chunk(Table(block), self.rows._numbers_of(kept), self.rows._origins(Request(kept)).take)
        return _BlockDocuments(self.bookmark, self.first + tokens, rows, lengths)


class Packs(Computing):
    """Its last step packs. The tokens that fill no sequence are carried into the next window, also across laps.

    The frontier is `[carried, repeated, state]`: an entry for each block with such tokens, how many of the first a
    sequence has had already as `overlap`, and the parent's state. A recipe is `[carried, state, count of blocks]`.
    """

    stream: PackedStream

    def first_frontier(self, shard: Shard) -> State:
        return [[], 0, self.parent.start(shard)]

    def dealt_frontier(self, frontiers: Sequence[State], shard: Shard) -> State:
        carried: list[State] = []
        repeated = 0
        for entries, own, _ in frontiers[shard.rank :: shard.world]:
            # Only at the very front can an overlap stay: behind other tokens it would be learned a second time.
            passed, repeated = (own, repeated) if carried else (0, own)
            for bookmark, first, tokens in entries:
                carried += [[bookmark, first + passed, tokens - passed]] if passed < tokens else []
                passed = max(0, passed - tokens)
        return [carried, repeated, self.parent.dealt([frontier[2] for frontier in frontiers], shard)]

    def frontier_lap(self, frontier: State) -> int:
        return self.parent.lap(frontier[2])

    def open(self, reading: Reading, state: State, ahead: bool) -> WindowCursor:
        return _PacksCursor(self, reading, state, ahead)


class _PacksCursor(_BlockCursor):
    _share: Packs

    def __init__(self, share: Packs, reading: Reading, state: State, ahead: bool) -> None:
        super().__init__(share, reading, state, state[1][2], ahead)
        self._how = share.stream._how
        self._carried: list[_BlockDocuments] | None = None

    def _next(self, frontier: State) -> tuple[State, Window, State] | None:
        entries, repeated, start = frontier
        held = self._read_again(entries) if self._carried is None else self._carried
        tokens, lap = sum(entry[2] for entry in entries), self._share.parent.lap(start)
        state, count, ended = start, 0, False
        wanted = self._how.length * (min(SPLIT_WINDOW, packed.WINDOW) if self._how.split else packed.WINDOW)
        while not count or (tokens < wanted and count < MOST_BLOCKS and self._share.parent.lap(state) == lap):
            if (block := self._next_block()) is None:
                ended = True
                break
            found = self._documents(block)
            held, tokens = [*held, *found], tokens + sum(int(each.lengths.sum()) for each in found)
            state, count = block.after, count + 1
        if ended and tokens <= repeated:
            return None
        window, used = self._packed(held, entries, ended and not count)
        self._carried = []
        repeated = self._how.overlap if used else repeated
        for documents in held:
            own = int(documents.lengths.sum())
            self._carried += [documents.after(used)] if used < own else []
            used = max(0, used - own)
        return [entries, start, count], window, [[each.entry for each in self._carried], repeated, state]

    def _again(self, lap: int, recipe: State) -> Window:
        entries, start, count = recipe
        blocks = self._share.again(self._reading, start, count)
        held = [*self._read_again(entries), *(documents for block in blocks for documents in self._documents(block))]
        return self._packed(held, entries, False)[0]

    def _read_again(self, entries: State) -> list[_BlockDocuments]:
        return [
            documents.after(first)
            for bookmark, first, _ in entries
            for block in self._share.again(self._reading, bookmark, 1)
            for documents in self._documents(block)
        ]

    def _documents(self, block: DoneBlock) -> list[_BlockDocuments]:
        """None if it has no token."""
        if not len(rows := block.computed.rows):
            return []
        lengths = self._how.lengths(rows._fetch(Request(np.arange(len(rows)))))
        rows, lengths = self._share.stream._fitting(rows, lengths, Run())
        return [_BlockDocuments(block.before, 0, rows, lengths)] if len(rows) else []

    def _packed(self, held: Sequence[_BlockDocuments], carried: State, last: bool) -> tuple[Window, int]:
        """The sequences, and how many tokens they have passed. Only the `last` of all may be short.

        Those with the `carried` tokens come first, so that an earlier lap is finished before the next one goes on.
        """
        how = self._how
        lengths = np.concatenate([np.zeros(0, np.int64), *(documents.lengths for documents in held)])
        tokens, step = int(lengths.sum()), how.length - how.overlap
        count = 1 if last else max(0, tokens - how.overlap) // step
        index = SplitIndex(offsets_of(lengths), how.length, step, count) if how.split else how.best_fit(lengths)
        if not len(index):
            return Window(Table(Columns({}, 0)), np.zeros(0, np.int64)), 0
        sequences = Packed(joined([documents.rows for documents in held]), how, index, measured=True)
        sources = self._share.run.sources

        def origins(rows: Array) -> Origins:
            own = Origins.numbered(np.full(len(rows), NONE), "sequence")
            return sequences._with_documents(own.within(sources), rows)

        keys = hashed(derive(int(keys_of(held[0].rows)[0]), held[0].first), np.arange(len(index)))
        window = self._share.shuffled(Chunk(sequences, keys, origins), -(-sum(entry[2] for entry in carried) // step))
        return window, count * step if how.split and not last else tokens
