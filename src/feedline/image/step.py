"""What the steps of a pipeline are, and checks of the arguments that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, ClassVar

from feedline import arguments
from feedline.columns.block import Columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import quoted
from feedline.image.pixels import Pixels
from feedline.image.plan import Plan

Draw = Callable[[int], Array]  # `draw(n)` gives n random numbers in [0, 1) for each image

LONGEST = 1 << 20  # pixels along a side: beyond any real image, and safe to multiply


class Decoder(Picklable, ABC):
    """A pipeline's first step, which turns a column into images."""

    @property
    def _reads(self) -> tuple[Name, ...]:
        """The other columns that it needs."""
        return ()

    @abstractmethod
    def _open(self, column: Column, others: Columns) -> Pixels: ...


class Step(Picklable, ABC):
    """A change to images. It only adds to the plan, which then does the work of many steps in one pass."""

    _random: ClassVar[bool] = False

    @abstractmethod
    def _plan(self, plan: Plan, draw: Draw) -> None: ...


def side(name: str, value: Any, *, least: int = 1) -> int:
    pixels = arguments.whole(name, value, least=least)
    if pixels > LONGEST:
        raise ValueError(f"{name} must be at most {LONGEST:,} pixels, not {pixels:,}")
    return pixels


def sides(name: str, value: Any, *counts: int, least: int = 1) -> tuple[int, ...]:
    """One number of pixels, or a sequence of one of these lengths."""
    values = _several(value)
    if len(values) not in (1, *counts):
        raise ValueError(f"{name} must be one integer, or {' or '.join(map(str, counts))} of them, not {quoted(value)}")
    return tuple(side(name, each, least=least) for each in values)


def height_and_width(value: Any) -> tuple[int, int]:
    size = sides("size", value, 2)
    return size[0], size[-1]


def numbers(name: str, value: Any) -> tuple[float, ...]:
    """One finite number or several, as a tuple."""
    values = _several(value)
    if not values or not all(isinstance(each, Real) and not isinstance(each, bool) for each in values):
        raise TypeError(f"{name} must be one or more numbers, not {quoted(value)}")
    if not all(map(math.isfinite, values)):
        raise ValueError(f"{name} must be finite, not {quoted(value)}")
    return tuple(map(float, values))


def _several(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
