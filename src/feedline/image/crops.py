"""Steps that choose pixels, and mix none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline import arguments
from feedline.errors import quoted
from feedline.image.plan import Plan
from feedline.image.stages import MARGINS
from feedline.image.step import Draw, Step, corners, height_and_width, numbers, side, sides


@dataclass(frozen=True)
class CenterCrop(Step):
    """Keep the middle of the image, as torchvision does. A smaller image is padded with zeros.

    Args:
        size: The height and width, or one number for a square.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3, 4, 5]]], np.uint8)})
    >>> row.map(Pipeline("image", CenterCrop((1, 3))))[0]["image"][..., 0]
    array([[2, 3, 4]], dtype=uint8)
    """

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", height_and_width(self.size))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size = height_and_width(self.size)
        spare = plan.size - size
        plan.window(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)), size)
        plan.fixed = size


@dataclass(frozen=True)
class CropOrPad(Step):
    """Crop or pad with zeros around the middle, as `tf.image.resize_with_crop_or_pad` does.

    Args:
        height: The height in pixels. An odd row is cut from the bottom, or added there.
        width: The width in pixels. An odd column is cut from the right, or added there.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3, 4, 5]]], np.uint8)})
    >>> row.map(Pipeline("image", CropOrPad(2, 2)))[0]["image"][..., 0].tolist()
    [[2, 3], [0, 0]]
    """

    height: int
    width: int

    def __post_init__(self) -> None:
        vars(self).update(height=side("height", self.height), width=side("width", self.width))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size = self.height, self.width
        spare = plan.size - size
        plan.window(np.sign(spare) * (abs(spare) // 2), size)
        plan.fixed = size


@dataclass(frozen=True)
class RandomCrop(Step):
    """Crop at a random place, as torchvision does.

    Args:
        size: The height and width, or one number for a square.
        padding: Pixels to add first: on every side, as (left and right, top and bottom), or as
            (left, top, right, bottom).
        pad_if_needed: Pad an image that is still too small, which is otherwise a `DataError`.
        fill: The value of constant padding, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in `np.pad`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> tiny = fl.as_dataset({"image": np.zeros((8, 32, 32, 3), np.uint8)})
    >>> tiny.map(Pipeline("image", RandomCrop(32, padding=4, padding_mode="reflect")))
    Dataset(8 rows; image: uint8[32, 32, 3])
    """

    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] = 0
    padding_mode: str = "constant"

    _random = True

    def __post_init__(self) -> None:
        vars(self).update(
            size=height_and_width(self.size),
            padding=self._margins(),
            pad_if_needed=arguments.flag("pad_if_needed", self.pad_if_needed),
            fill=numbers("fill", self.fill),
        )
        arguments.one_of("padding_mode", self.padding_mode, "constant", *MARGINS)

    def _margins(self) -> tuple[int, ...]:
        return (sides("padding", 0 if self.padding is None else self.padding, 2, 4, least=0) * 4)[:4]

    def _plan(self, plan: Plan, draw: Draw) -> None:
        size, fill = height_and_width(self.size), numbers("fill", self.fill)
        left, top, right, bottom = self._margins()
        plan.pad((top, left), (bottom, right), fill, self.padding_mode)
        if self.pad_if_needed:
            lack = np.maximum(size - plan.size, 0)
            plan.pad(lack, lack, fill, self.padding_mode)
        room = plan.size - size
        problem = f"RandomCrop needs at least {size[0]} x {size[1]}. Resize it first, or give pad_if_needed=True"
        plan.require(room.min(axis=1) >= 0, problem)
        plan.window(corners(room, draw(2)), size)
        plan.fixed = size


@dataclass(frozen=True)
class RandomFlip(Step):
    """Mirror the image from left to right at random, as torchvision's `RandomHorizontalFlip` does.

    Args:
        p: The chance of a flip.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3]]], np.uint8)})
    >>> row.map(Pipeline("image", RandomFlip(p=1)))[0]["image"][..., 0]
    array([[3, 2, 1]], dtype=uint8)
    """

    p: float = 0.5

    _random = True

    def __post_init__(self) -> None:
        chance, *more = numbers("p", self.p)
        if more or not 0 <= chance <= 1:
            raise ValueError(f"p must be one number from 0 to 1, not {quoted(self.p)}")
        object.__setattr__(self, "p", chance)

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.flip(draw(1)[:, 0] < self.p)
