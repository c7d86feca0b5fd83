"""Finding each column's type from the kinds of its cells."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from feedline.columns.memory import Array
from feedline.errors import Place, quoted
from feedline.formats.cells.schema import Schema
from feedline.formats.cells.values import GAP
from feedline.formats.records.parser import ColumnType, Tally, Types
from feedline.kernels.kinds import ANSWER, BOOL, CODE, FLOAT, HUGE, INT, TEXT, WIDE

_NUMBER = INT | WIDE | FLOAT
_STRAY = TEXT | ANSWER | BOOL
# 1,234 or 1 234,5 or $12.50 or 15%, and a minus sign from a word processor
_DRESSED = re.compile(r"[-+(]?[$€£\u2212]? ?\d{1,3}([,.' \xa0\u202f]\d{3})*([.,]\d+)? ?[%€)]?|-?\d+[.,]\d+ ?%?")


@dataclass
class Seen:
    kinds: int = 0
    numbers: int = 0
    strays: int = 0
    first_stray: tuple[Place, str] | None = None


class CellTally(Tally):
    """For CSV. A column that is not all numbers, or all booleans, is text."""

    fallback = "str"

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.seen: defaultdict[str, Seen] = defaultdict(Seen)

    def add(
        self, names: Sequence[str], kinds: Array, raw: Callable[[int, int], bytes], place: Callable[[int], Place]
    ) -> None:
        """`kinds` is indexed `[column, row]`, and is 0 in the rows of bad records."""
        found = np.bitwise_or.reduce(kinds, axis=1).tolist()
        for column, name in enumerate(names):
            seen = self.seen[name]
            seen.kinds |= found[column]
            if found[column] & _NUMBER:
                seen.numbers += int(np.count_nonzero(kinds[column] & _NUMBER))
            if found[column] & _STRAY:
                strays = np.flatnonzero(kinds[column] & _STRAY)
                seen.strays += len(strays)
                if seen.first_stray is None:
                    seen.first_stray = place(int(strays[0])), raw(column, int(strays[0])).decode(errors="replace")

    def types(self) -> Types:
        return {name: self.schema.type_of(name) or self.infer(name) for name in self.schema.selected or self.seen}

    def infer(self, name: str) -> ColumnType:
        kinds = self.seen[name].kinds & ~GAP
        for kind, allowed in ("bool", BOOL), ("int64", INT | WIDE), ("float64", INT | FLOAT):
            if kinds and not kinds & ~allowed:
                return ColumnType(kind)
        return ColumnType(self.fallback)

    def warnings(self) -> list[str]:
        return [
            str(seen.first_stray[0].error(problem, name))
            for name, seen in self.seen.items()
            if seen.first_stray and not self.schema.type_of(name) and (problem := self._why_not_numbers(name, seen))
        ]

    def _why_not_numbers(self, name: str, seen: Seen) -> str | None:
        assert seen.first_stray is not None
        cell, text = seen.first_stray[1], self.fallback == "str"
        if seen.kinds & (CODE | HUGE):
            return None
        outcome = "is read as text" if text else "is read as Python objects"
        confirm = f"schema={{{quoted(name)}: {'str' if text else 'object'}}}"
        if text and _DRESSED.fullmatch(cell.strip()):
            return (
                f"the column {outcome}, since {quoted(cell)} is no plain number. If its comma is a decimal mark, pass "
                f'decimal=",". Otherwise save plain numbers, or confirm the type with {confirm}.'
            )
        if seen.numbers >= 2 and seen.strays <= max(1, seen.numbers // 10):
            return (
                f"the column {outcome}, since {quoted(cell if text else cell.strip(chr(34)))} is no number, though "
                f"{seen.numbers:,} of its {seen.numbers + seen.strays:,} values are. Fix the value, make such rows "
                f"errors with schema={{{quoted(name)}: float}}, or confirm the type with {confirm}."
            )
        return None
