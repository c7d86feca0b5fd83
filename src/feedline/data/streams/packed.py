"""Sequences packed from the documents of a stream. Its state is a place to read again from, and holds no rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.packed import Packed, count_long
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams import cursors
from feedline.data.streams.chunks import Chunk, computed, joined
from feedline.data.streams.cursors import FixedReadCursor
from feedline.data.streams.derived import Derived
from feedline.data.transforms.packing import Packing
from feedline.data.wanted import Wanted
from feedline.errors import HeldError, warn
from feedline.executors.ahead import leave_if_stopped
from feedline.plan.packing import SplitIndex

# Whole documents are packed in windows of at least this many sequences' worth of tokens. It never changes.
WINDOW = 256


class PackedStream(Derived):
    def __init__(self, parent: Stream, how: Packing) -> None:
        super().__init__(parent, "pack", how.settings)
        self._how = how
        self._traits = parent._traits.repacked(how.length)

    @property
    def _lazy_random(self) -> int:
        return 0

    def _parent_run(self, run: Run) -> Run:
        return replace(run, wanted=Wanted(frozenset(self._how.names)))

    def _setting(self) -> str:
        return f"pack{self._how.settings}"

    def _open(self, run: Run, state: Any | None) -> Cursor:
        count, first, bookmark = FixedReadCursor.inner_state(state) or (0, 0, None)
        # Which documents are packed together depends on the reads.
        run = replace(self._parent_run(run), any_count=False)
        return FixedReadCursor(_PackCursor(self._parent._open(run, bookmark), self, run, count, first), state)

    def _fitting(self, documents: Dataset, lengths: Array, run: Run) -> tuple[Dataset, Array]:
        """Measured documents, without those that `too_long` skips. It warns of the first that are too long."""
        how = self._how
        if how.split or not (lengths > how.length).any():
            return documents, lengths
        if "unlabelled" not in self._warned:
            long, unlabelled = count_long(documents, lengths, how)
            if unlabelled or not self._warned:
                self._warned.add("unlabelled" if unlabelled else "long")
                warn(f"{how.cut_warning(long, len(lengths), unlabelled)} A Stream does not count its later ones.")
        if how.too_long != "skip":
            return documents, lengths
        return computed([documents], run, lambda block: how.lengths(block) <= how.length), lengths[
            lengths <= how.length
        ]

    @cached_property
    def _warned(self) -> set[str]:
        return set()


class _Read(NamedTuple):
    """The documents of one read, which began at the state `bookmark`."""

    documents: Dataset
    lengths: Array
    tokens: int
    bookmark: Any


class _PackCursor:
    """Gives the sequences of one window at a time, whatever count is asked for.

    Its state is the count of sequences so far, how many tokens of the held reads they have passed, and the place of
    the first of those reads.
    """

    def __init__(self, inner: Cursor, stream: PackedStream, run: Run, count: int, first: int) -> None:
        self._inner = inner
        self._stream = stream
        self._how = stream._how
        self._run = run
        self._count, self._first = count, first
        self._reads: list[_Read] = []
        self._ended = False
        self._held = HeldError()
        self.close = inner.close

    @property
    def stride(self) -> int | None:
        return WINDOW

    def read(self, count: int) -> Dataset | None:
        how = self._how
        self._fill(how.length if how.split else WINDOW * how.length)
        lengths = np.concatenate([np.zeros(0, np.int64), *(read.lengths for read in self._reads)])
        index = self._cut(lengths) if how.split else how.best_fit(lengths)
        if not len(index):
            self._held.raise_if_any()
            return None
        sequences = Packed(joined([read.documents for read in self._reads]), how, index, measured=True)
        first, sources = self._count, self._run.sources

        def origins(rows: Array) -> Origins:
            return sequences._with_documents(Origins.numbered(first + rows, "sequence").within(sources), rows)

        chunk = Chunk(sequences, first, origins)
        self._count += len(index)
        self._first += len(index) * index.step if isinstance(index, SplitIndex) else int(lengths.sum())
        while self._reads and self._first >= self._reads[0].tokens:
            self._first -= self._reads.pop(0).tokens
        return chunk

    def state(self) -> Any:
        return [self._count, self._first, self._reads[0].bookmark if self._reads else self._inner.state()]

    def _cut(self, lengths: Array) -> SplitIndex:
        """The full sequences; and at the end a short one, if it has a token that no other has."""
        length, overlap = self._how.length, self._how.overlap
        offsets = offsets_of(lengths)
        tokens = int(offsets[-1]) - self._first
        if tokens >= length:
            count = (tokens - overlap) // (length - overlap)
        else:
            count = int(not self._held and tokens > (overlap if self._count else 0))
        return SplitIndex(offsets, length, length - overlap, count, self._first)

    def _fill(self, wanted: int) -> None:
        """Hold that many tokens that are in no sequence yet, unless the stream ends or fails first."""
        tokens = sum(read.tokens for read in self._reads) - self._first
        with self._held:
            while tokens < wanted and not self._ended and not self._held:
                leave_if_stopped()  # every document may be too long, or empty
                bookmark = self._inner.state()
                chunk = self._inner.read(cursors.FIXED_READ_ROWS)
                if chunk is None:
                    self._ended = True
                    return
                documents, lengths = self._stream._fitting(*self._measured(chunk), self._run)
                if total := int(lengths.sum()):
                    self._reads.append(_Read(documents, lengths, total, bookmark))
                    tokens += total

    def _measured(self, chunk: Dataset) -> tuple[Dataset, Array]:
        """Where lengths are known, as in token files, each rank reads only the tokens of its own sequences."""
        how = self._how
        documents: Dataset = Mapped(chunk, how)
        lengths = documents._lengths(np.arange(len(chunk)))
        if lengths is not None and how.fits(lengths):
            return documents, lengths
        # Empty documents are left out, since an empty list does not know its type.
        documents = computed([documents], self._run, lambda block: how.lengths(block) > 0, self._held)
        rows = np.arange(len(documents))
        return documents, how.lengths(documents._fetch(Request(rows))) if len(rows) else rows
