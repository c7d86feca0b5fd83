"""Arrow's own files: the file format, also called Feather, and the stream format."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from feedline.formats.columnar.batches import WHOLE, BatchFile, Extent, Marks
from feedline.formats.columnar.footers import Footer, arrow_footer
from feedline.formats.columnar.format import ColumnarFormat
from feedline.storage.file import File, announcer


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

    def _batch_file(self, file: File, source: pa.NativeFile, extent: Extent) -> BatchFile:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        return _IpcFile(source, extent.stop) if is_file else _IpcStream(source, extent.stop)

    def _read_footer(self, file: File, likely: int | None) -> Footer | None:
        return arrow_footer(file, likely)


class _IpcFile:
    """A mark is the number of a batch."""

    def __init__(self, source: pa.NativeFile, stop: int) -> None:
        self._source, self._stop = source, stop
        self._file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._file.schema

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        file = self._file
        if len(names) < len(self.schema):
            fields = sorted(map(self.schema.get_field_index, names))
            file = pa.ipc.open_file(
                self._source, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
            )
        for number in range(mark, min(self._stop, file.num_record_batches)):
            yield {number: 0}, file.get_batch(number).select(names)


class _IpcStream:
    """A mark is a batch's offset. A file with dictionaries has only mark 0, since batches need the ones before."""

    def __init__(self, source: pa.NativeFile, stop: int) -> None:
        self._source, self._stop = source, stop
        self._reader = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._reader.schema
        self.seeks = not any("dictionary<" in str(kind) for kind in self.schema.types)

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        if mark:
            self._source.seek(mark)
        if self._stop < WHOLE.stop and (announce := announcer(self._source)):
            announce([(self._source.tell(), self._stop)])
        for batch in self._reader:
            yield {mark: 0} if self.seeks else {}, batch.select(names)
            if (mark := self._source.tell()) >= self._stop:
                return
