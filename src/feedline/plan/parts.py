"""Dealing whole groups of rows to the parts of a split. A seed's parts never change."""

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import grouped


def parts_of_groups(rows: Array, labels: Array, sizes: list[int]) -> Array:
    """The part for each group, given its count of `rows`, its label, and how many rows each part should have.

    A label's groups are laid end to end and cut by the sizes, and each goes to the part in which its middle lies. What
    one label gives a part too much or too little is made up by the next.
    """
    ends = np.cumsum(sizes, dtype=np.int64)
    given = np.zeros(len(sizes), np.int64)
    parts = np.empty(len(rows), np.int64)
    for _, groups in grouped(labels):
        counts = rows[groups]
        cuts = (given.sum() + counts.sum()) * ends // ends[-1] - given.cumsum()
        parts[groups] = np.searchsorted(2 * np.maximum.accumulate(cuts), 2 * counts.cumsum() - counts, side="right")
        np.add.at(given, parts[groups], counts)
    return parts


def rarest_labels(groups: Array, labels: Array, count: int) -> Array:
    """For each of `count` groups, the rarest label among its rows: as 0 for the rarest of all, and so on."""
    ranks = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    rarest = np.full(count, len(ranks), np.int64)
    np.minimum.at(rarest, groups, ranks[labels])
    return rarest
