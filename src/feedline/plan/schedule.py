"""Sharing a sequence of rows out among ranks. What remains of a schedule depends only on the position and the world.

A position is a count of rows. Batches are consecutive runs of rows, and rank `r` takes every `world`-th one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, ranges
from feedline.errors import TailError
from feedline.plan.batching import Shard, Tail


@dataclass(frozen=True, eq=False)
class RankSteps:
    """One rank's part in some consecutive steps."""

    positions: Array  # of its rows, batch after batch
    sizes: Array  # of its batches
    real: Array  # as `sizes`, but 0 where the rank has no row of its own, and holds another's to repeat
    ends: Array  # the position after each step, which is the same on all ranks


@dataclass(frozen=True)
class Schedule:
    """`edge` gives the position at which each of an array of batch numbers begins."""

    steps: int
    edge: Callable[[Array], Array]

    def share(self, shard: Shard, first: int, count: int) -> RankSteps:
        firsts = np.arange(first, first + count) * shard.world
        starts, stops = self.edge(firsts + shard.rank), self.edge(firsts + shard.rank + 1)
        real = stops - starts
        ends = stops if shard.world == 1 else self.edge(firsts + shard.world)
        if not real.all():
            starts = np.where(real, starts, ends - 1)
        sizes = np.maximum(real, 1)
        if shard.world == 1:
            positions = np.arange(starts[0], stops[-1])
        elif (sizes == sizes[0]).all():
            positions = (starts[:, None] + np.arange(sizes[0])).ravel()
        else:
            positions = ranges(starts, sizes)
        return RankSteps(positions, sizes, real, ends)


def endless(position: int, batch_size: int, steps: int) -> Schedule:
    return Schedule(steps, lambda batches: position + batches * batch_size)


def fixed(position: int, end: int, batch_size: int, world: int, tail: Tail) -> Schedule:
    """Batches of `batch_size`, but for the tail: the last two steps share their rows evenly."""
    full, rest = divmod(end - position, batch_size * world)
    if not rest or tail == "drop":
        return endless(position, batch_size, full)
    shared = 2 if full and world > 1 and tail == "even" else 1
    regular = (full + 1 - shared) * world
    start = position + regular * batch_size
    if end - start < shared * world and tail == "even":
        raise _uneven(end - start, shared * world, world)
    edges = start + offsets_of(_even(end - start, shared * world))

    def edge(batches: Array) -> Array:
        late: Array = edges[np.maximum(batches - regular, 0)]
        return np.where(batches < regular, position + batches * batch_size, late)

    return Schedule(full + 1, edge)


def listed(position: int, cuts: Array, world: int, tail: Tail) -> Schedule:
    """The batches between `cuts`, which are never merged. The last ones are split, until each rank has as many."""
    edges = np.append(position, cuts[np.searchsorted(cuts, position, side="right") :])
    lacking = -(len(edges) - 1) % world
    if lacking and tail != "drop":
        kept = len(edges) - 1
        pieces: list[Array] = []
        while lacking and kept:
            size = int(edges[kept] - edges[kept - 1])
            pieces.insert(0, _even(size, min(size, lacking + 1)))
            lacking -= len(pieces[0]) - 1
            kept -= 1
        if lacking and tail == "even":
            rows = int(edges[-1]) - position
            raise _uneven(rows, rows + lacking, world)
        sizes = np.concatenate([*pieces, np.zeros(lacking, np.int64)])
        edges = np.append(edges[:kept], edges[kept] + offsets_of(sizes))
    return Schedule((len(edges) - 1) // world, edges.__getitem__)


def _even(rows: int, batches: int) -> Array:
    """Larger ones first, so that the rest of an even share is the even share of the rest."""
    sizes: Array = rows // batches + (np.arange(batches) < rows % batches)
    return sizes


def _uneven(rows: int, batches: int, world: int) -> TailError:
    return TailError(
        f"the epoch ends with {rows} row{'' if rows == 1 else 's'} for {batches} batches, so the {world} ranks cannot "
        'take equal steps with every row once. Use fill_last="name" to fill the batches with marked repeats, or '
        "drop_last=True to leave the last rows out."
    )
