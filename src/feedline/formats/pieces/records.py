"""Pieces of a format of records: the records that begin in a range of bytes."""

import zlib
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.data.pickling import cached_property
from feedline.data.wanted import Wanted
from feedline.formats.format import SAMPLE_BYTES, SAMPLE_FILES, FileReader
from feedline.formats.pieces.cutter import END, UNKNOWN, Cutter, NoRows, Piece, kept, may_cut
from feedline.formats.records.format import RecordFormat, RecordOpener
from feedline.formats.records.parser import UNKNOWN_LINE, Records, Start
from feedline.formats.records.reader import RecordReader
from feedline.formats.records.survey import smaller_sample
from feedline.storage.file import HEAD_BYTES, File
from feedline.storage.remote.address import is_url
from feedline.storage.remote.retries import map_concurrently

# Every rank reads the sample for types, so it is a small part of the data, within these bounds.
LEAST_SAMPLE_BYTES, SAMPLE_SHARE = 3 << 16, 256
_SMALL_BYTES = 1 << 16  # a file that is one piece, and no larger, is fetched in one request with its header
_LINE_END_BYTES = 4  # read before a range, to see whether a line ends just there
_FIRST_BYTES, _FIRST_FILES = 1 << 16, 16  # that go into the digest, and so never change


class _Opened(NamedTuple):
    """`file` keeps its first bytes. `seeks`: its records can be read from any of them on."""

    file: File
    start: Start
    seeks: bool


class RecordCutter(Cutter):
    format: RecordFormat

    def __init__(self, format: RecordFormat, files: Sequence[File], wanted: Wanted | None) -> None:
        super().__init__(format, files, wanted)
        self._sample_bytes = min(SAMPLE_BYTES, max(LEAST_SAMPLE_BYTES, int(self.sizes.sum()) // SAMPLE_SHARE))
        self._opened = kept(self._look_at)

    @cached_property
    def opener(self) -> RecordOpener:
        with smaller_sample(self._sample_bytes):
            return RecordOpener(self.format, [*self._sampled, *self.files[len(self._sampled) :]])

    @cached_property
    def _sampled(self) -> list[File]:
        """The files that the sample will take, each with that much of it fetched, all at once."""
        files, left = list[File](), self._sample_bytes
        while left > 0 and len(files) < min(SAMPLE_FILES, len(self.files)):
            file = self.files[len(files)]
            files.append(file.keeping((0, min(file.size, self._sample_bytes * 5 // 4 + 2 * HEAD_BYTES))))
            left -= file.size
        if len(files) > 1 and is_url(files[0].path):
            map_concurrently(_first_bytes, files, threads=SAMPLE_FILES // 2)
        return files

    def sample(self) -> bytes:
        """Of the first files, which the sample for types has fetched."""
        found = b""
        for file in self._sampled[:_FIRST_FILES]:
            found += _first_bytes(file) if len(found) < _FIRST_BYTES else b""
        return found[:_FIRST_BYTES]

    def uncounted(self) -> Array:
        """The first file tells whether the others can be cut, unless its name says that it is compressed."""
        first = self._opened(self._first_filled)
        cuts = first.start.parser.by_lines and (first.seeks or not may_cut(first.file))
        return self._even_ranges(self.step) if cuts else super().uncounted()

    def counted(self, number: int) -> list[Piece]:
        opened = self._opened(number)
        starts = self._range_starts(number) if opened.seeks else np.zeros(1, np.int64)
        marks: list[tuple[int, int, int, int]] = []
        rows = reached = 0
        with closing(self.open(Piece(number, 0, END, opened.file.size), None)) as reader:
            while (records := reader.read(END)) is not None:
                offsets = records.starts + records.offset
                owners = np.searchsorted(starts, offsets, side="right")
                for row in np.flatnonzero(np.diff(owners, prepend=reached)).tolist():
                    start = int(offsets[row]) if marks else 0
                    marks.append((start, rows + row, int(records.lines[row]), zlib.crc32(records.raw(row))))
                rows, reached = rows + len(records), int(owners[-1])
        return self._between(number, marks or [(0, 0, UNKNOWN, 0)], rows)

    def open(self, piece: Piece, state: list[int] | None) -> FileReader:
        file, start, seeks = self._opened(piece.file)
        first, stop = piece.start, piece.stop
        if piece.rows != UNKNOWN:
            start = Start(start.parser, first, piece.first) if first else start
        elif not (seeks and start.parser.by_lines):
            if first:
                return NoRows()
            stop = END
        elif first or stop < END:
            start = Start(start.parser, max(start.offset, first - _LINE_END_BYTES), UNKNOWN_LINE)
        start = Start(start.parser, *state) if state else start
        # A little past the end, where the last record ends, or the next shows that it has.
        beyond = 2048 if piece.rows != UNKNOWN else 2 * int(self.opener.row_bytes) + 256
        end = min(file.size, stop + min(beyond, max(64, piece.size // 24))) if seeks else END
        file = file.expecting([(start.offset if seeks else 0, end)])
        return _RangeReader(file, self.format._encoding, start, range(first, stop), end)

    def checksum(self, piece: Piece, first: Any) -> int:
        return zlib.crc32(first.raw(0))

    def _look_at(self, number: int) -> _Opened:
        file = self.files[number]
        if number < len(self._sampled):
            file = self._sampled[number]
        else:
            file = file.keeping((0, file.size if file.size <= min(self.step, _SMALL_BYTES) else HEAD_BYTES))
        return _Opened(file, self.opener.start(number, file), self.format._seeks(file))


def _first_bytes(file: File) -> bytes:
    with file.open() as handle:
        return handle.read(_FIRST_BYTES) or b""


class _Passed(Exception):
    """No further record begins in the range."""


class _RangeReader(RecordReader):
    """The records that begin in `span`. It reads beyond the byte `end` only for one that goes on there."""

    def __init__(self, file: File, encoding: str, start: Start, span: range, end: int) -> None:
        super().__init__(file, encoding, start)
        self._span, self._end = span, end

    def _scan(self) -> Records | None:
        try:
            while self._offset < self._span.stop and (records := super()._scan()) is not None:
                edges = self._span.start - records.offset, self._span.stop - records.offset
                first, last = np.searchsorted(records.starts, edges).tolist()
                if last < len(records):
                    self._offset = self._span.stop
                if first < last:
                    return records[first:last]
        except _Passed:
            self._offset = self._span.stop
        return None

    def _extend(self) -> None:
        reached = self._offset + len(self._unscanned)
        if self._offset >= self._span.stop or (self._offset < self._span.start and reached > self._span.stop):
            raise _Passed
        if self._end < self._file.size:
            self._step = min(self._step, len(self._unscanned) + max(self._end - reached, 0) or HEAD_BYTES)
        super()._extend()
