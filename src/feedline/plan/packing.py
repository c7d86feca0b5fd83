"""Which tokens of which documents make each packed sequence. It is found from their lengths alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of, ranges


class Segments(NamedTuple):
    """Some sequences, each made of `counts` pieces. A piece is a document, or its stretch of (start, length)."""

    documents: Array
    counts: Array
    row_slices: Array | None = None


@dataclass(frozen=True, eq=False)
class BestFitIndex:
    """Sequence `i` is the documents `members[offsets[i]:offsets[i + 1]]`."""

    members: Array
    offsets: Array

    @classmethod
    def of(cls, lengths: Array, capacity: int) -> "BestFitIndex":
        """Best fit, longest first. No length may be over the capacity."""
        from feedline.kernels.packing import best_fit, list_members

        lengths, longest = np.ascontiguousarray(lengths), int(lengths.max(initial=0))
        firsts = np.empty(longest + 1, np.int64)
        bins, sizes, members = (np.empty(np.count_nonzero(lengths), np.int64) for _ in range(3))
        offsets = np.empty(best_fit(lengths, longest, capacity, firsts, bins, sizes) + 1, np.int64)
        list_members(lengths, firsts, bins, sizes, members, offsets)
        return cls(members, offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def pieces(self, sequences: Array) -> Segments:
        starts = self.offsets[sequences]
        counts = self.offsets[sequences + 1] - starts
        return Segments(self.members[ranges(starts, counts)], counts)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.members, self.offsets


def cuts(lengths: Array, capacity: int, only_first: bool) -> tuple[Array, Array, Array]:
    """The document, start and length of each piece, where documents are cut every `capacity` tokens."""
    counts = np.minimum(lengths, 1) if only_first else -(-lengths // capacity)
    documents = np.repeat(np.arange(len(lengths)), counts)
    starts = ranges(np.zeros_like(counts), counts) * capacity
    return documents, starts, np.minimum(lengths[documents] - starts, capacity)


@dataclass(frozen=True, eq=False)
class CutIndex:
    """Best fit of pieces: piece `i` is `row_slices[i]` of `documents[i]`. The documents are joined at `offsets`."""

    fit: BestFitIndex
    documents: Array
    row_slices: Array
    offsets: Array

    @classmethod
    def of(cls, lengths: Array, capacity: int, only_first: bool) -> "CutIndex":
        documents, starts, sizes = cuts(lengths, capacity, only_first)
        return cls(BestFitIndex.of(sizes, capacity), documents, np.stack([starts, sizes], axis=1), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.fit)

    def pieces(self, sequences: Array) -> Segments:
        members, counts, _ = self.fit.pieces(sequences)
        return Segments(self.documents[members], counts, self.row_slices[members])

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.fit.arrays, self.offsets


@dataclass(frozen=True, eq=False)
class SplitIndex:
    """The documents, joined at `offsets`, cut into `count` runs of `length` tokens that begin `step` apart."""

    offsets: Array
    length: int
    step: int
    count: int
    first: int = 0  # the token at which the first begins

    @classmethod
    def of(cls, lengths: Array, length: int, overlap: int) -> "SplitIndex":
        """Every token. The last sequence may be short, and is there only if it has a token that no other has."""
        offsets, step = offsets_of(lengths), length - overlap
        total = int(offsets[-1])
        return cls(offsets, length, step, max(min(total, 1), -((overlap - total) // step)))

    def __len__(self) -> int:
        return self.count

    def pieces(self, sequences: Array) -> Segments:
        offsets = self.offsets
        starts = self.first + sequences * self.step
        stops = np.minimum(starts + self.length, offsets[-1])
        firsts = owners_of(offsets, starts)
        counts = np.searchsorted(offsets, stops) - firsts
        documents, owners = ranges(firsts, counts), np.repeat(np.arange(len(sequences)), counts)
        begins = np.maximum(offsets[documents], starts[owners])
        lengths = np.minimum(offsets[documents + 1], stops[owners]) - begins
        kept = lengths > 0
        row_slices = np.stack([begins - offsets[documents], lengths], axis=1)
        return Segments(documents[kept], np.bincount(owners[kept], minlength=len(sequences)), row_slices[kept])

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.offsets,)
