"""Files of token ids, memory-mapped: Megatron's, and flat arrays."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns.block import Columns
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.datasets.stored import fetch_mapped
from feedline.data.identity import Identity, digest, spelled
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.streams.chunks import Chunk
from feedline.errors import DataError, quoted
from feedline.formats.arrays.headers import NUMPY, numpy_header
from feedline.formats.format import Format, Opener
from feedline.storage.compression import compression_of, is_packed
from feedline.storage.file import COMPRESSION, File, content_digest, data_suffix, named_compression
from feedline.storage.mapping import mapping, unpacked_copy

MEGATRON = b"MMIDIDX\0\0"
HEADER_BYTES = 1 << 14  # hold any header of a flat array

HEADER = struct.Struct("<9sQBQQ")
CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # Megatron's forks disagree on the other codes
_LLM_C = struct.Struct("<iii1012x")  # a magic number, a version and the count of tokens
_LLM_C_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}


class TokenLayout(NamedTuple):
    """The tokens begin at the byte `start`, and document `i` is those from `offsets[i]` to `offsets[i + 1]`."""

    dtype: np.dtype[Any]
    start: int
    offsets: Array


def _megatron_layout(index: Array, name: str, size: int) -> TokenLayout:
    """`index` holds the bytes of the .idx file called `name`, and `size` is that of its .bin."""
    if bytes(index[: len(MEGATRON)]) != MEGATRON:
        raise DataError(
            "this is no index of Megatron's mmap format, which begins with MMIDIDX. Preprocess the data again with "
            "that format, or move this file away to read its .bin as a flat array.",
            path=name,
        )
    damaged = DataError("this index is damaged or cut short. Fetch or build it again.", path=name)
    if len(index) < HEADER.size:
        raise damaged
    _, version, code, sequences, documents = HEADER.unpack(bytes(index[: HEADER.size]))
    if version != 1 or code not in CODES:
        raise DataError(
            f"this index has version {version} and the type code {code}, but only version 1 with integer tokens (the "
            f"codes {', '.join(map(str, CODES))}) can be read. Preprocess the data again with such a type.",
            path=name,
        )
    edges = np.cumsum([HEADER.size, 4 * sequences, 8 * sequences, 8 * documents], dtype=object)
    if len(index) not in (edges[-1], edges[-1] + sequences):  # multimodal data has a byte more for each sequence
        raise damaged
    dtype = np.dtype(CODES[code])
    sizes, pointers, firsts = (
        index[edges[i] : edges[i + 1]].view(kind) for i, kind in enumerate(["<i4", "<i8", "<i8"])
    )
    offsets = offsets_of(sizes)
    if sizes.min(initial=0) < 0 or not np.array_equal(pointers, offsets[:-1] * dtype.itemsize):
        raise damaged
    if documents and (firsts[0] != 0 or firsts[-1] > sequences or (firsts[1:] < firsts[:-1]).any()):
        raise damaged
    if int(offsets[-1]) * dtype.itemsize != size:
        raise DataError(
            f"this index lists {offsets[-1]:,} tokens of {dtype}, but its .bin has {size:,} bytes. One of them is cut "
            "short, or they are not a pair. Fetch both again.",
            path=name,
        )
    # Some writers do not mark where documents end. Each sequence after the last mark is then a document.
    rest = offsets[int(firsts[-1]) + 1 :] if documents else offsets
    return TokenLayout(dtype, 0, np.concatenate([offsets[firsts], rest]))


def _flat_layout(data: Array, size: int, name: str, dtype: np.dtype[Any] | None) -> TokenLayout:
    """One document, or one for each row of a NumPy matrix. `dtype` is for a file that has no header."""
    if bytes(data[: len(NUMPY)]) == NUMPY:
        return _numpy_layout(data, size, name)
    start, count = 0, None
    if len(data) >= _LLM_C.size:
        magic, version, listed = _LLM_C.unpack(bytes(data[: _LLM_C.size]))
        if (magic, version) in _LLM_C_TYPES:
            dtype, start, count = np.dtype(_LLM_C_TYPES[magic, version]), _LLM_C.size, listed
    if dtype is None:
        raise DataError(
            "this file has no .idx beside it and no header, so the type of its tokens is unknown. For a flat array, "
            'name it, as in Tokens(dtype="uint16").',
            path=name,
        )
    found, rest = divmod(size - start, dtype.itemsize)
    if rest or count not in (None, found):
        expected = "a whole number of" if count is None else f"a header and {count:,}"
        problem = f"its {size:,} bytes are not {expected} {dtype} tokens. It is cut short, or of another type."
        raise DataError(problem, path=name)
    return TokenLayout(dtype, start, np.array([0, found], np.int64))


def _numpy_layout(data: Array, size: int, name: str) -> TokenLayout:
    start, dtype, shape, by_column = numpy_header(name, bytes(data[:HEADER_BYTES]))
    if dtype.kind not in "iu" or not dtype.isnative or len(shape) not in (1, 2) or by_column:
        raise DataError(
            f"tokens are a vector or matrix of integers, in C order and this machine's byte order, but this array is "
            f"{dtype}{list(shape)}{', in Fortran order' if by_column else ''}. To read it as it is, use Arrays().",
            path=name,
        )
    if start + math.prod(shape) * dtype.itemsize != size:
        raise DataError("this array is cut short, or has bytes after its end. Fetch or save it again.", path=name)
    return TokenLayout(dtype, start, np.arange(math.prod(shape[:-1]) + 1, dtype=np.int64) * shape[-1])


def layout_of(
    name: str, head: Array, size: int, index: tuple[str, Array] | None, dtype: np.dtype[Any] | None
) -> TokenLayout:
    """Of the file that has `size` bytes and begins with `head`. `index` is the name and the bytes of its .idx."""
    layout = _flat_layout(head, size, name, dtype) if index is None else _megatron_layout(index[1], index[0], size)
    if dtype is not None and dtype != layout.dtype:
        raise DataError(
            f"it says that its tokens are {layout.dtype}, not {dtype}. Leave dtype out; cast or Pad(dtype=...) "
            "changes their type.",
            path=name if index is None else index[0],
        )
    return layout


COLUMN = "input_ids"


class TokenFile(Dataset):
    """Its rows are documents. It holds no open handle, and is pickled as its paths."""

    def __init__(self, data: File, index: File | None, dtype: np.dtype[Any] | None) -> None:
        data, index = data.local(), index and index.local()
        self._data, self._index, self._dtype = data, index, dtype
        self._mapped = unpacked(data)
        raw = mapping(self._mapped)
        listed = None if index is None else (index.name, mapping(unpacked(index)))
        layout = layout_of(data.name, raw, len(raw), listed, dtype)
        self._tokens = raw[layout.start :].view(layout.dtype)
        self._offsets = layout.offsets

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made_again(self._data, self._index, self._dtype)

    def _files_in_use(self) -> list[str]:
        return [file.path for file in (self._data, self._index) if file]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _fetch(self, request: Request) -> Columns:
        return fetch_mapped(self._spans, request, self._unchanged()) if len(request.indices) else self._spans(request)

    def _spans(self, request: Request) -> Columns:
        rows = Spans(self._tokens, self._offsets[request.indices], self._lengths(request.indices))
        return Columns({COLUMN: rows}, len(rows)).narrowed(request.row_slices)

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Opening a file checks it. No handle is kept meanwhile, since one task may read thousands of files."""
        self._mapped.open().close()
        yield
        self._mapped.open().close()

    def _lengths(self, indices: Array) -> Array:
        lengths: Array = self._offsets[indices + 1] - self._offsets[indices]
        return lengths

    def _origins(self, request: Request) -> Origins:
        return Origins.numbered(request.indices, "record", self._data.name)

    def _identity(self) -> Identity:
        return Identity(digest("Tokens", self._tokens.dtype, len(self), content_digest([self._data])))

    def _signature(self) -> str:
        return digest(*self._identity(), spelled(self._data), spelled(self._index))


