"""Datasets that decode their records when they are fetched: from a stream's chunk, or from an indexed file."""

import json
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa

from feedline import compat
from feedline.columns import memory
from feedline.columns.block import Columns, join
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of, owners_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.stored import MappedFile
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Apart, Request
from feedline.data.streams.chunks import RawRecords
from feedline.errors import DataError, Place, blame
from feedline.formats.decoded import FileOffsets, Fingerprint
from feedline.formats.records.parser import Faults, Parser, Records, Types
from feedline.formats.records.text import encoding_fault
from feedline.storage.file import File

# An index has an entry for each record. `lead` is its line minus its index in the file, so that it fits 32 bits.
ENTRY = np.dtype([("start", "<i8"), ("length", "<u4"), ("lead", "<u4")])
_TAIL = struct.Struct("<QI")  # ends an index file: the length of its notes, and its checksum

Notes = dict[str, Any]  # what a survey found, stored as JSON after the entries


def entries_of(records: Records, first: int) -> Array:
    entries = np.empty(len(records), ENTRY)
    entries["start"] = records.starts + records.offset
    entries["length"] = records.ends - records.starts
    entries["lead"] = records.lines - np.arange(first, first + len(records))
    return entries


class IndexWriter:
    def __init__(self, handle: BinaryIO) -> None:
        self._handle = handle
        self._checksum = 0

    def add(self, entries: Array) -> None:
        self._write(entries.tobytes())

    def finish(self, notes: Notes) -> None:
        text = json.dumps(notes, separators=(",", ":")).encode()
        self._write(text)
        self._handle.write(_TAIL.pack(len(text), self._checksum))

    def _write(self, data: bytes) -> None:
        self._checksum = zlib.crc32(data, self._checksum)
        self._handle.write(data)


@dataclass(frozen=True, eq=False)
class Index:
    """The entries: in memory, or mapped from `path`, and then pickled as that path. Read them with `take`."""

    entries: Array
    path: Path | None = None
    file: MappedFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.file is None:
            return Index, (self.entries,)
        return _reopen, (self.path, len(self.entries), (self.file.modified, self.file.checksum))

    def take(self, rows: Array) -> Array:
        with nullcontext() if self.file is None else self.file.unchanged():
            return self.entries.take(rows)


def read_notes(path: Path) -> Notes | None:
    """None if the index is absent or damaged."""
    try:
        with path.open("rb") as handle:
            size = handle.seek(-_TAIL.size, 2)
            length, expected = _TAIL.unpack(handle.read())
            handle.seek(0)
            checksum = 0
            for done in range(0, size, 1 << 20):
                checksum = zlib.crc32(handle.read(min(1 << 20, size - done)), checksum)
            if checksum != expected or length > size:
                return None
            handle.seek(size - length)
            notes = json.loads(handle.read(length))
    except (OSError, ValueError):
        return None
    return notes if isinstance(notes, dict) else None


def open_index(path: Path, count: int) -> Index:
    with pa.memory_map(str(path)) as mapped:  # unlike Python's, Arrow's map outlives its file handle
        data, status = mapped.read_buffer(), os.fstat(mapped.fileno())
    entries, tail = np.frombuffer(data, ENTRY, count), data[-_TAIL.size :].to_pybytes()
    checksum = zlib.crc32(tail, _TAIL.unpack(tail)[1])  # of the whole file
    return Index(entries, path, MappedFile(path, status, checksum))


def _reopen(path: Path, count: int, sound: tuple[int, int] | None = None) -> Index:
    """`sound` is the file's time and checksum when it was last known to be sound. Older pickles lack it."""
    try:
        index = open_index(path, count)
    except (OSError, ValueError):
        raise DataError("this index was deleted or cut while it was in use. Call read again.", path=str(path)) from None
    if sound and index.file:
        index.file.modified, index.file.checksum = sound
    return index


