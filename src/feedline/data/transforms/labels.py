"""Turning labels into numbers: by their place among some classes, or by a hash."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from feedline import arguments
from feedline.columns import arrow
from feedline.columns.block import Block
from feedline.columns.column import Column
from feedline.columns.labels import SPELLED, Counts, Hashing, Lookup, hashable_array, is_missing, label_array
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.transform import Effects, Transform, fitted_for
from feedline.errors import DataError, blame, blamed, quoted, warn

MOST_BUCKETS = 1 << 32
# What classes may be: their Python types, and tests for the Arrow types in which no label can be one of them.
_CLASS_KINDS: dict[str, tuple[Any, list[Callable[[pa.DataType], bool]]]] = {
    "text": (str, [arrow.is_number, arrow.is_bytes]),
    "numbers": (Real, [arrow.is_text, arrow.is_bytes, pa.types.is_temporal]),
    "bytes": (bytes, [arrow.is_text, arrow.is_number, pa.types.is_temporal]),
    "dates or times": (SPELLED[:-1], [arrow.is_number, arrow.is_bytes]),
}


@dataclass(frozen=True)
class EncodeLabels(Transform):
    name: Name
    labels: tuple[Any, ...]
    listed: bool = field(default=False, repr=False)  # the rows hold lists, which no rows of JSON or objects can show
    unknown: bool = False  # the first label stands for all that are not listed
    steps: int = field(default=0, repr=False)  # the rows are windows of this length, which keep their shape

    _kind = "encode_labels"
    _spelling = "EncodeLabels(name, labels)"

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.labels, 0 if self.unknown else -1)

    @cached_property
    def _effects(self) -> Effects:
        names = (self.name,)
        return Effects(reads=names, writes=names, classes={self.name: list(self.labels)}, takes_dictionaries=True)

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed({self.name: self}, _encoded)

    def _codes_of(self, array: pa.Array) -> Array:
        if self.unknown:
            self._refuse_other_type(array)
        codes = self._lookup(array)
        if not self.unknown and codes.min(initial=0) < 0:
            first = int(codes.argmin())
            if is_missing(label := array[first].as_py()):
                problem = "the label is missing. Give it a value with fill_missing, drop the row with filter,"
            else:
                problem = (
                    f"the label {quoted(label)} is not among the classes {quoted(list(self.labels[:100]), 200)}. Add "
                    "it to classes, drop the row with filter,"
                )
            raise blame(DataError(f'{problem} or give such labels a class with unknown="<unk>".'), first)
        return codes

    def _refuse_other_type(self, array: pa.Array) -> None:
        """Where the classes are text and the column has numbers, or the reverse, every label would pass as unknown."""
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if self._class_kind and any(differs(kind) for differs in _CLASS_KINDS[self._class_kind][1]):
            for row, label in enumerate(array.to_pylist()):
                if not is_missing(label) and label != self.labels[0]:
                    problem = (
                        f"found {quoted(label)}, but the classes are {self._class_kind}, such as "
                        f"{quoted(self.labels[1])}. Give the column their type, with cast or a schema."
                    )
                    raise blame(DataError(problem), row)

    @cached_property
    def _class_kind(self) -> str | None:
        types = set(map(type, self.labels[1:]))
        fitting = (name for name, (shared, _) in _CLASS_KINDS.items() if all(issubclass(own, shared) for own in types))
        return next(fitting, None) if types else None


def _encoded(column: Column, how: EncodeLabels) -> Column:
    return _numbered(label_array(column), how.listed, how.steps, how._codes_of)


def _numbered(array: pa.Array, listed: bool, steps: int, number: Callable[[pa.Array], Array]) -> Column:
    """`number` of a column's labels, which may be in lists. `listed` and `steps` are as in `EncodeLabels`."""
    if listed and (not len(array) or pa.types.is_null(array.type)):
        array = pa.nulls(len(array), pa.large_list(pa.int64()))
    if not arrow.is_list(array.type):
        return number(array)
    if array.null_count:
        problem = "the list of labels is missing. Give it a value with fill_missing, such as []."
        raise blame(DataError(problem), int(arrow.missing_rows(array).argmax()))
    try:
        numbers = number(array.flatten())
    except DataError as error:
        raise blame(error, arrow.row_of(array, blamed(error) or 0)) from None
    lengths = arrow.list_lengths(array)
    return numbers.reshape(-1, steps) if steps and (lengths == steps).all() else Spans.packed(numbers, lengths)


