"""A source file as it was when it was listed. Every one is opened here."""

import hashlib
import io
import os
import re
import stat
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.errors import DataError
from feedline.storage.publish import use
from feedline.storage.remote.address import is_url
from feedline.storage.remote.retries import map_concurrently

T = TypeVar("T")

SHARD = r"-\d+-of-\d+"
COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib", ".zst": "zstd", ".zstd": "zstd"}
COMPRESSIONS |= {".bz2": "bz2", ".xz": "xz"}
COMPRESSION = "|".join(map(re.escape, COMPRESSIONS))
_ENDING = re.compile(rf"{SHARD}({COMPRESSION})?$|({COMPRESSION})$")
_SAMPLED_FILES = 32
_SAMPLE_BYTES = 4096
HEAD_BYTES = 4096  # tell a file's compression, and how its text begins

Ranges = Sequence[tuple[int, int]]  # of bytes, each a start and an end

# Notes and system files that come with a download, and Spark's marker files, such as _SUCCESS.
_NOT_DATA = re.compile(r"(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini|~\$.*|_[^.]*", re.IGNORECASE)


def data_suffix(name: str) -> str:
    """The suffix in lower case, ignoring a compression's suffix and a shard's number: ".csv" for "A.CSV.gz"."""
    rest, _, last = name.rpartition(".")
    if last.isalnum() and rest[-1:].isalnum() and (plain := f".{last.lower()}") not in COMPRESSIONS:
        return plain  # as below, but far quicker, which counts for a listing of 100,000 files
    stem = _ENDING.sub("", os.path.basename(name.rstrip("/")).lower())  # noqa: PTH119 (a Path for each file is slow)
    return stem[dot:] if 0 < (dot := stem.rfind(".")) < len(stem) - 1 else ""


def named_compression(name: str) -> str | None:
    return COMPRESSIONS.get(os.path.splitext(name)[1].lower())  # noqa: PTH122 (a Path for each file is slow)


def is_data_name(name: str) -> bool:
    """Whether reading a folder includes the file or subfolder of this name."""
    return not name.startswith((".", "_")) and not _NOT_DATA.fullmatch(name)


def is_clutter(path: str, pattern: str) -> bool:
    """Whether this is a README or the like, which the glob matched only because it ends in a bare "*"."""
    return bool(_NOT_DATA.fullmatch(os.path.basename(path))) and Path(pattern).name in ("*", "**", "*.*")  # noqa: PTH119


def of_format(names: list[str], suffixes: Collection[str]) -> list[str]:
    """Of a folder's files, those that have one of `suffixes`, and the numbered shards that have no suffix."""
    found = zip(names, map(data_suffix, names), strict=True)
    return [name for name, own in found if own in suffixes or (not own and re.search(SHARD, name.rpartition("/")[2]))]


@dataclass(frozen=True)
class File:
    """`name` is for messages; `path` survives a change of working folder."""

    name: str
    path: str
    size: int
    modified: int

    archived: ClassVar[bool] = False  # it lies in a zip, and so can be read only from its start

    _spelling = "File(name, path, size, modified)"

    def __post_init__(self) -> None:
        if not self.archived:  # its archive does it, once for all its members
            use(self.path, self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.__post_init__()

    @classmethod
    def at(cls, name: str, path: str | None = None) -> "File":
        """`path`, if it is given, is absolute."""
        path = path or str(Path(name).absolute())
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{name} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        return cls(name, path, status.st_size, status.st_mtime_ns)

    def refreshed(self) -> "File":
        try:
            return File.at(self.name, self.path)
        except FileNotFoundError:
            raise self._gone() from None

    def open(self) -> io.RawIOBase:
        """Unbuffered. Offsets and types found earlier hold only for the same bytes, so a changed file is refused."""
        try:
            handle = io.FileIO(self.path)
        except FileNotFoundError:
            raise self._gone() from None
        try:
            self.check(handle)
        except BaseException:
            handle.close()
            raise
        return handle

    def open_native(self) -> pa.NativeFile:
        """For Arrow, which reads it without the GIL."""
        self.open().close()
        return pa.OSFile(self.path)

    def keeping(self, *ranges: tuple[int, int]) -> "File":
        """The same file, for reading a part of it from a store: nothing is then fetched that was not asked for.

        Each of `ranges` is fetched whole when it is first read, and kept for all who open the file that this returns.
        """
        return self

    def expecting(self, ranges: Ranges) -> "File":
        """The same file, of which these ranges are requested from its store as soon as it is opened."""
        return self

    def check(self, handle: io.RawIOBase | pa.NativeFile) -> None:
        try:
            status = os.fstat(handle.fileno())
        except AttributeError:  # older releases of pyarrow cannot give the descriptor, so ask the file of that name
            with self.open():
                return
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise self._changed()

    def read_ranges(self, offsets: NDArray[np.int64], lengths: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
        """Read these ranges of bytes end to end into `out`."""
        with self.open() as handle:
            if hasattr(os, "pread"):
                from feedline.kernels.read_ranges import read_ranges

                if read_ranges(handle.fileno(), offsets, lengths, out):
                    self.check(handle)
                    return
            # If the kernel failed, reading again here raises the reason, which the kernel cannot report.
            reader = io.BufferedReader(handle, 1)
            for offset, length, end in zip(offsets.tolist(), lengths.tolist(), lengths.cumsum().tolist(), strict=True):
                reader.seek(offset)
                if reader.readinto(out[end - length : end].data) < length:
                    raise self._changed()
            self.check(handle)

    def sample(self) -> bytes:
        """Some bytes from its start, middle and end."""
        parts = []
        with self.open() as handle:
            for offset in 0, self.size // 2, max(0, self.size - _SAMPLE_BYTES):
                handle.seek(offset)
                parts.append(handle.read(_SAMPLE_BYTES))
        return b"".join(parts)

    def touched(self) -> int:
        """When a local file was last changed in any way: rewriting it with its size and time kept moves this too."""
        return Path(self.path).stat().st_ctime_ns

    def sibling(self, rename: Callable[[str], str]) -> "File | None":
        """The file in the same folder that is called `rename(name)`, if there is one."""
        path = rename(self.path)
        return File.at(rename(self.name), path) if path != self.path and Path(path).is_file() else None

    def local(self) -> "File":
        """The same file on a local disk, where it can be memory-mapped."""
        return self

    def _gone(self) -> DataError:
        return DataError("the file was deleted or moved while it was in use.", path=self.name)

    def _changed(self) -> DataError:
        problem = "the file changed while it was in use. Wait until it is written, then read it again."
        return DataError(problem, path=self.name)


def announcer(source: pa.NativeFile) -> Callable[[Ranges], None] | None:
    """For an open remote file, a function that requests ranges which are about to be read."""
    return getattr(source, "expect", None)


def content_digest(files: Sequence[File]) -> str:
    """A hash of the files' sizes and some of their bytes. It does not depend on their names or places."""
    digest = hashlib.blake2b(repr([file.size for file in files]).encode(), digest_size=12)
    remote = any(is_url(file.path) for file in sampled(files))
    for sample in (map_concurrently if remote else map)(methodcaller("sample"), sampled(files)):
        digest.update(sample)
    return digest.hexdigest()


def sampled(files: Sequence[T]) -> Sequence[T]:
    return files[:: -(-len(files) // _SAMPLED_FILES)]
