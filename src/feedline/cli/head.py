"""`feedline head`."""

import click

from feedline.cli.source import Source, with_source
from feedline.cli.terminal import command, say, show_json, show_table
from feedline.columns.layout import cells
from feedline.data.preview import shown

SIDE_BY_SIDE = 100  # characters; wider rows are shown a column a line


@command
@with_source
@click.option("-n", "--rows", "most", type=click.IntRange(1), default=5, show_default=True, help="How many rows.")
def head(source: Source, most: int, as_json: bool) -> None:
    """Show the first rows, without reading the rest."""
    rows = [cells(row) for row in source.stream().limit(most)]
    if as_json:
        show_json(rows)
        return
    if not rows:
        say("There are no rows.")
        return
    header = [shown(name) for name in rows[0]]
    lines = [[shown(value) for value in row.values()] for row in rows]
    if sum(max(map(len, column)) + 2 for column in zip(header, *lines, strict=True)) <= SIDE_BY_SIDE:
        show_table(header, lines)
        return
    numbered = (
        ("" if place else str(row), *cell)
        for row, line in enumerate(lines)
        for place, cell in enumerate(zip(header, line, strict=True))
    )
    show_table(("row", "column", "value"), numbered)
