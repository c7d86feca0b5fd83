"""JSON records to columns, and finding the type of each field."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import no_such_column
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, Place, quoted
from feedline.formats.cells import NULL, CellTally, Schema, Values, add_misfits, is_numeric, to_dates, with_nulls
from feedline.formats.records.parser import MOST_CELLS, ColumnType, Fault, Faults, Parser, Records, Tally, Types
from feedline.formats.records.text import checked_strings, copy_spans, encoding_fault, strings, validity
from feedline.kernels.parse import kinds as k
from feedline.storage.file import File

MAX_KEYS = 4096
_RECORDS_PER_ROUND = 16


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
            unknown = failed[outcomes[failed, 0] == k.NEW_KEY].tolist()
            if not unknown or not (
                (others == "add" and self._add_keys(unknown)) or self._respell(outcomes[unknown, 1:], others)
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
        from feedline.kernels.parse.json_text import split_fields

        records, shape = self.records, (len(self.records), len(self.names))
        spellings = sorted(sorted(self._spellings), key=len)
        keys = np.frombuffer(bytearray(b"".join(spellings)), np.uint8), offsets_of([len(key) for key in spellings])
        fields, shapes = memory.empty((4, *shape), np.int64), memory.empty(shape, np.uint16)
        items = memory.empty((3, int((records.ends - records.starts).sum()) // 2), np.int64)
        outcomes = memory.empty((len(records), 3), np.int64)
        columns = np.array([self._spellings[key] for key in spellings], np.int64)
        count, self._all_short = split_fields(
            records.data, records.starts, records.ends, *keys, columns, ignore_others, fields, shapes, items, outcomes
        )
        self.starts, self.ends, self.firsts, self.lengths = fields
        self.items = items[:, :count]
        return shapes, outcomes

    def _add_keys(self, rows: list[int]) -> bool:
        """Add the keys of the first few of these records, in the order in which they come. False if none was new."""
        names = dict.fromkeys(self.names)
        for keys in islice(filter(None, (keys_of(self.records.raw(row)) for row in rows)), _RECORDS_PER_ROUND):
            names.update(dict.fromkeys(keys))
        if len(names) > MAX_KEYS:
            raise DataError(f"the objects have more than {MAX_KEYS:,} keys, the limit. Choose some with columns=.")
        added, self.names = len(names) > len(self.names), list(names)
        self._spellings |= _spellings_of(self.names)
        return added

    def _respell(self, spans: Array, others: str) -> bool:
        """Learn new spellings, with unusual escapes, of known or ignored keys. False if there were none."""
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
        for item, mark in (k.FLOAT, k.LIST_FLOAT), (k.LONG, k.LIST_LONG), (k.HUGE, k.NESTED):
            if (matching := kinds == item).any():
                self.kinds[self.lists_with(matching, slice(None)).T] |= mark
        return values

    def lists_with(self, items: Array, column: int | slice) -> Array:
        """A mask of the lists that hold any of these items."""
        before = offsets_of(items)
        firsts = np.minimum(self.firsts[:, column], len(items))
        found: Array = before[firsts + self.lengths[:, column]] > before[firsts]
        return found


def keys_of(raw: bytes) -> list[str]:
    """The keys of a record that begins with a brace, or none if it is invalid."""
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


class JsonTally(CellTally):
    """A field that is not all of one plain type stays JSON."""

    fallback = "json"

    def __init__(self, schema: Schema, whole: bool) -> None:
        super().__init__(schema)
        self._whole = whole
        self._lengths: dict[str, set[int]] = {}
        self._rows = 0
        self._present = Counter[str]()
        # Keys that some file has in every record, and keys that some file has in none, with such a file's name.
        self._always: dict[str, str] = {}
        self._never: dict[str, str] = {}
        self._first_file: str | None = None
        self._known: set[str] = set()
        self._first_place = Place(None, "line", None)
        self._first_keys: list[str] = []

    def add_fields(self, fields: Fields, place: Callable[[int], Place]) -> None:
        bad = list(fields.faults)
        if self._first_place.path is None:
            self._first_place = place(0)
            if self.schema.selected and 0 not in bad:  # all of its keys, to suggest when a chosen one is absent
                self._first_keys = keys_of(fields.records.raw(0))
        fields.kinds[:, bad] = 0
        self.add(fields.names, fields.kinds, fields.values.raw, place)
        self._rows += len(fields.records) - len(bad)
        for column, name in enumerate(fields.names):
            kinds = fields.kinds[column]
            self._present[name] += int(np.count_nonzero(kinds > k.EMPTY))
            lengths = np.where(kinds & k.LIST, fields.lengths[:, column], 0)[kinds != 0]
            if len(lengths):
                # A key that is new was absent from the rows before.
                earlier = self._lengths.setdefault(
                    name, {0} if self._first_file or self._rows > len(lengths) else set()
                )
                self._lengths[name] = {min(lengths.min(), *earlier, 1 << 62), max(lengths.max(), *earlier, 0)}

    def end_file(self, file: File) -> None:
        if not self._rows:
            return
        for name in self.seen if self.schema.selected is None else ():
            if self._first_file and name not in self._known:
                self._never[name] = self._first_file
            if self._present[name] in (0, self._rows):
                (self._always if self._present[name] else self._never).setdefault(name, file.name)
            if name in self._always and name in self._never and name not in self.schema.declared:
                problem = (
                    f"no record has the key {quoted(name)}, which every record of {self._always[name]} has. Choose "
                    "the keys that all files have with columns=, or name this one in schema= to let it be missing."
                )
                raise DataError(problem, path=self._never[name])
        self._known = set(self.seen)
        self._first_file = self._first_file or file.name
        self._rows, self._present = 0, Counter()

    def types(self) -> Types:
        found = [name for name, seen in self.seen.items() if seen.kinds & ~k.EMPTY]
        for name in self.schema.names:
            # A stream has seen only its first rows, so a schema may name a key that comes later.
            if name not in found and (self._whole or not self.schema.type_of(name)):
                problem = no_such_column(name, self._first_keys or found)
                problem += "" if self._whole else " If it comes after the first rows, give its type in schema=."
                raise DataError(problem, path=self._first_place.path)
        if not found and not self.schema.names:
            raise DataError("its objects have no keys.", path=self._first_place.path)
        types = {}
        for name in self.schema.selected or dict.fromkeys([*found, *self.schema.declared]):
            kind = self.schema.type_of(name) or self.infer(name)
            lengths = self._lengths.get(name, {0})
            types[name] = kind._replace(width=int(max(lengths)) or None) if kind.listed and len(lengths) == 1 else kind
        return types

    def infer(self, name: str) -> ColumnType:
        kinds = self.seen[name].kinds & ~NULL
        if kinds == k.TEXT:
            return ColumnType("str")
        if kinds in (k.LIST, k.LIST | k.LIST_LONG, k.LIST | k.LIST_FLOAT):
            return ColumnType("float64" if kinds & k.LIST_FLOAT else "int64", listed=True)
        return super().infer(name)


@dataclass(frozen=True)
class JsonParser(Parser):
    """`layout` is "lines", "list" (objects in brackets) or "objects" (indented, one after another).

    `selective`: keys that are not columns are ignored, and not refused.
    """

    layout: str
    selective: bool

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.delimited import scan_lines
        from feedline.kernels.parse.json_text import scan_objects

        if self.layout == "lines":
            return scan_lines(data, final, k.NO_BYTE, k.NO_BYTE, False, False, found)  # type: ignore[no-any-return]
        return scan_objects(data, found)  # type: ignore[no-any-return]

    def unfinished(self, rest: bytes) -> str | None:
        rest = rest.strip().removeprefix(b",").strip()
        if self.layout == "lines" or rest == (b"]" if self.layout == "list" else b""):
            return None
        if not rest or rest.startswith(b"{"):
            return f"this {'object' if rest else 'list'} is never closed. The file may have been cut short."
        return f"expected a JSON object, found {quoted(rest[:200].decode(errors='replace'))}. Each row must be one."

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, JsonTally)
        schema, faults, start = tally.schema, {}, 0
        while start < len(records):
            # Fields take memory by rows times keys, and the keys are not known yet.
            count = min(MOST_CELLS // (len(tally.seen) + 1), 15 * start + 256)
            part = records[start : start + count]
            try:
                fields = Fields(part, schema.selected or tally.seen, "ignore" if self.selective else "add")
            except DataError as error:
                raise place(start).mark(error) from None
            for column, name in enumerate(fields.names):
                if kind := schema.type_of(name):
                    _convert(fields, column, kind)
            tally.add_fields(fields, partial(lambda offset, row: place(offset + row), start))
            faults.update({start + row: fault for row, fault in fields.faults.items()})
            start += count
        return faults

    def decode(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults]:
        fields = Fields(records, types, "ignore" if self.selective else "refuse")
        return {name: _convert(fields, column, types[name]) for column, name in enumerate(types)}, fields.faults


def _convert(fields: Fields, column: int, kind: ColumnType) -> Column:
    name, kinds = fields.names[column], fields.kinds[column]
    missing: Array | None = kinds & NULL != 0
    misfit: Array | None = None
    if kind.listed:
        converted, misfit = _lists(fields, column, kind)
    elif is_numeric(kind):
        numbers, missing, misfit = fields.values.convert(column, kind)
        if missing is not None:
            missing[list(fields.faults)] = False
        converted = with_nulls(numbers, missing)
    elif kind.kind == "json":
        text = copy_spans(fields.records.data, fields.starts[:, column], fields.ends[:, column])
        converted = pa.ExtensionArray.from_storage(arrow.JSON, checked_strings(*text, missing, name, fields.faults))
    else:
        # A schema that asks for text gets numbers and booleans as they were written.
        misfit = kinds & (k.LIST | k.NESTED if kind.declared else 0xFFFF & ~(k.TEXT | NULL)) != 0
        text = _unescaped(fields, column)
        if kind.kind == "bytes":
            converted = strings(*text, missing, binary=True)
        else:
            converted = checked_strings(*text, missing, name, fields.faults)
        if kind.kind.startswith("datetime"):
            converted, misfit = to_dates(converted, kind)
    add_misfits(fields.faults, misfit, name, kind, partial(_shown, fields, column), "object")
    return converted


def _unescaped(fields: Fields, column: int) -> tuple[Array, Array]:
    from feedline.kernels.parse.json_text import unescape_strings

    starts, ends = (np.ascontiguousarray(array[:, column]) for array in (fields.starts, fields.ends))
    out, offsets = memory.empty(int((ends - starts).sum()), np.uint8), np.empty(len(starts) + 1, np.int64)
    unescape_strings(fields.records.data, starts, ends, fields.kinds[column] == k.TEXT, out, offsets)
    return out, offsets


def _lists(fields: Fields, column: int, kind: ColumnType) -> tuple[Column, Array]:
    kinds = fields.kinds[column]
    misfit = kinds & (k.LIST | NULL) == 0
    if fields.item_values is not None:
        values, _, wrong = fields.item_values.convert(0, kind)
    else:
        with np.errstate(over="ignore"):
            values = fields.items[2].astype(kind.kind)  # a copy, so that the much larger `items` can be freed
        exact = values.itemsize == 8 and kind.kind != "uint64"
        wrong = None if exact else np.isinf(values) if values.dtype.kind == "f" else values != fields.items[2]
    if wrong is not None:
        misfit |= fields.lists_with(wrong, column)

    firsts = np.minimum(fields.firsts[:, column], len(values))
    spans = Spans(values, firsts, np.ascontiguousarray(fields.lengths[:, column]))
    missing = kinds & NULL != 0
    missing[list(fields.faults)] = False
    if missing.any():
        lists = arrow.to_arrow(spans)
        buffers = [validity(missing), lists.buffers()[1]]
        return pa.Array.from_buffers(lists.type, len(lists), buffers, children=[lists.values]), misfit
    if kind.width:
        good = ~misfit
        good[list(fields.faults)] = False
        if (spans.lengths[good] == kind.width).all():
            if good.all():
                return spans.gathered().values.reshape(-1, kind.width), misfit
            matrix = np.zeros((len(spans), kind.width), values.dtype)
            matrix[good] = spans[good].gathered().values.reshape(-1, kind.width)
            return matrix, misfit
    return spans, misfit


def _shown(fields: Fields, column: int, row: int) -> str:
    text = fields.values.raw(column, row)[:200].decode(errors="replace")
    return "".join(char if char.isprintable() else " " for char in (text if len(text) <= 60 else text[:57] + "..."))
