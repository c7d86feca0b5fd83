"""A dataset that is made from one other. A chain of them is gone through in a loop, so it may have any length."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.errors import SourceName


class Narrowed(NamedTuple):
    """The parent's columns that some of a link's come from, and how to get them from a parent that has those."""

    needs: Collection[Name]
    remake: Callable[[Dataset], Dataset]


class Link(Dataset):
    """A subclass says what it asks of its parent, and what it does to the answer."""

    _parent: Dataset
    _sources: Sequence[SourceName] = ()  # for `Place.within`
    _first_turn: int | None = None  # that of its first row, if it is a read of a Stream's mix that a loader follows

    def __init__(self, parent: Dataset) -> None:
        self._parent = parent
        self._traits = parent._traits
        self._measure_depth(Link)

    @abstractmethod
    def _asks(self, request: Request) -> tuple[Dataset, Request]:
        """The dataset that has the rows for a request, which is the parent or a narrower one, and its request."""

    def _finish(self, block: Block, request: Request) -> Block:
        return block

    @abstractmethod
    def _narrowed(self, names: Collection[Name], whole: bool) -> Narrowed | None:
        """For `_only`. None if neither this link nor those beneath it can be changed."""

    @abstractmethod
    def _identity_after(self, identity: Identity) -> Identity: ...

    @abstractmethod
    def _signature_after(self, signature: str) -> str: ...

    def _keeps_stretches(self, starts: Array, length: int) -> bool:
        """Whether these stretches of its rows are stretches of its parent's, and `_finish` needs no row's index."""
        return False

    @property
    def _itemwise(self) -> bool:
        """As in `Effects`."""
        return True

    @property
    def _changes_values(self) -> bool:
        """False if it only chooses rows, or chooses or renames columns."""
        return False

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return (self._parent,)

    def _fetch(self, request: Request) -> Block:
        steps, root, request = descend(self, request)
        block = root._fetch(request)
        for link, asked in reversed(steps):
            block = link._finish(block, asked)
        return block

    def _stretches(self, request: Request, length: int) -> Columns | None:
        steps, root, request = descend(self, request)
        if not all(link._keeps_stretches(asked.indices, length) for link, asked in steps):
            return None
        if (block := root._stretches(request, length)) is None:
            return None
        unnumbered = request.at(np.broadcast_to(-1, len(block)))
        for link, _ in reversed(steps):
            block = link._finish(block, unnumbered).to_columns()
        return block

    def _origins(self, request: Request) -> Origins:
        steps, root, request = descend(self, request)
        origins = root._origins(request).within([number for link, _ in steps for number in link._sources])
        for link, asked in steps:
            if link._first_turn is not None:
                return origins.in_turns(link._first_turn + asked.indices)
        return origins

    def _lengths(self, indices: Array) -> Array | None:
        steps, root, request = descend(self, Request(indices, again=True))  # with `again`, no column is left out
        return root._lengths(request.indices) if all(link._itemwise for link, _ in steps) else None

    def _bytes_at_hand(self) -> float:
        links = self._chain()
        root = links[0]._parent
        whole = math.inf if any(link._changes_values for link in links) else root._bytes_at_hand()
        return whole if whole == math.inf else whole * len(self) / max(1, len(root))

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        remakes = []
        node: Dataset = self
        while isinstance(node, Link) and (narrowed := node._narrowed(names, whole)) is not None:
            node, names = node._parent, narrowed.needs
            remakes.append(narrowed.remake)
        node = node if isinstance(node, Link) else node._only(names, whole)
        for remake in reversed(remakes):
            node = remake(node)
        return node

    def _identity(self) -> Identity:
        links = self._chain()
        identity = links[0]._parent._identity()
        for link in links:
            identity = link._identity_after(identity)
        return identity

    def _signature(self) -> str:
        links = self._chain()
        signature = links[0]._parent._signature()
        for link in links:
            signature = link._signature_after(signature)
        return signature

    def _try_on_no_rows(self) -> None:
        """Find its columns from its parent's, which are known: going through the whole chain for each link is slow."""
        block = self._finish(self._parent._sample(), Request.empty())
        assert isinstance(block, Columns)
        self._no_rows = block

    def _chain(self) -> list["Link"]:
        """The links from the first to this one."""
        links = [self]
        while isinstance(parent := links[-1]._parent, Link):
            links.append(parent)
        return links[::-1]


def descend(dataset: Dataset, request: Request) -> tuple[list[tuple[Link, Request]], Dataset, Request]:
    """Each link from the last to the first, with what it is asked; then the dataset beneath them, and its request."""
    steps = []
    while isinstance(dataset, Link):
        steps.append((dataset, request))
        dataset, request = dataset._asks(request)
    return steps, dataset, request
