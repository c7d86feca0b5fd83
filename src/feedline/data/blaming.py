"""Naming the row at fault, and leaving bad ones out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from feedline.columns.memory import Array
from feedline.data.request import Request
from feedline.errors import DataError, Place, at_row, blamed

if TYPE_CHECKING:
    from feedline.data.dataset import Dataset

T = TypeVar("T")
Skip = Callable[[DataError], None]


@contextmanager
def pointing(dataset: "Dataset", indices: Array | Sequence[int]) -> Iterator[None]:
    """If an exception is marked with a position in `indices`, make it say which row that is and where it came from."""
    try:
        yield
    except Exception as error:
        point(error, dataset, indices)
        raise


def attempt(dataset: "Dataset", request: Request, work: Callable[[Request], T], skip: Skip | None) -> T | None:
    """`work(request)`. With `skip`, each bad record is given to it and left out, and None means that none is left."""
    request = request if skip is None else replace(request, again=True)
    while len(request.indices):
        try:
            return work(request)
        except Exception as error:
            position = point(error, dataset, request.indices)
            if skip is None or position is None or not isinstance(error, DataError):
                raise
            skip(error.with_traceback(None))
            request = request.part(np.delete(np.arange(len(request.indices)), position))
    return None


def point(error: Exception, dataset: "Dataset", indices: Array | Sequence[int]) -> int | None:
    """What `pointing` does to one exception. Returns the position that it was marked with."""
    position = blamed(error)
    if position is None:
        return None
    # Clear the mark: a caller, such as a map that reads this dataset, would take it for one of its own rows.
    at_row(error, None)
    index = int(indices[position])
    place = dataset._locate(index)
    if isinstance(error, DataError):
        error._row = error._row or place
        if error.path is None and error.record is None:
            place.mark(error)
    else:
        own = int(dataset._numbers_of(np.array([index]))[0])
        if place.path or "source" in place.unit:
            error.add_note(f"Raised on row {own} ({place}).")
        else:
            error.add_note(f"Raised on row {own}{'' if place.record == own else f' ({place} of its source)'}.")
    return position


WARNINGS = 10


class SkippedRecords:
    """Lists each record once, however many epochs meet it, and warns of the first few."""

    def __init__(self) -> None:
        self.errors: dict[tuple[str, Place | None], DataError] = {}

    def copy(self) -> "SkippedRecords":
        other = SkippedRecords()
        other.errors.update(self.errors)
        return other

    def report(self, errors: list[DataError]) -> None:
        for error in errors:
            if self.errors.setdefault((str(error), error._row), error) is error and len(self.errors) <= WARNINGS:
                rest = " Further ones get no warning." if len(self.errors) == WARNINGS else ""
                warnings.warn(f"skipped a bad record; loader.skipped lists them.{rest} {error}", stacklevel=5)
