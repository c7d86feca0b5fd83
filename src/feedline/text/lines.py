"""The lines of text files, for readers that parse them in Python and must name the line at fault."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.block import Columns
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.errors import DataError, Place
from feedline.formats.lines import Lines
from feedline.formats.records.text import NAME_THE_ENCODING
from feedline.formats.sources import stream


class Line(NamedTuple):
    text: str
    chunk: Dataset
    row: int

    @property
    def place(self) -> Place:
        return self.chunk._locate(self.row)


def lines_of(
    path: str | os.PathLike[str],
    encoding: str = "utf-8",
    if_not_text: str = "Save the file as UTF-8 text.",
    newline: str | None = None,
) -> Iterator[Line]:
    """`if_not_text` is the way out that an error gives for bytes which the encoding does not fit."""
    try:
        for chunk in stream(path, Lines(encoding, newline=newline))._chunks():
            for row, text in enumerate(chunk.column("text")):
                yield Line(text.removeprefix("\ufeff"), chunk, row)  # joined files have a BOM in the middle
    except DataError as error:
        problem, named, _ = error.args[0].partition(": name it with encoding=")  # where the first bytes tell which
        problem = f"{problem}. {if_not_text}" if named else problem.replace(NAME_THE_ENCODING, if_not_text)
        error.args, error.column = (problem,), None
        raise


def by_file(lines: Iterator[Line]) -> Iterator[Iterator[Line]]:
    """The lines of each file in turn."""
    chunk: Dataset | None = None
    paths: list[str | None] = []

    def path_of(line: Line) -> str | None:
        nonlocal chunk, paths
        if line.chunk is not chunk:  # asking each line for its place would take longer than parsing it
            chunk = line.chunk
            paths = [places[0].path for places in chunk._origins(Request(np.arange(len(chunk)))).places()]
        return paths[line.row]

    return (run for _, run in groupby(lines, path_of))


class ParsedLines(Table):
    """Rows that were parsed from lines. An error in a row names the line on which it begins."""

    def __init__(self, columns: dict[Any, Any], lines: list[Line]) -> None:
        super().__init__(Columns(columns, len(lines)))
        runs = (list(run) for _, run in groupby(lines, lambda line: id(line.chunk)))
        parts = [run[0].chunk._origins(Request(np.array([line.row for line in run]))) for run in runs]
        self._row_origins = Origins.joined(parts)

    def _origins(self, request: Request) -> Origins:
        return self._row_origins.take(request.indices)
