"""Boxes on their way through the moves of their images, and the columns that have a value for each box."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns import column as columns
from feedline.columns.collate import as_array, is_array_type
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, blame, quoted
from feedline.image.affine import from_corner, hulls
from feedline.image.moves import Move

THINNEST = 1e-6  # pixels. What is left of a box that only touches the image is rounding error
MISSING = "Give an image with no boxes an empty list, with fill_missing and the value []."


@dataclass(frozen=True, eq=False)
class Boxes:
    """The corners (x1, y1, x2, y2) of all boxes of a block, the row that each is in, and how many each row has."""

    corners: Array
    owners: Array
    counts: Array

    @classmethod
    def of(cls, column: Column) -> "Boxes":
        corners, counts = _corners(column)
        boxes = cls(corners, np.repeat(np.arange(len(counts)), counts), counts)
        boxes._require(np.isfinite(corners), "a box must be four finite numbers", "Fix it, or remove it in a map")
        boxes._require(
            corners[:, :2] <= corners[:, 2:],
            "a box is (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2",
            "If these are (x, y, width, height), add the first two to the last two in a map",
        )
        return boxes

    def moved(self, size: Array, moves: Sequence[Move]) -> tuple[Spans, Array]:
        """The column after these moves of images of this size, and which of the boxes it still has."""
        corners, kept = _clipped(self.corners, size[self.owners])
        for move in moves:
            corners, visible = _clipped(_moved(corners, move, self.owners), move.after[self.owners])
            kept &= visible
        corners = corners.astype(np.float32)
        kept &= (corners[:, :2] < corners[:, 2:]).all(axis=1)
        return Spans.packed(corners[kept], self._counts(kept)), kept

    def labels(self, column: Column, kept: Array, boxes: Name) -> Column:
        """Of a column with a value for each box, the values of the boxes that are kept."""
        column = columns.numeric_form(column) if _is_whole(column) else column
        if columns.holds_sequences(column):
            spans = Spans.of(column)
            self._require_counts(spans.lengths, boxes)
            return Spans.packed(spans.gathered().values[kept], self._counts(kept))
        if isinstance(column, pa.Array) and arrow.is_list(column.type) and not column.null_count:
            self._require_counts(arrow.list_lengths(column), boxes)
            values = column.flatten().take(arrow.to_arrow(np.flatnonzero(kept)))
            return pa.LargeListArray.from_arrays(arrow.to_arrow(offsets_of(self._counts(kept))), values)
        rows = columns.row_values(column)
        for row, value in enumerate(rows):
            if value is None:
                raise blame(DataError(f"the labels of the boxes are missing. {MISSING}"), row)
            if not isinstance(value, list | tuple) and not (is_array_type(type(value)) and len(value.shape)):
                raise DataError(
                    f"box_labels needs a list with a value for each box, but found {quoted(value)}. A column with one "
                    "value for the whole image needs no mention: leave it out of box_labels."
                )
        self._require_counts(np.array([len(value) for value in rows], np.int64), boxes)
        chosen = zip(rows, np.split(kept, offsets_of(self.counts)[1:-1]), strict=False)
        return [value[keep] if is_array_type(type(value)) else list(compress(value, keep)) for value, keep in chosen]

    def _counts(self, kept: Array) -> Array:
        return np.bincount(self.owners[kept], minlength=len(self.counts))

    def _require(self, valid: Array, rule: str, way_out: str) -> None:
        if not valid.all():
            box = int(valid.all(axis=1).argmin())
            problem = f"{rule}, but found {quoted(self.corners[box].tolist(), 120)}. {way_out}."
            raise blame(DataError(problem), int(self.owners[box]))

    def _require_counts(self, lengths: Array, boxes: Name) -> None:
        if (lengths != self.counts).any():
            row = int((lengths != self.counts).argmax())
            problem = (
                f"box_labels needs a value for each box, but its length is {lengths[row]:,}, and that of "
                f"{quoted(boxes)} is {self.counts[row]:,}. Fix the row, or leave the column out of box_labels."
            )
            raise blame(DataError(problem), row)


def _is_whole(column: Column) -> bool:
    """Whether it is Arrow's, with no gaps."""
    return isinstance(column, pa.Array) and arrow.first_missing(column) is None


def _corners(column: Column) -> tuple[Array, Array]:
    """All boxes, and how many each row has."""
    found = arrow.from_arrow(column) if _is_whole(column) else column
    if columns.holds_sequences(found) and found.dtype.kind in "iuf":
        ragged = Spans.of(found).gathered()
        if ragged.values.shape[1:] == (4,) or not len(ragged.values):
            return ragged.values.reshape(-1, 4).astype(np.float64), ragged.lengths
    rows = [_of_row(value, row) for row, value in enumerate(columns.row_values(column))]
    return np.concatenate([np.zeros((0, 4)), *rows]), np.array([len(boxes) for boxes in rows], np.int64)


def _of_row(value: Any, row: int) -> Array:
    if value is None:
        raise blame(DataError(f"the boxes are missing. {MISSING}"), row)
    found = quoted(value, 120)
    with suppress(ValueError):  # lists of several lengths
        boxes = as_array(value)
        if boxes.shape[:1] == (0,) or (boxes.shape[1:] == (4,) and boxes.dtype.kind in "iuf"):
            return boxes.reshape(-1, 4).astype(np.float64)
        if boxes.ndim and boxes.dtype.kind in "iuf":
            found = f"the shape {boxes.shape}"
    problem = (
        f"boxes must be numbers of the shape (n, 4), with (x1, y1, x2, y2) for each, but found {found}. Give them that "
        "shape in a map; a single box is [[x1, y1, x2, y2]]."
    )
    raise blame(DataError(problem), row)


def _moved(corners: Array, move: Move, owners: Array) -> Array:
    if move.kind == "warp":
        return hulls(from_corner(move.how, move.before, move.after)[owners], corners)
    before, how = _at_corners(move.before[owners]), _at_corners(move.how[owners])
    if move.kind == "flip":
        return np.where(how, before - corners[:, [2, 3, 0, 1]], corners)
    moved: Array = corners * (how / before) if move.kind == "resize" else corners - how
    return moved


def _clipped(corners: Array, size: Array) -> tuple[Array, Array]:
    """Also whether each still has an area."""
    corners = corners.clip(0, _at_corners(size))
    return corners, (corners[:, 2:] - corners[:, :2]).min(axis=1) > THINNEST


def _at_corners(pairs: Array) -> Array:
    """Pairs (y, x) as (x, y, x, y)."""
    return pairs[:, [1, 0, 1, 0]]
