"""The crops, pads and flips that are still to be done, so that one pass does them all."""

from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.image.stage import Stage, table_of

METHODS = ("nearest", "nearest-exact", "bilinear", "bicubic")  # in the order of the kernel's numbers


class Frame:
    """Crops, pads, flips and a normalisation that are still to be done, to images of the shapes `source`.

    Output pixel (y, x) is source pixel `corner + (y, step * x)` from `low` up to `high`, and `fill` elsewhere.
    """

    def __init__(self, source: Array, dtype: np.dtype[Any]) -> None:
        self.source = source
        self.size = source[:, :2]
        self.corner = self.low = np.zeros(self.size.shape, np.int64)
        self.high = self.size
        self.step = np.ones(len(source), np.int64)
        self.fill: Array = np.zeros(1, dtype)
        self.scaling: Array | None = None

    @property
    def shapes(self) -> Array:
        return table_of(self.size, self.source[:, 2])

    @property
    def padded(self) -> bool:
        return bool(self.low.any() or (self.high != self.size).any())

    @property
    def only_crops(self) -> bool:
        return self.scaling is None and not self.padded and bool((self.step == 1).all())

    def needed(self) -> Array:
        """The top, left, bottom and right of the source's pixels that reach the output."""
        first = self.corner + self.low
        first[:, 1] = np.where(self.step == 1, first[:, 1], self.corner[:, 1] - self.high[:, 1] + 1)
        return table_of(first, first + self.high - self.low).clip(0, self.source[:, [0, 1, 0, 1]])

    def window(self, offset: Array, size: Array) -> None:
        """Keep `size` pixels from `offset` on. What lies outside the image is padding."""
        self.corner = self.corner + table_of(offset[:, 0], self.step * offset[:, 1])
        self.low, self.high = (np.minimum(np.maximum(edge - offset, 0), size) for edge in (self.low, self.high))
        self.size = size

    def flip(self, chosen: Array) -> None:
        width = self.size[:, 1]
        corner, low, high = self.corner.copy(), self.low.copy(), self.high.copy()
        corner[:, 1] += chosen * self.step * (width - 1)
        low[:, 1] = np.where(chosen, width - self.high[:, 1], self.low[:, 1])
        high[:, 1] = np.where(chosen, width - self.low[:, 1], self.high[:, 1])
        self.corner, self.low, self.high, self.step = corner, low, high, np.where(chosen, -self.step, self.step)

    def normalize(self, scaling: Array) -> None:
        self.scaling = scaling
        self.fill = (self.fill.astype(np.float32) - scaling[0]) / scaling[1]

    def placed(self, planar: bool = False) -> Stage:
        from feedline.kernels.image.pixels import place

        bounds = self.low[:, 0], self.high[:, 0], self.low[:, 1], self.high[:, 1]
        table = table_of(self.source[:, 1:], self.size, self.corner, self.step, *bounds)
        return Stage(self.shapes, self.fill.dtype, place, table, (self.fill, self.scaling, planar))

    def resized(self, size: Array, method: str, antialias: bool) -> Stage:
        """The stage that crops and resizes. It needs `only_crops`."""
        from feedline.kernels.image.resize import resize

        dtype = self.fill.dtype
        exact = np.promote_types(dtype, np.float32)
        limits = np.zeros(0, exact)
        if dtype.kind != "f":  # the greatest 64-bit integers round up, and out of range, as floats
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            limits = np.array([least, most - (most >> 53)], exact)
        table = table_of(self.source[:, 1:], self.corner, self.size, size)
        shapes = table_of(size, self.source[:, 2])
        return Stage(shapes, dtype, resize, table, (METHODS.index(method), antialias, limits))
