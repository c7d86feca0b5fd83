"""Splitting JSON records into the values of their keys."""

import json
from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.errors import quoted
from feedline.formats.cells import Values
from feedline.formats.records.parser import Fault, Faults, Records
from feedline.formats.records.text import encoding_fault
from feedline.kernels.parse import kinds as k

_FIRST_ITEMS = 1 << 22  # room for the numbers in lists, until they prove to be more
_PYTHON_BYTES = 1 << 20  # a larger record is not given to json.loads, whose objects can take 30 times its size


class Keys:
    """The names of the columns, and the table in which `split_fields` looks them up."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.columns: dict[str, int] = {}
        self.name_bytes = 0
        self._sorted: list[bytes] = []
        self._places: list[int] = []  # the column of each sorted key
        self._table: tuple[Array, Array, Array] | None = None
        # In order, so that each goes to the table's end.
        for column in sorted(range(len(self.names)), key=lambda column: _rank(_encoded(self.names[column]))):
            self._enter(column)

    def add(self, name: str) -> None:
        self.names.append(name)
        self._enter(len(self.names) - 1)

    def table(self) -> tuple[Array, Array, Array]:
        if self._table is None:
            text = np.frombuffer(bytearray().join(self._sorted), np.uint8)
            self._table = text, offsets_of(list(map(len, self._sorted))), np.array(self._places, np.int64)
        return self._table

    def scratch(self) -> tuple[Array, Array]:
        """An escape takes at most six bytes for each that it stands for, so a key that does not fit is unknown."""
        longest = len(self._sorted[-1]) if self._sorted else 0
        return np.zeros(len(self.names) + 1, np.int64), np.empty(k.MAX_DEPTH + 6 * longest, np.uint8)

    def _enter(self, column: int) -> None:
        key = _encoded(self.names[column])
        place = bisect(self._sorted, _rank(key), key=_rank)
        self.columns[self.names[column]] = column
        self._sorted.insert(place, key)
        self._places.insert(place, column)
        self.name_bytes += len(key)
        self._table = None


fixed_keys = lru_cache(16)(Keys)


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _rank(key: bytes) -> tuple[int, bytes]:
    return len(key), key


class SplitObjects:
    """The results of `split_fields`. Other keys are ignored if `max_unknown` is 0, and else make their record bad.

    `shapes` is 0 where a record is bad or lacks a key, and `spans` is arbitrary there. So the keys that a record lacks
    cost almost nothing until they are asked for.
    """

    def __init__(self, records: Records, keys: Keys, max_unknown: int) -> None:
        from feedline.kernels.parse.json_text import split_fields

        self.records = records
        shape = len(records), len(keys.names)
        self.spans, self.shapes = memory.empty((4, *shape), np.int64), memory.empty(shape, np.uint16)
        self._outcomes, unknown = memory.empty((len(records), 3), np.int64), np.empty((max_unknown, 3), np.int64)
        most = int((records.ends - records.starts).sum()) // 2
        for room in min(most, _FIRST_ITEMS), most:
            items = memory.empty((3, room), np.int64)
            outputs = self.spans, self.shapes, items, self._outcomes, unknown, *keys.scratch()
            count, self._all_short, noted = split_fields(
                records.data, records.starts, records.ends, *keys.table(), *outputs
            )
            if count >= 0:
                break
        self.items, self._unknown = items[:, :count], unknown[:noted]
        self._failed = np.flatnonzero(self._outcomes[:, 0])
        self.shapes[self._failed] = 0

    def unknown_keys(self) -> dict[str, int]:
        """The unknown keys that there was room to list, from valid records, each with its first row."""
        spellings: dict[bytes, int] = {}
        for row, start, end in self._unknown.tolist():
            spellings.setdefault(self.records.data[start:end].tobytes(), row)
        names: dict[str, int] = {}
        for spelling, row in spellings.items():
            names.setdefault(json.loads(spelling), row)
        return names

    def faults(self) -> Faults:
        outcomes = zip(self._failed.tolist(), self._outcomes[self._failed].tolist(), strict=True)
        return {row: _explain(self.records, row, *outcome) for row, outcome in outcomes}

    @cached_property
    def item_values(self) -> Values | None:
        """The numbers in the lists, unless all are short integers, which `items` has already."""
        if self._all_short:
            return None
        values = Values(self.records.data, self.items[0, :, None], self.items[1, :, None], [0])
        kinds = values.kinds[0]
        kinds[kinds == k.MISSING] = k.FLOAT
        values.recount()
        return values

    def columns(self, columns: Sequence[int] | None, names: Sequence[str], faults: Faults) -> "Fields":
        """Some columns, or with None all, for every record. Where a record is bad or lacks one, its field is EMPTY."""
        spans, shapes = self.spans, self.shapes
        if columns is not None:
            spans, shapes = spans.take(columns, axis=2), shapes.take(columns, axis=1)
        if not shapes.all():
            spans *= shapes != 0
        return Fields(self, names, spans, shapes, faults)

    def cells(self, places: Array) -> "Fields":
        """As one column, the fields at these places of the flattened `shapes`, which the records must have."""
        spans = self.spans.reshape(4, -1).take(places, axis=1)
        return Fields(self, [""], spans[:, :, None], self.shapes.take(places)[:, None], {})


class Fields:
    """`starts`, `ends`, `firsts` and `lengths` are indexed `[row, column]`, and `kinds` `[column, row]`."""

    def __init__(self, split: SplitObjects, names: Sequence[str], spans: Array, shapes: Array, faults: Faults) -> None:
        self.records, self.items, self.item_values = split.records, split.items, split.item_values
        self.names, self.faults = names, faults
        self.starts, self.ends, self.firsts, self.lengths = spans
        self.values = Values(self.records.data, self.starts, self.ends, range(len(names)))
        self.kinds = self.values.kinds
        shapes = shapes.T
        self.kinds[(shapes == k.FLOAT) & (self.kinds == k.MISSING)] = k.FLOAT  # NaN, as opposed to null
        np.copyto(self.kinds, shapes, where=shapes >= k.LIST)
        if self.item_values is not None:  # mark the lists that hold more than short integers
            for item, mark in (k.FLOAT, k.LIST_FLOAT), (k.LONG, k.LIST_LONG), (k.HUGE, k.NESTED):
                if (matching := self.item_values.kinds[0] == item).any():
                    self.kinds[self.lists_with(offsets_of(matching), slice(None)).T] |= mark
        self.values.recount()
        self.numbers: dict[tuple[str, bool], tuple[Array, Array | None]] = {}  # the items, in each type asked for

    def lists_with(self, before: Array, column: int | slice) -> Array:
        """A mask of the lists that hold any of some items. `before[i]` is how many of those come before item `i`."""
        firsts = np.minimum(self.firsts[:, column], len(before) - 1)
        found: Array = before[firsts + self.lengths[:, column]] > before[firsts]
        return found


def _explain(records: Records, row: int, outcome: int, start: int, end: int) -> Fault:
    raw = records.raw(row)
    if fault := encoding_fault(raw):
        return fault
    if outcome == k.TOO_DEEP:
        return Fault(f"the JSON is nested more than {k.MAX_DEPTH} deep, which is the limit.")
    if outcome == k.NEW_KEY:
        name = json.loads(records.data[start:end].tobytes())
        return Fault("the first rows have no such key. Name it in schema=, or leave it out with columns=.", name)
    text = raw[:_PYTHON_BYTES].decode(errors="ignore")
    found = quoted(text[:200].strip())
    advice = "Fix the record."
    if text.lstrip().startswith("{'"):
        advice = "It looks like a Python dict: write it with json.dumps, not str."
    if len(raw) <= _PYTHON_BYTES:
        try:
            json.loads(text, parse_int=float)
        except RecursionError:
            return _explain(records, row, k.TOO_DEEP, start, end)
        except json.JSONDecodeError as error:
            where = f"character {error.colno}" + (f" of the record's line {error.lineno}" if error.lineno > 1 else "")
            return Fault(f"invalid JSON at {where} ({error.msg.removesuffix(' at')}), in {found}. {advice}")
    elif text.lstrip().startswith("{"):
        return Fault(f"invalid JSON at byte {start - records.starts[row] + 1:,} of the record, in {found}. {advice}")
    return Fault(f'expected a JSON object such as {{"text": ...}}, found {found}. Lines() reads any line as text.')
