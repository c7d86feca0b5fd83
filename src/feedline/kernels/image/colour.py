"""Changing colours, blurring and sharpening. Images lie end to end in flat arrays, each as height x width x channels.

Each change of colour rounds as torchvision's does. A later threshold would turn a level's difference into a hundred.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

NOTHING, BRIGHTNESS, CONTRAST, SATURATION, HUE, SOLARIZE, POSTERIZE, AUTOCONTRAST, EQUALIZE = range(9)
ZERO, WHITE = np.float32(0), np.float32(255)


@kernel
def recolour(source: Array, starts: Array, table: Array, levels: Array, out: Array, places: Array) -> None:
    """Make all the changes to one uint8 image, of one channel or three, while it is in the CPU cache.

    A row of `table` holds the image's count of pixels, its channels, and then pairs of a change and its amount.
    `levels` is room for 3 x 256 integers.
    """
    for image in range(len(table)):
        channels = int(table[image, 1])
        pixels = out[places[image] :][: int(table[image, 0]) * channels]
        _copy(source[starts[image] :], pixels)
        for at in range(2, table.shape[1], 2):
            change, amount = table[image, at], table[image, at + 1]
            if change in (BRIGHTNESS, CONTRAST):
                towards = _mean(pixels, channels) if change == CONTRAST else ZERO
                _scale(pixels, np.float32(amount), towards * np.float32(1 - amount))
            elif change == SATURATION and channels == 3:
                _saturate(pixels, np.float32(amount), np.float32(1 - amount))
            elif change == HUE and channels == 3:
                _turn_hue(pixels, np.float32(6 * (amount - np.floor(amount))))
            elif change == SOLARIZE:
                _solarize(pixels, np.uint8(amount))
            elif change == POSTERIZE:
                _mask(pixels, np.uint8(256 - (256 >> int(amount))))
            elif change >= AUTOCONTRAST:
                _spread(pixels, channels, change == EQUALIZE, levels)


@borrowing
def _copy(source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@borrowing
def _within(value: Any, most: Any) -> Any:
    value = value if value > ZERO else ZERO
    return value if value < most else most


@borrowing
def _level(value: Any) -> Any:
    return np.uint8(np.int32(_within(value, WHITE)))


@borrowing
def _rgb(pixels: Array, x: int) -> Any:
    """Unsigned indices need no check for being negative, which would keep the loop from being vectorised."""
    red, green, blue = pixels[np.uint64(3 * x)], pixels[np.uint64(3 * x + 1)], pixels[np.uint64(3 * x + 2)]
    return np.float32(red), np.float32(green), np.float32(blue)


@borrowing
def _put(pixels: Array, x: int, red: Any, green: Any, blue: Any) -> None:
    pixels[np.uint64(3 * x)], pixels[np.uint64(3 * x + 1)], pixels[np.uint64(3 * x + 2)] = red, green, blue


@borrowing
def _grey(red: Any, green: Any, blue: Any) -> Any:
    return np.int32(red * np.float32(0.2989) + green * np.float32(0.587) + blue * np.float32(0.114))


@borrowing
def _mean(pixels: Array, channels: int) -> Any:
    total = np.int64(0)
    if channels == 1:
        for x in range(len(pixels)):
            total += np.int64(pixels[x])
    else:
        for x in range(len(pixels) // 3):
            red, green, blue = _rgb(pixels, x)
            total += _grey(red, green, blue)
    return np.float32(total * channels / len(pixels))


@borrowing
def _scale(pixels: Array, factor: Any, offset: Any) -> None:
    for i in range(len(pixels)):
        pixels[i] = _level(np.float32(pixels[i]) * factor + offset)


@borrowing
def _saturate(pixels: Array, factor: Any, rest: Any) -> None:
    for x in range(len(pixels) // 3):
        red, green, blue = _rgb(pixels, x)
        grey = np.float32(_grey(red, green, blue)) * rest
        _put(pixels, x, _level(red * factor + grey), _level(green * factor + grey), _level(blue * factor + grey))


@borrowing
def _turn_hue(pixels: Array, sixths: Any) -> None:
    """The hue is counted in units of the pixel's chroma, six to the circle, which saves dividing by it."""
    stretch = np.float32(255.999 / 255)
    for x in range(len(pixels) // 3):
        red, green, blue = _rgb(pixels, x)
        high, low = (red, green) if red > green else (green, red)
        high, low = high if high > blue else blue, low if low < blue else blue
        one = high - low
        two = one + one
        four = two + two
        circle = two + four
        hue = two + blue - red if green == high else four + red - green
        hue = (green - blue if red == high else hue) + sixths * one
        hue = hue + circle if hue < ZERO else hue
        hue = hue - circle if hue > circle else hue
        red = (low + _within(abs(hue - two - one) - one, one)) * stretch
        green = (low + _within(two - abs(hue - two), one)) * stretch
        blue = (low + _within(two - abs(hue - four), one)) * stretch
        _put(pixels, x, np.int32(red), np.int32(green), np.int32(blue))


@borrowing
def _solarize(pixels: Array, threshold: Any) -> None:
    for i in range(len(pixels)):
        pixels[i] = pixels[i] ^ (255 if pixels[i] >= threshold else 0)


@borrowing
def _mask(pixels: Array, bits: Any) -> None:
    for i in range(len(pixels)):
        pixels[i] &= bits


@borrowing
def _spread(pixels: Array, channels: int, evenly: bool, levels: Array) -> None:
    """Spread each channel over all the levels. `levels` holds the counts first, and then each level's new value."""
    for i in range(3 * 256):
        levels[i] = 0
    count = len(pixels) // channels
    if channels == 1:
        for x in range(count):
            levels[pixels[x]] += 1
    else:
        for x in range(count):
            for channel in range(3):
                levels[np.uint64(256 * channel + pixels[np.uint64(3 * x + channel)])] += 1
    for channel in range(channels):
        _new_levels(levels[256 * channel :], count, evenly)
    if channels == 1:
        for x in range(count):
            pixels[x] = levels[pixels[x]]
    else:
        for x in range(count):
            for channel in range(3):
                at = np.uint64(3 * x + channel)
                pixels[at] = levels[np.uint64(256 * channel + pixels[at])]


@borrowing
def _new_levels(levels: Array, count: int, evenly: bool) -> None:
    low, high = 0, 255
    while not levels[low]:
        low += 1
    while not levels[high]:
        high -= 1
    step, width = (count - levels[high]) // 255, np.float32(high - low) * np.float32(1 / 255)
    below = step // 2
    for level in range(256):
        here = levels[level]
        if evenly:
            levels[level] = min(below // step, 255) if step else level
        else:
            levels[level] = _level(np.float32(level - low) / width) if high > low else level
        below += here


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
            _write_line(total, rounded, target[y * size :])


@borrowing
def _mirrored(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * size - 2 - index
    return index if size > 1 else 0


@borrowing
def _weigh(values: Array, weight: Any, out: Array) -> None:
    for i in range(len(out)):
        out[i] = weight * out.dtype.type(values[i])


@borrowing
def _add_pair(one: Array, other: Array, weight: Any, out: Array) -> None:
    for i in range(len(out)):
        out[i] += weight * out.dtype.type(one[i] + other[i])


@borrowing
def _write_line(line: Array, rounded: bool, out: Array) -> None:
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
