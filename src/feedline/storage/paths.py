"""From what a user names to a list of files. Every source file is opened here."""

import errno
import glob
import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.errors import DataError, quoted

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

SHARD = r"-\d+-of-\d+"

_SAMPLED_FILES = 32
_SAMPLE_BYTES = 4096


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed. `name` is for messages; `path` survives a change of working folder."""

    name: str
    path: str
    size: int
    modified: int

    @classmethod
    def at(cls, name: str, path: str | None = None) -> "File":
        where = Path(path or name).absolute()
        status = where.stat()
        return cls(name, str(where), status.st_size, status.st_mtime_ns)

    def refreshed(self) -> "File":
        try:
            return File.at(self.name, self.path)
        except FileNotFoundError:
            raise self._gone() from None

    def open(self) -> io.FileIO:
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

    def check(self, handle: io.FileIO) -> None:
        status = os.fstat(handle.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise self._changed()

    def read_ranges(self, offsets: NDArray[np.int64], lengths: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
        """Read these ranges of bytes end to end into `out`."""
        with self.open() as handle:
            if hasattr(os, "pread"):
                from feedline.kernels.read_ranges import read_ranges

                if read_ranges(handle.fileno(), offsets, lengths, out):
                    return
            # Also after the kernel has failed, which cannot say why.
            reader = io.BufferedReader(handle, 1)
            for offset, length, end in zip(offsets.tolist(), lengths.tolist(), lengths.cumsum().tolist(), strict=True):
                reader.seek(offset)
                if reader.readinto(out[end - length : end].data) < length:
                    raise self._changed()

    def _gone(self) -> DataError:
        return DataError("the file was deleted or moved while it was in use.", path=self.name)

    def _changed(self) -> DataError:
        problem = "the file changed while it was in use. Wait until it is written, then read it again."
        return DataError(problem, path=self.name)


def find_files(source: Source, suffixes: Sequence[str] = ()) -> list[File]:
    """The files of a path, glob or folder, each sorted by name, or of a list of those, in its order.

    If any file in a folder has one of `suffixes`, its other files are left out.
    """
    return [File.at(name) for item in _items(source) for name in _expand(item, suffixes)]


def find_paths(source: Source) -> list[str]:
    """The files and folders that a source names, without looking into the folders."""
    return [match for item in _items(source) for match in _matches(item)]


def _items(source: Source) -> list[str]:
    several = isinstance(source, Iterable) and not isinstance(source, str | bytes | dict | io.IOBase)
    items = list(source) if several else [source]  # type: ignore[arg-type]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise TypeError(
            f"expected a path, a glob, a folder or a list of them, not {quoted(source)}. "
            "For data that is already in memory, use as_dataset."
        )
    if not items or "" in items:
        raise ValueError(f"expected at least one path, not {quoted(source)}")
    if isinstance(source, set | frozenset):
        items.sort(key=str)  # a set's order differs between processes
    return [str(os.fspath(item)) for item in items]  # type: ignore[arg-type]


def data_suffix(name: str) -> str:
    """In lower case, and without that of the compression or a shard's number: ".csv" for "A.CSV.gz"."""
    return Path(re.sub(rf"({SHARD})?(\.(gz|gzip|zst|zstd|bz2|xz|zlib|zz))?$", "", name.lower())).suffix


def content_digest(files: Sequence[File]) -> str:
    """Tells data apart by its sizes and some of its bytes, wherever it lies."""
    digest = hashlib.blake2b(repr([file.size for file in files]).encode(), digest_size=12)
    for file in files[:: -(-len(files) // _SAMPLED_FILES)]:
        with file.open() as handle:
            for offset in 0, file.size // 2, max(0, file.size - _SAMPLE_BYTES):
                handle.seek(offset)
                digest.update(handle.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _matches(name: str) -> list[str]:
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        # Not the URL itself, which may hold a password.
        raise ValueError(f"{name.partition(':')[0]}:// URLs cannot be read. Download the files, and give their path.")
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    if Path(name).exists():
        matches = [name]
    elif not glob.has_magic(name):
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", name)
    else:
        # Brackets are more often part of a folder's name than a pattern.
        patterns = (name.replace("[", "[[]"), name)
        found = (glob.glob(pattern, recursive=True) for pattern in patterns)  # noqa: PTH207
        matches = sorted(next(filter(None, found), []))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "No file matches", name)
        matches = [match for match in matches if Path(match).name != "_SUCCESS"]
        # With **, a folder's files are listed beside the folder.
        matches = [match for match in matches if not Path(match).is_dir()] or matches
    return matches


def _expand(name: str, suffixes: Sequence[str]) -> list[str]:
    names = [file for match in _matches(name) for file in _files_of(Path(match), match, suffixes)]
    if not names:
        raise FileNotFoundError(errno.ENOENT, "No data files in", name)
    return names


def _files_of(path: Path, name: str, suffixes: Sequence[str]) -> list[str]:
    if path.is_dir():
        names = list(_walk(path))
        shards = {name for name in names if re.search(SHARD, Path(name).name) and not data_suffix(name)}
        return [name for name in names if data_suffix(name) in suffixes or name in shards] or names
    if path.exists() and not path.is_file():
        raise ValueError(f"{name} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    return [name]


def _walk(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        # Hidden files, Spark's _SUCCESS, and the notes that come with a download.
        if not re.match(r"[._]|~\$|(readme|licen[cs]e)(\.\w+)?$|thumbs\.db$|desktop\.ini$", path.name.lower()):
            yield from _walk(path) if path.is_dir() else [str(path)]
