"""The part of a plan that moves pixels: crops, pads, flips and resizes."""

import numpy as np
from numpy.typing import ArrayLike

from feedline.columns.memory import Array
from feedline.image.draft import Draft
from feedline.image.pixels import MAX_PIXELS
from feedline.image.stage import Stage, table_of

MARGINS = ("edge", "reflect", "symmetric")


class Moves(Draft):
    def window(self, offset: ArrayLike, size: ArrayLike, fill: tuple[float, ...] = (0,)) -> None:
        """Crop to `size` from `offset`, padding with `fill` where that leaves the image."""
        offset, size = self._for_each_image(offset, 0), self._checked(size)
        value = self._fill(fill)
        if ((offset < 0) | (offset + size > self.size)).any():
            if self._frame.padded and not np.array_equal(value, self._frame.fill):
                self._add(self._frame.placed())
            self._frame.fill = value
        self._frame.window(offset, size)

    def pad(self, before: ArrayLike, after: ArrayLike, fill: tuple[float, ...], mode: str) -> None:
        from feedline.kernels.image.pixels import extend

        before = self._for_each_image(before, 0)
        size = self._checked(before + self.size + self._for_each_image(after, 0))
        if mode == "constant":
            self.window(-before, size, fill)
        elif (size != self.size).any():
            self._settle()
            shapes, table = table_of(size, self._frame.source[:, 2]), table_of(self._frame.source, size, before)
            self._add(Stage(shapes, self._dtype, extend, table, (MARGINS.index(mode),)))

    def flip(self, chosen: Array) -> None:
        self._frame.flip(chosen & self.chosen)

    def resize(self, size: ArrayLike, method: str, antialias: bool) -> None:
        size = self._checked(size)
        if not self._frame.only_crops:
            self._add(self._frame.placed())
        self._add(self._frame.resized(size, method, antialias))

    def _for_each_image(self, pair: ArrayLike, otherwise: ArrayLike) -> Array:
        """`pair` for the chosen rows, and for the others `otherwise`, which must leave them as they are."""
        each = np.empty(self.size.shape, np.int64)
        each[:] = pair
        np.copyto(each, otherwise, where=~self.chosen[:, None])
        return each

    def _checked(self, size: ArrayLike) -> Array:
        """Refuse sizes over the limit, as resizing a thin strip by its shorter side can give."""
        sizes = self._for_each_image(size, self.size)
        problem = f"the next step would make it larger than the limit of {MAX_PIXELS:,} pixels. Choose a smaller size"
        self.require(sizes.prod(axis=1, dtype=np.float64) <= MAX_PIXELS, problem)
        return sizes
