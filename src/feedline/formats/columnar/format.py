"""What Parquet and Arrow share: batches that Arrow decodes, as a Dataset or as a stream."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, dictionaries
from feedline.columns.block import Columns, join
from feedline.data.dataset import Dataset
from feedline.data.datasets.stored import Stored, is_whole, write_blocks
from feedline.data.datasets.table import Table
from feedline.data.identity import label
from feedline.data.progress import progress
from feedline.data.streams.chunks import TableChunk
from feedline.data.traits import Traits
from feedline.data.wanted import Wanted
from feedline.errors import DataError
from feedline.formats import decoded
from feedline.formats.cells import checked_names
from feedline.formats.columnar.batches import (
    BATCH_BYTES,
    WHOLE,
    BatchFile,
    BatchReader,
    BatchSlice,
    Extent,
    conformed,
    has_rows,
    merged,
    without,
)
from feedline.formats.columnar.footers import Footer
from feedline.formats.columnar.hf_types import traits_of
from feedline.formats.decoded import Decoded, FileOffsets, Fingerprint, TooLarge, in_memory
from feedline.formats.format import (
    PACKING,
    SAMPLE_BYTES,
    SAMPLE_FILES,
    SAMPLE_ROWS,
    STRIDE_BYTES,
    Format,
    Opener,
    for_width,
)
from feedline.formats.records.undecoded import IndexWriter, read_notes
from feedline.storage.compression import open_seekable
from feedline.storage.file import File, named_compression
from feedline.storage.publish import build_once
from feedline.storage.remote.address import is_url

Shapes = dict[str, tuple[int | None, ...]]


def list_shapes(batches: Iterable[pa.RecordBatch]) -> Shapes:
    """For each column of lists of numbers, their length at each depth, or None where it varies."""
    lengths: defaultdict[str, defaultdict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for batch in batches:
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if arrow.is_list(array.type) and arrow.is_number(arrow.leaf_type(array.type)):
                for depth in range(len(arrow.shape_of(array.type))):
                    array = array.flatten() if depth else array
                    found = arrow.list_lengths(array)
                    lengths[name][depth].update((int(found.min()), int(found.max())) if len(found) else ())
        if lengths and all(len(seen) > 1 for depths in lengths.values() for seen in depths.values()):
            break
    return {name: tuple(_fixed_length(seen) for seen in depths.values()) for name, depths in lengths.items()}


def as_columns(batch: pa.RecordBatch, shapes: Shapes) -> Columns:
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return Columns({name: arrow.from_arrow_shaped(array, shapes.get(name, ())) for name, array in columns}, len(batch))


def _as_one(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """In the types of the last batch, which may have one for a column that was all missing before."""
    schema = batches[-1].schema
    batches = [batch if batch.schema == schema else conformed(batch, schema) for batch in batches]
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _fixed_length(lengths: set[int]) -> int | None:
    return max(lengths) or None if len(lengths) == 1 else None


_MOST_ROWS = 1 << 15


class BatchOpener(Opener):
    _extent = WHOLE

    def __init__(
        self,
        files: Sequence[File],
        reader: Callable[..., BatchReader],
        like: pa.Schema | None = None,
        sampler: Callable[[int, pa.Schema | None], BatchReader | None] | None = None,
    ) -> None:
        """`sampler(number, like)` opens a file for a smaller sample, and gives None where that ends."""
        self._files, self._reader = files, reader
        self._schema: pa.Schema | None = like
        self._features: list[tuple[str, dict[str, Any]]] = []  # the first file's name and features
        sample: list[pa.RecordBatch] = []
        rows = size = 0
        for number, file in enumerate(files[:SAMPLE_FILES]):
            if rows >= SAMPLE_ROWS or size >= SAMPLE_BYTES:
                break
            if (opened := sampler(number, self._schema) if sampler else reader(file, self._schema)) is None:
                break
            with closing(opened):
                self._schema = opened.schema
                self._features = self._features or [(file.name, opened.features)]
                while rows < SAMPLE_ROWS and size < SAMPLE_BYTES and (piece := opened.read(SAMPLE_ROWS - rows)):
                    sample.append(piece.batch)
                    rows, size = rows + len(piece), size + piece.batch.nbytes
        self._shapes = list_shapes(sample)
        # Then every chunk's columns have the same forms.
        self._flat = all(arrow.is_number(field.type) or arrow.is_text(field.type) for field in self._schema or ())
        self.most_bytes = PACKING * sum(file.size for file in files)
        self.measure(rows, size)

    @property
    def names(self) -> list[str]:
        return [] if self._schema is None else list(self._schema.names)

    def measure(self, rows: int, size: int) -> None:
        """Take `size` bytes for what so many rows have."""
        self.row_bytes = size / max(1, rows)
        self.stride = max(1, min(_MOST_ROWS, for_width(STRIDE_BYTES, len(self._schema or ())) * rows // max(1, size)))
        self.stride_bytes = max(STRIDE_BYTES, self.stride * size // max(1, rows))

    def narrowed(self, wanted: Wanted | None, ahead: bool = False) -> Opener:
        opener = copy(self)
        opener._extent = Extent(wanted, ahead=ahead)
        if self._schema is not None and opener._extent.coded(self._schema):
            # The stride was measured on the text, which is not made now, and each read has a cost for each column.
            # A power of two mostly ends where a row group does, so that no dictionaries have to be joined.
            opener.stride = min(2 * _MOST_ROWS, 16 << self.stride.bit_length())
        return opener

    def open(self, number: int, state: list[int] | None) -> BatchReader:
        return self.open_part(self._files[number], state, self._extent)

    def open_part(self, file: File, state: list[int] | None, extent: Extent) -> BatchReader:
        reader = self._reader(file, self._schema, state, extent)
        if self._features[0][1]:
            traits_of([*self._features, (file.name, reader.features)])  # which warns if they differ
        return reader

    def join(self, pieces: Sequence[tuple[int, BatchSlice]], first: int) -> TableChunk:
        batches = [piece.batch for _, piece in pieces]
        block = self._block(batches)
        if self._schema is not None and len(block.data) < len(self._schema):
            block = Columns(dict.fromkeys(self._schema.names, pa.nulls(len(block))) | block.data, len(block))
        offsets = FileOffsets.of([self._files[number] for number, _ in pieces], [len(batch) for batch in batches])
        first_rows = np.array([piece.first for _, piece in pieces])
        table = Table(block)
        table._types = self._schema if self._flat else None
        return TableChunk(table, first, partial(_origins, offsets, first_rows=first_rows))

    def _block(self, batches: list[pa.RecordBatch]) -> Columns:
        coded = {field.name for batch in batches for field in batch.schema if pa.types.is_dictionary(field.type)}
        if coded:
            data = self._block([without(batch, coded) for batch in batches]).data
            data |= {name: dictionaries.joined([batch[name] for batch in batches]) for name in coded}
            return Columns({name: data[name] for name in batches[0].schema.names}, sum(map(len, batches)))
        if all(batch.schema == batches[0].schema for batch in batches):
            return as_columns(_as_one(batches), self._shapes)
        return join([as_columns(batch, self._shapes) for batch in batches]).to_columns()


@dataclass(frozen=True)
class ColumnarFormat(Format):
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", checked_names("columns", self.columns))

    @abstractmethod
    def _batch_file(self, file: File, source: pa.NativeFile, extent: Extent) -> BatchFile: ...

    @abstractmethod
    def _read_footer(self, file: File, likely: int | None) -> Footer | None: ...

    def _footer(self, file: File, likely: int | None = None) -> Footer | None:
        """None if the file has none that can be read alone. `likely` is the length of another file's."""
        if file.archived or named_compression(file.name):
            return None
        return (
            _first_footer(type(self), file) if likely is None and is_url(file.path) else self._read_footer(file, likely)
        )

    def _described(self, file: File) -> BatchReader:
        """A reader that is asked only for the schema. Of a remote file, it fetches no more than the footer."""
        footer = self._footer(file) if is_url(file.path) else None
        return (
            self._reader(file, None)
            if footer is None
            else self._reader(footer.file, None, None, Extent(None, 0, footer))
        )

    def _reader(
        self, file: File, like: pa.Schema | None, state: list[int] | None = None, extent: Extent = WHOLE
    ) -> BatchReader:
        return BatchReader(file, label(self), partial(self._batch_file, file), self.columns, like, state, extent)

    def _opener(self, files: Sequence[File]) -> Opener:
        try:
            return BatchOpener(files, self._reader)
        except DataError:
            if not (first := self._first_with_rows(files)):
                raise
        return BatchOpener(files, self._reader, self._schema([files[first]]))

    def _read(self, files: Sequence[File]) -> Dataset:
        try:
            return replace(self._decoded(files), _traits=self._traits(files))
        except DataError:
            if not (first := self._first_with_rows(files)):
                raise
        return self._read(files[first:])

    def _first_with_rows(self, files: Sequence[File]) -> int | None:
        """After an error, for which shards without rows before that one may be the cause, by their other columns."""
        with suppress(DataError, pa.ArrowException, OSError):
            for number, file in enumerate(files):
                with open_seekable(file) as source:
                    if has_rows(self._batch_file(file, source, WHOLE)):
                        return number
        return None

    def _traits(self, files: Sequence[File]) -> Traits:
        """What Hugging Face's metadata says. If the first file has none, the others are not asked."""
        features: list[tuple[str, dict[str, Any]]] = []
        for file in files:
            with suppress(DataError), closing(self._described(file)) as reader:  # a shard without rows or columns
                features.append((file.name, reader.features))
            if not features or not features[0][1]:
                return Traits()
        return traits_of(features)

    def _decoded(self, files: Sequence[File]) -> Decoded:
        fingerprint = Fingerprint.of(self, files)
        if not fingerprint.is_cached() and (found := in_memory(files, fingerprint, partial(self._decode_whole, files))):
            block, counts = found
            return Decoded(Table(block), partial(_origins, FileOffsets.of(files, counts)), {}, fingerprint)

        folder = fingerprint.cache
        build_once(
            folder, partial(self._build, files), lambda at: bool(read_notes(at / "index")) and is_whole(at / "rows")
        )
        notes: Any = read_notes(folder / "index")
        place = partial(_origins, FileOffsets.of(files, notes["counts"]))
        return Decoded(Stored(folder / "rows"), place, {}, fingerprint)

    def _decode_whole(self, files: Sequence[File]) -> tuple[Columns, list[int]]:
        counts: list[int] = []
        batch = _as_one(list(_within_memory(self._batches(files, None, counts))))
        return as_columns(batch, list_shapes([batch])), counts

    def _build(self, files: Sequence[File], folder: Path) -> None:
        folder.mkdir()
        schema, counts = self._schema(files), list[int]()
        lists = pa.schema([field for field in schema if arrow.is_list(field.type)])
        shapes = list_shapes(replace(self, columns=lists.names)._batches(files, lists, [])) if len(lists) else {}
        batches = merged(self._batches(files, schema, counts), BATCH_BYTES // 4)
        write_blocks(folder / "rows", (as_columns(batch, shapes) for batch in batches))
        with (folder / "index").open("wb") as handle:
            IndexWriter(handle).finish({"counts": counts})

    def _schema(self, files: Sequence[File]) -> pa.Schema:
        schema = None
        for file in files:
            with closing(self._reader(file, schema)) as reader:
                schema = reader.schema
        return schema

    def _batches(self, files: Sequence[File], given: pa.Schema | None, counts: list[int]) -> Iterator[pa.RecordBatch]:
        """All the files' batches, or an empty one. Each file's number of rows is appended to `counts`.

        With no `given` schema, only the last batch is sure to have the types that hold for all the files.
        """
        schema: Any = given
        with progress(f"reading {files[0].name}", len(files) if len(files) > 1 else None) as advance:
            for file in files:
                counts.append(0)
                with closing(self._reader(file, schema)) as reader:
                    schema = reader.schema
                    while (piece := reader.read(1 << 62)) is not None:
                        counts[-1] += len(piece)
                        advance(0)
                        yield piece.batch
                advance(1)
        if not any(counts) or (given is None and not counts[-1]):
            yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


@lru_cache(8)
def _first_footer(kind: type[ColumnarFormat], file: File) -> Footer | None:
    """Cached, since a stream asks for it twice before its first row: for its classes, and to cut the file."""
    return kind()._read_footer(file, None)


def _within_memory(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    size = 0
    with closing(batches):  # type: ignore[type-var]
        for batch in batches:
            size += batch.nbytes
            if size > decoded.SMALL_BYTES:
                raise TooLarge
            yield batch


_origins = FileOffsets.origins  # the name that pickles hold
