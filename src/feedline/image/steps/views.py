"""The step that makes several pictures of each image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from feedline import arguments
from feedline.columns.column import Uneven
from feedline.columns.memory import Array
from feedline.errors import DataError, at_row, blamed
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step, plan_steps, step_list, walk
from feedline.image.steps.apply import Apply

View = tuple[str, int | None, tuple[Step, ...]]  # its name, its count of copies if it has an axis for them, its steps


@dataclass(frozen=True, init=False)
class Views(Step):
    """Make several views of each image, which is decoded once, and replace its column by one for each name.

    The steps before it are shared. Those after it, and the Pipeline's `layout`, apply to each view, which draws its
    own random numbers. It cannot be used with `masks` or `boxes`.

    Args:
        views: For each name, a list of steps; or `(count, steps)` for that many views, as (batch, count, ...).

    >>> import numpy as np
    >>> import feedline as fl
    >>> from feedline.image import Pipeline, RandomResizedCrop
    >>> photos = fl.as_dataset({"image": np.zeros((8, 30, 40, 3), np.uint8)})
    >>> photos.map(Pipeline("image", Views(wide=[RandomResizedCrop(24)], near=(4, [RandomResizedCrop(8)]))))
    Dataset(8 rows; wide: uint8[24, 24, 3], near: uint8[4, 8, 8, 3])
    """

    views: tuple[View, ...]

    _spelling = "Views(views)"

    def __init__(self, /, **views: Step | Sequence[Step] | tuple[int, Step | Sequence[Step]]) -> None:
        if not views:
            raise ValueError("Views needs at least one name with its steps, as in Views(wide=[RandomResizedCrop(224)])")
        vars(self).update(views=tuple(_view(name, value) for name, value in views.items()))

    def __repr__(self) -> str:
        parts = (f"{name}={(count, list(steps)) if count else list(steps)}" for name, count, steps in self.views)
        return f"Views({', '.join(parts)})"

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(name for name, _, _ in self.views)

    @property
    def _inner(self) -> Sequence[Sequence[Step]]:
        return [steps for _, _, steps in self.views]

    def _plan(self, plan: Plan, draw: Draw) -> None:
        raise NotImplementedError  # a Pipeline calls `_run`

    def _run(self, plan: Plan, after: Sequence[Step], draw: Draw, planar: bool) -> dict[str, Array | Uneven]:
        # An Apply runs the steps before it at once. From images in memory, that decodes nothing again.
        apart = any(isinstance(step, Apply) for step in walk([self, *after]))
        if apart:
            plan.hold()
        branches = []
        for number, (_, count, steps) in enumerate(self.views):
            with _as_rows(count or 1):
                branches.append(plan.branch(count or 1))
                plan_steps([*steps, *after], branches[-1], draw.inner(number).repeated(count or 1))
        results = [branch.run(planar) for branch in branches] if apart else plan.run_branches(branches, planar)
        made = zip(self.views, results, strict=True)
        return {name: _grouped(name, images, count) if count else images for (name, count, _), images in made}


def _view(name: str, value: Any) -> View:
    count = None
    if isinstance(value, tuple | list) and len(value) == 2 and hasattr(value[0], "__index__"):
        count, value = arguments.whole(f"the count of {name}", value[0], least=1), value[1]
    return name, count, step_list("Views", value)


@contextmanager
def _as_rows(copies: int) -> Iterator[None]:
    """An error that is marked with the position of a copy gets that of its row."""
    try:
        yield
    except Exception as error:
        if (position := blamed(error)) is not None:
            at_row(error, position // copies)
        raise


def _grouped(name: str, images: Array | Uneven, count: int) -> Array | Uneven:
    if not isinstance(images, Uneven):
        return images.reshape(len(images) // count, count, *images.shape[1:])
    rows = [Uneven(images[first : first + count]) for first in range(0, len(images), count)]
    if any(image.shape != row[0].shape for row in rows for image in row):
        raise DataError(
            f"the {count} views of an image need one size. End their steps with one that sets it, such as "
            "RandomResizedCrop or Resize((224, 224)), or give each view a name of its own.",
            column=name,
        )
    return Uneven(row.stacked() for row in rows)
