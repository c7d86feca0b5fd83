"""The CSV format: its options, and where each file's rows begin."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Literal

from feedline import arguments
from feedline.columns.block import no_such_column
from feedline.errors import DataError, Place, quoted
from feedline.formats.cells import CellTally, Schema, checked_names
from feedline.formats.csv import dialect
from feedline.formats.csv.dates import pattern_of, type_of_dates
from feedline.formats.csv.dialect import MAX_COLUMNS, SampleRow, column_names, count_titles, sample_rows
from feedline.formats.csv.first_row import header_doubt, later_label_doubt, second_header_doubt, title_doubt
from feedline.formats.csv.parser import CsvParser
from feedline.formats.format import SAMPLE_BYTES
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Parser, Records, Start, Tally
from feedline.formats.records.survey import Findings
from feedline.formats.records.text import MAX_HEAD_BYTES, check_encoding, encoding_fault, read_head
from feedline.storage.file import File, data_suffix

_HEAD_BYTES = 1 << 16
_HEAD_LINES = 20
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n|\Z)")
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n\x80-\xff])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class _Head:
    """A file's first text, at `offset` and `line`: after skipped rows and Excel's `sep=` line, with its `delimiter`."""

    text: bytes
    offset: int
    line: int
    final: bool
    delimiter: str | None

    @property
    def is_empty(self) -> bool:
        """Whether the file has nothing but white space."""
        return self.final and self.line == 1 and not self.text.strip()


@dataclass(frozen=True)
class CSV(RecordFormat):
    r"""Comma-separated values, or those of another delimiter. Whatever is not given is found from the file.

    Args:
        schema: A `{name: type}` dict gives those columns their types, and leaves the rest. A dataclass or NamedTuple
            also selects its fields, and names the columns of a file with no header.
        columns: The columns to read, in this order.
        header: Whether the first row holds the names. By default it does, unless it is plainly data, and a warning says
            where the rows below speak against that guess.
        delimiter: One or more characters, taken as they are. By default a comma, tab, semicolon or pipe, whichever
            fits. A space stands for any run of spaces where only that makes the first rows equally long.
        quote: The character that wraps cells, or "" if none does.
        decimal: The decimal mark, "." or ",".
        encoding: The text's encoding. It is never guessed.
        skip_rows: How many lines to pass over at the top of each file.
        escape: The character that makes a quote, or itself, plain text within quotes: a backslash in Spark's files.
            Outside quotes it is text, unless a quote follows. With `quote=""` it makes text of any character but a
            letter or a digit, delimiters and line ends included.
        extra_cells: With "raise", a row that has more cells than the header is a bad record; "ignore" drops those
            cells. With no header, a row needs as many as the first, or as `schema` or `columns` asks for.
        date_format: How dates are written, as for `strptime`: with %Y, %y, %m, %b, %B, %d, %j, %a, %A, %H, %I, %p, %M,
            %S, %f and %z. Names are English, and %z gives the time in UTC. It is for the columns that `schema` gives
            as `date` or `datetime`, which are otherwise ISO 8601. If there are none, it is for those whose first
            values are written so.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("towns.csv").write_text("code;area\n12;3,5\n")
    >>> fl.read("towns.csv", fl.CSV(schema={"code": str}))[0]
    {'code': '12', 'area': 3.5}
    """

    schema: Any = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    header: bool | None = None
    delimiter: str | None = None
    quote: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    escape: str | None = None
    extra_cells: Literal["raise", "ignore"] = "raise"
    date_format: str | None = None
    _schema: Schema = field(init=False, repr=False, compare=False)

    _suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".tab", ".psv")
    _parser_type: ClassVar[type[Parser]] = CsvParser
    _spelling = "CSV(columns, header, delimiter, quote, decimal, encoding, skip_rows, _schema)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", checked_names("columns", self.columns))
        object.__setattr__(self, "_schema", Schema.of(self.schema, self.columns))
        for name, kind in self._schema.declared.items():
            if kind.listed or kind.kind == "json":
                raise TypeError(f"a CSV cell holds one value. Read {quoted(name)} as str, and parse it with map.")
        if self.header is not None:
            arguments.flag("header", self.header)
        if self.decimal is not None:
            arguments.one_of("decimal", self.decimal, ".", ",")
        self._check_marks()
        check_encoding(self.encoding)
        arguments.whole("skip_rows", self.skip_rows)
        arguments.one_of("extra_cells", self.extra_cells, "raise", "ignore")
        if self.date_format is not None:
            pattern_of(self.date_format)
            if self._schema.record and not self._has_dates:
                raise ValueError("date_format is for dates, but no field of the schema is a date or a datetime.")

    def _check_marks(self) -> None:
        for name in "delimiter", "quote", "escape", "date_format":
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string, not {quoted(getattr(self, name))}")
        for name, mark in ("quote", self.quote or None), ("escape", self.escape):
            if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in "\r\n"):
                raise ValueError(f"{name} must be one ASCII character that ends no line, not {quoted(mark)}")
        if self.escape and self.escape in (self.delimiter or dialect.DELIMITERS):
            raise ValueError(f"escape must be no part of the delimiter, but is {quoted(self.escape)}")
        if self.delimiter is None:
            return
        if not re.fullmatch(r"[^\r\n\ud800-\udfff]+", self.delimiter):
            raise ValueError(f"delimiter must be one or more characters that end no line, not {quoted(self.delimiter)}")
        if re.search(r"\\[st|]|^[ \t][+*]$", self.delimiter):
            raise ValueError(
                f'delimiter is taken as it is, and not as a pattern, but is {quoted(self.delimiter)}. Pass " " for '
                "runs of spaces, and a tab or a pipe as that one character."
            )
        if self._quote and self._quote in self.delimiter:
            raise ValueError(f"delimiter and quote must differ, but both have {quoted(self._quote)}")

    @property
    def _quote(self) -> str:
        return '"' if self.quote is None else self.quote

    @property
    def _has_dates(self) -> bool:
        return any(kind.kind.startswith("datetime") for kind in self._schema.declared.values())

    def _parser(self, delimiter: str) -> CsvParser:
        """With the options that were given, and nothing found from a file."""
        escape = "" if self.escape == self._quote else self.escape or ""  # a quote always escapes a quote
        ignores, dates = self.extra_cells == "ignore", self.date_format or ""
        return CsvParser(delimiter, self._quote, escape=escape, ignores_extra=ignores, date_format=dates)

    def _tally(self, whole: bool) -> Tally:
        return CellTally(self._schema)

    def _survey(self, files: Sequence[File], each: Callable[[Records, int], None] | None = None) -> Findings:
        if self.date_format is None or self._has_dates or (first := self._first_head(files)) is None:
            return super()._survey(files, each)
        file, head, parser = files[first[0]], first[1], self._first_parser(files, each is not None)
        assert isinstance(parser, CsvParser)
        rows = self._table(file, head, parser)[parser.header :]
        dates = {
            name: kind
            for column, name in enumerate(parser.names)
            if name in (self._schema.selected or [name]) and name not in self._schema.declared
            if (kind := type_of_dates(dialect.texts_of(rows, column), self.date_format))
        }
        if not dates:
            problem = (
                f"no column of the first rows is written as {quoted(self.date_format)}. Check date_format=, or name "
                'the columns of dates, as with schema={"day": datetime.date}.'
            )
            raise DataError(problem, path=file.name)
        findings = replace(self, schema={**(self.schema or {}), **dates}, header=parser.header)._survey(files, each)
        findings.warnings[:0] = [guess for guess in parser.guesses if guess not in findings.warnings]
        return findings

    def _first_head(self, files: Sequence[File]) -> tuple[int, _Head] | None:
        """The number and the head of the first file that is not empty."""
        heads = ((number, self._head(file)) for number, file in enumerate(files))
        return next(((number, head) for number, head in heads if not head.is_empty), None)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        if (first := self._first_head(files)) is None:
            return self._parser(",")  # the survey says that there are no rows
        number, head = first
        file = files[number]
        parser = self._syntax(files[number:], head, whole)
        rows = self._table(file, head, parser)
        header = self._has_header(file, head, rows) if self.header is None else self.header
        if parser.ignores_extra and not header:
            rows = dialect.trimmed(rows, self._cells_needed())
        width, data = len(rows[0].cells) - (header and _ends_in_delimiter(rows[0])), rows[header:]
        trailing = bool(data) and all(row.cells[width:] == [""] for row in data)
        decimal = self.decimal or dialect.find_decimal(data, width, parser.delimiter)
        parser = replace(parser, header=header, trailing=trailing, decimal=decimal)
        parser = replace(parser, names=self._names(file, head, rows[0], parser))
        if self.quote is None and parser.delimiter not in ("\t", ",", ";", " ") and width > 1:
            parser = dialect.settle_pipe_quoting(parser, files[number:], self.encoding, SAMPLE_BYTES)
        if problem := self._doubt(head, rows, parser):
            warning = str(Place(file.name, "line", head.line + rows[0].line).error(problem))
            parser = replace(parser, guesses=(warning, *parser.guesses))
        elif header and self.header is None:
            parser = replace(parser, watched=_text_of(head, rows[0]))
        return parser

    def _syntax(self, files: Sequence[File], head: _Head, whole: bool) -> CsvParser:
        """A parser that can split the rows of the first file, which has this `head`."""
        file = files[0]
        usual = "\t" if data_suffix(file.name) in (".tsv", ".tab") else ";" if self.decimal == "," else ","
        parser = self._parser(self.delimiter or head.delimiter or usual)
        if not (self.delimiter or head.delimiter):
            found, _ = dialect.find_delimiter(head.text, head.final, self.quote, parser.escape)
            parser = replace(parser, delimiter=found or usual)
        unsettled = parser.delimiter == "\t" and self.quote is None and self.escape is None
        parser = replace(parser, quote="") if unsettled else replace(parser, quotes_assumed=self.quote is None)
        rows = self._table(file, head, parser)
        if parser.delimiter == " ":
            padded = dialect.is_aligned(rows, self._table(file, head, replace(parser, padded=True)))
        else:
            padded = " " not in parser.delimiter and dialect.is_padded(rows)
        parser = replace(parser, padded=padded)
        if not unsettled:
            return parser
        parser = replace(parser, names=("",) * len(rows[0].cells))
        return dialect.settle_tab_quoting(parser, files, self.encoding, float("inf") if whole else SAMPLE_BYTES)

    def _cells_needed(self) -> int | None:
        """How many cells of a file with no header the schema or the chosen columns ask for, if they tell."""
        schema = self._schema
        places = [re.fullmatch(r"column_(\d{1,7})", name) for name in (*schema.declared, *schema.names)]
        if schema.declared and not any(places):
            return len(schema.declared)
        return max(int(place[1]) for place in places if place) if schema.selected and any(places) else None

    def _doubt(self, head: _Head, rows: list[SampleRow], parser: CsvParser) -> str | None:
        """What speaks against the guesses about the first row."""
        if len(parser.names) == 1 and self.delimiter is None and (mark := dialect.unusual_delimiter(rows)):
            return (
                f"the file is read as one column, though every row holds {quoted(mark)}. Pass delimiter={quoted(mark)} "
                f"to split there, or delimiter={quoted(parser.delimiter)} for one column."
            )
        if self.header is None and not self._schema.declared and not self._schema.selected:
            above = sample_rows(head.text[: rows[0].start], True, parser, dialect.ROWS)
            doubt = title_doubt(above, rows) or header_doubt(rows, parser.header, parser.delimiter)
            if doubt or not parser.header or dialect.heads_numbers(rows):
                return doubt
            return second_header_doubt(rows, head.line) or later_label_doubt(rows, head.text, head.final, parser)
        return None  # names that the user gave have been found in the header, or given to columns that have none

    def _start(self, file: File, first: Parser) -> Start:
        assert isinstance(first, CsvParser)
        head = self._head(file)
        if head.is_empty:
            return Start(first, head.offset + len(head.text))
        rows = sample_rows(head.text, head.final, first, 1)
        usual = first.header and rows and tuple(rows[0].cells) == first.names
        top = rows[0] if usual else self._table(file, head, first)[0]
        names = self._names(file, head, top, first) if first.header and (top.broken or not usual) else first.names
        if self._schema.selected is None and names != first.names and set(names) != set(first.names):
            problem = (
                f"its columns are {quoted(list(names), 300)}, but those of the first file are "
                f"{quoted(list(first.names), 300)}. Choose those that all files have with columns=."
            )
            if len(names) == len(first.names):
                problem += " If the first row of each file is data, pass header=False."
            raise DataError(problem, path=file.name, record=head.line + top.line)
        offset, line = top.start, top.line
        if first.header:  # the end of the header's last line is left, and reads as a blank record
            offset, line = top.end, line + len(re.findall(rb"\r\n?|\n", head.text[top.start : top.end]))
        parser = replace(first, names=names, guesses=(), watched=first.watched and _text_of(head, top))
        return Start(parser, head.offset + offset, head.line + line)

    def _head(self, file: File, size: int = _HEAD_BYTES) -> _Head:
        text, offset, final = read_head(file, self.encoding, size, self.skip_rows + _HEAD_LINES)
        if final and not text.strip():
            return _Head(text, offset, 1, final, None)
        used, lines = 0, self.skip_rows
        for _, match in zip(range(self.skip_rows), _LINE.finditer(text), strict=False):
            used = match.end()
        named = _SEPARATOR_LINE.match(text, used)
        if named:
            used, lines = named.end(), lines + 1
        if not final and len(text) < MAX_HEAD_BYTES // 2:
            likely = self._parser(self.delimiter or ",")
            if not sample_rows(text[used:], final, likely, 1):  # the first row has a long cell of many lines
                return self._head(file, min(8 * size, MAX_HEAD_BYTES))
        return _Head(text[used:], offset + used, 1 + lines, final, named[1].decode() if named else None)

    def _table(self, file: File, head: _Head, parser: CsvParser) -> list[SampleRow]:
        """The first rows, from the header on."""
        rows = sample_rows(head.text, head.final, parser, dialect.ROWS)
        if not rows:
            problem = parser.unfinished(head.text) or "found no rows. Check skip_rows=."
            if not head.final:
                cause = parser.unfinished(head.text) or "check the file's line ends, and skip_rows=."
                problem = f"the first row does not end within {MAX_HEAD_BYTES >> 20} MiB, which is the limit: {cause}"
            raise DataError(problem, path=file.name, record=head.line)
        rows = dialect.trimmed(rows) if parser.ignores_extra else rows
        # With skip_rows, the user has said where the table begins, so titles are not looked for.
        rows = rows if self.skip_rows else rows[count_titles(rows, parser.header and self.header is not False) :]
        if len(rows[0].cells) > MAX_COLUMNS:
            problem = f"found more than {MAX_COLUMNS:,} columns, which is the limit. Check delimiter=."
            raise DataError(problem, path=file.name, record=head.line + rows[0].line)
        return rows

    def _has_header(self, file: File, head: _Head, rows: list[SampleRow]) -> bool:
        wanted = [*self._schema.declared, *(self._schema.selected or ())]
        if {name.casefold() for name in wanted} & {cell.strip().casefold() for cell in rows[0].cells}:
            return True
        if self._schema.declared or not dialect.is_numbered(rows):
            return not dialect.is_data(rows)
        if len(rows[0].cells) > 2:
            return True
        problem = "this row may be data, or may number the columns. Say which with header=True or header=False."
        raise DataError(problem, path=file.name, record=head.line + rows[0].line)

    def _names(self, file: File, head: _Head, top: SampleRow, parser: CsvParser) -> tuple[str, ...]:
        schema, width = self._schema, len(top.cells)
        problem = None
        if parser.header:
            names = column_names(top.cells[: width - (parser.trailing and _ends_in_delimiter(top))], schema.names)
            if fault := encoding_fault(raw := head.text[top.start : top.end]):
                problem = fault.problem
            elif top.broken:
                problem = f"a name goes on after its closing quote. {parser.quoting_advice(raw)}"
        else:
            names = column_names([""] * width, ())
            if len(schema.declared) == width and not set(schema.declared) & set(names):
                names = tuple(schema.declared)
            elif schema.record and not set(schema.declared) <= set(names):
                problem = (
                    f"the file has {width} columns and no header, but the schema has {len(schema.declared)} fields. "
                    "Give it a field for each column, and choose among them with columns=."
                )
        known = set(names)
        if not problem and (absent := [name for name in schema.names if name not in known]):
            problem = no_such_column(absent[0], names)
            problem += " If that row is data, pass header=False." if parser.header and self.header is None else ""
        if problem:
            raise DataError(problem, path=file.name, record=head.line + top.line)
        return names


def _text_of(head: _Head, row: SampleRow) -> str:
    return head.text[row.start : row.end].decode("latin-1")


def _ends_in_delimiter(header: SampleRow) -> bool:
    return len(header.cells) > 1 and not header.cells[-1].strip() and bool(header.cells[-2].strip())
