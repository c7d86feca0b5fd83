"""Steps that resample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.errors import quoted
from feedline.image.plan import Plan
from feedline.image.stages import METHODS
from feedline.image.step import Draw, Step, corners, height_and_width, numbers, side, sides

TRIES = 10
PILLOW_METHODS = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # as torchvision reads Pillow's constants


@dataclass(frozen=True)
class Resize(Step):
    """Resize, as torchvision does. Integer pixels are rounded, and keep their type.

    Args:
        size: The height and width; or one number, for the shorter side, which keeps the proportions.
        interpolation: "bilinear", "bicubic", "nearest" or "nearest-exact", or torchvision's constant for one.
        max_size: With one number as `size`, the most that the longer side may be.
        antialias: Average over all the pixels when shrinking, as Pillow does. Without it, as OpenCV and TensorFlow do.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", Resize(15)))
    Dataset(8 rows; image: uint8[15, 20, 3])
    """

    size: int | Sequence[int]
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        size = sides("size", self.size, 2)
        max_size = None if self.max_size is None else side("max_size", self.max_size)
        if max_size is not None and (len(size) == 2 or max_size <= size[0]):
            raise ValueError("max_size needs one number as size, and must be greater than it")
        vars(self).update(size=size, max_size=max_size, **_sampling(self.interpolation, self.antialias))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size = sides("size", self.size, 2)
        if len(size) == 2:
            plan.resize(size, self.interpolation, self.antialias)
            plan.fixed = size
            return
        plan.resize(self._proportional(plan.size, size[0]), self.interpolation, self.antialias)
        if plan.fixed is not None:
            height, width = self._proportional(np.array([plan.fixed]), size[0])[0].tolist()
            plan.fixed = height, width

    def _proportional(self, sizes: Array, shorter: int) -> Array:
        scaled: Array = sizes * shorter // np.maximum(sizes.min(axis=1, keepdims=True), 1)
        if self.max_size is None:
            return scaled
        longer = scaled.max(axis=1, keepdims=True)
        return np.where(longer > self.max_size, np.maximum(scaled * self.max_size // longer, 1), scaled)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    """Crop a random part of the image, and resize it, as torchvision does.

    Args:
        size: The height and width, or one number for a square.
        scale: The least and greatest share of the image's area.
        ratio: The least and greatest width over height of the part.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandomResizedCrop(24, scale=(0.5, 1))))
    Dataset(8 rows; image: uint8[24, 24, 3])
    """

    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    _random = True

    def __post_init__(self) -> None:
        vars(self).update(
            size=height_and_width(self.size),
            scale=_range("scale", self.scale, zero=True),
            ratio=_range("ratio", self.ratio, zero=False),
            **_sampling(self.interpolation, self.antialias),
        )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        points = draw(2 * TRIES + 2)
        height, width = plan.size[:, :1], plan.size[:, 1:]
        area = height * width * np.interp(points[:, :TRIES], (0, 1), self.scale)
        ratio = np.exp(np.interp(points[:, TRIES:-2], (0, 1), np.log(self.ratio)))
        tries = np.rint(np.stack([np.sqrt(area / ratio), np.sqrt(area * ratio)], axis=2))
        fits = ((tries > 0) & (tries <= plan.size[:, None])).all(axis=2)
        # Where none fits: the largest part in the middle whose ratio is allowed.
        largest = np.minimum(plan.size, np.rint(np.hstack([width / self.ratio[0], height * self.ratio[1]])))
        found = fits.any(axis=1, keepdims=True)
        part = np.where(found, tries[np.arange(len(tries)), fits.argmax(axis=1)], np.maximum(largest, 1))
        room = plan.size - part.astype(np.int64)
        size = height_and_width(self.size)
        plan.window(np.where(found, corners(room, points[:, -2:]), room // 2), part)
        plan.resize(size, self.interpolation, self.antialias)
        plan.fixed = size


def _sampling(interpolation: Any, antialias: Any) -> dict[str, Any]:
    name = getattr(interpolation, "value", interpolation)
    name = PILLOW_METHODS.get(name, name) if type(name) is int else name
    return {
        "interpolation": arguments.one_of("interpolation", name, *METHODS),
        "antialias": arguments.flag("antialias", antialias),
    }


def _range(name: str, value: Any, *, zero: bool) -> tuple[float, ...]:
    bounds = numbers(name, value)
    if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] or not bounds[1 if zero else 0]:
        raise ValueError(f"{name} must be two positive numbers, the lesser first, not {quoted(value)}")
    return bounds
