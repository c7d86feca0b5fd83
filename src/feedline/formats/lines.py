"""Plain text, a row a line."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from feedline import arguments
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import Place, quoted
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import ColumnType, Faults, Parser, Records, Start, Tally, Types
from feedline.formats.records.text import check_encoding, checked_strings, copy_spans, read_head, stray_line_end
from feedline.kernels.parse.kinds import ANY_END, CR_END, CRLF_END, LF_END, NO_BYTE
from feedline.storage.file import File

_ENDS = {None: ANY_END, "": ANY_END, "\n": LF_END, "\r": CR_END, "\r\n": CRLF_END}


@dataclass(frozen=True)
class LineParser(Parser):
    newline: str | None = None

    @property
    def by_lines(self) -> bool:
        return True

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.delimited import scan_lines

        rules = None, None, _ENDS[self.newline], None
        return scan_lines(data, final, NO_BYTE, NO_BYTE, False, True, found, *rules)  # type: ignore[no-any-return]

    def doubt(self, records: Records) -> tuple[int, str] | None:
        if self.newline is not None or (stray := stray_line_end(records)) is None:
            return None
        row, usual = stray
        return row, (
            f"this row ends in {'an LF' if usual == chr(13) else 'a lone CR'}, as most do not, so it may be a part of "
            f'a line. Pass newline={quoted(usual)} to end rows only there, or newline="" to end them at any line end.'
        )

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
        newline: What ends a line, as in `open`. With "\n", "\r\n" or "\r" only that does, and the others are text.
            With None or "", any of them does; None warns of a file that has both LFs and lone CRs.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("poem.txt").write_text("one\n\ntwo\n")
    >>> fl.read("poem.txt", fl.Lines()).column("text")
    ['one', '', 'two']
    """

    encoding: str = "utf-8"
    _: KW_ONLY
    newline: str | None = None

    _suffixes: ClassVar[tuple[str, ...]] = (".txt", ".text")
    _parser_type: ClassVar[type[Parser]] = LineParser
    _spelling = "Lines(encoding)"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.newline is not None:
            arguments.one_of("newline", self.newline, "", "\n", "\r", "\r\n")

    def _tally(self, whole: bool) -> Tally:
        return LineTally()

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return LineParser(self.newline)

    def _start(self, file: File, first: Parser) -> Start:
        return Start(first, read_head(file, self.encoding, 4096)[1])
