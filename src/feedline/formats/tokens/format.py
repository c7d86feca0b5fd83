"""The Tokens format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns.memory import Array
from feedline.data.concat import Concat
from feedline.data.dataset import Dataset
from feedline.data.view import View
from feedline.errors import DataError, quoted
from feedline.formats.format import Format, Opener
from feedline.formats.tokens.file import TokenFile
from feedline.storage.file import File
from feedline.storage.names import COMPRESSION, data_suffix

_PAIRED = re.compile(rf"\.(bin|idx)(?=({COMPRESSION})?$)", re.IGNORECASE)
_OTHER = {"bin": ".idx", "idx": ".bin", "BIN": ".IDX", "IDX": ".BIN"}


@dataclass(frozen=True)
class Tokens(Format):
    """Files of token ids, memory-mapped, as the column `input_ids`.

    Of Megatron's `.bin` and `.idx`, name either or both: a row is a document. A flat array is one row, for `pack` to
    cut; a matrix in a `.npy` file gives its rows.

    Args:
        dtype: The integer type of a flat array that has no header to tell it.

    >>> import numpy as np, feedline as fl
    >>> np.arange(7, dtype="uint16").tofile("train.bin")
    >>> fl.read("train.bin", fl.Tokens("uint16")).pack("input_ids", 4, split=True).column("input_ids").tolist()
    [[0, 1, 2, 3], [4, 5, 6]]
    """

    dtype: DTypeLike | None = None

    _suffixes: ClassVar[tuple[str, ...]] = (".bin", ".idx", ".npy")

    def __post_init__(self) -> None:
        if self.dtype is not None:
            dtype = arguments.number_dtype("dtype", self.dtype)
            if dtype.kind not in "iu" or not dtype.isnative:
                raise ValueError(f'dtype must be an integer type such as "uint16", not {quoted(self.dtype)}')

    def _read(self, files: Sequence[File]) -> Dataset:
        parts = list(self._parts(files).values())
        return parts[0] if len(parts) == 1 else Concat(parts)

    def _opener(self, files: Sequence[File]) -> Opener:
        return _Opener(self._parts(files))

    def _parts(self, files: Sequence[File]) -> dict[int, TokenFile]:
        """By the files' numbers. An index whose `.bin` is listed too has no part of its own."""
        dtype = None if self.dtype is None else np.dtype(self.dtype)
        listed = {file.name: file for file in files}
        parts = {}
        for number, file in enumerate(files):
            twin = _other(file.name)
            other = listed.get(twin) if twin != file.name else None
            if data_suffix(file.name) != ".idx":
                parts[number] = TokenFile(file, other or partner(file), dtype)
            elif other is None:
                if (data := partner(file)) is None:
                    raise DataError("this index has no .bin beside it. Put the two in one folder.", path=file.name)
                parts[number] = TokenFile(data, file, dtype)
        return parts


def partner(file: File) -> File | None:
    """The `.idx` beside a `.bin`, or the `.bin` beside an `.idx`."""
    return file.sibling(_other)


def _other(name: str) -> str:
    return _PAIRED.sub(lambda found: _OTHER.get(found[1], found[0]), name)


class _Reader:
    """A piece is a range of the file's documents."""

    def __init__(self, size: int, state: list[int] | None) -> None:
        self._size = size
        self._next = state[0] if state else 0

    def read(self, count: int) -> range | None:
        rows = range(self._next, min(self._size, self._next + count))
        self._next += len(rows)
        return rows or None

    def state(self) -> list[int]:
        return [self._next]

    def close(self) -> None:
        pass


class _Opener(Opener):
    stride = 1024

    def __init__(self, parts: dict[int, TokenFile]) -> None:
        self._parts = parts
        self._files = Concat(list(parts.values()))
        self._firsts = dict(zip(parts, self._files._offsets.tolist(), strict=False))

    def open(self, number: int, state: list[int] | None) -> _Reader:
        return _Reader(len(self._parts.get(number, ())), state)

    def join(self, pieces: Sequence[tuple[int, range]], first: int) -> Dataset:
        rows = [self._firsts[number] + np.arange(piece.start, piece.stop) for number, piece in pieces]
        return _Chunk(self._files, np.concatenate(rows), first)


class _Chunk(View):
    def __init__(self, files: Dataset, rows: Array, first: int) -> None:
        super().__init__(files, rows, "select")
        self._first = first

    def _number(self, index: int) -> int:
        return self._first + index
