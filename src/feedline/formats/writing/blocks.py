"""Computing the rows that are to be written, in blocks of bounded size."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from feedline.columns.block import Columns, join
from feedline.columns.layout import Name
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.stream import Run, Stream
from feedline.data.streams.chunks import Picked
from feedline.data.streams.excerpt import excerpt, lasting
from feedline.data.streams.sources import DatasetStream
from feedline.errors import DataError, quoted
from feedline.executors.ahead import ahead, leave_if_stopped
from feedline.executors.executor import Pending, Workers
from feedline.executors.seeding import seed_globals
from feedline.formats.format import for_width

PIECE_BYTES = 1 << 22  # fetched at once
BLOCK_BYTES = 1 << 25  # encoded at once, and so a row group of Parquet
FLIGHT_BYTES = 1 << 29  # of the pieces that workers compute ahead
GROWTH = 32  # a worker's piece is this share of the rows before it, so that even a few slow rows keep all workers busy


class Computed(NamedTuple):
    """Some rows, and for a Stream's where they came from. A Dataset can be asked for that after an error."""

    columns: Columns
    origins: list[Origins]


Blocks = Generator[Computed, None, None]


def blocks_of(pieces: Blocks, advance: Callable[[int], None] = lambda count: None) -> Blocks:
    waiting: list[Computed] = []
    names, size = None, 0
    with closing(pieces):
        for piece, origins in pieces:
            names = names or list(piece.data)
            require_columns(names, list(piece.data))
            waiting.append(Computed(Columns({name: piece.data[name] for name in names}, len(piece)), origins))
            size += piece.nbytes
            advance(len(piece))
            if size >= BLOCK_BYTES:
                block, waiting, size = _joined(waiting), [], 0
                yield block
    if waiting:
        yield _joined(waiting)


def require_columns(first: list[Name], later: list[Name]) -> None:
    if set(later) != set(first):
        found = f"{quoted(first, 200)}, but later ones have {quoted(later, 200)}"
        raise DataError(f"the first rows have the columns {found}. Give all the same, with None for a gap.")


def _joined(pieces: list[Computed]) -> Computed:
    columns = join([piece.columns for piece in pieces]).to_columns()
    return Computed(columns, [origins for piece in pieces for origins in piece.origins])


def computed_here(rows: Dataset | Stream, shards: int) -> Blocks:
    """All rows, computed by the calling thread."""
    stream = DatasetStream(rows) if isinstance(rows, Dataset) else rows
    # The blocks' sizes decide which shard gets each row of a Stream, and that must not change.
    with closing(stream._open(Run(batch_rows=scanning.BLOCK), None)) as cursor:
        yield from _pieces(cursor.read, rows, widen=isinstance(rows, Dataset) or shards == 1)


def computed_from_chunks(chunks: Generator[Dataset, None, None], stream: Stream) -> Blocks:
    """The rows of some of the stream's chunks, whatever their sizes."""
    chunk: Dataset | None = None
    used = 0

    def read(count: int) -> Dataset | None:
        nonlocal chunk, used
        if chunk is None or used == len(chunk):
            chunk, used = next(chunks, None), 0
        if chunk is None:
            return None
        rows = range(used, min(used + count, len(chunk)))
        used = rows.stop
        return Picked(chunk, rows)

    with closing(chunks):
        yield from _pieces(read, stream, widen=True)


def _pieces(read: Callable[[int], Dataset | None], rows: Dataset | Stream, widen: bool) -> Blocks:
    """The rows, about PIECE_BYTES at a time. The first piece is one row, since a row may be as large as an image."""
    count, most = 1, scanning.BLOCK if rows._traits.user_code else 16 * scanning.BLOCK
    while (chunk := read(count)) is not None:
        leave_if_stopped()
        count = min(most, 4 * count)
        if len(chunk):
            piece = _fetched(chunk)
            size = for_width(PIECE_BYTES, len(piece.data)) if widen else PIECE_BYTES
            count = max(1, min(count, size * len(piece) // max(1, piece.nbytes)))
            yield Computed(piece, _origins(chunk, rows))


def computed_by_workers(rows: Dataset | Stream, workers: Workers) -> Blocks:
    """All rows, in order. This thread reads, and the workers transform. No piece depends on how many there are."""
    stream = DatasetStream(rows) if isinstance(rows, Dataset) else rows
    size = PIECE_BYTES

    def jobs() -> Iterator[tuple[Pending[Columns], list[Origins]]]:
        done, most = 0, scanning.BULKY_BLOCK if rows._traits.bulky else scanning.BLOCK
        while (chunk := cursor.read(max(1, min(done // GROWTH, most)))) is not None:
            if len(chunk):
                sent = excerpt(chunk, np.arange(len(chunk)), skips=False) if workers.remote else chunk
                call = partial(_fetched, sent, done if workers.remote else None)
                yield executor.submit(call, f"the rows {done} to {done + len(chunk) - 1}"), _origins(chunk, rows)
            done += max(1, len(chunk))

    def depth() -> int:
        return min(2 * workers.count, FLIGHT_BYTES // size)

    with (
        closing(workers.start(list(lasting(stream, by_files=False)))) as executor,
        closing(stream._open(Run(batch_rows=scanning.BLOCK), None)) as cursor,
    ):
        for job, origins in ahead(jobs(), depth):
            piece = job.result()
            size = max(1, piece.nbytes, size // 2)
            yield Computed(piece, origins)


def _fetched(chunk: Dataset, key: int | None = None) -> Columns:
    """With a `key`, for another process: the global generators are seeded, and the result is fit to be pickled."""
    if key is not None:
        seed_globals(key)
    indices = np.arange(len(chunk))
    with blaming.pointing(chunk, indices):
        piece = chunk._fetch(Request(indices)).to_columns()
    return piece if key is None else piece.compact()


def _origins(chunk: Dataset, rows: Dataset | Stream) -> list[Origins]:
    return [chunk._origins(Request(np.arange(len(chunk)))).compact()] if isinstance(rows, Stream) else []
