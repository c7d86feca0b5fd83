"""The endless pattern in which mixed sources take turns. It is defined in integers, and never changes.

The sources are the leaves of a Huffman tree of their weights. Of the first `n` turns at a fork, the left side takes its
exact share of `n`, rounded half up. So a source is always within two rows of its share, and at it wherever all shares
are whole; and any position's turn is found without those before it. Where the weights change, a new pattern begins.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise, zip_longest

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import grouped

# Weights are rounded to shares of this, in which decimals, thirds and sevenths are whole and a float's error is lost.
SCALE = 720_720 * 10**8
POSITIONS = 1 << 61


@dataclass(frozen=True, eq=False)
class Blend:
    """Nodes are numbered: first the sources, then the forks, whose sides are in `forks`. The last is the root."""

    weights: tuple[int, ...]
    forks: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, weights: Sequence[Fraction]) -> "Blend":
        total = sum(weights)
        return cls.exact([max(1, round(weight * SCALE / total)) if weight else 0 for weight in weights])

    @classmethod
    def exact(cls, shares: Iterable[int]) -> "Blend":
        """The blend that has these `shares`."""
        nodes = list(shares)
        roots = sorted((weight, -node) for node, weight in enumerate(nodes))
        forks = []
        while len(roots) > 1:
            (light, right), (heavy, left) = heapq.heappop(roots), heapq.heappop(roots)
            forks.append((-left, -right))
            heapq.heappush(roots, (light + heavy, -len(nodes)))
            nodes.append(light + heavy)
        return cls(tuple(nodes), tuple(forks))

    @property
    def sources(self) -> int:
        return len(self.forks) + 1

    @property
    def shares(self) -> tuple[int, ...]:
        """Of each source, out of about `SCALE`."""
        return self.weights[: self.sources]

    @property
    def stages(self) -> tuple[tuple[int, "Blend"], ...]:
        return ((0, self),)

    def scaled(self, ranks: int) -> "Blend":
        return self

    def counts(self, position: int) -> list[int]:
        """How many turns each source has had before `position`."""
        counts = [0] * (len(self.weights) - 1) + [position]
        for node, (left, right) in reversed(list(enumerate(self.forks, self.sources))):
            total = self.weights[node] or 1
            counts[left] = (counts[node] * self.weights[left] + total // 2) // total
            counts[right] = counts[node] - counts[left]
        return counts[: self.sources]

    def end(self, sizes: Sequence[int]) -> int:
        """The first position whose source has no row left."""

        def lacks(position: int) -> bool:
            return any(count > size for count, size in zip(self.counts(position + 1), sizes, strict=True))

        return bisect_left(range(sum(sizes)), True, key=lacks)

    def turns(self, positions: Array) -> tuple[Array, Array]:
        """The source at each position, and how many turns it has had before."""
        weights, forks = np.array(self.weights), np.array(self.forks, np.int64).reshape(-1, 2)
        nodes, turns = np.full(len(positions), len(weights) - 1), positions.copy()
        while (going := np.flatnonzero(nodes >= self.sources)).size:
            fork, turn = nodes[going], turns[going]
            left, right = forks[fork - self.sources].T
            share, total = weights[left], weights[fork]
            # The product can pass 64 bits. A float comes close, so the remainder, which wraps around, is right.
            near = (turn * (share / total)).astype(np.int64)
            more, rest = np.divmod(turn * share + total // 2 - near * total, total)
            goes_left = rest + share >= total
            nodes[going] = np.where(goes_left, left, right)
            turns[going] = np.where(goes_left, near + more, turn - near - more)
        return nodes, turns


@dataclass(frozen=True, eq=False)
class Stages:
    """Blends that follow each other, each from its position on. It has the methods of a Blend that a mix uses.

    A later blend may have further sources, which take the next numbers.
    """

    stages: tuple[tuple[int, Blend], ...]

    @staticmethod
    def of(stages: Iterable[tuple[int, Blend]]) -> "Blend | Stages":
        """A stage replaces the earlier ones that do not begin before it. The first must begin at 0."""
        kept: list[tuple[int, Blend]] = []
        for start, blend in stages:
            while kept and kept[-1][0] >= start:
                kept.pop()
            if not kept or kept[-1][1].shares != blend.shares:
                kept.append((start, blend))
        return Stages(tuple(kept)) if len(kept) > 1 else kept[0][1]

    @property
    def weights(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """All that the pattern depends on."""
        return tuple((start, blend.weights) for start, blend in self.stages)

    @property
    def shares(self) -> tuple[int, ...]:
        """The largest that each source has in any stage."""
        return tuple(map(max, zip_longest(*(blend.shares for _, blend in self.stages), fillvalue=0)))

    def scaled(self, ranks: int) -> "Blend | Stages":
        """For one of several ranks that each mix their own rows."""
        return Stages.of((start // ranks, blend) for start, blend in self.stages)

    def counts(self, position: int) -> list[int]:
        spans = pairwise([*(min(start, position) for start, _ in self.stages), position])
        each = (blend.counts(stop - start) for (_, blend), (start, stop) in zip(self.stages, spans, strict=True))
        return list(map(sum, zip_longest(*each, fillvalue=0)))

    def turns(self, positions: Array) -> tuple[Array, Array]:
        owners, turns = np.empty_like(positions), np.empty_like(positions)
        for stage, own in grouped(np.searchsorted([start for start, _ in self.stages], positions, side="right") - 1):
            start, blend = self.stages[stage]
            owners[own], later = blend.turns(positions[own] - start)
            turns[own] = np.array(self.counts(start))[owners[own]] + later
        return owners, turns


def stages_from(blend: Blend | Stages, position: int) -> list[tuple[int, Blend]]:
    """The stage that holds this position, as if it began there, and the later ones."""
    first = bisect_right(blend.stages, position, key=lambda stage: stage[0]) - 1
    return [(position, blend.stages[first][1]), *blend.stages[first + 1 :]]
