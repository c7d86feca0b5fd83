"""The part of a plan that moves pixels: crops, pads, flips, resizes and warps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from feedline.columns.memory import Array
from feedline.image.affine import IDENTITY
from feedline.image.draft import Draft
from feedline.image.pixels import MAX_PIXELS
from feedline.image.resampling import Resizing, Warping
from feedline.image.stage import Stage, table_of

MARGINS = ("edge", "reflect", "symmetric")


@dataclass(frozen=True, eq=False)
class Move:
    """A change of geometry, for masks and boxes to follow, with each image's size `before` and `after` it."""

    kind: str  # "window", "flip", "resize", "warp" or one of MARGINS
    before: Array
    after: Array
    how: Array  # each image's offset, axes or matrix; for a resize, its size


class Moves(Draft):
    sides: Mapping[str, Array] = {}  # the columns that sizes name
    followed = False  # by masks or boxes
    moves: tuple[Move, ...] = ()  # unlike the Frame, they keep each edge at which the image was cut

    def sizes(self, size: Sequence[int | str]) -> Array:
        """Each image's height and width, given as numbers or as the names of columns."""
        sizes = np.empty(self.size.shape, np.int64)
        for axis, each in enumerate(size):
            sizes[:, axis] = self.sides[each] if isinstance(each, str) else each
        return sizes

    def window(self, offset: ArrayLike, size: ArrayLike, fill: tuple[float, ...] = (0,)) -> None:
        """Crop to `size` from `offset`, padding with `fill` where that leaves the image."""
        offset, size = self._for_each_image(offset, 0), self._checked(size)
        value = self._fill(fill)
        self._note("window", size, offset)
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
            self._note(mode, size, -before)
            self._settle()
            shapes, table = table_of(size, self._frame.source[:, 2]), table_of(self._frame.source, size, before)
            self._add(Stage(shapes, self._dtype, extend, table, (MARGINS.index(mode),)))

    def flip(self, chosen: Array, axis: int = 1) -> None:
        """Mirror these images, or with axis 0 turn them upside down."""
        axes = np.zeros(self.size.shape, bool)
        axes[:, axis] = chosen & self.chosen
        self._note("flip", self.size, axes)
        self._frame.flip(axes)

    def resize(self, size: ArrayLike, method: str, antialias: bool) -> None:
        size = self._checked(size)
        self._note("resize", size, size)
        self._leave_crops()
        self._add(Resizing.of(self._frame, size, method, antialias))

    def warp(self, matrices: Array, method: str, fill: tuple[float, ...] | None, size: ArrayLike | None = None) -> None:
        """Move each image's points by its matrix (see `affine`), and sample them by "nearest" or "bilinear".

        An image whose matrix is the identity costs a copy. As in torchvision, no `fill` is 0 with a lighter border.
        """
        size = self.size if size is None else self._checked(size)
        value = self._fill(fill or (0,))
        matrices = np.where(self.chosen[:, None, None], matrices, IDENTITY)
        if (matrices != IDENTITY).any() or (size != self.size).any():
            self._note("warp", size, matrices)
            self._leave_crops()
            self._add(Warping.of(self._frame, matrices, size, method, value, fill is not None))

    def repeat(self, move: Move, fill: tuple[float, ...]) -> None:
        """Make a move that another plan has made, mixing no values: each pixel is the one nearest to its centre."""
        if move.kind == "window":
            self.window(move.how, move.after, fill)
        elif move.kind == "flip":
            for axis in 0, 1:
                self.flip(move.how[:, axis], axis)
        elif move.kind == "resize":
            self.resize(move.after, "nearest-exact", False)
        elif move.kind == "warp":
            self.warp(move.how, "nearest", fill, move.after)
        else:
            self.pad(-move.how, move.after - move.before + move.how, fill, move.kind)

    def _note(self, kind: str, size: Array, how: Array) -> None:
        self.moves = (*self.moves, Move(kind, self.size, size, how))

    def _leave_crops(self) -> None:
        """Do all that the Frame holds, unless it is only crops, which a resampling does on its way."""
        if not self._frame.only_crops:
            self._add(self._frame.placed())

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
