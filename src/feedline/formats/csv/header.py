"""Telling a CSV file's titles, header and data apart, and naming its columns."""

from collections import Counter
from collections.abc import Sequence

from feedline.formats.csv.sample import Row, columns_of, is_gap, is_number

_ROWS_COMPARED = 30


def count_titles(rows: list[Row]) -> int:
    """How many rows lie above the table. Anything that might be a row of the table is not counted."""
    widths = Counter(len(row.cells) for row in reversed(rows) if not row.cells[0].startswith("#"))
    width = max(widths, key=widths.__getitem__, default=1)
    titles = 0
    for index, row in enumerate(rows[:-1]):
        first, below = row.cells[0], rows[index + 1 :]
        if width == 1:
            if not first.startswith("# "):
                break
        elif first.startswith("#") and (len(row.cells) != width or _names_numbers(below) or _lone(row)):
            pass
        elif not _lone(row) or is_number(first):
            # A title may hold the delimiter, but then a blank line or an evident header has to follow it.
            if len(row.cells) >= width - 1 and not (below[0].line > row.line + 1 and _names_numbers(below)):
                break
            if any(map(is_number, row.cells[:1])) or len(row.cells) > width:
                break
            continue
        titles = index + 1
    below = rows[titles:]
    if titles and not all(row.cells[0].startswith("#") for row in rows[:titles]):
        spaced = below[0].line > rows[titles - 1].line + 1
        wordy = " " in rows[0].cells[0].strip() and not any(is_number(cell) for cell in below[0].cells)
        if not (_names_numbers(below) or ((spaced or wordy) and not is_data(below))):
            return 0
    return titles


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
