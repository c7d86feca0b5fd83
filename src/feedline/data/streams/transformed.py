"""A stream with a transform, which runs only when rows are fetched from a chunk: so only on a rank's own rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.mapped import Mapped
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.derived import CountingCursor, Derived
from feedline.data.transforms.transform import Transform
from feedline.plan.permutation import derive


class Transformed(Derived):
    def __init__(self, parent: Stream, transform: Transform) -> None:
        super().__init__(parent, transform._kind)
        self._transform = transform
        self._traits = parent._traits.then(transform)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        # A row's index is known only if all the rows before it have been counted.
        inner_run = replace(run, shuffle=False) if self._transform._numbers_rows else run
        return _Cursor(self._parent._open(inner_run, CountingCursor.inner_state(state)), state, self, run)


class _Cursor(CountingCursor):
    def __init__(self, inner: Cursor, state: Any | None, stream: Transformed, run: Run) -> None:
        super().__init__(inner, state)
        self._transform = stream._transform
        self._run = run
        self._earlier = stream._parent._traits.random

    def read(self, count: int) -> Dataset | None:
        chunk = self.inner.read(count)
        if chunk is None:
            return None
        numbers = np.arange(self.count, self.count + len(chunk))
        self.count += len(chunk)
        # A filter hides earlier random transforms from the chunk, so their count goes into the seed here.
        seed = derive(self._run.seed, self._earlier) if self._earlier else self._run.seed
        return Mapped(chunk, self._transform, Request(numbers, seed, self._run.epoch))
