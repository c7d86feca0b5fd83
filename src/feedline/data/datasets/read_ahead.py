"""Rows that go through a user's code a batch at a time, but are read for many batches at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.column import row_values
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import UserObject
from feedline.data.datasets.link import Link, descend
from feedline.data.datasets.mapped import Mapped
from feedline.data.request import Request
from feedline.data.transforms.functions import Map

Maps = list[tuple[Callable[[Any, tuple[Any, ...]], Any], Iterator[tuple[Any, ...]]]]


@dataclass(frozen=True, eq=False)
class ReadAhead:
    """`block` has the rows as they are before the first of a user's functions; `rest` has the links from that on.

    Where the rows come from a user's `object`, `block` has only their indices.
    """

    block: Columns
    rest: list[tuple[Link, Request]]
    object: UserObject | None = None

    @classmethod
    def of(cls, dataset: Dataset, request: Request) -> "ReadAhead | None":
        """None where there is no built-in work to share. `request.several` must be set."""
        steps, root, asked = descend(dataset, request)
        if isinstance(root, UserObject):
            return cls(Columns({0: asked.indices}, len(asked.indices)), steps[::-1], root)
        rest = [(link, own) for link, own in reversed(steps) if link._traits.user_code]
        base, asked = rest[0][0]._asks(rest[0][1]) if rest else (dataset, request)
        if base._traits.user_code or base._traits.bulky:  # images' sizes, and so their forms, vary between batches
            return None
        block = base._fetch(asked)
        return cls(block, rest) if isinstance(block, Columns) else None

    @property
    def stage(self) -> str:
        """Under which name the time for `row_by_row` is counted."""
        return next((link._transform._kind for link, _ in self.rest if isinstance(link, Mapped)), "read")

    def fetch(self, rows: slice) -> Block:
        """What the dataset gives for that part of the request. A user's code may change the rows, so ask only once."""
        given = self.block.sliced(rows)
        block = given if self.object is None else self.object._fetch(Request(np.asarray(given[0])))
        for link, request in self.rest:
            block = link._finish(block, request.part(rows))
        return block

    def row_by_row(self) -> tuple[list[Any], Maps] | None:
        """The rows, and each map that remains with its further arguments for each row. None if other work remains."""
        maps: Maps = []
        if self.object is not None:
            maps.append((partial(_item, self.object), repeat(())))
        for link, request in self.rest:
            if isinstance(link, Mapped):
                if not isinstance(link._transform, Map):
                    return None
                extras = link._transform._extras(link._for_transform(request))
                maps.append((link._transform._call, zip(*extras, strict=True) if extras else repeat(())))
        return self.block.to_rows() if self.object is None else row_values(self.block[0]), maps


def _item(source: UserObject, index: int, extras: tuple[Any, ...]) -> Any:
    row = source._rows[index]
    return row.copy() if type(row) is dict else row  # as `call_each` does
