"""Tar archives in WebDataset's layout: neighbouring files with one name and several suffixes make a row."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pyarrow as pa

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import Place, quoted
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import ColumnType, Fault, Faults, Parser, Records, Tally, Types
from feedline.formats.records.text import checked_strings, strings
from feedline.storage.file import File

MAX_SUFFIXES = 1000

_PROBLEMS = (
    "",
    "one of its files is a link or is sparse. Pack the archive again with tar --dereference --hard-dereference.",
    "the name of one of its files has more than 4,096 bytes, which is the limit. Shorten it.",
    "a header does not match its checksum. The file is damaged here, or is no tar archive. Fetch it again.",
    "the archive is cut short. Fetch it again.",
)


class _Samples:
    """The files of some records. `by_suffix` has the files with each suffix, and `codes` each file's place in it."""

    def __init__(self, records: Records) -> None:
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
        if "key" in suffixes:
            problem = 'the suffix "key" is the name of the column of keys. Rename those files.'
            self.refuse(self.by_suffix["key"], problem, "key")
        twice = order[1:][(np.diff(self.rows[order]) == 0) & (np.diff(self.codes[order]) == 0)]
        names = list(suffixes)
        for row, code in zip(self.rows[twice].tolist(), self.codes[twice].tolist(), strict=True):
            self.faults.setdefault(
                row, Fault("the sample has two files with this suffix. Remove or rename one.", names[code])
            )

    def refuse(self, numbers: Array, problem: str, suffix: str) -> None:
        for row in self.rows[numbers].tolist():
            self.faults.setdefault(row, Fault(problem, suffix))

    def keys(self) -> pa.Array:
        text, offsets, _ = self._gathered(self._names, self._firsts, self._dots - self._firsts, slice(None))
        faults: Faults = {}
        keys = checked_strings(text, offsets, None, "key", faults)
        self.faults = dict.fromkeys(faults, Fault("the file's name is not UTF-8. Rename it.", "key")) | self.faults
        return keys

    def contents(self, suffix: str) -> pa.Array:
        numbers = self.by_suffix.get(suffix, slice(0))
        return strings(*self._gathered(self._data, self._bodies, self._lengths, numbers), binary=True)

    def _gathered(
        self, data: Array, starts: Array, lengths: Array, numbers: Array | slice
    ) -> tuple[Array, Array, Array]:
        spans = np.full((2, self._size), -1, np.int64)
        spans[:, self.rows[numbers]] = starts[numbers], lengths[numbers]
        ragged = Spans(data, *np.maximum(spans, 0)).gathered()
        return ragged.values, ragged.offsets, spans[1] < 0


class TarTally(Tally):
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.rows = 0

    @property
    def width(self) -> int:
        return 1 + len(self.counts)

    def types(self) -> Types:
        return {"key": ColumnType("str")} | {suffix: ColumnType("bytes") for suffix in sorted(+self.counts)}

    def warnings(self) -> list[str]:
        lacking = {suffix: self.rows - count for suffix, count in sorted((+self.counts).items()) if count < self.rows}
        if not lacking:
            return []
        return [
            f"of {self.rows:,} samples, this many have no file of a suffix, and get None: {quoted(lacking, 200)}. If a "
            "sample's files are not next to each other in the archive, pack it again with tar --sort=name."
        ]


@dataclass(frozen=True)
class TarParser(Parser):
    unit: ClassVar[str] = "record"
    text: ClassVar[bool] = False

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.tar import scan_samples

        return scan_samples(data, final, found)  # type: ignore[no-any-return]

    def unfinished(self, rest: bytes) -> str | None:
        return "a sample's files are too large together, or this is no tar archive." if rest else None

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        assert isinstance(tally, TarTally)
        samples = _Samples(records)
        good = np.ones(len(records), bool)
        good[list(samples.faults)] = False
        counts = np.bincount(samples.codes[good[samples.rows]], minlength=len(samples.by_suffix))
        tally.rows += len(records) - len(samples.faults)
        tally.counts.update(dict(zip(samples.by_suffix, counts.tolist(), strict=True)))
        if len(tally.counts) > MAX_SUFFIXES:
            first = samples.by_suffix[list(tally.counts)[MAX_SUFFIXES]][0]
            raise place(int(samples.rows[first])).error(_too_many(list(tally.counts)))
        return samples.faults

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        samples = _Samples(records)
        for suffix in sorted(samples.by_suffix.keys() - types.keys()):
            problem = "none of the first samples has a file with this suffix. Use read, which looks at them all."
            samples.refuse(samples.by_suffix[suffix], problem, suffix)
        columns: dict[str, Column] = {
            name: samples.keys() if name == "key" else samples.contents(name) for name in types
        }
        return columns, samples.faults


@dataclass(frozen=True)
class Tar(RecordFormat):
    """WebDataset's archives. Neighbouring files whose names agree up to the first dot are a row.

    The columns are "key", which is that name, and the bytes of each suffix. Nothing is extracted or unpickled.

    >>> import pathlib, tarfile, feedline as fl
    >>> with tarfile.open("train.tar", "w") as archive:
    ...     for name, content in ("001.txt", "good"), ("001.cls", "1"):
    ...         _ = pathlib.Path(name).write_text(content)
    ...         archive.add(name)
    >>> fl.read("train.tar", fl.Tar())[0]
    {'key': '001', 'cls': b'1', 'txt': b'good'}
    """

    _suffixes: ClassVar[tuple[str, ...]] = (".tar", ".tgz")
    _parser_type: ClassVar[type[Parser]] = TarParser
    _spelling = "Tar()"

    def _tally(self, whole: bool) -> Tally:
        return TarTally()

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return TarParser()


def _too_many(suffixes: list[str]) -> str:
    return (
        f"the files have over {MAX_SUFFIXES:,} suffixes, the limit, such as {quoted(sorted(suffixes)[:3], 100)}. A "
        "suffix is all that follows a name's first dot, so rename the files to have no dot in their keys."
    )
