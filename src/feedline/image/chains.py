"""What a Pipeline checks of its steps as a whole, when it is built."""

from collections.abc import Sequence

import numpy as np

from feedline.errors import warn
from feedline.image.step import Step, walk
from feedline.image.steps.apply import Apply
from feedline.image.steps.colour import Normalize
from feedline.image.steps.geometry import (
    CenterCrop,
    CropOrPad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline.image.steps.policies import Policy
from feedline.image.steps.scales import RandomShortestSize, ScaleJitter
from feedline.image.steps.views import Views


def check_followed(steps: Sequence[Step]) -> None:
    for step in walk(steps):
        if isinstance(step, Policy):
            raise ValueError(
                f"{type(step).__name__} cannot be used with masks or boxes. Use ColorJitter and RandomAffine, on their "
                "own or in a RandomChoice"
            )
        if isinstance(step, Views):
            raise ValueError(
                "Views cannot be used with masks or boxes. Copy the columns in a map, and give each copy a Pipeline"
            )


def check_order(steps: Sequence[Step], normalized: bool = False) -> bool:
    """Returns whether some picture is normalised after the steps."""
    if sum(isinstance(step, Views) for step in walk(steps)) > 1:
        raise ValueError("a Pipeline takes one Views. Give that all the names, or use a Pipeline for each new column")
    for step in steps:
        if normalized and step._colours:
            raise ValueError(f"{type(step).__name__} works on levels from 0 to 255. Put it before Normalize")
        inner = [check_order(each, normalized) for each in step._inner]
        normalized = normalized or any(inner) or isinstance(step, Normalize)
    return normalized


def warn_of_blending(steps: Sequence[Step]) -> None:
    """For the class numbers that `Decode("P")` gives."""
    for step in walk(steps):
        if not (method := getattr(step, "interpolation", "nearest")).startswith("nearest"):
            warn(
                f'{type(step).__name__} blends neighbouring values by "{method}", which turns the class numbers of '
                'Decode("P") into other classes at their borders. Give it interpolation="nearest", or name the column '
                "in masks= of the image's Pipeline."
            )


def resizes_first(steps: Sequence[Step]) -> bool:
    """Whether every picture is resized by a filter, after nothing but crops and flips, as `reduce=True` needs.

    The steps decide, and not the stages that they make. A stage that no row of a block needs is left out, so an image's
    pixels would then depend on the rows beside it.
    """
    for place, step in enumerate(steps):
        if isinstance(step, Resize | RandomResizedCrop | ScaleJitter | RandomShortestSize):
            return not step.interpolation.startswith("nearest")
        if isinstance(step, Views):
            after = steps[place + 1 :]
            held = any(isinstance(each, Apply) for each in walk([step, *after]))  # then the images are kept whole
            return not held and all(resizes_first([*view, *after]) for view in step._inner)
        plain_crop = isinstance(step, RandomCrop) and step.padding_mode == "constant" and not np.any(step.fill)
        if not plain_crop and not isinstance(step, CenterCrop | CropOrPad | RandomFlip | RandomVerticalFlip):
            return False
    return False
