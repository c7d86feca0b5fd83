"""A user's `schema=` and `columns=`, checked and put in one form."""

import dataclasses
import datetime
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.errors import quoted
from feedline.formats.records.parser import ColumnType, Types

_KINDS: dict[Any, str] = {
    int: "int64",
    float: "float64",
    bool: "bool",
    str: "str",
    bytes: "bytes",
    datetime.date: "datetime64[D]",
    datetime.datetime: "datetime64[us]",
    **dict.fromkeys([object, Any, dict, list, tuple], "json"),
}


@dataclass(frozen=True)
class Schema:
    """The types that were declared, and the columns to keep (None for all). `record`: it came from a class."""

    declared: Types
    selected: tuple[str, ...] | None
    record: bool

    @classmethod
    def of(cls, schema: Any, columns: Any) -> "Schema":
        record = isinstance(schema, type) and (dataclasses.is_dataclass(schema) or hasattr(schema, "_fields"))
        if record:
            hints = typing.get_type_hints(schema)
            names = getattr(schema, "_fields", None) or [field.name for field in dataclasses.fields(schema)]
            fields = {name: hints[name] for name in names if name in hints}
        elif schema is None or isinstance(schema, Mapping):
            fields = dict(schema or {})
            names = list(fields)
        else:
            raise TypeError(f"schema must be a dataclass, a NamedTuple or a dict of types, not {quoted(schema)}")
        if schema is not None and (names or record):
            checked_names("schema", names)
        selected = checked_names("columns", columns) or (tuple(names) if record else None)
        declared = {name: _column_type(name, hint) for name, hint in fields.items()}
        return cls({name: declared.get(name, UNTYPED) for name in names}, selected, record)

    def type_of(self, name: str) -> ColumnType | None:
        found = self.declared.get(name)
        return None if found == UNTYPED else found

    @property
    def names(self) -> list[str]:
        """Every column that the files must have."""
        return list(dict.fromkeys([*(self.selected or ()), *(() if self.record else self.declared)]))


UNTYPED = ColumnType("")  # a field of a collections.namedtuple


def checked_names(argument: str, value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = arguments.column_names(argument, value)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must name columns by strings, not {quoted(list(names))}")
    return tuple(map(str, names))


def _column_type(name: str, hint: Any) -> ColumnType:
    origin, parts = typing.get_origin(hint), [part for part in typing.get_args(hint) if part not in (type(None), ...)]
    if origin in (typing.Union, types.UnionType):
        return _column_type(name, parts[0] if len(parts) == 1 else object)
    if origin is typing.Annotated:
        return _column_type(name, parts[0])
    if origin in (list, tuple, Sequence) and len(parts) == 1:
        item = _column_type(name, parts[0])
        if item.kind.startswith(("int", "uint", "float")) and not item.listed:
            return item._replace(listed=True)
    if origin in (list, tuple, Sequence, dict, Mapping):
        return ColumnType("json", declared=True)
    if isinstance(hint, typing.Hashable) and hint in _KINDS:
        return ColumnType(_KINDS[hint], declared=True)
    try:
        dtype = None if hint is None else np.dtype(hint)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.kind not in "biufU":
        raise TypeError(
            f"schema gives {quoted(name)} the type {quoted(hint)}. Use int, float, bool, str, bytes, date, datetime, "
            'a NumPy type such as "float32", a list of numbers such as list[int], or object for any JSON.'
        )
    return ColumnType("str" if dtype.kind == "U" else dtype.name, declared=True)
