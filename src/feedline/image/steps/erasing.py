"""The step that blanks out a part of the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline import arguments
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, bounds, chance, numbers, positive_range
from feedline.image.steps.geometry import TRIES, rectangles


@dataclass(frozen=True)
class RandomErasing(Step):
    """Overwrite a random rectangle, as torchvision does. Masks and boxes stay as they are.

    Args:
        p: The chance of erasing.
        scale: The least and greatest share of the image's area.
        ratio: The least and greatest height over width of the rectangle.
        value: One number, or one for each channel: in pixel units, or after `Normalize` in its units. For floats,
            "random" gives noise from the standard normal distribution.
        inplace: Taken as torchvision takes it. Either way no copy is made, and the dataset's arrays never change.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> white = fl.as_dataset({"image": np.full((1, 8, 8), 255, np.uint8)})
    >>> erased = white.map(Pipeline("image", RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))))
    >>> int((erased[0]["image"] == 0).sum())
    16
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0.0
    inplace: bool = False

    _random = True
    _spelling = "RandomErasing(p, scale, ratio, value, inplace)"

    def __post_init__(self) -> None:
        noisy = isinstance(self.value, str)
        vars(self).update(
            p=chance(self.p),
            scale=bounds("scale", self.scale, 0, 1),
            ratio=positive_range("ratio", self.ratio),
            value=arguments.one_of("value", self.value, "random") if noisy else numbers("value", self.value),
            inplace=arguments.flag("inplace", self.inplace),
        )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        points = draw(2 * TRIES + 4)
        tries = rectangles(plan.size, points, self.scale, self.ratio)[..., ::-1]  # this ratio is of height over width
        fits = np.all(tries < plan.size[:, None], axis=2)
        erased = fits.any(axis=1) & (points[:, -4] < self.p)
        size = np.where(erased[:, None], tries[np.arange(len(tries)), fits.argmax(axis=1)], 0).astype(np.int64)
        corner = (points[:, -3:-1] * (plan.size - size + 1)).astype(np.int64)
        value = None if self.value == "random" else numbers("value", self.value)
        plan.erase(corner, size, value, (points[:, -1] * 2.0**53).astype(np.int64))
