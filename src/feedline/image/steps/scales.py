"""Steps that resize by a random factor, and keep the proportions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import quoted
from feedline.image.plan import Plan
from feedline.image.sizes import named_in
from feedline.image.step import Draw, Step, positive_range, several, side
from feedline.image.steps.geometry import sampling, size_or_columns


@dataclass(frozen=True)
class ScaleJitter(Step):
    """Resize to fit `target_size`, times a random factor: the large-scale jitter of detection and segmentation.

    A crop after it costs only the pixels that the crop keeps.

    Args:
        target_size: The height and width, or the names of two columns. torchvision takes the width first.
        scale_range: The least and greatest factor.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", ScaleJitter((60, 200), scale_range=(1.5, 1.5))))[0]["image"].shape
    (90, 120, 3)
    """

    target_size: int | Sequence[int | str]
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool = True

    _random = True
    _spelling = "ScaleJitter(target_size, scale_range, interpolation, antialias)"

    def __post_init__(self) -> None:
        vars(self).update(
            target_size=size_or_columns(self.target_size, "target_size"),
            scale_range=positive_range("scale_range", self.scale_range),
            **sampling(self.interpolation, self.antialias),
        )

    @property
    def _reads(self) -> tuple[str, ...]:
        return named_in(size_or_columns(self.target_size))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        fitting = (plan.sizes(size_or_columns(self.target_size)) / plan.size).min(axis=1, keepdims=True)
        factor = np.interp(draw(1), (0, 1), self.scale_range)
        # In float32, as torchvision has it, so that both round down to the same size.
        size = plan.size.astype(np.float32) * (fitting.astype(np.float32) * factor.astype(np.float32))
        plan.resize(size.clip(1, 2**31), self.interpolation, self.antialias)
        plan.fixed = None


@dataclass(frozen=True)
class RandomShortestSize(Step):
    """Resize so that the shorter side is one of `min_size`, chosen at random, as detectors are trained.

    Args:
        min_size: One length, or several, which are equally likely.
        max_size: The most that the longer side may be. The shorter one then shrinks with it.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandomShortestSize([480, 640, 800], max_size=100)))[0]["image"].shape
    (75, 100, 3)
    """

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True

    _random = True
    _spelling = "RandomShortestSize(min_size, max_size, interpolation, antialias)"

    def __post_init__(self) -> None:
        lengths = tuple(side("min_size", each) for each in several(self.min_size))
        if not lengths:
            raise ValueError(f"min_size must be one or more integers, not {quoted(self.min_size)}")
        max_size = None if self.max_size is None else side("max_size", self.max_size)
        vars(self).update(min_size=lengths, max_size=max_size, **sampling(self.interpolation, self.antialias))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        lengths = np.array(self.min_size)
        factor = lengths[(draw(1) * len(lengths)).astype(np.int64)] / plan.size.min(axis=1, keepdims=True)
        if self.max_size is not None:
            factor = np.minimum(factor, self.max_size / plan.size.max(axis=1, keepdims=True))
        plan.resize(np.maximum(plan.size * factor, 1), self.interpolation, self.antialias)
        plan.fixed = None
