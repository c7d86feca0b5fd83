"""Finding the type of each JSON field."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from feedline.columns.block import no_such_column
from feedline.errors import DataError, Place, quoted
from feedline.formats.cells.schema import Schema
from feedline.formats.cells.tally import CellTally
from feedline.formats.cells.values import GAP
from feedline.formats.jsonl.fields import Fields, keys_of
from feedline.formats.records.parser import ColumnType, Types
from feedline.kernels.kinds import EMPTY, LIST, LIST_FLOAT, LIST_WIDE, TEXT
from feedline.storage.file import File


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
            if self.schema.selected and 0 not in bad:  # the keys that are passed over, for a message
                self._first_keys = keys_of(fields.records.raw(0))
        fields.kinds[:, bad] = 0
        self.add(fields.names, fields.kinds, fields.values.raw, place)
        self._rows += len(fields.records) - len(bad)
        for column, name in enumerate(fields.names):
            kinds = fields.kinds[column]
            self._present[name] += int(np.count_nonzero(kinds > EMPTY))
            lengths = np.where(kinds & LIST, fields.lengths[:, column], 0)[kinds != 0]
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
        found = [name for name, seen in self.seen.items() if seen.kinds & ~EMPTY]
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
        kinds = self.seen[name].kinds & ~GAP
        if kinds == TEXT:
            return ColumnType("str")
        if kinds in (LIST, LIST | LIST_WIDE, LIST | LIST_FLOAT):
            return ColumnType("float64" if kinds & LIST_FLOAT else "int64", listed=True)
        return super().infer(name)