_MARGIN = 64  # bytes around records; kernels with wide loads take a slower way at the very edge of a buffer
_GAP_BYTES = 512  # reading through a gap this small is cheaper than another system call


def decode(parser: Parser, records: Records, types: Types, dummies: bool = False) -> tuple[Columns, Faults]:
    data, faults = parser.decode(records, types, dummies)
    for row, fault in faults.items() if parser.text else ():
        if cause := encoding_fault(records.raw(row)):
            faults[row] = cause._replace(column=fault.column)
    return Columns(dict(data.items()), len(records)), faults


@dataclass(frozen=True, eq=False)
class RecordDecoder:
    """Decodes records from any of some files. `groups[i]` is the place in `parsers` of file `i`'s parser."""

    parsers: Sequence[Parser]
    groups: Array
    types: Types

    @classmethod
    def of(cls, parsers: Sequence[Parser], types: Types) -> "RecordDecoder":
        places = {parser: place for place, parser in enumerate(dict.fromkeys(parsers))}
        return cls(list(places), np.array([places[parser] for parser in parsers]), types)

    def __call__(
        self, records: Records, numbers: Array, place: Callable[[int], Place], borrowed: Name | None
    ) -> Columns:
        """`numbers` gives each record's file, and `borrowed` is as in `Request`. Raises for the first bad record."""
        if len(self.parsers) == 1 or not len(records):
            types = {
                name: kind._replace(borrowed=True) if name == borrowed else kind for name, kind in self.types.items()
            }
            block, faults = decode(self.parsers[0], records, types)
        else:
            groups = self.groups[numbers]
            members = {group: np.flatnonzero(groups == group) for group in np.unique(groups).tolist()}
            blocks, faults = [], {}
            for group, rows in members.items():
                block, found = decode(self.parsers[group], records[rows], self.types)
                blocks.append(block)
                faults |= {int(rows[row]): fault for row, fault in found.items()}
            if not faults:
                block = join(blocks).to_columns().take(np.argsort(np.concatenate(list(members.values()))))
        if faults:
            raise blame(place(min(faults)).error(*faults[min(faults)]), min(faults))
        return block


class Undecoded(RawRecords):
    """One chunk of a stream: records from one or more files, still in the buffers that they were read into."""

    def __init__(self, pieces: Sequence[tuple[File, Parser, Records]], types: Types) -> None:
        self._pieces = pieces
        self._files, parsers, self._parts = zip(*pieces, strict=True)
        self._decoder, self._types = RecordDecoder.of(parsers, types), types
        self._firsts = offsets_of([len(part) for part in self._parts])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _with(self, others: Sequence[Self]) -> "Undecoded":
        return Undecoded([piece for chunk in (self, *others) for piece in chunk._pieces], self._decoder.types)

    @cached_property
    def _spans(self) -> Spans:
        """All records. They are counted from the first buffer, also those in others: `gather` only adds addresses."""
        first = self._parts[0].data.ctypes.data
        starts, lengths = memory.empty((2, len(self)), np.int64)
        for part, (start, stop) in zip(self._parts, pairwise(self._firsts.tolist()), strict=True):
            np.add(part.starts, part.data.ctypes.data - first, out=starts[start:stop])
            np.subtract(part.ends, part.starts, out=lengths[start:stop])
        return Spans(self._parts[0].data, starts, lengths)

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """Each record's line, and its first byte in its file."""
        lines = np.concatenate([part.lines for part in self._parts])
        return lines, np.concatenate([part.offset + part.starts for part in self._parts])

    def _records(self, indices: Array) -> Records:
        """Without their lines. From several buffers they are copied into one, which is then decoded in order."""
        from feedline.kernels.padding import gather

        if len(self._parts) == 1:
            [part] = self._parts
            return Records(part.data, part.starts.take(indices), part.ends.take(indices), indices)
        spans = self._spans
        lengths = spans.lengths.take(indices)
        edges = offsets_of(lengths) + _MARGIN
        data = memory.empty(int(edges[-1]) + _MARGIN + 1, np.uint8)
        gather(spans.values, spans.starts.take(indices), lengths, data[_MARGIN:])
        return Records(data, edges[:-1], edges[1:], indices)

    def _fetch(self, request: Request) -> Columns:
        indices = request.indices
        numbers = owners_of(self._firsts, indices) if len(self._decoder.parsers) > 1 else indices  # or else unused
        block = self._decoder(self._records(indices), numbers, lambda row: self._locate(indices[row]), request.borrowed)
        types = self._decoder.types
        matrices = (block[name] for name, each in types.items() if each.width and each.kind not in ("bytes", "str"))
        if request.several and not all(isinstance(column, np.ndarray) for column in matrices):
            raise Apart  # a list has an unexpected length, and only its own batch should become ragged
        return block

    def _origins(self, request: Request) -> Origins:
        lines, offsets = (array[request.indices] for array in self._places)
        return self._decoder.parsers[0].origins(self._files, owners_of(self._firsts, request.indices), lines, offsets)

    def _identity(self) -> Identity:
        return Identity(f"{len(self)} records")  # never saved: a state holds the stream's identity


