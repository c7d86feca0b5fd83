"""Many small reads from one file, with no Python between them. POSIX only: Windows has no pread."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@kernel
def read_ranges(
    descriptor: int, offsets: NDArray[np.int64], lengths: NDArray[np.int64], out: NDArray[np.uint8]
) -> bool:
    """Read the ranges end to end into `out`. False if one does not fit, or could not be read whole."""
    used = 0
    for index in range(len(offsets)):
        offset, left = offsets[index], lengths[index]
        if left < 0 or left > len(out) - used:
            return False
        while left > 0:
            address = np.uintp(out.ctypes.data) + np.uintp(used)
            got = _pread(np.intc(descriptor), address, np.uintp(min(left, 1 << 30)), offset)
            if got <= 0:
                return False
            used += got
            offset += got
            left -= got
    return True
