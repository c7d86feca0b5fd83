"""JSON records to columns, and finding the type of each field."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import no_such_column
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, Place, quoted
from feedline.formats.cells import NULL, CellTally, Schema, add_misfits, is_numeric, to_dates, with_nulls
from feedline.formats.jsonl.fields import Fields, Keys, SplitObjects, fixed_keys
from feedline.formats.jsonl.wrapped import ToField
from feedline.formats.records.parser import (
    MOST_CELLS,
    ColumnType,
    Faults,
    Gap,
    Parser,
    Records,
    Tally,
    Types,
    over_limit,
)
from feedline.formats.records.text import checked_strings, copy_spans, strings, validity
from feedline.kernels.parse import kinds as k
from feedline.storage.file import File

MAX_KEYS = 4096
NO_OBJECT = "Each row must be one."
_LIST_END = re.compile(rb"[\s,]*+\]")
_FIRST_ROWS = 256  # that are searched for keys: a few tell most of them, and a new key means splitting again


class JsonTally(CellTally):
    """A field that is not all of one plain type stays JSON."""

    fallback = "json"

    def __init__(self, schema: Schema, whole: bool) -> None:
        super().__init__(schema)
        self._whole = whole
        self._keys = Keys(schema.selected or ())
        self._lengths: dict[str, tuple[int, int]] = {}  # of each key's shortest and longest list; other values have 0
        self._rows, self._present = 0, Counter[str]()  # good records, and those with each key: in this file
        self._all_rows, self._all_present = 0, Counter[str]()  # and in all files
        # Keys that some file has in every record, and keys that some file has in none, with such a file's name.
        self._always: dict[str, str] = {}
        self._never: dict[str, str] = {}
        self._in_all_files: list[str] = []
        self._first_file: str | None = None
        self._first_place = Place(None, "line", None)
        self._first_keys: list[str] = []

    def add_records(self, records: Records, place: Callable[[int], Place]) -> tuple[int, Faults]:
        """Add the first of these records: as many as fit in memory with a cell for every key. Returns their count."""
        if self._first_place.path is None:
            self._first_place = place(0)
            if self.schema.selected:  # its other keys, to suggest when a chosen one is absent
                self._first_keys = list(SplitObjects(records[:1], Keys(()), 256).unknown_keys())
        split = self._split(records, place)
        faults, names = split.faults(), self._keys.names
        if declared := [name for name in self.schema.declared if name in self._keys.columns]:
            declared.sort(key=self._keys.columns.__getitem__)
            fields = split.columns([self._keys.columns[name] for name in declared], declared, faults)
            for column, name in enumerate(declared):
                if kind := self.schema.type_of(name):
                    _convert(fields, column, kind, dummies=False)
            split.shapes[list(faults)] = 0
        self._rows += len(split.records) - len(faults)
        self._all_rows += len(split.records) - len(faults)
        if len(places := np.flatnonzero(split.shapes != 0)):
            self._count(split, places, names, place)
        return len(split.records), faults

    def _split(self, records: Records, place: Callable[[int], Place]) -> SplitObjects:
        """Split the first records, and again while they have new keys."""
        keys, room = self._keys, 0 if self.schema.selected else 1024
        while True:
            split = SplitObjects(records[: max(1, MOST_CELLS // (len(keys.names) + 1))], keys, room)
            if not (unknown := split.unknown_keys()):
                return split
            for name, row in unknown.items():
                keys.add(name)
                if problem := over_limit("keys", len(keys.names), MAX_KEYS, keys.name_bytes):
                    raise place(row).error(f"{problem} Choose some with columns=.")
            room = min(4 * room, MOST_CELLS)

    def _count(self, split: SplitObjects, places: Array, names: list[str], place: Callable[[int], Place]) -> None:
        """Count the fields at these places of the flattened table: only those that the records have."""
        width = len(names)
        if len(places) == split.shapes.size:
            places, counts = places.reshape(-1, width).T.ravel(), np.full(width, len(split.records))
        else:
            columns = (places % width).astype(np.min_scalar_type(width))  # 16 bits sort in linear time
            places, counts = places[np.argsort(columns, kind="stable")], np.bincount(columns)
        names, counts = [names[column] for column in np.flatnonzero(counts).tolist()], counts[counts > 0]
        fields, firsts = split.cells(places), offsets_of(counts)[:-1]
        kinds = fields.kinds[0]
        self.add(names, kinds, firsts, lambda at: (place(int(places[at]) // width), fields.values.raw(0, at)))
        lengths = np.where(kinds & k.LIST, fields.lengths[:, 0], 0)
        lows, highs = (extreme.reduceat(lengths, firsts).tolist() for extreme in (np.minimum, np.maximum))
        for name, count, low, high in zip(names, counts.tolist(), lows, highs, strict=True):
            self._present[name] += count
            self._all_present[name] += count
            if (before := self._lengths.setdefault(name, (low, high))) != (low, high):
                self._lengths[name] = min(low, before[0]), max(high, before[1])

    def end_file(self, file: File) -> None:
        if not self._rows:
            return
        earlier = set(self._in_all_files)
        for name in dict.fromkeys([*self._in_all_files, *self._present]) if self.schema.selected is None else ():
            if self._first_file and name not in earlier:
                self._never.setdefault(name, self._first_file)
            if self._present[name] in (0, self._rows):
                (self._always if self._present[name] else self._never).setdefault(name, file.name)
            if name in self._always and name in self._never and name not in self.schema.declared:
                problem = (
                    f"no record has the key {quoted(name)}, which every record of {self._always[name]} has. Choose "
                    "the keys that all files have with columns=, or name this one in schema= to let it be missing."
                )
                raise DataError(problem, path=self._never[name])
        self._in_all_files = [name for name in self._present if name not in self._never]
        self._first_file = self._first_file or file.name
        self._rows, self._present = 0, Counter()

    def types(self) -> Types:
        found = dict.fromkeys(name for name in self._keys.names if name in self.seen)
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
            low, high = self._lengths.get(name, (0, 0))
            even = kind.listed and low == high and self._all_present[name] == self._all_rows
            types[name] = kind._replace(width=high or None) if even else kind
        return types

    def valueless(self) -> list[str]:
        # A key that has only been null stays JSON, which holds any value.
        empty = [name for name, (_, longest) in self._lengths.items() if not longest]
        return [name for name in empty if self.infer(name).listed and not self.schema.type_of(name)]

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

    `selective`: keys that are not columns are ignored, and not refused. `field`: the key that a "list" lies under.
    """

    layout: str
    selective: bool
    field: str | None = None

    @property
    def by_lines(self) -> bool:
        return self.layout == "lines"

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.delimited import scan_lines
        from feedline.kernels.parse.json_text import scan_objects

        if self.layout == "lines":
            rules = None, None, k.ANY_END, None
            return scan_lines(data, final, k.NO_BYTE, k.NO_BYTE, False, False, found, *rules)  # type: ignore[no-any-return]
        return scan_objects(data, found)  # type: ignore[no-any-return]

    def gap(self, rest: Array) -> Gap | None:
        return ToField(self.field, True) if self.field is not None and _LIST_END.match(rest.data) else None

    def unfinished(self, rest: bytes) -> str | None:
        rest = rest.strip().removeprefix(b",").strip()
        if self.layout == "lines" or rest == (b"]" if self.layout == "list" else b""):
            return None
        if not rest or rest.startswith(b"{"):
            return f"this {'object' if rest else 'list'} is never closed. The file may have been cut short."
        problem = f"expected a JSON object, found {quoted(rest[:200].decode(errors='replace'))}. {NO_OBJECT}"
        if re.match(rb"\]\s*\[", rest):
            return f"{problem} If each line is a list, read the file with Lines(), and map json.loads over the text."
        return problem

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, JsonTally)
        faults: Faults = {}
        done = 0
        while done < len(records):
            some = records[done : 16 * done + _FIRST_ROWS]
            count, found = tally.add_records(some, partial(lambda first, row: place(first + row), done))
            faults |= {done + row: fault for row, fault in found.items()}
            done += count
        return faults

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        keys = fixed_keys(tuple(types))
        split = SplitObjects(records, keys, 0 if self.selective else 1)
        fields = split.columns(None, keys.names, split.faults())
        columns = {name: _convert(fields, column, types[name], dummies) for column, name in enumerate(types)}
        return columns, fields.faults


