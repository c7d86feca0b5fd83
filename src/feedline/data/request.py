"""What a dataset is asked for."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.columns.layout import Name
from feedline.columns.memory import Array

# Odd, so that multiplying by it, which wraps around, spreads small numbers over all of int64.
_SPREAD = np.int64(0x5851F42D4C957F2D)


class Apart(Exception):
    """The batches of this request have to be fetched one by one."""


@dataclass(frozen=True, eq=False)
class Request:
    """The rows at `indices` (int64, in range). `epochs` has one for each row where a batch runs across epochs.

    `clock` collects the seconds that each kind of transform takes. `several` says that the rows are those of several
    batches: a source whose columns would then take another form than in each batch alone raises `Apart`. `row_slices`
    asks for only a part of each row, as a line of (start, length), and is for datasets that know their `_lengths`.
    `again` must be set wherever bad records are skipped. The rows may then be asked for once more, so they must survive
    a function that changes them in place; and a column that is dropped later is computed too, since it may prove bad.
    The column `borrowed` will only be read, and then replaced: so it need not be a copy, and may be `BorrowedBytes`.
    A row whose entry in `salts` is not 0 gets other random numbers than its epoch and index alone would give it.
    With `pinned`, a mix with a length gives the rows of its first epoch, whatever `epochs` says.
    A caller that gives `guards` copies the rows before it closes them, so until then they may lie in a mapped file.
    The columns `uneven` will be padded on other axes than the first, so a user's arrays in them may differ on any.
    """

    indices: Array
    seed: int = 0
    epochs: int | Array = 0
    clock: dict[str, float] = field(default_factory=dict)
    several: bool = False
    row_slices: Array | None = None
    again: bool = False
    borrowed: Name | None = None
    salts: Array | None = None
    pinned: bool = False
    guards: ExitStack | None = None
    uneven: tuple[Name, ...] = ()

    @classmethod
    def empty(cls) -> "Request":
        return cls(np.zeros(0, np.int64))

    @property
    def keys(self) -> Array:
        """What a random transform takes for the rows' indices."""
        return self.indices if self.salts is None else self.indices + self.salts * _SPREAD

    def salted(self, salts: int | Array) -> "Request":
        earlier = np.zeros_like(self.indices) if self.salts is None else self.salts
        return replace(self, salts=earlier * _SPREAD + salts)

    def __str__(self) -> str:
        if (self.indices < 0).any():  # in a rank's own share, rows have no numbers
            return f"of this rank's share ({len(self.indices):,} of them)"
        return np.array2string(self.indices, separator=", ", threshold=16, edgeitems=5, max_line_width=1000)

    def at(self, indices: Array) -> "Request":
        """The same rows, by their indices in another dataset."""
        return self.having(indices=indices)

    def having(self, **fields: object) -> "Request":
        """As `dataclasses.replace`, but many times quicker: every task and every link of a chain needs one."""
        request = object.__new__(Request)
        vars(request).update(vars(self), **fields)
        return request

    def part(self, rows: slice | Array) -> "Request":
        request = self.at(self.indices[rows])
        vars(request).update(
            epochs=self.epochs if isinstance(self.epochs, int) else self.epochs[rows],
            row_slices=None if self.row_slices is None else self.row_slices[rows],
            salts=None if self.salts is None else self.salts[rows],
            borrowed=None,
        )
        return request
