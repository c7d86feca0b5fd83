"""Rows that were parsed from the lines of a text file."""

from typing import Any

from feedline.columns.block import Columns
from feedline.data.table import Table
from feedline.errors import Place


class Parsed(Table):
    """Its errors name the line on which a row begins."""

    def __init__(self, columns: dict[Any, Any], places: list[Place]) -> None:
        super().__init__(Columns(columns, len(places)))
        self._places = places

    def _locate(self, index: int) -> Place:
        return self._places[index]
