"""A stream of Parquet or Arrow files."""

from collections.abc import Callable, Sequence
from contextlib import closing

import pyarrow as pa

from feedline.columns.block import Columns, join
from feedline.data.dataset import Dataset
from feedline.data.table import Table
from feedline.errors import Place
from feedline.formats.columnar.batches import BatchReader, Piece
from feedline.formats.columnar.shapes import as_columns, list_shapes
from feedline.formats.format import SAMPLE_BYTES, SAMPLE_FILES, SAMPLE_ROWS, STRIDE_BYTES, Opener
from feedline.formats.origins import Origins
from feedline.storage.file import File

_MOST_ROWS = 1 << 15


class BatchOpener(Opener):
    def __init__(self, files: Sequence[File], reader: Callable[..., BatchReader]) -> None:
        self._files, self._reader = files, reader
        self._schema: pa.Schema | None = None
        sample: list[pa.RecordBatch] = []
        rows = size = 0
        for file in files[:SAMPLE_FILES]:
            if rows >= SAMPLE_ROWS or size >= SAMPLE_BYTES:
                break
            with closing(reader(file, self._schema)) as opened:
                self._schema = opened.schema
                while rows < SAMPLE_ROWS and size < SAMPLE_BYTES and (piece := opened.read(SAMPLE_ROWS - rows)):
                    sample.append(piece.batch)
                    rows, size = rows + len(piece), size + piece.batch.nbytes
        self._shapes = list_shapes(sample)
        self.stride = max(1, min(_MOST_ROWS, STRIDE_BYTES * rows // max(1, size)))

    def open(self, number: int, state: list[int] | None) -> BatchReader:
        return self._reader(self._files[number], self._schema, state)

    def join(self, pieces: Sequence[tuple[int, Piece]], first: int) -> Dataset:
        batches = [piece.batch for _, piece in pieces]
        if all(batch.schema == batches[0].schema for batch in batches):
            block = as_columns(pa.Table.from_batches(batches), self._shapes)
        else:
            block = join([as_columns(batch, self._shapes) for batch in batches]).to_columns()
        origins = Origins.of([self._files[number] for number, _ in pieces], [len(batch) for batch in batches])
        return _Chunk(block, origins, [piece.first for _, piece in pieces], first)


class _Chunk(Table):
    def __init__(self, block: Columns, pieces: Origins, rows: list[int], first: int) -> None:
        super().__init__(block)
        self._pieces, self._rows, self._first = pieces, rows, first

    def _locate(self, index: int) -> Place:
        file, row = self._pieces.find(index)
        return Place(file.name, "row", self._rows[int(self._pieces.numbers(index))] + row)

    def _number(self, index: int) -> int:
        return self._first + index
