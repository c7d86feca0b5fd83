"""The steps of a pipeline, folded into as few passes as give the same pixels, for a whole block of images at once."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from feedline.columns import memory
from feedline.columns.column import Uneven
from feedline.columns.memory import Array
from feedline.columns.padding import MAX_BATCH_BYTES
from feedline.columns.ragged import offsets_of
from feedline.errors import DataError, at_row
from feedline.image.colours import Colours
from feedline.image.frame import Frame, Placing
from feedline.image.moves import Moves
from feedline.image.pixels import Pixels, Run, Windows, from_arrays
from feedline.image.reduction import reading_reduced, spare_factor
from feedline.image.resampling import Moving, Resizing, fused
from feedline.image.stage import Stage, table_of, through


class Plan(Moves, Colours):
    """Collects steps, and runs them."""

    def normalize(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        """For every row, chosen or not, since it changes their type."""
        scaling = np.empty((2, max(len(mean), len(std))), np.float32)
        scaling[0], scaling[1] = mean, std
        self._require_channels(scaling.shape[1], "Normalize")
        if self._frame.scaling is not None:
            self._add(self._frame.placed())
        self._frame.normalize(scaling)

    def erase(self, corner: Array, size: Array, value: tuple[float, ...] | None, keys: Array) -> None:
        """Overwrite a rectangle of each image with `value`, or without one with noise that its key decides."""
        if value is None and self._dtype.kind != "f" and (len(keys) or self._channels is not None):
            raise DataError(
                f'value="random" is noise around 0, which pixels of {self._dtype} cannot hold. Put RandomErasing '
                "after Normalize."
            )
        fill = None if value is None else self._fill(value, "value")
        size = size * self.chosen[:, None]
        if size.any():
            self._add(self._frame.placed())
            self._add(Erasing.of(self._frame, table_of(corner, size, keys), fill))

    def apply(self, function: Callable[[Array, int], Array]) -> None:
        """Run the steps so far, and start again from `function(image, row)`, since only that tells the new shapes."""
        images = list(self.run(False))
        for row in np.flatnonzero(self.chosen).tolist():
            try:
                images[row] = function(images[row], row)
                if self._nested and images[row].dtype != self._dtype:
                    raise TypeError(
                        f"inside RandomApply or RandomChoice, Apply must keep the type {self._dtype}, as the other "
                        f"images do, but it returned {images[row].dtype}. Cast its result"
                    )
            except Exception as error:
                at_row(error, row)
                raise
            if self.followed and images[row].shape[:2] != tuple(self.size[row]):
                (height, width), (tall, wide) = self.size[row].tolist(), images[row].shape[:2]
                # No row is blamed: the function is at fault, so on_error="skip" must not drop the row.
                raise DataError(
                    f"with masks or boxes, Apply must keep the size {height} x {width}, but it returned {tall} x "
                    f"{wide}. Change the size with a step such as Resize or CenterCrop, which they can follow."
                )
        self._start_from(images)

    def hold(self) -> None:
        """Run the steps so far, and keep their result in memory."""
        self._start_from(list(self.run(False)))

    def _start_from(self, images: list[Array]) -> None:
        self._start(replace(from_arrays(images), turns=self._pixels.turns))

    def branch(self, copies: int) -> Self:
        """A plan for further steps, in which each image stands `copies` times in a row.

        It is for `run_branches`, or after `hold` may run alone.
        """
        self._settle()
        pixels, shapes = self._pixels, self._frame.source

        def runs(most: int, windows: Windows) -> Iterator[Run]:
            return (_repeated(copies, *run) for run in pixels.runs(most, lambda: _whole(shapes)))

        branch = copy(self)
        branch.chosen = self.chosen.repeat(copies)
        branch.sides = {name: sides.repeat(copies) for name, sides in self.sides.items()}
        height, width = self.fixed or (None, None)
        branch._start(Pixels(shapes.repeat(copies, axis=0), self._dtype, (height, width, self._channels), runs))
        return branch

    def run(self, planar: bool) -> Array | Uneven:
        """The images: in one array if they have one shape."""
        if not len(self.chosen):
            if self.fixed is None or self._channels is None:
                return Uneven()
            shape = (self._channels, *self.fixed) if planar else (*self.fixed, self._channels)
            return np.empty((0, *shape), self._dtype)
        self._reduce([])
        output = Output(self, planar)
        for run in self._pixels.runs(len(self.chosen), output.needed):
            output.take(*run)
        return output.images()

    def run_branches(self, branches: Sequence["Plan"], planar: bool) -> list[Array | Uneven]:
        """What each branch's `run` would give. The images are read once, as far as any branch needs them."""
        count = len(self.chosen)
        if not count:
            return [branch.run(planar) for branch in branches]
        self._reduce(branches)
        outputs = [Output(branch, planar) for branch in branches]
        shared = fused(self._stages)
        _check_memory(shared, np.zeros((count, 3)), 0)

        def needed() -> Array:
            if shared:
                return _needed(shared[0], self._pixels)
            windows = np.hstack([output.needed().reshape(count, -1, 4) for output in outputs])
            return table_of(windows[..., :2].min(axis=1), windows[..., 2:].max(axis=1))

        def share(rows: slice, values: Array, starts: Array) -> None:
            for branch, output in zip(branches, outputs, strict=True):
                output.take(*_repeated(len(branch.chosen) // count, rows, values, starts))

        take = through(shared, share)
        for run in self._pixels.runs(count, needed):
            take(*run)
        return [output.images() for output in outputs]

    def _reduce(self, branches: Sequence["Plan"]) -> None:
        """Decode the images as small as the first resize allows, or that of each branch, if the decoder offers it."""
        if self._pixels.reduced is None:
            return
        resized = any(isinstance(stage, Resizing) for stage in self._stages)
        copies = {} if resized else {branch: len(branch.chosen) // len(self.chosen) for branch in branches}
        chains = [(plan._stages, count) for plan, count in [(self, 1), *copies.items()] if plan._stages]
        self._pixels, factors, insets = self._pixels.reduced(np.min([spare_factor(*each) for each in chains], axis=0))
        self._stages, sizes, insets = reading_reduced(self._stages, self._pixels.shapes[:, :2], factors, insets)
        for branch, count in copies.items():
            repeated = (each.repeat(count, axis=0) for each in (sizes, factors, insets))
            branch._stages, _, _ = reading_reduced(branch._stages, *repeated)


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


class Output:
    """The memory for a plan's images. `take` fills it, from each `Run` of the pixels that the plan starts from."""

    def __init__(self, plan: Plan, planar: bool) -> None:
        stages, frame, erasing = plan._stages, plan._frame, None
        if stages and frame.idle and isinstance(stages[-1], Erasing):  # then it is done where the images end up
            erasing, placing = stages[-1], stages[-2]
            assert isinstance(placing, Placing)
            stages, frame = stages[:-2], placing.frame
        *between, last = fused([*stages, frame.placed(planar)])
        copies = isinstance(last, Placing) and last.frame.idle and not planar
        if copies and between and isinstance(between[-1], Resizing):
            last = between.pop()  # it can write to the output itself
        self._shapes = frame.shapes[:, [2, 0, 1]] if planar else frame.shapes
        _check_memory(between, self._shapes, last.dtype.itemsize)
        self._places = places = offsets_of(self._shapes.prod(axis=1))
        self._out = out = memory.empty(int(places[-1]), last.dtype)

        def write(rows: slice, values: Array, starts: Array) -> None:
            last.run(rows, values, starts, out, places[rows])
            if erasing is not None:
                erasing.patch(rows, planar, out, places[rows])

        self.take = through(between, write)
        self.needed: Windows = lambda: _needed((*between, last)[0], plan._pixels)

    def images(self) -> Array | Uneven:
        out, shapes = self._out, self._shapes
        if (shapes == shapes[0]).all():
            return out.reshape(len(shapes), *shapes[0])
        parts = np.split(out, self._places[1:-1])
        return Uneven(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))


def _needed(first: Stage, pixels: Pixels) -> Array:
    return first.needed() if isinstance(first, Moving) else _whole(pixels.shapes)


def _whole(shapes: Array) -> Array:
    return table_of(np.zeros((len(shapes), 2), np.int64), shapes[:, :2])


def _repeated(copies: int, rows: slice, values: Array, starts: Array) -> Run:
    return slice(rows.start * copies, (rows.start + len(starts)) * copies), values, starts.repeat(copies)


def _check_memory(stages: Sequence[Stage], shapes: Array, itemsize: int) -> None:
    """Images within the limit of pixels may still be too many, or have too many channels."""
    size = shapes.prod(axis=1, dtype=np.float64).sum() * itemsize
    for stage in stages:  # each holds one image at a time
        size += stage.shapes.prod(axis=1, dtype=np.float64).max() * stage.dtype.itemsize
    if size > MAX_BATCH_BYTES:
        # No row is blamed: the images are sound, so on_error="skip" must not drop them.
        raise DataError(
            f"these {len(shapes):,} images would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BATCH_BYTES >> 30}. Make them smaller with Resize, or take fewer at once."
        )
