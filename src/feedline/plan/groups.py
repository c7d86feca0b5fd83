"""Batches of a fixed size whose rows all belong to one group."""

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, ranges
from feedline.plan.permutation import Purpose, derive, permutation


def batches_of(groups: Array, batch_size: int, drop: bool) -> tuple[Array, Array, Array]:
    """Each batch's group, its number in that group, and its size. With `drop`, short ones are left out."""
    counts = np.bincount(groups)
    batches = counts // batch_size if drop else -(-counts // batch_size)
    owners, numbers = np.repeat(np.arange(len(counts)), batches), ranges(np.zeros_like(batches), batches)
    return owners, numbers, np.minimum(batch_size, counts[owners] - numbers * batch_size)


def group_order(
    groups: Array, lengths: Array | None, batch_size: int, drop: bool, key: int | None, window: int
) -> tuple[Array, Array]:
    """An order of the rows, and where its batches begin and end.

    With a `key` the batches come in random order, and else as their first rows do. With `lengths`, a group's full
    batches are sorted in equal windows of at most `window`. Its short one is not, so it is no choice of long rows.
    """
    order, counts = stable_order(groups), np.bincount(groups)
    owners, numbers, sizes = batches_of(groups, batch_size, drop)
    firsts = offsets_of(counts)[owners] + numbers * batch_size
    turns = np.argsort(order[firsts]) if key is None else permutation(len(sizes), derive(key, Purpose.BATCHES))
    if lengths is not None:
        full, whole = sizes == batch_size, counts // batch_size
        windows, own = -(-whole // window), owners[full]
        in_window = offsets_of(windows)[own] + numbers[full] * windows[own] // whole[own]
        places = ranges(firsts[full], sizes[full])
        rows = order[places]
        order[places] = rows[np.lexsort((lengths[rows], np.repeat(in_window, batch_size)))]
    return order[ranges(firsts[turns], sizes[turns])], offsets_of(sizes[turns])


def stable_order(values: Array) -> Array:
    small = len(values) and values.max() < 1 << 16
    return np.argsort(values.astype(np.uint16) if small else values, kind="stable")  # 16 bits are sorted by radix
