"""Reading a cursor in counts that never vary, so that its rows do not depend on the counts that we are asked for."""

from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor
from feedline.data.streams.chunks import Picked, joined
from feedline.data.streams.derived import CountingCursor

FIXED_READ_ROWS = 1024  # part of the order of packed and mixed streams, so it never changes


class FixedReadCursor:
    """Its state holds no rows: only a state of the inner cursor, and how many rows to pass over after it."""

    inner_state = staticmethod(CountingCursor.inner_state)

    def __init__(self, inner: Cursor, state: Any | None) -> None:
        self._inner = inner
        self._used: int = 0 if state is None else state[0]
        self._origin = inner.state()
        self._chunk: Dataset | None = None
        self._error: Exception | None = None
        self.close = inner.close

    @property
    def stride(self) -> int | None:
        return self._inner.stride

    def read(self, count: int) -> Dataset | None:
        chunks: list[Dataset] = []
        try:
            while count and self._error is None and (chunk := self._current()) is not None:
                rows = range(self._used, min(len(chunk), self._used + count))
                chunks.append(chunk if len(rows) == len(chunk) else Picked(chunk, rows))
                self._used, count = rows.stop, count - len(rows)
        except Exception as error:
            self._error = error  # the rows before it come first
        if not chunks and self._error is not None:
            raise self._error
        return joined(chunks) if chunks else None

    def state(self) -> Any:
        return [self._used, self._origin]

    def _current(self) -> Dataset | None:
        """The chunk that holds the next row."""
        while self._chunk is None or self._used >= len(self._chunk):
            if self._chunk is not None:
                self._used, self._origin, self._chunk = self._used - len(self._chunk), self._inner.state(), None
            self._chunk = self._inner.read(FIXED_READ_ROWS)
            if self._chunk is None:
                break
        return self._chunk
