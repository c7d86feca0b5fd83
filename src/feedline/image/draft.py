"""The core of a plan: the stages so far, the Frame after them, and the rows that the next step acts on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import DataError, blame, quoted
from feedline.image.frame import Frame
from feedline.image.pixels import Pixels
from feedline.image.stage import Stage


class Draft:
    """Starts a new stage where a step cannot join the Frame. Which are joined changes no pixel.

    Arguments and `size` always have a row for every image. A method leaves those that are not `chosen` as they are.
    """

    def __init__(self, pixels: Pixels) -> None:
        self.chosen = np.ones(len(pixels.shapes), bool)
        self._nested = False  # inside `only`, even if that has chosen every row of this block
        self._start(pixels)

    def _start(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self._stages: list[Stage] = []
        self._frame = Frame(pixels.shapes, pixels.dtype)
        self._channels = pixels.shape[2]
        height, width, _ = pixels.shape
        self.fixed = None if height is None or width is None else (height, width)  # the size, if all must have the same
        self._refuse(pixels.shapes.min(axis=1) < 1, pixels.shapes, "an image needs at least one pixel. Leave it out")

    @property
    def size(self) -> Array:
        """Each image's height and width, after the steps so far."""
        return self._frame.size

    @contextmanager
    def only(self, chosen: Array) -> Iterator[None]:
        """Act on these rows alone. If `fixed` changes inside, the images no longer need to have one size."""
        outer, fixed = (self.chosen, self._nested), self.fixed
        self.chosen, self._nested = self.chosen & chosen, True
        try:
            yield
        finally:
            self.chosen, self._nested = outer
            self.fixed = fixed if self.fixed == fixed else None

    def require(self, valid: Array, problem: str) -> None:
        self._refuse(~valid & self.chosen, self._frame.shapes, problem)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._frame.fill.dtype

    def _add(self, stage: Stage) -> None:
        self._stages.append(stage)
        self._frame = Frame(stage.shapes, stage.dtype)

    def _settle(self) -> None:
        """Do what the Frame holds, for a stage that needs whole images."""
        if not self._frame.idle:
            self._add(self._frame.placed())

    def _fill(self, fill: tuple[float, ...], name: str = "fill") -> Array:
        self._require_channels(len(fill), name)
        if self._dtype.kind != "f":
            limits = np.iinfo(self._dtype)
            if not all(value == int(value) and limits.min <= value <= limits.max for value in fill):
                raise DataError(f"{name} is {quoted(list(fill))}, which pixels of {self._dtype} cannot hold.")
        return np.array(fill, self._dtype)

    def _require_channels(self, count: int, name: str) -> None:
        if count == 1:
            return
        problem = f"{name} has values for {count} channels. Give it one value, or one for each channel"
        if self._channels not in (None, count):
            raise DataError(f"the images have {self._channels} channel{'s' * (self._channels != 1)}, but {problem}.")
        self.require(self._frame.source[:, 2] == count, problem)

    @staticmethod
    def _refuse(bad: Array, shapes: Array, problem: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise blame(DataError(f"the image has the shape {tuple(shapes[row].tolist())}, but {problem}."), row)
