"""Steps that turn, shear, scale and shift the image within its frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.errors import quoted
from feedline.image.affine import affine, hulls, inverted
from feedline.image.plan import Plan
from feedline.image.sizes import LONGEST
from feedline.image.step import Draw, Step, numbers, optional_fill, positive_range
from feedline.image.steps.geometry import method_named


@dataclass(frozen=True)
class RandomAffine(Step):
    """Turn, shift, scale and shear at random, as torchvision does. The image keeps its size.

    Args:
        degrees: The least and greatest clockwise turn, or one number for that much either way.
        translate: The greatest shift across and down, as shares of the width and the height.
        scale: The least and greatest factor.
        shear: The least and greatest slant across in degrees, or one number for that much either way. Two more
            numbers give the slant down.
        interpolation: "nearest" or "bilinear", or torchvision's constant for one.
        fill: The value of the pixels that the image leaves bare, or one for each channel.
        center: The point (x, y) to turn about, in pixels from the top left corner. Without it, the middle.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> square = fl.as_dataset({"image": np.array([[[1, 2], [3, 4]]], np.uint8)})
    >>> square.map(Pipeline("image", RandomAffine((90, 90))))[0]["image"][..., 0].tolist()
    [[3, 1], [4, 2]]
    """

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = 0
    center: Sequence[float] | None = None

    _random = True
    _spelling = "RandomAffine(degrees, translate, scale, shear, interpolation, fill, center)"

    def __post_init__(self) -> None:
        translate = _pair("translate", self.translate)
        if translate and not 0 <= min(translate) <= max(translate) <= 1:
            raise ValueError(f"translate must be two shares from 0 to 1, not {quoted(self.translate)}")
        vars(self).update(
            translate=translate,
            scale=None if self.scale is None else positive_range("scale", self.scale),
            shear=None if self.shear is None else _angles("shear", self.shear, 2, 4),
            **_shared(self),
        )

    def _plan(self, plan: Plan, draw: Draw) -> None:
        points = draw(6)
        slants = (*numbers("shear", self.shear or (0, 0)), 0, 0)
        matrices = affine(
            len(points),
            angle=np.interp(points[:, 0], (0, 1), self.degrees),
            translate=np.rint((2 * points[:, 1:3] - 1) * (self.translate or 0) * plan.size[:, ::-1]),
            scale=np.interp(points[:, 3], (0, 1), self.scale or (1, 1)),
            shear=slants[:4:2] + points[:, 4:] * np.subtract(slants[1:4:2], slants[:4:2]),
            centre=_pivots(self.center, plan.size),
        )
        plan.warp(matrices, self.interpolation, optional_fill(self.fill))


@dataclass(frozen=True)
class RandomRotation(Step):
    """Turn by a random angle, as torchvision does.

    Args:
        degrees: The least and greatest anticlockwise turn, or one number for that much either way.
        interpolation: As for `RandomAffine`.
        expand: Grow the image to hold all of the turned one. It assumes a turn about the middle.
        center: As for `RandomAffine`.
        fill: As for `RandomAffine`.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[1, 2, 3]]], np.uint8)})
    >>> row.map(Pipeline("image", RandomRotation((90, 90), expand=True)))[0]["image"][..., 0].tolist()
    [[3], [2], [1]]
    """

    degrees: float | Sequence[float]
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: float | Sequence[float] | None = 0

    _random = True
    _spelling = "RandomRotation(degrees, interpolation, expand, center, fill)"

    def __post_init__(self) -> None:
        vars(self).update(expand=arguments.flag("expand", self.expand), **_shared(self))

    def _plan(self, plan: Plan, draw: Draw) -> None:
        angles = np.interp(draw(1)[:, 0], (0, 1), self.degrees)
        matrices = affine(len(angles), angle=-angles, centre=_pivots(self.center, plan.size))
        size = None
        if self.expand:
            size, plan.fixed = _holding(matrices, plan.size), None
            if self.center is None:
                size = np.where(angles[:, None] % 180 == 90, plan.size[:, ::-1], size)
        plan.warp(matrices, self.interpolation, optional_fill(self.fill), size)


def _holding(matrices: Array, size: Array) -> Array:
    """The whole pixels that each turned image touches, counted as torchvision counts them."""
    half = size[:, ::-1] / 2
    edges = np.trunc((hulls(inverted(matrices), np.hstack([-half, half])) + np.tile(half, 2)) * 1e4) / 1e4
    sizes: Array = (np.ceil(edges[:, 2:]) - np.floor(edges[:, :2]))[:, ::-1]
    return sizes


def _pivots(center: Sequence[float] | None, size: Array) -> Array:
    return np.zeros(2) if center is None else np.subtract(center, size[:, ::-1] / 2)


def _shared(step: RandomAffine | RandomRotation) -> dict[str, Any]:
    center = _pair("center", step.center)
    if center and max(map(abs, center)) > LONGEST:  # far beyond, rounding would leave an expanded image no pixels
        raise ValueError(f"center must be at most {LONGEST:,} pixels from the corner, not {quoted(step.center)}")
    return {
        "degrees": _angles("degrees", step.degrees, 2),
        "interpolation": method_named(step.interpolation, "nearest", "bilinear"),
        "fill": optional_fill(step.fill),
        "center": center,
    }


def _pair(name: str, value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    if len(pair := numbers(name, value)) != 2:
        raise ValueError(f"{name} must be two numbers, for x and y, not {quoted(value)}")
    return pair


def _angles(name: str, value: Any, *counts: int) -> tuple[float, ...]:
    given = numbers(name, value)
    bounds = (-given[0], given[0]) if len(given) == 1 else given
    if len(bounds) not in counts or any(low > high for low, high in zip(bounds[::2], bounds[1::2], strict=True)):
        ranges = "a range" if len(counts) == 1 else "one or two ranges"
        raise ValueError(
            f"{name} must be a number that is not negative, or {ranges}, the lesser first, not {quoted(value)}"
        )
    return bounds
