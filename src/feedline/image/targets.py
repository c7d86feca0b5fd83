"""The masks and boxes of a pipeline, which repeat each move of their images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, Uneven, is_instance, is_text_or_bytes, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import DataError, blame, quoted
from feedline.image.boxes import Boxes
from feedline.image.decode import Decode
from feedline.image.moves import Move
from feedline.image.pixels import Pixels, from_arrays
from feedline.image.plan import Plan

MASK_FILL = 255
# For each EXIF orientation, the map from the stored picture to the upright one. See `affine`.
TURNS = np.zeros((9, 2, 3))
TURNS[:5, 0, 0], TURNS[:5, 1, 1] = (1, 1, -1, -1, 1), (1, 1, 1, -1, -1)
TURNS[5:, 0, 1], TURNS[5:, 1, 0] = (1, -1, -1, 1), (1, 1, -1, -1)


@dataclass(frozen=True)
class Targets(Picklable):
    """The options of a `Pipeline` that have these names."""

    masks: tuple[Name, ...] = ()
    boxes: tuple[Name, ...] = ()
    box_labels: tuple[Name, ...] = ()
    mask_fill: int = MASK_FILL
    annotated: str | None = None

    @classmethod
    def checked(cls, image: Name, masks: Any, boxes: Any, box_labels: Any, mask_fill: Any, annotated: Any) -> "Targets":
        if not isinstance(mask_fill, Integral) or isinstance(mask_fill, bool):
            raise TypeError(f"mask_fill must be a class number, not {quoted(mask_fill)}")
        targets = cls(
            _names("masks", masks),
            _names("boxes", boxes),
            _names("box_labels", box_labels),
            int(mask_fill),
            None if annotated is None else arguments.one_of("annotated", annotated, "stored", "upright"),
        )
        names = [image, *targets.names]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{quoted(twice[0])} can be only one of the image, masks, boxes and box_labels")
        if targets.box_labels and len(targets.boxes) != 1:
            raise ValueError("box_labels needs boxes to name the one column that they label")
        if mask_fill != MASK_FILL and not targets.masks:
            raise ValueError("mask_fill needs masks. To fill the image's padding, give fill to the step that pads")
        if annotated and not targets.names:
            raise ValueError("annotated needs masks or boxes. Decode turns every image upright without it")
        return targets

    @property
    def names(self) -> tuple[Name, ...]:
        return *self.masks, *self.boxes, *self.box_labels

    def options(self) -> list[str]:
        """As `name=value`, those that have been set."""
        given = {name: value for name, value in vars(self).items() if value != getattr(Targets, name)}
        return [f"{name}={_as_given(value)!r}" for name, value in given.items()]

    def followed(self, columns: Columns, images: Pixels, plan: Plan) -> dict[Name, Column]:
        """The columns, after the moves that the plan has made of the images."""
        size = images.shapes[:, :2]
        turns = np.ones(len(size), np.int64) if images.turns is None else images.turns
        drawn = np.zeros((2, len(size)), bool)  # whether a mask shows that it was drawn on the stored, or the upright
        made: dict[Name, Column] = {}
        for name in self.masks:
            with naming(name):
                masks = _opened(columns[name], columns)
                own = np.ones_like(turns) if masks.turns is None else masks.turns
                told = _told_by(masks.shapes[:, :2], size, turns)
                # A mask with an EXIF turn of its own has been turned upright by that.
                turning = self._turning(size, np.where(own == 1, turns, 1), told, "its mask was")
                _require_size(masks, turning.before, self.annotated)
                drawn |= np.where(own == 1, told, [own == turns, np.zeros(len(size), bool)])
                made[name] = self._moved(masks, [turning, *plan.moves], plan.fixed)
        for name in self.boxes:
            with naming(name):
                boxes = Boxes.of(columns[name])
                turning = self._turning(size, np.where(boxes.counts > 0, turns, 1), drawn, "its boxes were")
                made[name], kept = boxes.moved(turning.before, [turning, *plan.moves])
            for labels in self.box_labels:
                with naming(labels):
                    made[labels] = boxes.labels(columns[labels], kept, name)
        return made

    def _turning(self, size: Array, turns: Array, told: Array, what: str) -> Move:
        """The move from the picture that was annotated to the upright one, which has this size."""
        stored = told[0] if self.annotated is None else self.annotated == "stored"
        unknown = (turns != 1) & (told[0] == told[1])
        if self.annotated is None and unknown.any():
            row = int(unknown.argmax())
            problem = (
                f"the photo has the EXIF orientation {turns[row]}, and nothing tells which way up {what} drawn. Give "
                'the Pipeline annotated="stored" if on the pixels as the file stores them, or annotated="upright" if '
                "on the photo as a viewer shows it."
            )
            raise blame(DataError(problem), row)
        turns = np.where(stored, turns, 1)
        return Move("warp", np.where(turns[:, None] > 4, size[:, ::-1], size), size, TURNS[turns])

    def _moved(self, masks: Pixels, moves: Sequence[Move], fixed: tuple[int, int] | None) -> Column:
        plan = Plan(masks)
        turning, *later = moves
        fill = self._fill(masks.dtype, any(move.kind in ("window", "warp") for move in later))
        plan.warp(turning.how, "nearest", None, turning.after)
        for move in later:
            plan.repeat(move, fill)
        plan.fixed = fixed
        planes = plan.run(False)
        return Uneven(plane[..., 0] for plane in planes) if isinstance(planes, Uneven) else planes[..., 0]

    def _fill(self, dtype: np.dtype[Any], needed: bool) -> tuple[float, ...]:
        if needed and dtype.kind != "f" and not np.iinfo(dtype).min <= self.mask_fill <= np.iinfo(dtype).max:
            raise DataError(
                f"mask_fill is {self.mask_fill}, which masks of {dtype} cannot hold. Choose a value from "
                f"{np.iinfo(dtype).min} to {np.iinfo(dtype).max}, and have the loss ignore that."
            )
        return (self.mask_fill,)


def _names(option: str, value: Any) -> tuple[Name, ...]:
    none = value is None or (isinstance(value, list | tuple) and not value)
    return () if none else arguments.column_names(option, value)


def _as_given(value: Any) -> Any:
    return value if not isinstance(value, tuple) else value[0] if len(value) == 1 else list(value)


def _opened(column: Column, others: Columns) -> Pixels:
    """Masks may be files or arrays, whichever their images are."""
    masks = Decode("P")._open(column, others) if _holds_files(column) else from_arrays(column)
    if (masks.shapes[:, 2] != 1).any():
        row = int((masks.shapes[:, 2] != 1).argmax())
        problem = (
            f"a mask must be height x width, with one class number a pixel, but found the shape "
            f"{tuple(masks.shapes[row].tolist())}. Turn its colours or planes into class numbers in a map."
        )
        raise blame(DataError(problem), row)
    return masks


def _holds_files(column: Column) -> bool:
    if isinstance(column, np.ndarray) or is_text_or_bytes(column):
        return is_text_or_bytes(column)
    first = next((value for value in row_values(column) if value is not None), None)
    kinds = bytes, bytearray, memoryview, str, os.PathLike, dict
    return isinstance(first, kinds) or is_instance(first, "PIL.Image", "Image")


def _told_by(masks: Array, size: Array, turns: Array) -> Array:
    """Whether each mask can have been drawn on the stored picture only, and whether on the upright one only."""
    differ = (turns > 4) & (size[:, 0] != size[:, 1])
    stored = differ & (masks == size[:, ::-1]).all(axis=1)
    return np.stack([stored, differ & ~stored])


def _require_size(masks: Pixels, expected: Array, annotated: str | None) -> None:
    found = masks.shapes[:, :2]
    if (found != expected).any():
        row = int((found != expected).any(axis=1).argmax())
        (height, width), (tall, wide) = found[row].tolist(), expected[row].tolist()
        way_out = "Check that they belong together, and give them one size."
        if annotated and (height, width) == (wide, tall):
            way_out = f'If the photo has an EXIF turn, annotated="{annotated}" is wrong for it: leave that option out.'
        problem = f"the mask is {height:,} x {width:,} pixels, but its image is {tall:,} x {wide:,}. {way_out}"
        raise blame(DataError(problem), row)
