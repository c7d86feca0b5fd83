"""Steps that change the values of pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.data.pickling import cached_property
from feedline.errors import quoted, warn
from feedline.image.colours import Change
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, bounds, chance, numbers, one_number, sides


@dataclass(frozen=True)
class Normalize(Step):
    """`(pixel - mean) / std`, as float32.

    Both are in the pixels' own units. torchvision's figures are for pixels from 0 to 1: multiply them by 255.

    Args:
        mean: One number, or one for each channel.
        std: Likewise, and above zero.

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

    @cached_property
    def _warned(self) -> list[bool]:
        return []

    def _plan(self, plan: Plan, draw: Draw) -> None:
        mean, std = numbers("mean", self.mean), numbers("std", self.std)
        if max(mean + std) < 1 and plan.is_uint8 and not self._warned:
            self._warned.append(True)
            scaled = (", ".join(f"{255 * value:.6g}" for value in values) for values in (mean, std))
            warn(
                "Normalize has a mean and std below 1, as for pixels from 0 to 1, but these pixels run from 0 to 255. "
                "Multiply both by 255: Normalize([{}], [{}]).".format(*scaled)
            )
        plan.normalize(mean, std)


JITTERS = {
    "brightness": Change.BRIGHTNESS,
    "contrast": Change.CONTRAST,
    "saturation": Change.SATURATION,
    "hue": Change.HUE,
}


@dataclass(frozen=True)
class ColorJitter(Step):
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order, as torchvision does.

    Like every colour step, it takes uint8 pixels with one channel or three, so it comes before `Normalize`.

    Args:
        brightness: The least and greatest factor; or one number b, for factors from 1 - b (or 0) to 1 + b.
        contrast: Likewise.
        saturation: Likewise.
        hue: The least and greatest shift, from -0.5 to 0.5 of the colour circle; or one number h, for -h to h.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> red = fl.as_dataset({"image": np.array([[[[200, 0, 0]]]], np.uint8)})
    >>> red.map(Pipeline("image", ColorJitter(brightness=(0.5, 0.5), hue=(0.5, 0.5))))[0]["image"].tolist()
    [[[0, 100, 100]]]
    """

    brightness: float | Sequence[float] | None = None
    contrast: float | Sequence[float] | None = None
    saturation: float | Sequence[float] | None = None
    hue: float | Sequence[float] | None = None

    _random = _colours = True
    _spelling = "ColorJitter(brightness, contrast, saturation, hue)"

    def __post_init__(self) -> None:
        vars(self).update({name: _jitter_range(name, getattr(self, name)) for name in JITTERS})

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.require_colours("ColorJitter")
        if not (names := [name for name in JITTERS if getattr(self, name) is not None]):
            return
        low, high = np.array([getattr(self, name) for name in names]).T
        points = draw(2 * len(names))
        order = points[:, : len(names)].argsort(axis=1, kind="stable")
        amounts = np.take_along_axis(low + (high - low) * points[:, len(names) :], order, axis=1)
        plan.recolour(np.array([JITTERS[name] for name in names])[order], amounts)


def _jitter_range(name: str, value: float | Sequence[float] | None) -> tuple[float, ...] | None:
    """None where nothing would change."""
    if value is None:
        return None
    middle, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if len(numbers(name, value)) == 1:
        reach = one_number(name, value, 0, most)
        value = max(middle - reach, least), middle + reach
    pair = bounds(name, value, least, most)
    return None if pair == (middle, middle) else pair


@dataclass(frozen=True)
class RandomGrayscale(Step):
    """Turn the image grey at random, as torchvision does. It keeps its count of channels.

    Args:
        p: The chance of that.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> red = fl.as_dataset({"image": np.array([[[[200, 0, 0]]]], np.uint8)})
    >>> red.map(Pipeline("image", RandomGrayscale(p=1)))[0]["image"].tolist()
    [[[59, 59, 59]]]
    """

    p: float = 0.1

    _random = _colours = True
    _spelling = "RandomGrayscale(p)"

    def __post_init__(self) -> None:
        vars(self).update(p=chance(self.p))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.require_colours("RandomGrayscale")
        plan.recolour(np.where(draw(1) < self.p, Change.SATURATION, Change.NOTHING), 0)


@dataclass(frozen=True)
class RandomSolarize(Step):
    """Invert the bright values at random, as torchvision does.

    Args:
        threshold: The first level to invert, from 1 to 255. Multiply a figure for pixels from 0 to 1 by 255.
        p: The chance of that.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[100, 128, 255]]], np.uint8)})
    >>> row.map(Pipeline("image", RandomSolarize(128, p=1)))[0]["image"][..., 0]
    array([[100, 127,   0]], dtype=uint8)
    """

    threshold: float
    p: float = 0.5

    _random = _colours = True
    _spelling = "RandomSolarize(threshold, p)"

    def __post_init__(self) -> None:
        if 0 < (first := numbers("threshold", self.threshold)[0]) < 1:
            raise ValueError(
                f"threshold is a level from 1 to 255, not a share of white. For {first:g} of white, give "
                f"RandomSolarize({math.ceil(255 * first)})"
            )
        vars(self).update(threshold=one_number("threshold", self.threshold, 1, 255), p=chance(self.p))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        plan.require_colours("RandomSolarize")
        plan.recolour(np.where(draw(1) < self.p, Change.SOLARIZE, Change.NOTHING), math.ceil(self.threshold))


@dataclass(frozen=True)
class GaussianBlur(Step):
    """Blur by a random amount, as torchvision does. It takes pixels of any type, and mirrors them beyond the edges.

    Args:
        kernel_size: The filter's height and width, or one number for both: odd. torchvision puts the width first.
        sigma: The least and greatest deviation in pixels, or one number.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[0, 0, 200, 0, 0]]], np.uint8)})
    >>> row.map(Pipeline("image", GaussianBlur(3, sigma=1)))[0]["image"][..., 0]
    array([[ 0, 55, 90, 55,  0]], dtype=uint8)
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    _random = True
    _spelling = "GaussianBlur(kernel_size, sigma)"

    def __post_init__(self) -> None:
        size, given = sides("kernel_size", self.kernel_size, 2), numbers("sigma", self.sigma)
        if not all(side % 2 for side in size):
            raise ValueError(f"kernel_size must be odd, not {quoted(self.kernel_size)}")
        if min(given) <= 0:
            raise ValueError(f"sigma must be above zero, not {quoted(self.sigma)}")
        vars(self).update(
            kernel_size=(size[0], size[-1]), sigma=bounds("sigma", given * 2 if len(given) == 1 else given, 0)
        )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        height, width = sides("kernel_size", self.kernel_size, 2)
        plan.blur((height, width), np.interp(draw(1)[:, 0], (0, 1), numbers("sigma", self.sigma)))
