"""Computing blocks of a rank's rows on its workers, for the steps whose results decide the order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.block import Block
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.request import Request
from feedline.data.shares.cursor import Reading, Share, State
from feedline.data.shares.keys import hashed, keyed, keys_of, transformed
from feedline.data.stream import Run
from feedline.data.streams.chunks import computed
from feedline.data.streams.cursors import USER_ROWS
from feedline.data.streams.excerpt import excerpt
from feedline.data.streams.expanding import Growth, expanded
from feedline.data.transforms.expansion import Expansion, FlatMap
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, HeldError
from feedline.executors.ahead import leave_if_stopped, result_of, unless_stopped
from feedline.executors.executor import Pending
from feedline.executors.seeding import seed_globals


class Step(NamedTuple):
    """Some transforms with their seeds, and then what changes the count of rows: a filter's function, for example."""

    transforms: Sequence[tuple[Transform, int]]
    then: Callable[[Any], object] | Expansion | FlatMap | Packing | None


@dataclass
class Computed:
    rows: Dataset
    skipped: list[DataError] = field(default_factory=list)
    growths: dict[int, Growth] = field(default_factory=dict)  # by the number of the step


def _compute(steps: Sequence[Step], rows: Dataset, skips: bool, remote: bool, uneven: tuple[Name, ...]) -> Computed:
    """If it is `remote`, it runs in a worker process, and so seeds the global generators."""
    done = Computed(rows)
    run = Run(skip=done.skipped.append if skips else None, batch_rows=USER_ROWS, uneven=uneven)
    if remote:
        seed_globals(int(keys_of(rows)[0]))

    def passes(then: Any, block: Block) -> Array:
        leave_if_stopped()
        if isinstance(then, Packing):
            return then.lengths(block) > 0  # an empty list does not know its type
        return np.ones(len(block), bool) if then is None else scanning.verdicts(then, block)

    for number, (transforms, then) in enumerate(steps):
        rows = transformed(rows, [*transforms, (then, 0)] if isinstance(then, Packing) else transforms)
        if isinstance(then, Expansion | FlatMap):
            rows = expanded([rows], run, then, growth=done.growths.setdefault(number, Growth()))
            rows, then = keyed(rows, _apart(keys_of(rows))), None
        rows = computed([rows], run, partial(passes, then))
        if not len(rows):
            break
    done.rows = rows
    return done


def _apart(keys: Array) -> Array:
    """A key of its own for each of the rows that one row has given."""
    firsts = np.flatnonzero(np.diff(keys, prepend=0))
    counts = np.diff(firsts, append=len(keys))
    return hashed(keys, np.arange(len(keys)) - np.repeat(offsets_of(counts)[:-1], counts))


def submit(reading: Reading, steps: Sequence[Step], rows: Dataset, skips: bool) -> Pending[Computed]:
    remote = reading.workers.remote
    sent = excerpt(rows, np.arange(len(rows)), skips) if remote else rows
    call = partial(_compute, steps, sent, skips, remote, reading.uneven)
    if reading.workers.count and not remote:
        call = partial(unless_stopped, lambda: reading.stopped, call)
    return reading.submit(call, _Label(rows))


class _Label(NamedTuple):
    """Names a block, should its worker die."""

    rows: Dataset

    def __str__(self) -> str:
        first = self.rows._origins(Request(np.zeros(1, np.int64))).places()[0][-1]
        return f"a block of {len(self.rows):,} rows, one of them from {first}"


class DoneBlock(NamedTuple):
    """With the states of the cursor that it was read from."""

    before: State
    after: State
    computed: Computed


class Blocks:
    """Reads blocks from a state on, and has the workers compute them. An error loses its whole block, and no more."""

    def __init__(self, share: Share, reading: Reading, state: State, steps: Sequence[Step], size: int, ahead: bool):
        self._share, self._reading, self._steps, self._size = share, reading, steps, size
        self._cursor = share.open(reading, state, ahead)
        self._after = state
        self._begun: deque[tuple[State, State, Pending[Computed]]] = deque()
        self._held = HeldError()
        self._lap: int | None = None  # of the latest block that was asked for
        self._most_ahead = 2 * reading.workers.count if ahead else 0
        self._ahead = 0
        self.close = self._cursor.close

    def next(self) -> DoneBlock | None:
        """None at the end."""
        if not self._begun and not self._begin():
            self._held.raise_if_any()
            return None
        before, after, job = self._begun.popleft()
        self._lap = self._share.lap(before)
        self.work_ahead()
        computed = result_of(job)
        if (skip := self._reading.skip) is not None:
            for error in computed.skipped:
                skip(error)
        return DoneBlock(before, after, computed)

    def work_ahead(self) -> None:
        """It goes further with each call, so that the first batch waits for nothing else; and never into a new lap."""
        while len(self._begun) < self._ahead and self._share.lap(self._after) == self._lap and self._begin():
            pass
        self._ahead = min(self._most_ahead, self._ahead + 1)

    def _begin(self) -> bool:
        if not self._held:
            with self._held:
                if (taken := self._cursor.read(self._size)) is not None:
                    job = submit(self._reading, self._steps, taken.rows(0, taken.size), self._reading.skip is not None)
                    self._begun.append((self._after, self._cursor.state, job))
                    self._after = self._cursor.state
                    return True
        return False
