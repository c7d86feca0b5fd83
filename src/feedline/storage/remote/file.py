"""A remote file, read where it lies or from a copy, which is downloaded whole and once into the cache folder."""

import io
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline.errors import DataError
from feedline.executors.threads import once
from feedline.storage.file import File, Ranges, content_digest, sampled
from feedline.storage.publish import build_once, cache_folder, cache_name, check_space, opening, use
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.drivers.generic import Info
from feedline.storage.remote.reader import FIRST_BYTES, Kept, RemoteReader, Transfer
from feedline.storage.remote.remembering import remembered
from feedline.storage.remote.retries import map_concurrently, retried


@dataclass(frozen=True)
class RemoteFile(File):
    """One version of a remote file. `name` and `path` are the URL without credentials."""

    version: str
    address: Address = field(repr=False)
    encoding: str = field(default="", repr=False)

    _spelling = "RemoteFile(name, path, size, modified, version)"

    @classmethod
    def of(cls, address: Address, info: Info) -> "RemoteFile":
        size = info.size
        if size is None:  # the server gives no length, so the file is read to count its bytes
            with closing(Transfer(address, info, threading.Event())) as transfer:
                size = sum(map(len, transfer.chunks(0, None)))
        return cls(address.name, address.name, size, 0, info.version, address, info.encoding)

    def refreshed(self) -> File:
        """Not asked again, which would cost a request for each file and pass. Reading refuses a changed file."""
        return self

    def open(self) -> RemoteReader:
        return RemoteReader(self.address, self._info, [Kept(0, FIRST_BYTES, partial(_head, self))])

    def open_native(self) -> pa.NativeFile:
        reader = self.open()
        source = _NativeReader(reader, "r")
        source.expect = reader.expect
        return source

    def keeping(self, *ranges: tuple[int, int]) -> "_SparingFile":
        kept = tuple(Kept(start, end, once(partial(self._fetched, start, end))) for start, end in ranges)
        return _SparingFile(self.name, self.path, self.size, 0, self.version, self.address, self.encoding, kept)

    def expecting(self, ranges: Ranges) -> File:
        return self.keeping().expecting(ranges)

    def check(self, handle: io.RawIOBase | pa.NativeFile) -> None:
        """Nothing to do: `Transfer` checks the version in each response."""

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

    def chunks(self, stop: threading.Event, end: int, start: int = 0) -> Generator[bytes, None, None]:
        with closing(Transfer(self.address, self._info, stop)) as transfer:
            yield from transfer.chunks(start, min(end, self.size))

    def _fetched(self, start: int, end: int) -> bytes:
        """On a thread of its own, so that this one can be stopped while the server hangs or fails."""
        stop = threading.Event()
        return map_concurrently(b"".join, [self.chunks(stop, end, start)], stop, threads=1)[0]

    @property
    def _info(self) -> Info:
        return Info(False, self.size, self.version, self.encoding)

    @cached_property
    def _sample(self) -> bytes:
        return super().sample()


@dataclass(frozen=True)
class _SparingFile(RemoteFile):
    """What `keeping` and `expecting` give. It lives only while a pass reads it."""

    kept: Sequence[Kept] = field(default=(), repr=False, compare=False)
    expected: Ranges = field(default=(), repr=False, compare=False)

    def open(self) -> RemoteReader:
        reader = RemoteReader(self.address, self._info, self.kept, sparing=True)
        reader.expect(self.expected)
        return reader

    def expecting(self, ranges: Ranges) -> File:
        return replace(self, expected=ranges)


class _NativeReader(pa.PythonFile):  # type: ignore[misc]
    expect: Callable[[Ranges], None]  # see `announcer`


@dataclass(frozen=True)
class LocalCopy(File):
    """A file that was downloaded. Its pickle is that of a local file, and so holds no credential."""

    origin: RemoteFile = field(repr=False, compare=False)

    _spelling = "Copy(name, path, size, modified)"

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.path, self.size, self.modified)

    def sibling(self, rename: Callable[[str], str]) -> File | None:
        return self.origin.sibling(rename)


def describe(address: Address) -> Info:
    return remembered("describe", address, lambda: retried(address.name, lambda: driver(address).describe()))


@lru_cache(64)
def _head(file: RemoteFile) -> bytes:
    """The first bytes. Cached, since a file is opened three times: for its compression, its header and its rows."""
    return file._fetched(0, FIRST_BYTES)


Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
Publish = Callable[[Path, Callable[[Path], None], int], None]


