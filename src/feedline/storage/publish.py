"""Files that feedline writes for itself: whole or not at all, and once when several processes race."""

import errno
import glob
import hashlib
import os
import re
import secrets
import shutil
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from feedline.storage.holds import hold

# The name of an entry of the cache folder. The last suffix is that of a `scratch` folder.
ENTRY = r"[0-9a-f]{24}(\.(done|index|pieces|plain|streams|tokens|[0-9a-f]{8}))?"
_IN_AN_ENTRY = re.compile(r"[/\\][0-9a-f]{24}")
_LONG_USE = 60  # seconds, after which the end of a use is recorded too
_opening: ContextVar[ExitStack | None] = ContextVar("opening", default=None)
_SPARE_BYTES = 1 << 26  # left free for the index, and for the job's checkpoints


def cache_folder() -> Path:
    """Where indexes and caches live: `FEEDLINE_CACHE`, or else the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline")).expanduser().absolute()


def cache_name(value: object) -> str:
    """A name for an entry of the cache folder. `feedline cache` lists and clears only names of this form."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def use(path: str | Path, owner: object = None) -> None:
    """If `path` lies in an entry of the cache folder, record that as used now, and keep it from being trimmed.

    It is kept while `owner` lives, or without one to the end of the outermost `opening`. The time is that of the
    entry's lock file: access times are often switched off, and an entry whose own time moves is checked for damage.
    """
    if not _IN_AN_ENTRY.search(str(path)) or (entry := _entry_of(path)) is None:
        return
    release, lock, begun = hold(entry), beside(entry, "lock"), time.time()
    with suppress(OSError):  # the cache may be read-only
        lock.touch()

    def end() -> None:
        if time.time() - begun > _LONG_USE:
            with suppress(OSError):
                os.utime(lock)
        release()

    if owner is not None:
        weakref.finalize(owner, end)
    elif (stack := _opening.get()) is not None:
        stack.callback(end)
    else:
        end()


@contextmanager
def opening() -> Iterator[None]:
    """Around the code that finds or builds entries, until the objects that will `use` them exist."""
    with ExitStack() as stack:
        if _opening.get() is None:
            stack.callback(_opening.reset, _opening.set(stack))
        yield


def _entry_of(path: str | Path) -> Path | None:
    folder, inner = (Path(os.path.normpath(each)) for each in (cache_folder(), path))
    for parent in folder / "remote", folder:
        if parent in inner.parents and re.fullmatch(ENTRY, name := inner.parts[len(parent.parts)]):
            return None if is_foreign(parent / name) else parent / name
    return None


def is_foreign(entry: Path) -> bool:
    """Whether something that is named like an entry is not one. A MongoDB id is 24 hex digits too, but has no lock."""
    marked = entry.suffix or entry.parent == cache_folder() / "remote"
    signs = beside(entry, "lock"), entry / "rows" / "manifest.json"  # a copy of the cache may lack its hidden files
    return not marked and not any(map(os.path.lexists, signs)) and os.path.lexists(entry)


def check_space(folder: Path, needed: int, job: str, way_out: str = "") -> None:
    """Before `job` writes that many bytes into a part of the cache folder."""
    free = shutil.disk_usage(folder).free
    if needed + _SPARE_BYTES > free:
        problem = (
            f"{job} needs {(needed + _SPARE_BYTES) / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB are free. Point "
            f"FEEDLINE_CACHE at a larger disk{way_out}. The cache folder is"
        )
        raise OSError(errno.ENOSPC, problem, str(folder))


@opening()
def build_once(path: Path, build: Callable[[Path], object], is_valid: Callable[[Path], bool] = Path.exists) -> None:
    """Unless a valid file or folder is at `path`, have `build` make one at a temporary path, and move it there."""
    import filelock

    use(path)
    if path.exists() and is_valid(path):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        use(path)  # again, since there may have been no folder for the lock
        # The system frees this lock when its holder dies, so a killed job blocks nobody.
        lock = filelock.FileLock(beside(path, "lock"))
        lock.acquire()
    except OSError as error:
        error.add_note(f"feedline needs to write in {path.parent}. FEEDLINE_CACHE chooses the folder for its caches.")
        raise
    partial = beside(path, "partial")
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
        with suppress(OSError):
            beside(path, "lock").touch()  # some versions of filelock delete it, and `is_foreign` looks for it


def discard(path: Path, keep_whole: bool = False) -> bool:
    """Delete what `build_once` left half-built at `path`, and what it made. False if a job is building it now."""
    import filelock

    with suppress(filelock.Timeout), filelock.FileLock(beside(path, "lock"), timeout=0):
        _remove(beside(path, "partial"))
        if not keep_whole:
            _remove(path)
        return True
    return False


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
    folder = beside(path, f"{secrets.token_hex(4)}.partial")
    with ExitStack() as stack:
        stack.callback(folder.with_suffix(".lock").unlink, missing_ok=True)
        with no_lock:
            stack.enter_context(filelock.FileLock(folder.with_suffix(".lock"), timeout=0))
        stack.callback(_remove, folder)
        folder.mkdir()
        yield folder


def beside(path: Path, kind: str) -> Path:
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
