"""Cells read as numbers, booleans and dates, and the cells that do not fit their column's type."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedline.columns import arrow, memory
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import quoted
from feedline.formats.records.parser import ColumnType, Fault, Faults
from feedline.formats.records.text import validity
from feedline.kernels.kinds import ANSWER, BOOL, CODE, EMPTY, FLOAT, HARD, HUGE, INT, MISSING, WIDE

GAP = EMPTY | MISSING


class Values:
    """What the cells `[row, picks[i]]` hold: `kinds`, `ints` and `floats`, each indexed `[i, row]`."""

    def __init__(self, data: Array, starts: Array, ends: Array, picks: Sequence[int], decimal: str = ".") -> None:
        from feedline.kernels.numbers import parse_numbers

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
        if kind.kind == "float64" and not seen & ~(GAP | INT | FLOAT):
            return self.floats[pick], None, None
        if kind.kind == "int64" and not seen & ~(INT | WIDE):
            return self.ints[pick], None, None

        dtype = np.dtype(kind.kind)
        kinds, ints, floats = self.kinds[pick], self.ints[pick], self.floats[pick]
        if dtype.kind == "f":
            others = 0xFFFF & ~(GAP | INT | FLOAT | (WIDE | CODE | HUGE if kind.declared else 0))
            misfit = kinds & others != 0 if seen & others else None
            for row in np.flatnonzero(kinds == HUGE).tolist() if seen & HUGE else ():
                floats[row] = self._float(pick, row)
            with np.errstate(over="ignore"):
                values = floats.astype(dtype)
            overflow = np.isinf(values) & (np.isfinite(floats) | (kinds == HUGE))
            return values, None, overflow if misfit is None else overflow | misfit

        missing = kinds & GAP != 0
        if dtype.kind == "b":
            fits = kinds & (BOOL | ANSWER | INT | FLOAT if kind.declared else BOOL) != 0
            return floats == 1, missing, ~(missing | (fits & ((floats == 0) | (floats == 1))))
        fits = kinds & (INT | WIDE | (CODE if kind.declared else 0)) != 0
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
    """With spare rows: columns that lie a power of two apart would fight over the same cache lines."""
    return memory.empty((columns, -(-rows // 32) * 32 | 32), dtype)


def is_number(kind: ColumnType) -> bool:
    return kind.kind.startswith(("int", "uint", "float", "bool"))


def with_gaps(values: Array, missing: Array | None) -> Column:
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
    faults: Faults, misfit: Array | None, name: str, kind: ColumnType, found: Callable[[int], str], anything: str
) -> None:
    """`found` shows a row's cell, and `anything` is the type that takes every cell of this format."""
    for row in () if misfit is None else np.flatnonzero(misfit).tolist():
        if row not in faults:
            why = "" if kind.declared else ", as in the first rows"
            choice = "a type that holds it" if kind.declared else "its type"
            problem = (
                f"expected {_expected(kind)}{why}, found {found(row)}. "
                f"Fix the value, or give the column {choice}, such as schema={{{quoted(name)}: "
                f"{_wider(kind, found(row), anything)}}}."
            )
            faults[row] = Fault(problem, name)


def _wider(kind: ColumnType, found: str, anything: str) -> str:
    if "int" in kind.kind and "." in found and not found.strip('"[], 0123456789.eE+-'):
        return "list[float]" if kind.listed else "float"
    return anything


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
