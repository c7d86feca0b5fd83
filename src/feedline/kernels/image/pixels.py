"""Moving pixels without mixing them. Images lie end to end in flat arrays, each as height x width x channels.

These kernels trust their tables, which `feedline.image.plan` makes from the true sizes of the images.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import SPAN, finish_stores, pointer, prefetch, store_past_cache
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

EDGE, REFLECT, SYMMETRIC = range(3)
UNCACHED_BYTES = 1 << 23  # a larger output is written past the CPU cache, which it would leave anyway


@kernel
def place(
    source: Array, starts: Array, table: Array, fill: Array, scaling: Any, planar: bool, out: Array, places: Array
) -> None:
    """Crop, pad, flip, cast and normalise each image in one pass, writing channels first if `planar`.

    A row of `table` holds the source's width and channels; the output's height and width; the source pixel that
    belongs at the output's corner, and the step along x (1 or -1); and the bounds of the part that is no padding.
    `scaling` is None, or a row of means above a row of deviations. They and `fill` repeat across the channels.
    """
    uncached = out.nbytes >= UNCACHED_BYTES
    for image in range(len(table)):
        source_width, channels, height, width, top, left, step, y_from, y_to, x_from, x_to = table[image]
        depth = 1 if planar else channels  # the channels of a plane
        size, before, after = width * depth, x_from * depth, x_to * depth
        first = left + x_from if step == 1 else left - (x_to - 1)
        corner = starts[image] + (top * source_width + first) * channels
        spare = np.empty((2, after - before), source.dtype)
        unscaled = np.zeros(size, np.float32), np.ones(size, np.float32)
        for plane in range(channels // depth):
            padding = _repeated(fill, plane, depth, size)
            mean = deviation = unscaled[0]
            if scaling is not None:
                mean, deviation = _repeated(scaling[0], plane, depth, size), _repeated(scaling[1], plane, depth, size)
            scales = unscaled, (mean, deviation)
            rows = corner + plane, source_width * channels, channels, depth, step
            bounds = y_from, y_to, before, after
            target = out[places[image] + plane * height * size :][: height * size].reshape(height, size)
            _place_plane(source, rows, bounds, spare, padding, scaling, scales, uncached, target)
    finish_stores()


@borrowing
def _place_plane(
    source: Array,
    rows: Any,
    bounds: Any,
    spare: Array,
    padding: Array,
    scaling: Any,
    scales: Any,
    uncached: bool,
    out: Array,
) -> None:
    """`scales` has two pairs of means and deviations: zeros and ones for the padding, and the real ones for pixels."""
    corner, stride, channels, depth, step = rows
    y_from, y_to, before, after = bounds
    for y in range(len(out)):
        done = 0
        if y_from <= y < y_to and before < after:
            done, pixels = after, source[corner + y * stride :]
            for ahead in range(0, (after - before) // depth * channels, SPAN // source.itemsize):
                prefetch(pixels, 2 * stride + ahead)
            if depth < channels:
                _pick(pixels, channels, spare[0])
                pixels = spare[0]
            if step == -1:
                _mirror(pixels, depth, spare[1])
                pixels = spare[1]
            _write(padding, scaling, scales[0], uncached, out[y, :before])
            _write(pixels, scaling, scales[1], uncached, out[y, before:after])
        _write(padding, scaling, scales[0], uncached, out[y, done:])


@borrowing
def _write(values: Array, scaling: Any, scales: Any, uncached: bool, out: Array) -> None:
    """Copy, and normalise unless `scaling` is None. numba sees that from its type, and compiles only one branch."""
    if scaling is None:
        for i in range(len(out)):
            out[i] = values[i]
        return
    mean, deviation = scales
    if not uncached:
        for i in range(len(out)):
            out[i] = (np.float32(values[i]) - mean[i]) / deviation[i]
        return
    at = 0
    while at < len(out) and (out.ctypes.data + 4 * at) % 16:
        at = _stream(values, mean, deviation, out, at, 1)
    while at + 16 <= len(out):
        at = _stream(values, mean, deviation, out, at, 16)
    while at + 4 <= len(out):
        at = _stream(values, mean, deviation, out, at, 4)
    while at < len(out):
        at = _stream(values, mean, deviation, out, at, 1)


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
def _repeated(values: Array, first: int, count: int, size: int) -> Array:
    """The values of `count` channels from `first`, over and over. One value stands for all channels."""
    out = np.empty(size, values.dtype)
    for channel in range(count):
        out[channel::count] = values[(first + channel) % len(values)]
    return out


# Below, a literal channel count lets the compiler vectorise, and unsigned indices need no check for being negative.


@borrowing
def _pick(pixels: Array, channels: int, out: Array) -> None:
    """Copy the first channel of each pixel."""
    if channels == 3:
        for x in range(len(out)):
            out[x] = pixels[np.uint64(3 * x)]
    else:
        for x in range(len(out)):
            out[x] = pixels[np.uint64(channels * x)]


@borrowing
def _mirror(pixels: Array, channels: int, out: Array) -> None:
    width = len(out) // channels
    if channels == 1:
        for x in range(width):
            out[x] = pixels[np.uint64(width - 1 - x)]
    elif channels == 3:
        for x in range(width):
            for channel in range(3):
                out[np.uint64(3 * x + channel)] = pixels[np.uint64(3 * (width - 1 - x) + channel)]
    else:
        for channel in range(channels):
            for x in range(width):
                out[np.uint64(channels * x + channel)] = pixels[np.uint64(channels * (width - 1 - x) + channel)]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _stream(typing: Any, values: Any, mean: Any, deviation: Any, out: Any, at: Any, lanes: Any) -> Any:
    """Normalise `lanes` values from `at`, store them past the cache, and return where the next begin.

    Several lanes must begin at a multiple of 16 bytes in `out`.
    """
    count = lanes.literal_value
    floats = ir.VectorType(ir.FloatType(), count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def lanes_of(number: int, element: Any) -> Any:
            kind, vector = signature.args[number], ir.VectorType(element, count)
            return pointer(context, builder, kind, arguments[number], arguments[4], vector)

        pixels = builder.load(lanes_of(0, context.get_value_type(values.dtype)), align=1)
        if isinstance(values.dtype, types.Integer):
            pixels = (builder.sitofp if values.dtype.signed else builder.uitofp)(pixels, floats)
        else:
            pixels = builder.fptrunc(pixels, floats)
        means, deviations = (builder.load(lanes_of(number, ir.FloatType()), align=4) for number in (1, 2))
        # Stored as integers, since x86 has no instruction that stores a single float past the cache.
        bits = builder.bitcast(
            builder.fdiv(builder.fsub(pixels, means), deviations), ir.VectorType(ir.IntType(32), count)
        )
        store_past_cache(builder, bits, lanes_of(3, ir.IntType(32)), min(16, 4 * count))
        return builder.add(arguments[4], arguments[4].type(count))

    return types.int64(values, mean, deviation, out, types.int64, lanes), generate
