"""Plain text, a row a line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import Place
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import ColumnType, Faults, Parser, Records, Start, Tally, Types
from feedline.formats.records.text import check_encoding, checked_strings, copy_spans, read_head
from feedline.kernels.parse.kinds import NO_BYTE
from feedline.storage.file import File


@dataclass(frozen=True)
class LineParser(Parser):
    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.delimited import scan_lines

        return scan_lines(data, final, NO_BYTE, NO_BYTE, False, True, found)  # type: ignore[no-any-return]

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        return {}

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        faults: Faults = {}
        text = copy_spans(records.data, records.starts, records.ends)
        return {"text": checked_strings(*text, None, "text", faults)}, faults


class LineTally(Tally):
    def types(self) -> Types:
        return {"text": ColumnType("str")}


@dataclass(frozen=True)
class Lines(RecordFormat):
    r"""Plain text. Each line, without its end, is a row of the column "text". Blank lines are rows too.

    Args:
        encoding: The text's encoding. It is never guessed.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("poem.txt").write_text("one\n\ntwo\n")
    >>> fl.read("poem.txt", fl.Lines()).column("text")
    ['one', '', 'two']
    """

    encoding: str = "utf-8"

    _suffixes: ClassVar[tuple[str, ...]] = (".txt", ".text")
    _parser_type: ClassVar[type[Parser]] = LineParser
    _spelling = "Lines(encoding)"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    def _tally(self, whole: bool) -> Tally:
        return LineTally()

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return LineParser()

    def _start(self, file: File, first: Parser) -> Start:
        return Start(first, read_head(file, self.encoding, 4096)[1])
