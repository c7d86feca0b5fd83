"""Building protobuf messages, for many rows at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]


@kernel
def varints(values: Array, out: Array, offsets: Array) -> None:
    """Unsigned `values` end to end, in at most 10 bytes each."""
    at = offsets[0] = 0
    for index in range(len(values)):
        value = values[index]
        while value > 127:
            out[at] = np.uint8(value) | 128
            value >>= np.uint64(7)
            at += 1
        out[at] = value
        at += 1
        offsets[index + 1] = at


@kernel
def append(values: Array, starts: Array, lengths: Array, places: Array, out: Array) -> None:
    """Copy each row to its place in `out`, and move that place on."""
    for row in range(len(starts)):
        source = values[starts[row] : starts[row] + lengths[row]]
        target = out[places[row] : places[row] + len(source)]
        for i in range(len(target)):
            target[i] = source[i]
        places[row] += len(source)
