"""A dataset as a stream, for joining it to one."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.columns.block import Block
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.view import View
from feedline.errors import Place
from feedline.plan.permutation import Purpose, derive, permutation


class Walked(Stream):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._traits = dataset._traits

    @property
    def _seeks(self) -> bool:
        return True

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _Cursor(self._dataset, run, state or 0)

    def _identity(self) -> Identity:
        return self._dataset._identity()

    def _describe(self) -> str:
        return f"{len(self._dataset):,} rows"


class _Chunk(View):
    """Rows whose random transforms see the run's seed and epoch, whoever fetches them."""

    def __init__(self, parent: Dataset, rows: Any, run: Run) -> None:
        super().__init__(parent, rows, "select")
        self._seed, self._epoch, self._sources = run.seed, run.epoch, run.sources

    def _fetch(self, request: Request) -> Block:
        return super()._fetch(replace(request, seed=self._seed, epochs=self._epoch))

    def _locate(self, index: int) -> Place:
        return super()._locate(index).within(self._sources)

    def _number(self, index: int) -> int:
        return int(self._rows[index])


class _Cursor:
    stride = scanning.BLOCK

    def __init__(self, dataset: Dataset, run: Run, position: int) -> None:
        self._dataset = dataset
        self._run = run
        self._position = position

    def read(self, count: int) -> Dataset | None:
        size, run = len(self._dataset), self._run
        rows = np.arange(self._position, min(self._position + count, size))
        self._position += len(rows)
        if run.shuffle:
            rows = permutation(size, derive(run.seed, run.epoch, Purpose.ROWS), rows)
        return _Chunk(self._dataset, rows, run) if len(rows) else None

    def state(self) -> Any:
        return self._position

    def close(self) -> None:
        pass
