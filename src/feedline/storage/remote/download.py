"""Copies of remote files in the cache folder: whole or not at all, and fetched once for all processes."""

import errno
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

from feedline.errors import DataError
from feedline.storage.file import File
from feedline.storage.publish import build_once, cache_folder, cache_name
from feedline.storage.remote.file import Copy, RemoteFile
from feedline.storage.remote.parallel import each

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
