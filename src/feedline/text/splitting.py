"""Splitting lists of examples, and the arguments of a text dataset's `split`."""

import random
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns
from feedline.columns.layout import Name
from feedline.data.datasets.table import Table
from feedline.errors import quoted, warn
from feedline.text.coders import ObjectCoder
from feedline.text.columns import FieldColumn

T = TypeVar("T")
E = TypeVar("E", bound=Mapping[str, Any])


def rationed_split(
    examples: Iterable[T], train_ratio: float, val_ratio: float | None, test_ratio: float, shuffle: bool
) -> tuple[list[T], list[T], list[T]]:
    """Deal a list into training, validation and test lists. For a dataset, use its `split`, which takes a seed.

    Args:
        examples: Any items.
        train_ratio: The first part's share. The three shares add up to 1.
        val_ratio: The second's, or None to leave it empty.
        test_ratio: The third's.
        shuffle: Deal them in a random order. As in Podium, `random.seed` chooses it, so call that on every rank.

    >>> rationed_split(range(5), 0.6, None, 0.4, shuffle=False)
    ([0, 1, 2], [], [3, 4])
    """
    return _dealt([list(examples)], train_ratio, val_ratio, test_ratio, shuffle)


def stratified_split(
    examples: Iterable[E],
    train_ratio: float,
    val_ratio: float | None,
    test_ratio: float,
    strata_field_name: str,
    shuffle: bool,
) -> tuple[list[E], list[E], list[E]]:
    """`rationed_split` for each label on its own. The parts have the labels in sorted order.

    Args:
        examples: The examples.
        train_ratio: As in `rationed_split`.
        val_ratio: As in `rationed_split`.
        test_ratio: As in `rationed_split`.
        strata_field_name: The field with the labels.
        shuffle: As in `rationed_split`.

    >>> train, _, test = stratified_split([{"y": (None, y)} for y in "babaaa"], 0.5, None, 0.5, "y", shuffle=False)
    >>> [example["y"][1] for example in train]
    ['a', 'a', 'b']
    """

    def label(example: E) -> Any:
        return example[strata_field_name][1]

    groups = [list(group) for _, group in groupby(sorted(examples, key=label), label)]
    return _dealt(groups, train_ratio, val_ratio, test_ratio, shuffle)


def _dealt(
    groups: Sequence[list[T]], train: float, val: float | None, test: float, shuffle: bool
) -> tuple[list[T], list[T], list[T]]:
    shares = [train, val or 0, test]
    if not all(isinstance(share, Real) and share >= 0 for share in shares) or abs(sum(shares) - 1) > 0.0101:
        raise ValueError(f"the ratios must add up to 1, with none negative, not {quoted([train, val, test])}")
    parts: tuple[list[T], list[T], list[T]] = [], [], []
    for group in groups:
        if arguments.flag("shuffle", shuffle):
            random.shuffle(group)
        first = round(train * len(group))
        last = first if val is None else max(first, len(group) - round(test * len(group)))
        for part, items in zip(parts, (group[:first], group[first:last], group[last:]), strict=True):
            part += items
    for name, share, part in zip(("train_ratio", "val_ratio", "test_ratio"), shares, parts, strict=True):
        if share and not part:
            warn(f"{name}={share} leaves its part of {sum(map(len, parts)):,} examples empty. Give it a larger share.")
    return parts


def ratios_of(split_ratio: Any) -> Any:
    if not isinstance(split_ratio, Real):
        return split_ratio
    if not 0 < float(split_ratio) < 1:
        raise ValueError(f"split_ratio must lie between 0 and 1, or be a list such as [5, 3, 2], not {split_ratio}")
    return [split_ratio, round(1 - float(split_ratio), 15)]


def keys_of(size: int, columns: Sequence[FieldColumn]) -> Table:
    """What is split in a text dataset's place, since reading that would finalise its vocabularies with all rows.

    It has a number for each row's value in each of the `columns`.
    """
    rows = np.arange(size)
    data: dict[Name, Any] = {0: rows}  # a table needs a column, and no field has this name
    for column in columns:
        values = [tuple(value) if isinstance(value, list) else value for value in column.tokens.values(rows)]
        data[column.field.name] = ObjectCoder().codes([values])
    return Table(Columns(data, size))
