"""For the formats whose readers give finished columns: some rows of a file, and a stream's chunk of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline.columns.block import Columns
from feedline.data.datasets.table import Table
from feedline.data.streams.chunks import Chunk
from feedline.formats.decoded import FileOffsets
from feedline.formats.format import STRIDE_BYTES
from feedline.storage.file import File

_MOST_ROWS = 1 << 15


@dataclass(frozen=True)
class BlockSlice:
    """Consecutive rows of a file, from the one with the index `first`."""

    block: Columns
    first: int

    def __len__(self) -> int:
        return len(self.block)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


def stride_for(row_bytes: float) -> int:
    return max(1, min(_MOST_ROWS, int(STRIDE_BYTES / max(1.0, row_bytes))))


def chunk_of(block: Columns, files: Sequence[File], slices: Sequence[tuple[int, BlockSlice]], first: int) -> Chunk:
    """`block` has the rows of the slices. The other arguments are those of `Opener.join`."""
    offsets = FileOffsets.of([files[number] for number, _ in slices], [len(rows) for _, rows in slices])
    return Chunk(Table(block), first, partial(offsets.origins, first_rows=np.array([rows.first for _, rows in slices])))
