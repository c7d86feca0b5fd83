"""A source's rows in order, in blocks of a bounded size."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from feedline.columns.block import Columns, join
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.data.stream import Run, Stream
from feedline.data.streams.walked import Walked
from feedline.errors import DataError, quoted

PIECE_BYTES = 1 << 22  # fetched at once
BLOCK_BYTES = 1 << 25  # encoded at once, and so a row group of Parquet


def blocks(rows: Dataset | Stream, advance: Callable[[int], None]) -> Generator[Columns, None, None]:
    waiting: list[Columns] = []
    names, size = None, 0
    with closing(_pieces(Walked(rows) if isinstance(rows, Dataset) else rows)) as pieces:
        for piece in pieces:
            names = names or list(piece.data)
            if piece.data.keys() != set(names):
                found = f"{quoted(names, 200)}, but later ones have {quoted(list(piece.data), 200)}"
                raise DataError(f"the first rows have the columns {found}. Give all the same, with None for a gap.")
            waiting.append(Columns({name: piece.data[name] for name in names}, len(piece)))
            size += piece.nbytes
            advance(len(piece))
            if size >= BLOCK_BYTES:
                block, waiting, size = join(waiting).to_columns(), [], 0
                yield block
    if waiting:
        yield join(waiting).to_columns()


def _pieces(rows: Stream) -> Generator[Columns, None, None]:
    """They grow from one row, since a row may be an image."""
    count, most = 1, scanning.BLOCK if rows._traits.user_code else 16 * scanning.BLOCK
    with closing(rows._open(Run(batch_rows=scanning.BLOCK), None)) as cursor:
        while (chunk := cursor.read(count)) is not None:
            count = min(most, 4 * count)
            if len(indices := np.arange(len(chunk))):
                with blaming.pointing(chunk, indices):
                    piece = chunk._fetch(Request(indices)).to_columns()
                count = max(1, min(count, PIECE_BYTES * len(piece) // max(1, piece.nbytes)))
                yield piece
