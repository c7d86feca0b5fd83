"""What every transform is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.data.identity import spelled
from feedline.data.pickling import Picklable, cached_property
from feedline.data.request import Request
from feedline.errors import quoted

T = TypeVar("T")
Classes = Mapping[Name, list[Any]]


@dataclass(frozen=True)
class Effects:
    """What a transform does, for the code that plans around it.

    The first four must be set where they hold. The others only save work, or carry pads and classes along.
    """

    random: bool = False  # it draws numbers from the request's seed, epochs and indices
    numbers_rows: bool = False  # it uses the request's indices as values
    user_code: bool = False  # it calls a user's function
    sees_blocks: bool = False  # that function gets many rows at once
    reads: tuple[Name, ...] = ()  # the columns that must exist; with `writes`, all that it uses
    writes: tuple[Name, ...] | None = None  # the columns that it makes or changes; None means any
    renames: Mapping[Name, Name] = field(default_factory=dict)
    drops: Collection[Name] = ()
    keeps: Collection[Name] | None = None  # it drops all other columns
    classes: Classes = field(default_factory=dict)  # of the labels that it encodes
    moments: Mapping[Name, tuple[Any, Any]] = field(default_factory=dict)  # of the columns that it standardizes
    recodes: Collection[Name] = ()  # the classes or moments that these columns had no longer hold
    reads_no_more: bool = False  # it uses no column but those in `reads`, although `writes` is None
    takes_dictionaries: bool = False  # it replaces the columns that it reads, and is quicker on Arrow's dictionaries
    itemwise: bool = False  # it keeps the lengths of sequences, and works as well on a part of one
    bulky: bool = False  # a row that it makes may take megabytes
    pools: bool = False  # a call has a high cost of its own, which `_apply_together` shares among blocks
    borrows: Name | None = None  # see `Request.borrowed`

    def carried(self, notes: Mapping[Name, T]) -> dict[Name, T]:
        """What was known of each column, for those that come through, under their new names."""
        kept = (name for name in notes if name not in self.drops and (self.keeps is None or name in self.keeps))
        return {self.renames.get(name, name): notes[name] for name in kept}


class Transform(Picklable, ABC):
    """A change to a block of rows. A row's result must not depend on which others share its block.

    Its names begin with "_", as those of a Source do, since users hold one: an image `Pipeline`.
    """

    _kind: ClassVar[str]  # stored in loader states

    @cached_property
    def _effects(self) -> Effects:
        return Effects()

    @abstractmethod
    def _apply(self, block: Block, request: Request) -> Block:
        """`request` says which rows the block holds, and its seed is this transform's own."""

    def _apply_together(self, blocks: Sequence[Block]) -> list[Block]:
        """What `_apply` gives for each block, which stays as it is. Only a transform that `pools` is asked."""
        raise NotImplementedError

    def _making(self, names: Collection[Name]) -> "Transform":
        """A transform that gives the same values in these columns, and may skip the work for its others."""
        return self

    def _signature(self) -> str:
        """Its visible settings, for the name of a saved cache."""
        return self._kind if self._effects.user_code else spelled(self)


def fitted_for(name: Name, fitted: Mapping[Any, T], what: str) -> T:
    """A column's entry in another source's `.classes` or `.moments`, whose keys JSON may have turned into text."""
    for key in name, str(name):
        if key in fitted:
            return fitted[key]
    raise ValueError(
        f"{what} has no entry for the column {quoted(name)}, only for {quoted(list(fitted), 200)}. Take .{what} from "
        "the fitted source before stack, drop or rename has changed its columns."
    )
