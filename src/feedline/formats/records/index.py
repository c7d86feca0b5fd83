"""Where every record lies in its file: 16 bytes each, then what the survey found as JSON, its length and a checksum."""

import json
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.formats.records.parser import Records

# `lead` is the record's line less its index in the file, which stays small where the line would not.
ENTRY = np.dtype([("start", "<i8"), ("length", "<u4"), ("lead", "<u4")])
_TAIL = struct.Struct("<QI")


def entries_of(records: Records, offset: int, first: int) -> Array:
    entries = np.empty(len(records), ENTRY)
    entries["start"] = records.starts + offset
    entries["length"] = records.ends - records.starts
    entries["lead"] = records.lines - np.arange(first, first + len(records))
    return entries


class IndexWriter:
    def __init__(self, handle: BinaryIO) -> None:
        self._handle = handle
        self._checksum = 0

    def add(self, entries: Array) -> None:
        self._write(entries.tobytes())

    def finish(self, notes: dict[str, Any]) -> None:
        text = json.dumps(notes, separators=(",", ":")).encode()
        self._write(text)
        self._handle.write(_TAIL.pack(len(text), self._checksum))

    def _write(self, data: bytes) -> None:
        self._checksum = zlib.crc32(data, self._checksum)
        self._handle.write(data)


@dataclass(frozen=True, eq=False)
class Index:
    """The entries: in memory, or mapped from `path`, and then pickled as that path."""

    entries: Array
    path: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return (Index, (self.entries,)) if self.path is None else (_reopen, (self.path, len(self.entries)))


def read_notes(path: Path) -> dict[str, Any] | None:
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
        return Index(np.frombuffer(mapped.read_buffer(), ENTRY, count), path)


def _reopen(path: Path, count: int) -> Index:
    try:
        return open_index(path, count)
    except (OSError, ValueError):
        raise DataError("this index was deleted or cut while it was in use. Call read again.", path=str(path)) from None
