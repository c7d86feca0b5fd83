"""Steps that draw from a fixed list of operations on colour and geometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.image.affine import affine
from feedline.image.colours import Change
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, optional_fill
from feedline.image.steps.geometry import method_named

# The operations: first those that are a `Change`, and then the others.
CHANGES = np.array([change for change in Change if change != Change.HUE])
SHARPNESS, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, ROTATE, OPERATIONS = range(len(CHANGES), len(CHANGES) + 7)


class Strongest(NamedTuple):
    """What the last bin of magnitude stands for."""

    shear: float
    shift: Array | float  # in pixels, along (y, x)
    degrees: float
    factor: float  # how far from 1
    bits: int  # that posterizing drops


@dataclass(frozen=True)
class RandAugment(Step):
    """Take `num_ops` random operations of one strength, as torchvision does.

    The 14 operations, all equally likely: none, shear and shift along each axis, rotate, brightness, saturation,
    contrast, sharpness, posterize, solarize, autocontrast and equalize. It takes uint8 pixels with one channel or
    three, and cannot be used with `masks` or `boxes`.

    Args:
        num_ops: How many operations an image gets, one after another.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many strengths there are.
        interpolation: "nearest" or "bilinear", or torchvision's constant for one.
        fill: The level of what a move uncovers, or one for each channel. None is black.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandAugment(num_ops=2, magnitude=9)))
    Dataset(8 rows; image: uint8[30, 40, 3])
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = None

    _random = _colours = True
    _spelling = "RandAugment(num_ops, magnitude, num_magnitude_bins, interpolation, fill)"

    def __post_init__(self) -> None:
        vars(self).update(
            num_ops=arguments.whole("num_ops", self.num_ops),
            magnitude=arguments.whole("magnitude", self.magnitude),
            **_settings(self),
        )
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(
                f"magnitude must be below num_magnitude_bins, which is {self.num_magnitude_bins}, not {self.magnitude}"
            )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        strongest = Strongest(0.3, 150 / 331 * plan.size, 30, 0.9, 4)
        for number in range(self.num_ops):
            _operate(self, plan, draw.inner(number)(2), np.full(len(plan.size), self.magnitude), strongest)


@dataclass(frozen=True)
class TrivialAugmentWide(Step):
    """Take one random operation of a random strength, as torchvision does.

    It has the operations and the limits of `RandAugment`, but a wider range of strengths.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: As for `RandAugment`.
        fill: As for `RandAugment`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", TrivialAugmentWide(interpolation="bilinear")))
    Dataset(8 rows; image: uint8[30, 40, 3])
    """

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = None

    _random = _colours = True
    _spelling = "TrivialAugmentWide(num_magnitude_bins, interpolation, fill)"

    def __post_init__(self) -> None:
        vars(self).update(_settings(self))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        points = draw(3)
        bins = (points[:, 2] * self.num_magnitude_bins).astype(np.int64)
        _operate(self, plan, points, bins, Strongest(0.99, 32, 135, 0.99, 6))


Policy = RandAugment | TrivialAugmentWide


def _settings(policy: Policy) -> dict[str, Any]:
    return {
        "num_magnitude_bins": arguments.whole("num_magnitude_bins", policy.num_magnitude_bins, least=2),
        "interpolation": method_named(policy.interpolation, "nearest", "bilinear"),
        "fill": optional_fill(policy.fill),
    }


def _operate(policy: Policy, plan: Plan, points: Array, bins: Array, strongest: Strongest) -> None:
    """One operation for each image. The first of its `points` picks that, and the second its direction."""
    plan.require_colours(type(policy).__name__)
    operation = (points[:, :1] * OPERATIONS).astype(np.int64)
    sign, bins, last = np.where(points[:, 1:2] < 0.5, -1, 1), bins[:, None], policy.num_magnitude_bins - 1

    def amount(most: Array | float, *operations: int) -> Array:
        """A column for each of these operations, with 0 for the images that have another."""
        signed: Array = sign * _between(0, most, bins, last)
        return signed * (operation == operations) if operations else signed

    matrices = affine(
        len(points),
        angle=-amount(strongest.degrees, ROTATE)[:, 0],
        translate=np.trunc(amount(strongest.shift, SHIFT_Y, SHIFT_X))[:, ::-1],
        shear=np.degrees(np.arctan(amount(strongest.shear, SHEAR_X, SHEAR_Y))),
        centre=np.where(operation == ROTATE, 0, -plan.size[:, ::-1] / 2),  # a shear keeps the top left corner
    )
    plan.warp(matrices, policy.interpolation, optional_fill(policy.fill))
    change = np.where(operation < len(CHANGES), CHANGES[operation % len(CHANGES)], Change.NOTHING)
    threshold = np.ceil((255 * _between(1, 0, bins, last)).astype(np.float32))
    bits = np.rint(8 - bins.astype(np.float32) / np.float32(last / strongest.bits))
    amounts = np.where(change == Change.SOLARIZE, threshold, 1 + amount(strongest.factor))
    plan.recolour(change, np.where(change == Change.POSTERIZE, bits, amounts))
    plan.sharpen(1 + amount(strongest.factor, SHARPNESS)[:, 0])


def _between(start: float, stop: Array | float, bins: Array, last: int) -> Array:
    """Evenly spaced values, rounded as PyTorch's `linspace` rounds them, since some are then cut to whole numbers."""
    end = np.asarray(stop, np.float32)
    step = ((end - np.float32(start)) / np.float32(last)).astype(np.float64)
    values = np.where(bins < (last + 1) // 2, start + step * bins, end - step * (last - bins))
    return values.astype(np.float32).astype(np.float64)
