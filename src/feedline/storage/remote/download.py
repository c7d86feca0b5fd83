"""Copies of remote files in the cache folder: whole or not at all, and fetched once for all processes."""

import errno
import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

from feedline.errors import DataError
from feedline.storage.file import File
from feedline.storage.publish import build_once, cache_folder
from feedline.storage.remote.file import Copy, RemoteFile
from feedline.storage.remote.parallel import each

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

_SPARE_BYTES = 1 << 26  # a disk that is filled to the brim fails the index, or the job's checkpoint


def _silent(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda amount: None)


def download(files: Sequence[File], progress: Progress = _silent) -> list[File]:
    """The same files, with a copy in place of each remote one."""
    folder, remote = cache_folder() / "remote", [file for file in files if isinstance(file, RemoteFile)]
    paths = {file: folder / key for file, key in zip(remote, each(_key, remote), strict=True)}
    _fetch({path: file for file, path in paths.items()}, _shared, progress)
    copies: dict[File, File] = {
        file: Copy(file.name, str(path), file.size, path.stat().st_mtime_ns, file) for file, path in paths.items()
    }
    return [copies.get(file, file) for file in files]


def mirror(files: Mapping[tuple[str, ...], RemoteFile], progress: Progress = _silent) -> Path:
    """A folder that holds each file at its relative path."""
    folder = cache_folder() / "remote" / _hash([list(files), each(_key, files.values())])
    for parts, file in files.items():
        if Path(*parts).parts != parts or ".." in parts or Path(*parts).anchor:
            raise DataError("no local file can have this name. Rename it.", path=file.name)
    _fetch({folder.joinpath(*parts): file for parts, file in files.items()}, _own, progress)
    return folder


def _key(file: RemoteFile) -> str:
    return _hash([file.address.resource, file.size, file.version or file.sample()])


def _hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def _has(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _fetch(files: Mapping[Path, RemoteFile], publish: Callable[..., None], progress: Progress) -> None:
    def build(marker: Path) -> None:
        missing = [(path, file) for path, file in files.items() if not _has(path, file.size)]
        total = sum(file.size for _, file in missing)
        if missing:
            _check_space(marker.parent, total, missing[0][1].name)
            stop, counting = threading.Event(), threading.Lock()
            with progress(f"downloading {missing[0][1].name}", total) as advance:

                def save(file: RemoteFile, path: Path) -> None:
                    with path.open("wb") as target, closing(file.chunks(stop, file.size)) as chunks:
                        for chunk in chunks:
                            target.write(chunk)
                            with counting:
                                advance(len(chunk))

                each(lambda item: publish(item[0], partial(save, item[1]), item[1].size), missing, stop)
        marker.touch()

    def whole(marker: Path) -> bool:
        return all(_has(path, file.size) for path, file in files.items())

    # Ranks wait here, so that only one counts the space that it needs.
    marker = cache_folder() / "remote" / f"{_hash(sorted(files))}.done"
    if not whole(marker):
        build_once(marker, build, whole)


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


def _check_space(folder: Path, needed: int, name: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed + _SPARE_BYTES > free:
        problem = (
            f"Downloading {name} and the files with it needs {(needed + _SPARE_BYTES) / 1e6:,.0f} MB, but only "
            f"{free / 1e6:,.0f} MB are free. Point FEEDLINE_CACHE at a larger disk, or use fl.stream, which writes "
            "nothing. The cache folder is"
        )
        raise OSError(errno.ENOSPC, problem, os.fspath(folder))
