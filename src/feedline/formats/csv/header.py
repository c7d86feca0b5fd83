"""Telling a CSV file's titles, header and data apart, and naming its columns."""

from collections import Counter
from collections.abc import Sequence

from feedline.formats.csv.sample import Row, columns_of, is_gap, is_number

_ROWS_COMPARED = 30


def count_titles(rows: list[Row], header: bool = True) -> int:
    """How many rows lie above the table: comments, and titles that a header follows. In doubt, none."""
    widths = Counter(len(row.cells) for row in reversed(rows) if not _is_comment(row))
    width = max(widths, key=widths.__getitem__, default=1)
    comments = titles = 0
    for index, row in enumerate(rows[:-1]):
        below = rows[index + 1 : index + 1 + _ROWS_COMPARED]
        if _is_comment(row) and index == comments:
            if width == 1 and not row.cells[0].startswith("# "):
                break
            if len(row.cells) == width and not _lone(row) and not (header and _names_numbers(below)):
                break
            comments += 1
        elif width == 1 or is_number(row.cells[0]) or not header:
            break
        elif not (_lone(row) or len(row.cells) < width - 1 or (_spaced(row, below) and _names_numbers(below))):
            break  # a title may hold the delimiter, but one cell short is how R writes a header
        titles = index + 1
    if titles == comments:
        return titles
    last, below = rows[titles - 1], rows[titles:]
    if _names_numbers(below):
        return titles
    # Above a table of text, only its form tells a title from a header with empty names.
    apart = _spaced(last, below) or (" " in rows[comments].cells[0].strip() and not any(map(_lone, below)))
    filled = all(cell.strip() and not is_number(cell) for cell in below[0].cells)
    return titles if apart and filled and len(below) > 1 else comments


def is_data(rows: list[Row]) -> bool:
    """Whether the first row is plainly data: it has numbers, and a word only where the rows below have words too."""
    cells = rows[0].cells
    if _names_numbers(rows) or _are_years(cells):
        return False
    columns = columns_of(rows[1:_ROWS_COMPARED], len(cells))
    return any(is_number(cell) and _numeric(column, True) for cell, column in zip(cells, columns, strict=True))


def is_numbered(rows: list[Row]) -> bool:
    """Whether the first row counts its columns from 0, as pandas does for unnamed ones, above more than integers."""
    cells = [cell.strip() for cell in rows[0].cells]
    cells = cells if cells[0] else cells[1:]
    if len(cells) < 2 or cells != [str(column) for column in range(len(cells))]:
        return False
    return any(not cell.strip().lstrip("-").isdigit() for row in rows[1:] for cell in row.cells if not is_gap(cell))


def column_names(cells: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """A distinct name for each cell of the header. One that differs from a `wanted` name only in case becomes it."""
    given = [cell.strip() for cell in cells]
    if given[0].startswith("# ") and given[0] not in wanted and " " not in given[0][2:]:
        given[0] = given[0][2:]  # as numpy.savetxt writes a header
    taken, names = set(given), dict[str, None]()
    for column, base in enumerate(given, 1):
        name, repeat = base or f"column_{column}", 1
        while name in names or (name != base and name in taken):
            repeat += 1
            name = f"{base or f'column_{column}'}_{repeat}"
        names[name] = None
    folded = Counter(name.casefold() for name in names)
    respelled = {name.casefold(): name for name in wanted if name not in names and folded[name.casefold()] == 1}
    return tuple(name if name in wanted else respelled.get(name.casefold(), name) for name in names)


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not row.wrapped[0]


def _spaced(row: Row, below: list[Row]) -> bool:
    return below[0].line > row.line + 1


def _lone(row: Row) -> bool:
    return not any(cell.strip() for cell in row.cells[1:])


def _numeric(column: list[str], if_empty: bool) -> bool:
    return 2 * sum(map(is_number, column)) > len(column) if column else if_empty


def _names_numbers(rows: list[Row]) -> bool:
    """Whether the first row has a word above a column of numbers."""
    cells = rows[0].cells
    columns = columns_of(rows[1:_ROWS_COMPARED], len(cells))
    pairs = zip(cells, columns, strict=True)
    return any(not is_number(cell) and not is_gap(cell) and _numeric(column, False) for cell, column in pairs)


def _are_years(cells: list[str]) -> bool:
    years = [cell.strip() for cell in cells if is_number(cell)]
    if not 2 <= len(years) < len(cells) or not all(len(year) == 4 and year[:2] in ("19", "20") for year in years):
        return False
    return all(map(str.isdigit, years)) and years == sorted(set(years))
