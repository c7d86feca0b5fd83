"""The crops, pads and flips that are still to be done, so that one pass does them all."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.columns.memory import Array
from feedline.image.stage import Stage, table_of


class Frame:
    """Crops, pads, flips and a normalisation that are still to be done, to images of the shapes `source`.

    Output pixel (y, x) is source pixel `corner + step * (y, x)` from `low` up to `high`, and `fill` elsewhere.
    Its arrays are replaced and never changed, so a shallow copy is a Frame of its own.
    """

    def __init__(self, source: Array, dtype: np.dtype[Any]) -> None:
        self.source = source
        self.size = source[:, :2]
        self.corner = self.low = np.zeros(self.size.shape, np.int64)
        self.high = self.size
        self.step = np.ones(self.size.shape, np.int64)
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

    @property
    def idle(self) -> bool:
        return self.only_crops and bool((self.size == self.source[:, :2]).all())

    def needed(self) -> Array:
        """The top, left, bottom and right of the source's pixels that reach the output."""
        first = np.where(self.step == 1, self.corner + self.low, self.corner - self.high + 1)
        return table_of(first, first + self.high - self.low).clip(0, self.source[:, [0, 1, 0, 1]])

    def window(self, offset: Array, size: Array) -> None:
        """Keep `size` pixels from `offset` on. What lies outside the image is padding."""
        self.corner = self.corner + self.step * offset
        self.low, self.high = (np.minimum(np.maximum(edge - offset, 0), size) for edge in (self.low, self.high))
        self.size = size

    def flip(self, axes: Array) -> None:
        """`axes` says of each image whether to turn it upside down, and whether to mirror it."""
        self.corner = self.corner + axes * self.step * (self.size - 1)
        self.low, self.high = (
            np.where(axes, self.size - self.high, self.low),
            np.where(axes, self.size - self.low, self.high),
        )
        self.step = np.where(axes, -self.step, self.step)

    def normalize(self, scaling: Array) -> None:
        self.scaling = scaling
        self.fill = (self.fill.astype(np.float32) - scaling[0]) / scaling[1]

    def placed(self, planar: bool = False) -> "Placing":
        from feedline.kernels.image.pixels import place

        return Placing(self.shapes, self.fill.dtype, place, self.table(), (self.fill, self.scaling, planar), copy(self))

    def table(self) -> Array:
        """For the kernel `place`, which reads rows from the bottom up if the source's width and top are negative."""
        down, across = self.step.T
        corner = down * self.corner[:, 0], self.corner[:, 1]
        bounds = self.low[:, 0], self.high[:, 0], self.low[:, 1], self.high[:, 1]
        return table_of(down * self.source[:, 1], self.source[:, 2], self.size, *corner, across, *bounds)


@dataclass(frozen=True, eq=False)
class Placing(Stage):
    """The stage that does what a Frame holds. For its methods, see `resampling.fused`."""

    frame: Frame

    def needed(self) -> Array:
        return self.frame.needed()

    def cropped(self, offset: Array, size: Array) -> Self:
        frame = copy(self.frame)
        frame.window(offset, size)
        return self._of(frame)

    def reading(self, offset: Array, size: Array) -> Self:
        frame = copy(self.frame)
        frame.source, frame.corner = table_of(size, frame.source[:, 2]), frame.corner - offset
        return self._of(frame)

    def unflipped(self) -> Self:
        """For a source that has had this stage's flips already."""
        frame = copy(self.frame)
        frame.corner = np.where(frame.step == 1, frame.corner, frame.source[:, :2] - 1 - frame.corner)
        frame.step = abs(frame.step)
        return self._of(frame)

    def _of(self, frame: Frame) -> Self:
        return replace(self, shapes=frame.shapes, table=frame.table(), frame=frame)
