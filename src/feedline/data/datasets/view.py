"""Some rows of another dataset, and the choice of rows that `split` makes. A seed's parts never change."""

import math
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from numbers import Real
from typing import Any, cast

import numpy as np

from feedline import arguments
from feedline.columns.block import naming
from feedline.columns.column import describe, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Mixed
from feedline.data.datasets.link import Link, Narrowed
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.errors import DataError, quoted, warn
from feedline.plan.permutation import Purpose, derive, permutation


class View(Link):
    def __init__(self, parent: Dataset, rows: range | Array, kind: str) -> None:
        super().__init__(parent)
        self._rows = rows
        self._kind = kind

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def _pins(self) -> bool:  # type: ignore[override]
        return self._kind == "split"

    def _asks(self, request: Request) -> tuple[Dataset, Request]:
        request = request.at(self._in_parent(request.indices))
        return self._parent, replace(request, pinned=True) if self._traits.random and self._pins else request

    def _in_parent(self, indices: Array) -> Array:
        rows = self._rows
        return rows.start + rows.step * indices if isinstance(rows, range) else rows[indices]

    def _repeats(self) -> bool:
        return self._kind == "select" and not isinstance(self._rows, range) and len(np.unique(self._rows)) < len(self)

    def _narrowed(self, names: Collection[Name], whole: bool) -> Narrowed:
        def remake(parent: Dataset) -> Dataset:
            if parent is self._parent:
                return self
            view = copy(self)
            Link.__init__(view, parent)
            return view

        return Narrowed(names, remake)

    def _identity_after(self, identity: Identity) -> Identity:
        return identity.then(self._kind, self._chosen())

    def _signature_after(self, signature: str) -> str:
        return digest(signature, self._chosen())

    def _setting(self) -> str:
        return f"{self._kind} of {len(self):,} rows #{digest(self._chosen())[:6]}"

    def _chosen(self) -> Array:
        rows = self._rows
        return np.array([-1, rows.start, rows.step, len(rows)]) if isinstance(rows, range) else rows


def split(dataset: Dataset, ratios: Any, seed: int, stratify: Name | None, shuffle: bool) -> list[range | Array]:
    """The indices of each part."""
    size = len(dataset)
    sizes = _sizes(size, ratios)
    key = derive(arguments.whole("seed", seed), Purpose.SPLIT)
    bounds = list(pairwise(offsets_of(sizes).tolist()))
    if not arguments.flag("shuffle", shuffle) and seed:
        warn(f"seed={seed} has no effect, since shuffle=False splits the rows in their order. Leave one of them out.")
    if any(cast(Mixed, mix)._repeats() for mix in dataset._redrawn()):
        warn(
            "this mix repeats the rows of a small source to fill its length, so its parts may share rows. Split each "
            "source, and mix the training parts."
        )
    if not shuffle and stratify is None:
        return [range(start, stop) for start, stop in bounds]
    order = permutation(size, key) if shuffle else np.arange(size)
    if stratify is None:
        return [order[start:stop] for start, stop in bounds]

    # Line the rows up by label, and deal them along a pattern in which every stretch follows the ratios.
    labels = _labels(dataset, stratify)[order]
    lined_up = np.argsort(labels, kind="stable")
    due = np.concatenate([(np.arange(count) + 0.5) / max(1, count) for count in sizes])
    pattern = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(due, kind="stable")]
    parts = np.empty(size, np.int64)
    parts[lined_up] = pattern[np.lexsort((pattern, labels[lined_up]))]  # a label's first rows go to the first part
    return [order[parts == part] for part in range(len(sizes))]


def _sizes(total: int, ratios: Any) -> list[int]:
    """Each share rounded down; the rows left over go to the largest remainders."""
    if isinstance(ratios, str) or not isinstance(ratios, Iterable):
        raise TypeError(f"ratios must be a list such as [0.9, 0.1], not {quoted(ratios)}")
    given = list(ratios)
    if len(given) < 2 or not all(isinstance(r, Real) and 0 <= float(r) < math.inf for r in given) or not sum(given):
        raise ValueError(f"ratios must be two or more numbers, none negative and not all zero, not {quoted(given)}")
    exact = [Fraction(str(float(ratio))) for ratio in given]
    shares = [total * ratio / sum(exact) for ratio in exact]
    sizes = [math.floor(share) for share in shares]
    for part in sorted(range(len(sizes)), key=lambda part: sizes[part] - shares[part])[: total - sum(sizes)]:
        sizes[part] += 1
    return sizes


def _labels(dataset: Dataset, name: Name) -> Array:
    """A number for each row's label, by first appearance, so that encoding the labels does not change the parts."""
    dataset._require([arguments.column_name("stratify", name)])
    source = dataset._only([name])
    scanning.refuse_random(source, "stratify")
    codes: dict[Any, int] = {}
    found = [np.zeros(0, np.int64)]
    for block in scanning.column_blocks(source, "finding labels", [name]):
        with naming(name):
            values = row_values(block[name])
            if any(isinstance(value, list | dict | np.ndarray) for value in values):
                raise DataError(f"stratify needs one label a row, but found {describe(block[name])}.")
        found.append(np.array([codes.setdefault(v if v == v else None, len(codes)) for v in values], np.int64))
    return np.concatenate(found)
