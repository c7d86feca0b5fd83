"""Batches whose rows have like lengths: of a fixed size, or under a budget of padded positions."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, ranges
from feedline.plan.batching import Batching
from feedline.plan.groups import batches_of, group_order, stable_order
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
    if lengths.dtype.kind != "f" and lengths.max() < 1 << 16:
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
FLOAT_UNIT = 2.0**-20  # what 1 is among the edges, for lengths that are floats: about a microsecond, of seconds


def positions(lengths: Array, axes: tuple[int, ...]) -> Array:
    """What lines of lengths take together. `axes` counts each column's lines, which multiply: an image has its area."""
    if max(axes, default=1) > 1:
        lengths = np.array([lines.prod(axis=0) for lines in np.split(lengths, offsets_of(axes)[1:-1])])
    total: Array = lengths.sum(axis=0)
    return total


@dataclass(frozen=True, eq=False)
class Budget:
    """Rows, longest first, fall into classes. A class has one group and one batch size, and holds whole batches."""

    ranks: Array  # of each row in that order; rows of equal lengths tie
    classes: Array  # the class at each place in that order
    sizes: Array  # of the batches, in that order

    @classmethod
    def of(
        cls, lengths: Array, axes: tuple[int, ...], groups: Array | None, max_tokens: float, most_rows: int | None
    ) -> "Budget":
        """The first three are as in `Lengths`. No row may be over the budget alone."""
        count, unit = lengths.shape[1], FLOAT_UNIT if lengths.dtype.kind == "f" else 1
        bins = np.searchsorted(EDGES * unit, lengths, side="right")
        keys = -bins
        for column in range(1, len(bins)):
            # Back and forth through a further column's bins, so that neighbours stay alike where the first changes.
            keys[column] *= 1 - 2 * (bins[column - 1] % 2)
        order = np.lexsort((*-lengths[::-1], *keys[::-1], *([] if groups is None else [groups])))
        lengths, bins = lengths[:, order], bins[:, order]
        parted = np.zeros(max(0, count - 1), bool) if groups is None else np.diff(groups[order]) != 0
        ranks = np.zeros(count, np.int64)
        ranks[order[1:]] = np.cumsum(parted | (lengths[:, 1:] != lengths[:, :-1]).any(axis=0))
        bin_ends = np.append(np.flatnonzero(parted | (bins[:, 1:] != bins[:, :-1]).any(axis=0)) + 1, count)
        group_ends = np.append(np.flatnonzero(parted) + 1, count)

        def fitting(widths: Array) -> int:
            """How many rows of these widths. An empty row counts as one unit."""
            width = max(positions(widths, axes).item(), min(unit, max_tokens))
            rows = int(max_tokens // width)
            return rows + ((rows + 1) * width <= max_tokens)  # 10 * 3.2 is 32, although 32 // 3.2 is 9

        sizes, repeats = [], []
        start = 0
        while start < count:
            left = int(group_ends[np.searchsorted(group_ends, start, side="right")]) - start
            reach = min(fitting(lengths[:, start]), most_rows or count, left)
            widths = positions(np.maximum.accumulate(lengths[:, start : start + reach], axis=1), axes)
            size = int(np.count_nonzero(widths * np.arange(1, len(widths) + 1) <= max_tokens))
            # The class runs to the end of the bin in which its first batch ends; what fills no batch joins the next.
            stop = int(bin_ends[np.searchsorted(bin_ends, start + size)])
            common = min(size, fitting(lengths[:, start:stop].max(axis=1)))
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
            return stable_order(self.ranks), offsets_of(self.sizes)
        shuffled = permutation(count, derive(key, Purpose.ROWS))
        longest_first = shuffled[stable_order(self.ranks[shuffled])]
        deal = permutation(count, derive(key, Purpose.DEAL))
        dealt = longest_first[deal[stable_order(self.classes[deal])]]
        batches = permutation(len(self.sizes), derive(key, Purpose.BATCHES))
        return dealt[ranges(offsets_of(self.sizes)[batches], self.sizes[batches])], offsets_of(self.sizes[batches])


@dataclass(frozen=True, eq=False)
class Lengths:
    """All that decides which rows share a batch, besides chance.

    `table` has a line of padded lengths for each axis of each `bucket_by` column, and `axes` is as in `positions`.
    `groups` has the number of each row's group.
    """

    table: Array
    batching: Batching
    window: int = WINDOW
    axes: tuple[int, ...] = ()
    groups: Array | None = None

    @cached_property
    def budget(self) -> Budget:
        assert self.batching.max_tokens is not None
        return Budget.of(self.table, self.axes, self.groups, self.batching.max_tokens, self.batching.batch_size)

    @cached_property
    def sizes(self) -> Array:
        """Those of an epoch's batches, in no order, where their edges are listed."""
        if (size := self.batching.full_size) is None:
            return self.budget.sizes
        assert self.groups is not None
        return batches_of(self.groups, size, self.batching.drops_groups)[2]

    def arrange(self, rows: Array, start: int, key: int) -> tuple[Array, Array | None]:
        """An order for `rows`, which begin at position `start`; and their batches' edges, where those are listed."""
        batch_key = key if self.batching.shuffle else None
        size = self.batching.full_size
        if size is None:
            return self.budget.arrange(batch_key)
        if self.groups is None:
            lengths = positions(self.table, self.axes)[rows]
            return rows[bucket_order(lengths, size, -start % size, batch_key, self.window)], None
        within = positions(self.table, self.axes)[rows] if len(self.table) else None
        order, cuts = group_order(self.groups[rows], within, size, self.batching.drops_groups, batch_key, self.window)
        return rows[order], cuts
