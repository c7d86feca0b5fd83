"""The stages that resize and warp, and the fusing that has them compute only the pixels that later stages keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.columns.memory import Array
from feedline.image.affine import from_corner, inverted
from feedline.image.frame import Frame, Placing
from feedline.image.stage import Stage, table_of

METHODS = ("nearest", "nearest-exact", "bilinear", "bicubic")  # in the order of the kernel's numbers
FAR = 2.0**30  # pixels: outside any image, and within the warp kernel's fixed point

# Both kernels' tables begin with the source's width and channels, and then these pairs (y, x).
CORNER, WINDOW, SIZE = slice(2, 4), slice(4, 6), slice(6, 8)
WHOLE, START, STEP = slice(8, 10), slice(10, 12), slice(12, 14)  # the rest of a resize's
POINT, DOWN, ACROSS = WHOLE, START, STEP  # and of a warp's
# What a resize spans may begin and end inside a pixel: where in the window, and its size, in PARTS of a pixel.
INSET, EXTENT = slice(14, 16), slice(16, 18)
PARTS = 8


@dataclass(frozen=True, eq=False)
class Resampling(Stage):
    """A stage that samples a window of each image. For its methods, see `fused`."""

    def needed(self) -> Array:
        raise NotImplementedError

    def sampled(self, start: Array, step: Array, size: Array) -> Self:
        """Giving only its output's pixels `start + step * (y, x)`, where `step` is 1 or -1."""
        raise NotImplementedError

    def cropped(self, offset: Array, size: Array) -> Self:
        return self.sampled(offset, np.ones_like(offset), size)

    def flipped(self, step: Array) -> Self:
        size = self.table[:, SIZE]
        return self.sampled((step < 0) * (size - 1), step, size)

    def reading(self, offset: Array, size: Array) -> Self:
        table = self.table.copy()
        table[:, 0] = size[:, 1]
        table[:, CORNER] -= offset
        return self._of(table)

    def _of(self, table: Array) -> Self:
        return replace(self, shapes=table_of(table[:, SIZE], table[:, 1]), table=table)


class Resizing(Resampling):
    @classmethod
    def of(cls, frame: Frame, size: Array, method: str, antialias: bool) -> Self:
        """The stage that crops and resizes. The Frame must hold only crops."""
        from feedline.kernels.image.resize import pick, resize

        dtype, number = frame.fill.dtype, METHODS.index(method)
        span = frame.low, PARTS * frame.size
        table = table_of(frame.source[:, 1:], frame.corner, frame.size, size, size, frame.low, frame.step, *span)
        shapes = table_of(size, frame.source[:, 2])
        if method.startswith("nearest"):
            return cls(shapes, dtype, pick, table, (number,))
        return cls(shapes, dtype, resize, table, (number, antialias, _limits(dtype)))

    def needed(self) -> Array:
        table = self.table
        window, corner = table[:, WINDOW], table[:, CORNER]
        first = table[:, START] - (table[:, STEP] < 0) * (table[:, SIZE] - 1)
        scale = table[:, EXTENT] / PARTS / table[:, WHOLE]
        reach = 2 * np.maximum(scale, 1) + 3 + (window >> 22)  # of the widest filter, the inset, float32's rounding
        low, high = np.maximum(first * scale - reach, 0), np.minimum((first + table[:, SIZE]) * scale + reach, window)
        return table_of(corner + low.astype(np.int64), corner + high.astype(np.int64))

    def sampled(self, start: Array, step: Array, size: Array) -> Self:
        table = self.table.copy()
        table[:, START] += table[:, STEP] * start
        table[:, STEP] *= step
        table[:, SIZE] = size
        return self._of(table)


class Warping(Resampling):
    @classmethod
    def of(cls, frame: Frame, matrices: Array, size: Array, method: str, fill: Array, fades: bool) -> Self:
        """The stage that crops and warps. The Frame must hold only crops."""
        from feedline.kernels.image.warp import ONE, warp

        back = from_corner(inverted(matrices).clip(-FAR, FAR), size, frame.size)[:, ::-1]
        across, down = back[:, :, 0], back[:, :, 1]
        point = back[:, :, 2] + (across + down) / 2
        path = np.rint(np.hstack([point, down, across]).clip(-FAR, FAR) * ONE)
        table = table_of(frame.source[:, 1:], frame.corner, frame.size, size, path.astype(np.int64))
        limits = _limits(fill.dtype) if method == "bilinear" else None
        return cls(table_of(size, frame.source[:, 2]), fill.dtype, warp, table, (fill, limits, fades))

    def needed(self) -> Array:
        from feedline.kernels.image.warp import ONE

        table = self.table
        spans = np.stack([table[:, DOWN], table[:, ACROSS]]) / ONE * (table[:, SIZE].T - 1)[:, :, None]
        point = table[:, POINT] / ONE
        edges = point + np.minimum(spans, 0).sum(axis=0) - 2, point + np.maximum(spans, 0).sum(axis=0) + 3
        return table_of(*(table[:, CORNER] + edge.clip(0, table[:, WINDOW]).astype(np.int64) for edge in edges))

    def sampled(self, start: Array, step: Array, size: Array) -> Self:
        table = self.table.copy()
        for axis, move in enumerate((DOWN, ACROSS)):
            table[:, POINT] += table[:, move] * start[:, axis, None]
            table[:, move] *= step[:, axis, None]
        table[:, SIZE] = size
        return self._of(table)

    def reading(self, offset: Array, size: Array) -> Self:
        """The window shrinks to the pixels that exist, since the kernel reads wherever it allows."""
        from feedline.kernels.image.warp import ONE

        table = super().reading(offset, size).table
        corner = table[:, CORNER].copy()
        table[:, CORNER] = corner.clip(0, size)
        table[:, WINDOW] = (corner + table[:, WINDOW]).clip(0, size) - table[:, CORNER]
        table[:, POINT] += (corner - table[:, CORNER]) * ONE
        return self._of(table)


def _limits(dtype: np.dtype[Any]) -> Array:
    """An array of the type to compute in, with the least and greatest value of integer pixels."""
    exact = np.promote_types(dtype, np.float32)
    if dtype.kind == "f":
        return np.zeros(0, exact)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([least, most - (most >> 53)], exact)  # the greatest 64-bit integers round out of range as floats


Moving = Placing | Resampling


def fused(stages: Sequence[Stage]) -> list[Stage]:
    """Stages that give the same pixels with less work. The last one stays the last.

    Where one stage that moves pixels follows another, the first is `cropped` to the part that is `needed` by the
    second, which is told that it is `reading` only that part. A resampling also takes over the flips that follow it.
    """
    done = list(stages[-1:])
    for stage in reversed(stages[:-1]):
        after = done[-1]
        if isinstance(stage, Moving) and isinstance(after, Moving):
            needed, whole = after.needed(), stage.shapes[:, :2]
            offset = np.minimum(needed[:, :2], whole - 1)
            size = np.maximum(needed[:, 2:] - offset, 1)  # kernels need a pixel, even where none is kept
            if (size != whole).any():
                stage, after = stage.cropped(offset, size), after.reading(offset, size)
            if isinstance(stage, Resampling) and isinstance(after, Placing) and (after.frame.step < 0).any():
                stage, after = stage.flipped(after.frame.step), after.unflipped()
            done[-1] = after
            if len(done) > 1 and isinstance(after, Placing) and after.frame.idle:
                done.pop()
        done.append(stage)
    return done[::-1]
