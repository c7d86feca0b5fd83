"""The step that runs a user's function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.collate import as_array, is_array_type
from feedline.columns.column import is_instance
from feedline.columns.memory import Array
from feedline.errors import quoted
from feedline.image.pixels import is_pixel_type
from feedline.image.plan import Plan
from feedline.image.step import Draw, Step


@dataclass(frozen=True)
class Apply(Step):
    """Run a function of your own on each image. The steps before and after it stay as fast as they are.

    Like a `map`, it is Python for each row, so give the loader `num_workers`. A batch's images are all in memory when
    it runs, so put it after the step that makes them small.

    Args:
        fn: `fn(image, rng)` gets an array of height x width x channels, which it may change, and a NumPy `Generator`
            that depends only on the seed, the epoch and the row. It returns such an array, or a Pillow image. With
            `masks` or `boxes` it must keep the size, and inside `RandomApply` or `RandomChoice` the type.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> row = fl.as_dataset({"image": np.array([[[0, 55]]], np.uint8)})
    >>> row.map(Pipeline("image", Apply(lambda image, rng: 255 - image)))[0]["image"][..., 0]
    array([[255, 200]], dtype=uint8)
    """

    fn: Callable[[Array, np.random.Generator], Any] = field(repr=False)  # or its address would be in a cache's name

    _random = True
    _spelling = "Apply()"

    def __post_init__(self) -> None:
        arguments.function("fn", self.fn)
        try:
            with suppress(ValueError):  # a function written in C may not tell its arguments
                inspect.signature(self.fn).bind(None, None)
        except TypeError:
            raise TypeError("Apply calls fn(image, rng), so the function must take two arguments") from None

    def __repr__(self) -> str:
        return f"Apply({getattr(self.fn, '__name__', type(self.fn).__name__)})"

    def _plan(self, plan: Plan, draw: Draw) -> None:
        seeds = (draw(1)[:, 0] * 2.0**53).astype(np.int64).tolist()
        plan.apply(lambda image, row: _image(self.fn(image, np.random.default_rng(seeds[row]))))


def _image(value: Any) -> Array:
    """A copy, since a function may write its next result into the same array."""
    found = quoted(value) if value is None else f"a {type(value).__name__}"
    if is_array_type(type(value)) or is_instance(value, "PIL.Image", "Image"):
        image = np.array(as_array(value), order="C")
        if image.ndim in (2, 3) and is_pixel_type(image.dtype):
            return image
        found = f"{image.dtype}{list(image.shape)}"
    raise TypeError(
        "the function given to Apply must return the image, also if it was changed in place, as height x width x "
        f"channels of integers, float32 or float64. It returned {found}"
    )
