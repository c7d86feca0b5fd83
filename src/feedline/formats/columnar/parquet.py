"""Parquet."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from feedline.formats.columnar.batches import BATCH_BYTES, SMALL_BATCH_BYTES, BatchFile, Marks
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.format import for_width

_BATCH_ROWS = 1 << 14
_SAFE_BYTES = 1 << 29  # if rows could decode to more than this, a few are read first to see how large they are
_FIRST_ROWS = 16
_GROWTH = 16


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

    def _batch_file(self, source: pa.NativeFile) -> BatchFile:
        return _ParquetFile(source)


class _ParquetFile:
    """A mark is the number of a row group."""

    def __init__(self, source: pa.NativeFile) -> None:
        from pyarrow.parquet import ParquetFile

        # Buffered, so that a large row group is not held whole.
        self._file = ParquetFile(source, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)
        self.schema = self._file.schema_arrow
        self._small_bytes = for_width(SMALL_BATCH_BYTES, len(self.schema))
        self._flat = all(map(pa.types.is_primitive, self.schema.types))
        self._nested = any(map(pa.types.is_nested, self.schema.types))

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        most = 1  # row groups in one call
        while mark < self._file.num_row_groups:
            marks, rows = self._small_groups(mark, most)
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
        for group in range(first, min(first + most, self._file.num_row_groups)):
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
