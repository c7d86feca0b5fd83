"""The stage that overwrites a rectangle of each image."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from feedline.columns.memory import Array
from feedline.image.frame import Frame
from feedline.image.stage import Stage, table_of


@dataclass(frozen=True, eq=False)
class Erasing(Stage):
    """Copies the images and patches them. At the end of a plan, the last write takes the place of the copy."""

    copying: Stage

    @classmethod
    def of(cls, frame: Frame, patches: Array, fill: Array | None) -> Self:
        """`patches` has each image's top, left, height, width and key. Without `fill` they get noise."""
        from feedline.kernels.image.overlays import NOISE_BITS, erase

        dtype = frame.fill.dtype
        options = _normal_quantiles(1 << NOISE_BITS, dtype) if fill is None else fill, fill is None
        return cls(frame.source, dtype, erase, table_of(frame.source, patches), options, frame.placed())

    def run(self, rows: slice, source: Array, starts: Array, out: Array, places: Array) -> None:
        self.copying.run(rows, source, starts, out, places)
        self.patch(rows, False, out, places)

    def patch(self, rows: slice, planar: bool, out: Array, places: Array) -> None:
        self.kernel(self.table[rows], *self.options, planar, out, places)


@cache
def _normal_quantiles(count: int, dtype: np.dtype[Any]) -> Array:
    """To pick one of these is many times quicker than to compute a normal number."""
    from statistics import NormalDist

    return np.fromiter(map(NormalDist().inv_cdf, ((np.arange(count) + 0.5) / count).tolist()), dtype, count)
