"""The errors that feedline raises, and how one comes to point at its record."""

import json
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

E = TypeVar("E", bound=BaseException)
SourceName = int | str  # of one of several joined sources: its position, unless the user has named it

_POSITION = "_feedline_position"
_OUTVOTED = "_feedline_outvoted"


class FeedlineError(Exception):
    """The base of feedline's own errors. A wrong argument is a `ValueError` or a `TypeError` instead.

    >>> issubclass(DataError, FeedlineError) and issubclass(StateError, FeedlineError)
    True
    """


class StateError(FeedlineError):
    """A loader's state is damaged, comes from a newer release, or belongs to other data or another order.

    >>> import feedline as fl
    >>> try:
    ...     fl.DataLoader(range(5), 2).load_state_dict(fl.DataLoader(range(6), 2).state_dict())
    ... except fl.StateError as error:
    ...     print(str(error).split(". ")[0])
    this state belongs to another loader: it was saved from 6 rows, and this dataset has 5
    """


class TailError(FeedlineError, ValueError):
    """The last rows of an epoch are too few to give every rank a batch."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker has died, or has not answered in time."""


class DataError(FeedlineError):
    """The data is not what it has to be.

    Raise one in a `map` function to mark its row as bad, so that `on_error="skip"` leaves the row out. Unless it is
    given a `path` or a `record`, it gets the row's. Those two and `column` are its attributes.

    Args:
        problem: What was found, and the way out.
        path: The file, if the row came from one.
        record: The line (from 1) of a text file; otherwise the index (from 0) of the record or row.
        column: The column, if the fault lies in one.

    >>> print(DataError("expected a number.", path="train.csv", record=12, column="age"))
    train.csv, line 12, column "age": expected a number.
    """

    _packed_with = ""  # the other documents of a packed row

    def __init__(
        self, problem: str, *, path: str | None = None, record: int | None = None, column: str | int | None = None
    ) -> None:
        super().__init__(problem)
        self.path = path
        self.record = record
        self.column = column
        self._unit = "line"
        self._offset: int | None = None
        self._row: Place | None = None  # where its row came from, which may not be the path that it was given

    def __str__(self) -> str:
        where = str(Place(self.path, self._unit, self.record, self._offset))
        where += self._packed_with and f" (packed with {self._packed_with})"
        if self.column is not None:
            where += f"{', ' if where else ''}column {quoted(self.column)}"
        return f"{where}: {self.args[0]}" if where else str(self.args[0])

    def _as_json(self) -> list[Any]:
        """For a saved cache, so its order never changes."""
        column = self.column if isinstance(self.column, str | int | None) else str(self.column)
        path, record = self.path and str(self.path), None if self.record is None else int(self.record)
        return [str(self.args[0]), column, self._packed_with, path, self._unit, record, self._offset]

    @staticmethod
    def _from_json(fields: list[Any]) -> "DataError":
        problem, column, packed_with, *place = fields
        error = Place(*place).error(problem, column)
        error._packed_with = packed_with
        return error


class Place(NamedTuple):
    """Where a row came from. `unit` is "line", "record" or "row". A binary file also gives the record's `offset`.

    `source` is its source's name in the outermost `concat` or `mix`, or else its position there.
    """

    path: str | None
    unit: str
    record: int | None
    offset: int | None = None
    source: SourceName = 0

    def __str__(self) -> str:
        parts = [self.path and printable(self.path), None if self.record is None else f"{self.unit} {self.record}"]
        return ", ".join(part for part in parts if part) + ("" if self.offset is None else f" at byte {self.offset}")

    def within(self, sources: Sequence[SourceName]) -> "Place":
        """`sources` are its names in some joins, from the outermost. A message has them if no file tells them."""
        prefix = "" if self.path else "".join(f"source {quoted(name)}, " for name in sources)
        return self._replace(unit=prefix + self.unit, source=sources[0])

    def error(self, problem: str, column: str | int | None = None) -> DataError:
        return self.mark(DataError(problem, column=column))

    def mark(self, error: DataError) -> DataError:
        error.path, error._unit, error.record, error._offset, _ = self
        return error


def at_row(error: E, position: int | None) -> E:
    """Mark any exception with its row's `position` in the current block, so that a caller can name that row."""
    vars(error)[_POSITION] = None if position is None else int(position)
    if _OUTVOTED in vars(error):  # their positions were those in another block
        vars(error)[_OUTVOTED] = {}
    return error


def blame(error: DataError, position: int) -> DataError:
    """Mark the row at `position` as a bad record: only such an error can be skipped."""
    return at_row(error, position)


def blamed(error: BaseException) -> int | None:
    """The position that `at_row` marked the error with."""
    position: int | None = vars(error).get(_POSITION)
    return position


def outvote(problems: dict[int, str]) -> DataError:
    """The error for the rows at these positions, which are bad only in that most rows of their block differ."""
    (position, problem), *others = problems.items()
    error = blame(DataError(problem), position)
    vars(error)[_OUTVOTED] = dict(others)
    return error


def outvoted(error: BaseException) -> dict[int, str] | None:
    """For an error from `outvote`, the problems of its further rows."""
    problems: dict[int, str] | None = vars(error).get(_OUTVOTED)
    return problems


class HeldError:
    """`with held:` catches an exception and keeps it, so that the rows before it can be handed out first."""

    error: Exception | None = None

    def __bool__(self) -> bool:
        return self.error is not None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.error = error
        return isinstance(error, Exception)

    def raise_if_any(self) -> None:
        if self.error is not None:
            raise self.error


def call_each(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """Like `map`, but an exception is marked with the position of the row that raised it."""
    results: list[Any] = []
    try:
        for values in zip(*arguments, strict=True):
            result = function(*values)
            results.append(result.copy() if type(result) is dict else result)  # it may fill the same dict again
    except Exception as error:
        at_row(error, len(results))
        raise
    return results


def warn(message: str) -> None:
    """Issue a warning that points at the user's line, however deep inside feedline this call is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("feedline.", "functools", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def quoted(value: object, limit: int = 60) -> str:
    """Show a user's value in a message: short, and with no control characters."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    return printable(text if len(text) <= limit else text[: limit - 3] + "...")


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
