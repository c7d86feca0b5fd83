"""Changing colours, blurring and sharpening. Images lie end to end in flat arrays, each as height x width x channels.

Each change of colour rounds as torchvision's does. A later threshold would turn a level's difference into a hundred.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.image.lanes import (
    FLOAT32,
    INT8,
    INT32,
    Lanes,
    Memory,
    Total,
    emitted,
    loop,
    pieces,
    stretches,
    zipped,
)
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

NOTHING, BRIGHTNESS, CONTRAST, SATURATION, HUE, SOLARIZE, POSTERIZE, AUTOCONTRAST, EQUALIZE = range(9)
ZERO, WHITE = np.float32(0), np.float32(255)
LANES = 64  # pixels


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
                towards = _mean(pixels, channels, levels) if change == CONTRAST else ZERO
                _scale(pixels, np.float32(amount), towards * np.float32(1 - amount))
            elif change == SATURATION and channels == 3:
                _saturate(pixels, len(pixels) // 3, np.float32(amount), np.float32(1 - amount))
            elif change == HUE and channels == 3:
                _turn_hue(pixels, len(pixels) // 3, np.float32(6 * (amount - np.floor(amount))))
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


def _rgb(pixels: Memory, x: Lanes, lanes: int) -> list[Lanes]:
    levels = pixels.load(x * 3, 3 * lanes)
    return [levels.mixed(levels, range(channel, 3 * lanes, 3)).to(FLOAT32, signed=False) for channel in range(3)]


def _levels(values: Lanes) -> Lanes:
    return values.at_least(0).at_most(255).to(INT32).as_bytes()


def _grey(red: Lanes, green: Lanes, blue: Lanes) -> Lanes:
    return (red * 0.2989 + green * 0.587 + blue * 0.114).to(INT32)


@borrowing
def _mean(pixels: Array, channels: int, sums: Array) -> Any:
    total = np.int64(0)
    if channels == 1:
        for x in range(len(pixels)):
            total += np.int64(pixels[x])
    else:
        for x in range(0, len(pixels) // 3, 1 << 20):  # so that no sum overflows
            _add_greys(pixels[3 * x :], min(len(pixels) // 3 - x, 1 << 20), sums)
            for lane in range(LANES + 1):
                total += sums[lane]
    return np.float32(total * channels / len(pixels))


@emitted
def _add_greys(pixels: Memory, count: Lanes, sums: Memory) -> None:
    """Into LANES + 1 sums."""
    totals = {lanes: Total((sums[0] * 0).spread(lanes)) for lanes in (LANES, 1)}
    for x, lanes in pieces(count, LANES):
        totals[lanes].add(_grey(*_rgb(pixels, x, lanes)))
    sums.store(0, totals[LANES].value)
    sums.store(LANES, totals[1].value)


@emitted
def _scale(pixels: Memory, factor: Lanes, offset: Lanes) -> None:
    for at, lanes in pieces(pixels.size, LANES):
        pixels.store(at, _levels(pixels.load(at, lanes, FLOAT32) * factor + offset))


@emitted
def _saturate(pixels: Memory, count: Lanes, factor: Lanes, rest: Lanes) -> None:
    for x, lanes in pieces(count, LANES):
        colours = _rgb(pixels, x, lanes)
        grey = _grey(*colours).to(FLOAT32) * rest
        pixels.store(x * 3, zipped(*(_levels(colour * factor + grey) for colour in colours)))


@emitted
def _turn_hue(pixels: Memory, count: Lanes, sixths: Lanes) -> None:
    """The hue is counted in units of the pixel's chroma, six to the circle, which saves dividing by it."""
    for x, lanes in pieces(count, LANES):
        red, green, blue = _rgb(pixels, x, lanes)
        high, low = red.at_least(green).at_least(blue), red.at_most(green).at_most(blue)
        one = high - low
        two = one + one
        four = two + two
        circle = two + four
        hue = (two + blue - red).where(green.compared("==", high), four + red - green)
        hue = (green - blue).where(red.compared("==", high), hue) + one * sixths
        hue = (hue + circle).where(hue.compared("<", 0), hue)
        hue = (hue - circle).where(hue.compared(">", circle), hue)
        rises = abs(hue - two - one) - one, two - abs(hue - two), two - abs(hue - four)
        colours = ((low + rise.at_least(0).at_most(one)) * (255.999 / 255) for rise in rises)
        pixels.store(x * 3, zipped(*(colour.to(INT32).to(INT8) for colour in colours)))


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
def blur(source: Array, starts: Array, table: Array, room: Array, out: Array, places: Array) -> None:
    """Filter down the columns and then along the rows, with the image mirrored beyond its edges.

    A row of `table` holds the image's shape, the reach of the filter along y and x, and its weights along each, from
    the middle outwards. `room` is for a row with its margins, and has the type to compute in.
    """
    taps = (table.shape[1] - 5) // 2
    weights, pairs = np.empty((2, taps), room.dtype), np.empty((2, 2 * taps), np.int64)
    for image in range(len(table)):
        _blur(source[starts[image] :], table[image], weights, pairs, room, out[places[image] :])


@borrowing
def _blur(pixels: Array, row: Array, weights: Array, pairs: Array, room: Array, out: Array) -> None:
    height, width, channels, tall, wide = int(row[0]), int(row[1]), int(row[2]), int(row[3]), int(row[4])
    size, margin, taps = width * channels, wide * channels, weights.shape[1]
    if not tall and not wide:
        _copy(pixels, out[: height * size])
        return
    down, along, line = pairs[0], pairs[1], room[margin:][:size]
    for tap in range(taps):
        weights[0, tap], weights[1, tap] = row[5 + tap], row[5 + taps + tap]
        along[2 * tap], along[2 * tap + 1] = margin - tap * channels, margin + tap * channels
    for y in range(height):
        for tap in range(tall + 1):
            down[2 * tap], down[2 * tap + 1] = _mirrored(y - tap, height) * size, _mirrored(y + tap, height) * size
        _filter(pixels, down, weights[0, : tall + 1], line)
        for tap in range(1, wide + 1):
            for x in (-tap, width - 1 + tap):
                inside = _mirrored(x, width) * channels
                for channel in range(channels):
                    room[margin + x * channels + channel] = line[inside + channel]
        _filter(room, along, weights[1, : wide + 1], out[y * size :][:size])


@borrowing
def _mirrored(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * size - 2 - index
    return index if size > 1 else 0


@emitted
def _filter(values: Memory, pairs: Memory, weights: Memory, out: Memory) -> None:
    """A weighted sum of runs of `values`. `pairs` has where the two for each weight begin; the first has only one."""
    kind = INT32 if not values.is_float and values.kind.width <= 16 else weights.kind
    for at, lanes in stretches(out.size, 64, 8):
        total = Total(values.load(at + pairs[0], lanes, weights.kind) * weights[0])
        for tap in loop(1, weights.size):
            one, other = (values.load(at + pairs[tap * 2 + side], lanes, kind) for side in range(2))
            total.add((one + other).to(weights.kind) * weights[tap])
        out.store(at, total.value)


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
