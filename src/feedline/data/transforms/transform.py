"""What every transform is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.data.identity import spelled
from feedline.data.pickling import Picklable
from feedline.data.request import Request

T = TypeVar("T")
Classes = Mapping[Name, list[Any]]


class Transform(Picklable, ABC):
    """A change to a block of rows. A row's result must not depend on which others share its block.

    Its names begin with "_", as those of a Source do, since users hold one: an image `Pipeline`.
    """

    _kind: ClassVar[str]  # stored in loader states
    _runs_user_code: ClassVar[bool] = False
    _numbers_rows: ClassVar[bool] = False
    _itemwise: ClassVar[bool] = False  # it keeps the lengths of sequences, and works as well on a part of one
    _bulky: ClassVar[bool] = False  # a row that it makes may take megabytes

    @abstractmethod
    def _apply(self, block: Block, request: Request) -> Block:
        """`request` says which rows the block holds, and its seed is this transform's own."""

    @property
    def _random(self) -> bool:
        return False

    @property
    def _knows_rows(self) -> bool:
        """Whether it looks at the request, to learn which rows it has."""
        return self._random or self._numbers_rows or self._runs_user_code

    @property
    def _reads(self) -> tuple[Name, ...]:
        """The columns that must exist."""
        return ()

    @property
    def _writes(self) -> tuple[Name, ...] | None:
        """The columns that it makes or changes; None where that cannot be known."""
        return None

    @property
    def _borrowed(self) -> Name | None:
        """The `borrowed` column of the requests for its rows."""
        return None

    def _carried(self, notes: Mapping[Name, T]) -> Mapping[Name, T]:
        """What was known of each column, for those that come through, under their new names."""
        return notes

    def _classes(self, before: Classes) -> Classes:
        return self._carried(before)

    def _signature(self) -> str:
        """Its visible settings, for the name of a saved cache."""
        return self._kind if self._runs_user_code else spelled(self)
