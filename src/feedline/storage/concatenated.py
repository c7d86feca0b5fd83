"""Unpacking a file of several bz2, xz or zstd streams, as `cat` and parallel compressors make them.

The readers that come with Python's codecs take a damaged later stream for junk, and end there in silence.
"""

import bz2
import io
import lzma
import sys
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ERRORS = (lzma.LZMAError, zstd.ZstdError)

_INPUT_BYTES = 1 << 17
_OUTPUT_BYTES = 1 << 20
_SHORTEST_STREAM = 32  # of bz2 or xz that holds any data


def _zstd() -> Any:
    # By default it refuses a window of over 128 MiB. Large corpora are packed with `--long=31`.
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


_DECOMPRESSORS: dict[str, Any] = {"bz2": bz2.BZ2Decompressor, "xz": lzma.LZMADecompressor, "zstd": _zstd}
_MAGIC = {"bz2": b"BZh", "xz": b"\xfd7z"}


class Concatenated(io.RawIOBase):
    """The plain bytes of all the streams in `handle`. Zeros may lie between them and after them."""

    def __init__(self, handle: io.RawIOBase, compression: str) -> None:
        self._handle, self._compression = handle, compression
        self._stream = _DECOMPRESSORS[compression]()
        self._ended = False

    def readinto(self, buffer: Any) -> int:
        while not self._ended:
            packed = b""
            if self._stream.eof:
                if not (packed := self._next_start()):
                    self._ended = True
                    break
                self._stream = _DECOMPRESSORS[self._compression]()
            elif self._stream.needs_input and not (packed := self._handle.read(_INPUT_BYTES)):
                raise EOFError("it ends within a stream")
            if plain := self._stream.decompress(packed, min(len(buffer), _OUTPUT_BYTES)):
                buffer[: len(plain)] = plain
                return len(plain)
        return 0

    def _next_start(self) -> bytes:
        """The first bytes of the next stream, or none at the end of the file."""
        start: bytes = self._stream.unused_data.lstrip(b"\0")
        while len(start) < _SHORTEST_STREAM and (more := self._handle.read(_INPUT_BYTES)):
            start = (start + more).lstrip(b"\0")
        # A few stray bytes at the end, such as a line end, can hold no rows. The start of a stream that was cut could.
        magic = _MAGIC.get(self._compression)
        return b"" if magic and len(start) < _SHORTEST_STREAM and not magic.startswith(start[:3]) else start
