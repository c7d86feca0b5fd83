"""The pieces of some sources as one list, and reading windows of undecoded records from them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import grouped, offsets_of, owners_of, ranges
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.shares.cursor import Reading
from feedline.data.shares.keys import hashed, keyed, transformed
from feedline.data.stream import Run, Stream
from feedline.data.streams.chunks import Chunk, joined
from feedline.data.streams.pieces import PieceReader, Pieces
from feedline.data.streams.sources import DatasetStream, _DatasetChunk
from feedline.data.transforms.transform import Transform
from feedline.data.wanted import Wanted
from feedline.executors.ahead import leave_if_stopped, result_of, unless_stopped
from feedline.plan.permutation import Purpose, derive, permutation

T = TypeVar("T")

DATASET_PIECES = 4096  # part of the order, so it never changes


class _Files(Protocol):
    """A stream of files. Its class is in a layer above this one."""

    def _pieces(self, counted: bool, wanted: Wanted | None) -> Pieces: ...


class _RowRanges:
    """A Dataset as pieces. Its readers give ranges, which `Records` turns into rows."""

    stride, row_bytes = scanning.BLOCK, 0.0

    def __init__(self, size: int) -> None:
        count = min(size, DATASET_PIECES)
        self._edges = np.arange(count + 1) * size // max(1, count)
        self.sizes = self.counts = np.diff(self._edges)

    def open(self, piece: int, state: Any | None) -> PieceReader:
        return _RangeReader(range(int(self._edges[piece]) if state is None else state, int(self._edges[piece + 1])))


@dataclass
class _RangeReader:
    left: range

    def read(self, count: int) -> range | None:
        rows, self.left = self.left[:count], self.left[count:]
        return rows or None

    def state(self) -> int:
        return self.left.start

    def close(self) -> None:
        pass


class Leaf(NamedTuple):
    """Files or a Dataset, and the transforms that follow, with their seeds."""

    stream: Stream
    run: Run
    transforms: Sequence[tuple[Transform, int]]


class PieceRecords(NamedTuple):
    """What a reader gave, from this row of its piece on."""

    piece: int
    row: int
    records: Any


class Records:
    def __init__(self, leaves: Sequence[Leaf], counted: bool) -> None:
        self._leaves = leaves
        self._pieces: list[Pieces | _RowRanges] = [
            _RowRanges(len(stream._dataset))
            if isinstance(stream, DatasetStream)
            else cast(_Files, stream)._pieces(counted, run.wanted)
            for stream, run, _ in leaves
        ]
        self._offsets = offsets_of([len(pieces.sizes) for pieces in self._pieces])
        self.sizes = np.concatenate([pieces.sizes for pieces in self._pieces])
        self.counts = np.concatenate([pieces.counts for pieces in self._pieces]) if counted else None
        self.stride = min(pieces.stride for pieces in self._pieces)
        self.row_bytes = max(pieces.row_bytes for pieces in self._pieces)
        self.has_files = any(not isinstance(pieces, _RowRanges) for pieces in self._pieces)

    def open(self, piece: int, state: Any | None) -> PieceReader:
        owner = int(np.searchsorted(self._offsets, piece, side="right")) - 1
        return self._pieces[owner].open(piece - int(self._offsets[owner]), state)

    def chunk(self, parts: Sequence[PieceRecords], lap: int) -> tuple[Dataset, Array]:
        """The parts as one chunk, with their transforms undone; and where each of their rows is in it."""
        pieces = np.array([part.piece for part in parts], np.int64)
        counts = np.array([len(part.records) for part in parts], np.int64)
        groups = grouped(owners_of(self._offsets, pieces))
        chunks = [self._chunk(owner, [parts[number] for number in numbers.tolist()], lap) for owner, numbers in groups]
        order = np.concatenate([numbers for _, numbers in groups])
        starts = np.empty(len(parts), np.int64)
        starts[order] = offsets_of(counts[order])[:-1]
        return joined(chunks), ranges(starts, counts)

    def _chunk(self, owner: int, parts: Sequence[PieceRecords], lap: int) -> Dataset:
        (stream, run, transforms), pieces = self._leaves[owner], self._pieces[owner]
        key = derive(run.seed, lap, Purpose.ROWS)
        counts = np.array([len(part.records) for part in parts])
        rows: Dataset
        if isinstance(pieces, _RowRanges):
            assert isinstance(stream, DatasetStream)
            indices = ranges(np.array([part.records.start for part in parts]), counts)
            if run.shuffle:  # any row is as quick to read as the next, so a piece may as well be a fair sample
                indices = permutation(len(stream._dataset), key, indices)
            rows, keys = _DatasetChunk(stream._dataset, indices, replace(run, epoch=lap)), hashed(key, indices)
        else:
            numbers = np.array([part.piece for part in parts]) - self._offsets[owner]
            rows = pieces.join([(number, part.records) for number, part in zip(numbers.tolist(), parts, strict=True)])
            rows = (rows if isinstance(rows, Chunk) else Chunk(rows, 0)).within(run.sources)
            firsts = np.array([part.row for part in parts])
            keys = hashed(np.repeat(hashed(key, numbers), counts), ranges(firsts, counts))
        return transformed(keyed(rows, keys), transforms)


class OpenPieces:
    """The readers of one cursor. A window goes on with those that the one before left open, and the rest are closed."""

    def __init__(self, records: Records, reading: Reading) -> None:
        self._records, self._reading = records, reading
        self._earlier: dict[tuple[int, int], PieceReader] = {}
        self._left: list[tuple[tuple[int, int], PieceReader]] = []

    def begin(self, lanes: Sequence[Callable[[], T]]) -> Callable[[], list[T]]:
        """Start reading a window, each lane on a thread. The function that it returns waits for them.

        Without threads, that function reads them. Either way no reader is in use once it has returned or raised.
        """
        self.close(keep_last=True)
        reading = self._reading
        if not reading.pool.size:
            return lambda: [lane() for lane in lanes]
        ended = threading.Event()
        calls = (partial(unless_stopped, lambda: reading.stopped or ended.is_set(), lane) for lane in lanes)
        jobs = list(map(reading.pool.submit, calls))

        def results() -> list[T]:
            try:
                return list(map(result_of, jobs))
            except Exception:
                ended.set()
                for job in jobs:
                    with suppress(Exception, GeneratorExit):
                        result_of(job)
                raise
            finally:
                if not all(job.wait(0) for job in jobs):  # this thread was stopped
                    reading.stop()

        return results

    def read(self, piece: int, row: int, count: int, state: Any | None = None) -> tuple[list[PieceRecords], Any | None]:
        """Up to `count` records from this row on, and the reader's state after them: None if the piece has ended.

        A reader gets to the row by `state`, or else by reading up to it.
        """
        reader, at = self._earlier.pop((piece, row), None), row
        if reader is None:
            reader, at = self._records.open(piece, state), 0 if state is None else row
        parts, stop, counts = [], row + count, self._records.counts
        try:
            while at < stop:
                leave_if_stopped()
                if (records := reader.read((row if at < row else stop) - at)) is None:
                    break
                parts += [PieceRecords(piece, at, records)] if at >= row else []
                at += len(records)
            if at == stop and (counts is None or at < counts[piece]):
                state = reader.state()
                self._left.append(((piece, at), reader))
                return parts, state
        except BaseException:
            reader.close()
            raise
        reader.close()
        return parts, None

    def close(self, keep_last: bool = False) -> None:
        readers = [*self._earlier.values(), *(reader for _, reader in self._left)]
        self._earlier, self._left = dict(self._left) if keep_last else {}, []
        kept = set(map(id, self._earlier.values()))
        for reader in readers:
            if id(reader) not in kept:
                reader.close()
