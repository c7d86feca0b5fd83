"""Taking items at random places. NumPy waits for each cache miss in turn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing
from feedline.kernels.prefetch import prefetch_item

AHEAD = 64


@borrowing
def take_items(values: NDArray[Any], indices: NDArray[np.int64], out: NDArray[Any]) -> bool:
    """Gives False, and stops, at an index that is negative or too large."""
    for i in range(len(indices)):
        prefetch_item(values, indices[np.uint64(min(i + AHEAD, len(indices) - 1))])
        index = np.uint64(indices[i])
        if index >= np.uint64(len(values)):
            return False
        out[i] = values[index]
    return True
