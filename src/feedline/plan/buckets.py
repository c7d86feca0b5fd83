"""Batches of a fixed size whose rows have like lengths."""

from itertools import pairwise

import numpy as np

from feedline.columns.memory import Array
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
