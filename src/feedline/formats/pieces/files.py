"""The `Pieces` of a stream's files."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.identity import digest, label
from feedline.data.wanted import Wanted
from feedline.errors import DataError, quoted
from feedline.formats.arrays.format import Arrays
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.format import FileReader, Format, report
from feedline.formats.pieces.arrays import ArrayCutter
from feedline.formats.pieces.columnar import ColumnarCutter
from feedline.formats.pieces.counting import counts_of, from_manifest
from feedline.formats.pieces.cutter import FILE, ROWS, SIZE, Cutter, Piece
from feedline.formats.pieces.manifest import Location
from feedline.formats.pieces.records import RecordCutter
from feedline.formats.pieces.tokens import TokenCutter
from feedline.formats.records.format import RecordFormat
from feedline.formats.tokens import Tokens
from feedline.storage.file import File


def cutter_of(format: Format, files: Sequence[File], wanted: Wanted | None = None) -> Cutter:
    if isinstance(format, RecordFormat):
        return RecordCutter(format, files, wanted)
    if isinstance(format, ColumnarFormat):
        return ColumnarCutter(format, files, wanted)
    if isinstance(format, Arrays):
        return ArrayCutter(format, files, wanted)
    return TokenCutter(format, files, wanted) if isinstance(format, Tokens) else Cutter(format, files, wanted)


class FilePieces:
    def __init__(self, cutter: Cutter, counted: bool, index: Location | None) -> None:
        self._cutter = cutter
        self._counts = counts_of(cutter, index) if counted else None
        if index is not None and not counted:
            from_manifest(cutter, index)  # its counts are not needed, but it was named, and so must not be stale
        self._table = cutter.uncounted() if self._counts is None else self._counts.table
        self.sizes = np.ascontiguousarray(self._table[:, SIZE])
        self.counts = np.ascontiguousarray(self._table[:, ROWS]) if counted else None
        self.stride, self.row_bytes = cutter.measures
        self.digest = digest(label(cutter.format), cutter.sizes, self._table, cutter.sample())
        report(cutter.warnings)

    def open(self, piece: int, state: Any | None) -> FileReader:
        entry = Piece(*self._table[piece].tolist())
        if self._counts is None:
            return self._cutter.open(entry, state)
        return _CheckedReader(self._cutter, entry, state, self._counts.stale)

    def join(self, parts: Sequence[tuple[int, Any]]) -> Dataset:
        return self._cutter.join([(int(self._table[piece, FILE]), rows) for piece, rows in parts])


class _CheckedReader:
    """Gives exactly the rows that were counted, or raises. Its state begins with how many it has given."""

    def __init__(
        self, cutter: Cutter, piece: Piece, state: list[int] | None, stale: Callable[[str], DataError]
    ) -> None:
        self._cutter, self._piece, self._stale = cutter, piece, stale
        self._given = state[0] if state else 0
        self._inner = cutter.open(piece, state and state[1:])
        self.close = self._inner.close

    def read(self, count: int) -> Any:
        left = self._piece.rows - self._given
        if not left and self._given:
            return None
        rows = self._inner.read(min(count, max(left, 1)))
        if rows is None and not left:
            return None
        if rows is None or not left:
            raise self._changed()
        if not self._given and self._cutter.checksum(self._piece, rows) != self._piece.checksum:
            raise self._changed()
        if len(rows) == left and self._inner.read(1) is not None:  # now, since nobody need ask for the end
            raise self._changed()
        self._given += len(rows)
        return rows

    def state(self) -> list[int]:
        return [self._given, *self._inner.state()]

    def _changed(self) -> DataError:
        return self._stale(f"{quoted(self._cutter.files[self._piece.file].name, 200)} has other rows than were counted")
