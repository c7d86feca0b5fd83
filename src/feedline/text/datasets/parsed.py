"""Rows that were parsed from the lines of a text file."""

import os
from typing import Any

from feedline.columns.block import Columns
from feedline.data.table import Table
from feedline.errors import Place
from feedline.formats.lines import Lines
from feedline.formats.sources import read


class Parsed(Table):
    """Its errors name the line on which a row begins."""

    def __init__(self, path: str | os.PathLike[str], columns: dict[Any, Any], lines: list[int]) -> None:
        super().__init__(Columns(columns, len(lines)))
        self._path, self._lines = os.fspath(path), lines

    def _locate(self, index: int) -> Place:
        return Place(self._path, "line", self._lines[index])


def numbered_lines(path: str | os.PathLike[str]) -> list[tuple[int, str]]:
    return list(enumerate(read(path, Lines()).column("text"), 1))
