"""What the parts of a stream have in common, when a rank reads only its share of it."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.blaming import Skip
from feedline.data.dataset import Dataset
from feedline.data.streams.chunks import Picked, chosen, joined
from feedline.executors.ahead import leave_if_stopped
from feedline.executors.executor import Pending, Workers
from feedline.executors.threads import Pool
from feedline.plan.batching import Shard

State = Any  # JSON that is never changed once it is made, so that states may share parts
DRY_LAPS = 3  # after so many with no row, a rank makes sure that there is any


@dataclass(eq=False)
class Reading:
    """One reading of a rank's share. None of this changes any row, or their order."""

    workers: Workers = field(default_factory=lambda: Workers(0))
    submit: Callable[[Callable[[], Any], object], Pending[Any]] = field(default_factory=lambda: Pool(0).submit)
    pool: Pool = field(default_factory=lambda: Pool(0))  # reads pieces
    skip: Skip | None = None
    expect: Callable[[float], None] = lambda size: None  # is told the bytes of a window, before it is read
    uneven: tuple[Name, ...] = ()  # as in `Request`
    stopped: bool = False
    windows: dict[Any, Any] = field(default_factory=dict)  # that were just read again, since resuming needs each often

    def stop(self) -> None:
        """End the work on its threads. Call it before closing a cursor that works ahead, whose pieces are in use."""
        self.stopped = True
        self.pool.close()


class Taken(NamedTuple):
    """Some rows that a cursor gave. Any run of them is the same, whichever others were taken with it."""

    size: int
    rows: Callable[[int, int], Dataset]  # from a start to a stop
    after: Callable[[int], State]  # the cursor's state after so many of them, at least one
    sizes: Array | None = None  # of their batches, where a budget has set them

    @classmethod
    def joined(cls, parts: Sequence["Taken"]) -> "Taken":
        if len(parts) == 1:
            return parts[0]
        offsets = list(accumulate((part.size for part in parts), initial=0))

        def rows(start: int, stop: int) -> Dataset:
            return joined(
                [
                    part.rows(max(0, start - first), min(part.size, stop - first))
                    for part, first in zip(parts, offsets, strict=False)
                    if first < stop and start < first + part.size
                ]
            )

        def after(count: int) -> State:
            number = bisect_left(offsets, count) - 1
            return parts[number].after(count - offsets[number])

        return cls(offsets[-1], rows, after)


class ShareCursor(ABC):
    """A place in a rank's share. Its rows depend only on its state, and not on the counts that are asked for."""

    state: State

    @abstractmethod
    def read(self, count: int) -> Taken | None:
        """From one to `count` rows: fewer where a window ends. None at the end, if it has one."""

    @abstractmethod
    def close(self) -> None: ...

    def take(self, count: int) -> Taken:
        """That many rows, unless it ends first."""
        parts = []
        while count and (part := self.read(count)) is not None:
            parts.append(part)
            count -= part.size
        return Taken.joined(parts)


class Share(ABC):
    """A stream, as ranks read their shares of it lap after lap. A state says whose share it is."""

    @abstractmethod
    def start(self, shard: Shard) -> State: ...

    @abstractmethod
    def open(self, reading: Reading, state: State, ahead: bool) -> ShareCursor:
        """With `ahead` it may work ahead. A cursor that only makes a window again does not."""

    @abstractmethod
    def dealt(self, states: Sequence[State], shard: Shard) -> State:
        """A new rank's state, given those of all the ranks before a change. Nothing is read."""

    @abstractmethod
    def lap(self, state: State) -> int:
        """The lap of the next row. In a mix, that of the source which is furthest behind."""


class Window(NamedTuple):
    """Rows, and the order in which they are given. Under a budget, `cuts` has the edges of their batches."""

    rows: Dataset
    order: Array
    cuts: Array | None = None


class Windowed(Share):
    """A share that makes its rows a window at a time.

    Its state is `[open, frontier]`. Each open window is `[lap, recipe, rows given]`, from which any rank can make it
    again. The frontier says where the next window begins. So on a change of ranks the open windows are handed over as
    they are, and only the frontiers are dealt again.
    """

    def start(self, shard: Shard) -> State:
        return [[], self.first_frontier(shard)]

    def dealt(self, states: Sequence[State], shard: Shard) -> State:
        inherited = [window for state in states[shard.rank :: shard.world] for window in state[0]]
        frontier = self.dealt_frontier([state[1] for state in states], shard)
        return [sorted(inherited, key=lambda window: window[0]), frontier]

    def lap(self, state: State) -> int:
        return int(state[0][0][0]) if state[0] else self.frontier_lap(state[1])

    @abstractmethod
    def first_frontier(self, shard: Shard) -> State: ...

    @abstractmethod
    def dealt_frontier(self, frontiers: Sequence[State], shard: Shard) -> State: ...

    @abstractmethod
    def frontier_lap(self, frontier: State) -> int: ...

    def require_rows(self, reading: Reading) -> None:
        """Raise if no rank would ever get a row."""


class ParentWindows(Windowed):
    """Its windows are made from the rows of another share, whose state is its frontier."""

    parent: Share

    def first_frontier(self, shard: Shard) -> State:
        return self.parent.start(shard)

    def dealt_frontier(self, frontiers: Sequence[State], shard: Shard) -> State:
        return self.parent.dealt(frontiers, shard)

    def frontier_lap(self, frontier: State) -> int:
        return self.parent.lap(frontier)


class WindowCursor(ShareCursor):
    def __init__(self, share: Windowed, reading: Reading, state: State) -> None:
        self._windowed, self._reading = share, reading
        self.state = state
        self._window: Window | None = None  # the first of the open ones

    @abstractmethod
    def _next(self, frontier: State) -> tuple[State, Window, State] | None:
        """The window at this frontier, which may be empty, between its recipe and the frontier after it."""

    @abstractmethod
    def _again(self, lap: int, recipe: State) -> Window: ...

    def read(self, count: int) -> Taken | None:
        """Under a budget, `count` is of batches."""
        if (window := self._current()) is None:
            return None
        ((lap, recipe, start), *others), frontier = self.state
        rows, order, cuts = window
        size, sizes = len(order), None
        if cuts is not None:
            sizes = np.diff(cuts[np.searchsorted(cuts, start) :][: count + 1])
            count = int(sizes.sum())
        count = min(count, size - start)

        def after(given: int) -> State:
            return [[[lap, recipe, start + given], *others] if start + given < size else others, frontier]

        self.state = after(count)
        self._window = window if start + count < size else None
        return Taken(count, lambda first, stop: picked(rows, order[start + first : start + stop]), after, sizes)

    def _current(self) -> Window | None:
        if self._window is None and self.state[0]:
            self._window = self._again(*self.state[0][0][:2])
        dry = 0
        while self._window is None:
            leave_if_stopped()
            lap = self._windowed.frontier_lap(self.state[1])
            if (found := self._next(self.state[1])) is None:
                return None
            recipe, window, frontier = found
            self._window = window if len(window.order) else None
            self.state = [[] if self._window is None else [[lap, recipe, 0]], frontier]
            dry += self._window is None and lap != self._windowed.frontier_lap(frontier)
            if dry == DRY_LAPS:
                self._windowed.require_rows(self._reading)
                dry += 1
        return self._window


def picked(rows: Dataset, indices: Array) -> Dataset:
    """Some rows of a chunk, with its transforms still outermost, where `joined` finds them."""
    return chosen(rows, indices, Picked)
