"""Signs that a CSV file's first row was taken wrongly: for names though it is data, or for data though it is names."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from feedline.errors import quoted
from feedline.formats.csv.dialect import SampleRow, heads_numbers, is_missing, is_number, sample_rows
from feedline.formats.csv.parser import CsvParser

_EITHER = "Pass header=False if it is data, or header=True if it holds the names."
_SENTENCE_WORDS = 6
_LONG_RUN = 8  # so many numbers are hardly in order by chance
_FURTHER_ROWS = 2000
_COLUMNS, _SHOWN = 64, 200  # how many cells of a row, and characters of a cell, are looked at


def header_doubt(rows: list[SampleRow], header: bool, delimiter: str) -> str | None:
    """What speaks against the guess that `rows[0]` is, or is not, a `header`. None if nothing does."""
    top, *below = _cells(rows)
    if header and not any(map(is_number, top)) and heads_numbers(rows):
        return None
    # A whole row that repeats the header has its own warning, but in one column it is just a value that recurs.
    below = [cells for cells in below if len(cells) >= len(top) and (cells != top or (header and len(top) == 1))]
    columns = _columns(below, len(top))
    if not columns:
        return None
    if not header:
        reason = _like_names(top, below, columns)
        return reason and f"this row is read as data, though {reason}. {_EITHER}"
    kinds = [(cell, _most(column, is_number)) for cell, column in zip(top, columns, strict=True)]
    if words := sum(numeric and not is_missing(cell) and not is_number(cell) for cell, numeric in kinds):
        numbers = [cell for cell, numeric in kinds if numeric and is_number(cell)]
        reason = "it has numbers like those below" if len(numbers) > words and not _are_labels(numbers) else None
    elif delimiter in "\t " and _in_groups(rows):
        return (
            "this row is read as the columns' names, and blank lines are passed over, though they may end sentences, "
            f"as in CoNLL. Lines() gives every line, blank ones too. Otherwise, p{_EITHER[1:]}"
        )
    elif any(map(_unlike_values, top, columns)):
        return None
    else:
        reason = next(filter(None, map(_like_values, top, columns)), None)
    return reason and f"this row is read as the columns' names, though {reason}. {_EITHER}"


def later_label_doubt(rows: list[SampleRow], text: bytes, final: bool, parser: CsvParser) -> str | None:
    """Whether a name recurs as a label in the rest of `text`. With many classes, the first `rows` need not show it."""
    (top,), rest, mark = _cells(rows[:1]), text[rows[-1].end :].decode(errors="replace"), re.escape(parser.delimiter)
    whole_cells = (rf"""{re.escape(cell)}["' ]?(?:{mark}|[\r\n])""" for cell in top if not is_missing(cell))
    if not any(re.search(pattern, rest) for pattern in whole_cells):
        return None
    below = [cells for cells in _cells(sample_rows(text, final, parser, _FURTHER_ROWS)) if len(cells) >= len(top)]
    columns = _columns([cells for cells in below if cells != top], len(top))
    if any(map(_unlike_values, top, columns)):
        return None
    pairs = zip(top, columns, strict=False)
    cell = next((cell for cell, column in pairs if column.count(cell) > 1 and _are_classes(column)), None)
    return cell and f"this row is read as the columns' names, though {quoted(cell)} is also a value below. {_EITHER}"


def second_header_doubt(rows: list[SampleRow], first_line: int) -> str | None:
    """Whether the row after a header holds names too: it tells apart merged cells, or is unlike the rows below it."""
    if len(table := _cells(rows)) < 4:
        return None
    top, second, *below = table
    columns = _columns([cells for cells in below if len(cells) >= len(top)], len(top))
    if len(second) != len(top) or second == top or not columns or any(map(is_number, second)):
        return None
    if any(map(_like_values, second, columns)):
        return None
    merged = [place for place in range(1, len(top)) if top[place] in ("", top[place - 1]) and columns[place]]
    parted = bool(merged) and all(not is_missing(second[place]) and _form(second[place]) is None for place in merged)
    unlike = sum(
        not is_missing(cell) and (_unlike_values(cell, column) or _are_classes(column))
        for cell, column in zip(second, columns, strict=True)
    )
    if not (parted or unlike > 1):
        return None
    return (
        f"this row is read as the columns' names, and the next as data, though that looks like names too: "
        f"{quoted(second, 200)}. Pass skip_rows={first_line + rows[1].line - 1} to take those, or header=True if it is "
        "data."
    )


def title_doubt(above: list[SampleRow], rows: list[SampleRow]) -> str | None:
    """What speaks against passing over the rows `above` a table of text: the last could be one of its rows."""
    if not above or above[-1].line + 1 < rows[0].line or len(above[-1].cells) != len(rows[0].cells):
        return None
    if above[-1].cells[0].startswith("#") or any(is_number(cell) for row in rows for cell in row.cells):
        return None
    return (
        f"this row is read as the columns' names, and {quoted(above[-1].cells[0])} above it as a title. Pass "
        "header=False if both are data, or header=True to confirm it."
    )


