"""The list of bad records that a loader has left out."""

import warnings

from feedline.errors import DataError, Place

WARNINGS = 10


class Skipped:
    """Lists each record once, however many epochs meet it, and warns of the first few."""

    def __init__(self) -> None:
        self.errors: dict[tuple[str, Place | None], DataError] = {}

    def copy(self) -> "Skipped":
        other = Skipped()
        other.errors.update(self.errors)
        return other

    def report(self, errors: list[DataError]) -> None:
        for error in errors:
            if self.errors.setdefault((str(error), error._row), error) is error and len(self.errors) <= WARNINGS:
                rest = " Further ones get no warning." if len(self.errors) == WARNINGS else ""
                warnings.warn(f"skipped a bad record; loader.skipped lists them.{rest} {error}", stacklevel=5)
