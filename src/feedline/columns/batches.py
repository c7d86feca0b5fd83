"""Cutting one block of columns into the batches of a task."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from feedline.columns import column as columns
from feedline.columns.block import Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, SharedPad, longest_rows, pad_batches
from feedline.columns.ragged import Ragged, Spans, unchecked

Padding = Mapping[Name, Pad] | Pad | None


@dataclass(frozen=True, eq=False)
class LazyBatches:
    """Finished batches, to be walked once, whose dicts and views are made only then.

    Those are much of a small batch's cost, and half as dear when made one by one in memory that is in the cache.
    """

    pieces: dict[Name, Iterator[Any]]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        values = zip(*self.pieces.values(), strict=True) if self.pieces else repeat((), self.count)
        return _dicts(len(self.pieces))(tuple(self.pieces), values)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


@lru_cache(64)
def _dicts(width: int) -> Callable[[tuple[Name, ...], Iterable[tuple[Any, ...]]], Iterator[Any]]:
    """As `dict(zip(names, row))` for each row, in a third of the time. Nothing but numbers goes into the code."""
    entries = ", ".join(f"names[{i}]: v{i}" for i in range(width))
    targets = ", ".join(f"v{i}" for i in range(width))
    return eval(f"lambda names, rows: ({{{entries}}} for [{targets}] in rows)")  # type: ignore[no-any-return]


def cut(block: Columns, cuts: Array, padding: Padding) -> tuple[LazyBatches | list[Any], int]:
    """The batches, of which batch `b` has the rows `cuts[b]:cuts[b + 1]`, and about how many bytes they take.

    A batch is the same whichever others are cut with it. A single Pad is for every ragged column.
    """
    named = padding if isinstance(padding, Mapping) else {}
    block.require(named)
    pieces: dict[Name, Iterator[Any]] = {}
    added: dict[Name, Iterator[Any]] = {}
    size, shared = 0, _shared_widths(block, named, cuts) if named else {}
    bounds = cuts.tolist()
    even = len(set(map(operator.sub, bounds[1:], bounds))) == 1
    for name, column in block.data.items():
        with naming(name):
            column = columns.numeric_form(column)
            how = padding if isinstance(padding, Pad) and isinstance(column, Spans) else named.get(name)
            if how is None:
                size += columns.nbytes(column)
                pieces[name] = _slices(columns.export(column), cuts, bounds, even)
            else:
                padded, nbytes = pad_batches(name, column, how, cuts, shared.get(name))
                size += nbytes
                pieces[name] = padded.pop(name)
                added |= padded
    batches = LazyBatches(pieces | added, len(cuts) - 1)
    return batches if block.layout is None else list(map(block.layout.build, batches)), size


def uneven_names(padding: Padding) -> tuple[Name, ...]:
    """The columns that are padded on other axes than the first."""
    return tuple(name for name, how in padding.items() if how.axis != 0) if isinstance(padding, Mapping) else ()


def _shared_widths(block: Columns, pads: Mapping[Name, Pad], cuts: Array) -> dict[Name, Array]:
    """For each column that shares its width, the sizes of each batch's longest row in all that do."""
    sharing = {name: how.columns for name, how in pads.items() if isinstance(how, SharedPad)}
    longest = {}
    for name in sharing:
        with naming(name):
            longest[name] = longest_rows(block[name], pads[name], cuts)
    return {name: np.maximum.reduce([longest[other] for other in others]) for name, others in sharing.items()}


def _slices(column: Array | Ragged | list[Any], cuts: Array, bounds: list[int], even: bool) -> Iterator[Any]:
    """`bounds` is `cuts` as a list, and `even` says that all batches have one size."""
    if even and isinstance(column, np.ndarray):
        return iter(column.reshape(len(bounds) - 1, bounds[1], *column.shape[1:]))  # twice as fast as slicing
    if not isinstance(column, Ragged):
        return (column[start:stop] for start, stop in pairwise(bounds))
    values, offsets = column.values, column.offsets
    return (
        unchecked(values[first:last], offsets[start : stop + 1] - first)
        for (start, stop), (first, last) in zip(pairwise(bounds), pairwise(offsets[cuts].tolist()), strict=True)
    )
