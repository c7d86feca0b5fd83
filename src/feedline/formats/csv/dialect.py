"""Working out how a CSV file is written: its delimiter, padding, decimal mark and quoting."""

import re
from collections.abc import Sequence
from dataclasses import replace

from feedline.errors import DataError
from feedline.formats.csv.header import count_titles
from feedline.formats.csv.parser import WHICH_QUOTING, CsvParser
from feedline.formats.csv.sample import Row, columns_of, is_number, sample_rows
from feedline.formats.records.reader import CHUNK_BYTES
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File

ROWS = 100
_DELIMITERS = "\t;,|"  # of two that fit equally well, the later is more likely to be part of the cells
_QUOTING_ROWS = 2000
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


def find_delimiter(head: bytes, final: bool, quote: str | None) -> tuple[str | None, float]:
    """The delimiter that gives the most rows as many cells as the first, and the share of rows for which it does."""
    best: tuple[str | None, float] = (None, 0.0)
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in head:
            continue
        for mark in ['"', ""] if quote is None and delimiter == "\t" else ['"' if quote is None else quote]:
            parser = CsvParser(delimiter, mark, padded=True)
            rows = sample_rows(head, final, parser, ROWS)
            rows = rows[count_titles(rows) :]
            if rows and len(rows[0].cells) > 1 and not rows[0].broken:
                width = len(rows[0].cells)
                share = sum(len(row.cells) - (row.cells[width:] == [""]) == width for row in rows) / len(rows)
                best = max(best, (delimiter, share), key=lambda choice: choice[1])
    return best


def is_padded(rows: list[Row]) -> bool:
    """Whether a space follows every delimiter, in rows that were split without allowing for that."""
    if (
        not any(rows[0].cells[1:])
        or any(rows[0].wrapped[1:])
        or not all(cell.startswith(" ") for cell in rows[0].cells[1:] if cell)
    ):
        return False
    # A delimiter within quotes has split a cell here, and need have no space after it.
    return all(cell.startswith(" ") for row in rows if '"' not in "".join(row.cells) for cell in _bare(row))


def _bare(row: Row) -> list[str]:
    return [cell for cell, wrapped in zip(row.cells[1:], row.wrapped[1:], strict=True) if cell and not wrapped]


def find_decimal(data: list[Row], width: int, delimiter: str) -> str:
    """A comma if some column of numbers has one that cannot mark thousands, and none has a point."""
    columns = [column for column in columns_of(data, width) if 10 * sum(map(is_number, column)) >= 9 * len(column)]
    if any("." in cell and is_number(cell) for column in columns for cell in column):
        return "."
    for column in columns:
        commas = [cell for cell in column if "," in cell and is_number(cell)]
        # Semicolons come with decimal commas. Elsewhere a few commas are more likely lists of labels, such as 3,12.
        if (delimiter == ";" or 2 * len(commas) > len(column)) and not all(map(_THOUSANDS.fullmatch, commas)):
            return ","
    return "."


def settle_tab_quoting(parser: CsvParser, files: Sequence[File], encoding: str, budget: float) -> CsvParser:
    """Quotes are text in some tab-separated files, and wrap cells in others. The rows at the first quote tell which."""
    for file in files:
        with PlainBytes(file, encoding) as source:
            text, line = b"", 1
            while budget > 0 and (chunk := source.read(CHUNK_BYTES)):
                budget -= len(chunk)
                at = chunk.find(b'"')
                before = text + chunk[: at if at >= 0 else None]
                start = max(before.rfind(b"\n"), before.rfind(b"\r")) + 1
                line += before.count(b"\n", 0, start)
                text = before[start:][-CHUNK_BYTES:]
                if at >= 0:
                    more = source.read(CHUNK_BYTES)
                    text = (text + chunk[at:] + more).removeprefix(b"\xef\xbb\xbf")
                    wrap = _quotes_wrap(text, len(more) < CHUNK_BYTES, parser)
                    if wrap is None:
                        problem = f"the quotes here may wrap a cell, or be part of its text. {WHICH_QUOTING}"
                        raise DataError(problem, path=file.name, record=line)
                    return replace(parser, quote='"' if wrap else "")
    return replace(parser, quote="", wary=budget <= 0)


def _quotes_wrap(text: bytes, final: bool, parser: CsvParser) -> bool | None:
    width = len(parser.names) + parser.spare
    wrapped = sample_rows(text, final, replace(parser, quote='"'), _QUOTING_ROWS)
    plain = sample_rows(text, final, replace(parser, quote=""), _QUOTING_ROWS)
    if not wrapped:
        return False
    cells = [pair for row in wrapped for pair in zip(row.cells, row.wrapped, strict=True)]
    inside, outside = ([cell for cell, quoted in cells if quoted == which] for which in (True, False))
    misfits = [sum(row.broken or len(row.cells) != width for row in rows) for rows in (wrapped, plain)]
    misfits[0] += final and len(wrapped) < _QUOTING_ROWS and b'"' in text[wrapped[-1].end :]
    if misfits[0] != misfits[1]:
        return misfits[0] < misfits[1]
    # A program that quotes cells leaves no quote bare, and quotes by a rule: what needs it, or whole columns.
    if not inside or any('"' in cell for cell in outside):
        return False
    if len(wrapped) < len(plain) < _QUOTING_ROWS and not any('"' in cell for cell in inside):
        return None
    if any('"' in cell for cell in inside):
        return True
    if all("," in cell for cell in inside) and not any("," in cell and not is_number(cell) for cell in outside):
        return True
    return True if len(inside) > 1 and all(is_number(cell) or cell in ("", "NA") for cell in outside) else None
