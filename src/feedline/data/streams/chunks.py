"""The chunks that a stream is read in: joining them, and computing their rows."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Self

import numpy as np

from feedline.columns.block import Block, Columns, join
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.pooled import Pooled
from feedline.data.datasets.table import holding
from feedline.data.datasets.view import View
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.stream import Run
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, HeldError, SourceName


def joined(chunks: Sequence[Dataset]) -> Dataset:
    """The chunks' rows in order. A transform that they share moves outside, so that it sees a batch in one piece."""
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    if len(chunks) == 1:
        return chunks[0]
    shared: list[tuple[Transform, Request]] = []
    while True:
        mapped = [chunk for chunk in chunks if isinstance(chunk, Mapped)]
        arrivals = [chunk._arrival for chunk in mapped if chunk._arrival is not None]
        same = len({id(chunk._transform) for chunk in mapped}) == len({arrival.seed for arrival in arrivals}) == 1
        if len(arrivals) < len(chunks) or not same:
            break
        numbers = np.concatenate([arrival.indices for arrival in arrivals])
        epochs = arrivals[0].epochs
        if not all(isinstance(arrival.epochs, int) and arrival.epochs == epochs for arrival in arrivals):
            epochs = np.concatenate([np.broadcast_to(arrival.epochs, arrival.indices.shape) for arrival in arrivals])
        shared.append((mapped[0]._transform, Request(numbers, arrivals[0].seed, epochs)))
        chunks = [chunk._parent for chunk in mapped]
    rows: Dataset = _Chunks(chunks)
    for transform, arrival in reversed(shared):
        rows = Mapped(rows, transform, arrival)
    return rows


class RawRecords(Dataset):
    """Records that are decoded when they are fetched. A call costs as much as a thousand short ones."""

    @abstractmethod
    def _with(self, others: Sequence[Self]) -> Dataset:
        """These and then others of the same types, to be decoded in one call."""


class _Chunks(Concat):
    _raw: Sequence[RawRecords] = ()  # the parts' records, if one call can decode them all

    def __init__(self, chunks: Sequence[Dataset]) -> None:
        super().__init__(chunks)
        if chunks[0]._types is not None and all(chunk._types is chunks[0]._types for chunk in chunks):
            self._alike = True
            raw = [chunk._rows for chunk in chunks if type(chunk) is Chunk and isinstance(chunk._rows, RawRecords)]
            self._raw = raw if len(raw) == len(chunks) else ()

    @cached_property
    def _records(self) -> Dataset:
        return self._raw[0]._with(self._raw[1:])

    def _fetch(self, request: Request) -> Block:
        return self._records._fetch(request) if self._raw else super()._fetch(request)

    def _numbers_of(self, indices: Array) -> Array:
        numbers = np.empty(len(indices), np.int64)
        for owner, rows in self._by_part(indices):
            numbers[rows] = self._parts[owner]._numbers_of(indices[rows] - self._offsets[owner])
        return numbers


def decodes_at_once(rows: Dataset) -> bool:
    """Whether they are records of which one call decodes any, even if they are joined from several chunks."""
    while isinstance(rows, Mapped):
        rows = rows._parent
    return bool(rows._raw) if isinstance(rows, _Chunks) else type(rows) is Chunk and isinstance(rows._rows, RawRecords)


def converts(rows: Dataset) -> bool:
    """Whether `joined` has given its chunks' columns a common type or shape, which some of them do not have alone."""
    while isinstance(rows, Mapped):
        rows = rows._parent
    try:
        return isinstance(rows, _Chunks) and not rows._alike and bool(rows._forms)
    except DataError:  # it comes again when the rows are fetched
        return True


def converts_anywhere(rows: Dataset) -> bool:
    """As `converts`, also of the joins that it was picked or joined from."""
    return any(map(converts, rows._walk(lambda part: isinstance(part, Mapped | Picked | _Chunks))))


class Picked(View):
    """Some rows of a chunk, which keep their numbers."""

    def __init__(self, chunk: Dataset, rows: range | Array) -> None:
        super().__init__(chunk, rows, "select")

    def _numbers_of(self, indices: Array) -> Array:
        return self._parent._numbers_of(self._in_parent(indices))


