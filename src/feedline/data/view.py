"""Some rows of another dataset."""

from collections.abc import Collection

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.errors import Place


class View(Dataset):
    def __init__(self, parent: Dataset, rows: range | Array, kind: str) -> None:
        self._parent = parent
        self._rows = rows
        self._kind = kind
        self._traits = parent._traits

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Block:
        return self._parent._fetch(request.at(self._in_parent(request.indices)))

    def _in_parent(self, indices: Array) -> Array:
        rows = self._rows
        return rows.start + rows.step * indices if isinstance(rows, range) else rows[indices]

    def _locate(self, index: int) -> Place:
        return self._parent._locate(int(self._rows[index]))

    def _only(self, names: Collection[Name]) -> Dataset:
        parent = self._parent._only(names)
        return self if parent is self._parent else View(parent, self._rows, self._kind)

    def _lengths(self, indices: Array) -> Array | None:
        return self._parent._lengths(self._in_parent(indices))

    def _identity(self) -> Identity:
        return self._parent._identity().then(self._kind, self._chosen())

    def _signature(self) -> str:
        return digest(self._parent._signature(), self._chosen())

    def _chosen(self) -> Array:
        rows = self._rows
        return np.array([-1, rows.start, rows.step, len(rows)]) if isinstance(rows, range) else rows
