"""The JSONL format: its options, and how each file lays out its objects."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from feedline.errors import DataError, quoted
from feedline.formats.cells import Schema, checked_names
from feedline.formats.format import PACKING
from feedline.formats.jsonl import documents
from feedline.formats.jsonl.parser import NO_OBJECT, JsonParser, JsonTally
from feedline.formats.jsonl.wrapped import ToField
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Parser, Records, Start, Tally
from feedline.formats.records.reader import RecordReader
from feedline.formats.records.survey import Findings
from feedline.formats.records.text import MAX_HEAD_BYTES, check_encoding, read_head
from feedline.storage.file import File, data_suffix

_HEAD_BYTES = 4096
_BY_LINE = (".jsonl", ".ndjson", ".jsonlines")
_SECOND_LINE = re.compile(rb"\s*+[^\r\n]*+\s++\S")
_DAMAGED = ("invalid JSON", "this object is never closed", "found bytes")  # no other call would read such a file
_MANY_ROWS = 32  # more than a list within an ordinary row tends to have, such as the turns of a chat


@dataclass(frozen=True)
class JSONL(RecordFormat):
    r"""JSON Lines: an object a line, and a column a key. It also reads a file that is one JSON list of objects.

    A file that is one object is one row. If that holds a table, by columns or as a list of records, a warning shows
    the call that reads the table's rows.

    Args:
        schema: A `{name: type}` dict gives those keys their types, and leaves the rest. A dataclass or NamedTuple also
            selects its fields.
        columns: The keys to read, in this order.
        encoding: The text's encoding, such as "utf-16" for what Windows PowerShell writes. It is never guessed.
        field: The key under which the list of records lies, as "data" in SQuAD. The other keys are passed over,
            whatever their size. If a file has several objects, such as the pages of an API, each must have the list.

    >>> import pathlib, numpy as np, feedline as fl
    >>> _ = pathlib.Path("train.jsonl").write_text('{"ids": [5, 6], "label": 1, "note": "x"}\n')
    >>> fl.read("train.jsonl", fl.JSONL({"ids": list[np.int32]}, columns=["ids", "label"]))[0]
    {'ids': array([5, 6], dtype=int32), 'label': 1}
    """

    schema: Any = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    encoding: str = "utf-8"
    field: str | None = None
    _schema: Schema = dataclasses.field(init=False, repr=False, compare=False)

    _suffixes: ClassVar[tuple[str, ...]] = (*_BY_LINE, ".json")
    _parser_type: ClassVar[type[Parser]] = JsonParser
    _spelling = "JSONL(columns, encoding, _schema)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", checked_names("columns", self.columns))
        object.__setattr__(self, "_schema", Schema.of(self.schema, self.columns))
        check_encoding(self.encoding)
        if not isinstance(self.field, str | None):
            raise TypeError(f'field must be a key such as "data", not {quoted(self.field)}')

    def _tally(self, whole: bool) -> Tally:
        return JsonTally(self._schema, whole)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return JsonParser("lines", self._schema.selected is not None)

    def _start(self, file: File, first: Parser) -> Start:
        assert isinstance(first, JsonParser)
        head, offset, final = read_head(file, self.encoding, _HEAD_BYTES)
        if final and not head.strip():
            return Start(first, offset)
        if self.field is not None:
            parser = JsonParser("list", first.selective, self.field)
            with RecordReader(file, self.encoding, Start(parser, offset)) as reader:
                reader.pass_over(ToField(self.field, False))
                return Start(parser, *reader.state())
        if opening := re.match(rb"\s*\[(?=\s*[{\]])", head):
            return Start(JsonParser("list", first.selective), offset + opening.end(), 1 + opening[0].count(b"\n"))
        if re.match(rb'\s*\{[ \t]*[\r\n]\s*"', head):
            return Start(JsonParser("objects", first.selective), offset)
        whole_line = final or data_suffix(file.name) not in _BY_LINE  # JSON Lines are spared a longer look
        if not final and (documents.spans_lines(head, final) if _SECOND_LINE.match(head) else whole_line):
            head, _, final = read_head(file, self.encoding, 4 * _HEAD_BYTES, 3)
        spans = documents.spans_lines(head, final)
        if head.lstrip().startswith(b"[") and (spans or (whole_line and not _SECOND_LINE.match(head))):
            found = quoted(head[:200].decode(errors="replace"))
            advice = documents.list_advice(documents.loading(file, self.encoding), head)
            problem = f"expected a JSON object for each row, found the list {found}. {advice}"
            raise DataError(problem, path=file.name, record=1)
        return Start(JsonParser("objects", first.selective) if spans else first, offset)

    def _survey(self, files: Sequence[File], each: Callable[[Records, int], None] | None = None) -> Findings:
        try:
            findings = super()._survey(files, each)
        except DataError as error:
            if file := next((file for file in files if file.name == error.path), None):
                with suppress(DataError):
                    error.args = (self._with_cause(file, error.args[0]),)
            raise
        if self.field is None and max(findings.counts) == 1:
            file = files[findings.counts.index(1)]
            with suppress(DataError):  # the pass meets damage that lies beyond a stream's sample
                findings.warnings += self._one_row(file, alone=len(files) == 1)
        return findings

    def _with_cause(self, file: File, problem: str) -> str:
        """The problem, and the call that reads the file if that is a table in another shape."""
        no_object = problem.endswith(NO_OBJECT)
        if problem.startswith(_DAMAGED) or (self.field is not None and not no_object):
            return problem
        load, head = documents.loading(file, self.encoding), self._long_head(file)
        if table := documents.table_within(load, head, 1, records=self.field is None):
            return f"the file is {table.advice} As it is read here: {problem}"
        is_list = self.field is not None or (head.lstrip().startswith(b"[") and 'found "]' not in problem)
        return f"{problem} {documents.list_advice(load, b'', self.field)}" if no_object and is_list else problem

    def _one_row(self, file: File, alone: bool) -> list[str]:
        """The warning, if any, for a file that is one row. That is ordinary for JSON Lines, and among many files."""
        by_line, load = data_suffix(file.name) in _BY_LINE, documents.loading(file, self.encoding)
        least = 1 if alone and not by_line else _MANY_ROWS
        table = documents.table_within(load, self._long_head(file), least, columns=not by_line)
        if table is None or table.key in self._schema.declared:
            return []
        confirm = f"Or confirm one row with schema={{{quoted(table.key, 1000)}: object}}."
        return [str(DataError(f"the file is read as one row, but is {table.advice} {confirm}", path=file.name))]

    def _long_head(self, file: File) -> bytes:
        return read_head(file, self.encoding, min(MAX_HEAD_BYTES, PACKING * file.size + _HEAD_BYTES))[0]
