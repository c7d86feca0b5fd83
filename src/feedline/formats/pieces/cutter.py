"""How a format's files are cut. Loader states and manifests count on the rules here, so they never change."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.dataset import Dataset
from feedline.data.pickling import cached_property
from feedline.data.wanted import Wanted
from feedline.executors.threads import once
from feedline.formats.format import FileReader, Format, Opener
from feedline.storage.file import File, named_compression

T = TypeVar("T")

LEAST_BYTES, MOST_BYTES = 1 << 10, 1 << 26
LEAST_PIECES = 64  # so that a small file is mixed and shared out as well as a large one
MOST_PIECES = 1 << 16  # beyond one for each file, so that the plan does not grow with the bytes
FEW_FILES = 32  # whose footers are worth a request each before the first row
KEPT_FILES = 256  # whose footer or header a rank remembers
END = 1 << 52  # the stop of a file's last piece
UNKNOWN = -1


class Piece(NamedTuple):
    """The rows that belong to the bytes from `start` to `stop` of a file. A table of pieces has these columns."""

    file: int
    start: int
    stop: int
    size: int
    rows: int = UNKNOWN
    first: int = UNKNOWN  # the number of its first line or row
    checksum: int = 0  # tells whether it is still the piece that was counted


FILE, START, STOP, SIZE, ROWS = range(5)


def table_of(pieces: Iterable[Piece]) -> Array:
    return np.array(list(pieces), np.int64).reshape(-1, len(Piece._fields))


def piece_bytes(total: int) -> int:
    """As many KiB as there are pieces: more pieces mix and share out better, and larger ones take fewer requests."""
    size = min(math.isqrt(1024 * total), total // LEAST_PIECES)
    return max(total // MOST_PIECES, min(MOST_BYTES, max(LEAST_BYTES, size)))


def even_ranges(sizes: Array, step: int, cut: Array | bool = True) -> Array:
    """A table in which each file that `cut` marks has equal ranges of about `step` bytes, and each other is whole."""
    counts = np.where(cut, np.maximum(1, (sizes + step // 2) // step), 1)
    files = np.repeat(np.arange(len(sizes)), counts)
    places, size, count = np.arange(len(files)) - offsets_of(counts)[files], sizes[files], counts[files]
    table = np.tile(table_of([Piece(0, 0, 0, 0)]), (len(files), 1))
    starts, stops = places * size // count, (places + 1) * size // count
    table[:, FILE], table[:, START], table[:, SIZE] = files, starts, stops - starts
    table[:, STOP] = np.where(places + 1 == count, END, stops)
    return table


def may_cut(file: File) -> bool:
    """Judging by its name alone. One that proves to be compressed all the same is read whole by its first piece."""
    return not file.archived and not named_compression(file.name)


def kept(find: Callable[[int], T], most: int | None = KEPT_FILES) -> Callable[[int], T]:
    """`find(number)`, found once even if several threads open pieces of that file together."""
    finder = lru_cache(most)(lambda number: once(partial(find, number)))
    return lambda number: finder(number)()


class NoRows:
    """The reader of a piece that turns out to be empty."""

    def read(self, count: int) -> None:
        return None

    def state(self) -> list[int]:
        return [0]

    def close(self) -> None:
        pass


class _InTurns:
    """A reader that waits for the others, since a user's function need not bear several threads."""

    def __init__(self, inner: FileReader, turn: Lock) -> None:
        self._inner, self._turn = inner, turn
        self.state, self.close = inner.state, inner.close

    def read(self, count: int) -> Any:
        with self._turn:
            return self._inner.read(count)


class Cutter:
    """A file is one piece, unless a subclass knows how to cut it. Making one reads nothing."""

    def __init__(self, format: Format, files: Sequence[File], wanted: Wanted | None) -> None:
        self.format, self.files, self._wanted = format, files, wanted
        self._turn = Lock()
        self.sizes = np.array([file.size for file in files], np.int64)
        self.step = piece_bytes(int(self.sizes.sum()))

    @cached_property
    def opener(self) -> Opener:
        """It has the types, from a sample."""
        return self.format._opener(self.files).narrowed(self._wanted)

    @property
    def measures(self) -> tuple[int, float]:
        """The `stride` and `row_bytes`."""
        return self.opener.stride, self.opener.row_bytes

    @property
    def warnings(self) -> Sequence[str]:
        return self.opener.warnings

    @property
    def scans(self) -> bool:
        """Whether counting a file's rows means reading all of it."""
        return True

    def sample(self) -> bytes:
        """Some bytes that tell these files from others of the same sizes, for no more requests than the types take."""
        return self.files[self._first_filled].sample()

    def uncounted(self) -> Array:
        """The table of pieces, with no scan, and no request for each file unless they are few."""
        return even_ranges(self.sizes, self.step, False)

    def counted(self, number: int) -> list[Piece]:
        """The pieces of one file, with their rows. Several threads may call it at once."""
        piece = Piece(number, 0, END, self.files[number].size)
        with closing(self.open(piece, None)) as reader:
            return [piece._replace(rows=sum(map(len, iter(lambda: reader.read(self.opener.stride), None))))]

    def open(self, piece: Piece, state: list[int] | None) -> FileReader:
        return _InTurns(self.opener.open(piece.file, state), self._turn)

    def checksum(self, piece: Piece, first: Any) -> int:
        """As in `counted`, now that the piece's reader has given `first`."""
        return 0

    def join(self, parts: Sequence[tuple[int, Any]]) -> Dataset:
        """`parts` have the numbers of their files."""
        return self.opener.join(parts, 0)

    @property
    def _first_filled(self) -> int:
        return int((self.sizes > 0).argmax())

    def _even_ranges(self, step: int) -> Array:
        large = np.flatnonzero(self.sizes > step)
        cut = np.zeros(len(self.files), bool)
        cut[large] = [may_cut(self.files[number]) for number in large.tolist()]
        return even_ranges(self.sizes, step, cut)

    def _range_starts(self, number: int) -> Array:
        return even_ranges(self.sizes[number : number + 1], self.step)[:, START]

    def _between(self, number: int, marks: Sequence[tuple[int, int, int, int]], rows: int) -> list[Piece]:
        """Pieces from one mark to the next. A mark is a byte, the rows before it, a `first` and a `checksum`."""
        size, pieces = self.files[number].size, []
        for (start, before, *rest), (stop, after, *_) in zip(marks, [*marks[1:], (END, rows)], strict=False):
            pieces.append(Piece(number, start, stop, min(stop, size) - start, after - before, *rest))
        return pieces


def firsts_of_ranges(starts: Array, positions: Array) -> Array:
    """The indices of the sorted `positions` that are the first in one of the ranges that begin at `starts`."""
    return np.flatnonzero(np.diff(np.searchsorted(starts, positions, side="right"), prepend=-1))
