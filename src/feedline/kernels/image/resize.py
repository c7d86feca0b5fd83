"""Resizing images with the weights that PyTorch's `interpolate` uses: down the columns first, then along the rows."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import SPAN, prefetch
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

NEAREST, NEAREST_EXACT, BILINEAR, BICUBIC = range(4)
LANES = 4  # channels that are blended at once
LINES = 4  # rows that are blended at once, to share the loop and the weights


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
        wide = np.zeros((LINES, used * channels + LANES), limits.dtype)
        narrow = np.empty((LINES, width * channels + LANES), limits.dtype)
        window = source[starts[image] + ((row[2] + top) * row[0] + row[3] + left) * channels :]
        _resample(window, row[0] * channels, channels, y_taps, x_taps, wide, narrow, limits, out[places[image] :])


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
    window: Array,
    stride: int,
    channels: int,
    y_taps: Any,
    x_taps: Any,
    wide: Array,
    narrow: Array,
    limits: Array,
    out: Array,
) -> None:
    first, count, weights = y_taps
    before, after = wide.shape[1] - LANES, narrow.shape[1] - LANES
    for block in range(0, len(first), LINES):
        lines = min(LINES, len(first) - block)
        for y in range(block, block + lines):
            ahead = min(y + LINES, len(first) - 1)
            for row in range(max(first[ahead], first[ahead - 1] + count[ahead - 1]), first[ahead] + count[ahead]):
                for at in range(0, before, SPAN // window.itemsize):
                    prefetch(window, row * stride + at)
            _down(window[first[y] * stride :], stride, weights[y, : count[y]], wide[y - block, :before])
        _along(wide, channels, x_taps, narrow)
        for line in range(lines):
            _store(narrow[line], limits, out[(block + line) * after :][:after])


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


@borrowing
def _down(rows: Array, stride: int, weights: Array, out: Array) -> None:
    """The weighted sum of rows, two at a time."""
    number = out.dtype.type
    done = 2 - len(weights) % 2
    if done == 1:
        weight = weights[0]
        for i in range(len(out)):
            out[i] = weight * number(rows[i])
    else:
        two, first, second = rows[stride:], weights[0], weights[1]
        for i in range(len(out)):
            out[i] = first * number(rows[i]) + second * number(two[i])
    for tap in range(done, len(weights), 2):
        one, two, first, second = rows[tap * stride :], rows[(tap + 1) * stride :], weights[tap], weights[tap + 1]
        for i in range(len(out)):
            out[i] += first * number(one[i]) + second * number(two[i])


@borrowing
def _along(wide: Array, channels: int, x_taps: Any, narrow: Array) -> None:
    """Resize along rows. `_blend` writes LANES values; the extra ones land in a pixel written later, or the margin."""
    first, count, weights = x_taps
    taps = weights.shape[1]
    if channels <= LANES:
        for x in range(len(first)):
            if count[x] == 2:  # the usual count, which as a literal needs no loop
                _blend(wide, first[x] * channels, channels, weights, x * taps, 2, narrow, x * channels)
            else:
                _blend(wide, first[x] * channels, channels, weights, x * taps, count[x], narrow, x * channels)
        return
    for x in range(len(first)):
        for lane in range(0, channels, LANES):
            _blend(wide, first[x] * channels + lane, channels, weights, x * taps, count[x], narrow, x * channels + lane)


@borrowing
def _store(line: Array, limits: Array, out: Array) -> None:
    if not len(limits):
        for i in range(len(out)):
            out[i] = line[i]
        return
    least, most = limits
    for i in range(len(out)):
        value = line[i] if line[i] > least else least
        out[i] = np.rint(value if value < most else most)


def _typed_blend(
    typing: Any, wide: Any, start: Any, step: Any, weights: Any, weight: Any, count: Any, narrow: Any, place: Any
) -> Any:
    """`narrow[:, place:][:, :LANES] = sum(wide[:, start + t * step:][:, :LANES] * weights.flat[weight + t])`.

    `t` runs over `range(count)`. It is written in LLVM's portable vectors, since numba vectorises only long loops.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, weights, narrow = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 3, 6))
        _, start, step, _, weight, count, _, place = values
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), LANES)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def lanes(array: Any, line: int, at: Any) -> Any:
            row = builder.mul(builder.extract_value(array.shape, 1), at.type(line))
            return builder.bitcast(builder.gep(array.data, [builder.add(row, at)]), vector.as_pointer())

        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(LINES)]
        with cgutils.for_range(builder, count) as loop:
            single = builder.load(builder.gep(weights.data, [builder.add(weight, loop.index)]))
            factor = builder.insert_element(ir.Constant(vector, None), single, ir.IntType(32)(0))
            factor = builder.shuffle_vector(factor, factor, lane_zero)
            at = builder.add(start, builder.mul(loop.index, step))
            for line, total in enumerate(sums):
                term = builder.fmul(builder.load(lanes(wide, line, at), align=4), factor)
                builder.store(builder.fadd(builder.load(total), term), total)
        for line, total in enumerate(sums):
            builder.store(builder.load(total), lanes(narrow, line, place), align=4)
        return context.get_dummy_value()

    return types.void(wide, types.intp, types.intp, weights, types.intp, types.intp, narrow, types.intp), generate


_blend = intrinsic(_typed_blend)
