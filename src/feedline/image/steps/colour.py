"""Steps that change the values of pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline.errors import quoted
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, numbers


@dataclass(frozen=True)
class Normalize(Step):
    """`(pixel - mean) / std`, as float32.

    Both are in the pixels' own units. torchvision's figures are for pixels from 0 to 1: multiply them by 255.

    Args:
        mean: One number, or one for each channel.
        std: Likewise, and above zero.

    >>> import numpy as np
    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[0, 255]]], np.uint8)})
    >>> row.map(Pipeline("image", Normalize(127.5, 127.5)))[0]["image"][..., 0]
    array([[-1.,  1.]], dtype=float32)
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]

    _spelling = "Normalize(mean, std)"

    def __post_init__(self) -> None:
        mean, std = numbers("mean", self.mean), numbers("std", self.std)
        if min(std) <= 0:
            raise ValueError(f"std must be above zero, not {quoted(self.std)}")
        if len({len(mean), len(std)} - {1}) > 1:
            raise ValueError(f"mean has {len(mean)} values and std has {len(std)}. Give each one, or one a channel")
        vars(self).update(mean=mean, std=std)

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.normalize(numbers("mean", self.mean), numbers("std", self.std))
