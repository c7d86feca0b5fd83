"""The chunks that a stream is read in: joining them, and computing their rows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from feedline.columns.block import Block, Columns, join
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.table import holding
from feedline.data.datasets.view import View
from feedline.data.identity import Identity
from feedline.data.request import Request
from feedline.data.stream import Run
from feedline.errors import Place


def joined(chunks: Sequence[Dataset]) -> Dataset:
    """The chunks' rows in order. A transform that they share moves outside, so that it sees a batch in one piece."""
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    if len(chunks) == 1:
        return chunks[0]
    mapped = [chunk for chunk in chunks if isinstance(chunk, Mapped)]
    arrivals = [chunk._arrival for chunk in mapped if chunk._arrival is not None]
    shared = len({id(chunk._transform) for chunk in mapped}) == len({arrival.seed for arrival in arrivals}) == 1
    if len(arrivals) < len(chunks) or not shared:
        return _Chunks(chunks)
    numbers = np.concatenate([arrival.indices for arrival in arrivals])
    epochs = np.concatenate([np.broadcast_to(arrival.epochs, arrival.indices.shape) for arrival in arrivals])
    parent = joined([chunk._parent for chunk in mapped])
    return Mapped(parent, mapped[0]._transform, Request(numbers, arrivals[0].seed, epochs))


class _Chunks(Concat):
    def __init__(self, chunks: Sequence[Dataset]) -> None:
        super().__init__(chunks)
        if chunks[0]._types is not None and all(chunk._types is chunks[0]._types for chunk in chunks):
            self._alike = True

    def _number(self, index: int) -> int:
        owner, own = self._find(index)
        return self._parts[owner]._number(own)


class Picked(View):
    """Some rows of a chunk, which keep their numbers."""

    def __init__(self, chunk: Dataset, rows: range | Array) -> None:
        super().__init__(chunk, rows, "select")

    def _number(self, index: int) -> int:
        return self._parent._number(int(self._rows[index]))


class Computed(Dataset):
    """Finished `rows`, which still know their place: they are those of `origin` at `indices`."""

    def __init__(self, rows: Block, origin: Dataset, indices: Array) -> None:
        self._rows = holding(rows)
        self._origin = origin
        self._indices = indices
        self._traits = self._rows._traits

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _locate(self, index: int) -> Place:
        return self._origin._locate(int(self._indices[index]))

    def _number(self, index: int) -> int:
        return self._origin._number(int(self._indices[index]))

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _identity(self) -> Identity:
        return self._rows._identity()


def pieces(chunk: Dataset, run: Run, keep: Callable[[Block], Array] | None = None) -> Iterator[tuple[Block, Array]]:
    """Compute the chunk, a piece at a time: the rows that are not skipped, and that `keep` marks, and their indices."""

    def work(request: Request) -> tuple[Block, Array]:
        block = chunk._fetch(request)
        if keep is None:
            return block, request.indices
        kept = np.flatnonzero(keep(block))
        return block.take(kept), request.indices[kept]

    step = run.batch_rows if chunk._traits.user_code else max(run.batch_rows, scanning.block_rows(chunk))
    for start in range(0, len(chunk), step):
        piece = blaming.attempt(chunk, Request(np.arange(start, min(start + step, len(chunk)))), work, run.skip)
        if piece is not None:
            yield piece


def computed(chunk: Dataset, parts: Sequence[tuple[Block, Array]]) -> Computed:
    if not parts:
        return Computed(Columns({}, 0), chunk, np.zeros(0, np.int64))
    return Computed(join([block for block, _ in parts]), chunk, np.concatenate([indices for _, indices in parts]))