@dataclass(frozen=True)
class EncodeColumns(Transform):
    """Several columns in one step, since each link of a chain has a cost for every task."""

    parts: tuple[EncodeLabels, ...]

    _kind = "encode_labels"
    _spelling = "EncodeColumns(parts)"

    @cached_property
    def _effects(self) -> Effects:
        classes = {part.name: list(part.labels) for part in self.parts}
        return Effects(reads=tuple(classes), writes=tuple(classes), classes=classes, takes_dictionaries=True)

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed({part.name: part for part in self.parts}, _encoded)

    def _making(self, names: Collection[Name]) -> Transform:
        asked = set(names)
        parts = tuple(part for part in self.parts if part.name in asked)
        return self if len(parts) == len(self.parts) else EncodeColumns(parts)


@dataclass(frozen=True)
class HashLabels(Transform):
    names: tuple[Name, ...]
    buckets: int
    listed: tuple[Name, ...] = field(default=(), repr=False)  # as in `EncodeLabels`
    steps: Mapping[Name, int] | None = field(default=None, repr=False)

    _kind = "hash_labels"
    _spelling = "HashLabels(names, buckets)"

    def __post_init__(self) -> None:
        if self.buckets > MOST_BUCKETS:
            raise ValueError(f"buckets must be at most 2**32, since the hash has 32 bits, not {self.buckets}")

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=self.names, writes=self.names, recodes=frozenset(self.names), takes_dictionaries=True)

    def _apply(self, block: Block, request: Request) -> Block:
        return block.to_columns().changed(self._hashings, lambda column, how: _numbered(hashable_array(column), *how))

    @cached_property
    def _hashings(self) -> dict[Name, tuple[bool, int, Hashing]]:
        steps = self.steps or {}
        return {name: (name in self.listed, steps.get(name, 0), Hashing(self.buckets)) for name in self.names}

    def _making(self, names: Collection[Name]) -> Transform:
        own = tuple(filter(set(names).__contains__, self.names))
        return self if own == self.names else replace(self, names=own)


@dataclass(frozen=True)
class ClassRule:
    """The options of `encode_labels`, which choose a column's classes."""

    min_freq: int
    max_size: int | None
    unknown: Any

    @classmethod
    def checked(cls, min_freq: Any, max_size: Any, unknown: Any, given: bool) -> "ClassRule":
        """`given` says that the user has listed the classes."""
        unknown = unknown.item() if isinstance(unknown, np.generic) else unknown
        if unknown is not None and (not isinstance(unknown, str | int) or isinstance(unknown, bool)):
            raise TypeError(f'unknown names a class, such as "<unk>" or -1, and cannot be {quoted(unknown)}')
        least = arguments.whole("min_freq", min_freq, least=1)
        rule = cls(least, arguments.whole_or_none("max_size", max_size, least=1), unknown)
        if rule.min_freq > 1 or rule.max_size is not None:
            if given:
                raise ValueError("min_freq and max_size choose the classes, but those are given. Leave the two out.")
            if unknown is None:
                raise ValueError(
                    'min_freq and max_size leave labels out, which then need a class: add unknown="<unk>".'
                )
        return rule

    def fitted(self, counts: Counts) -> tuple[Any, ...]:
        labels, times = counts.at_least(self.min_freq)
        if self.unknown is None:
            return tuple(labels)
        if self.unknown in labels:
            times = np.delete(times, labels.index(self.unknown))
            labels.remove(self.unknown)
        if self.max_size is not None:
            commonest = np.argsort(-times, kind="stable")[: self.max_size - 1]
            labels = [labels[place] for place in np.sort(commonest).tolist()]
        return (self.unknown, *labels)

    def given(self, names: Sequence[Name], classes: Any) -> dict[Name, tuple[Any, ...]]:
        """From one list for all these columns, or from another source's `.classes`."""
        by_column = isinstance(classes, Mapping) and all(map(_is_list, classes.values()))
        if not by_column:
            return dict.fromkeys(names, self._after_unknown(_checked_labels(classes)))
        found = {name: _checked_labels(fitted_for(name, classes, "classes")) for name in names}
        if moved := [name for name, labels in found.items() if labels and self._after_unknown(labels) != labels]:
            warn(
                f"the classes of {quoted(moved, 200)} do not begin with {quoted(self.unknown)}, so their numbers "
                "differ from those in the source that they came from. Give that one the same unknown."
            )
        return {name: self._after_unknown(labels) for name, labels in found.items()}

    def _after_unknown(self, labels: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.unknown is None or labels[:1] == (self.unknown,):
            return labels
        return (self.unknown, *(label for label in labels if label != self.unknown))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | np.ndarray)


def _checked_labels(classes: Any) -> tuple[Any, ...]:
    if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list of labels, in the order of their numbers, not {quoted(classes)}")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    if len(set(labels)) < len(labels):
        raise ValueError(f"classes lists a label twice: {quoted(list(labels), 200)}")
    return labels
