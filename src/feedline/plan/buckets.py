"""Batches whose rows have like lengths: of a fixed size, or under a budget of padded positions."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, ranges
from feedline.plan.batching import Batching
from feedline.plan.permutation import Purpose, derive, permutation

WINDOW = 256  # batches that are sorted together: more would pad less, and vary less between epochs


def bucket_order(lengths: Array, batch_size: int, head: int, key: int | None, window: int = WINDOW) -> Array:
    """An order of the rows in which each batch has like lengths. With a `key`, the batches come in random order.

    The first `head` rows complete a batch that began earlier. They stay where they are, and so do the last rows
    that fill no batch, so that neither is a choice of long or short ones.
    """
    order = np.arange(len(lengths))
    batches = max(0, len(lengths) - head) // batch_size
    if not batches:
        return order
    if lengths.max() < 1 << 16:
        lengths = lengths.astype(np.uint16)  # which NumPy sorts by radix
    windows = -(-batches // window)
    edges = [head + number * batches // windows * batch_size for number in range(windows + 1)]
    for start, stop in pairwise(edges):
        order[start:stop] = start + np.argsort(lengths[start:stop], kind="stable")
    if key is not None:
        body = order[head : edges[-1]].reshape(batches, batch_size)
        body[:] = body[permutation(batches, derive(key, Purpose.BATCHES))]
    return order


def _class_edges() -> Array:
    """Lengths that grow by 5%, in integers: logarithms may round differently on another machine."""
    edges = [0]
    while edges[-1] < 1 << 48:
        edges.append(max(edges[-1] + 1, edges[-1] * 21 // 20))
    return np.array(edges)


EDGES = _class_edges()


@dataclass(frozen=True, eq=False)
class Budget:
    """Rows, longest first, fall into classes. A class has one batch size, and holds whole batches."""

    ranks: Array  # of each row in that order; rows of equal lengths tie
    classes: Array  # the class at each place in that order
    sizes: Array  # of the batches, in that order

    @classmethod
    def of(cls, lengths: Array, max_tokens: int, most_rows: int | None) -> "Budget":
        """`lengths` has a line of padded lengths for each column, and no row may be over the budget alone."""
        count = lengths.shape[1]
        bins = np.searchsorted(EDGES, lengths, side="right")
        keys = -bins
        for column in range(1, len(bins)):
            # Back and forth through a further column's bins, so that neighbours stay alike where the first changes.
            keys[column] *= 1 - 2 * (bins[column - 1] % 2)
        order = np.lexsort((*-lengths[::-1], *keys[::-1]))
        lengths, bins = lengths[:, order], bins[:, order]
        ranks = np.zeros(count, np.int64)
        ranks[order[1:]] = np.cumsum((lengths[:, 1:] != lengths[:, :-1]).any(axis=0))
        bin_ends = np.append(np.flatnonzero((bins[:, 1:] != bins[:, :-1]).any(axis=0)) + 1, count)

        sizes, repeats = [], []
        start = 0
        while start < count:
            reach = min(max_tokens // max(1, int(lengths[:, start].sum())), most_rows or count)
            widths = np.maximum.accumulate(lengths[:, start : start + reach], axis=1).sum(axis=0)
            size = int(np.count_nonzero(widths * np.arange(1, len(widths) + 1) <= max_tokens))
            # The class runs to the end of the bin in which its first batch ends; what fills no batch joins the next.
            stop = int(bin_ends[np.searchsorted(bin_ends, start + size)])
            common = min(size, max_tokens // max(1, int(lengths[:, start:stop].max(axis=1).sum())))
            batches = (stop - start) // common if common else 0
            sizes.append(common if batches > 1 else size)
            repeats.append(max(1, batches))
            start += sizes[-1] * repeats[-1]
        classes = np.repeat(np.arange(len(sizes)), np.multiply(sizes, repeats, dtype=np.int64) if sizes else 0)
        return cls(ranks, classes, np.repeat(np.array(sizes, np.int64), repeats))

    def arrange(self, key: int | None) -> tuple[Array, Array]:
        """An order of the rows, and where its batches begin and end. Each `key` breaks ties and deals anew."""
        count = len(self.ranks)
        if key is None:
            return _stable_order(self.ranks), offsets_of(self.sizes)
        shuffled = permutation(count, derive(key, Purpose.ROWS))
        longest_first = shuffled[_stable_order(self.ranks[shuffled])]
        deal = permutation(count, derive(key, Purpose.DEAL))
        dealt = longest_first[deal[_stable_order(self.classes[deal])]]
        batches = permutation(len(self.sizes), derive(key, Purpose.BATCHES))
        return dealt[ranges(offsets_of(self.sizes)[batches], self.sizes[batches])], offsets_of(self.sizes[batches])


def _stable_order(values: Array) -> Array:
    small = len(values) and values.max() < 1 << 16
    return np.argsort(values.astype(np.uint16) if small else values, kind="stable")  # 16 bits are sorted by radix


@dataclass(frozen=True, eq=False)
class Lengths:
    """`table` has a line of padded lengths for each `bucket_by` column."""

    table: Array
    batching: Batching
    window: int = WINDOW

    @cached_property
    def budget(self) -> Budget:
        assert self.batching.max_tokens is not None
        return Budget.of(self.table, self.batching.max_tokens, self.batching.batch_size)

    def arrange(self, rows: Array, start: int, key: int) -> tuple[Array, Array | None]:
        """An order for `rows`, which begin at position `start`; and under a budget, the edges of their batches."""
        batch_key = key if self.batching.shuffle else None
        size = self.batching.fixed_size
        if size is None:
            return self.budget.arrange(batch_key)
        return rows[bucket_order(self.table.sum(axis=0)[rows], size, -start % size, batch_key, self.window)], None
