"""Tar archives in WebDataset's layout: neighbouring files with one name and several suffixes make a row."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, Place, quoted
from feedline.formats.cells import Values, checked_names, with_nulls
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import ColumnType, Fault, Faults, Parser, Records, Tally, Types
from feedline.formats.records.text import checked_strings, strings
from feedline.storage.file import File

MAX_SUFFIXES = 1000

_KINDS: dict[Any, str] = {bytes: "bytes", str: "str", int: "int64", float: "float64", bool: "bool"}
_KINDS |= dict.fromkeys([object, dict, list], "json")

_PROBLEMS = (
    "",
    "one of its files is a link or is sparse. Pack the archive again with tar --dereference --hard-dereference.",
    "the name of one of its files has more than 4,096 bytes, which is the limit. Shorten it.",
    "a header does not match its checksum. The file is damaged here, or is no tar archive. Fetch it again.",
    "the archive is cut short. Fetch it again.",
)


class _Samples:
    """The files of some records. `by_suffix` has the files with each suffix, and `codes` each file's place in it.

    With `wanted`, files of other suffixes make no record bad.
    """

    def __init__(self, records: Records, wanted: Collection[str] = ()) -> None:
        from feedline.kernels.parse import tar

        self._data, self._size = records.data, len(records)
        starts, ends = np.ascontiguousarray(records.starts), np.ascontiguousarray(records.ends)
        room = int((ends - starts).sum())  # enough, as a name lies within its headers; unused pages cost nothing
        self._names, status = np.empty(room, np.uint8), np.empty(len(records), np.uint8)
        files = np.empty((6, room // tar.BLOCK), np.int64)
        count = tar.list_files(records.data, starts, ends, status, self._names, files)
        self.rows, self._firsts, self._dots, lasts, self._bodies, self._lengths = files[:, :count]
        self.faults = {row: Fault(_PROBLEMS[status[row]]) for row in np.flatnonzero(status).tolist()}

        text = Spans(self._names, self._dots + 1, lasts - self._dots - 1).gathered()
        spellings = strings(text.values, text.offsets, binary=True).dictionary_encode()
        lowered = [raw.decode(errors="backslashreplace").lower() for raw in spellings.dictionary.to_pylist()]
        suffixes = {suffix: code for code, suffix in enumerate(dict.fromkeys(lowered))}
        self.codes = np.array([suffixes[suffix] for suffix in lowered], np.int64)[spellings.indices.to_numpy()]
        order = np.argsort(self.codes, kind="stable")
        edges = pairwise(offsets_of(np.bincount(self.codes)).tolist())
        self.by_suffix = {suffix: order[start:stop] for suffix, (start, stop) in zip(suffixes, edges, strict=True)}
        if "key" in suffixes and not wanted:
            problem = 'the suffix "key" is the name of the column of keys. Rename those files.'
            self.refuse(self.by_suffix["key"], problem, "key")
        twice = order[1:][(np.diff(self.rows[order]) == 0) & (np.diff(self.codes[order]) == 0)]
        names = list(suffixes)
        for row, code in zip(self.rows[twice].tolist(), self.codes[twice].tolist(), strict=True):
            if names[code] in wanted or not wanted:
                problem = "the sample has two files with this suffix. Remove or rename one."
                self.faults.setdefault(row, Fault(problem, names[code]))

    def refuse(self, numbers: Array, problem: str, suffix: str) -> None:
        for row in self.rows[numbers].tolist():
            self.faults.setdefault(row, Fault(problem, suffix))

    def keys(self) -> pa.Array:
        text, offsets, _ = self._gathered(self._names, self._firsts, self._dots - self._firsts, slice(None))
        faults: Faults = {}
        keys = checked_strings(text, offsets, None, "key", faults)
        self.faults = dict.fromkeys(faults, Fault("the file's name is not UTF-8. Rename it.", "key")) | self.faults
        return keys

    def first_of(self, suffixes: Sequence[str]) -> Array:
        """The numbers of the files that have, in each sample, the first of these suffixes that it has."""
        chosen = np.full(self._size, -1)
        for suffix in reversed(suffixes):
            if (numbers := self.by_suffix.get(suffix)) is not None:
                chosen[self.rows[numbers]] = numbers
        found: Array = chosen[chosen >= 0]
        return found

    def contents(self, suffixes: Sequence[str], name: str, kind: str) -> Column:
        text, offsets, missing = self._gathered(self._data, self._bodies, self._lengths, self.first_of(suffixes))
        if kind == "bytes":
            return strings(text, offsets, missing, binary=True)
        faults: Faults = {}
        column = checked_strings(text, offsets, missing, name, faults)
        advice = "Fix the file, or read its bytes by giving the column no type."
        self.faults = dict.fromkeys(faults, Fault(f"the file is not UTF-8 text. {advice}", name)) | self.faults
        column = _without_marks(column)
        if kind == "str":
            return column
        typed, misfits = _as_json(column) if kind == "json" else _as_numbers(column, kind)
        for row in misfits:
            found = quoted(column[row].as_py())
            self.faults.setdefault(row, Fault(f"expected {kind}, found {found}. {advice}", name))
        return typed

    def _gathered(
        self, data: Array, starts: Array, lengths: Array, numbers: Array | slice
    ) -> tuple[Array, Array, Array]:
        spans = np.full((2, self._size), -1, np.int64)
        spans[:, self.rows[numbers]] = starts[numbers], lengths[numbers]
        ragged = Spans(data, *np.maximum(spans, 0)).gathered()
        return ragged.values, ragged.offsets, spans[1] < 0


def _without_marks(text: pa.Array) -> pa.Array:
    """Without the byte-order marks that Windows puts before text."""
    import pyarrow.compute as pc

    return pc.utf8_ltrim(text, "\ufeff")


def _as_numbers(text: pa.Array, kind: str) -> tuple[Column, list[int]]:
    """The column, and the rows that do not fit."""
    _, edges, data = text.buffers()
    offsets = np.frombuffer(edges, np.int64, len(text) + 1).reshape(-1, 1).copy()
    cells = Values(np.frombuffer(data or b"", np.uint8).copy(), offsets[:-1], offsets[1:], [0])
    values, missing, misfit = cells.convert(0, ColumnType(kind, declared=True))
    return with_nulls(values, missing), [] if misfit is None else np.flatnonzero(misfit).tolist()


def _as_json(text: pa.Array) -> tuple[Column, list[int]]:
    misfits = []
    for row, value in enumerate(values := text.to_pylist()):
        try:
            json.loads("null" if value is None else value)
        except (ValueError, RecursionError):
            misfits.append(row)
            values[row] = None
    return pa.ExtensionArray.from_storage(arrow.JSON, pa.array(values, text.type) if misfits else text), misfits


class TarTally(Tally):
    """`counts` has how many samples have each column, and `others` some suffixes that `parser` does not choose."""

    def __init__(self, parser: "TarParser", whole: bool) -> None:
        self._parser, self._whole = parser, whole
        self.counts: Counter[str] = Counter()
        self.others: set[str] = set()
        self.rows = 0

    @property
    def width(self) -> int:
        return 1 + len(self.counts)

    def types(self) -> Types:
        kinds = dict(zip(self._parser.names, self._parser.kinds, strict=True))
        for name, suffixes in self._parser.chosen.items():
            if not self.counts[name] and self._whole:
                problem = f"no sample has a file with the suffix {quoted(';'.join(suffixes))}. Choose from theirs"
                raise DataError(f"{problem}: {quoted(sorted(self.others), 200)}.", column=name)
        kinds = kinds or dict.fromkeys(sorted(+self.counts), "bytes")
        return {name: ColumnType(kind) for name, kind in ({"key": "str"} | kinds).items()}

    def warnings(self) -> list[str]:
        counts = self.counts if self._parser.names else +self.counts
        lacking = {name: self.rows - count for name, count in sorted(counts.items()) if count < self.rows}
        if not lacking:
            return []
        return [
            f"of {self.rows:,} samples, this many have no file of a suffix, and get None: {quoted(lacking, 200)}. If a "
            "sample's files are not next to each other in the archive, pack it again with tar --sort=name."
        ]


@dataclass(frozen=True)
class TarParser(Parser):
    """The columns that `Tar(columns=)` chooses, if any: each with its suffixes, joined by ";", and its kind."""

    names: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    unit: ClassVar[str] = "record"
    text: ClassVar[bool] = False

    @property
    def chosen(self) -> dict[str, list[str]]:
        return {name: suffixes.split(";") for name, suffixes in zip(self.names, self.suffixes, strict=True)}

    def _samples(self, records: Records) -> _Samples:
        return _Samples(records, {suffix for suffixes in self.chosen.values() for suffix in suffixes})

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.tar import scan_samples

        return scan_samples(data, final, found)  # type: ignore[no-any-return]

    def unfinished(self, rest: bytes) -> str | None:
        return "a sample's files are too large together, or this is no tar archive." if rest else None

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, TarTally)
        samples = self._samples(records)
        for (name, suffixes), kind in zip(self.chosen.items(), self.kinds, strict=True):
            if kind != "bytes":
                samples.contents(suffixes, name, kind)  # for its faults
        good = np.ones(len(records), bool)
        good[list(samples.faults)] = False
        tally.rows += len(records) - len(samples.faults)
        if self.names:
            rows = {name: samples.rows[samples.first_of(suffixes)] for name, suffixes in self.chosen.items()}
            tally.counts.update({name: int(good[own].sum()) for name, own in rows.items()})
            tally.others.update(samples.by_suffix if len(tally.others) < MAX_SUFFIXES else ())
            return samples.faults
        counts = np.bincount(samples.codes[good[samples.rows]], minlength=len(samples.by_suffix))
        tally.counts.update(dict(zip(samples.by_suffix, counts.tolist(), strict=True)))
        if len(tally.counts) > MAX_SUFFIXES:
            first = samples.by_suffix[list(tally.counts)[MAX_SUFFIXES]][0]
            raise place(int(samples.rows[first])).error(_too_many(list(tally.counts)))
        return samples.faults

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        samples, chosen = self._samples(records), self.chosen
        for suffix in () if chosen else sorted(samples.by_suffix.keys() - types.keys()):
            problem = "none of the first samples has a file with this suffix. Use read, which looks at them all."
            samples.refuse(samples.by_suffix[suffix], problem, suffix)
        columns: dict[str, Column] = {}
        for name, each in types.items():
            is_key = name == "key" and name not in chosen
            columns[name] = samples.keys() if is_key else samples.contents(chosen.get(name, [name]), name, each.kind)
        return columns, samples.faults


@dataclass(frozen=True)
class Tar(RecordFormat):
    """WebDataset's archives. Neighbouring files whose names agree up to the first dot are a row.

    The columns are "key", which is that name, and the bytes of each suffix. Nothing is extracted or unpickled.

    Args:
        columns: The columns to give beside "key", each by its suffix, or by `(suffix, type)`. Of "jpg;png", a sample
            gives the first that it has. A type is bytes, str, int, float, bool, a NumPy number type, or object for
            JSON. Other files are not read.

    >>> import pathlib, tarfile, feedline as fl
    >>> with tarfile.open("train.tar", "w") as archive:
    ...     for name, content in ("001.txt", "good"), ("001.cls", "1"):
    ...         _ = pathlib.Path(name).write_text(content)
    ...         archive.add(name)
    >>> fl.read("train.tar", fl.Tar())[0]
    {'key': '001', 'cls': b'1', 'txt': b'good'}
    >>> fl.read("train.tar", fl.Tar(columns={"text": ("txt", str), "label": ("cls", int)}))[0]
    {'key': '001', 'text': 'good', 'label': 1}
    """

    columns: Mapping[str, str | tuple[str, Any]] | None = None

    _suffixes: ClassVar[tuple[str, ...]] = (".tar", ".tgz")
    _parser_type: ClassVar[type[Parser]] = TarParser
    _spelling = "Tar()"

    def __post_init__(self) -> None:
        if self.columns is None:
            return
        if not isinstance(self.columns, Mapping):
            example = '{"image": "jpg;png", "label": ("cls", int)}'
            raise TypeError(f"columns must be a dict such as {example}, not {quoted(self.columns)}")
        checked_names("columns", list(self.columns))
        object.__setattr__(self, "columns", dict(self.columns))
        self._parser()

    def _parser(self) -> TarParser:
        return TarParser(*zip(*(_column(*item) for item in (self.columns or {}).items()), strict=True))

    def _tally(self, whole: bool) -> Tally:
        return TarTally(self._parser(), whole)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return self._parser()


def _column(name: str, given: Any) -> tuple[str, str, str]:
    """Its name, its suffixes and its kind."""
    listed, hint = given if isinstance(given, tuple | list) and len(given) == 2 else (given, bytes)
    suffixes = [part.strip().lstrip(".").lower() for part in listed.split(";")] if isinstance(listed, str) else [""]
    kind = next((kind for known, kind in _KINDS.items() if hint is known), None)
    if kind is None and hint is not None:
        with suppress(TypeError, ValueError):
            kind = np.dtype(hint).name if np.dtype(hint).kind in "biuf" else None
    if kind is None or not all(suffixes):
        raise TypeError(
            f'columns gives {quoted(name)} as {quoted(given)}. Give suffixes such as "jpg;png", or those and a type, '
            'such as ("cls", int): bytes, str, int, float, bool, a NumPy number type, or object for JSON.'
        )
    return name, ";".join(suffixes), kind


def _too_many(suffixes: list[str]) -> str:
    return (
        f"the files have over {MAX_SUFFIXES:,} suffixes, the limit, such as {quoted(sorted(suffixes)[:3], 100)}. A "
        "suffix is all that follows a name's first dot, so rename the files to have no dot in their keys."
    )
