"""Splitting JSON records into the values of their keys, and saying why one cannot be split."""

import json
from collections.abc import Iterable
from itertools import islice

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.spans import offsets_of
from feedline.errors import quoted
from feedline.formats.cells.values import Values
from feedline.formats.records.parser import Fault, Faults, Records
from feedline.formats.records.text import encoding_fault
from feedline.kernels import kinds as k

MAX_KEYS = 4096
_RECORDS_A_ROUND = 16


class Fields:
    """The values of `names` in some records. `others` says what to do with any other key: "add", "ignore" or "refuse".

    `starts`, `ends`, `firsts` and `lengths` are indexed `[row, column]`, and `kinds` `[column, row]`. Every field of a
    record that could not be split is EMPTY.
    """

    def __init__(self, records: Records, names: Iterable[str], others: str) -> None:
        self.records = records
        self.names = list(names)
        self.faults: Faults = {}
        self._spellings = _spellings_of(self.names)
        while True:
            shapes, outcomes = self._split(others == "ignore")
            failed = np.flatnonzero(outcomes[:, 0])
            puzzled = failed[outcomes[failed, 0] == k.NEW_KEY].tolist()
            if not puzzled or not (
                (others == "add" and self._add_keys(puzzled)) or self._respell(outcomes[puzzled, 1:], others)
            ):
                break
        for row in failed.tolist():
            self.faults[row] = _explain(records, row, *outcomes[row])
        for array in self.starts, self.ends, self.lengths:
            array[failed] = 0
        shapes[failed] = k.EMPTY
        self.values = Values(records.data, self.starts, self.ends, range(len(self.names)))
        self.kinds = self.values.kinds
        shapes = shapes.T
        self.kinds[(shapes == k.FLOAT) & (self.kinds == k.MISSING)] = k.FLOAT  # NaN, as opposed to null
        np.copyto(self.kinds, shapes, where=shapes >= k.LIST)
        self.item_values = None if self._all_short else self._parse_items()
        self.values.recount()

    def _split(self, ignore_others: bool) -> tuple[Array, Array]:
        from feedline.kernels.json_text import split_fields

        records, spellings, shape = self.records, self._spellings, (len(self.records), len(self.names))
        keys = np.frombuffer(bytearray(b"".join(spellings)), np.uint8), offsets_of([len(key) for key in spellings])
        fields, shapes = memory.empty((4, *shape), np.int64), memory.empty(shape, np.uint16)
        items = memory.empty((3, int((records.ends - records.starts).sum()) // 2), np.int64)
        outcomes = memory.empty((len(records), 3), np.int64)
        columns = np.array(list(spellings.values()), np.int64)
        count, self._all_short = split_fields(
            records.data, records.starts, records.ends, *keys, columns, ignore_others, fields, shapes, items, outcomes
        )
        self.starts, self.ends, self.firsts, self.lengths = fields
        self.items = items[:, :count]
        return shapes, outcomes

    def _add_keys(self, rows: list[int]) -> bool:
        """Add the keys of the first few of these records, in the order in which they come. False if none was new."""
        names = dict.fromkeys(self.names)
        for keys in islice(filter(None, (keys_of(self.records.raw(row)) for row in rows)), _RECORDS_A_ROUND):
            names.update(dict.fromkeys(keys))
        if len(names) > MAX_KEYS:
            raise TooManyKeys
        added, self.names = len(names) > len(self.names), list(names)
        self._spellings |= _spellings_of(self.names)
        return added

    def _respell(self, spans: Array, others: str) -> bool:
        """Learn keys that are known ones, or to be ignored, written with unusual escapes. False if there were none."""
        before, columns = len(self._spellings), {name: column for column, name in enumerate(self.names)}
        for spelling in {self.records.data[start:end].tobytes() for start, end in spans.tolist()}:
            name = json.loads(spelling.decode(errors="surrogateescape"))
            if name in columns or others == "ignore":
                self._spellings[spelling] = columns.get(name, -1)
        return len(self._spellings) > before

    def _parse_items(self) -> Values:
        """Read the lists' numbers, and mark the lists that hold more than short integers."""
        values = Values(self.records.data, self.items[0, :, None], self.items[1, :, None], [0])
        kinds = values.kinds[0]
        kinds[kinds == k.MISSING] = k.FLOAT
        values.recount()
        for item, mark in (k.FLOAT, k.LIST_FLOAT), (k.WIDE, k.LIST_WIDE), (k.HUGE, k.NESTED):
            if (matching := kinds == item).any():
                self.kinds[self.lists_with(matching, slice(None)).T] |= mark
        return values

    def lists_with(self, items: Array, column: int | slice) -> Array:
        """A mask of the lists that hold any of these items."""
        before = offsets_of(items)
        firsts = np.minimum(self.firsts[:, column], len(items))
        found: Array = before[firsts + self.lengths[:, column]] > before[firsts]
        return found


class TooManyKeys(Exception):
    pass


def keys_of(raw: bytes) -> list[str]:
    """Those of a record that begins as an object; none if it is invalid."""
    try:
        return list(json.loads(raw.decode(), parse_int=float))
    except (ValueError, RecursionError):
        return []


def _spellings_of(names: list[str]) -> dict[bytes, int]:
    return {
        json.dumps(name, ensure_ascii=escape).encode(errors="surrogatepass"): column
        for column, name in enumerate(names)
        for escape in (False, True)
    }


def _explain(records: Records, row: int, outcome: int, start: int, end: int) -> Fault:
    raw = records.raw(row)
    if fault := encoding_fault(raw):
        return fault
    if outcome == k.TOO_DEEP:
        return Fault(f"the JSON is nested more than {k.MAX_DEPTH} deep, which is the limit.")
    text = raw.decode()
    found = quoted(text[:200].strip())
    try:
        value = json.loads(text, parse_int=float)
    except RecursionError:
        return _explain(records, row, k.TOO_DEEP, start, end)
    except json.JSONDecodeError as error:
        where = f"character {error.colno}" + (f" of the record's line {error.lineno}" if error.lineno > 1 else "")
        advice = "Fix the record."
        if text.lstrip().startswith("{'"):
            advice = "It looks like a Python dict: write it with json.dumps, not str."
        return Fault(f"invalid JSON at {where} ({error.msg.removesuffix(' at')}), in {found}. {advice}")
    if not isinstance(value, dict):
        return Fault(f'expected a JSON object such as {{"text": ...}}, found {found}. Lines() reads any line as text.')
    name = json.loads(records.data[start:end].tobytes())
    return Fault("the first rows have no such key. Name it in schema=, or leave it out with columns=.", name)
