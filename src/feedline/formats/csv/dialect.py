"""Working out from a CSV file's first rows how it is written: its header, delimiter, decimal mark and quoting."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedline.errors import Place
from feedline.formats.csv.parser import WHICH_QUOTING, CsvParser
from feedline.formats.records.parser import Records
from feedline.formats.records.reader import CHUNK_BYTES
from feedline.kernels.parse.kinds import PLAIN
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File

MAX_COLUMNS = 1 << 20

# Possessive, since backtracking through a long run of spaces would take the square of its length.
_NUMBER = re.compile(r"\s*+[-+]?((\d++([.,]\d*+)?|[.,]\d++)(e[-+]?\d++)?|inf|infinity)\s*+", re.IGNORECASE)
_MISSING = re.compile(r"\s*+(n/?a|nan|null|none|#n/a|\?)?\s*", re.IGNORECASE)


class SampleRow(NamedTuple):
    """`line` and `start` count from the beginning of the sample. `broken`: its quotes are not well formed."""

    cells: list[str]
    in_quotes: list[bool]
    broken: bool
    start: int
    end: int
    line: int


def sample_rows(head: bytes, final: bool, parser: CsvParser, most: int) -> list[SampleRow]:
    data = np.frombuffer(bytearray(head), np.uint8)
    found = np.empty((3, most), np.int64)
    count, _, _ = parser.scan(data, final, found)
    records = Records(data, *found[:, :count])
    counts = parser.split(records, 0).counts.tolist()
    # Only the length of a row over the limit matters, so all of those share one list of missing cells.
    over = MAX_COLUMNS + 1 if max(map(abs, counts), default=0) > MAX_COLUMNS else 0
    too_wide = ["?"] * over, [False] * over
    rows = []
    for index, (start, end, line) in enumerate(found[:, :count].T.tolist()):
        width = abs(counts[index])
        cells = too_wide if width > MAX_COLUMNS else _cells(records[index : index + 1], parser, width)
        rows.append(SampleRow(*cells, counts[index] < 0, start, end, line))
    return rows


def _cells(record: Records, parser: CsvParser, width: int) -> tuple[list[str], list[bool]]:
    """One record's cells, and which of them are in quotes."""
    text = record.raw(0).decode(errors="surrogateescape")
    if not parser.padded and not any(mark and mark in text for mark in (parser.quote, parser.escape)):
        return text.split(parser.delimiter), [False] * width
    starts, ends, styles = (array[0] for array in parser.split(record, width)[:3])
    joined, offsets = parser.cell_text(record.data, starts, ends, styles)
    plain = joined.tobytes()
    cells = [plain[a:b].decode(errors="surrogateescape") for a, b in pairwise(offsets.tolist())]
    return cells, (styles != PLAIN if parser.quote else np.zeros(width, bool)).tolist()


def trimmed(rows: list[SampleRow], width: int | None = None) -> list[SampleRow]:
    """Without the cells beyond `width`, which is by default that of the first row that is no evident title."""
    width = width or len(next((row for row in rows if not _one_cell(row) and not _is_comment(row)), rows[0]).cells)
    return [row._replace(cells=row.cells[:width], in_quotes=row.in_quotes[:width]) for row in rows]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def _fitting(rows: list[SampleRow], width: int) -> list[list[str]]:
    return [row.cells for row in rows if width <= len(row.cells) <= width + 1]


def _values(rows: list[list[str]], column: int) -> list[str]:
    return [cells[column] for cells in rows if not is_missing(cells[column])]


def texts_of(rows: list[SampleRow], column: int) -> list[str]:
    """The values of a column that are valid text."""
    return [cell for cell in _values([row.cells for row in rows if row.cells[column:]], column) if cell.isprintable()]


_ROWS_COMPARED = 30


