"""The CSV format: its options, and where each file's rows begin."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

from feedline import arguments
from feedline.columns.block import no_such_column
from feedline.errors import DataError, quoted
from feedline.formats.cells import CellTally, Schema, checked_names
from feedline.formats.csv import dialect
from feedline.formats.csv.dialect import MAX_COLUMNS, SampleRow, column_names, count_titles, sample_rows
from feedline.formats.csv.parser import CsvParser
from feedline.formats.format import SAMPLE_BYTES
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Parser, Start, Tally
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


@dataclass(frozen=True)
class CSV(RecordFormat):
    r"""Comma-separated values, or those of another delimiter. Whatever is not given is found from the file.

    Args:
        schema: A `{name: type}` dict gives those columns their types, and leaves the rest. A dataclass or NamedTuple
            also selects its fields, and names the columns of a file with no header.
        columns: The columns to read, in this order.
        header: Whether the first row holds the names. By default it does, unless it is plainly data.
        delimiter: One ASCII character. By default a comma, tab, semicolon or pipe, whichever fits.
        quote: The character that wraps cells, or "" if none does.
        decimal: The decimal mark, "." or ",".
        encoding: The text's encoding. It is never guessed.
        skip_rows: How many lines to pass over at the top of each file.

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
        for name, mark in ("delimiter", self.delimiter), ("quote", self.quote):
            if mark is None or (name, mark) == ("quote", ""):
                continue
            if not isinstance(mark, str):
                raise TypeError(f"{name} must be a string, not {quoted(mark)}")
            if len(mark) != 1 or not mark.isascii() or mark in "\r\n":
                raise ValueError(f"{name} must be one ASCII character that ends no line, not {quoted(mark)}")
        if self.delimiter == ('"' if self.quote is None else self.quote):
            raise ValueError(f"delimiter and quote must differ, but both are {quoted(self.delimiter)}")
        check_encoding(self.encoding)
        arguments.whole("skip_rows", self.skip_rows)

    def _tally(self, whole: bool) -> Tally:
        return CellTally(self._schema)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        file = files[0]
        head = self._head(file)
        usual = "\t" if data_suffix(file.name) in (".tsv", ".tab") else ";" if self.decimal == "," else ","
        delimiter = self.delimiter or head.delimiter or dialect.find_delimiter(head.text, head.final, self.quote)[0]
        parser = CsvParser(delimiter or usual, '"' if self.quote is None else self.quote)
        unsettled = parser.delimiter == "\t" and self.quote is None
        if unsettled:
            parser = replace(parser, quote="")
        rows = self._table(file, head, parser)
        parser = replace(parser, padded=parser.delimiter != " " and dialect.is_padded(rows))
        if unsettled:
            parser = replace(parser, names=("",) * len(rows[0].cells))
            parser = dialect.settle_tab_quoting(parser, files, self.encoding, float("inf") if whole else SAMPLE_BYTES)

        rows = self._table(file, head, parser)
        header = self._has_header(file, head, rows) if self.header is None else self.header
        width, data = len(rows[0].cells) - (header and _ends_in_delimiter(rows[0])), rows[header:]
        trailing = bool(data) and all(row.cells[width:] == [""] for row in data)
        decimal = self.decimal or dialect.find_decimal(data, width, parser.delimiter)
        parser = replace(parser, header=header, trailing=trailing, decimal=decimal)
        return replace(parser, names=self._names(file, head, rows[0], parser))

    def _start(self, file: File, first: Parser) -> Start:
        assert isinstance(first, CsvParser)
        head = self._head(file)
        rows = sample_rows(head.text, head.final, first, 1)
        usual = first.header and rows and tuple(rows[0].cells) == first.names
        top = rows[0] if usual else self._table(file, head, first)[0]
        names = self._names(file, head, top, first) if first.header and (top.broken or not usual) else first.names
        if self._schema.selected is None and names != first.names and set(names) != set(first.names):
            problem = (
                f"its columns are {quoted(list(names), 300)}, but those of the first file are "
                f"{quoted(list(first.names), 300)}. Choose those that all files have with columns=."
            )
            raise DataError(problem, path=file.name, record=head.line + top.line)
        offset, line = top.start, top.line
        if first.header:  # the end of the header's last line is left, and reads as a blank record
            offset, line = top.end, line + len(re.findall(rb"\r\n?|\n", head.text[top.start : top.end]))
        return Start(replace(first, names=names), head.offset + offset, head.line + line)

    def _head(self, file: File, size: int = _HEAD_BYTES) -> _Head:
        text, offset, final = read_head(file, self.encoding, size, self.skip_rows + _HEAD_LINES)
        used, lines = 0, self.skip_rows
        for _, match in zip(range(self.skip_rows), _LINE.finditer(text), strict=False):
            used = match.end()
        named = _SEPARATOR_LINE.match(text, used)
        if named:
            used, lines = named.end(), lines + 1
        if not final and len(text) < MAX_HEAD_BYTES // 2:
            likely = CsvParser(self.delimiter or ",", '"' if self.quote is None else self.quote)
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
            if fault := encoding_fault(head.text[top.start : top.end]):
                problem = fault.problem
            elif top.broken:
                problem = 'a name goes on after its closing quote. If quotes are plain text, pass quote="".'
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


def _ends_in_delimiter(header: SampleRow) -> bool:
    return len(header.cells) > 1 and not header.cells[-1].strip() and bool(header.cells[-2].strip())
