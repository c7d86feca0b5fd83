"""A file that is being written: open only while bytes go into it, since there may be thousands."""

import bz2
import io
import lzma
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

# These may be packed a piece at a time, so that no shard holds a compressor of many MB. TensorFlow's two may not.
_PIECEWISE: dict[str | None, Callable[[Any], Any]] = {
    "zstd": lambda data: pa.compress(data, "zstd"),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


class Output(io.RawIOBase):
    def __init__(self, path: Path, compression: str | None) -> None:
        path.touch()
        self._path, self._compression = path, compression
        self._deflater: Any = None
        self._waiting: list[Any] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._waiting.append(data)
        return memoryview(data).nbytes

    def spill(self, last: bool = False) -> None:
        pieces, self._waiting = self._waiting, []
        if self._compression in _PIECEWISE:
            pieces = [_PIECEWISE[self._compression](b"".join(pieces))]
        elif self._compression:
            self._deflater = self._deflater or zlib.compressobj(wbits=31 if self._compression == "gzip" else 15)
            pieces = [self._deflater.compress(piece) for piece in pieces] + ([self._deflater.flush()] if last else [])
        with self._path.open("r+b") as handle:  # "ab" would begin a file anew that somebody has deleted
            handle.seek(0, os.SEEK_END)
            handle.writelines(pieces)
            if last:
                self._deflater = None
                handle.flush()
                os.fsync(handle.fileno())  # the bytes before the name, in case of a power cut
