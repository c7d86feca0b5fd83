"""Reading a dataset as rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.columns.block import Columns
from feedline.data.blaming import attempt, pointing
from feedline.data.request import Request
from feedline.data.scanning import block_rows
from feedline.errors import DataError

if TYPE_CHECKING:
    from feedline.data.dataset import Dataset


def rows(dataset: "Dataset", request: Request) -> list[Any]:
    with pointing(dataset, request.indices):
        return dataset._fetch(request).to_rows()


def each_row(dataset: "Dataset") -> Iterator[Any]:
    """One at a time where a user's code makes them, so that none is made unasked; in blocks otherwise."""
    most = 1 if dataset._traits.user_code else block_rows(dataset)
    start, count = 0, 1
    while start < len(dataset):
        stop = min(start + count, len(dataset))
        try:
            block = rows(dataset, Request(np.arange(start, stop)))
        except DataError:
            if count == 1:
                raise
            count = 1  # the rows before the bad one come first
            continue
        yield from block
        start, count = stop, min(most, 2 * count)


def first_row(dataset: "Dataset") -> Columns:
    """The first row that is not a bad record, as columns; or no columns."""
    errors: list[DataError] = []
    for index in range(min(len(dataset), 100)):
        found = attempt(dataset, Request(np.array([index])), lambda r: dataset._fetch(r).to_columns(), errors.append)
        if found is not None:
            return found
    if errors:
        raise errors[0]
    return Columns({}, 0)
