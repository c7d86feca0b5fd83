"""Seeded permutations that are the same on every machine and in every release, which NumPy does not promise."""

import hashlib
from enum import IntEnum

import numpy as np

from feedline.columns.memory import Array

SMALL = 4096  # a Feistel network over fewer values is visibly not uniform


class Purpose(IntEnum):
    """Keeps apart the uses of one seed. The numbers are part of every order, and never change."""

    ROWS = 1
    BATCHES = 2
    DEAL = 3
    SPLIT = 4
    FILES = 5
    BLOCK = 6
    DRAWS = 7
    TRANSFORM = 8
    PART = 9
    REPEAT = 10
    MIX = 11
    GLOBALS = 12
    BATCH_FN = 20


def derive(*parts: int) -> int:
    """A 63-bit key, unrelated to that of any other sequence of integers."""
    text = ",".join(str(int(part)) for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def permutation(size: int, key: int, positions: Array | None = None) -> Array:
    """A permutation of `range(size)`, or only its values at `positions`, which costs no more than their count."""
    from feedline.kernels.permutation import feistel, fisher_yates

    if size <= SMALL:
        out = np.empty(size, np.int64)
        fisher_yates(np.uint64(key), out)
        return out if positions is None else out[positions]
    positions = np.arange(size) if positions is None else positions
    out = np.empty(len(positions), np.int64)
    feistel(np.uint64(key), size, positions, out)
    return out


def laps(size: int, key: int, positions: Array) -> Array:
    """The values at `positions` of an endless sequence of permutations of `range(size)`, each another."""
    from feedline.kernels.permutation import lap_values

    order = np.argsort(positions)  # so that each lap is set up once
    values, out = np.empty(len(positions), np.int64), np.empty(len(positions), np.int64)
    lap_values(np.uint64(key), size, size <= SMALL, positions[order], values)
    out[order] = values
    return out


def draws(cumulative: Array, key: int, positions: Array) -> Array:
    """The rows drawn, with replacement, at `positions` of an endless sequence, given the running sum of the weights."""
    from feedline.kernels.permutation import uniform

    points = np.empty(len(positions), np.float64)
    uniform(np.uint64(key), positions, points)
    return np.asarray(np.searchsorted(cumulative, points * cumulative[-1], side="right"), np.int64)