def count_titles(rows: list[SampleRow], header: bool = True) -> int:
    """How many rows lie above the table: comments, and titles that a header follows. In doubt, none."""
    widths = Counter(len(row.cells) for row in reversed(rows) if not _is_comment(row))
    width = max(widths, key=widths.__getitem__, default=1)
    comments = titles = 0
    for index, row in enumerate(rows[:-1]):
        below = rows[index + 1 : index + 1 + _ROWS_COMPARED]
        if _is_comment(row) and index == comments:
            if width == 1 and not row.cells[0].startswith("# "):
                break
            if len(row.cells) == width and not _one_cell(row) and not (header and heads_numbers(below)):
                break
            comments += 1
        elif width == 1 or is_number(row.cells[0]) or not header:
            break
        elif not (_one_cell(row) or len(row.cells) < width - 1 or (_blank_after(row, below) and heads_numbers(below))):
            break  # a title may hold the delimiter, but one cell short is how R writes a header
        titles = index + 1
    if titles == comments:
        return titles
    last, below = rows[titles - 1], rows[titles:]
    if heads_numbers(below):
        return titles
    # With no column of numbers, only the layout tells a title from a header that has empty names.
    apart = _blank_after(last, below) or (" " in rows[comments].cells[0].strip() and not any(map(_one_cell, below)))
    filled = all(cell.strip() and not is_number(cell) for cell in below[0].cells)
    return titles if apart and filled and len(below) > 1 else comments


def is_data(rows: list[SampleRow]) -> bool:
    """Whether the first row is plainly data: it has numbers, and a word only where the rows below have words too."""
    cells = rows[0].cells
    if heads_numbers(rows) or _are_years(cells):
        return False
    below = _fitting(rows[1:_ROWS_COMPARED], len(cells))
    return any(is_number(cell) and _numeric(_values(below, column), True) for column, cell in enumerate(cells))


def is_numbered(rows: list[SampleRow]) -> bool:
    """Whether the first row is 0, 1, 2 and so on, as pandas names columns, and the rows below are not all integers."""
    cells = [cell.strip() for cell in rows[0].cells]
    cells = cells if cells[0] else cells[1:]
    if len(cells) < 2 or cells != [str(column) for column in range(len(cells))]:
        return False
    return any(not cell.strip().lstrip("-").isdigit() for row in rows[1:] for cell in row.cells if not is_missing(cell))


