"""Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from feedline.formats.columnar.batches import BATCH_BYTES, BatchFile
from feedline.formats.columnar.format import ColumnarFormat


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

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        for group in range(mark, self._file.num_row_groups):
            metadata = self._file.metadata.row_group(group)
            rows = max(1, min(1 << 14, BATCH_BYTES // 4 * metadata.num_rows // max(1, metadata.total_byte_size)))
            for batch in self._file.iter_batches(rows, row_groups=[group], columns=names, use_threads=False):
                yield group, batch
