"""From what a user names to a list of files. Every source file is opened here."""

import errno
import glob
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.errors import DataError
from feedline.storage.remote.address import Address, is_url
from feedline.storage.remote.parallel import each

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

    def check(self, handle: io.RawIOBase) -> None:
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

    def sample(self) -> bytes:
        """Some bytes from its start, middle and end."""
        parts = []
        with self.open() as handle:
            for offset in 0, self.size // 2, max(0, self.size - _SAMPLE_BYTES):
                handle.seek(offset)
                parts.append(handle.read(_SAMPLE_BYTES))
        return b"".join(parts)

    def sibling(self, rename: Callable[[str], str]) -> "File | None":
        """The file beside it whose name `rename` gives, if there is one."""
        path = rename(self.path)
        return File.at(rename(self.name), path) if path != self.path and Path(path).is_file() else None

    def local(self) -> "File":
        """As a file on a disk, which can be mapped."""
        return self

    def _gone(self) -> DataError:
        return DataError("the file was deleted or moved while it was in use.", path=self.name)

    def _changed(self) -> DataError:
        problem = "the file changed while it was in use. Wait until it is written, then read it again."
        return DataError(problem, path=self.name)


def find_files(source: Source, suffixes: Sequence[str] = (), options: Mapping[str, Any] | None = None) -> list[File]:
    """The files of a path, URL, glob or folder, each sorted by name, or of a list of those, in its order.

    If any file in a folder has one of `suffixes`, its other files are left out. `options` are fsspec's.
    """
    items = items_of(source)

    def files(item: str) -> Sequence[File]:
        if not is_url(item):
            return [File.at(name) for name in _expand(item, suffixes)]
        from feedline.storage.remote.listing import data_files

        return data_files(Address.parse(item, options), suffixes)

    return [file for found in (each if any(map(is_url, items)) else map)(files, items) for file in found]


def find_paths(source: Source) -> list[str]:
    """The files and folders that a source names, without looking into the folders."""
    return [match for item in items_of(source) for match in _matches(item)]


def items_of(source: Source) -> list[str]:
    """Its paths and URLs. No message shows the source, since a URL may hold a password."""
    several = isinstance(source, Iterable) and not isinstance(source, str | bytes | dict | io.IOBase)
    items = list(source) if several else [source]  # type: ignore[arg-type]
    if wrong := [type(item).__name__ for item in items if not isinstance(item, str | os.PathLike)]:
        raise TypeError(
            f"expected a path, a glob, a folder, a URL or a list of them, but found {wrong[0]}. "
            "For data that is already in memory, use as_dataset."
        )
    if not items or "" in items:
        raise ValueError("expected at least one path, and no empty one")
    if isinstance(source, set | frozenset):
        items.sort(key=str)  # a set's order differs between processes
    return [_without_file_scheme(str(os.fspath(item))) for item in items]  # type: ignore[arg-type]


def _without_file_scheme(name: str) -> str:
    if not name.startswith("file://"):
        return name
    from urllib.request import url2pathname

    return url2pathname(name.removeprefix("file://").removeprefix("localhost"))


def data_suffix(name: str) -> str:
    """In lower case, and without that of the compression or a shard's number: ".csv" for "A.CSV.gz"."""
    return Path(re.sub(rf"({SHARD})?(\.(gz|gzip|zst|zstd|bz2|xz|zlib|zz))?$", "", name.lower())).suffix


def content_digest(files: Sequence[File]) -> str:
    """Tells data apart by its sizes and some of its bytes, wherever it lies."""
    digest = hashlib.blake2b(repr([file.size for file in files]).encode(), digest_size=12)
    remote = any(is_url(file.path) for file in sampled(files))
    for sample in (each if remote else map)(methodcaller("sample"), sampled(files)):
        digest.update(sample)
    return digest.hexdigest()


def sampled(files: Sequence[File]) -> Sequence[File]:
    return files[:: -(-len(files) // _SAMPLED_FILES)]


def is_data_name(name: str) -> bool:
    """Not a hidden file, Spark's _SUCCESS, or the notes that come with a download."""
    return not re.match(r"[._]|~\$|(readme|licen[cs]e)(\.\w+)?$|thumbs\.db$|desktop\.ini$", name.lower())


def of_format(names: list[str], suffixes: Sequence[str]) -> list[str]:
    """Of a folder's files, those that have one of `suffixes`, or else all."""
    shards = {name for name in names if re.search(SHARD, Path(name).name) and not data_suffix(name)}
    return [name for name in names if data_suffix(name) in suffixes or name in shards] or names


def _matches(name: str) -> list[str]:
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
        return of_format(list(_walk(path)), suffixes)
    if path.exists() and not path.is_file():
        raise ValueError(f"{name} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    return [name]


def _walk(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if is_data_name(path.name):
            yield from _walk(path) if path.is_dir() else [str(path)]
