"""Reading one file's records in order, a chunk at a time."""

from typing import Self

import numpy as np

from feedline.columns import memory
from feedline.errors import DataError
from feedline.formats.format import for_width
from feedline.formats.records.parser import Gap, Records, Start
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File

CHUNK_BYTES = 1 << 20
CHUNK_RECORDS = 1 << 15
MAX_RECORD_BYTES = 1 << 27


def chunk_bytes(columns: int) -> int:
    """How much to read at once. Tables of records count as wide early, since a cell of tar takes a kilobyte."""
    return min(for_width(CHUNK_BYTES, 4 * columns), 32 * CHUNK_BYTES)


class RecordReader:
    """`columns` is how many the records are known to have. It sets the size of chunks, and may be raised later.

    A chunk has more than `most` bytes only if a record has.
    """

    def __init__(self, file: File, encoding: str, start: Start, columns: int = 1, most: int = MAX_RECORD_BYTES) -> None:
        self._file, self.columns, self._most = file, columns, most
        self._parser, self._offset, self._line = start  # the offset and line at which `_unscanned` begins
        self._source = PlainBytes(file, encoding, start.offset)
        self._unscanned = np.empty(0, np.uint8)
        self._step = min(chunk_bytes(columns), most, file.size + 1)
        self._final = self._ended = False
        self._waiting: Records | None = None

    def read(self, count: int = CHUNK_RECORDS) -> Records | None:
        """From one to `count` records, or None at the end."""
        records = self._waiting or self._scan()
        if records is None:
            return None
        if len(records) <= count:
            self._waiting = None
            return records
        self._waiting = records[count:]
        return records[:count]

    def state(self) -> list[int]:
        """The offset and line at which a new reader gives the next record."""
        if self._waiting:
            return [self._waiting.offset + int(self._waiting.starts[0]), int(self._waiting.lines[0])]
        return [self._offset, self._line]

    def pass_over(self, gap: Gap) -> None:
        """If the file ends in the gap, the state stays at its start, where a new reader can tell what it is."""
        start = self._offset, self._line
        while True:
            try:
                end, lines = gap.pass_over(self._unscanned, self._final)
            except DataError as error:
                raise DataError(error.args[0], path=self._file.name) from None
            used = len(self._unscanned) if end is None else end
            self._unscanned, self._offset, self._line = self._unscanned[used:], self._offset + used, self._line + lines
            if end is not None:
                return
            if self._final:
                (self._offset, self._line), self._ended = start, True
                return
            self._extend()

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _scan(self) -> Records | None:
        while not self._ended:
            data, offset, line = self._unscanned, self._offset, self._line
            found = np.empty((3, min(CHUNK_RECORDS, len(data))), np.int64)
            count, used, lines = self._parser.scan(data, self._final, found) if len(data) else (0, 0, 0)
            self._unscanned, self._offset, self._line = data[used:], offset + used, line + lines
            if count:
                starts, ends = found[:2, :count].copy()  # a shuffle window holds them, and most of `found` is unused
                return Records(data, starts, ends, found[2, :count] + line, offset)
            if (gap := self._parser.gap(self._unscanned)) is not None:
                self.pass_over(gap)
            elif not self._final:
                self._extend()
            elif problem := self._parser.unfinished(self._unscanned.tobytes()):
                raise self._error(problem)
            else:
                break
        return None

    def _extend(self) -> None:
        kept = len(self._unscanned)
        if kept > MAX_RECORD_BYTES:
            cause = self._parser.unfinished(self._unscanned[:CHUNK_BYTES].tobytes()) or "check the file's line ends."
            raise self._error(f"no record ends within {MAX_RECORD_BYTES >> 20} MiB, which is the limit: {cause}")
        # Always a new buffer, since records that were handed out point into the old one.
        data = memory.empty(min(max(self._step, 2 * kept), MAX_RECORD_BYTES + 2), np.uint8)
        data[:kept] = self._unscanned
        try:
            size = kept + self._source.read_into(data[kept:].data)
        except DataError as error:
            raise self._error(f"reading stops here, since {error.args[0]}") from None
        self._unscanned, self._final = data[:size], size < len(data)
        self._step = min(chunk_bytes(self.columns), self._most, 4 * self._step)

    def _error(self, problem: str) -> DataError:
        rest = self._unscanned[:1000].tobytes() if self._parser.text else b""
        line = self._line + rest.count(b"\n", 0, len(rest) - len(rest.lstrip(b", \t\r\n")))
        return self._parser.place(self._file, line, self._offset).error(problem)
