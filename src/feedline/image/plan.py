"""The steps of a pipeline, folded into as few passes as give the same pixels, for a whole block of images at once."""

import numpy as np

from feedline.columns import memory
from feedline.columns.column import Uneven
from feedline.columns.memory import Array
from feedline.columns.padding import MAX_BATCH_BYTES
from feedline.columns.ragged import offsets_of
from feedline.errors import DataError
from feedline.image.moves import Moves
from feedline.image.resampling import Moving, fused
from feedline.image.stage import Stage

RUN_VALUES = 1 << 19  # values that one stage hands the next at a time: few enough to stay in the CPU cache


class Plan(Moves):
    """Collects steps, and runs them."""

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
        stages = fused([*self._stages, self._frame.placed(planar)])
        self._check_memory(stages[:-1], shapes)
        places = offsets_of(shapes.prod(axis=1))
        out = memory.empty(int(places[-1]), self._dtype)
        self._run_stages(stages, out, places)
        if (shapes == shapes[0]).all():
            return out.reshape(len(shapes), *shapes[0])
        return Uneven(part.reshape(shape) for part, shape in zip(np.split(out, places[1:-1]), shapes, strict=True))

    def _check_memory(self, stages: list[Stage], shapes: Array) -> None:
        """Images within the limit of pixels may still be too many, or have too many channels."""
        size = shapes.prod(axis=1, dtype=np.float64).sum() * self._dtype.itemsize
        for stage in stages:  # each holds one image at a time
            size += stage.shapes.prod(axis=1, dtype=np.float64).max() * stage.dtype.itemsize
        if size > MAX_BATCH_BYTES:
            # No row is blamed: the images are sound, so on_error="skip" must not drop them.
            raise DataError(
                f"these {len(shapes):,} images would take {size / 2**30:,.1f} GiB, and the limit is "
                f"{MAX_BATCH_BYTES >> 30}. Make them smaller with Resize, or take fewer at once."
            )

    def _run_stages(self, stages: list[Stage], out: Array, places: Array) -> None:
        needed = stages[0].needed if isinstance(stages[0], Moving) else self._first.needed
        *stages, last = stages
        sizes = [stage.shapes.prod(axis=1) for stage in stages]
        largest = [int(size.max()) for size in sizes]
        most = min(len(places), max(1, RUN_VALUES // max(largest, default=1)))
        between = [
            (stage, memory.empty(most * size, stage.dtype), np.arange(most) * size)
            for stage, size in zip(stages, largest, strict=True)
        ]
        for rows, values, starts in self._pixels.runs(most if between else len(places), needed):
            for stage, scratch, slots in between:
                stage.run(rows, values, starts, scratch, slots)
                values, starts = scratch, slots
            last.run(rows, values, starts, out, places[rows])
