"""What the steps of a pipeline are, their random numbers, and checks of the arguments that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.data.request import Request
from feedline.errors import quoted
from feedline.image.pixels import Pixels
from feedline.image.plan import Plan
from feedline.image.sizes import LONGEST
from feedline.plan.permutation import derive

DRAWS = 32  # the numbers set aside for each row and step


@dataclass(frozen=True, eq=False)
class Draw:
    """`draw(n)` gives n random numbers in [0, 1) for each image: the same ones at every call, and at most DRAWS.

    `path` tells the step from all others: its number in the pipeline, and then in each step that holds it.
    """

    request: Request
    path: tuple[int, ...] = ()

    def __call__(self, count: int) -> Array:
        from feedline.kernels.permutation import uniform

        request = self.request
        epochs = np.broadcast_to(request.epochs, request.indices.shape)
        out = np.empty((len(epochs), count))
        for epoch in set(epochs.tolist()):
            rows = epochs == epoch
            positions = (request.indices[rows, None] * DRAWS + np.arange(count)).ravel()
            points = np.empty(len(positions))
            uniform(np.uint64(derive(request.seed, epoch, *self.path)), positions, points)
            out[rows] = points.reshape(-1, count)
        return out

    def inner(self, number: int) -> "Draw":
        """Other numbers, for one part of this step."""
        return Draw(self.request, (*self.path, number))

    def repeated(self, copies: int) -> "Draw":
        """For a block in which each row stands `copies` times, every copy with its own numbers."""
        request = self.request.part(np.arange(len(self.request.indices)).repeat(copies))
        return Draw(request.at(request.indices * copies + np.arange(len(request.indices)) % copies), self.path)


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
    _colours: ClassVar[bool] = False  # it needs levels from black to white, so it cannot follow Normalize

    @property
    def _reads(self) -> tuple[str, ...]:
        """The columns that it takes sizes from."""
        return ()

    @property
    def _inner(self) -> Sequence[Sequence["Step"]]:
        """The lists of steps that it holds, of which a picture takes at most one."""
        return ()

    @abstractmethod
    def _plan(self, plan: Plan, draw: Draw) -> None: ...


def plan_steps(steps: Iterable[Step], plan: Plan, draw: Draw) -> int:
    """Returns the count of random steps. Only those are numbered, so that adding a plain one changes no draw."""
    number = 0
    for step in steps:
        number += step._random
        step._plan(plan, draw.inner(number))
    return number


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, each followed by those inside it."""
    for step in steps:
        yield step
        for inner in step._inner:
            yield from walk(inner)


def step_list(owner: str, value: Any) -> tuple[Step, ...]:
    """One step or a list of them, as a tuple."""
    steps = tuple(value) if isinstance(value, list | tuple) else (value,)
    for step in steps:
        if isinstance(step, Decoder):
            raise ValueError(f"{type(step).__name__} must be the first step of a Pipeline")
        if not isinstance(step, Step):
            raise TypeError(
                f"{owner} takes the steps of feedline.image, such as Decode() or Resize(256), not {quoted(step)}. For "
                "a function of your own, use Apply(fn), or map or random_map before or after the Pipeline"
            )
    return steps


def side(name: str, value: Any, *, least: int = 1) -> int:
    pixels = arguments.whole(name, value, least=least)
    if pixels > LONGEST:
        raise ValueError(f"{name} must be at most {LONGEST:,} pixels, not {pixels:,}")
    return pixels


def sides(name: str, value: Any, *counts: int, least: int = 1) -> tuple[int, ...]:
    """One number of pixels, or a sequence of one of these lengths."""
    values = several(value)
    if len(values) not in (1, *counts):
        raise ValueError(f"{name} must be one integer, or {' or '.join(map(str, counts))} of them, not {quoted(value)}")
    return tuple(side(name, each, least=least) for each in values)


def numbers(name: str, value: Any) -> tuple[float, ...]:
    """One finite number or several, as a tuple."""
    values = several(value)
    if not values or not all(isinstance(each, Real) and not isinstance(each, bool) for each in values):
        raise TypeError(f"{name} must be one or more numbers, not {quoted(value)}")
    if not all(map(math.isfinite, values)):
        raise ValueError(f"{name} must be finite, not {quoted(value)}")
    return tuple(map(float, values))


def one_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    number, *more = numbers(name, value)
    if more or not least <= number <= most:
        raise ValueError(f"{name} must be one number {_span(least, most)}, not {quoted(value)}")
    return number


def chance(value: Any) -> float:
    return one_number("p", value, 0, 1)


def bounds(name: str, value: Any, least: float, most: float = math.inf) -> tuple[float, ...]:
    pair = numbers(name, value)
    if len(pair) != 2 or not least <= pair[0] <= pair[1] <= most:
        raise ValueError(f"{name} must be two numbers {_span(least, most)}, the lesser first, not {quoted(value)}")
    return pair


def positive_range(name: str, value: Any, *, zero: bool = False) -> tuple[float, ...]:
    pair = numbers(name, value)
    if len(pair) != 2 or not 0 <= pair[0] <= pair[1] or not pair[1 if zero else 0]:
        raise ValueError(f"{name} must be two positive numbers, the lesser first, not {quoted(value)}")
    return pair


def optional_fill(value: Any) -> tuple[float, ...] | None:
    return None if value is None else numbers("fill", value)


def _span(least: float, most: float) -> str:
    return f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"


def several(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
