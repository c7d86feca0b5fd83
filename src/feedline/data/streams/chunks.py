"""The chunks that a stream is read in: joining them, and computing their rows."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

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
from feedline.errors import HeldError, Place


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

    def _numbers_of(self, indices: Array) -> Array:
        numbers = np.empty(len(indices), np.int64)
        for owner, rows in self._by_part(indices):
            numbers[rows] = self._parts[owner]._numbers_of(indices[rows] - self._offsets[owner])
        return numbers


class Picked(View):
    """Some rows of a chunk, which keep their numbers."""

    def __init__(self, chunk: Dataset, rows: range | Array) -> None:
        super().__init__(chunk, rows, "select")

    def _numbers_of(self, indices: Array) -> Array:
        return self._parent._numbers_of(self._in_parent(indices))


class Chunk(Dataset):
    """Rows that were read from a stream.

    `numbers` counts them from the stream's start: each of them, or just the first. `place` tells where a row came from,
    if `rows` cannot.
    """

    def __init__(self, rows: Dataset, numbers: int | Array, place: Callable[[int], Place] | None = None) -> None:
        self._rows = rows
        self._numbers = numbers
        self._place = place or rows._locate
        self._traits, self._types = rows._traits, rows._types

    @classmethod
    def counted(cls, rows: Dataset, first: int, unit: str, run: Run) -> "Chunk":
        """For rows that come from no file, so that their numbers are their places."""
        return cls(rows, first, lambda index: Place(None, unit, first + index).within(run.sources))

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _locate(self, index: int) -> Place:
        return self._place(index)

    def _numbers_of(self, indices: Array) -> Array:
        return self._numbers + indices if isinstance(self._numbers, int) else self._numbers[indices]

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _identity(self) -> Identity:
        return self._rows._identity()


def computed(
    chunk: Dataset, run: Run, keep: Callable[[Block], Array] | None = None, held: HeldError | None = None
) -> Chunk:
    """Compute the chunk's rows now, and hold those that are not skipped and that `keep` marks.

    They keep their numbers and places. With `held`, an error goes there, and the rows before it are returned.
    """

    def work(request: Request) -> tuple[Block, Array]:
        block = chunk._fetch(request)
        if keep is None:
            return block, request.indices
        kept = np.flatnonzero(keep(block))
        return block.take(kept), request.indices[kept]

    parts = []
    step = run.batch_rows if chunk._traits.user_code else max(run.batch_rows, scanning.block_rows(chunk))
    with nullcontext() if held is None else held:
        for start in range(0, len(chunk), step):
            request = Request(np.arange(start, min(start + step, len(chunk))))
            if (part := blaming.attempt(chunk, request, work, run.skip)) is not None:
                parts.append(part)
    rows = join([block for block, _ in parts]) if parts else Columns({}, 0)
    indices = np.concatenate([np.zeros(0, np.int64), *(indices for _, indices in parts)])
    return Chunk(holding(rows), chunk._numbers_of(indices), lambda index: chunk._locate(int(indices[index])))
