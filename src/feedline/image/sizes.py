"""Sizes that each row gives in its own columns."""

from collections.abc import Sequence

import numpy as np

from feedline.columns.block import Columns, naming
from feedline.columns.column import describe, export
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.errors import DataError, blame

LONGEST = 1 << 20  # pixels along a side: beyond any real image, and safe to multiply


def named_in(size: Sequence[int | str]) -> tuple[str, ...]:
    """The columns that a size names."""
    return tuple(each for each in size if isinstance(each, str))


def integers(columns: Columns, name: Name, user: str) -> Array:
    with naming(name):
        sizes = export(columns[name]) if len(columns) else np.zeros(0, np.int64)
        if not isinstance(sizes, np.ndarray) or sizes.dtype.kind not in "iu" or sizes.size != len(sizes):
            raise DataError(
                f"{user} needs one integer a row for a size, but found {describe(columns[name])}. Make it one with "
                "cast, or in a map."
            )
    return sizes.ravel()


def sides_in(columns: Columns, name: Name) -> Array:
    """The heights or widths that a resize or a crop takes from a column."""
    sides = integers(columns, name, "a resize or a crop")
    wrong = (sides < 1) | (sides > LONGEST)
    if wrong.any():
        row = int(wrong.argmax())
        problem = f"a size must be from 1 to {LONGEST:,} pixels, but found {sides[row]:,}. Fix it, or filter it out."
        raise blame(DataError(problem, column=name), row)
    return sides
