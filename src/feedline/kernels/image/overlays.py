"""Laying something over finished images: a patch, or another image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.jit import kernel

Array = NDArray[Any]

NOISE_BITS = 14


@kernel
def erase(table: Array, values: Array, noisy: bool, planar: bool, out: Array, places: Array) -> None:
    """Overwrite a rectangle of each image, in place. The images have their channels first if `planar`.

    A row of `table` holds the image's shape, the rectangle's top, left, height and width, and a key. `values` has one
    for all channels or one for each; or if `noisy`, `2 ** NOISE_BITS` of them, for a hash of key and place to pick.
    """
    for image in range(len(table)):
        height, width, channels, top, left, tall, wide, key = table[image]
        step, plane = (1, height * width) if planar else (channels, 1)
        for channel in range(channels):
            value = values[channel % len(values)]
            for y in range(top, top + tall):
                row = out[places[image] + channel * plane + (y * width + left) * step :]
                if noisy:
                    first = key + (channel * height + y) * width
                    for x in range(wide):
                        bits = np.uint64(first + x) * np.uint64(0x9E3779B97F4A7C15)
                        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                        row[np.uint64(x * step)] = values[bits >> np.uint64(64 - NOISE_BITS)]
                else:
                    for x in range(wide):
                        row[np.uint64(x * step)] = value


@kernel
def mix_up(images: Array, share: Any, rest: Any, out: Array) -> None:
    """Blend each row with the one before it, and the first with the last."""
    for row in range(len(images)):
        own, other, target = images[row], images[row - 1], out[row]
        for i in range(len(target)):
            target[i] = share * own[i] + rest * other[i]