def _no_progress(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda amount: None)


@opening()
def download(files: Sequence[File], progress: Progress = _no_progress) -> list[File]:
    """The same files, with a copy in place of each remote one."""
    remote = [file for file in files if isinstance(file, RemoteFile)]
    places = map_concurrently(lambda file: _place(_key(file), {(): file}), remote)
    paths = dict(zip(remote, places, strict=True))
    _use_all(places)
    _fetch({path: file for file, path in paths.items()}, _save_locked, progress)
    copies: dict[File, File] = {
        file: LocalCopy(file.name, str(path), file.size, path.stat().st_mtime_ns, file) for file, path in paths.items()
    }
    return [copies.get(file, file) for file in files]


def download_tree(files: Mapping[tuple[str, ...], RemoteFile], progress: Progress) -> Path:
    """A folder that holds each file at its relative path."""
    for parts, file in files.items():
        if Path(*parts).parts != parts or ".." in parts or Path(*parts).anchor:
            raise DataError("no local file can have this name. Rename it.", path=file.name)
    folder = _place(cache_name([list(files), map_concurrently(_key, files.values())]), files)
    _use_all([folder])
    _fetch({folder.joinpath(*parts): file for parts, file in files.items()}, _save_unlocked, progress)
    return folder


def _folder() -> Path:
    return cache_folder() / "remote"


def _use_all(places: Sequence[Path]) -> None:
    """Before any is fetched, so that those which are there already stay there meanwhile."""
    if places:
        with suppress(OSError):  # where it is needed, `build_once` says so
            _folder().mkdir(parents=True, exist_ok=True)
    for place in places:
        use(place)


def _key(file: RemoteFile) -> str:
    return cache_name([file.address.resource, file.size, file.version or file.sample()])


def _place(key: str, files: Mapping[tuple[str, ...], RemoteFile]) -> Path:
    """Where the copies lie, each at its relative path. Where `key` may be that of other data too, more is added to it.

    Release 0.1.0 added nothing. Its copies still serve if they prove right, since saved caches are named after them.
    """
    first = next(iter(files.values())).address
    encoded = {parts: file for parts, file in files.items() if file.encoding}
    if not (first.container or first.has_token or encoded):
        return _folder() / key

    def is_right(item: tuple[tuple[str, ...], RemoteFile]) -> bool:
        path, file = _folder().joinpath(key, *item[0]), item[1]
        return _is_whole(path, file.size) and File.at(str(path)).sample() == file.sample()

    if all(map(is_right, sampled(list((encoded or files).items())))):
        return _folder() / key
    content = content_digest(list(files.values())) if first.has_token else ""
    return _folder() / cache_name([key, first.container, content])


def _is_whole(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _fetch(files: Mapping[Path, RemoteFile], publish: Publish, progress: Progress) -> None:
    def missing() -> dict[Path, RemoteFile]:
        return {path: file for path, file in files.items() if not _is_whole(path, file.size)}

    def build(marker: Path) -> None:
        if wanted := missing():
            _save_all(wanted, publish, progress)
        marker.touch()

    if missing():
        # Ranks wait here, so that only one counts the space that it needs.
        build_once(_folder() / f"{cache_name(sorted(files))}.done", build, lambda marker: not missing())


def _save_all(files: Mapping[Path, RemoteFile], publish: Publish, progress: Progress) -> None:
    first, total = next(iter(files.values())).name, sum(file.size for file in files.values())
    way_out = ", or use fl.stream, which writes nothing unless the format is Tokens, ImageFolder or TextFolder"
    check_space(_folder(), total, f"Downloading {first} and the files with it", way_out)
    stop, counting = threading.Event(), threading.Lock()
    with progress(f"downloading {first}", total) as advance:

        def save(file: RemoteFile, path: Path) -> None:
            with path.open("wb") as target, closing(file.chunks(stop, file.size)) as chunks:
                for chunk in chunks:
                    target.write(chunk)
                    with counting:
                        advance(len(chunk))

        map_concurrently(lambda path: publish(path, partial(save, files[path]), files[path].size), files, stop)


def _save_locked(path: Path, save: Callable[[Path], None], size: int) -> None:
    """Under a lock of its own, since another job's list of files may include this one."""
    build_once(path, save, partial(_is_whole, size=size))


def _save_unlocked(path: Path, save: Callable[[Path], None], size: int) -> None:
    """For a file in a tree, which has one lock. A lock and a flush for each would cost more than a small download."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{threading.get_ident()}.partial")
    try:
        save(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
