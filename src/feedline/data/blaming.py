"""Naming the row at fault, and leaving bad ones out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np

from feedline.columns.memory import Array
from feedline.data.request import Request
from feedline.errors import DataError, Place, at_row, blamed, outvoted

if TYPE_CHECKING:
    from feedline.data.dataset import Dataset

T = TypeVar("T")
Skip = Callable[[DataError], None]

SHOWN_DOCUMENTS = 4


@contextmanager
def pointing(dataset: "Dataset", indices: Array | Sequence[int]) -> Iterator[None]:
    """If an exception is marked with a position in `indices`, make it say which row that is and where it came from."""
    try:
        yield
    except Exception as error:
        if (position := blamed(error)) is not None:
            point(error, dataset, Request(np.array([indices[position]])))
        raise


def raise_at(error: DataError, dataset: "Dataset", index: int) -> NoReturn:
    """Raise it as the error of that row."""
    point(error, dataset, Request(np.array([index])))
    raise error


def attempt(
    dataset: "Dataset",
    request: Request,
    work: Callable[[Request], T],
    skip: Skip | None,
    probe: Callable[[Request], object] | None = None,
) -> T | None:
    """`work(request)`. With `skip`, each bad record is given to it and left out, and None means that none is left."""
    request = request if skip is None else replace(request, again=True)

    def leaves_out(error: Exception, position: int) -> bool:
        point(error, dataset, request.part(slice(position, position + 1)))
        if skip is None or not isinstance(error, DataError):
            return False
        skip(error.with_traceback(None))
        return True

    return sift(request, work, leaves_out, probe)


def sift(
    request: Request,
    work: Callable[[Request], T],
    leaves_out: Callable[[Exception, int], bool],
    probe: Callable[[Request], object] | None = None,
) -> T | None:
    """`work` on the rows that do not fail, or None if all do. A row's error is raised unless `leaves_out` takes it.

    An error shows only one bad row, and starting again for each would take quadratic time. So after one, the later rows
    are tried in short runs, by `probe` or else by `work`, and only then all the sound ones together.
    """
    sound = np.ones(len(request.indices), bool)
    while len(rows := np.flatnonzero(sound)):
        try:
            return work(request if len(rows) == len(sound) else request.part(rows))
        except Exception as error:
            position, others = blamed(error), outvoted(error)
            if position is None or not leaves_out(error, int(rows[position])):
                raise
            sound[rows[position]] = False
            for other, problem in (others or {}).items():
                if other < len(rows):  # any further ones are the repeats that `fill_last` has added
                    alike = DataError(problem, column=getattr(error, "column", None))
                    sound[rows[other]] = not leaves_out(alike, int(rows[other]))
        count = 2 * (position + 1)
        rows = rows[position + 1 if others is None else len(rows) :]
        while len(rows):
            done = count
            try:
                (probe or work)(request.part(rows[:count]))
            except Exception as error:
                # Any other error may be due to the run being short. If not, it comes again with all the rows.
                if isinstance(error, DataError) and (position := blamed(error)) is not None and outvoted(error) is None:
                    sound[rows[position]] = not leaves_out(error, int(rows[position]))
                    done = position + 1
            rows, count = rows[done:], 2 * done
    return None


def point(error: Exception, dataset: "Dataset", row: Request) -> None:
    """Make an exception say which row, of those that a dataset was asked for, has raised it."""
    # Clear the mark: a caller, such as a map that reads this dataset, would take it for one of its own rows.
    at_row(error, None)
    place, *documents = dataset._origins(row).places()[0]
    documents = [document for document in documents if document.path]
    if isinstance(error, DataError):
        error._row = error._row or place._replace(source=0)
        if error.path is None and error.record is None:
            (documents or [place])[0].mark(error)
            error._packed_with = _listed(documents[1:])
        return
    own = int(dataset._numbers_of(row.indices)[0])
    if own < 0:  # in a rank's own share, rows have no numbers
        error.add_note(f"Raised on the row {'packed from ' + _listed(documents) if documents else f'from {place}'}.")
    elif documents:
        error.add_note(f"Raised on row {own} (packed from {_listed(documents)}).")
    elif place.path or "source" in place.unit:
        error.add_note(f"Raised on row {own} ({place}).")
    else:
        error.add_note(f"Raised on row {own}{'' if place.record == own else f' ({place} of its source)'}.")


def _listed(places: Sequence[Place]) -> str:
    more = len(places) - SHOWN_DOCUMENTS
    return "; ".join(map(str, places[:SHOWN_DOCUMENTS])) + (f"; and {more:,} more" if more > 0 else "")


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