@dataclass(frozen=True, eq=False)
class Positions:
    """The file and line of each row."""

    offsets: FileOffsets
    index: Index
    parser: type[Parser]

    __setstate__ = compat.restore

    def __call__(self, indices: Array) -> Origins:
        numbers, rows = self.offsets.find(indices)
        entries = self.index.take(indices)
        return self.parser.origins(self.offsets.files, numbers, rows + entries["lead"], entries["start"])


class Indexed(Dataset):
    """Large plain files, whose records are read from where the index says they lie."""

    def __init__(self, positions: Positions, decoder: RecordDecoder, fingerprint: Fingerprint) -> None:
        self._positions, self._decoder, self._fingerprint = positions, decoder, fingerprint

    def __len__(self) -> int:
        return len(self._positions.index.entries)

    def _fetch(self, request: Request) -> Columns:
        order = request.indices.argsort()
        rows, back = request.indices[order], np.empty_like(order)
        back[order] = np.arange(len(order))
        numbers = owners_of(self._positions.offsets.firsts, rows)
        records = self._gather(self._positions.index.take(rows), numbers)
        return self._decoder(
            records[back], numbers[back], lambda row: self._locate(request.indices[row]), request.borrowed
        )

    def _files_in_use(self) -> list[str]:
        return [*(file.path for file in self._positions.offsets.files), str(self._positions.index.path)]

    def _gather(self, entries: Array, numbers: Array) -> Records:
        """Read records that are sorted by file and offset. Those close together are read in one call."""
        starts = entries["start"].astype(np.int64)
        ends = starts + entries["length"]
        if not len(entries):
            return Records(np.empty(0, np.uint8), starts, ends, starts)
        breaks = np.ones(len(entries) + 1, bool)  # whether a call ends before each record, and after the last
        breaks[1:-1] = (starts[1:] > ends[:-1] + _GAP_BYTES) | (numbers[1:] != numbers[:-1])
        offsets, files = starts[breaks[:-1]], numbers[breaks[:-1]]
        lengths = ends[breaks[1:]] - offsets
        places = offsets_of(lengths)
        data, done = memory.empty(int(places[-1]), np.uint8), 0
        while done < len(files):
            stop = int(files.searchsorted(files[done], "right"))
            file = self._positions.offsets.files[files[done]]
            file.read_ranges(offsets[done:stop], lengths[done:stop], data[places[done] : places[stop]])
            done = stop
        shifts = (places[:-1] - offsets)[breaks[:-1].cumsum() - 1]
        return Records(data, starts + shifts, ends + shifts, entries["lead"])

    def _origins(self, request: Request) -> Origins:
        return self._positions(request.indices)

    def _identity(self) -> Identity:
        return Identity(self._fingerprint.content)

    def _signature(self) -> str:
        return self._fingerprint.exact
