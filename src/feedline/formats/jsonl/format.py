"""The JSONL format: its options, and how each file lays out its objects."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from feedline.formats.cells import Schema, checked_names
from feedline.formats.jsonl.parser import JsonParser, JsonTally
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Parser, Start, Tally
from feedline.formats.records.text import check_encoding, read_head
from feedline.storage.file import File


@dataclass(frozen=True)
class JSONL(RecordFormat):
    r"""JSON Lines: an object a line, and a column a key. It also reads a file that is one JSON list of objects.

    Args:
        schema: A `{name: type}` dict gives those keys their types, and leaves the rest. A dataclass or NamedTuple also
            selects its fields.
        columns: The keys to read, in this order.
        encoding: The text's encoding, such as "utf-16" for what Windows PowerShell writes. It is never guessed.

    >>> import pathlib, numpy as np, feedline as fl
    >>> _ = pathlib.Path("train.jsonl").write_text('{"ids": [5, 6], "label": 1, "note": "x"}\n')
    >>> fl.read("train.jsonl", fl.JSONL({"ids": list[np.int32]}, columns=["ids", "label"]))[0]
    {'ids': array([5, 6], dtype=int32), 'label': 1}
    """

    schema: Any = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    encoding: str = "utf-8"
    _schema: Schema = field(init=False, repr=False, compare=False)

    _suffixes: ClassVar[tuple[str, ...]] = (".jsonl", ".ndjson", ".jsonlines", ".json")
    _parser_type: ClassVar[type[Parser]] = JsonParser
    _spelling = "JSONL(columns, encoding, _schema)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", checked_names("columns", self.columns))
        object.__setattr__(self, "_schema", Schema.of(self.schema, self.columns))
        check_encoding(self.encoding)

    def _tally(self, whole: bool) -> Tally:
        return JsonTally(self._schema, whole)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return JsonParser("lines", self._schema.selected is not None)

    def _start(self, file: File, first: Parser) -> Start:
        assert isinstance(first, JsonParser)
        head, offset, _ = read_head(file, self.encoding, 4096)
        if opening := re.match(rb"\s*\[(?=\s*[{\]])", head):
            return Start(JsonParser("list", first.selective), offset + opening.end(), 1 + opening[0].count(b"\n"))
        indented = re.match(rb'\s*\{[ \t]*[\r\n]\s*"', head)
        return Start(JsonParser("objects", first.selective) if indented else first, offset)
