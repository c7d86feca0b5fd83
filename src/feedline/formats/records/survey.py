"""A pass over the records, all or the first, that finds their types and their faults."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from feedline.errors import DataError, Place, quoted
from feedline.formats.format import SAMPLE_BYTES, SAMPLE_FILES, SAMPLE_ROWS
from feedline.formats.records.parser import Fault, Faults, Parser, Records, Start, Tally, Types
from feedline.formats.records.reader import MAX_RECORD_BYTES, RecordReader
from feedline.formats.records.text import encoding_faults, is_blank
from feedline.storage.file import File

_FURTHER = 8  # times a stream's sample is searched for the first values of a column
_JUDGE_AFTER = 1000  # records, after which a file that is all bad is refused without reading to its end


@dataclass
class Findings:
    """`starts` and `counts` have an entry for each file surveyed. `first` is the first file's parser.

    `doubt` is the warning of `Parser.doubt`, if there was one. `valueless` is as in `Tally`.
    """

    first: Parser
    starts: list[Start] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    types: Types = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    size: int = 0
    bad: int = 0
    doubt: str | None = None
    valueless: list[str] = field(default_factory=list)
    complete: bool = False


_least_bytes = ContextVar[int | None]("least_bytes", default=None)


@contextmanager
def smaller_sample(size: int) -> Iterator[None]:
    """Within it, a stream's sample ends after `size` bytes if every column has a value. It reads a quarter more."""
    token = _least_bytes.set(size if size < SAMPLE_BYTES else None)
    try:
        yield
    finally:
        _least_bytes.reset(token)


def survey(
    files: Sequence[File],
    encoding: str,
    first: Parser,
    start_of: Callable[[File, Parser], Start],
    tally: Tally,
    each: Callable[[Records, int], None] | None,
    further: bool = False,
) -> Findings:
    """Survey the first records, or with `each` all: it gets every chunk, and the count of the file's rows before it.

    With `further`, the first records are those of a larger sample.
    """
    whole, findings = each is not None, Findings(first)
    parsers: dict[Parser, Parser] = {}
    first_error, rows = None, 0
    most_files, most_bytes = (limit * (_FURTHER if further else 1) for limit in (SAMPLE_FILES, SAMPLE_BYTES))
    most_rows = most_bytes if further else SAMPLE_ROWS
    least = None if further else _least_bytes.get()

    def enough() -> bool:
        if least is not None and findings.size >= least and not tally.valueless():
            return True
        return not whole and (rows >= most_rows or findings.size >= most_bytes)

    for number, file in enumerate(files):
        if not whole and rows and (number >= most_files or enough()):
            break
        start = start_of(file, first)
        start = start._replace(parser=parsers.setdefault(start.parser, start.parser))
        check = _FileCheck(file, start.parser)
        with RecordReader(file, encoding, start, most=MAX_RECORD_BYTES if least is None else least // 4) as reader:
            while not enough():
                records = reader.read() if whole else reader.read(most_rows - rows)
                if records is None:
                    check.finish(tally)
                    findings.complete = number == len(files) - 1
                    break
                if each:
                    each(records, check.rows)
                check.add(records, tally)
                findings.doubt = findings.doubt or start.parser.warning(file, records)
                if whole:  # a stream's sample ends with a chunk, so other chunks could give it other types
                    reader.columns = tally.width
                rows += len(records)
                findings.size += len(records.extent)
        findings.starts.append(start)
        findings.counts.append(check.rows)
        findings.bad += check.bad
        first_error = first_error or check.first_error
    if not rows:
        problem = "found no rows." if len(files) == 1 else "found no rows in any file."
        if len(files) == 1 and first.text and is_blank(files[0], encoding):
            problem = "the file is empty. Fill it, or read another."
        raise DataError(problem, path=files[0].name)
    try:
        findings.types, findings.valueless = tally.types(), tally.valueless()
        findings.warnings = [*first.guesses, *filter(None, [findings.doubt]), *tally.warnings()]
    except DataError as error:
        error.path = error.path or files[0].name
        raise
    if whole and (bad := findings.bad):
        findings.warnings.append(
            f"{bad:,} of {rows:,} records {'is' if bad == 1 else 'are'} bad. Fetching one raises, unless the loader "
            f'has on_error="skip". The first: {first_error}'
        )
    return findings


def type_late_columns(findings: Findings, further: Callable[[], Findings], file: File) -> None:
    """Give the columns that have no value in a stream's sample the types that a `further` survey finds."""
    if findings.complete or not findings.valueless:
        return
    with suppress(DataError):  # the pass raises it, once the rows before it are out
        more = further()
        for name in findings.valueless:
            if more.complete or findings.types[name].listed:
                findings.types[name] = more.types[name]
            elif more.types[name] != findings.types[name]:  # text holds whatever may come after those
                kind = more.types[name].kind.removesuffix("64")
                problem = (
                    "the column is read as text, since the first rows have no value in it. Give it the type of later "
                    f"ones with schema={{{quoted(name)}: {kind}}}, or confirm it with schema={{{quoted(name)}: str}}."
                )
                findings.warnings.append(str(DataError(problem, path=file.name, column=name)))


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