def _convert(fields: Fields, column: int, kind: ColumnType, dummies: bool) -> Column:
    name, kinds = fields.names[column], fields.kinds[column]
    missing: Array | None = kinds & NULL != 0
    misfit: Array | None = None
    if kind.listed:
        converted, misfit = _lists(fields, column, kind, dummies)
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
    if misfit is not None:
        add_misfits(fields.faults, misfit, kinds, name, kind, partial(_shown, fields, column), "object")
    return converted


def _unescaped(fields: Fields, column: int) -> tuple[Array, Array]:
    from feedline.kernels.parse.json_text import unescape_strings

    starts, ends = (np.ascontiguousarray(array[:, column]) for array in (fields.starts, fields.ends))
    out, offsets = memory.empty(int((ends - starts).sum()), np.uint8), np.empty(len(starts) + 1, np.int64)
    unescape_strings(fields.records.data, starts, ends, fields.kinds[column] == k.TEXT, out, offsets)
    return out, offsets


def _items(fields: Fields, kind: ColumnType) -> tuple[Array, Array | None]:
    """The numbers of all the lists as `kind`, and how many that do not fit come before each, where there may be any."""
    if fields.item_values is not None:
        values, _, wrong = fields.item_values.convert(0, kind)
    else:
        with np.errstate(over="ignore"):
            values = fields.items[2].astype(kind.kind)  # a copy, so that the much larger `items` can be freed
        exact = values.itemsize == 8 and kind.kind != "uint64"
        wrong = None if exact else np.isinf(values) if values.dtype.kind == "f" else values != fields.items[2]
    return values, offsets_of(wrong) if wrong is not None and wrong.any() else None


def _lists(fields: Fields, column: int, kind: ColumnType, dummies: bool) -> tuple[Column, Array]:
    kinds = fields.kinds[column]
    misfit = kinds & (k.LIST | NULL) == 0
    if (key := (kind.kind, kind.declared)) not in fields.numbers:  # all the columns' items are converted together
        fields.numbers[key] = _items(fields, kind)
    values, wrong = fields.numbers[key]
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
        if (spans.lengths[good] == kind.width).all() and (dummies or good.all()):
            if good.all():
                return spans.gathered().values.reshape(-1, kind.width), misfit
            matrix = np.zeros((len(spans), kind.width), values.dtype)
            matrix[good] = spans[good].gathered().values.reshape(-1, kind.width)
            return matrix, misfit
    return spans, misfit


def _shown(fields: Fields, column: int, row: int) -> str:
    text = fields.values.raw(column, row)[:200].decode(errors="replace")
    return "".join(char if char.isprintable() else " " for char in (text if len(text) <= 60 else text[:57] + "..."))
