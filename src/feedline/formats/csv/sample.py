"""The first rows of a CSV file as Python strings, for working out how it is written."""

import re
from typing import NamedTuple

import numpy as np

from feedline.formats.csv.parser import CsvParser
from feedline.formats.records.parser import Records
from feedline.kernels.kinds import ESCAPED, PLAIN

MAX_COLUMNS = 1 << 20

_NUMBER = re.compile(r"\s*[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)\s*", re.IGNORECASE)
_GAP = re.compile(r"\s*(n/?a|nan|null|none|#n/a|\?)?\s*", re.IGNORECASE)


class Row(NamedTuple):
    """`line` and `start` count from the beginning of the sample. `broken`: its quotes are not well formed."""

    cells: list[str]
    wrapped: list[bool]
    broken: bool
    start: int
    end: int
    line: int


def sample_rows(head: bytes, final: bool, parser: CsvParser, most: int) -> list[Row]:
    data = np.frombuffer(bytearray(head), np.uint8)
    found = np.empty((3, most), np.int64)
    count, _, _ = parser.scan(data, final, found)
    records = Records(data, *found[:, :count])
    counts = parser.split(records, 0).counts.tolist()
    rows = []
    for index, (start, end, line) in enumerate(found[:, :count].T.tolist()):
        split = parser.split(records[index : index + 1], min(abs(counts[index]), MAX_COLUMNS + 1))
        starts, ends, styles = (array[0].tolist() for array in split[:3])
        cells = [head[a:b].decode(errors="surrogateescape") for a, b in zip(starts, ends, strict=True)]
        if ESCAPED in styles:
            cells = [
                cell.replace(parser.quote * 2, parser.quote) if style == ESCAPED else cell
                for cell, style in zip(cells, styles, strict=True)
            ]
        rows.append(Row(cells, [style != PLAIN for style in styles], counts[index] < 0, start, end, line))
    return rows


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_gap(cell: str) -> bool:
    return _GAP.fullmatch(cell) is not None


def columns_of(rows: list[Row], width: int) -> list[list[str]]:
    """The cells that are not gaps, by column, of the rows that have this width."""
    fitting = [row.cells for row in rows if width <= len(row.cells) <= width + 1]
    return [[cells[column] for cells in fitting if not is_gap(cells[column])] for column in range(width)]
