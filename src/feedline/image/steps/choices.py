"""Steps that hold other steps, and take some of them for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import quoted
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, chance, numbers, plan_steps, step_list, walk
from feedline.image.steps.colour import Normalize
from feedline.image.steps.views import Views


@dataclass(frozen=True)
class RandomApply(Step):
    """Take all of these steps or none, at random, as torchvision does.

    Args:
        transforms: A list of steps.
        p: The chance that they are taken.

    >>> import feedline as fl
    >>> from feedline.image import ColorJitter, Pipeline
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)))
    Dataset(8 rows; image: uint8[30, 40, 3])
    """

    transforms: Sequence[Step]
    p: float = 0.5

    _random = True
    _spelling = "RandomApply(transforms, p)"

    def __post_init__(self) -> None:
        vars(self).update(transforms=_branch("RandomApply", self.transforms), p=chance(self.p))
        if not self.transforms:
            raise ValueError("RandomApply needs at least one step")

    @property
    def _inner(self) -> Sequence[Sequence[Step]]:
        return (self.transforms,)

    def _plan(self, plan: Plan, draw: Draw) -> None:
        _choose(plan, draw, [self.transforms, ()], [self.p, 1 - self.p])


@dataclass(frozen=True)
class RandomChoice(Step):
    """Take one of several choices at random, as torchvision does.

    Args:
        transforms: The choices. Each is a step or a list of steps, and an empty list leaves the image as it is.
        p: A weight for each choice. They need not add up to 1, and are equal by default.

    >>> import feedline as fl
    >>> from feedline.image import CenterCrop, Pipeline, RandomResizedCrop, Resize
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", RandomChoice([RandomResizedCrop(16), [Resize(20), CenterCrop(16)]])))
    Dataset(8 rows; image: uint8[16, 16, 3])
    """

    transforms: Sequence[Step | Sequence[Step]]
    p: Sequence[float] | None = None

    _random = True
    _spelling = "RandomChoice(transforms, p)"

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, list | tuple):
            raise TypeError(f"RandomChoice takes a list of choices, not {quoted(self.transforms)}")
        if not self.transforms:
            raise ValueError("RandomChoice needs at least one choice")
        weights = (1.0,) * len(self.transforms) if self.p is None else numbers("p", self.p)
        if len(weights) != len(self.transforms) or min(weights) < 0 or not max(weights):
            raise ValueError(
                f"p must have a weight for each of the {len(self.transforms)} choices, none below zero and not all "
                f"zero, not {quoted(self.p)}"
            )
        vars(self).update(transforms=tuple(_branch("RandomChoice", each) for each in self.transforms), p=weights)

    @property
    def _inner(self) -> Sequence[Sequence[Step]]:
        return [(each,) if isinstance(each, Step) else each for each in self.transforms]

    def _plan(self, plan: Plan, draw: Draw) -> None:
        _choose(plan, draw, self._inner, numbers("p", self.p))


def _branch(owner: str, value: Any) -> tuple[Step, ...]:
    steps = step_list(owner, value)
    for step in walk(steps):
        if isinstance(step, Normalize | Views):
            raise ValueError(
                f"{type(step).__name__} changes the form of the column, so every image must take it. Put it after "
                f"{owner}, not inside"
            )
    return steps


def _choose(plan: Plan, draw: Draw, branches: Sequence[Sequence[Step]], weights: Sequence[float]) -> None:
    ends = np.cumsum(weights)
    picks = np.searchsorted(ends / ends[-1], draw(1)[:, 0], side="right")
    before, after = plan.fixed, set()
    for number in np.flatnonzero(weights).tolist():
        plan.fixed = before
        with plan.only(picks == number):
            plan_steps(branches[number], plan, draw.inner(number))
            after.add(plan.fixed)
    plan.fixed = after.pop() if len(after) == 1 else None
