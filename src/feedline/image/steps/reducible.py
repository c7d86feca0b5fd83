"""Which chains of steps let `Decode(reduce=True)` decode less.

The steps decide, and not the stages that they make. A stage that no row of a block needs is left out, so an image's
pixels would then depend on the rows beside it.
"""

from collections.abc import Sequence

import numpy as np

from feedline.image.step import Step, walk
from feedline.image.steps.apply import Apply
from feedline.image.steps.geometry import (
    CenterCrop,
    CropOrPad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline.image.steps.scales import RandomShortestSize, ScaleJitter
from feedline.image.steps.views import Views


def resizes_first(steps: Sequence[Step]) -> bool:
    """Whether every picture is resized by a filter, after nothing but crops and flips."""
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
