"""Our shuffle. Its results are a promise to users: no constant or step here may ever change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
ROUNDS = 8
LANES = 512


@kernel
def _mix(x: Any) -> Any:
    """SplitMix64's output function."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@kernel
def fisher_yates(key: Any, out: Array) -> None:
    """Fill `out` with a permutation of its own indices. The modulo's bias is below 2^-52 at 4,096 rows."""
    for i in range(len(out)):
        j = _mix(key + GOLDEN * np.uint64(i + 1)) % np.uint64(i + 1)
        out[i] = out[j]
        out[j] = i


@kernel
def feistel(key: Any, size: int, positions: Array, out: Array) -> None:
    """The values at `positions` of a permutation of `range(size)`.

    The network permutes the next power of two, and a value beyond `size` goes through it again. A value is split
    into its high and low bits, and each half in turn is XORed with a hash of the other.
    """
    bits = 2
    while bits < 63 and (1 << bits) < size:
        bits += 1
    low_bits = np.uint64(bits // 2)
    low_mask = np.uint64((1 << (bits // 2)) - 1)
    high_mask = np.uint64((1 << (bits - bits // 2)) - 1)
    values = np.empty(LANES, np.uint64)
    places = np.empty(LANES, np.int64)
    for first in range(0, len(positions), LANES):
        count = min(LANES, len(positions) - first)
        for i in range(count):
            values[i] = positions[first + i]
            places[i] = first + i
        # Many values take each round together, so that the loop has no branch and is vectorised.
        while count:
            for pair in range(0, ROUNDS, 2):
                one = _mix(key + GOLDEN * np.uint64(pair + 1))
                two = _mix(key + GOLDEN * np.uint64(pair + 2))
                for i in range(count):
                    low = values[i] & low_mask
                    high = (values[i] >> low_bits) ^ (_mix(one + low) & high_mask)
                    values[i] = (high << low_bits) | (low ^ (_mix(two + high) & low_mask))
            beyond = 0
            for i in range(count):
                value, place = values[i], places[i]
                out[place] = value
                values[beyond], places[beyond] = value, place
                beyond += value >= np.uint64(size)
            count = beyond


@kernel
def lap_values(key: Any, size: int, small: bool, positions: Array, out: Array) -> None:
    """The values at ascending `positions` in an endless run of permutations of `range(size)`, each with its own key."""
    whole = np.empty(size if small else 0, np.int64)
    start = 0
    while start < len(positions):
        lap = positions[start] // size
        stop = start + 1
        while stop < len(positions) and positions[stop] - lap * size < size:
            out[stop] = positions[stop] - lap * size
            stop += 1
        out[start] = positions[start] - lap * size
        own = _mix(key + GOLDEN * np.uint64(lap + 1))
        if small:
            fisher_yates(own, whole)
            for i in range(start, stop):
                out[i] = whole[out[i]]
        else:
            feistel(own, size, out[start:stop].copy(), out[start:stop])
        start = stop


@kernel
def uniform(key: Any, positions: Array, out: Array) -> None:
    """A number in [0, 1) for each position."""
    for i in range(len(positions)):
        out[i] = (_mix(key + GOLDEN * np.uint64(positions[i] + 1)) >> np.uint64(11)) * 2.0**-53
