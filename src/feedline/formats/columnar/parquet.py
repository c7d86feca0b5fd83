"""Parquet."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from feedline.formats.columnar.batches import BATCH_BYTES, SMALL_BATCH_BYTES, BatchFile, Extent, Marks
from feedline.formats.columnar.footers import Footer, parquet_footer
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.format import for_width
from feedline.storage.file import File, Ranges, announcer

_BATCH_ROWS = 1 << 14
_SAFE_BYTES = 1 << 29  # if rows could decode to more than this, a few are read first to see how large they are
_FIRST_ROWS = 16
_GROWTH = 16
_AHEAD_BYTES = 1 << 22  # small row groups are requested from a store together, up to this size


@dataclass(frozen=True)
class Parquet(ColumnarFormat):
    """Parquet files. The columns have the types that the files give them.

    Args:
        columns: The columns to read, in this order.

    >>> import pyarrow as pa, pyarrow.parquet as pq, feedline as fl
    >>> pq.write_table(pa.table({"text": ["good", "bad"], "label": [1, 0]}), "train.parquet")
    >>> fl.read("train.parquet", fl.Parquet(columns=["label"])).take([0, 1])
    {'label': array([1, 0])}
    """

    _suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq", ".parq")
    _spelling = "Parquet(columns)"

    def _batch_file(self, source: pa.NativeFile, extent: Extent) -> BatchFile:
        return _ParquetFile(source, extent)

    def _footer(self, file: File, likely: int | None) -> Footer | None:
        return parquet_footer(file, likely)


class _ParquetFile:
    """A mark is the number of a row group."""

    def __init__(self, source: pa.NativeFile, extent: Extent) -> None:
        from pyarrow.parquet import ParquetFile

        # Buffered, so that a large row group is not held whole.
        known = extent.footer and extent.footer.parsed
        self._file = ParquetFile(
            source, metadata=known, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
        )
        self._stop = min(extent.stop, self._file.num_row_groups)
        self._announce, self._is_piece = announcer(source), known is not None
        self.schema = self._file.schema_arrow
        self._small_bytes = for_width(SMALL_BATCH_BYTES, len(self.schema))
        self._flat = all(map(pa.types.is_primitive, self.schema.types))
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
            for within, batch in batches:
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
            most = max(1, min(_BATCH_ROWS, size * metadata.num_rows // max(1, metadata.total_byte_size)))
            rows = most if self._most_decoded(metadata) <= _SAFE_BYTES else min(most, _FIRST_ROWS)
            batches = self._file.iter_batches(rows, row_groups=[group], columns=names, use_threads=False)
            for number, batch in enumerate(batches):
                rows = max(1, min(most, _GROWTH * rows, 4 * size * len(batch) // max(1, batch.get_total_buffer_size())))
                self._file.reader.set_batch_size(rows)  # the open iterator takes it for its next batch
                yield {} if number else {group: 0}, batch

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
