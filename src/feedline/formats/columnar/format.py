"""What Parquet and Arrow share: batches that Arrow decodes, as a Dataset or as a stream."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns, join
from feedline.data.dataset import Dataset
from feedline.data.progress import progress
from feedline.data.stored import Stored, is_whole, write_blocks
from feedline.data.table import Table
from feedline.errors import Place
from feedline.formats import origins
from feedline.formats.cells.schema import checked_names
from feedline.formats.columnar.batches import BatchFile, BatchReader, common_schema
from feedline.formats.columnar.shapes import as_columns, list_shapes
from feedline.formats.columnar.stream import BatchOpener
from feedline.formats.decoded import Decoded
from feedline.formats.format import Format, Opener
from feedline.formats.origins import Fingerprint, Origins, TooLarge
from feedline.formats.records.index import IndexWriter, read_notes
from feedline.storage.file import File
from feedline.storage.publish import build_once


@dataclass(frozen=True)
class ColumnarFormat(Format):
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", checked_names("columns", self.columns))

    @abstractmethod
    def _batch_file(self, source: pa.NativeFile) -> BatchFile: ...

    def _reader(self, file: File, like: pa.Schema | None, state: list[int] | None = None) -> BatchReader:
        return BatchReader(file, type(self).__name__, self._batch_file, self.columns, like, state)

    def _opener(self, files: Sequence[File]) -> Opener:
        return BatchOpener(files, self._reader)

    def _read(self, files: Sequence[File]) -> Dataset:
        fingerprint = Fingerprint.of(self, files)
        if sum(file.size for file in files) <= origins.SMALL_BYTES and not fingerprint.is_cached():
            with suppress(TooLarge):
                counts: list[int] = []
                batches = list(_small(self._batches(files, self._schema(files), counts)))
                shapes = list_shapes(batches)
                rows = Table(join([as_columns(batch, shapes) for batch in batches]).to_columns())
                return Decoded(rows, partial(_place, Origins.of(files, counts)), {}, fingerprint)

        folder = fingerprint.cache
        build_once(
            folder, partial(self._build, files), lambda at: bool(read_notes(at / "index")) and is_whole(at / "rows")
        )
        notes: Any = read_notes(folder / "index")
        return Decoded(Stored(folder / "rows"), partial(_place, Origins.of(files, notes["counts"])), {}, fingerprint)

    def _build(self, files: Sequence[File], folder: Path) -> None:
        folder.mkdir()
        schema, counts = self._schema(files), list[int]()
        lists = pa.schema([field for field in schema if arrow.is_list(field.type)])
        shapes = list_shapes(type(self)(lists.names)._batches(files, lists, [])) if len(lists) else {}
        blocks: Iterable[Columns] = (as_columns(batch, shapes) for batch in self._batches(files, schema, counts))
        write_blocks(folder / "rows", blocks)
        with (folder / "index").open("wb") as handle:
            IndexWriter(handle).finish({"counts": counts})

    def _schema(self, files: Sequence[File]) -> pa.Schema:
        schema = None
        for file in files:
            with closing(self._reader(file, None)) as reader:
                schema = reader.schema if schema is None else common_schema(schema, reader.schema, file)
        return schema

    def _batches(self, files: Sequence[File], schema: pa.Schema, counts: list[int]) -> Iterator[pa.RecordBatch]:
        """At least one. `counts` gets each file's number of rows."""
        with progress(f"reading {files[0].name}", len(files) if len(files) > 1 else None) as advance:
            for file in files:
                counts.append(0)
                with closing(self._reader(file, schema)) as reader:
                    while (piece := reader.read(1 << 62)) is not None:
                        counts[-1] += len(piece)
                        advance(0)
                        yield piece.batch
                advance(1)
        if not any(counts):
            yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _small(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    size = 0
    with closing(batches):  # type: ignore[type-var]
        for batch in batches:
            size += batch.nbytes
            if size > origins.SMALL_BYTES:
                raise TooLarge
            yield batch


def _place(rows: Origins, index: int) -> Place:
    file, row = rows.find(index)
    return Place(file.name, "row", row)
