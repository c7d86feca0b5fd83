"""Sequences packed from the documents of a dataset: an index over it, which copies no token until one is asked for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from feedline.columns import memory
from feedline.columns.block import Columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.identity import Identity, digest, spread
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.transforms.packing import LABELS, POSITIONS, SEGMENTS, Packing
from feedline.errors import DataError, blame, warn
from feedline.plan.packing import BestFitIndex, CutIndex, Segments, SplitIndex


class Packed(Dataset):
    """`measured` says that `documents` knows its lengths, and so can be asked for a part of a row."""

    def __init__(
        self, documents: Dataset, how: Packing, index: BestFitIndex | CutIndex | SplitIndex, measured: bool
    ) -> None:
        self._documents = documents
        self._how = how
        self._index = index
        self._measured = measured
        self._traits = documents._traits.repacked(how.length)
        self._measure_depth()

    @classmethod
    def of(cls, parent: Dataset, how: Packing) -> "Packed":
        scanning.refuse_random(parent, "pack")
        parent._require(how.names)
        if problem := how.unlisted(parent._known_columns() or ()):
            raise ValueError(problem)
        documents = Mapped(parent, how)
        lengths = documents._lengths(np.arange(len(parent)))
        measured = lengths is not None
        if lengths is None or not how.fits(lengths):  # reading them finds the row at fault
            blocks = scanning.scan(documents, "measuring documents", lambda rows: how.lengths(documents._fetch(rows)))
            lengths = np.concatenate([np.zeros(0, np.int64), *blocks])
        index = SplitIndex.of(lengths, how.length, how.overlap) if how.split else how.best_fit(lengths)
        long, unlabelled = count_long(documents, lengths, how)
        if long:
            warn(how.cut_warning(long, len(lengths), unlabelled))
        return cls(documents, how, index, measured)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return (self._documents,)

    def _origins(self, request: Request) -> Origins:
        return self._with_documents(Origins.numbered(request.indices), request.indices)

    def _with_documents(self, own: Origins, indices: Array) -> Origins:
        """The origins of these sequences, given their `own` places."""
        pieces = self._index.pieces(indices)
        return own.packed_from(self._documents._origins(Request(pieces.documents)), pieces.counts)

    def _fetch(self, request: Request) -> Columns:
        from feedline.kernels.packing import number_tokens

        pieces = self._index.pieces(request.indices)
        block = self._read(pieces, request)
        lengths = self._how.lengths(block)
        totals = np.diff(offsets_of(lengths)[offsets_of(pieces.counts)])
        for sequence in np.flatnonzero(totals > self._how.length)[:1]:
            with blaming.pointing(self, request.indices):
                raise blame(_changed(), sequence)
        spans = cast(dict[Name, Spans], block.data)
        data: dict[Name, Column] = {name: Spans.packed(spans[name].gathered().values, totals) for name in spans}
        positions, segments = (memory.empty(int(totals.sum()), np.int64) for _ in range(2))
        number_tokens(np.ascontiguousarray(lengths), pieces.counts, positions, segments)
        data[POSITIONS], data[SEGMENTS] = Spans.packed(positions, totals), Spans.packed(segments, totals)
        return Columns(data, len(totals))

    def _read(self, pieces: Segments, request: Request) -> Columns:
        """A row for each piece. A bad document cannot be skipped, since its sequence would take others with it."""
        own = replace(request, indices=pieces.documents, epochs=0, salts=None)
        if pieces.row_slices is None or self._measured:
            with blaming.pointing(self._documents, own.indices):
                return self._documents._fetch(replace(own, row_slices=pieces.row_slices)).to_columns()
        assert isinstance(self._index, CutIndex | SplitIndex)
        documents, places = np.unique(pieces.documents, return_inverse=True)  # a long one is computed once
        expected = self._index.offsets[documents + 1] - self._index.offsets[documents]
        with blaming.pointing(self._documents, documents):
            block = self._documents._fetch(own.at(documents)).to_columns()
            for row in np.flatnonzero(self._how.lengths(block) != expected)[:1]:
                raise blame(_changed(), row)
        return block.take(places).narrowed(pieces.row_slices)

    def _identity(self) -> Identity:
        samples: list[Array] = [array[spread(len(array))] for array in self._index.arrays]
        content, kinds = self._documents._identity()
        return Identity(digest(content, self._how.settings, len(self), *samples), kinds)

    def _begun_in(self, sequences: Array) -> Array:
        """The documents whose first token is in one of these sequences, and not as an overlap with the one before."""
        documents, counts, row_slices = self._index.pieces(sequences)
        begins = np.ones(len(documents), bool) if row_slices is None else row_slices[:, 0] == 0
        if isinstance(self._index, SplitIndex):
            new_tokens = np.where(sequences > 0, sequences * self._index.step + self._how.overlap, 0)
            begins &= self._index.offsets[documents] >= np.repeat(new_tokens, counts)
        return documents.compress(begins)

    def _setting(self) -> str:
        return f"pack{self._how.settings}"

    def _signature(self) -> str:
        return self._documents._signature()


def count_long(documents: Dataset, lengths: Array, how: Packing) -> tuple[int, int]:
    """How many documents `too_long` applies to, and how many it leaves with no label. Only those are read."""
    long = np.flatnonzero(lengths > how.length) if not how.split else lengths[:0]
    if not len(long) or LABELS not in how.names:
        return len(long), 0
    rows = documents._view(long)
    return len(long), sum(scanning.scan(rows, "counting labels", lambda asked: how.unlabelled(rows._fetch(asked)), 0))


def _changed() -> DataError:
    return DataError(
        "a document's length has changed since pack measured it. The functions before pack must give the same rows "
        "each time: call cache() before pack, or move what is random after it."
    )
