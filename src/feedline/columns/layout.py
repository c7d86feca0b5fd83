"""How rows that are not plain dicts map to columns, and back.

Tuples nest, as in PyTorch's collate. Each value of a dict, a named tuple or a dataclass is a column.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.errors import outvote, quoted

Name = str | int


@dataclass(frozen=True)
class Layout:
    """`kind` is the container's class, and each of its `keys` has a part. A bare value has no kind, but a `name`."""

    kind: type | None
    keys: tuple[Any, ...] = ()
    parts: tuple["Layout", ...] = ()
    name: Name = 0

    _spelling = "Layout(kind, keys, parts, name)"

    @classmethod
    def of(cls, row: Any) -> "Layout":
        return _layout(row, (), set())

    def names(self) -> list[Name]:
        return [self.name] if self.kind is None else [name for part in self.parts for name in part.names()]

    def split(self, rows: Sequence[Any]) -> Iterator[tuple[Name, Sequence[Any]]]:
        """Each column's name, and its value in every row."""
        if self.kind is None:
            yield self.name, rows
            return
        self._check(rows)
        for key, part in zip(self.keys, self.parts, strict=True):
            if self.kind is dict or issubclass(self.kind, tuple):
                yield from part.split([row[key] for row in rows])
            else:
                yield from part.split([getattr(row, key) for row in rows])

    def build(self, values: Mapping[Name, Any]) -> Any:
        """A row or a batch. Columns beyond the layout's own go at the end of a tuple; other changes make a dict."""
        own = set(self.names())
        added = [value for name, value in values.items() if name not in own]
        if len(values) - len(added) < len(own) or (added and self.kind not in (tuple, None)):
            return dict(values)
        built = self._build(values)
        if added:
            return (built, *added) if self.kind is None else (*built, *added)
        return built

    def _build(self, values: Mapping[Name, Any]) -> Any:
        if self.kind is None:
            return values[self.name]
        parts = [part._build(values) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, parts)
        # Not through __init__, whose checks are written for one row.
        built: Any = object.__new__(self.kind)
        for key, part in zip(self.keys, parts, strict=True):
            object.__setattr__(built, key, part)
        return built

    def _check(self, rows: Sequence[Any]) -> None:
        keys = set(self.keys)
        if self.kind is dict:
            same = [isinstance(row, Mapping) and row.keys() == keys for row in rows]
        else:
            same = [type(row) is self.kind and (not isinstance(row, tuple) or len(row) == len(keys)) for row in rows]
        if not all(same):
            odd, usual = odd_ones_out(same)
            problem = (
                "this row is {}, but another is {}. Give every row the same columns, with None for a missing value, or "
                "batch them yourself with collate_fn."
            )
            raise outvote({row: problem.format(_outline(rows[row]), _outline(rows[usual])) for row in odd})


def cells(row: Any) -> dict[Name, Any]:
    """A row's values by column, whatever its structure."""
    return {name: value for name, (value,) in Layout.of(row).split([row])}


def odd_ones_out(same: list[bool]) -> tuple[list[int], int]:
    """Given which rows are like the first: some odd rows, and a usual one. The first may itself be the odd one."""
    if 2 * sum(same) >= len(same):
        return [row for row, alike in enumerate(same) if not alike], same.index(True)
    return [same.index(True)], same.index(False)


def _layout(value: Any, path: tuple[Name, ...], taken: set[Name]) -> Layout:
    def leaf(name: Name, *full: Name) -> Layout:
        name = ".".join(map(str, full)) if name in taken else name
        taken.add(name)
        return Layout(None, name=name)

    if isinstance(value, Mapping):
        return Layout(dict, tuple(value), tuple(leaf(key, *path, key) for key in value))
    if isinstance(value, tuple):
        places = tuple(range(len(value)))
        if hasattr(value, "_fields"):
            return Layout(type(value), places, tuple(leaf(key, *path, key) for key in value._fields))
        return Layout(tuple, places, tuple(_layout(value[place], (*path, place), taken) for place in places))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        keys = tuple(field.name for field in dataclasses.fields(value))
        return Layout(type(value), keys, tuple(leaf(key, *path, key) for key in keys))
    return leaf(".".join(map(str, path)) if len(path) > 1 else path[0] if path else 0, *path)


def _outline(row: Any) -> str:
    if isinstance(row, Mapping):
        return f"a dict with the keys {quoted(list(row), 200)}"
    if type(row) is tuple:
        return f"a tuple of {len(row)}"
    return "None" if row is None else f"a {type(row).__name__}"