def _cells(rows: list[SampleRow]) -> list[list[str]]:
    """A later row that begins with a byte-order mark is the first of a joined file, and says nothing of this one."""
    rows = [rows[0], *(row for row in rows[1:] if not row.cells[0].startswith("\ufeff"))]
    return [[cell.strip()[:_SHOWN] for cell in row.cells[:_COLUMNS]] for row in rows]


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    """Without their missing values."""
    return [[cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=False)][:width]


def _are_classes(column: list[str]) -> bool:
    """Whether its values recur so often that another would be a surprise."""
    counts = Counter(column)
    return len(column) >= max(_LONG_RUN, 4 * len(counts)) and 20 * list(counts.values()).count(1) < len(column)


def _most(cells: list[str], test: Callable[[str], object]) -> bool:
    return bool(cells) and 5 * sum(bool(test(cell)) for cell in cells) >= 4 * len(cells)


def _in_groups(rows: list[SampleRow]) -> bool:
    """Whether blank lines part the rows into groups."""
    gaps = [after.line - row.line > 1 for row, after in pairwise(rows) if not any(row.in_quotes)]
    return 2 <= sum(gaps) <= len(gaps) // 2


def _like_values(cell: str, column: list[str]) -> str | None:
    if is_missing(cell) or not column:
        return None
    if cell in column:
        return f"{quoted(cell)} is also a value below"
    if is_number(cell):
        alike = _is_year(cell) and _most(column, _is_year)
    elif len(cell.split()) >= _SENTENCE_WORDS or cell[-1] in ".!?":
        # A survey has questions for names, but its answers are short, or are no questions.
        alike = _most(column, lambda other: len(other.split()) >= _SENTENCE_WORDS // 2) and cell[-1] not in "?:)"
        alike |= cell[-1] in ".!?" and _most(column, lambda other: other[-1] in ".!" + cell[-1]) and cell[-1] != "?"
        alike |= cell[-1] == "?" and _most(column, lambda other: other[-1] == "?")
    else:
        alike = (form := _form(cell)) is not None and _most(column, lambda other: _form(other) == form)
    return f"{quoted(cell)} looks like the values below" if alike else None


def _unlike_values(cell: str, column: list[str]) -> bool:
    """Whether the cell is a word above dates, numbered ids or the like."""
    form = _form(column[0]) if len(column) > 1 and not is_missing(cell) and _form(cell) is None else None
    return form is not None and all(_form(other) == form for other in column)


def _form(cell: str) -> str | None:
    """What links, addresses, files' names, hashes, dates or numbered ids of one kind share. None for a word."""
    if found := re.search(r"^\w+://|(?<=\w)@(?=\w+\.)|(?<=[^.])\.(?i:jpe?g|png|wav|flac|mp[34]|txt|npy)$", cell):
        return found[0]
    if re.fullmatch(r"[0-9a-f-]{16,}", cell):
        return f"{len(cell)} hexadecimal digits"
    return form if (form := re.sub(r"\d+", "0", cell)) != cell or "0" in cell else None


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(18|19|20)\d\d", cell) is not None


def _are_labels(numbers: list[str]) -> bool:
    """Whether they rise or fall as the numbers of columns, years or wavelengths do."""
    values = [float(number.replace(",", ".")) for number in numbers]
    steps = {round(after - value, 6) for value, after in pairwise(values)}
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return False
    return all(map(_is_year, numbers)) or len(values) >= _LONG_RUN or (len(values) > 2 and len(steps) == 1)


def _like_names(top: list[str], below: list[list[str]], columns: list[list[str]]) -> str | None:
    places = [place for place, cell in enumerate(top) if is_number(cell)]
    numbers = [top[place] for place in places]
    if len(set(numbers)) < len(numbers):
        return None
    others = ([cells[place] for place in places] for cells in below)
    if _are_labels(numbers) and 2 * sum(all(map(is_number, row)) and _are_labels(row) for row in others) < len(below):
        return "its numbers are in order, as those below are not"
    if len(below) < 3:
        return None
    values = [value for place in places for value in columns[place]]
    if all(map(_is_year, numbers)) and not any(map(_is_year, values)):
        return "it has a year above each column of other numbers"
    if all(map(str.isdigit, numbers)) and values and not any(value.lstrip("-").isdigit() for value in values):
        return "it has only whole numbers, and the rows below have none"
    if not top[0] and columns[0] == [str(row) for row in range(len(below))]:
        return "it has an empty cell above the rows' numbers, as pandas writes a header"
    return None
