"""A stream after `flat_map`. Its state is a place to compute again from, and holds no rows."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.table import holding
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams import cursors, expanding
from feedline.data.streams.chunks import Chunk, Picked
from feedline.data.streams.cursors import FixedReadCursor
from feedline.data.streams.derived import Derived
from feedline.data.streams.expanding import Growth, expanded_parts
from feedline.data.streams.sources import UNMEASURED_ROWS
from feedline.data.transforms.expansion import Expansion, FlatMap
from feedline.executors.ahead import leave_if_stopped

SLICE_BYTES = 1 << 24  # about what a slice of rows gives: built-in work holds it at once, and resuming makes it again


class FlatMappedStream(Derived):
    def __init__(self, parent: Stream, how: Expansion | FlatMap) -> None:
        super().__init__(parent, "flat_map")
        self._how = how
        self._traits = replace(parent._traits, functions=True, pads={}, packed_length=None)

    @property
    def _lazy_random(self) -> int:
        return 0

    def _open(self, run: Run, state: Any | None) -> Cursor:
        start, size, given, bookmark = FixedReadCursor.inner_state(state) or (0, 1, 0, None)
        inner = self._parent._open(replace(self._parent_run(run), any_count=False, filtered=True), bookmark)
        return _FlatMapCursor(_PartCursor(self, inner, replace(run, any_count=True), start, size, given), run, state)

    def _report(self, growth: Growth) -> None:
        """Give the expansion's warning once, however many passes there are."""
        if not self._warned and growth.warn(self._how):
            self._warned.append(True)

    @cached_property
    def _warned(self) -> list[bool]:
        return []


class _FlatMapCursor(FixedReadCursor):
    def __init__(self, parts: "_PartCursor", run: Run, state: Any | None) -> None:
        super().__init__(parts, state)
        self._parts = parts
        self._run = run

    def read(self, count: int) -> Dataset | None:
        if count > UNMEASURED_ROWS and not self._held and self._current() is not None:
            self._run.expect(count * self._parts.row_bytes)
        chunk = super().read(count)
        if not isinstance(chunk, Concat) or not chunk._traits.user_code:
            return chunk
        # As one list, or each shuffled batch would ask every part for its few rows.
        request = Request(np.arange(len(chunk)))
        return Chunk(holding(chunk._fetch(request)), chunk._numbers_of(request.indices), chunk._origins(request).take)


class _PartCursor:
    """Gives the next part of the new rows, whatever count is asked for.

    It reads a fixed count of rows, and expands a slice of them at a time. Slices begin with one row, so that the first
    rows come soon, and double while their results are small. The state is where the slice starts in its read, its size,
    how many rows it has given, and the place of that read.
    """

    def __init__(self, stream: FlatMappedStream, inner: Cursor, run: Run, start: int, size: int, given: int) -> None:
        self._stream = stream
        self._inner = inner
        self._run = run
        self._start, self._size, self._given = start, size, given
        self._bookmark = inner.state()
        self._parts = self._all_parts()
        self.row_bytes = float(expanding.PART_BYTES)  # of the latest part

    @property
    def stride(self) -> int:
        return max(1, min(scanning.BLOCK, int(SLICE_BYTES / max(1, self.row_bytes))))

    def read(self, count: int) -> Dataset | None:
        return next(self._parts, None)

    def state(self) -> Any:
        return [self._start, self._size, self._given, self._bookmark]

    def close(self) -> None:
        self._parts.close()  # and with it a user's generator
        self._inner.close()

    def _all_parts(self) -> Generator[Dataset, None, None]:
        growth = Growth()
        count = cursors.USER_ROWS if self._stream._parent._traits.user_code else cursors.FIXED_READ_ROWS
        while (chunk := self._inner.read(count)) is not None:
            leave_if_stopped()
            while self._start < len(chunk):
                rows = range(self._start, min(self._start + self._size, len(chunk)))
                size = yield from self._slice(Picked(chunk, rows), growth)
                self._size = max(1, min(2 * self._size, count, len(rows) * SLICE_BYTES // max(1, size)))
                self._start, self._given = rows.stop, 0
            self._start, self._bookmark = 0, self._inner.state()
            self._stream._report(growth)

    def _slice(self, rows: Dataset, growth: Growth) -> Generator[Dataset, None, int]:
        """Its parts, after the rows that it has given. Returns the bytes of all."""
        how = self._stream._how
        done = size = 0
        for part in expanded_parts(rows, self._run, how, growth, expanding.PART_BYTES):
            first, done, size = self._given - done, done + len(part), size + part.nbytes
            if first < len(part):
                self._given, self.row_bytes = done, part.nbytes / len(part)
                yield Picked(part, range(first, len(part))) if first else part
        return size
