"""A stream, several times over."""

from dataclasses import replace
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.derived import Derived
from feedline.plan.permutation import Purpose, derive


class Repeated(Derived):
    def __init__(self, parent: Stream, times: int | None) -> None:
        super().__init__(parent, "repeat", times)
        self._times = times

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _Cursor(self._parent, self._times, run, state)

    @staticmethod
    def start_of(round: int) -> Any:
        """The state in which that round begins."""
        return [round, False, None]


class _Cursor:
    def __init__(self, stream: Stream, times: int | None, run: Run, state: Any | None) -> None:
        self._stream = stream
        self._times = times
        self._run = run
        state = state or Repeated.start_of(0)
        self._round: int = state[0]
        self._any_rows: bool = state[1]
        self._inner = self._open(state[2])

    def _open(self, state: Any | None) -> Cursor:
        # Each round is an epoch of its own: another order of files, and other random numbers.
        return self._stream._open(replace(self._run, epoch=derive(self._run.epoch, Purpose.REPEAT, self._round)), state)

    @property
    def stride(self) -> int | None:
        return self._inner.stride

    def read(self, count: int) -> Dataset | None:
        if self._times == 0:
            return None
        while (chunk := self._inner.read(count)) is None:
            if not self._any_rows or self._round + 1 == self._times:  # an empty stream would repeat for ever
                return None
            self._inner.close()
            self._round, self._any_rows = self._round + 1, False
            self._inner = self._open(None)
        self._any_rows = self._any_rows or len(chunk) > 0
        return chunk

    def state(self) -> Any:
        return [self._round, self._any_rows, self._inner.state()]

    def close(self) -> None:
        self._inner.close()
