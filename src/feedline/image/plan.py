"""The steps of a pipeline, folded into as few passes as give the same pixels, for a whole block of images at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedline.columns import memory
from feedline.columns.column import Uneven
from feedline.columns.memory import Array
from feedline.columns.padding import MAX_BATCH_BYTES
from feedline.columns.ragged import offsets_of
from feedline.errors import DataError, blame, quoted
from feedline.image.pixels import MAX_PIXELS, Pixels

METHODS = ("nearest", "nearest-exact", "bilinear", "bicubic")  # in the order of the kernel's numbers
MARGINS = ("edge", "reflect", "symmetric")


@dataclass(frozen=True, eq=False)
class Stage:
    """One pass over the pixels: a kernel, its row of `table` for each image, and the `shapes` and `dtype` it gives."""

    shapes: Array
    dtype: np.dtype[Any]
    kernel: Callable[..., None]
    table: Array
    options: tuple[Any, ...]

    def run(self, rows: slice, source: Array, starts: Array, out: Array, places: Array) -> None:
        # numba compiles a kernel again for each mix of writable and read-only arguments.
        source = source.view()
        source.setflags(write=False)
        self.kernel(source, starts.copy(), self.table[rows], *self.options, out, places)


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
        return _table(self.size, self.source[:, 2])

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
        return _table(first, first + self.high - self.low).clip(0, self.source[:, [0, 1, 0, 1]])

    def window(self, offset: Array, size: Array) -> None:
        """Keep `size` pixels from `offset` on. What lies outside the image is padding."""
        self.corner = self.corner + _table(offset[:, 0], self.step * offset[:, 1])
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
        table = _table(self.source[:, 1:], self.size, self.corner, self.step, *bounds)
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
        table = _table(self.source[:, 1:], self.corner, self.size, size)
        shapes = _table(size, self.source[:, 2])
        return Stage(shapes, dtype, resize, table, (METHODS.index(method), antialias, limits))


def _table(*columns: Array) -> Array:
    """`np.column_stack`, in a fraction of its time."""
    table = np.concatenate([each if each.ndim == 2 else each[:, None] for each in columns], axis=1)
    return np.ascontiguousarray(table, np.int64)


RUN_VALUES = 1 << 19  # values that one stage hands the next at a time: few enough to stay in the CPU cache


class Plan:
    """Collects steps, and starts a new stage where one cannot join the Frame. Which are joined changes no pixel."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self._stages: list[Stage] = []
        self._frame = self._first = Frame(pixels.shapes, pixels.dtype)
        self._channels = pixels.shape[2]
        height, width, _ = pixels.shape
        self.fixed = None if height is None or width is None else (height, width)  # the size, if all must have the same
        self._refuse(pixels.shapes.min(axis=1) < 1, pixels.shapes, "an image needs at least one pixel. Leave it out")

    @property
    def size(self) -> Array:
        """Each image's height and width, after the steps so far."""
        return self._frame.size

    def require(self, valid: Array, problem: str) -> None:
        self._refuse(~valid, self._frame.shapes, problem)

    def window(self, offset: ArrayLike, size: ArrayLike, fill: tuple[float, ...] = (0,)) -> None:
        """Crop to `size` from `offset`, padding with `fill` where that leaves the image."""
        offset, size = self._for_each_image(offset), self._checked(size)
        value = self._fill(fill)
        if ((offset < 0) | (offset + size > self.size)).any():
            if self._frame.padded and not np.array_equal(value, self._frame.fill):
                self._add(self._frame.placed())
            self._frame.fill = value
        self._frame.window(offset, size)

    def pad(self, before: ArrayLike, after: ArrayLike, fill: tuple[float, ...], mode: str) -> None:
        from feedline.kernels.image.pixels import extend

        before = self._for_each_image(before)
        size = self._checked(before + self.size + self._for_each_image(after))
        if mode == "constant":
            self.window(-before, size, fill)
        elif (size != self.size).any():
            if not self._frame.only_crops or (self.size != self._frame.source[:, :2]).any():
                self._add(self._frame.placed())
            shapes, table = _table(size, self._frame.source[:, 2]), _table(self._frame.source, size, before)
            self._add(Stage(shapes, self._dtype, extend, table, (MARGINS.index(mode),)))

    def flip(self, chosen: Array) -> None:
        self._frame.flip(chosen)

    def resize(self, size: ArrayLike, method: str, antialias: bool) -> None:
        size = self._checked(size)
        if not self._frame.only_crops:
            self._add(self._frame.placed())
        self._add(self._frame.resized(size, method, antialias))

    def normalize(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        scaling = np.empty((2, max(len(mean), len(std))), np.float32)
        scaling[0], scaling[1] = mean, std
        self._require_channels(scaling.shape[1], "Normalize")
        if self._frame.scaling is not None:
            self._add(self._frame.placed())
        self._frame.normalize(scaling)

    def run(self, planar: bool) -> Array | Uneven:
        """The images: in one array if they have one shape."""
        shapes = self._frame.shapes[:, [2, 0, 1]] if planar else self._frame.shapes
        if not len(shapes):
            if self.fixed is None or self._channels is None:
                return Uneven()
            shape = (self._channels, *self.fixed) if planar else (*self.fixed, self._channels)
            return np.empty((0, *shape), self._dtype)
        self._check_memory(shapes)
        places = offsets_of(shapes.prod(axis=1))
        out = memory.empty(int(places[-1]), self._dtype)
        self._run_stages(self._frame.placed(planar), out, places)
        if (shapes == shapes[0]).all():
            return out.reshape(len(shapes), *shapes[0])
        return Uneven(part.reshape(shape) for part, shape in zip(np.split(out, places[1:-1]), shapes, strict=True))

    def _check_memory(self, shapes: Array) -> None:
        """Images within the limit of pixels may still be too many, or have too many channels."""
        size = shapes.prod(axis=1, dtype=np.float64).sum() * self._dtype.itemsize
        for stage in self._stages:  # each holds one image at a time
            size += stage.shapes.prod(axis=1, dtype=np.float64).max() * stage.dtype.itemsize
        if size > MAX_BATCH_BYTES:
            # No row is blamed: the images are sound, so on_error="skip" must not drop them.
            raise DataError(
                f"these {len(shapes):,} images would take {size / 2**30:,.1f} GiB, and the limit is "
                f"{MAX_BATCH_BYTES >> 30}. Make them smaller with Resize, or take fewer at once."
            )

    def _run_stages(self, last: Stage, out: Array, places: Array) -> None:
        sizes = [stage.shapes.prod(axis=1) for stage in self._stages]
        largest = [int(size.max()) for size in sizes]
        most = min(len(places), max(1, RUN_VALUES // max(largest, default=1)))
        between = [
            (stage, memory.empty(most * size, stage.dtype), np.arange(most) * size)
            for stage, size in zip(self._stages, largest, strict=True)
        ]
        for rows, values, starts in self._pixels.runs(most if between else len(places), self._first.needed):
            for stage, scratch, slots in between:
                stage.run(rows, values, starts, scratch, slots)
                values, starts = scratch, slots
            last.run(rows, values, starts, out, places[rows])

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._frame.fill.dtype

    def _add(self, stage: Stage) -> None:
        self._stages.append(stage)
        self._frame = Frame(stage.shapes, stage.dtype)

    def _for_each_image(self, pair: ArrayLike) -> Array:
        each = np.empty(self.size.shape, np.int64)
        each[:] = pair
        return each

    def _checked(self, size: ArrayLike) -> Array:
        """Refuse sizes over the limit, as resizing a thin strip by its shorter side can give."""
        sizes = self._for_each_image(size)
        problem = f"the next step would make it larger than the limit of {MAX_PIXELS:,} pixels. Choose a smaller size"
        self.require(sizes.prod(axis=1, dtype=np.float64) <= MAX_PIXELS, problem)
        return sizes

    def _fill(self, fill: tuple[float, ...]) -> Array:
        self._require_channels(len(fill), "fill")
        if self._dtype.kind != "f":
            limits = np.iinfo(self._dtype)
            if not all(value == int(value) and limits.min <= value <= limits.max for value in fill):
                raise DataError(f"fill is {quoted(list(fill))}, which pixels of {self._dtype} cannot hold.")
        return np.array(fill, self._dtype)

    def _require_channels(self, count: int, name: str) -> None:
        if count == 1:
            return
        problem = f"{name} has values for {count} channels. Give it one value, or one for each channel"
        if self._channels not in (None, count):
            raise DataError(f"the images have {self._channels} channel{'s' * (self._channels != 1)}, but {problem}.")
        self.require(self._frame.source[:, 2] == count, problem)

    @staticmethod
    def _refuse(bad: Array, shapes: Array, problem: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise blame(DataError(f"the image has the shape {tuple(shapes[row].tolist())}, but {problem}."), row)
