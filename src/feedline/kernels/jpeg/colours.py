"""From a JPEG's planes to RGB. Halved chroma is doubled first: three parts of the nearer sample to one of the other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]


@kernel
def to_rgb(luma: Array, chroma: Array, corner: Any, window: Any, out: Array) -> None:
    """Fill the window (top, left, bottom, right) of the image `out`, from planes that begin at its pixel `corner`.

    The planes must reach two pixels beyond the window, or to the image's edge.
    """
    top, left, bottom, right = window
    tall, wide = luma.shape[0] // chroma.shape[1], luma.shape[1] // chroma.shape[2]
    # The last block's samples beyond the image are no neighbours.
    rows = min(chroma.shape[1], -((corner[0] - out.shape[0]) // tall))
    columns = min(chroma.shape[2], -((corner[1] - out.shape[1]) // wide))
    sums, doubled = np.empty(columns + 2, np.int16), np.empty((2, 2 * columns), np.uint8)
    biases = (8, 7) if tall == 2 else (4, 8)  # libjpeg rounds even and odd columns differently
    x = left - corner[1]
    for y in range(top - corner[0], bottom - corner[0]):
        near = y // tall
        cb, cr = chroma[0, near], chroma[1, near]
        if wide == 2:
            far = min(max(near + (tall - 1) * (y % 2 * 2 - 1), 0), rows - 1)
            _double(cb, chroma[0, far], biases, sums, doubled[0])
            _double(cr, chroma[1, far], biases, sums, doubled[1])
            cb, cr = doubled[0], doubled[1]
        _convert(luma[y, x:], cb[x:], cr[x:], out[y + corner[0]].reshape(-1)[3 * left : 3 * right])


# NumPy's functions keep integers narrow, and so vectors wide, where numba's operators would widen them to 64 bits.


@borrowing
def _double(near: Array, far: Array, biases: Any, sums: Array, out: Array) -> None:
    count = len(sums) - 2
    for x in range(count):
        sums[x + 1] = 3 * near[x] + far[x]
    sums[0], sums[count + 1] = sums[1], sums[count]
    for x in range(count):
        own = np.multiply(sums[x + 1], np.int16(3))
        for side in range(2):
            total = np.add(np.add(own, sums[x + 2 * side]), np.int16(biases[side]))
            out[np.uint64(2 * x + side)] = np.right_shift(total, np.int16(4))


@borrowing
def _convert(luma: Array, cb: Array, cr: Array, out: Array) -> None:
    for x in range(len(out) // 3):
        out[np.uint64(3 * x)] = _level(luma[x], cb[x], cr[x], 0, 1.402)
        out[np.uint64(3 * x + 1)] = _level(luma[x], cb[x], cr[x], -0.34414, -0.71414)
        out[np.uint64(3 * x + 2)] = _level(luma[x], cb[x], cr[x], 1.772, 0)


@borrowing
def _level(luma: int, cb: int, cr: int, by_cb: float, by_cr: float) -> Any:
    """In fixed point of 16 bits, with chroma counted from 128."""
    blue, red = np.int32(np.rint(by_cb * 65536)), np.int32(np.rint(by_cr * 65536))
    change = np.add(np.multiply(np.int32(cb), blue), np.multiply(np.int32(cr), red))
    change = np.right_shift(np.add(change, np.int32(32768 - 128 * (blue + red))), np.int32(16))
    return min(max(np.add(np.int16(luma), np.int16(change)), np.int16(0)), np.int16(255))
