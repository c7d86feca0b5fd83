"""A dataset after `flat_map`, whose rows are computed when they are first needed, and then held."""

import copy
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.block import Block, Columns, join
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.cache import Cached, needs_key
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity, digest
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.stream import Run
from feedline.data.streams.chunks import Chunk, Picked
from feedline.data.streams.expanding import Growth, expanded_parts
from feedline.data.traits import Traits
from feedline.data.transforms.expansion import Expansion, FlatMap
from feedline.errors import DataError
from feedline.executors.executor import Workers


class _Made(NamedTuple):
    """What one block of rows gave."""

    blocks: list[Columns]
    origins: list[Origins]
    errors: list[DataError]
    growth: Growth


class FlatMapped(Dataset):
    """Its identity and signature come from its parent, so that a saved cache after it is found without its rows."""

    def __init__(self, parent: Dataset, how: Expansion | FlatMap, workers: int | None, skip: bool) -> None:
        self._parent = parent
        self._how = how
        self._workers = workers
        self._skip = skip
        self._hides_code = isinstance(how, FlatMap) or needs_key(parent)
        known = parent._traits
        self._traits = Traits(
            classes=known.classes,
            bulky=known.bulky,
            deferred=True,
            features=known.features,
            moments=known.moments,
            neighbours=known.neighbours,
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Once it has its rows, a worker or a file gets only those."""
        return super().__reduce_ex__(protocol) if self._pending else (copy.copy, (self._rows,))

    @property
    def _pending(self) -> bool:  # type: ignore[override]
        return "_rows" not in vars(self)

    @property
    def _left_out(self) -> Sequence[DataError]:  # type: ignore[override]
        return self._rows._left_out

    @cached_property
    def _rows(self) -> Dataset:
        workers = Workers(self._workers or 0, "processes")
        results = list(scanning.scan(self._parent, "flat_map", self._made, workers))
        origins = Origins.joined([part for result in results for part in result.origins]).compact()
        blocks = [block for result in results for block in result.blocks] or [Columns({}, 0)]
        size = sum(map(len, blocks))
        with blaming.pointing(Chunk(Table(Columns({}, size)), 0, origins.take), range(size)):
            rows = Cached(Table.compact(join(blocks).to_columns()), self, origins)
        errors = [error for result in results for error in result.errors]
        rows._having_skipped(errors)._left_out = [*self._parent.skipped, *errors]
        Growth(sum(result.growth.given for result in results), size).warn(self._how)
        return rows

    def _made(self, request: Request) -> _Made:
        made = _Made([], [], [], Growth())
        skip = made.errors.append if self._skip else None
        run = Run(skip=skip, batch_rows=len(request.indices))
        for part in expanded_parts(Picked(self._parent, request.indices), run, self._how, made.growth, math.inf):
            if (found := _collated(part, skip)) is not None:
                made.blocks.append(found[0].compact())
                made.origins.append(part._origins(found[1]).compact())
        return made

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._rows._fetch(request)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return self._rows._stretches(request, length)

    def _origins(self, request: Request) -> Origins:
        return self._rows._origins(request)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        rows = self._rows._only(names, whole)
        return self if rows is self._rows else rows

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _bytes_at_hand(self) -> float:
        return self._rows._bytes_at_hand()

    def _identity(self) -> Identity:
        return self._parent._identity().then("flat_map")

    def _signature(self) -> str:
        return digest(self._parent._signature(), "flat_map", self._how._signature(), self._skip)


def _collated(part: Dataset, skip: blaming.Skip | None) -> tuple[Columns, Request] | None:
    """The new rows that fit with the others, and which those are."""
    return blaming.attempt(
        part, Request(np.arange(len(part))), lambda request: (part._fetch(request).to_columns(), request), skip
    )
