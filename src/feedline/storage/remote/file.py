"""A remote file, read where it lies or from a copy, which is downloaded whole and once into the cache folder."""

import errno
import io
import shutil
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.errors import DataError
from feedline.storage.file import File
from feedline.storage.publish import build_once, cache_folder, cache_name
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import Facts, driver
from feedline.storage.remote.reader import FIRST_BYTES, RemoteReader, Transfer
from feedline.storage.remote.retries import each, retried


@dataclass(frozen=True)
class RemoteFile(File):
    """One version of it. `name` and `path` are the URL without credentials."""

    version: str
    address: Address = field(repr=False)

    _spelling = "RemoteFile(name, path, size, modified, version)"

    @classmethod
    def of(cls, address: Address, facts: Facts) -> "RemoteFile":
        size = facts.size
        if size is None:  # a response that is made as it is sent
            with closing(Transfer(address, facts, threading.Event())) as transfer:
                size = sum(map(len, transfer.chunks(0, None)))
        return cls(address.name, address.name, size, 0, facts.version, address)

    def refreshed(self) -> File:
        """Asking again would cost a request for each file and pass. A read of another version is refused."""
        return self

    def open(self) -> io.RawIOBase:
        return RemoteReader(self.address, self.size, self.version, partial(_head, self))

    def open_native(self) -> pa.NativeFile:
        return pa.PythonFile(self.open(), "r")

    def check(self, handle: io.RawIOBase) -> None:
        """The responses have been checked."""

    def read_ranges(self, offsets: NDArray[np.int64], lengths: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
        self.local().read_ranges(offsets, lengths, out)

    def sample(self) -> bytes:
        return self._sample

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        *folder, name = self.address.parts or ("",)
        if rename(name) == name:
            return None
        address = replace(self.address, parts=(*folder, rename(name)))
        try:
            return RemoteFile.of(address, describe(address))
        except FileNotFoundError:
            return None

    def local(self) -> File:

        return download([self])[0]

    def chunks(self, stop: threading.Event, end: int) -> Generator[bytes, None, None]:
        with closing(Transfer(self.address, Facts(False, self.size, self.version), stop)) as transfer:
            yield from transfer.chunks(0, min(end, self.size))

    @cached_property
    def _sample(self) -> bytes:
        return super().sample()


@dataclass(frozen=True)
class Copy(File):
    """A file that was downloaded. Its pickle is that of a local file, and so holds no credential."""

    origin: RemoteFile = field(repr=False, compare=False)

    _spelling = "Copy(name, path, size, modified)"

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.path, self.size, self.modified)

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        return self.origin.sibling(rename)


def describe(address: Address) -> Facts:
    return retried(address.name, lambda: driver(address).describe())


@lru_cache(64)
def _head(file: RemoteFile) -> bytes:
    """Kept, since a file is opened for its compression, for its header, and for its rows."""
    return b"".join(file.chunks(threading.Event(), FIRST_BYTES))


Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
Publish = Callable[[Path, Callable[[Path], None], int], None]

_SPARE_BYTES = 1 << 26  # a disk that is filled to the brim fails the index, or the job's checkpoint


def _silent(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda amount: None)


def download(files: Sequence[File], progress: Progress = _silent) -> list[File]:
    """The same files, with a copy in place of each remote one."""
    remote = [file for file in files if isinstance(file, RemoteFile)]
    folder = _folder()
    paths = {file: folder / key for file, key in zip(remote, each(_key, remote), strict=True)}
    _fetch({path: file for file, path in paths.items()}, _shared, progress)
    copies: dict[File, File] = {
        file: Copy(file.name, str(path), file.size, path.stat().st_mtime_ns, file) for file, path in paths.items()
    }
    return [copies.get(file, file) for file in files]


def mirror(files: Mapping[tuple[str, ...], RemoteFile], progress: Progress) -> Path:
    """A folder that holds each file at its relative path."""
    folder = _folder() / cache_name([list(files), each(_key, files.values())])
    for parts, file in files.items():
        if Path(*parts).parts != parts or ".." in parts or Path(*parts).anchor:
            raise DataError("no local file can have this name. Rename it.", path=file.name)
    _fetch({folder.joinpath(*parts): file for parts, file in files.items()}, _own, progress)
    return folder


def _folder() -> Path:
    return cache_folder() / "remote"


def _key(file: RemoteFile) -> str:
    return cache_name([file.address.resource, file.size, file.version or file.sample()])


def _has(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _fetch(files: Mapping[Path, RemoteFile], publish: Publish, progress: Progress) -> None:
    def missing() -> dict[Path, RemoteFile]:
        return {path: file for path, file in files.items() if not _has(path, file.size)}

    def build(marker: Path) -> None:
        if wanted := missing():
            _save_all(wanted, publish, progress)
        marker.touch()

    if missing():
        # Ranks wait here, so that only one counts the space that it needs.
        build_once(_folder() / f"{cache_name(sorted(files))}.done", build, lambda marker: not missing())


def _save_all(files: Mapping[Path, RemoteFile], publish: Publish, progress: Progress) -> None:
    first, total = next(iter(files.values())).name, sum(file.size for file in files.values())
    _check_space(total, first)
    stop, counting = threading.Event(), threading.Lock()
    with progress(f"downloading {first}", total) as advance:

        def save(file: RemoteFile, path: Path) -> None:
            with path.open("wb") as target, closing(file.chunks(stop, file.size)) as chunks:
                for chunk in chunks:
                    target.write(chunk)
                    with counting:
                        advance(len(chunk))

        each(lambda path: publish(path, partial(save, files[path]), files[path].size), files, stop)


def _shared(path: Path, save: Callable[[Path], None], size: int) -> None:
    """Another list of files may name this one too."""
    build_once(path, save, partial(_has, size=size))


def _own(path: Path, save: Callable[[Path], None], size: int) -> None:
    """With no lock or flush of its own, which would cost more than a small file does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    begun = path.with_name(f".{threading.get_ident()}.partial")
    try:
        save(begun)
        begun.replace(path)
    finally:
        begun.unlink(missing_ok=True)


def _check_space(needed: int, name: str) -> None:
    free = shutil.disk_usage(_folder()).free
    if needed + _SPARE_BYTES > free:
        problem = (
            f"Downloading {name} and the files with it needs {(needed + _SPARE_BYTES) / 1e6:,.0f} MB, but only "
            f"{free / 1e6:,.0f} MB are free. Point FEEDLINE_CACHE at a larger disk, or use fl.stream, which writes "
            "nothing. The cache folder is"
        )
        raise OSError(errno.ENOSPC, problem, str(_folder()))
