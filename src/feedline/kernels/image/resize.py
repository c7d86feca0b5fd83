"""Resizing images with the weights that PyTorch's `interpolate` uses: down the columns first, then along the rows.

Between the two, LINES rows are interleaved value by value, so that one vector holds a pixel of each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.image.lanes import INT8, INT16, Lanes, Memory, Total, emitted, loop, stretches, when, zipped
from feedline.kernels.intrinsics import SPAN, prefetch
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC = range(4)
LINES = 4  # rows that are blended at once
LANES = 4 * LINES  # and so the values, of up to four channels


@kernel
def resize(
    source: Array, starts: Array, table: Array, method: int, antialias: bool, limits: Array, out: Array, places: Array
) -> None:
    """Resize a window of each image. Images lie end to end in flat arrays, each as height x width x channels.

    A row of `table`, which is trusted, holds the source's width and channels, and then pairs (y, x): the window's
    corner and size; the size of the output; that of the whole resized window, of which the output is a part; where in
    it that part starts; the steps from there, 1 or -1; and in eighths of a pixel, the start and size of what is resized
    within the window. `limits` has the type to compute in. For integer pixels it holds their least and greatest value,
    and for floats nothing.
    """
    for image in range(len(table)):
        row = table[image]
        channels, width = row[1], row[7]
        # Where the size stays, as in a row that a RandomApply passes over, a bicubic's weights of 0 would spread a NaN.
        how = BILINEAR if row[16] == 8 * row[8] and row[17] == 8 * row[9] and not len(limits) else method
        top, _, y_taps = _taps(row, 0, how, antialias, limits)
        left, used, x_taps = _taps(row, 1, how, antialias, limits)
        wide = np.zeros((used + x_taps[2].shape[1]) * channels * LINES + LANES, limits.dtype)
        narrow = np.empty(width * channels * LINES + LANES, out.dtype)
        window = source[starts[image] + ((row[2] + top) * row[0] + row[3] + left) * channels :]
        shape = row[0] * channels, used * channels, channels
        _resample(window, shape, y_taps, x_taps, wide, narrow, limits, out[places[image] :])


@kernel
def pick(source: Array, starts: Array, table: Array, method: int, out: Array, places: Array) -> None:
    """`resize`, by the nearest pixel."""
    for image in range(len(table)):
        row = table[image]
        channels, size = row[1], row[7] * row[1]
        columns = np.empty(size, np.uint64)
        for x in range(row[7]):
            for channel in range(channels):
                nearest = _nearest(row[11] + row[13] * x, row[5], row[9], method)
                columns[x * channels + channel] = (row[3] + nearest) * channels + channel
        last = -1
        for y in range(row[6]):
            nearest = row[2] + _nearest(row[10] + row[12] * y, row[4], row[8], method)
            line = out[places[image] + y * size :][:size]
            if nearest == last:
                above = out[places[image] + (y - 1) * size :]
                for i in range(size):
                    line[i] = above[i]
            else:
                pixels, last = source[starts[image] + nearest * row[0] * channels :], nearest
                for i in range(size):
                    line[i] = pixels[columns[i]]


@borrowing
def _nearest(at: int, before: int, after: int, method: int) -> int:
    # In float32, as PyTorch has it, so that both pick the same pixel at a tie.
    point = np.float32(at + 0.5 * (method == NEAREST_EXACT)) * (np.float32(before) / np.float32(after))
    return min(int(point), before - 1)


@borrowing
def _resample(
    window: Array, shape: Any, y_taps: Any, x_taps: Any, wide: Array, narrow: Array, limits: Array, out: Array
) -> None:
    """`shape` counts values: from one row of the window to the next, those of a row that are used, and a pixel's."""
    stride, before, channels = shape
    first, count, weights = y_taps
    last, after, most = len(first) - 1, len(x_taps[0]) * channels, 0
    if len(limits):  # integers can all take one count of taps, but a NaN would spread through a weight of 0
        for taps in x_taps[1]:
            most = max(most, taps)
    for block in range(0, len(first), LINES):
        for line in range(LINES):
            ahead = min(block + line + LINES, last)
            for row in range(max(first[ahead], first[ahead - 1] + count[ahead - 1]), first[ahead] + count[ahead]):
                for at in range(0, before, SPAN // window.itemsize):
                    prefetch(window, row * stride + at)
        _down(window, stride, before, block, first, count, weights, wide)
        _along(wide, channels * LINES, x_taps, most, limits, narrow)
        _store(narrow, after, out[block * after :][: (min(block + LINES, len(first)) - block) * after])


@kernel
def _taps(
    row: Array, axis: int, method: int, antialias: bool, like: Array
) -> tuple[int, int, tuple[Array, Array, Array]]:
    """Where the source positions that are used begin, how many they are, and the taps of the output's positions.

    Those are, for each: the first of the used positions that it draws on, how many, and their weights.
    """
    before, size, after, start, step = row[4 + axis], row[6 + axis], row[8 + axis], row[10 + axis], row[12 + axis]
    inset, scale = row[14 + axis] / 8, row[16 + axis] / 8 / after
    stretch = max(scale, 1.0) if antialias else 1.0
    reach = stretch * (2 if method == BICUBIC else 1)
    first, count = np.empty(size, np.int64), np.empty(size, np.int64)
    weights = np.zeros((size, 2 * int(reach) + 3), like.dtype)
    begin, end = before, 0
    for i in range(size):
        centre = (start + step * i + 0.5) * scale - 0.5 + inset
        low, high = int(np.floor(centre - reach)) + 1, int(np.ceil(centre + reach))
        first[i] = max(low, 0)
        count[i] = min(high, before) - first[i]
        total = 0.0
        for at in range(low, high):
            # Beyond the border, an antialiasing filter is cut off, and a plain one repeats the last pixel.
            if not antialias or 0 <= at < before:
                weight = _filter(abs(at - centre) / stretch, method, -0.5 if antialias else -0.75)
                weights[i, min(max(at, 0), before - 1) - first[i]] += weight
                total += weight
        for tap in range(count[i]):
            weights[i, tap] /= total
        begin, end = min(begin, first[i]), max(end, first[i] + count[i])
    for i in range(size):
        first[i] -= begin
    return begin, end - begin, (first, count, weights)


@kernel
def _filter(x: float, method: int, a: float) -> float:
    if method == BILINEAR:
        return 1 - x
    return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * a


@emitted
def _down(
    window: Memory, stride: Lanes, size: Lanes, top: Lanes, first: Memory, count: Memory, weights: Memory, out: Memory
) -> None:
    """LINES rows of `size` values from `top` on, interleaved. Each is a weighted sum of rows, taken two at a time."""
    ys = [(top + line).at_most(first.size - 1) for line in range(LINES)]
    lines = [(first[y] * stride, count[y], y * weights.width) for y in ys]

    def summed(at: Lanes, taps: Lanes, weight: Lanes, lanes: int) -> Lanes:
        def term(tap: Lanes | int) -> Lanes:
            return window.load(at + stride * tap, lanes, out.kind) * weights[weight + tap]

        total = Total(term(0))
        with when(taps & 1, "==", 0):
            total.add(term(1))
        for tap in loop((taps + 1 & 1) + 1, taps, 2):
            total.add(term(tap) + term(tap + 1))
        return total.value

    for at, lanes in stretches(size, 32, 4):
        out.store(at * LINES, zipped(*(summed(start + at, taps, weight, lanes) for start, taps, weight in lines)))


@borrowing
def _along(wide: Array, step: int, x_taps: Any, most: int, limits: Array, out: Array) -> None:
    """Resize along rows. `_blend` writes LANES values; the extra ones land in a pixel written later, or the margin."""
    first, count, weights = x_taps
    if step == 3 * LINES and most == 2:  # a literal count needs no loop
        _blend(wide, 0, 3 * LINES, first, 2, weights, limits, out)
    elif step == 3 * LINES and most == 3:
        _blend(wide, 0, 3 * LINES, first, 3, weights, limits, out)
    elif step == 3 * LINES and most == 4:
        _blend(wide, 0, 3 * LINES, first, 4, weights, limits, out)
    else:
        for lane in range((step - 1) // LANES * LANES, -1, -LANES):
            _blend(wide, lane, step, first, count, weights, limits, out)


@emitted
def _blend(
    wide: Memory, lane: Lanes, step: Lanes, first: Memory, count: Any, weights: Memory, limits: Memory, out: Memory
) -> None:
    """LANES values of each pixel, from `lane` on. `count` has each pixel's count of taps, or is one for all."""
    for x in loop(0, first.size):
        at, weight = first[x] * step + lane, x * weights.width
        total = Total(wide.load(at, LANES) * weights[weight])
        for tap in loop(1, count[x] if isinstance(count, Memory) else count):
            total.add(wide.load(at + tap * step, LANES) * weights[weight + tap])
        if out.is_float:
            pixels = total.value + 0  # which turns -0.0 into 0.0
        elif out.kind == INT8 and not out.signed:
            pixels = total.value.rounded(INT16, True).as_bytes()
        else:
            pixels = total.value.at_least(limits[0]).at_most(limits[1])
        out.store(x * step + lane, pixels)


@emitted
def _store(narrow: Memory, size: Lanes, out: Memory) -> None:
    """Part interleaved rows of `size` values. Those that `out` has no room for are overwritten by its last."""
    for at, lanes in stretches(size, 16):
        values = narrow.load(at * LINES, lanes * LINES)
        for line in reversed(range(LINES)):
            row = values.mixed(values, range(line, lanes * LINES, LINES))
            out.store((size * line).at_most(out.size - size) + at, row)
