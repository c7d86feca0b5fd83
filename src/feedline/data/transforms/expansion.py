"""What `flat_map` applies: a user's function, or built-in work on whole blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from feedline import arguments
from feedline.columns.block import Block
from feedline.columns.column import copied
from feedline.columns.memory import Array
from feedline.data.identity import spelled
from feedline.data.pickling import Picklable
from feedline.data.request import Request


class Expansion(Picklable, ABC):
    """Makes any number of rows of each row of a block. They must not depend on which others share the block.

    A subclass is a frozen dataclass with a `_spelling`. Its names begin with "_", since users hold one.
    """

    @abstractmethod
    def _expand(self, block: Block, request: Request) -> tuple[Block, Array]:
        """The new rows in order, and how many each row gave. A bad row is raised with `errors.blame`."""

    def _warning(self, given: int, made: int) -> str | None:
        """What to tell the user once, where `given` sound rows have become `made`.

        A Dataset asks when it has all rows. A Stream asks as it goes, about its rows so far.
        """
        return None

    def _signature(self) -> str:
        """Its settings, for the name of a saved cache."""
        return spelled(self)


@dataclass(frozen=True)
class FlatMap(Picklable):
    """A user's function. Its rows are taken one by one, since one call may give more than memory holds."""

    function: Callable[[Any], Iterable[Any]]

    def _signature(self) -> str:
        return "flat_map"

    def rows(self, row: Any) -> Iterator[Any]:
        made = self.function(row)
        if not isinstance(made, Iterable) or isinstance(made, Mapping | str | bytes) or hasattr(made, "columns"):
            raise TypeError(
                f"the function given to flat_map returned {'None' if made is None else f'a {type(made).__name__}'}. "
                "It must return a list of rows, or yield them: [row] for one, and [] for none."
            )
        for new in made:
            if new is None:
                raise TypeError("the function given to flat_map gave None as a row. For no row, return []")
            yield copied([new])[0]  # rows often share a list or an array, which a later map may change in place


def checked(fn: Any) -> Expansion | FlatMap:
    """The argument of `flat_map`."""
    return fn if isinstance(fn, Expansion) else FlatMap(arguments.function("fn", fn))