def column_names(cells: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """A distinct name for each cell of the header. One that differs from a `wanted` name only in case becomes it."""
    given, chosen = [cell.strip() for cell in cells], set(wanted)
    if given[0].startswith("# ") and given[0] not in wanted and " " not in given[0][2:]:
        given[0] = given[0][2:]  # as numpy.savetxt writes a header
    taken, names = set(given), dict[str, None]()
    repeats: dict[str, int] = {}  # the last number that each name got
    for column, base in enumerate(given, 1):
        name = stem = base or f"column_{column}"
        while name in names or (name != base and name in taken):
            repeats[stem] = repeats.get(stem, 1) + 1
            name = f"{stem}_{repeats[stem]}"
        names[name] = None
    folded = Counter(name.casefold() for name in names)
    respelled = {name.casefold(): name for name in wanted if name not in names and folded[name.casefold()] == 1}
    return tuple(name if name in chosen else respelled.get(name.casefold(), name) for name in names)


def _is_comment(row: SampleRow) -> bool:
    return row.cells[0].startswith("#") and not row.in_quotes[0]


def _blank_after(row: SampleRow, below: list[SampleRow]) -> bool:
    return below[0].line > row.line + 1


def _one_cell(row: SampleRow) -> bool:
    return not any(cell.strip() for cell in row.cells[1:])


def _numeric(column: list[str], if_empty: bool) -> bool:
    return 2 * sum(map(is_number, column)) > len(column) if column else if_empty


def heads_numbers(rows: list[SampleRow]) -> bool:
    """Whether the first row has a word above a column of numbers."""
    cells = rows[0].cells
    if len(cells) > MAX_COLUMNS:
        return True  # its cells are not kept, and as a header it gets the error that names the limit
    below = _fitting(rows[1:_ROWS_COMPARED], len(cells))
    words = (column for column, cell in enumerate(cells) if not is_missing(cell) and not is_number(cell))
    return any(_numeric(_values(below, column), False) for column in words)


def _are_years(cells: list[str]) -> bool:
    years = [cell.strip() for cell in cells if is_number(cell)]
    if not 2 <= len(years) < len(cells) or not all(len(year) == 4 and year[:2] in ("19", "20") for year in years):
        return False
    return all(map(str.isdigit, years)) and years == sorted(set(years))


ROWS = 100
DELIMITERS = "\t;,|"  # of two that fit equally well, the later is more likely to be part of the cells
_QUOTING_ROWS = 2000
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


def find_delimiter(head: bytes, final: bool, quote: str | None, escape: str = "") -> tuple[str | None, float]:
    """The delimiter that gives the most rows as many cells as the first, and the share of rows for which it does."""
    best: tuple[str | None, float] = (None, 0.0)
    for delimiter in DELIMITERS:
        if delimiter.encode() not in head:
            continue
        for mark in ['"', ""] if quote is None and delimiter == "\t" else ['"' if quote is None else quote]:
            parser = CsvParser(delimiter, mark, padded=True, escape=escape)
            rows = sample_rows(head, final, parser, ROWS)
            rows = rows[count_titles(rows) :]
            if rows and len(rows[0].cells) > 1 and not rows[0].broken:
                width = len(rows[0].cells)
                share = sum(len(row.cells) - (row.cells[width:] == [""]) == width for row in rows) / len(rows)
                best = max(best, (delimiter, share), key=lambda choice: choice[1])
    return best


def is_padded(rows: list[SampleRow]) -> bool:
    """Whether a space follows every delimiter, in rows that were split without allowing for that."""
    if (
        not any(rows[0].cells[1:])
        or any(rows[0].in_quotes[1:])
        or not all(cell.startswith(" ") for cell in rows[0].cells[1:] if cell)
    ):
        return False
    # Rows with quotes are left out: they may have been split at a quoted delimiter, which needs no space after it.
    return all(cell.startswith(" ") for row in rows if '"' not in "".join(row.cells) for cell in _unquoted(row))


def is_aligned(single: list[SampleRow], runs: list[SampleRow]) -> bool:
    """Whether runs of spaces part the cells: the rows have one width if split at `runs`, but not at `single` spaces."""
    return len({len(row.cells) for row in runs}) == 1 < len({len(row.cells) for row in single})


def unusual_delimiter(rows: list[SampleRow]) -> str | None:
    """For a file that seems to have one column: spaces between numbers, or MovieLens' or Hive's delimiter."""
    words = [row.cells[0].split() for row in rows[1:]]
    if words and all(len(some) == len(words[0]) > 2 and all(map(is_number, some)) for some in words):
        return " "
    counts = {mark: {row.cells[0].count(mark) for row in rows} for mark in ("::", "\x01")}
    return next((mark for mark, found in counts.items() if len(found) == 1 and 0 not in found), None)


def _unquoted(row: SampleRow) -> list[str]:
    return [cell for cell, in_quotes in zip(row.cells[1:], row.in_quotes[1:], strict=True) if cell and not in_quotes]


def find_decimal(data: list[SampleRow], width: int, delimiter: str) -> str:
    """A comma if some column of numbers has one that cannot mark thousands, and none has a point."""
    rows = _fitting(data, width)
    if not any("," in "".join(cells) for cells in rows):
        return "."
    columns = [_values(rows, column) for column in range(width)]
    columns = [column for column in columns if 10 * sum(map(is_number, column)) >= 9 * len(column)]
    if any("." in cell and is_number(cell) for column in columns for cell in column):
        return "."
    for column in columns:
        commas = [cell for cell in column if "," in cell and is_number(cell)]
        # Semicolons come with decimal commas. Elsewhere a few commas are more likely lists of labels, such as 3,12.
        if (delimiter == ";" or 2 * len(commas) > len(column)) and not all(map(_THOUSANDS.fullmatch, commas)):
            return ","
    return "."


def _first_quote(files: Sequence[File], encoding: str, budget: float) -> tuple[Place, bytes, bool] | bool:
    """The place of the first line with a quote, the text from there on, and whether the file ends with that.

    If there is none within `budget` bytes, whether those were all.
    """
    for file in files:
        if budget <= 0:
            break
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
                    return Place(file.name, "line", line), text, len(more) < CHUNK_BYTES
    return budget > 0


def settle_tab_quoting(parser: CsvParser, files: Sequence[File], encoding: str, budget: float) -> CsvParser:
    """Quotes are text in some tab-separated files, and wrap cells in others. Decide by the rows at the first quote."""
    found = _first_quote(files, encoding, budget)
    if isinstance(found, bool):
        return replace(parser, quote="", quotes_unknown=not found)
    place, text, final = found
    wrap = _quotes_wrap(text, final, parser)
    if wrap is None:
        raise place.error(f"the quotes here may wrap a cell, or be part of its text. {WHICH_QUOTING}")
    return replace(parser, quote='"' if wrap else "")


def settle_pipe_quoting(parser: CsvParser, files: Sequence[File], encoding: str, budget: float) -> CsvParser:
    """With pipes and rarer delimiters quotes wrap cells, unless some stand bare in a cell, as no program leaves them.

    They are then text if only that makes every line a row. If both readings fit, the parser has a warning.
    """
    found = _first_quote(files, encoding, budget)
    if isinstance(found, bool):
        return parser
    place, text, final = found
    wrapped, plain, misfits = _both_readings(text, final, parser)
    inside, outside = _by_quoting(wrapped)
    if misfits[1] or not any('"' in cell for cell in outside) or any('""' in "".join(row.cells) for row in plain):
        return parser
    if misfits[0]:
        return replace(parser, quote="", quotes_assumed=False)
    if not inside or any("\n" in cell for cell in inside):  # `doubt` speaks of lines that quotes join
        return parser
    row = next(row for row in wrapped if any(row.in_quotes))
    problem = f"the quotes around a cell are removed here, though other cells have quotes as text. {WHICH_QUOTING}"
    place = place._replace(record=(place.record or 1) + row.line)
    return replace(parser, guesses=(str(place.error(problem)),))


def _both_readings(text: bytes, final: bool, parser: CsvParser) -> tuple[list[SampleRow], list[SampleRow], list[int]]:
    """The rows if quotes wrap cells, those if they are text, and how many of each do not fit."""
    width = len(parser.names) + parser.trailing
    wrapped, plain = (sample_rows(text, final, replace(parser, quote=mark), _QUOTING_ROWS) for mark in ('"', ""))
    most = MAX_COLUMNS if parser.ignores_extra else width
    misfits = [sum(row.broken or not width <= len(row.cells) <= most for row in rows) for rows in (wrapped, plain)]
    misfits[0] += final and len(wrapped) < _QUOTING_ROWS and b'"' in text[wrapped[-1].end if wrapped else 0 :]
    return wrapped, plain, misfits


def _by_quoting(rows: list[SampleRow]) -> Iterator[list[str]]:
    """The cells that are in quotes, and then the others."""
    cells = [pair for row in rows for pair in zip(row.cells, row.in_quotes, strict=True)]
    return ([cell for cell, quoted in cells if quoted == which] for which in (True, False))


def _quotes_wrap(text: bytes, final: bool, parser: CsvParser) -> bool | None:
    wrapped, plain, misfits = _both_readings(text, final, parser)
    if not wrapped:
        return False
    inside, outside = _by_quoting(wrapped)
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
