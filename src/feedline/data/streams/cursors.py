"""Cursors that wrap another cursor, for several kinds of stream."""

from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor
from feedline.data.streams.chunks import Picked, joined
from feedline.errors import HeldError

FIXED_READ_ROWS = 1024  # part of the order of packed and mixed streams, so it never changes
# The rows that a user's code gets or gives at once, where no batch size says. Its results' types and the states of
# flat_map depend on it, so it never changes.
USER_ROWS = 64


class CountingCursor:
    """Reads from another cursor, and counts the rows that it passes on."""

    def __init__(self, inner: Cursor, state: Any | None) -> None:
        self.inner = inner
        self.count: int = 0 if state is None else state[0]

    @staticmethod
    def inner_state(state: Any | None) -> Any | None:
        return None if state is None else state[1]

    @property
    def stride(self) -> int | None:
        return self.inner.stride

    def state(self) -> Any:
        return [self.count, self.inner.state()]

    def close(self) -> None:
        self.inner.close()


class FixedReadCursor:
    """Always reads the same count from the inner cursor, so the order does not depend on the counts that it is asked.

    Its state holds no rows: only a state of the inner cursor, and how many rows to pass over after it.
    """

    inner_state = staticmethod(CountingCursor.inner_state)

    def __init__(self, inner: Cursor, state: Any | None) -> None:
        self._inner = inner
        self._used: int = 0 if state is None else state[0]
        self._bookmark = inner.state()
        self._chunk: Dataset | None = None
        self._held = HeldError()
        self.close = inner.close

    @property
    def stride(self) -> int | None:
        return self._inner.stride

    def read(self, count: int) -> Dataset | None:
        chunks: list[Dataset] = []
        with self._held:
            while count and not self._held and (chunk := self._current()) is not None:
                rows = range(self._used, min(len(chunk), self._used + count))
                chunks.append(chunk if len(rows) == len(chunk) else Picked(chunk, rows))
                self._used, count = rows.stop, count - len(rows)
        if not chunks:
            self._held.raise_if_any()
        return joined(chunks) if chunks else None

    def state(self) -> Any:
        return [self._used, self._bookmark]

    def _current(self) -> Dataset | None:
        """The chunk that holds the next row."""
        while self._chunk is None or self._used >= len(self._chunk):
            if self._chunk is not None:
                self._used, self._bookmark, self._chunk = self._used - len(self._chunk), self._inner.state(), None
            self._chunk = self._inner.read(FIXED_READ_ROWS)
            if self._chunk is None:
                break
        return self._chunk