def chosen(
    chunk: Dataset, indices: Array, choose: Callable[[Dataset, Array], Dataset], repick: bool = False
) -> Dataset:
    """Some rows of a chunk, with its transforms still outermost. `choose` takes them from what lies beneath those.

    With `repick`, so are the transforms beneath an earlier choice.
    """
    transforms = []
    while True:
        if isinstance(chunk, Mapped) and chunk._arrival is not None:
            transforms.append((chunk._transform, chunk._arrival.part(indices)))
        elif isinstance(chunk, Picked) and repick:
            indices = chunk._in_parent(indices)
        else:
            break
        chunk = chunk._parent
    rows = choose(chunk, indices)
    for transform, arrival in reversed(transforms):
        rows = Mapped(rows, transform, arrival)
    return rows


class Chunk(Dataset):
    """Rows that were read from a stream.

    `numbers` counts them from the stream's start: each of them, or just the first. `origins` tells where the rows at
    some indices came from, if `rows` cannot.
    """

    _sources: Sequence[SourceName] = ()

    def __init__(self, rows: Dataset, numbers: int | Array, origins: Callable[[Array], Origins] | None = None) -> None:
        self._rows = rows
        self._numbers = numbers
        self._origins_of = origins
        self._traits, self._types = rows._traits, rows._types

    def within(self, sources: Sequence[SourceName]) -> "Chunk":
        """Tell a new chunk which of several joined sources it is from."""
        self._sources = sources
        return self

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _origins(self, request: Request) -> Origins:
        origins = self._rows._origins(request) if self._origins_of is None else self._origins_of(request.indices)
        return origins.within(self._sources)

    def _numbers_of(self, indices: Array) -> Array:
        return self._numbers + indices if isinstance(self._numbers, int) else self._numbers[indices]

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _bytes_at_hand(self) -> float:
        return self._rows._bytes_at_hand()

    def _identity(self) -> Identity:
        return self._rows._identity()


class TableChunk(Chunk):
    """Columns that a file gave as they are. Unlike other chunks, it can give some of them without the others.

    The order of buckets depends on which chunks can: see `WindowReader._arranged`.
    """

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        rows = self._rows._only(names)
        return self if rows is self._rows else TableChunk(rows, self._numbers, self._origins_of).within(self._sources)


def computed(
    chunks: Iterable[Dataset], run: Run, keep: Callable[[Block], Array] | None = None, held: HeldError | None = None
) -> Chunk:
    """Compute the chunks' rows now, and hold those that are not skipped and that `keep` marks, but nothing else.

    They keep their numbers and origins. With `held`, an error goes there, and the rows before it are returned.
    """

    def work(chunk: Dataset, first: list[Callable[[], Block]], request: Request) -> tuple[Block, Array]:
        block = first.pop()() if first else chunk._fetch(request)
        if keep is None or len(kept := np.flatnonzero(keep(block))) == len(block):
            return block, request.indices
        return block.take(kept).detached(), request.indices[kept]

    def in_steps(chunk: Dataset, indices: Array, step: int) -> Iterator[tuple[Block, Array]]:
        parts = [slice(start, min(start + step, len(indices))) for start in range(0, len(indices), step)]
        pooled = (
            Pooled.of(chunk, Request(indices, again=run.skip is not None, uneven=run.uneven))
            if len(parts) > 1
            else None
        )
        fetches = [] if pooled is None else pooled.fetches(parts, lambda rows: None)
        for number, rows in enumerate(parts):
            request = Request(indices[rows], uneven=run.uneven)
            try:
                part = blaming.attempt(chunk, request, partial(work, chunk, fetches[number : number + 1]), run.skip)
            except Exception:
                if run.any_count and step > run.batch_rows:  # the batches before the bad row must not be lost with it
                    with suppress(Exception):
                        yield from in_steps(chunk, request.indices, run.batch_rows)
                raise
            if part is not None:
                yield part

    blocks: list[Block] = []
    numbers, origins = [np.zeros(0, np.int64)], []
    with nullcontext() if held is None else held:
        for chunk in chunks:
            step = run.batch_rows if chunk._traits.user_code else max(run.batch_rows, scanning.block_rows(chunk))
            found = []
            try:
                for block, indices in in_steps(chunk, np.arange(len(chunk)), step):
                    blocks += [block] if len(block) or not blocks else []
                    found.append(indices)
            finally:  # the rows before an error count too
                if len(indices := np.concatenate([numbers[0], *found])):
                    numbers.append(chunk._numbers_of(indices))
                    origins.append(chunk._origins(Request(indices)))
    rows = join(blocks) if blocks else Columns({}, 0)
    return Chunk(holding(rows), np.concatenate(numbers), Origins.joined(origins).take)
