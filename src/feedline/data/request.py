"""What a dataset is asked for."""

from dataclasses import dataclass, field

import numpy as np

from feedline.columns.layout import Name
from feedline.columns.memory import Array


class Apart(Exception):
    """The batches of this request have to be fetched one by one."""


@dataclass(frozen=True, eq=False)
class Request:
    """The rows at `indices` (int64, in range). `epochs` has one for each row where a batch runs across epochs.

    `clock` collects the seconds that each kind of transform takes. `several` says that the rows are those of several
    batches: a source whose columns would then take another form than in each batch alone raises `Apart`. `row_slices`
    asks for only a part of each row, as a line of (start, length), and is for datasets that know their `_lengths`.
    With `again`, the rows may be asked for once more, so they must survive a function that changes them in place.
    The column `borrowed` will only be read, and then replaced: so it need not be a copy, and may be `BorrowedBytes`.
    """

    indices: Array
    seed: int = 0
    epochs: int | Array = 0
    clock: dict[str, float] = field(default_factory=dict)
    several: bool = False
    row_slices: Array | None = None
    again: bool = False
    borrowed: Name | None = None

    def __str__(self) -> str:
        return np.array2string(self.indices, separator=", ", threshold=16, edgeitems=5, max_line_width=1000)

    def at(self, indices: Array) -> "Request":
        """The same rows, by their indices in another dataset."""
        return Request(
            indices, self.seed, self.epochs, self.clock, self.several, self.row_slices, self.again, self.borrowed
        )

    def part(self, rows: slice | Array) -> "Request":
        epochs = self.epochs if isinstance(self.epochs, int) else self.epochs[rows]
        row_slices = None if self.row_slices is None else self.row_slices[rows]
        return Request(self.indices[rows], self.seed, epochs, self.clock, self.several, row_slices, self.again)
