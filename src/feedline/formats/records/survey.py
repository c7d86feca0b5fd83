"""A pass over the records, all or the first, that finds their types and their faults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from feedline.errors import DataError, Place
from feedline.formats.format import SAMPLE_BYTES, SAMPLE_FILES, SAMPLE_ROWS
from feedline.formats.records.parser import Fault, Faults, Parser, Records, Start, Tally, Types
from feedline.formats.records.reader import RecordReader
from feedline.formats.records.text import encoding_faults
from feedline.storage.file import File

_JUDGE_AFTER = 1000  # records, after which a file that is all bad is refused without reading to its end


@dataclass
class Findings:
    """`starts` and `counts` have an entry for each file surveyed. `first` is the first file's parser."""

    first: Parser
    starts: list[Start] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    types: Types = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    size: int = 0
    bad: int = 0


def survey(
    files: Sequence[File],
    encoding: str,
    first: Parser,
    start_of: Callable[[File, Parser], Start],
    tally: Tally,
    each: Callable[[Records, int], None] | None,
) -> Findings:
    """Survey the first records, or with `each` all: it gets every chunk, and the count of the file's rows before it."""
    whole, findings = each is not None, Findings(first)
    parsers: dict[Parser, Parser] = {}
    first_error, rows = None, 0
    for number, file in enumerate(files):
        if not whole and rows and (number >= SAMPLE_FILES or rows >= SAMPLE_ROWS or findings.size >= SAMPLE_BYTES):
            break
        start = start_of(file, first)
        start = start._replace(parser=parsers.setdefault(start.parser, start.parser))
        check = _FileCheck(file, start.parser)
        with RecordReader(file, encoding, start) as reader:
            while whole or (rows < SAMPLE_ROWS and findings.size < SAMPLE_BYTES):
                records = reader.read() if whole else reader.read(SAMPLE_ROWS - rows)
                if records is None:
                    check.finish(tally)
                    break
                if each:
                    each(records, check.rows)
                check.add(records, tally)
                if whole:  # a stream's sample ends with a chunk, so other chunks could give it other types
                    reader.columns = tally.width
                rows += len(records)
                findings.size += len(records.extent)
        findings.starts.append(start)
        findings.counts.append(check.rows)
        findings.bad += check.bad
        first_error = first_error or check.first_error
    if not rows:
        raise DataError("found no rows." if len(files) == 1 else "found no rows in any file.", path=files[0].name)
    try:
        findings.types, findings.warnings = tally.types(), tally.warnings()
    except DataError as error:
        error.path = error.path or files[0].name
        raise
    if whole and (bad := findings.bad):
        findings.warnings.append(
            f"{bad:,} of {rows:,} records {'is' if bad == 1 else 'are'} bad. Fetching one raises, unless the loader "
            f'has on_error="skip". The first: {first_error}'
        )
    return findings


class _FileCheck:
    """Tells a file with some bad records from one that is wrong as a whole."""

    def __init__(self, file: File, parser: Parser) -> None:
        self._file, self._parser = file, parser
        self.rows = self.bad = self._not_text = 0
        self.first_error: DataError | None = None
        self._first_not_text: DataError | None = None

    def add(self, records: Records, tally: Tally) -> None:
        not_text = encoding_faults(records) if self._parser.text else {}
        rows = np.delete(np.arange(len(records)), list(not_text)) if not_text else np.arange(len(records))
        readable = records[rows] if not_text else records
        found = self._parser.survey(readable, tally, partial(self._place, readable)) if len(rows) else {}
        faults: Faults = {int(rows[row]): fault for row, fault in found.items()} | not_text
        self.rows += len(records)
        self.bad += len(faults)
        self._not_text += len(not_text)
        self.first_error = self.first_error or self._first(records, faults)
        self._first_not_text = self._first_not_text or self._first(records, not_text)
        if self.rows >= _JUDGE_AFTER:
            self._judge()

    def finish(self, tally: Tally) -> None:
        self._judge()
        tally.end_file(self._file)

    def _judge(self) -> None:
        # Damage spoils a few records, but a wrong encoding every line with an accent: over 1% is taken for that.
        if self._first_not_text and 100 * self._not_text > self.rows:
            raise self._first_not_text
        if self.first_error and self.bad == self.rows:
            raise self.first_error

    def _first(self, records: Records, faults: dict[int, Fault]) -> DataError | None:
        return self._place(records, min(faults)).error(*faults[min(faults)]) if faults else None

    def _place(self, records: Records, row: int) -> Place:
        return self._parser.place(self._file, records.lines[row], records.offset + records.starts[row])
