"""Streams that are made from one other stream: by a transform, `filter`, `limit` or `repeat`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped
from feedline.data.identity import Identity
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import computed
from feedline.data.streams.cursors import CountingCursor
from feedline.data.transforms.transform import Transform
from feedline.errors import HeldError
from feedline.executors.ahead import leave_if_stopped
from feedline.plan.permutation import Purpose, derive


class Derived(Stream):
    def __init__(self, parent: Stream, kind: str, *detail: Any) -> None:
        self._parent = parent
        self._kind = kind
        self._detail = detail
        self._traits = parent._traits

    @property
    def _seeks(self) -> bool:
        return self._parent._seeks

    def _identity(self) -> Identity:
        return self._parent._identity().then(self._kind, *self._detail)

    def _describe(self) -> str:
        return f"{self._parent._describe()} > {self._kind}"


class Transformed(Derived):
    def __init__(self, parent: Stream, transform: Transform) -> None:
        super().__init__(parent, transform._kind)
        self._transform = transform
        self._traits = parent._traits.then(transform)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        # A row's index is known only if all the rows before it have been counted.
        inner_run = replace(run, shuffle=False) if self._transform._effects.numbers_rows else run
        return _TransformCursor(self._parent._open(inner_run, CountingCursor.inner_state(state)), state, self, run)


class _TransformCursor(CountingCursor):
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


class Filtered(Derived):
    def __init__(self, parent: Stream, predicate: Callable[[Any], object]) -> None:
        super().__init__(parent, "filter")
        self._predicate = predicate
        self._traits = replace(parent._traits, functions=True)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _FilterCursor(self._parent._open(run, state), self._predicate, run)


class _FilterCursor:
    stride = None

    def __init__(self, inner: Cursor, predicate: Callable[[Any], object], run: Run) -> None:
        self._inner = inner
        self._keep = partial(scanning.verdicts, predicate)
        self._run = run
        self._held = HeldError()
        self.state, self.close = inner.state, inner.close

    def read(self, count: int) -> Dataset | None:
        self._held.raise_if_any()
        leave_if_stopped()  # a filter may pass no row for a long time
        chunk = self._inner.read(count)
        return None if chunk is None else computed(chunk, self._run, self._keep, self._held)


class Limited(Derived):
    def __init__(self, parent: Stream, most: int) -> None:
        super().__init__(parent, "limit", most)
        self._most = most

    def _open(self, run: Run, state: Any | None) -> Cursor:
        # Which rows are first must not depend on the loader's shuffle.
        inner = self._parent._open(replace(run, shuffle=False), CountingCursor.inner_state(state))
        return _LimitCursor(inner, state, self._most)


class _LimitCursor(CountingCursor):
    def __init__(self, inner: Cursor, state: Any | None, most: int) -> None:
        super().__init__(inner, state)
        self._most = most

    def read(self, count: int) -> Dataset | None:
        chunk = self.inner.read(min(count, self._most - self.count)) if self.count < self._most else None
        self.count += 0 if chunk is None else len(chunk)
        return chunk


class Repeated(Derived):
    def __init__(self, parent: Stream, times: int | None) -> None:
        super().__init__(parent, "repeat", times)
        self._times = times

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _RepeatCursor(self._parent, self._times, run, state)

    @staticmethod
    def start_of(round: int) -> Any:
        """The state in which that round begins."""
        return [round, False, None]


class _RepeatCursor:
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
