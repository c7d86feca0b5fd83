"""One file of tokens, memory-mapped."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.block import Columns
from feedline.columns.memory import Array
from feedline.columns.spans import Spans
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.request import Request
from feedline.errors import DataError, Place
from feedline.formats.tokens import layouts
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File, content_digest
from feedline.storage.names import named_compression
from feedline.storage.publish import build_once, cache_folder

COLUMN = "input_ids"


class TokenFile(Dataset):
    """Its rows are documents. It holds no open handle, and is pickled as its paths."""

    def __init__(self, data: File, index: File | None, dtype: np.dtype[Any] | None) -> None:
        data, index = data.local(), index and index.local()
        self._data, self._index, self._dtype = data, index, dtype
        self._mapped = _plain(data)
        raw = _mapping(self._mapped)
        if index is None:
            layout = layouts.flat(raw, data.name, dtype)
        else:
            layout = layouts.megatron(_mapping(_plain(index)), index.name, len(raw))
        if dtype is not None and dtype != layout.dtype:
            raise DataError(
                f"it says that its tokens are {layout.dtype}, not {dtype}. Leave dtype out; cast or Pad(dtype=...) "
                "changes their type.",
                path=(index or data).name,
            )
        self._tokens = raw[layout.start :].view(layout.dtype)
        self._offsets = layout.offsets

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made_again(self._data, self._index, self._dtype)

    def _files_in_use(self) -> list[str]:
        return [file.path for file in (self._data, self._index) if file]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _fetch(self, request: Request) -> Columns:
        if len(request.indices):
            self._mapped.open().close()  # touching the pages of a file that has been cut would kill the process
        rows = Spans(self._tokens, self._offsets[request.indices], self._lengths(request.indices))
        return Columns({COLUMN: rows}, len(rows)).narrowed(request.stretches)

    def _lengths(self, indices: Array) -> Array:
        lengths: Array = self._offsets[indices + 1] - self._offsets[indices]
        return lengths

    def _locate(self, index: int) -> Place:
        return Place(self._data.name, "record", index)

    def _identity(self) -> Identity:
        return Identity(digest("Tokens", self._tokens.dtype, len(self), content_digest([self._data])))

    def _signature(self) -> str:
        return digest(*self._identity(), self._data, self._index)


def _mapping(file: File) -> Array:
    file.open().close()
    with pa.memory_map(file.path) as mapped:  # unlike Python's, Arrow's map outlives its file handle
        return np.frombuffer(mapped.read_buffer(), np.uint8)


def _plain(file: File) -> File:
    """A compressed file is unpacked into the cache. Only the suffix tells: tokens may begin with any bytes."""
    if not named_compression(file.name):
        return file

    def unpack(path: Path) -> None:
        with PlainBytes(file) as source, path.open("wb") as target:
            source.copy_to(target)

    path = cache_folder() / f"{digest(file.path, file.size, file.modified)}.tokens"
    build_once(path, unpack)
    return File.at(file.name, str(path))
