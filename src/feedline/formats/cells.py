"""From cells of text to typed columns, which CSV and JSON share: a user's schema, or types found from the cells."""

import dataclasses
import datetime
import math
import re
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns import arrow, memory
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import Place, quoted
from feedline.formats.records.parser import ColumnType, Fault, Faults, Tally, Types
from feedline.formats.records.text import validity
from feedline.kernels.parse.kinds import (
    BOOL,
    CODE,
    EMPTY,
    FLOAT,
    HARD,
    HUGE,
    INT,
    LIST,
    LIST_FLOAT,
    LONG,
    MISSING,
    TEXT,
    YES_NO,
)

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

    _spelling = "Schema(declared, selected, record)"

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


NULL = EMPTY | MISSING  # the cells that hold no value


class Values:
    """What the cells `[row, picks[i]]` hold: `kinds`, `ints` and `floats`, each indexed `[i, row]`."""

    def __init__(self, data: Array, starts: Array, ends: Array, picks: Sequence[int], decimal: str = ".") -> None:
        from feedline.kernels.parse.numbers import parse_numbers

        self._data, self._starts, self._ends, self._picks, self._decimal = data, starts, ends, picks, decimal.encode()
        out = [column_major(len(picks), len(starts), dtype) for dtype in (np.uint16, np.int64, np.float64)]
        parse_numbers(data, starts, ends, np.array(picks, np.int64), ord(decimal), *out)
        self.kinds, self.ints, self.floats = (array[:, : len(starts)] for array in out)
        self.recount()
        hard = [pick for pick, seen in enumerate(self._seen) if seen & HARD]
        for pick in hard:
            for row in np.flatnonzero(self.kinds[pick] == HARD).tolist():
                value = self.floats[pick, row] = self._float(pick, row)
                self.kinds[pick, row] = HUGE if math.isinf(value) else FLOAT
        if hard:
            self.recount()

    def recount(self) -> None:
        """Note the kinds that each column holds. Call it after changing `kinds`, and before `convert`."""
        self._seen: list[int] = np.bitwise_or.reduce(self.kinds, axis=1).tolist()

    def raw(self, pick: int, row: int) -> bytes:
        column = self._picks[pick]
        return self._data[self._starts[row, column] : self._ends[row, column]].tobytes()

    def convert(self, pick: int, kind: ColumnType) -> tuple[Array, Array | None, Array | None]:
        """One column as `kind`, and masks of its missing cells and of those that do not fit, where there may be any."""
        seen = self._seen[pick]
        if kind.kind == "float64" and not seen & ~(NULL | INT | FLOAT):
            return self.floats[pick], None, None
        if kind.kind == "int64" and not seen & ~(INT | LONG):
            return self.ints[pick], None, None

        dtype = np.dtype(kind.kind)
        kinds, ints, floats = self.kinds[pick], self.ints[pick], self.floats[pick]
        if dtype.kind == "f":
            others = 0xFFFF & ~(NULL | INT | FLOAT | (LONG | CODE | HUGE if kind.declared else 0))
            misfit = kinds & others != 0 if seen & others else None
            for row in np.flatnonzero(kinds == HUGE).tolist() if seen & HUGE else ():
                floats[row] = self._float(pick, row)
            with np.errstate(over="ignore"):
                values = floats.astype(dtype)
            overflow = np.isinf(values) & (np.isfinite(floats) | (kinds == HUGE))
            return values, None, overflow if misfit is None else overflow | misfit

        missing = kinds & NULL != 0
        if dtype.kind == "b":
            fits = kinds & (BOOL | YES_NO | INT | FLOAT if kind.declared else BOOL) != 0
            return floats == 1, missing, ~(missing | (fits & ((floats == 0) | (floats == 1))))
        fits = kinds & (INT | LONG | (CODE if kind.declared else 0)) != 0
        whole = (kinds == FLOAT) & (np.abs(floats) < 2**53) & (floats == np.trunc(floats))
        ints = np.where(fits, ints, np.where(whole, floats, 0).astype(np.int64))
        limits = np.iinfo(dtype)
        fits = (fits | whole) & (ints >= limits.min) & (ints <= limits.max)
        values = ints.astype(dtype)
        for row in np.flatnonzero(kinds == HUGE).tolist() if dtype == np.uint64 else ():
            digits = self.raw(pick, row).strip()
            if digits.isdigit() and len(digits) <= 20 and int(digits) <= limits.max:
                values[row], fits[row] = int(digits), True
        return values, missing, ~(missing | fits)

    def _float(self, pick: int, row: int) -> float:
        return float(self.raw(pick, row).strip(bytes(range(33))).replace(self._decimal, b"."))


