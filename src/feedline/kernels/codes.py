"""Rows of token codes: counting them, and turning them into other numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Ints = NDArray[np.int64]
Codes = NDArray[np.int32]


@kernel
def count(codes: Codes, starts: Ints, lengths: Ints, counts: Ints, order: Ints, rows: Ints) -> int:
    """Add to `counts`, which begins as zeros. `order` gets the codes as they first appear, and `rows` where they do.

    Returns how many appeared.
    """
    found = 0
    for row in range(len(starts)):
        for at in range(starts[row], starts[row] + lengths[row]):
            code = np.uint64(codes[np.uint64(at)])
            if not counts[code]:
                order[found], rows[found] = code, row
                found += 1
            counts[code] += 1
    return found


@kernel
def look_up(codes: Codes, starts: Ints, lengths: Ints, table: NDArray[Any], places: Ints, out: NDArray[Any]) -> None:
    """Write `table[code]` for the codes of each row, from `out[places[row]]` on."""
    for row in range(len(starts)):
        start, place = starts[row], places[row]
        for at in range(lengths[row]):
            out[np.uint64(place + at)] = table[np.uint64(codes[np.uint64(start + at)])]


@kernel
def spread(codes: Codes, starts: Ints, lengths: Ints, places: Ints, out: Codes) -> None:
    """Write the codes of each row as they are, from `out[places[row]]` on."""
    for row in range(len(starts)):
        start, place = starts[row], places[row]
        for at in range(lengths[row]):
            out[np.uint64(place + at)] = codes[np.uint64(start + at)]
