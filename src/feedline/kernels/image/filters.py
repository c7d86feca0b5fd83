"""Blurring and sharpening. Images lie end to end in flat arrays, each as height x width x channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]


@kernel
def blur(source: Array, starts: Array, table: Array, lines: Array, rounded: bool, out: Array, places: Array) -> None:
    """Filter down the columns and then along the rows, with the image mirrored beyond its edges.

    A row of `table` holds the image's shape, the reach of the filter along y and x, and its weights along each, from
    the middle outwards. `lines` is room for two rows with their margins, and has the type to compute in.
    """
    number = lines.dtype.type
    taps = (table.shape[1] - 5) // 2
    for image in range(len(table)):
        row = table[image]
        height, width, channels, tall, wide = int(row[0]), int(row[1]), int(row[2]), int(row[3]), int(row[4])
        size, margin = width * channels, wide * channels
        pixels, target = source[starts[image] :], out[places[image] :]
        if not tall and not wide:
            _copy(pixels, target[: height * size])
            continue
        padded, total = lines[0], lines[1][:size]
        line = padded[margin:][:size]
        for y in range(height):
            _weigh(pixels[y * size :], number(row[5]), line)
            for tap in range(1, tall + 1):
                above, below = _mirrored(y - tap, height), _mirrored(y + tap, height)
                _add_pair(pixels[above * size :], pixels[below * size :], number(row[5 + tap]), line)
            for tap in range(1, wide + 1):
                for x in (-tap, width - 1 + tap):
                    inside = _mirrored(x, width) * channels
                    for channel in range(channels):
                        padded[margin + x * channels + channel] = line[inside + channel]
            _weigh(line, number(row[5 + taps]), total)
            for tap in range(1, wide + 1):
                left, right = padded[margin - tap * channels :], padded[margin + tap * channels :]
                _add_pair(left, right, number(row[5 + taps + tap]), total)
            _store(total, rounded, target[y * size :])


@borrowing
def _mirrored(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * size - 2 - index
    return index if size > 1 else 0


@borrowing
def _copy(source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@borrowing
def _weigh(values: Array, weight: Any, out: Array) -> None:
    for i in range(len(out)):
        out[i] = weight * out.dtype.type(values[i])


@borrowing
def _add_pair(one: Array, other: Array, weight: Any, out: Array) -> None:
    for i in range(len(out)):
        out[i] += weight * out.dtype.type(one[i] + other[i])


@borrowing
def _store(line: Array, rounded: bool, out: Array) -> None:
    for i in range(len(line)):
        out[i] = np.rint(line[i]) if rounded else line[i]


@kernel
def sharpen(source: Array, starts: Array, table: Array, out: Array, places: Array) -> None:
    """Blend uint8 images with a 3 x 3 smoothing, but for their edges. A row of `table`: the shape, and the factor."""
    for image in range(len(table)):
        height, channels = int(table[image, 0]), int(table[image, 2])
        size, smoothing = int(table[image, 1]) * channels, np.float32(1 - table[image, 3])
        pixels, target = source[starts[image] :], out[places[image] :]
        _copy(pixels, target[: height * size])
        if smoothing and size > 2 * channels:
            for y in range(1, height - 1):
                inner = target[y * size + channels :][: size - 2 * channels]
                _sharpen_row(pixels[(y - 1) * size :], size, channels, smoothing, inner)


@borrowing
def _sharpen_row(corner: Array, stride: int, channels: int, smoothing: Any, out: Array) -> None:
    for i in range(len(out)):
        middle = corner[np.uint64(i + stride + channels)]
        total = 4 * middle
        for y in range(3):
            for x in range(3):
                total += corner[np.uint64(i + y * stride + x * channels)]
        smooth = np.rint(np.float32(np.int32(total)) * np.float32(1 / 13))
        value = np.float32(middle) + (smooth - np.float32(middle)) * smoothing
        out[i] = min(max(np.int32(value), np.int32(0)), np.int32(255))