def column_major(columns: int, rows: int, dtype: DTypeLike) -> Array:
    """An array `[column, row]` with extra rows, since columns a power of two apart evict each other from the cache."""
    return memory.empty((columns, -(-rows // 32) * 32 | 32), dtype)


def is_numeric(kind: ColumnType) -> bool:
    return kind.kind.startswith(("int", "uint", "float", "bool"))


def with_nulls(values: Array, missing: Array | None) -> Column:
    """Integers or booleans, in Arrow's form if any is missing."""
    valid = validity(missing)
    if valid is None:
        return values
    stored = np.packbits(values, bitorder="little") if values.dtype == bool else values
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(stored)])


def to_dates(text: pa.Array, kind: ColumnType) -> tuple[Array, Array | None]:
    """ISO 8601 strings as dates or times, and a mask of those that are not."""
    try:
        return arrow.from_arrow(text.cast(pa.from_numpy_dtype(np.dtype(kind.kind)))).astype(kind.kind), None
    except pa.ArrowInvalid:
        if len(text) == 1:
            return np.zeros(1, kind.kind), np.ones(1, bool)
    halves = [to_dates(half, kind) for half in (text[: len(text) // 2], text[len(text) // 2 :])]
    misfit = [np.zeros(len(values), bool) if mask is None else mask for values, mask in halves]
    return np.concatenate([values for values, _ in halves]), np.concatenate(misfit)


def add_misfits(
    faults: Faults,
    misfit: Array,
    kinds: Array,
    name: str,
    kind: ColumnType,
    found: Callable[[int], str],
    catch_all: str,
    date_format: str | None = None,
) -> None:
    """`kinds` says what each cell holds, `found` shows one, and `catch_all` is this format's type for any cell.

    `date_format` is None for a format that has no such option, and empty where it is not set.
    """
    expected, remedy = _expected(kind), "Fix the value"
    if date_format is not None and kind.kind.startswith("datetime"):
        remedy += ', say how dates are written with date_format=, such as "%d/%m/%Y"'
        if date_format:
            what = "a date, with no time of day," if kind.kind == "datetime64[D]" else "a time"
            expected = f"{what} written as {quoted(date_format)}"
    for row in np.flatnonzero(misfit).tolist():
        if row not in faults:
            why = "" if kind.declared else ", as in the first rows"
            choice = "a type that holds it" if kind.declared else "its type"
            problem = (
                f"expected {expected}{why}, found {found(row)}. "
                f"{remedy}, or give the column {choice}, such as schema={{{quoted(name)}: "
                f"{_wider(kind, int(kinds[row]), catch_all)}}}."
            )
            faults[row] = Fault(problem, name)


def _wider(kind: ColumnType, cell: int, catch_all: str) -> str:
    """A type that holds the column's values, and a cell of this kind."""
    if "int" in kind.kind and cell == (LIST | LIST_FLOAT if kind.listed else FLOAT):
        return "list[float]" if kind.listed else "float"
    return catch_all


def _expected(kind: ColumnType) -> str:
    if kind.listed:
        return f"a list of {kind.kind} numbers"
    known = {
        "int64": "an integer",
        "float64": "a number",
        "bool": "true or false",
        "str": "a string",
        "json": "JSON",
        "datetime64[D]": "a date such as 2024-01-31",
        "datetime64[us]": "a time such as 2024-01-31T12:00:00, with no zone",
    }
    return known.get(kind.kind, f"a value that fits {kind.kind}")


_NUMBER = INT | LONG | FLOAT
_WORD = TEXT | YES_NO | BOOL
_WORD_BYTES = 1024  # how much is kept of a column's first word
# Numbers as people format them: 1,234 or 1 234,5 or $12.50 or 15%, also with a typographic minus sign.
_FORMATTED = re.compile(r"[-+(]?[$€£\u2212]? ?\d{1,3}([,.' \xa0\u202f]\d{3})*([.,]\d+)? ?[%€)]?|-?\d+[.,]\d+ ?%?")


@dataclass
class _ColumnCounts:
    """The kinds of cell in a column, how many are numbers and how many words, and the first word with its place."""

    kinds: int = 0
    numbers: int = 0
    words: int = 0
    first_word: tuple[Place, str] | None = None


class CellTally(Tally):
    """Finds each column's type from its cells. One that is neither all numbers nor all booleans gets `fallback`."""

    fallback = "str"

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.seen: defaultdict[str, _ColumnCounts] = defaultdict(_ColumnCounts)

    @property
    def width(self) -> int:
        return max(1, len(self.seen))

    def add(
        self, names: Sequence[str], kinds: Array, firsts: Array, cell: Callable[[int], tuple[Place, bytes]]
    ) -> None:
        """Column `names[i]` has the cells from `kinds[firsts[i]]` on, at least one. Those of bad records are 0.

        `cell` gives the place and the text of any of them.
        """
        found = np.bitwise_or.reduceat(kinds, firsts).tolist()
        numbers, words = (
            np.add.reduceat(kinds & some != 0, firsts, dtype=np.int32).tolist() for some in (_NUMBER, _WORD)
        )
        for column, name in enumerate(names):
            seen = self.seen[name]
            seen.kinds |= found[column]
            seen.numbers += numbers[column]
            seen.words += words[column]
            if words[column] and seen.first_word is None:
                first, end = firsts[column], firsts[column + 1] if column + 1 < len(firsts) else None
                place, text = cell(int(first + (kinds[first:end] & _WORD != 0).argmax()))
                seen.first_word = place, text[:_WORD_BYTES].decode(errors="replace")

    def types(self) -> Types:
        return {name: self.schema.type_of(name) or self.infer(name) for name in self.schema.selected or self.seen}

    def valueless(self) -> list[str]:
        return [name for name, seen in self.seen.items() if not seen.kinds & ~NULL and not self.schema.type_of(name)]

    def infer(self, name: str) -> ColumnType:
        kinds = self.seen[name].kinds & ~NULL
        for kind, allowed in ("bool", BOOL), ("int64", INT | LONG), ("float64", INT | FLOAT):
            if kinds and not kinds & ~allowed:
                return ColumnType(kind)
        return ColumnType(self.fallback)

    def warnings(self) -> list[str]:
        return [
            str(seen.first_word[0].error(problem, name))
            for name, seen in self.seen.items()
            if seen.first_word and not self.schema.type_of(name) and (problem := self._why_not_numbers(name, seen))
        ]

    def _why_not_numbers(self, name: str, seen: _ColumnCounts) -> str | None:
        assert seen.first_word is not None
        cell, text = seen.first_word[1], self.fallback == "str"
        if seen.kinds & (CODE | HUGE):
            return None
        outcome = "is read as text" if text else "is read as Python objects"
        confirm = f"schema={{{quoted(name)}: {'str' if text else 'object'}}}"
        if text and _FORMATTED.fullmatch(cell.strip()):
            return (
                f"the column {outcome}, since {quoted(cell)} is no plain number. If its comma is a decimal mark, pass "
                f'decimal=",". Otherwise save plain numbers, or confirm the type with {confirm}.'
            )
        if seen.numbers >= 2 and seen.words <= max(1, seen.numbers // 10):
            return (
                f"the column {outcome}, since {quoted(cell if text else cell.strip(chr(34)))} is no number, though "
                f"{seen.numbers:,} of its {seen.numbers + seen.words:,} values are. Fix the value, make such rows "
                f"errors with schema={{{quoted(name)}: float}}, or confirm the type with {confirm}."
            )
        return None
