"""A format of records, and the stream that is built from its parsers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from feedline.data.dataset import Dataset
from feedline.formats.format import STRIDE_BYTES, Format, Opener
from feedline.formats.records.loading import load
from feedline.formats.records.parser import MOST_CELLS, Parser, Records, Start, Tally
from feedline.formats.records.reader import CHUNK_RECORDS, RecordReader
from feedline.formats.records.survey import survey
from feedline.formats.records.undecoded import Undecoded
from feedline.storage.file import File
from feedline.storage.remote.address import is_url


class RecordFormat(Format):
    """`whole` is True for `read`, which may look at every record, and False for `stream`."""

    _parser_type: ClassVar[type[Parser]]

    @abstractmethod
    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        """How the first file is written. The others must agree with it."""

    @abstractmethod
    def _start(self, file: File, first: Parser) -> Start: ...

    @abstractmethod
    def _tally(self, whole: bool) -> Tally: ...

    def _read(self, files: Sequence[File]) -> Dataset:
        return load(self, files)

    def _opener(self, files: Sequence[File]) -> Opener:
        return RecordOpener(self, files)


class RecordOpener(Opener):
    def __init__(self, format: RecordFormat, files: Sequence[File]) -> None:
        findings = survey(format, files)
        self._format, self._files, self._first, self._types = format, files, findings.first, findings.types
        self._starts = dict(enumerate(findings.starts))
        rows = STRIDE_BYTES * sum(findings.counts) // max(1, findings.size)
        self.stride = max(1, min(rows, CHUNK_RECORDS, MOST_CELLS // len(findings.types)))
        self.warnings = findings.warnings
        self.quick = not is_url(files[0].path) and format._seeks(files[0])

    def open(self, number: int, state: list[int] | None) -> RecordReader:
        if number not in self._starts:
            start = self._format._start(self._files[number], self._first)
            self._starts[number] = start._replace(parser=self._first) if start.parser == self._first else start
        start = self._starts[number]
        return RecordReader(self._files[number], self._format._encoding, Start(start.parser, *(state or start[1:])))

    def join(self, pieces: Sequence[tuple[int, Records]], first: int) -> Dataset:
        parts = [(self._files[number], self._starts[number].parser, records) for number, records in pieces]
        return Undecoded(parts, self._types, first)
