"""Windows of a table whose first transforms are applied once, to all their rows.

A task takes a few batches from a window. Taking them from dozens of columns, and transforming each, costs more in calls
than in work. After `stack` they are a matrix or two, and a window needs those calls only once.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.table import Table
from feedline.data.request import Request
from feedline.data.streams.chunks import Chunk, TableChunk
from feedline.data.transforms.labels import EncodeColumns, EncodeLabels, HashLabels
from feedline.data.transforms.moments import Standardize
from feedline.data.transforms.names import Drop, Keep, Rename
from feedline.data.transforms.values import Cast, FillMissing, Stack
from feedline.errors import DataError

# These are too quick to be worth sharing among workers, and their results are about as large as their input.
_QUICK = (Cast, Drop, EncodeColumns, EncodeLabels, FillMissing, HashLabels, Keep, Rename, Stack, Standardize)
LEAST_COLUMNS = 8  # that those transforms read, added up


class Preparer:
    """For the windows of one reading, whose tasks run in this process."""

    def __init__(self) -> None:
        self._types: dict[tuple[int, ...], object] = {}

    def __call__(self, window: Dataset) -> Dataset:
        """The same rows. Nothing is computed until some are fetched."""
        links: list[Mapped] = []
        root = window
        while isinstance(root, Mapped) and root._arrival is not None:
            links.insert(0, root)
            root = root._parent
        count = next((n for n, link in enumerate(links) if not isinstance(link._transform, _QUICK)), len(links))
        transforms = [link._transform for link in links[:count]]
        columns = sum(len(transform._effects.reads) for transform in transforms)
        if columns < LEAST_COLUMNS or not isinstance(root, TableChunk) or not isinstance(root._rows, Table):
            return window
        rows: Dataset = _Prepared(root._rows._block, links[:count])
        if root._types is not None:  # the same transforms make the same forms of the same forms
            made_of = (root._types, *transforms)
            rows._types = self._types.setdefault(tuple(map(id, made_of)), made_of)
        for link in links[count:]:
            rows = Mapped(rows, link._transform, link._arrival)
        return rows


class _Prepared(Chunk):
    """If any row is bad, each request is computed by itself, so that only those with that row fail."""

    def __init__(self, table: Columns, links: Sequence[Mapped]) -> None:
        super().__init__(links[-1], 0)
        self._table, self._links = table, links
        self._lock = threading.Lock()
        self._ready: Dataset | None = None

    def _fetch(self, request: Request) -> Block:
        if not len(request.indices):
            return self._rows._fetch(request)
        with self._lock:
            if self._ready is None:
                self._ready = self._rows
                with suppress(DataError):
                    block: Block = self._table
                    whole = Request(np.arange(len(self)), clock=request.clock)
                    for link in self._links:
                        block = link._finish(block, whole)
                    self._ready = Table(block.to_columns())
        return self._ready._fetch(request)

    def _numbers_of(self, indices: Array) -> Array:
        return self._rows._numbers_of(indices)
