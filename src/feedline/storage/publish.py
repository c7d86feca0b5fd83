"""Files that feedline writes for itself: whole or not at all, and once when several processes race."""

import errno
import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SPARE_BYTES = 1 << 26  # left free for the index, and for the job's checkpoints


def cache_folder() -> Path:
    """Where indexes and caches live: `FEEDLINE_CACHE`, or else the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline")).expanduser().absolute()


def cache_name(value: object) -> str:
    """A name for an entry of the cache folder. `feedline cache` lists and clears only names of this form."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def check_space(folder: Path, needed: int, job: str, way_out: str = "") -> None:
    """Before `job` writes that many bytes into a part of the cache folder."""
    free = shutil.disk_usage(folder).free
    if needed + _SPARE_BYTES > free:
        problem = (
            f"{job} needs {(needed + _SPARE_BYTES) / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB are free. Point "
            f"FEEDLINE_CACHE at a larger disk{way_out}. The cache folder is"
        )
        raise OSError(errno.ENOSPC, problem, str(folder))


def build_once(path: Path, build: Callable[[Path], object], is_valid: Callable[[Path], bool] = Path.exists) -> None:
    """Unless a valid file or folder is at `path`, have `build` make one at a temporary path, and move it there."""
    import filelock

    if path.exists() and is_valid(path):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its holder dies, so a killed job blocks nobody.
        lock = filelock.FileLock(_beside(path, "lock"))
        lock.acquire()
    except OSError as error:
        error.add_note(f"feedline needs to write in {path.parent}. FEEDLINE_CACHE chooses the folder for its caches.")
        raise
    partial = _beside(path, "partial")
    try:
        if path.exists() and is_valid(path):
            return
        _remove(partial)
        build(partial)
        _flush(partial)
        if path.is_dir():
            _remove(path)
        partial.replace(path)
    finally:
        _remove(partial)
        lock.release()


def discard(path: Path) -> None:
    """Delete what `build_once` made at `path`, or left half-built, unless a job is building it now."""
    import filelock

    with suppress(filelock.Timeout), filelock.FileLock(_beside(path, "lock"), timeout=0):
        _remove(_beside(path, "partial"))
        _remove(path)


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, for this job alone. Those that killed jobs left there are deleted first.

    Each folder has a lock, which its job holds from before the folder is made until it is gone.
    """
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    no_lock = suppress(OSError, NotImplementedError)  # it is held, or another user's, or the file system has none
    for left in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with no_lock:
            with filelock.FileLock(left.with_suffix(".lock"), timeout=0):
                _remove(left)
            left.with_suffix(".lock").unlink()
    folder = _beside(path, f"{secrets.token_hex(4)}.partial")
    with ExitStack() as stack:
        stack.callback(folder.with_suffix(".lock").unlink, missing_ok=True)
        with no_lock:
            stack.enter_context(filelock.FileLock(folder.with_suffix(".lock"), timeout=0))
        stack.callback(_remove, folder)
        folder.mkdir()
        yield folder


def _beside(path: Path, kind: str) -> Path:
    return path.with_name(f".{path.name}.{kind}")


def _flush(path: Path) -> None:
    """Write the bytes to the disk before the rename, so that a power cut cannot leave an empty file in place."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
