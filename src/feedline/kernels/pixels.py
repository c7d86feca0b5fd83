"""Moving pixels without mixing them. Images lie end to end in flat arrays, each as height x width x channels.

These kernels trust their tables, which `feedline.image.stages` makes from the true sizes of the images.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]

EDGE, REFLECT, SYMMETRIC = range(3)


@kernel
def place(
    source: Array, starts: Array, table: Array, fill: Array, scaling: Any, planar: bool, out: Array, places: Array
) -> None:
    """Crop, pad, flip, cast and normalise each image in one pass, writing channels first if `planar`.

    A row of `table` holds the source's width and channels; the output's height and width; the source pixel that
    belongs at the output's corner, and the step along x (1 or -1); and the bounds of the part that is no padding.
    `scaling` is None, or a row of means above a row of deviations. They and `fill` repeat across the channels.
    """
    for image in range(len(table)):
        source_width, channels, height, width, top, left, step, y_from, y_to, x_from, x_to = table[image]
        size, count = width * channels, (x_to - x_from) * channels
        padding = _repeated(fill, size)
        if scaling is not None:
            mean, deviation = _repeated(scaling[0], count), _repeated(scaling[1], count)
        mirrored, line = np.empty(count, source.dtype), np.empty(size, out.dtype)
        whole = out[places[image] :][: height * size]
        first = left + x_from if step == 1 else left - (x_to - 1)
        for y in range(height):
            target = line if planar else whole[y * size :][:size]
            if y_from <= y < y_to and count:
                start = starts[image] + ((top + y) * source_width + first) * channels
                pixels, inner = source[start:][:count], target[x_from * channels :][:count]
                if step == -1:
                    _mirror(pixels, channels, mirrored)
                    pixels = mirrored
                _copy(padding, target[: x_from * channels])
                if scaling is None:
                    _copy(pixels, inner)
                else:
                    for i in range(len(inner)):
                        inner[i] = (np.float32(pixels[i]) - mean[i]) / deviation[i]
                _copy(padding, target[x_to * channels :])
            else:
                _copy(padding, target)
            if planar:
                _split(line, channels, whole[y * width :], height * width)


@kernel
def extend(source: Array, starts: Array, table: Array, mode: int, out: Array, places: Array) -> None:
    """Pad each image with its own pixels. A row of `table`: its shape, the output's size, the top and left margins."""
    for image in range(len(table)):
        source_height, source_width, channels, height, width, top, left = table[image]
        columns = np.empty(width, np.int64)
        for x in range(width):
            columns[x] = _folded(x - left, source_width, mode) * channels
        at = places[image]
        for y in range(height):
            row = starts[image] + _folded(y - top, source_height, mode) * source_width * channels
            for x in range(width):
                for channel in range(channels):
                    out[at] = source[row + columns[x] + channel]
                    at += 1


@kernel
def gather_tiles(view: Array, out: Array) -> None:
    """`out[...] = view`, for a turned view of an image, in tiles that stay in the cache."""
    height, width, channels = out.shape
    for left in range(0, width, 64):
        for y in range(height):
            for x in range(left, min(width, left + 64)):
                for channel in range(channels):
                    out[y, np.uint64(x), channel] = view[y, np.uint64(x), channel]


@kernel
def _folded(index: int, size: int, mode: int) -> int:
    if mode == EDGE or size == 1:
        return min(max(index, 0), size - 1)
    period = 2 * size - 2 * (mode == REFLECT)
    index %= period
    return index if index < size else period - index - (mode == SYMMETRIC)


@kernel
def _repeated(values: Array, size: int) -> Array:
    out = np.empty(size, values.dtype)
    for i in range(size):
        out[i] = values[i] if i < len(values) else out[i - len(values)]
    return out


@kernel
def _copy(source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]


# Below, a constant 3 lets the compiler vectorise, and unsigned indices spare it the check for negative ones.


@kernel
def _mirror(pixels: Array, channels: int, out: Array) -> None:
    width = len(out) // channels
    if channels == 3:
        for x in range(width):
            for channel in range(3):
                out[np.uint64(3 * x + channel)] = pixels[np.uint64(3 * (width - 1 - x) + channel)]
    else:
        for channel in range(channels):
            for x in range(width):
                out[np.uint64(channels * x + channel)] = pixels[np.uint64(channels * (width - 1 - x) + channel)]


@kernel
def _split(line: Array, channels: int, out: Array, plane: int) -> None:
    width = len(line) // channels
    if channels == 3:
        for x in range(width):
            for channel in range(3):
                out[np.uint64(channel * plane + x)] = line[np.uint64(3 * x + channel)]
    else:
        for channel in range(channels):
            for x in range(width):
                out[np.uint64(channel * plane + x)] = line[np.uint64(channels * x + channel)]
