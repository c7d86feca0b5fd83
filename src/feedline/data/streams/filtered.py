"""The rows of a stream that pass a test."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import computed, pieces
from feedline.data.streams.derived import Derived
from feedline.executors.ahead import leave_if_stopped


class Filtered(Derived):
    def __init__(self, parent: Stream, predicate: Callable[[Any], object]) -> None:
        super().__init__(parent, "filter")
        self._predicate = predicate
        self._traits = replace(parent._traits, functions=True)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _Cursor(self._parent._open(run, state), self._predicate, run)


class _Cursor:
    stride = None

    def __init__(self, inner: Cursor, predicate: Callable[[Any], object], run: Run) -> None:
        self._inner = inner
        self._keep = partial(scanning.verdicts, predicate)
        self._run = run
        self._error: Exception | None = None
        self.state, self.close = inner.state, inner.close

    def read(self, count: int) -> Dataset | None:
        if self._error is not None:
            raise self._error
        leave_if_stopped()  # a filter may pass no row for a long time
        chunk = self._inner.read(count)
        if chunk is None:
            return None
        parts = []
        try:
            for piece in pieces(chunk, self._run, self._keep):
                parts.append(piece)
        except Exception as error:
            self._error = error  # the rows before it come first
        return computed(chunk, parts)
