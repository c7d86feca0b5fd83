"""A file's plain bytes: decompressed, and in UTF-8 where it is text in another encoding."""

import codecs
import gzip
import io
import mmap
import re
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import pyarrow as pa

from feedline.errors import DataError
from feedline.executors.ahead import leave_if_stopped
from feedline.storage.concatenated import ERRORS, Concatenated
from feedline.storage.file import File
from feedline.storage.placeholders import refuse_placeholder

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
}
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "zlib": partial(pa.CompressedInputStream, compression="gzip"),  # Arrow's gzip reads zlib's header too
    **{name: partial(Concatenated, compression=name) for name in ("zstd", "bz2", "xz")},
}
_STEP = 1 << 18
UNPACKED_BYTES = 1 << 27  # the most of a file that is unpacked into memory


def compression_of(file: File) -> str | None:
    """Told by its first bytes, since a download is often decompressed on the way but keeps its suffix.

    It is "zip" for a plain file in a zip.
    """
    with file.open() as handle:
        return _compression(file, handle) or ("zip" if file.archived else None)


def is_packed(file: File) -> bool:
    """Whether a file that may begin with any bytes is gzip or zstd, as is one that is stored with a Content-Encoding.

    Other bytes that begin with the magic number do not go on to unpack without an error.
    """
    if compression_of(file) not in ("gzip", "zstd"):
        return False
    try:
        with PlainBytes(file) as source:
            source.read(_STEP)
    except DataError:
        return False
    return True


def open_seekable(file: File) -> pa.NativeFile:
    """For formats that are read from their end. A compressed file has to be unpacked for that.

    A small one goes into memory, and a large one into a temporary file without a name, which is mapped.
    """
    if not compression_of(file):
        return file.open_native()
    with PlainBytes(file) as source, tempfile.SpooledTemporaryFile(UNPACKED_BYTES) as sink:
        source.copy_to(sink)
        if sink.tell() > UNPACKED_BYTES:
            sink.flush()
            return pa.BufferReader(mmap.mmap(sink.fileno(), 0, access=mmap.ACCESS_READ))
        sink.seek(0)
        return pa.BufferReader(sink.read())


def is_record_header(head: bytes) -> bool:
    """Whether `head` begins as a TFRecord does: with 8 bytes and their masked CRC32C."""
    # In plain Python: this runs for files of every format, and most of them need no compiled kernel.
    crc = int.from_bytes(head[:8], "little") ^ 0xFFFFFFFF
    for _ in range(64):
        crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return head[8:12] == ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class PlainBytes:
    """Reads forwards from `offset`. To get there in a compressed or recoded file, it reads and discards."""

    def __init__(self, file: File, encoding: str = "utf-8", offset: int = 0) -> None:
        self._file = file
        self._handle = file.open()
        self._encoding = encoding
        self._recoded = b""
        try:
            self._compression = _compression(file, self._handle)
            self._source = _UNPACKERS[self._compression](self._handle) if self._compression else self._handle
            # Bytes that the encoding does not have come out as invalid UTF-8, and so get an error with their line.
            self._decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)("surrogateescape")
            if self._compression or self._decoder:
                while offset and (skipped := len(self.read(min(offset, _STEP)))):
                    offset -= skipped
            else:
                self._handle.seek(offset)
        except BaseException:
            self._handle.close()
            raise

    def read_into(self, buffer: memoryview) -> int:
        """Fill `buffer`, unless the file ends first."""
        leave_if_stopped()  # counting a file's rows, or getting to a place in a compressed one, may take minutes
        filled = 0
        try:
            while filled < len(buffer) and (count := self._read_some(buffer[filled:])):
                filled += count
        except UnicodeError as error:
            problem = f"the text is not {self._encoding} ({error}). Name its encoding with encoding=."
            raise DataError(problem, path=self._file.name) from None
        except (OSError, EOFError, zlib.error, *ERRORS) as error:
            if not self._compression or getattr(error, "errno", None):
                raise
            self._file.check(self._handle)
            problem = f"the {self._compression} data is damaged or cut short ({error}). Fetch the file again."
            raise DataError(problem, path=self._file.name) from None
        self._file.check(self._handle)
        return filled

    def read(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.read_into(buffer)])

    def copy_to(self, target: Any) -> None:
        while chunk := self.read(_STEP):
            target.write(chunk)

    def close(self) -> None:
        self._source.close()
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _read_some(self, buffer: memoryview) -> int:
        if self._decoder is None:
            return int(self._source.readinto(buffer))
        while not self._recoded:
            raw = self._source.read(_STEP)
            self._recoded = self._decoder.decode(raw, final=not raw).encode("utf-8", "surrogatepass")
            if not raw:
                break
        count = min(len(buffer), len(self._recoded))
        buffer[:count], self._recoded = self._recoded[:count], self._recoded[count:]
        return count


def _compression(file: File, handle: io.RawIOBase) -> str | None:
    """Every format looks at these bytes first, so this is also where a placeholder is found at no cost."""
    head = handle.read(1024)
    refuse_placeholder(file.name, head)
    handle.seek(0)
    return compression_of_head(head)


def compression_of_head(head: bytes) -> str | None:
    # A TFRecord's first bytes may equal any magic number. Text may begin with zlib's, so the content is checked.
    if is_record_header(head):
        return None
    with suppress(zlib.error):
        inflater = zlib.decompressobj()
        if is_record_header(inner := inflater.decompress(head, 12)) or (inflater.eof and not inner):
            return "zlib"
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
