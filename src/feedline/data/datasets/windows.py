"""Windows over the rows of a series: an index with an entry for each group, which copies no value until it is asked."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, take
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of
from feedline.columns.windows import covered, folded, stretches
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, spread
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.series import Groups, arranged
from feedline.errors import DataError, at_row, blamed, quoted, warn

# The batches that a loader holds take at most FLIGHT_SHARE of the series' size, and of a large series at most
# ENOUGH_BYTES and LARGE_SHARE of it.
FLIGHT_SHARE, LARGE_SHARE, ENOUGH_BYTES = 0.39, 0.15, 1 << 24


class Windows(Dataset):
    """Think of the parent's rows as lined up group by group, and sorted. `_sorted` has the index at each position.

    Group `g` begins at the position `_firsts[g]`, and has the windows from `_offsets[g]` up to `_offsets[g + 1]`.
    """

    _kind = "windows"

    def __init__(self, parent: Dataset, length: int, stride: int, by: Name | None, order: Name | None) -> None:
        groups = Groups.single(len(parent)) if by is None else Groups.read(parent, by, "by")
        sizes = groups.sizes
        self._parent = parent
        self._length, self._stride, self._by, self._order = length, stride, by, order
        self._sorted = arranged(parent, groups, order)
        self._firsts = offsets_of(sizes)[:-1]
        self._offsets = offsets_of(np.maximum(0, (sizes - length) // stride + 1))
        self._values = groups.values  # of `by`
        self._names = parent._known_columns()
        known, first = parent._traits, Columns({}, 0)
        with suppress(DataError):  # it comes again when the rows are used
            first = scanning.first_row(parent)
        size = first.nbytes * len(parent)
        self._traits = replace(
            known,
            pads={},
            packed_length=None,
            flight_bytes=int(min(FLIGHT_SHARE * size, ENOUGH_BYTES + LARGE_SHARE * size)),
            features={name: own for name, own in (known.features or {}).items() if name == by} or None,
            neighbours=known.neighbours.windowed(length, stride < length, by, self._names or first.data),
        )
        self._measure_depth()
        self._warn_of_short(sizes)

    @classmethod
    def checked(cls, parent: Dataset, length: int, stride: int, by: Name | None, order: Name | None) -> "Windows":
        length, stride = arguments.whole("length", length, least=1), arguments.whole("stride", stride, least=1)
        keys = [arguments.column_name(role, name) for role, name in (("by", by), ("order", order)) if name is not None]
        if by is not None and by == order:
            raise ValueError(f"by and order both name {quoted(by)}. by tells the series, and order the time in each")
        if parent._traits.random:
            raise ValueError(
                "windows needs rows that stay as they are, but a random transform (or a mix with a length) before it "
                "gives other rows in every epoch. Put that after windows."
            )
        parent._require(keys)
        if parent._traits.neighbours.scattered:
            group = "" if by is None else f", or by series with group={quoted(by)}"
            warn(
                "these rows come from a shuffled split, so their windows skip the rows that went to the other parts, "
                f"and lie between them in time. Split by time with shuffle=False{group}."
            )
        return cls(parent, length, stride, by, order)

    def _warn_of_short(self, sizes: Array) -> None:
        short = np.flatnonzero(sizes < self._length)
        if self._by is None and len(short):
            warn(f"there is no window of {self._length:,} rows, since the dataset has only {len(self._parent):,}.")
        elif len(short):
            (first,) = Columns({0: take(self._values, short[:1])}, 1).to_rows()
            value = first[0].item() if isinstance(first[0], np.generic) else first[0]
            verb = "has" if len(short) == 1 else "have"
            warn(
                f"{len(short):,} of the {len(sizes):,} groups of {quoted(self._by)} {verb} "
                f"fewer than {self._length:,} rows, and so no window. That leaves out {int(sizes[short].sum()):,} of "
                f"{len(self._parent):,} rows. The first is {quoted(value)}, with {int(sizes[short[0]]):,}."
            )

    def __len__(self) -> int:
        return int(self._offsets[-1])

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return (self._parent,)

    def _located(self, indices: Array) -> tuple[Array, Array]:
        """Each window's group, and the position of its first row."""
        if self._by is None:
            return np.zeros(len(indices), np.int64), indices * self._stride
        groups = owners_of(self._offsets, indices)
        return groups, self._firsts[groups] + (indices - self._offsets[groups]) * self._stride

    def _rows_at(self, positions: Array) -> Array:
        return positions if self._sorted is None else self._sorted[positions].astype(np.int64)

    @cached_property
    def _stepped(self) -> Dataset | None:
        """What gives the columns that gain an axis. None if there are none."""
        if self._names is None or self._by not in self._names:
            return self._parent
        others = [name for name in self._names if name != self._by]
        return self._parent._only(others) if others else None

    def _fetch(self, request: Request) -> Columns:
        groups, starts = self._located(request.indices)
        if not len(groups) and self._traits.user_code:
            return Columns({}, 0)
        # Where bad records are skipped, a fault in a column that was dropped before leaves its windows out too.
        source = self._parent if request.again else self._stepped
        own = Request(starts, clock=request.clock, several=request.several, again=request.again)
        block = Columns({}, 0) if source is None else self._read(source, own)
        data: dict[Name, Column] = {}
        for name in block.data if self._names is None else self._names:
            with naming(name):
                data[name] = take(self._values, groups) if name == self._by else folded(block[name], self._length)
        return Columns(data, len(groups), block.layout if self._traits.user_code else self._parent._sample().layout)

    def _read(self, source: Dataset, request: Request) -> Columns:
        """The rows of the windows that begin at these positions, one window after another."""
        if not len(request.indices):
            return source._fetch(request).to_columns()
        if self._sorted is None:
            with suppress(DataError):  # it comes again below, where its row is known
                if (block := source._stretches(request, self._length)) is not None:
                    return block
        positions, starts = covered(request.indices, self._length)  # a row that windows share is computed once
        rows = request.at(self._rows_at(positions))
        try:
            return stretches(source._fetch(rows).to_columns(), starts, self._length)
        except Exception as error:
            if (row := blamed(error)) is not None:
                blaming.point(error, source, rows.part(slice(row, row + 1)))
                if isinstance(error, DataError):  # so that skipping leaves out each window that holds the record
                    at_row(error, int(np.argmax((starts <= row) & (row < starts + self._length))))
            raise

    def _origins(self, request: Request) -> Origins:
        origins = self._parent._origins(Request(self._rows_at(self._located(request.indices)[1])))
        return replace(origins, sites=[site._replace(unit=f"window from {site.unit}") for site in origins.sites])

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        if self._names is not None and not set(names) < set(self._names):
            return self
        narrowed = copy(self)
        narrowed._parent, narrowed._names = self._parent._only(names, whole), list(names)
        return narrowed

    def _identity(self) -> Identity:
        arrays = [self._firsts, self._offsets, *([] if self._sorted is None else [self._sorted])]
        samples = (array[spread(len(array))].astype(np.int64) for array in arrays)
        return self._parent._identity().then("windows", self._length, self._stride, *samples)

    def _signature(self) -> str:
        return digest(self._parent._signature(), "windows", (self._length, self._stride, self._by, self._order))

    def _setting(self) -> str:
        options = {"stride": self._stride, "by": self._by, "order": self._order}
        return f"windows({self._length}, {', '.join(f'{k}={quoted(v)}' for k, v in options.items() if v is not None)})"
