"""Pieces of token files: the documents that begin in a range of bytes, read where they lie."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.block import Columns
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.streams.chunks import Chunk, joined
from feedline.data.wanted import Wanted
from feedline.formats.format import STRIDE_BYTES, FileReader
from feedline.formats.pieces.cutter import END, UNKNOWN, Cutter, NoRows, Piece, firsts_of_ranges, kept
from feedline.formats.tokens import COLUMN, HEADER_BYTES, Tokens, layout_of, paired_file, unpacked
from feedline.storage.compression import PlainBytes, is_packed
from feedline.storage.file import File, named_compression
from feedline.storage.remote.address import is_url

# A file that is one document of more than LONG_TOKENS is given as rows of ROW_TOKENS, where rows are not counted: no
# batch could hold it, so it is there for `pack` to cut. Both are part of the order.
LONG_TOKENS, ROW_TOKENS = 1 << 20, 1 << 16


class _Opened(NamedTuple):
    """Row `i` has the bytes from `edges[i]` to `edges[i + 1]`. Unless it `seeks`, `file` is an unpacked copy."""

    file: File
    dtype: np.dtype[Any]
    edges: Array
    seeks: bool


class TokenCutter(Cutter):
    format: Tokens

    def __init__(self, format: Tokens, files: Sequence[File], wanted: Wanted | None) -> None:
        self._pairs = list(format._pairs(files).values())
        super().__init__(format, [data for data, _ in self._pairs], wanted)
        self._opened = kept(self._look_at)

    @property
    def measures(self) -> tuple[int, float]:
        edges = self._opened(self._first_filled).edges
        row_bytes = float(edges[-1] - edges[0]) / max(1, len(edges) - 1)
        row_bytes = 0.0 if _is_long(self._opened(self._first_filled)) else row_bytes  # such rows stay in their file
        return max(1, min(1024, int(STRIDE_BYTES / max(1, row_bytes)))), row_bytes

    @property
    def warnings(self) -> Sequence[str]:
        return ()

    @property
    def scans(self) -> bool:
        return False

    def sample(self) -> bytes:
        return _head(self._opened(self._first_filled).file)

    def uncounted(self) -> Array:
        return self._even_ranges(self.step)

    def counted(self, number: int) -> list[Piece]:
        opened = self._look_at(number)  # not kept, since every file is counted
        edges = opened.edges
        firsts = firsts_of_ranges(self._range_starts(number), edges[:-1]).tolist() if opened.seeks else []
        marks = [(int(edges[at]) if at else 0, at, at, 0) for at in firsts or [0]]
        return self._between(number, marks, len(edges) - 1)

    def open(self, piece: Piece, state: list[int] | None) -> FileReader:
        opened = self._opened(piece.file)
        if piece.start and not opened.seeks:
            return NoRows()
        edges = opened.edges
        if lazy := piece.rows == UNKNOWN and _is_long(opened):
            edges = np.append(np.arange(edges[0], edges[1], ROW_TOKENS * opened.dtype.itemsize), edges[1])
        first, stop = np.searchsorted(edges[:-1], [piece.start, piece.stop if opened.seeks else END]).tolist()
        return _Reader(opened._replace(edges=edges), range(state[0] if state else first, stop), lazy)

    def join(self, parts: Sequence[tuple[int, Any]]) -> Dataset:
        return joined([rows for _, rows in parts])

    def _look_at(self, number: int) -> _Opened:
        data, index = self._pairs[number]
        index, file = index or paired_file(data), data.keeping((0, min(data.size, HEADER_BYTES)))
        if not (seeks := not (file.archived or named_compression(file.name) or is_packed(file))):
            file = unpacked(data.local())
        head = np.frombuffer(_head(file), np.uint8)
        listed = None if index is None else (index.name, _whole(index))
        layout = layout_of(data.name, head, file.size, listed, self.format._dtype)
        return _Opened(file, layout.dtype, layout.start + layout.offsets * layout.dtype.itemsize, seeks)


def _is_long(opened: _Opened) -> bool:
    return len(opened.edges) == 2 and opened.edges[1] - opened.edges[0] > LONG_TOKENS * opened.dtype.itemsize


def _head(file: File) -> bytes:
    with file.open() as handle:
        return handle.read(HEADER_BYTES) or b""


def _whole(file: File) -> Array:
    with PlainBytes(file.expecting([(0, file.size)])) as source:
        source.copy_to(copy := io.BytesIO())
    return np.frombuffer(copy.getbuffer(), np.uint8)


def _tokens(opened: _Opened, handle: io.RawIOBase, starts: Array, ends: Array) -> Array:
    """Those of these ranges of bytes, end to end."""
    places = offsets_of(ends - starts).tolist()
    data = memory.empty(places[-1], np.uint8)
    for start, place, end in zip(starts.tolist(), places, places[1:], strict=False):
        handle.seek(start)
        while place < end and (count := handle.readinto(data[place:end].data)):
            place += count
    opened.file.check(handle)
    return data.view(opened.dtype)


class _Documents(Chunk):
    nbytes = 0


class _Reader:
    """With `lazy`, it reads no tokens: a window of shuffled rows of that length would fill the memory."""

    def __init__(self, opened: _Opened, rows: range, lazy: bool) -> None:
        self._opened, self._rows = opened, rows
        span = int(opened.edges[rows.start]), int(opened.edges[rows.stop])
        self._handle = None if lazy else opened.file.expecting([span]).open()

    def read(self, count: int) -> _Documents | None:
        rows, opened = self._rows[:count], self._opened
        if not rows:
            return None
        edges = opened.edges[rows.start : rows.stop + 1]
        if self._handle is None:
            documents = _Documents(_Stretches(opened._replace(edges=edges)), 0)
        else:
            tokens = _tokens(opened, self._handle, edges[:1], edges[-1:])
            block = Columns({COLUMN: Spans.packed(tokens, np.diff(edges) // tokens.itemsize)}, len(rows))
            documents = _Documents(Table(block), 0, partial(_origins, opened.file.name, rows.start))
            documents.nbytes = tokens.nbytes
        self._rows = self._rows[count:]
        return documents

    def state(self) -> list[int]:
        return [self._rows.start]

    def close(self) -> None:
        if self._handle is not None:
            self._handle.close()


def _origins(name: str, first: int, indices: Array) -> Origins:
    return Origins.numbered(first + indices, "record", name)


class _Stretches(Dataset):
    """Parts of a file's only document, which are read when they are fetched."""

    def __init__(self, opened: _Opened) -> None:
        self._opened = opened

    def __len__(self) -> int:
        return len(self._opened.edges) - 1

    def _fetch(self, request: Request) -> Columns:
        file, dtype, edges, _ = self._opened
        starts, ends = edges[request.indices], edges[request.indices + 1]
        if is_url(file.path):
            file = file.expecting(list({*zip(starts.tolist(), ends.tolist(), strict=True)}))
        with file.open() as handle:
            rows = Spans.packed(_tokens(self._opened, handle, starts, ends), (ends - starts) // dtype.itemsize)
        return Columns({COLUMN: rows}, len(rows)).narrowed(request.row_slices)

    def _origins(self, request: Request) -> Origins:
        return _origins(self._opened.file.name, 0, np.zeros_like(request.indices))

    def _identity(self) -> Identity:
        return Identity(f"{len(self)} rows")  # never saved: a state holds the digest of the pieces
