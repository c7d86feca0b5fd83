"""Streams that are made from one other stream: by a transform, `filter`, `limit` or `repeat`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.columns.block import Block
from feedline.columns.memory import Array
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped, transform_seed
from feedline.data.identity import Identity
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Cursor, Run, Stream, one_piece, pieces_of
from feedline.data.streams.chunks import computed
from feedline.data.streams.cursors import CountingCursor
from feedline.data.streams.sources import UNMEASURED_ROWS
from feedline.data.transforms.transform import Transform
from feedline.data.wanted import wanted_before
from feedline.errors import HeldError
from feedline.executors.ahead import leave_if_stopped
from feedline.plan.permutation import Purpose, derive

# A state nests one level for each transform in a chain, as stored states do. A chain longer than this would be too deep
# for JSON and pickle, and gets a single level.
NESTED_COUNTS = 128
NESTED_FILTERS = 32  # a longer run of filters is one test, so that it needs no recursion


class Derived(Stream):
    def __init__(self, parent: Stream, kind: str, *detail: Any) -> None:
        self._parent = parent
        self._kind = kind
        self._detail = detail
        self._traits = parent._traits
        self._measure_depth(type(self) if isinstance(self, Transformed | Filtered) else ())

    @property
    def _inputs(self) -> Sequence[Stream]:
        return (self._parent,)

    @property
    def _seeks(self) -> bool:
        return bool(self._chain(Derived)[0]._parent._seeks)

    @property
    def _lazy_random(self) -> int:
        return self._parent._lazy_random

    def _identity(self) -> Identity:
        chain = self._chain(Derived)
        identity: Identity = chain[0]._parent._identity()
        for stream in chain:
            identity = identity.then(stream._kind, *stream._detail)
        return identity

    def _setting(self) -> str:
        return f"{self._kind}({', '.join(map(str, self._detail))})" if self._detail else ""

    def _describe(self) -> str:
        chain = self._chain(Derived)
        return " > ".join([chain[0]._parent._describe(), *(stream._kind for stream in chain)])

    def _parent_run(self, run: Run) -> Run:
        """The run with the columns that this stream needs of its parent: all, unless a subclass knows better."""
        return replace(run, wanted=None)

    def _chain(self, kind: type) -> list[Any]:
        """The run of streams of this class that ends with this one."""
        chain: list[Any] = []
        stream: Any = self
        while isinstance(stream, kind):
            chain.append(stream)
            stream = chain[-1]._parent
        return chain[::-1]


class Transformed(Derived):
    def __init__(self, parent: Stream, transform: Transform) -> None:
        super().__init__(parent, transform._kind)
        self._transform = transform
        self._traits = parent._traits.then(transform)

    @property
    def _lazy_random(self) -> int:
        start: Stream = self._chain(Transformed)[0]._parent
        return start._lazy_random + self._traits.random - start._traits.random

    def _parent_run(self, run: Run) -> Run:
        return replace(run, wanted=wanted_before(self._transform._effects, run.wanted))

    def _open(self, run: Run, state: Any | None) -> Cursor:
        chain = self._chain(Transformed)
        for stream in reversed(chain):
            run = stream._parent_run(run)
        count = 0
        if isinstance(state, dict):
            count, state = state["rows"], state["inner"]
        elif state is not None:
            for _ in chain:
                count, state = state
        # A row's index is known only if all the rows before it have been counted.
        numbered = any(stream._transform._effects.numbers_rows for stream in chain)
        inner = chain[0]._parent._open(replace(run, shuffle=False) if numbered else run, state)
        return _TransformCursor(inner, count, chain, run)


class _TransformCursor(CountingCursor):
    """Applies a whole run of transforms."""

    def __init__(self, inner: Cursor, count: int, chain: Sequence[Transformed], run: Run) -> None:
        super().__init__(inner, [count])
        self._chain = chain
        self._run = run

    def read(self, count: int) -> Dataset | None:
        chunk = self.inner.read(count)
        return None if chunk is None else self._transformed(chunk)

    def pieces(self, count: int) -> Iterator[Dataset]:
        start: Stream = self._chain[0]._parent
        if self._run.shuffle and start._lazy_random and self._chain[-1]._traits.random > start._traits.random:
            # A transform's seed depends on the random ones in the whole chunk, of which a piece may have fewer.
            return one_piece(self, count)
        return map(self._transformed, pieces_of(self.inner, count))

    def _transformed(self, chunk: Dataset) -> Dataset:
        numbers = np.arange(self.count, self.count + len(chunk))
        self.count += len(chunk)
        for stream in self._chain:
            seed = self._run.seed
            if stream._transform._effects.random:
                # A filter hides earlier random transforms from the chunk, so their count goes into the seed as well.
                earlier = stream._parent._traits.random
                seed = transform_seed(derive(seed, earlier) if earlier else seed, chunk._traits.random + 1)
            chunk = Mapped(chunk, stream._transform, Request(numbers, seed, self._run.epoch))
        return chunk

    def state(self) -> Any:
        state = self.inner.state()
        if len(self._chain) > NESTED_COUNTS:
            return {"rows": self.count, "inner": state}
        for _ in self._chain:
            state = [self.count, state]
        return state


class Filtered(Derived):
    def __init__(self, parent: Stream, predicate: Callable[[Any], object]) -> None:
        super().__init__(parent, "filter")
        self._predicate = predicate
        self._traits = replace(parent._traits, functions=True)

    @property
    def _lazy_random(self) -> int:
        return 0

    def _open(self, run: Run, state: Any | None) -> Cursor:
        chain, parent, predicate = self._chain(Filtered), self._parent, self._predicate
        if len(chain) > NESTED_FILTERS:
            parent, predicate = chain[0]._parent, lambda row: all(stream._predicate(row) for stream in chain)
        inner = parent._open(replace(self._parent_run(run), filtered=True), state)
        return _FilterCursor(inner, predicate, run, self._reads_ahead)

    @cached_property
    def _reads_ahead(self) -> bool:
        return not any(map(_shapes_chunks, self._parent._walk(lambda source: isinstance(source, Stream))))


def _shapes_chunks(source: Source) -> bool:
    """Whether its columns' types may depend on which rows are read together, as after a user's function or a mix."""
    if isinstance(source, Transformed):
        return source._transform._effects.user_code
    if isinstance(source, Stream) and source._inputs:
        return source._kind in ("mix", "flat_map")
    return source._traits.user_code


class _FilterCursor:
    def __init__(self, inner: Cursor, predicate: Callable[[Any], object], run: Run, reads_ahead: bool) -> None:
        self._inner = inner
        self._reads_ahead = reads_ahead
        self._predicate = predicate
        self._run = run
        self._held = HeldError()
        self._unmeasured = 0  # the current read's count of rows, while `Run.expect` has yet to be told their size
        self.state, self.close = inner.state, inner.close

    @property
    def stride(self) -> int | None:
        stride = self._inner.stride if self._reads_ahead else None
        return stride and min(stride, scanning.BLOCK)

    def read(self, count: int) -> Dataset | None:
        pieces = self._untested(count)
        if (first := next(pieces, None)) is None:
            return None
        return computed(itertools.chain([first], pieces), self._run, self._passes, self._held)

    def pieces(self, count: int) -> Iterator[Dataset]:
        for piece in self._untested(count):
            yield computed([piece], self._run, self._passes, self._held)

    def _untested(self, count: int) -> Iterator[Dataset]:
        """In pieces, so that the rows which it drops are never held all at once."""
        self._held.raise_if_any()
        self._unmeasured = count if count > UNMEASURED_ROWS else 0
        for piece in pieces_of(self._inner, count):
            leave_if_stopped()  # a filter may pass no row for a long time
            yield piece
            if self._held:
                return

    def _passes(self, block: Block) -> Array:
        verdicts = scanning.verdicts(self._predicate, block)
        if self._unmeasured:  # tell how large the whole read will be, from this first block
            self._run.expect(self._unmeasured * block.nbytes / len(block) * verdicts.mean())
            self._unmeasured = 0
        return verdicts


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

    def pieces(self, count: int) -> Iterator[Dataset]:
        for chunk in pieces_of(self.inner, min(count, self._most - self.count)) if self.count < self._most else ():
            self.count += len(chunk)
            yield chunk


class Repeated(Derived):
    def __init__(self, parent: Stream, times: int | None) -> None:
        super().__init__(parent, "repeat", times)
        self._times = times

    def _parent_run(self, run: Run) -> Run:
        return run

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
        run = self._run
        rounds = (*(run.rounds or [run.epoch]), self._round)
        return self._stream._open(
            replace(run, epoch=derive(run.epoch, Purpose.REPEAT, self._round), rounds=rounds), state
        )

    @property
    def stride(self) -> int | None:
        return self._inner.stride

    def read(self, count: int) -> Dataset | None:
        while self._times != 0:
            if (chunk := self._inner.read(count)) is not None:
                self._any_rows = self._any_rows or len(chunk) > 0
                return chunk
            if not self._next_round():
                break
        return None

    def pieces(self, count: int) -> Iterator[Dataset]:
        chunk = None
        while self._times != 0:
            for chunk in pieces_of(self._inner, count):
                self._any_rows = self._any_rows or len(chunk) > 0
                yield chunk
            if chunk is not None or not self._next_round():
                break

    def _next_round(self) -> bool:
        if not self._any_rows or self._round + 1 == self._times:  # an empty stream would repeat for ever
            return False
        self._inner.close()
        self._round, self._any_rows = self._round + 1, False
        self._inner = self._open(None)
        return True

    def state(self) -> Any:
        return [self._round, self._any_rows, self._inner.state()]

    def close(self) -> None:
        self._inner.close()
