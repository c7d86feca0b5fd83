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
from feedline.columns.column import describe
from feedline.columns.keys import Keys, by_first_row
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, ranges
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Mixed
from feedline.data.datasets.link import Link, Narrowed
from feedline.data.identity import Identity, digest
from feedline.data.neighbours import Neighbours
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.series import Groups
from feedline.errors import DataError, quoted, warn
from feedline.plan.parts import parts_of_groups, rarest_labels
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

    def _keeps_stretches(self, starts: Array, length: int) -> bool:
        return self._rises and bool((self._in_parent(starts + length - 1) - self._in_parent(starts) < length).all())

    @cached_property
    def _rises(self) -> bool:
        rows = self._rows
        return rows.step > 0 if isinstance(rows, range) else bool((rows[1:] > rows[:-1]).all())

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


def parts(
    dataset: Dataset, ratios: Any, seed: int, stratify: Name | None, shuffle: bool, group: Name | None
) -> tuple[Dataset, ...]:
    views = tuple(dataset._view(rows, "split") for rows in split(dataset, ratios, seed, stratify, shuffle, group))
    if shuffle and group is None:
        for view in views:
            view._traits = replace(view._traits, neighbours=replace(view._traits.neighbours, scattered=True))
    return views


def split(
    dataset: Dataset, ratios: Any, seed: int, stratify: Name | None, shuffle: bool, group: Name | None = None
) -> list[range | Array]:
    """The indices of each part."""
    given = _ratios(ratios)
    sizes = _sizes(len(dataset), given)
    key = derive(arguments.whole("seed", seed), Purpose.SPLIT)
    if not arguments.flag("shuffle", shuffle) and seed:
        warn(f"seed={seed} has no effect, since shuffle=False splits the rows in their order. Leave one of them out.")
    if any(cast(Mixed, mix)._repeats() for mix in dataset._redrawn()):
        warn(
            "this mix repeats the rows of a small source to fill its length, so its parts may share rows. Split each "
            "source, and mix the training parts."
        )
    if group is not None:
        dataset._require([arguments.column_name("group", group)])
    _check_overlap(dataset._traits.neighbours, shuffle, group)
    if group is None:
        found = _by_rows(dataset, sizes, key if shuffle else None, stratify)
    else:
        found = _by_groups(dataset, sizes, key if shuffle else None, stratify, group)
    if any(ratio and not len(rows) for ratio, rows in zip(given, found, strict=True)):
        cause = (
            "there are too few rows" if group is None else f"the groups of {quoted(group)} are too few or too uneven"
        )
        warn(
            f"split leaves a part empty: the parts have {quoted(list(map(len, found)), 200)} rows, since {cause} for "
            f"the ratios {quoted(given, 200)}. Give that part a larger ratio, or 0 if it is meant to be empty."
        )
    return found


def _check_overlap(neighbours: Neighbours, shuffle: bool, group: Name | None) -> None:
    if not neighbours.overlap or (group is not None and group == neighbours.series):
        return
    way_out = "Split the rows by time, with shuffle=False, and then call windows on each part"
    if neighbours.series is not None:
        name = quoted(neighbours.series)
        way_out += f" (stratify={name} cuts each series). Or keep each series in one part, with group={name}"
    if shuffle:
        raise ValueError(
            "these rows are windows that overlap, so a shuffled split would put the same values into training and "
            f"validation. {way_out}."
        )
    warn(f"these rows are windows that overlap, so those on the two sides of a cut share values. {way_out}.")


def _by_groups(
    dataset: Dataset, sizes: list[int], key: int | None, stratify: Name | None, name: Name
) -> list[range | Array]:
    if stratify == name:
        raise ValueError(
            f"stratify would share out the rows of each {quoted(name)}, and group would keep them together. Leave one "
            "of them out."
        )
    scanning.refuse_random(dataset._only([name]), "split(group=...)")
    groups = Groups.read(dataset, name, "group")
    count = len(groups.values)
    order = np.arange(count) if key is None else permutation(count, key)
    labels = np.zeros(count, np.int64)
    if stratify is not None:
        labels = rarest_labels(groups.by_row(), _labels(dataset, stratify), count)
    dealt = np.empty(count, np.int64)
    dealt[order] = parts_of_groups(groups.sizes[order], labels[order], sizes)
    starts, lengths, owners = groups.bounds[:-1], np.diff(groups.bounds), dealt[groups.numbers]
    return [ranges(starts[owners == part], lengths[owners == part]) for part in range(len(sizes))]


def _by_rows(dataset: Dataset, sizes: list[int], key: int | None, stratify: Name | None) -> list[range | Array]:
    size, bounds = len(dataset), list(pairwise(offsets_of(sizes).tolist()))
    if key is None and stratify is None:
        return [range(start, stop) for start, stop in bounds]
    order = np.arange(size) if key is None else permutation(size, key)
    if stratify is None:
        return [order[start:stop] for start, stop in bounds]

    # Line the rows up by label, and deal them along a pattern in which every stretch follows the ratios.
    labels = _labels(dataset, stratify)[order]
    lined_up = np.argsort(labels, kind="stable")
    due = np.concatenate([(np.arange(count) + 0.5) / max(1, count) for count in sizes])
    pattern = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(due, kind="stable")]
    dealt = np.empty(size, np.int64)
    dealt[lined_up] = pattern[np.lexsort((pattern, labels[lined_up]))]  # a label's first rows go to the first part
    return [order[dealt == part] for part in range(len(sizes))]


def _ratios(ratios: Any) -> list[Any]:
    if isinstance(ratios, str) or not isinstance(ratios, Iterable):
        raise TypeError(f"ratios must be a list such as [0.9, 0.1], not {quoted(ratios)}")
    given = list(ratios)
    if len(given) < 2 or not all(isinstance(r, Real) and 0 <= float(r) < math.inf for r in given) or not sum(given):
        raise ValueError(f"ratios must be two or more numbers, none negative and not all zero, not {quoted(given)}")
    return given


def _sizes(total: int, ratios: list[Any]) -> list[int]:
    """Each share rounded down; the rows left over go to the largest remainders."""
    exact = [Fraction(str(float(ratio))) for ratio in ratios]
    shares = [total * ratio / sum(exact) for ratio in exact]
    sizes = [math.floor(share) for share in shares]
    for part in sorted(range(len(sizes)), key=lambda part: sizes[part] - shares[part])[: total - sum(sizes)]:
        sizes[part] += 1
    return sizes


def _labels(dataset: Dataset, name: Name) -> Array:
    """A number for each row's label. Missing ones share a number."""
    dataset._require([arguments.column_name("stratify", name)])
    source = dataset._only([name])
    scanning.refuse_random(source, "stratify")
    codes: dict[Any, int] = {}
    found = [np.zeros(0, np.int64)]
    for block in scanning.column_blocks(source, "finding labels", [name]):
        with naming(name):
            if (keys := Keys.of(block[name])) is None:
                raise DataError(f"stratify needs one label a row, but found {describe(block[name])}.")
        found.append(keys.numbered(codes))
    return by_first_row(np.concatenate(found))
