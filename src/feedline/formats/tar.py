"""Tar archives in WebDataset's layout: neighbouring files with one name and several suffixes make a row."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.errors import DataError, Place, quoted
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import ColumnType, Fault, Faults, Parser, Records, Tally, Types
from feedline.formats.records.text import checked_strings, strings
from feedline.storage.file import File

MAX_SUFFIXES = 1000

_PROBLEMS = (
    "",
    "one of its files is a link or is sparse. Pack the archive again with tar --dereference --hard-dereference.",
    "a header does not match its checksum. The file is damaged here, or is no tar archive. Fetch it again.",
    "the archive is cut short. Fetch it again.",
)


class _Samples:
    """The files of some records. `by_suffix` has the numbers of the files with each suffix."""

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
        suffixes = [raw.decode(errors="backslashreplace").lower() for raw in spellings.dictionary.to_pylist()]
        if len(suffixes) > MAX_SUFFIXES:
            raise DataError(_too_many(suffixes))
        codes = np.array([suffixes.index(suffix) for suffix in suffixes], np.int64)[spellings.indices.to_numpy()]
        self.by_suffix = {suffix: np.flatnonzero(codes == suffixes.index(suffix)) for suffix in set(suffixes)}
        for suffix, numbers in self.by_suffix.items():
            if suffix == "key":
                self.refuse(numbers, 'the suffix "key" is the name of the column of keys. Rename those files.', suffix)
            twice = numbers[1:][np.diff(self.rows[numbers]) == 0]
            self.refuse(twice, "the sample has two files with this suffix. Remove or rename one.", suffix)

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
        ragged = Spans(data, *spans.clip(0)).gathered()
        return ragged.values, ragged.offsets, spans[1] < 0


class TarTally(Tally):
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.rows = 0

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
        good = ~np.isin(samples.rows, list(samples.faults))
        tally.rows += len(records) - len(samples.faults)
        tally.counts.update({suffix: int(good[numbers].sum()) for suffix, numbers in samples.by_suffix.items()})
        if len(tally.counts) > MAX_SUFFIXES:
            raise place(0).error(_too_many(list(tally.counts)))
        return samples.faults

    def decode(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults]:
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
        f"the files have over {MAX_SUFFIXES:,} suffixes, such as {quoted(sorted(suffixes)[:3], 100)}. A suffix is all "
        "that follows a name's first dot, so rename the files to have no dot in their keys."
    )
