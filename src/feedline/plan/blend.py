"""The endless pattern in which mixed sources take turns. It is defined in integers, and never changes.

The sources are the leaves of a Huffman tree of their weights. Of the first `n` turns at a fork, the left side takes its
exact share of `n`, rounded half up. So a source is always within two rows of its share, and at it wherever all shares
are whole; and any position's turn is found without those before it.
"""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from feedline.columns.memory import Array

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
        nodes = [max(1, round(weight * SCALE / total)) if weight else 0 for weight in weights]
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
