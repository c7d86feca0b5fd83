"""The plan for a Dataset: which row is at each position of each epoch, and the schedule from any position on.

With `steps`, positions run on across epochs: those from `e * period` belong to the data's epoch `e`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedline.columns.memory import Array
from feedline.plan import schedule
from feedline.plan.batching import Batching
from feedline.plan.buckets import Lengths
from feedline.plan.permutation import Purpose, derive, draws, permutation
from feedline.plan.schedule import Schedule

DRAWS_AT_ONCE = 1 << 14


@dataclass(frozen=True, eq=False)
class Epochs:
    size: int
    batching: Batching
    lengths: Lengths | None = None
    cumulative_weights: Array | None = None
    _arranged: dict[int, tuple[Array, Array | None]] = field(default_factory=dict)
    _drawn_so_far: dict[int, tuple[int, Array]] = field(default_factory=dict)

    @cached_property
    def period(self) -> int:
        """The positions in one of the data's epochs: one for each row, unless groups drop their last ones."""
        return int(self.lengths.sizes.sum()) if self.lengths is not None and self.batching.drops_groups else self.size

    def steps(self, world: int) -> int:
        """The steps in a whole pass, which are as many in every epoch."""
        return self.batching.steps or self.schedule(next(iter(self._arranged), 0), 0, 0, world).steps

    def schedule(self, epoch: int, step: int, position: int, world: int) -> Schedule:
        """The rest of a pass."""
        batching = self.batching
        size = batching.fixed_size
        if batching.steps is None:
            if size is None:
                return schedule.listed(position, self._cuts(epoch), world, batching.tail)
            return schedule.fixed(position, self.size, size, world, batching.tail)
        steps = max(0, batching.steps - step)
        if size is not None:
            return schedule.endless(position, size, steps)
        done, offset = divmod(position, self.period)
        first = done * self._batches + int(np.searchsorted(self._cuts(done), offset))
        return Schedule(steps, lambda batches: self._edges(first + batches))

    def start(self, epoch: int, world: int) -> int:
        """The position at which a pass begins, if all before it ran whole."""
        batches = epoch * (self.batching.steps or 0) * world
        size = self.batching.fixed_size
        return batches * size if size is not None else int(self._edges(np.array([batches]))[0]) if batches else 0

    def rows(self, epoch: int, positions: Array) -> tuple[Array, int | Array]:
        """The index of the row at each of these rising positions, and the epoch that it is read in."""
        if self.batching.steps is None:
            return self._rows(epoch, positions), epoch
        epochs, offsets = np.divmod(positions, self.period)
        parts = [self._rows(number, offsets[run]) for number, run in _runs(epochs)]
        return np.concatenate(parts), epochs if len(parts) > 1 else int(epochs[0])

    def repeats(self, epochs: int | Array, positions: Array, rows: Array) -> Array | None:
        """`Request.salts` for rows drawn by weight: 0 for a row's first draw in an epoch, else the draw's position."""
        if self.cumulative_weights is None:
            return None
        offsets = positions % self.size
        runs = _runs(np.broadcast_to(epochs, positions.shape))
        firsts = [self._first_draws(epoch, int(offsets[run][-1]))[rows[run]] for epoch, run in runs]
        return np.where(np.concatenate(firsts) == offsets, 0, offsets)

    def _first_draws(self, epoch: int, last: int) -> Array:
        """The position of each row's first draw, for the rows that are drawn up to the position `last`."""
        if epoch not in self._drawn_so_far:
            self._drawn_so_far.clear()
            self._drawn_so_far[epoch] = 0, np.full(self.size, self.size, np.min_scalar_type(self.size))
        done, firsts = self._drawn_so_far[epoch]
        while done <= last:
            positions = np.arange(done, min(self.size, done + DRAWS_AT_ONCE))
            np.minimum.at(firsts, self._rows(epoch, positions), positions.astype(firsts.dtype))
            done += len(positions)
        self._drawn_so_far[epoch] = done, firsts
        return firsts

    def _rows(self, epoch: int, positions: Array) -> Array:
        return self._drawn(epoch, positions) if self.lengths is None else self._arrange(epoch)[0][positions]

    def _drawn(self, epoch: int, positions: Array) -> Array:
        seed = self.batching.seed
        if self.cumulative_weights is not None:
            return draws(self.cumulative_weights, derive(seed, epoch, Purpose.DRAWS), positions)
        if self.batching.shuffle:
            return permutation(self.size, derive(seed, epoch, Purpose.ROWS), positions)
        return positions

    def _arrange(self, epoch: int) -> tuple[Array, Array | None]:
        assert self.lengths is not None
        if epoch not in self._arranged:
            if len(self._arranged) > 1:  # two are enough for a batch that runs across epochs
                del self._arranged[next(iter(self._arranged))]
            start = 0 if self.batching.steps is None else epoch * self.period
            rows = self._drawn(epoch, np.arange(self.size))
            self._arranged[epoch] = self.lengths.arrange(rows, start, derive(self.batching.seed, epoch))
        return self._arranged[epoch]

    def _cuts(self, epoch: int) -> Array:
        cuts = self._arrange(epoch)[1]
        assert cuts is not None
        return cuts

    @property
    def _batches(self) -> int:
        assert self.lengths is not None
        return len(self.lengths.sizes)

    def _edges(self, batches: Array) -> Array:
        """Where listed batches begin, counted on across epochs."""
        epochs, places = np.divmod(batches, self._batches)
        return np.concatenate([number * self.period + self._cuts(number)[places[run]] for number, run in _runs(epochs)])


def _runs(values: Array) -> list[tuple[int, slice]]:
    """Each run of equal values."""
    edges = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]
    return [(int(values[start]), slice(start, stop)) for start, stop in pairwise(edges)]
