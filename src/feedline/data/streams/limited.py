"""The first rows of a stream."""

from dataclasses import replace
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.derived import CountingCursor, Derived


class Limited(Derived):
    def __init__(self, parent: Stream, most: int) -> None:
        super().__init__(parent, "limit", most)
        self._most = most

    def _open(self, run: Run, state: Any | None) -> Cursor:
        # Which rows are first must not depend on the loader's shuffle.
        inner = self._parent._open(replace(run, shuffle=False), CountingCursor.inner_state(state))
        return _Cursor(inner, state, self._most)


class _Cursor(CountingCursor):
    def __init__(self, inner: Cursor, state: Any | None, most: int) -> None:
        super().__init__(inner, state)
        self._most = most

    def read(self, count: int) -> Dataset | None:
        chunk = self.inner.read(min(count, self._most - self.count)) if self.count < self._most else None
        self.count += 0 if chunk is None else len(chunk)
        return chunk
