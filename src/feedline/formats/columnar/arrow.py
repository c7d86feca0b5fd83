"""Arrow's own files: the file format, also called Feather, and the stream format."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from feedline.formats.columnar.batches import BatchFile, Marks
from feedline.formats.columnar.format import ColumnarFormat
from feedline.storage.file import File


@dataclass(frozen=True)
class Arrow(ColumnarFormat):
    """Arrow IPC, as a file (Feather) or as a stream, which is how Hugging Face saves a dataset.

    Args:
        columns: The columns to read, in this order.

    >>> import pyarrow as pa, feedline as fl
    >>> table = pa.table({"ids": [[1, 2], [3]], "label": [1, 0]})
    >>> with pa.ipc.new_file("train.arrow", table.schema) as writer:
    ...     writer.write_table(table)
    >>> fl.read("train.arrow", fl.Arrow(columns=["ids"]))[1]
    {'ids': array([3])}
    """

    _suffixes: ClassVar[tuple[str, ...]] = (".arrow", ".arrows", ".feather", ".ipc")
    _spelling = "Arrow(columns)"

    def _seeks(self, file: File) -> bool:
        if not super()._seeks(file):
            return False
        with closing(self._reader(file, None)) as reader:
            return not isinstance(reader.opened, _IpcStream) or reader.opened.seeks

    def _batch_file(self, source: pa.NativeFile) -> BatchFile:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        return _IpcFile(source) if is_file else _IpcStream(source)


class _IpcFile:
    """A mark is the number of a batch."""

    def __init__(self, source: pa.NativeFile) -> None:
        self._file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._file.schema

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        for number in range(mark, self._file.num_record_batches):
            yield {number: 0}, self._file.get_batch(number).select(names)


class _IpcStream:
    """A mark is a batch's offset. A file with dictionaries has only mark 0, since batches need the ones before."""

    def __init__(self, source: pa.NativeFile) -> None:
        self._source = source
        self._reader = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._reader.schema
        self.seeks = not any("dictionary<" in str(kind) for kind in self.schema.types)

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        if mark:
            self._source.seek(mark)
        for batch in self._reader:
            yield {mark: 0} if self.seeks else {}, batch.select(names)
            mark = self._source.tell()