def unpacked(file: File) -> File:
    """A compressed file is unpacked into the cache."""
    if not (named_compression(file.name) or is_packed(file)):
        return file

    # An earlier release may have left a copy of only the first stream of these, under the usual name.
    suffix = "streams" if compression_of(file) in ("bz2", "xz") else "tokens"
    return unpacked_copy(file, f"{digest(file.path, file.size, file.modified)}.{suffix}")


_PAIRED = re.compile(rf"\.(bin|idx)(?=({COMPRESSION})?$)", re.IGNORECASE)
_PAIRED_SUFFIX = {"bin": ".idx", "idx": ".bin", "BIN": ".IDX", "IDX": ".BIN"}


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
    _spelling = "Tokens(dtype)"

    def __post_init__(self) -> None:
        if self.dtype is not None:
            dtype = arguments.number_dtype("dtype", self.dtype)
            if dtype.kind not in "iu" or not dtype.isnative:
                raise ValueError(f'dtype must be an integer type such as "uint16", not {quoted(self.dtype)}')

    def _read(self, files: Sequence[File]) -> Dataset:
        parts = list(self._parts(files).values())
        return parts[0] if len(parts) == 1 else Concat(parts)

    def _opener(self, files: Sequence[File]) -> Opener:
        return _TokenOpener(self._parts(files))

    @property
    def _dtype(self) -> np.dtype[Any] | None:
        return None if self.dtype is None else np.dtype(self.dtype)

    def _parts(self, files: Sequence[File]) -> dict[int, TokenFile]:
        pairs = self._pairs(files).items()
        return {number: TokenFile(data, index or paired_file(data), self._dtype) for number, (data, index) in pairs}

    def _pairs(self, files: Sequence[File]) -> dict[int, tuple[File, File | None]]:
        """Each file of tokens, by its place in `files`, with its `.idx` if that is listed too."""
        listed = {file.name: file for file in files}
        parts = {}
        for number, file in enumerate(files):
            paired_name = _paired_name(file.name)
            other = listed.get(paired_name) if paired_name != file.name else None
            if data_suffix(file.name) != ".idx":
                parts[number] = file, other
            elif other is None:
                if (data := paired_file(file)) is None:
                    raise DataError("this index has no .bin beside it. Put the two in one folder.", path=file.name)
                parts[number] = data, file
        return parts


