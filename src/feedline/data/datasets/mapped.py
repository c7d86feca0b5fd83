"""A dataset with a transform applied."""

from collections.abc import Collection
from dataclasses import replace
from time import perf_counter

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, Place
from feedline.plan.permutation import Purpose, derive


class Mapped(Dataset):
    """In a chunk of a stream, `arrival` has the number and epoch of each row, which its index cannot tell."""

    def __init__(self, parent: Dataset, transform: Transform, arrival: Request | None = None) -> None:
        self._parent = parent
        self._transform = transform
        self._arrival = arrival
        self._traits = parent._traits.then(transform)

    @classmethod
    def checked(cls, parent: Dataset, transform: Transform) -> "Mapped":
        """Tries built-in work on no rows, so that a chain which cannot work fails as it is built."""
        mapped = cls(parent, transform)
        if not mapped._traits.user_code and parent._known_columns():
            try:
                mapped._fetch(Request(np.zeros(0, np.int64)))
            except DataError as error:
                raise ValueError(f"{transform._kind}: {error}") from None
        return mapped

    def __len__(self) -> int:
        return len(self._parent)

    def _fetch(self, request: Request) -> Block:
        effects = self._transform._effects
        borrowed = effects.borrows
        block = self._parent._fetch(request if request.borrowed == borrowed else replace(request, borrowed=borrowed))
        started = perf_counter()
        knows_rows = effects.random or effects.numbers_rows or effects.user_code
        own = self._arrival.part(request.indices) if self._arrival and knows_rows else request
        if effects.random:
            # Counted among random transforms only, so that adding a plain one changes no random number.
            own = Request(own.indices, derive(own.seed, Purpose.TRANSFORM, self._traits.random), own.epochs)
        block = self._transform._apply(block, own)
        kind = self._transform._kind
        request.clock[kind] = request.clock.get(kind, 0.0) + perf_counter() - started
        return block

    def _locate(self, index: int) -> Place:
        return self._parent._locate(index)

    def _numbers_of(self, indices: Array) -> Array:
        return self._parent._numbers_of(indices) if self._arrival is None else self._arrival.indices[indices]

    def _only(self, names: Collection[Name]) -> Dataset:
        effects = self._transform._effects
        writes = effects.writes
        if set(names) - effects.carried(dict.fromkeys(names)).keys():
            return self  # the parent may still have a column that is dropped here
        if writes is not None and not set(writes) & set(names):
            return self._parent._only(names)
        if writes != effects.reads or effects.random:
            return self
        # It changes columns in place, as encode_labels does, so earlier work on others, such as decoding, can go.
        parent = self._parent._only({*names, *writes})
        return self if parent is self._parent else Mapped(parent, self._transform, self._arrival)

    def _lengths(self, indices: Array) -> Array | None:
        return self._parent._lengths(indices) if self._transform._effects.itemwise else None

    def _identity(self) -> Identity:
        return self._parent._identity().then(self._transform._kind)

    def _signature(self) -> str:
        return digest(self._parent._signature(), self._transform._signature())
