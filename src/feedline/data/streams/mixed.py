"""Streams that take turns."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.source import Traits
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams import steady
from feedline.data.streams.chunks import Picked, joined
from feedline.data.streams.repeated import Repeated
from feedline.data.streams.steady import Steady
from feedline.errors import DataError
from feedline.plan.blend import Blend
from feedline.plan.permutation import Purpose, derive

COUNTED_EPOCHS = 1 << 32  # a later one is a hash, from `repeat`, and has no epochs before it to follow on from


class MixedStream(Stream):
    def __init__(self, parts: Sequence[Stream], blend: Blend, length: int | None, seed: int) -> None:
        self._parts = tuple(parts)
        self._blend = blend
        self._length = length
        self._seed = 0 if length is None else seed
        self._traits = Traits.joined([part._traits for part in parts])

    @property
    def _seeks(self) -> bool:
        return all(part._seeks for part in self._parts)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _Cursor(self, run, state)

    def _identity(self) -> Identity:
        parts = (tuple(part._identity()) for part in self._parts)
        return Identity(digest(*parts, self._blend.weights, self._length, self._seed), ("mix",))

    def _describe(self) -> str:
        return f"mix({', '.join(part._describe() for part in self._parts)})"


class _Cursor:
    """Its state is the count of rows in this epoch, whether a source has run out, and each source's state."""

    def __init__(self, mix: MixedStream, run: Run, state: Any | None) -> None:
        self._mix = mix
        self._run = run
        self._first = run.epoch * (mix._length or 0) if run.epoch < COUNTED_EPOCHS else 0
        self._count: int = 0 if state is None else state[0]
        self._ended: bool = state is not None and state[1]
        self._held: list[Any] = [None] * len(mix._parts) if state is None else state[2]
        self._open: dict[int, Cursor] = {}
        self._error: Exception | None = None

    @property
    def stride(self) -> int | None:
        return None if self._mix._traits.user_code else steady.ROWS

    def read(self, count: int) -> Dataset | None:
        if self._error is not None:
            raise self._error
        if self._mix._length is not None:
            count = min(count, self._mix._length - self._count)
        if self._ended or not count:
            return None
        owners, _ = self._mix._blend.turns(self._first + self._count + np.arange(count))
        chunks: list[Dataset] = []
        rows = np.empty(count, np.int64)
        for owner in np.unique(owners).tolist():
            places = np.flatnonzero(owners[:count] == owner)
            taken, error = self._take(owner, len(places))
            found = sum(map(len, taken))
            rows[places[:found]] = sum(map(len, chunks)) + np.arange(found)
            chunks += taken
            if found < len(places):
                count, self._error, self._ended = int(places[found]), error, error is None
        self._count += count
        return Picked(joined(chunks), rows[:count]) if count else self.read(0)

    def _take(self, owner: int, count: int) -> tuple[list[Dataset], Exception | None]:
        """As many of a source's rows as there are, up to `count`, and the error that comes after them."""
        chunks: list[Dataset] = []
        try:
            while count and (chunk := self._cursor(owner).read(count)) is not None:
                chunks.append(chunk)
                count -= len(chunk)
        except Exception as error:
            return chunks, error
        if count and self._mix._length is not None:
            return chunks, DataError(f"source {owner} of the mix has no rows for its share. Give it a weight of 0.")
        return chunks, None

    def _cursor(self, owner: int) -> Cursor:
        if owner not in self._open:
            mix, part, state = self._mix, self._mix._parts[owner], self._held[owner]
            run = self._run.of_source(owner, derive(self._run.seed, Purpose.MIX, mix._seed, owner))
            if mix._length is None:
                self._open[owner] = part._open(run, state)
            else:
                run = replace(run, shuffle=True, epoch=0 if run.epoch < COUNTED_EPOCHS else run.epoch)
                state = state or _after(part, run, mix._blend.counts(self._first)[owner])
                self._open[owner] = Steady(Repeated(part, None)._open(run, Steady.inner_state(state)), state)
        return self._open[owner]

    def state(self) -> Any:
        states = [self._open[part].state() if part in self._open else held for part, held in enumerate(self._held)]
        return [self._count, self._ended, states]

    def close(self) -> None:
        with ExitStack() as stack:
            for cursor in self._open.values():
                stack.callback(cursor.close)


def _after(stream: Stream, run: Run, rows: int) -> Any:
    """The state of the endless walk after the `rows` of earlier epochs. No more than one lap is read to find it."""
    passed = 0
    with closing(Repeated(stream, 1)._open(run, None)) as lap:
        while passed < rows:
            before = lap.state()
            if (chunk := lap.read(steady.ROWS)) is None:
                laps, rest = divmod(rows, passed) if passed else (0, 0)
                return [rest, Repeated.start_of(laps)]
            if passed + len(chunk) >= rows:
                return [rows - passed, before]
            passed += len(chunk)
    return None