def paired_file(file: File) -> File | None:
    """The `.idx` beside a `.bin`, or the `.bin` beside an `.idx`."""
    return file.sibling(_paired_name)


def _paired_name(name: str) -> str:
    return _PAIRED.sub(lambda found: _PAIRED_SUFFIX.get(found[1], found[0]), name)


@dataclass(frozen=True)
class _DocumentRange:
    """Some of a file's documents, by their indices. Their tokens stay in the file until they are fetched."""

    indices: range
    nbytes = 0

    def __len__(self) -> int:
        return len(self.indices)


class _TokenReader:
    """Reads no bytes: it only hands out the indices of the file's documents."""

    def __init__(self, size: int, state: list[int] | None) -> None:
        self._size = size
        self._next = state[0] if state else 0

    def read(self, count: int) -> _DocumentRange | None:
        rows = range(self._next, min(self._size, self._next + count))
        self._next += len(rows)
        return _DocumentRange(rows) if rows else None

    def state(self) -> list[int]:
        return [self._next]

    def close(self) -> None:
        pass


class _TokenOpener(Opener):
    stride = 1024

    def __init__(self, parts: dict[int, TokenFile]) -> None:
        self._parts = parts
        self._files = Concat(list(parts.values()))
        self._firsts = dict(zip(parts, self._files._offsets.tolist(), strict=False))

    def open(self, number: int, state: list[int] | None) -> _TokenReader:
        return _TokenReader(len(self._parts.get(number, ())), state)

    def join(self, pieces: Sequence[tuple[int, _DocumentRange]], first: int) -> Chunk:
        rows = [self._firsts[number] + np.arange(piece.indices.start, piece.indices.stop) for number, piece in pieces]
        return Chunk(self._files._view(np.concatenate(rows)), first)
