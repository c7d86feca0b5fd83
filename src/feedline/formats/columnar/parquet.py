"""Parquet."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import pyarrow as pa

from feedline.data.dataset import Dataset
from feedline.errors import DataError, quoted
from feedline.formats.columnar.batches import BATCH_BYTES, SMALL_BATCH_BYTES, BatchFile, Extent, Marks
from feedline.formats.columnar.footers import Footer, parquet_footer
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.columnar.int96 import BeyondNanoseconds, Int96Columns, int96_columns
from feedline.formats.format import Opener, for_width
from feedline.formats.layouts import partitions
from feedline.storage.file import File, Ranges, announcer

_BATCH_ROWS = 1 << 14
_SAFE_BYTES = 1 << 29  # if rows could decode to more than this, a few are read first to see how large they are
_FIRST_ROWS = 16
_GROWTH = 16
_CODED_BYTES = 8  # for each row; a column chunk with more has a dictionary too large to pay, or has outgrown it
_AHEAD_BYTES = 1 << 22  # small row groups are requested from a store together, up to this size


@dataclass(frozen=True)
class Parquet(ColumnarFormat):
    """Parquet files. The columns have the types that the files give them.

    Spark's INT96 times are read in nanoseconds, or in microseconds if a column has any outside the years 1677 to 2262.

    Args:
        columns: The columns to read, in this order. They may name partitions.
        partitions: Whether folders such as `year=2024` become columns, after the files' own. A column is int64 if all
            its values are plain integers, and else text; a dict such as `{"year": str}` chooses the keys and types.

    >>> import pyarrow as pa, pyarrow.parquet as pq, feedline as fl
    >>> pq.write_table(pa.table({"text": ["good", "bad"], "label": [1, 0]}), "train.parquet")
    >>> fl.read("train.parquet", fl.Parquet(columns=["label"])).take([0, 1])
    {'label': array([1, 0])}
    """

    _: KW_ONLY
    partitions: bool | Mapping[str, type] = False

    _wide: ClassVar[Collection[str]] = ()  # the INT96 columns that are read in microseconds
    _suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq", ".parq")
    _spelling = "Parquet(columns)"

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.partitions
        if not (
            isinstance(given, bool) or (isinstance(given, Mapping) and all(t in (int, str) for t in given.values()))
        ):
            raise TypeError(
                f'partitions must be True, False or a dict such as {{"year": int, "city": str}}, not {quoted(given)}. '
                "To choose among them, name them in columns=."
            )

    def __hash__(self) -> int:
        return hash(self.columns)

    def _for(self, files: Sequence[File], below: Sequence[str]) -> "Parquet":
        """With the keys and types of these files' partitions. `below` is as for `keys_below`."""
        if not isinstance(self.partitions, bool) or not (self.partitions or self.columns):
            return self
        named = [name for name in self.columns or () if name in partitions.values_of(files[0])]
        keys = dict.fromkeys([*(partitions.keys_below(files, below) if self.partitions else ()), *named])
        if not self.partitions and keys:  # where the files have these columns too, nothing changes
            with closing(Parquet()._reader(files[0], None)) as reader:
                keys = dict.fromkeys(key for key in keys if key not in reader.schema.names)
        return replace(self, partitions=partitions.types_of(files, keys)) if keys else self

    def _read(self, files: Sequence[File]) -> Dataset:
        try:
            return super()._read(files)
        except BeyondNanoseconds as error:
            wider = self._wider(error)
        return wider._read(files)

    def _opener(self, files: Sequence[File]) -> Opener:
        try:
            return super()._opener(files)
        except BeyondNanoseconds as error:
            wider = self._wider(error)
        return wider._opener(files)

    def _wider(self, error: DataError) -> "Parquet":
        return _WithWideTimes(self.columns, partitions=self.partitions, wide=(*self._wide, str(error.column)))

    def _batch_file(self, file: File, source: pa.NativeFile, extent: Extent) -> BatchFile:
        opened = _ParquetFile(source, extent, self._wide, file.name)
        return opened if isinstance(self.partitions, bool) else _Partitioned(opened, file, self.partitions)

    def _read_footer(self, file: File, likely: int | None) -> Footer | None:
        return parquet_footer(file, likely)


