"""Making a plan's first stages read images that were decoded smaller, and still give the geometry of the full ones."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from feedline.columns.memory import Array
from feedline.image.frame import Placing
from feedline.image.resampling import CORNER, EXTENT, INSET, PARTS, WHOLE, WINDOW, Resizing
from feedline.image.stage import Stage, table_of


def spare_factor(stages: Sequence[Stage], copies: int = 1) -> Array:
    """How many times smaller each image could be, and still have all the pixels that the first resize gives.

    Only `Placing`s may come before that resize. Each image has `copies` rows in the stages.
    """
    spare: Array = np.full((len(stages[0].shapes), 2), PARTS)
    for stage in stages:
        if not isinstance(stage, Placing):
            spare = np.minimum(spare, stage.table[:, WINDOW] // stage.table[:, WHOLE])
            break
        spare[(stage.frame.low > 0) | (stage.frame.high != stage.frame.size)] = 1  # padding ends at a full-size pixel
    least: Array = spare.reshape(-1, 2 * copies).min(axis=1)
    return least


def reading_reduced(
    stages: Sequence[Stage], sizes: Array, factors: Array, insets: Array
) -> tuple[list[Stage], Array, Array]:
    """The stages for images of these small `sizes`. See `Reduced` for the other arguments.

    If they hold no resize, further stages need the sizes and insets that are returned with them.
    """
    done: list[Stage] = []
    factors = factors[:, None]
    for stage in stages:
        if isinstance(stage, Placing):
            frame, small = copy(stage.frame), factors > 1
            low, high, before, after = _covering(frame.needed()[:, :2] + insets, frame.size, factors)
            frame.source = table_of(sizes, frame.source[:, 2])
            frame.corner = np.where(small, np.where(frame.step == 1, low, high - 1), frame.corner)
            frame.size, frame.high = (np.where(small, high - low, each) for each in (frame.size, frame.high))
            done.append(stage._of(frame))
            sizes, insets = frame.size, np.where(frame.step == 1, before, after)
            continue
        assert isinstance(stage, Resizing)
        table = stage.table.copy()
        low, high, before, _ = _covering(table[:, CORNER] + insets, table[:, WINDOW], factors)
        table[:, 0], table[:, CORNER], table[:, WINDOW] = sizes[:, 1], low, high - low
        table[:, INSET], table[:, EXTENT] = before * PARTS // factors, table[:, EXTENT] // factors
        return [*done, stage._of(table), *stages[len(done) + 1 :]], sizes, insets
    return done, sizes, insets


def _covering(start: Array, size: Array, factors: Array) -> tuple[Array, Array, Array, Array]:
    """The first small pixel under a span of full ones and that after the last, and by how much they stick out."""
    low, high = start // factors, -(-(start + size) // factors)
    return low, high, start - low * factors, high * factors - start - size
