"""Finding the arrays in a batch, whatever containers a `collate_fn` has put them in."""

import copy
import dataclasses
from collections import UserList, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.block import naming
from feedline.columns.column import is_instance
from feedline.columns.ragged import Ragged, unchecked
from feedline.errors import DataError, warn

Convert = Callable[[Any], Any]

_PLAIN = frozenset({str, bytes, int, float, bool, type(None), np.ndarray})
_LISTS = (list, deque, UserList)


class Walk(NamedTuple):
    """Gives each array of a batch to `leaf`, and copies the containers around them.

    A list is usually a column of objects, whose NumPy arrays stay as they are. But where there is a device, every one
    of the framework's `tensors` goes to `leaf`, wherever it is, and an object that has a `to` method goes to `whole`.
    """

    leaf: Convert
    tensors: type | None = None
    whole: Convert | None = None
    ragged: Convert | None = None  # takes a Ragged, in place of `leaf` for its two arrays

    def converted(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.leaf(value)
        if isinstance(value, Ragged):
            return self.ragged(value) if self.ragged else unchecked(self.leaf(value.values), self.leaf(value.offsets))
        if isinstance(value, MutableMapping):
            mapping = {} if type(value) is dict else copy.copy(value)
            name: Any = None
            try:
                for name, item in value.items():
                    mapping[name] = self._moved(item, {}) if isinstance(item, list) else self.converted(item)
            except DataError:
                with naming(name):
                    raise
            return mapping
        if isinstance(value, list) and value and hasattr(value[0], "shape"):
            return [self.converted(item) for item in value]
        if (
            isinstance(value, tuple) and not is_instance(value, "torch.nn.utils.rnn", "PackedSequence")
        ) or _is_dataclass(value):
            return _rebuilt(value, {key: self.converted(item) for key, item in _items(value)})
        return self._moved(value, {})

    def _moved(self, value: Any, seen: dict[int, Any]) -> Any:
        """The very same object, unless it holds tensors. `seen` has each container so far, and its result."""
        if self.tensors is None or type(value) in _PLAIN:
            return value
        if isinstance(value, self.tensors):
            return self.leaf(value)
        if type(value) is list and _PLAIN.issuperset(map(type, value)):
            return value
        if self.whole is not None and callable(getattr(type(value), "to", None)):
            # Such an object knows best: a PackedSequence keeps its batch sizes on the CPU.
            return self.whole(value) if _holds(value, self.tensors, 4) else value
        if not _is_container(value):
            if not isinstance(value, type) and _holds(value, self.tensors, 1):
                warn(
                    f"device does not reach the tensors inside a {type(value).__name__}. Make it a dataclass or a "
                    "dict, or for torch give it a method to(device) that returns it moved."
                )
            return value
        if id(value) not in seen:
            seen[id(value)] = value, value  # kept alive, so that no other object takes its id; and it may hold itself
            changed = {key: moved for key, item in _items(value) if (moved := self._moved(item, seen)) is not item}
            if changed:
                seen[id(value)] = value, _rebuilt(value, changed)
        return seen[id(value)][1]


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _is_container(value: Any) -> bool:
    return (
        isinstance(value, (Mapping, tuple, *_LISTS, SimpleNamespace))
        or _is_dataclass(value)
        or is_instance(value, "feedline.torch", "Instance")
    )


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    """A container's items or any other object's attributes, each with its key."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (tuple, *_LISTS)):
        return enumerate(value)
    if _is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return getattr(value, "__dict__", {}).items()


def _holds(value: Any, tensors: type, depth: int) -> bool:
    return isinstance(value, tensors) or (
        depth > 0 and any(_holds(item, tensors, depth - 1) for _, item in _items(value))
    )


def _rebuilt(value: Any, changed: dict[Any, Any]) -> Any:
    """A copy of the container, with these items replaced."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        items = [changed.get(place, item) for place, item in enumerate(value)]
        try:
            return tuple.__new__(kind, items)  # since a named tuple takes its items one by one
        except TypeError:  # one that is written in C, such as torch.Size
            return kind(items)
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        try:
            return kind({**value, **changed})
        except TypeError:
            return {**value, **changed}
    rebuilt = copy.copy(value)
    for key, item in changed.items():
        if isinstance(rebuilt, (MutableMapping, *_LISTS)):
            rebuilt[key] = item
        else:
            object.__setattr__(rebuilt, key, item)  # a dataclass may be frozen
    return rebuilt
