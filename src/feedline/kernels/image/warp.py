"""Affine maps of images, with the values of PyTorch's `grid_sample`. Points in the source are in fixed point."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import pointer
from feedline.kernels.jit import borrowing

Array = NDArray[Any]

BITS = 32  # after the binary point
ONE, HALF = 1 << BITS, 1 << (BITS - 1)
LANES = 4  # channels that are blended at once


@borrowing
def warp(
    source: Array, starts: Array, table: Array, fill: Array, limits: Any, fades: bool, out: Array, places: Array
) -> None:
    """Sample a window of each image. Images lie end to end in flat arrays, each as height x width x channels.

    A row of `table` holds the source's width and channels; the window's top, left, height and width; the output's
    height and width; and three pairs (y, x): the point in the window that the first pixel shows, and how it moves with
    a step down and a step across. `limits` is None for the nearest pixel, and otherwise as for `resize`. With `fades`,
    blended pixels at the border fade into `fill`, which repeats across the channels.
    """
    for image in range(len(table)):
        row = table[image]
        channels, height, width = row[1], row[6], row[7]
        window = starts[image] + (row[2] * row[0] + row[3]) * channels, row[0] * channels, channels, row[4], row[5]
        on_pixels = (((row[8] - HALF) | (row[9] - HALF) | row[10] | row[11] | row[12] | row[13]) & (ONE - 1)) == 0
        for y in range(height):
            path = row[8] + y * row[10], row[9] + y * row[11], row[12], row[13]
            line = out[places[image] + y * width * channels :][: width * channels]
            if limits is not None:  # noqa: SIM102 (numba drops this branch only if it stands alone)
                if not on_pixels:
                    _bilinear(source, window, path, fill, limits, fades, line)
                    continue
            _nearest(source, window, path, fill, line)


@borrowing
def _nearest(source: Array, window: Any, path: Any, fill: Array, out: Array) -> None:
    start, stride, channels, height, width = window
    y, x, dy, dx = path
    count = len(out) // channels
    first, last = _inside(y, dy, height, 0, count)
    first, last = _inside(x, dx, width, first, last)
    _pad(fill, channels, out[: first * channels])
    _pad(fill, channels, out[last * channels :])
    y, x, part = y + first * dy, x + first * dx, out[first * channels : last * channels]
    # Unsigned indices need no check for being negative.
    if dy == 0 and dx == ONE:
        at = start + (y >> BITS) * stride + (x >> BITS) * channels
        for i in range(len(part)):
            part[i] = source[np.uint64(at + i)]
    elif channels == 3:
        for i in range(last - first):
            at = start + (y >> BITS) * stride + (x >> BITS) * 3
            red, green, blue = source[np.uint64(at)], source[np.uint64(at + 1)], source[np.uint64(at + 2)]
            part[np.uint64(3 * i)], part[np.uint64(3 * i + 1)], part[np.uint64(3 * i + 2)] = red, green, blue
            y, x = y + dy, x + dx
    else:
        for channel in range(channels):
            for i in range(last - first):
                at = start + ((y + i * dy) >> BITS) * stride + ((x + i * dx) >> BITS) * channels + channel
                part[np.uint64(i * channels + channel)] = source[np.uint64(at)]


@borrowing
def _inside(point: int, step: int, size: int, first: int, last: int) -> tuple[int, int]:
    """The part of `range(first, last)` for which `point + i * step` lies within `size` pixels."""
    if step < 0:
        point, step = size * ONE - 1 - point, -step
    if step == 0:
        return first, last if 0 <= point < size * ONE else first
    first = min(max(first, -(point // step)), last)
    return first, max(first, min(last, -((point - size * ONE) // step)))


@borrowing
def _pad(fill: Array, channels: int, out: Array) -> None:
    if len(fill) == 1:
        value = fill[0]
        for i in range(len(out)):
            out[i] = value
        return
    for at in range(0, len(out), channels):
        for channel in range(channels):
            out[np.uint64(at + channel)] = fill[channel]


@borrowing
def _bilinear(source: Array, window: Any, path: Any, fill: Array, limits: Array, fades: bool, out: Array) -> None:
    start, stride, channels, height, width = window
    y, x, dy, dx = path[0] - HALF, path[1] - HALF, path[2], path[3]
    number = limits.dtype.type
    count = len(out) // channels
    # From `first` to `last` some of the four neighbours lie inside, and from `low` to `high` all do.
    first, last = _inside(y + ONE, dy, height + 1, 0, count)
    first, last = _inside(x + ONE, dx, width + 1, first, last)
    # `_blend` reads and writes LANES values, so it keeps clear of the ends of rows.
    spare = (LANES - 1) // channels
    low, high = _inside(y, dy, height - 1, first, max(first, min(last, count - spare)))
    low, high = _inside(x, dx, max(width - 1 - spare, 0), low, high)
    if channels > LANES or source.itemsize == 8:
        low = high = first
    for i in range(low, high):
        down, across = y + i * dy, x + i * dx
        at = start + (down >> BITS) * stride + (across >> BITS) * channels
        _blend(source, at, stride, channels, number(_fraction(down)), number(_fraction(across)), out, i * channels)
    _pad(fill, channels, out[: first * channels])
    _pad(fill, channels, out[last * channels :])
    for border in range(last - first - (high - low)):
        i = first + border + (high - low) * (first + border >= low)
        down, across = y + i * dy, x + i * dx
        below, right = number(_fraction(down)), number(_fraction(across))
        for channel in range(channels):
            total, covered, outside = number(0), number(0), False
            for corner in range(4):
                row, column = (down >> BITS) + (corner >> 1), (across >> BITS) + (corner & 1)
                weight = (below if corner >> 1 else number(1) - below) * (right if corner & 1 else number(1) - right)
                if 0 <= row < height and 0 <= column < width:
                    total += weight * number(source[start + row * stride + column * channels + channel])
                    covered += weight
                else:
                    outside = True
            if fades and outside:
                background = number(fill[channel % len(fill)])
                total = (total - background) * covered + background
            out[i * channels + channel] = np.rint(min(max(total, limits[0]), limits[1])) if len(limits) else total


@borrowing
def _fraction(point: int) -> Any:
    return np.float32(np.int32((point & (ONE - 1)) >> 8)) * np.float32(2.0 ** (8 - BITS))


@intrinsic  # type: ignore[untyped-decorator]
def _blend(
    typing: Any, source: Any, at: Any, stride: Any, step: Any, below: Any, right: Any, out: Any, place: Any
) -> Any:
    """Write LANES values at `place`: those at `at`, blended with the ones a `step` across and a `stride` down."""
    whole = isinstance(source.dtype, types.Integer)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixels, at, stride, step, below, right, target, place = values
        stored = ir.VectorType(context.get_value_type(source.dtype), LANES)
        floats = ir.VectorType(below.type, LANES)
        total = None
        for down, vertical in (at, builder.fsub(below.type(1), below)), (builder.add(at, stride), below):
            for index, level in (down, builder.fsub(right.type(1), right)), (builder.add(down, step), right):
                lanes = builder.load(pointer(context, builder, source, pixels, index, stored), align=1)
                if whole:
                    lanes = (builder.sitofp if source.dtype.signed else builder.uitofp)(lanes, floats)
                weight = builder.insert_element(floats(None), builder.fmul(vertical, level), ir.IntType(32)(0))
                weight = builder.shuffle_vector(weight, weight, ir.VectorType(ir.IntType(32), LANES)(None))
                term = builder.fmul(weight, lanes)
                total = term if total is None else builder.fadd(total, term)
        if whole:
            name = f"llvm.rint.v{LANES}{below.type.intrinsic_name}"
            rint = cgutils.get_or_insert_function(builder.module, ir.FunctionType(floats, [floats]), name)
            total = (builder.fptosi if source.dtype.signed else builder.fptoui)(builder.call(rint, [total]), stored)
        builder.store(total, pointer(context, builder, out, target, place, stored), align=1)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, types.intp, below, right, out, types.intp), generate