@dataclass(frozen=True, kw_only=True)
class _WithWideTimes(Parquet):
    """`wide` is a field here, so that it is part of a cache's name."""

    wide: tuple[str, ...] = ()

    @property
    def _wide(self) -> Collection[str]:  # type: ignore[override]
        return self.wide


class _Partitioned:
    """A file with a column more for each of its folders' keys, unless it has that column itself."""

    def __init__(self, opened: BatchFile, file: File, types: Mapping[str, type]) -> None:
        self._opened, own = opened, opened.schema
        values = partitions.typed_values(file, {key: kind for key, kind in types.items() if key not in own.names})
        self._values = {key: pa.scalar(values[key], pa.int64() if types[key] is int else pa.string()) for key in values}
        self.schema = pa.schema([*own, *((key, value.type) for key, value in self._values.items())], own.metadata)

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        batches = self._opened.batches([name for name in names if name not in self._values], mark)
        return ((marks, self._with_values(batch, names)) for marks, batch in batches)

    def _with_values(self, batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
        arrays = [pa.repeat(self._values[name], len(batch)) if name in self._values else batch[name] for name in names]
        return pa.RecordBatch.from_arrays(arrays, names)


class _ParquetFile:
    """A mark is the number of a row group."""

    def __init__(self, source: pa.NativeFile, extent: Extent, wide: Collection[str], path: str) -> None:
        from pyarrow.parquet import ParquetFile

        # Buffered, so that a large row group is not held whole.
        known = extent.footer and extent.footer.parsed
        opened = partial(ParquetFile, source, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)
        self._file = opened(metadata=known)
        old = int96_columns(self._file)
        self._int96 = Int96Columns(partial(opened, metadata=self._file.metadata), old, wide, path) if old else None
        self._stop = min(extent.stop, self._file.num_row_groups)
        self._announce, self._is_piece = announcer(source), known is not None
        self.schema = self._int96.schema(self._file.schema_arrow) if self._int96 else self._file.schema_arrow
        self._small_bytes = for_width(SMALL_BATCH_BYTES, len(self.schema))
        self._flat = all(map(pa.types.is_primitive, self.schema.types))
        self._coded = extent.coded(self.schema)
        # Each batch gets its own copy of the dictionaries, so fewer are quicker. A file read alone can afford that.
        self._coded_times = 4 if extent.ahead else 2
        self._reading = lru_cache(1)(partial(opened, metadata=self._file.metadata)) if self._coded else None
        self._nested = any(map(pa.types.is_nested, self.schema.types))

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        """A remote file that is read in part is told which bytes, since reading ahead would fetch the others too."""
        if self._announce is None or not (self._is_piece or len(names) < len(self.schema)):
            return self._batches(names, mark, lambda group: None)
        requests = _Requests(self._file, names, range(mark, self._stop), self._announce)
        if self._is_piece:
            requests.extend()
        return self._batches(names, mark, requests.reach)

    def _batches(
        self, names: list[str], mark: int, reach: Callable[[int], None]
    ) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        most = 1  # row groups in one call
        while mark < self._stop:
            marks, rows = self._small_groups(mark, most)
            reach(max(marks))
            batches = self._at_once(names, marks, rows) or self._one_by_one(names, marks)
            size = 0
            for within, batch in self._int96.mended(batches, list(marks), names) if self._int96 else batches:
                size += batch.get_total_buffer_size()
                yield within, batch.select(names)  # for the name "a.b", Arrow also reads the field b of a column a
            mark += len(marks)
            # By their decoded size, since the metadata has only the encoded one, which may be far smaller.
            most = max(1, len(marks) * self._small_bytes // max(1, size))

    def _small_groups(self, first: int, most: int) -> tuple[Marks, int]:
        """The row groups from `first` on that together are small, or else just that one; and their count of rows."""
        marks: Marks = {}
        rows = size = most_decoded = 0
        for group in range(first, min(first + most, self._stop)):
            metadata = self._file.metadata.row_group(group)
            size += metadata.total_byte_size
            most_decoded += self._most_decoded(metadata)
            if marks and (
                size > self._small_bytes or rows + metadata.num_rows > _BATCH_ROWS or most_decoded > _SAFE_BYTES
            ):
                break
            marks[group] = rows
            rows += metadata.num_rows
        return marks, rows

    def _at_once(self, names: list[str], marks: Marks, rows: int) -> list[tuple[Marks, pa.RecordBatch]]:
        """Several row groups in one call, which costs more than reading a tiny one. Empty if that fails.

        It fails for nested dictionaries, and for a damaged group, where the rows before it must still be read.
        """
        if len(marks) > 1 and rows:
            with suppress(pa.ArrowException, OSError):
                batches = self._file.iter_batches(rows, row_groups=list(marks), columns=names, use_threads=False)
                return [({} if number else marks, batch) for number, batch in enumerate(batches)]
        return []

    def _one_by_one(self, names: list[str], groups: Iterable[int]) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        size = for_width(BATCH_BYTES // 4, len(self.schema))
        for group in groups:
            metadata = self._file.metadata.row_group(group)
            coded = self._dictionaries(metadata, names)
            file = self._reading(read_dictionary=coded) if self._reading and coded else self._file
            times = self._coded_times if coded else 1
            most = max(1, times * min(_BATCH_ROWS, size * metadata.num_rows // max(1, metadata.total_byte_size)))
            small = coded and all(
                name in coded or pa.types.is_primitive(self.schema.field(name).type) for name in names
            )
            rows = most if small or self._most_decoded(metadata) <= _SAFE_BYTES else min(most, _FIRST_ROWS)
            batches = file.iter_batches(rows, row_groups=[group], columns=names, use_threads=False)
            for number, batch in enumerate(batches):
                fitting = 4 * times * size * len(batch) // max(1, batch.get_total_buffer_size())
                rows = max(1, min(most, _GROWTH * rows, fitting))
                file.reader.set_batch_size(rows)  # the open iterator takes it for its next batch
                yield {} if number else {group: 0}, batch

    def _dictionaries(self, group: Any, names: list[str]) -> tuple[str, ...]:
        """The columns of this row group that are to be read as the dictionaries which it holds."""
        leaves = leaves_of(self._file, self._coded.intersection(names)) if self._coded else ()
        return tuple(
            chunk.path_in_schema
            for chunk in map(group.column, leaves)
            if chunk.has_dictionary_page and chunk.total_uncompressed_size <= _CODED_BYTES * group.num_rows
        )

    def _most_decoded(self, group: Any) -> int:
        """At most how many bytes a row group decodes to. Its metadata counts only once a value that rows repeat."""
        if self._flat:
            return int(8 * group.num_rows * group.num_columns)
        values = group.num_rows
        if self._nested:
            values = max(group.column(column).num_values for column in range(group.num_columns))
        return int(values * group.total_byte_size)


class _Requests:
    """Announces the column chunks of some row groups, a stretch of groups ahead of the one that is read."""

    def __init__(self, file: Any, names: list[str], groups: range, announce: Callable[[Ranges], None]) -> None:
        self._metadata, self._announce, self._stop = file.metadata, announce, groups.stop
        self._leaves = leaves_of(file, names)
        self._last = self._next = groups.start  # where the stretch that was announced last begins and ends

    def reach(self, group: int) -> None:
        while self._last <= group and self._next < self._stop:
            self.extend()

    def extend(self) -> None:
        ranges: list[tuple[int, int]] = []
        self._last, size = self._next, 0
        while self._next < self._stop:
            chunks = list(map(self._metadata.row_group(self._next).column, self._leaves))
            size += sum(chunk.total_compressed_size for chunk in chunks)
            if ranges and size > _AHEAD_BYTES:
                break
            ranges += map(_range_of, chunks)
            self._next += 1
        self._announce(ranges)


def leaves_of(file: Any, names: Collection[str]) -> list[int]:
    """The numbers of the column chunks that these columns have in each row group."""
    chosen = set(names)
    return [leaf for leaf, path in enumerate(file.reader.column_paths) if path[0] in chosen]


def _range_of(chunk: Any) -> tuple[int, int]:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return start, start + chunk.total_compressed_size
