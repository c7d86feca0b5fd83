"""Which entries of the cache folder some process has open.

A folder has one empty file, in which each entry stands for one byte. A process that uses the entry has a shared lock
on that byte, and one that deletes it an exclusive lock. So any number of entries take one descriptor, a reader writes
nothing, and the system frees the locks of a job that was killed.
"""

import hashlib
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

if sys.platform != "win32":
    import fcntl

LOCK_FILE = ".open.lock"
MOST_LOCKS = 4096  # each takes the system longer than the last, so beyond this many the whole folder is held


@dataclass(eq=False)
class _LockFile:
    """A process opens it only once, since closing any of its descriptors gives up all of the process's locks."""

    descriptor: int
    key: tuple[int, int]
    counts: Counter[str] = field(default_factory=Counter)  # of the holds on each entry
    whole: bool = False

    def lock(self, name: str, kind: int) -> None:
        byte = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())
        fcntl.lockf(self.descriptor, kind, 1, byte)


_files: dict[tuple[int, int], _LockFile] = {}  # by device and inode
_ended: list[tuple[_LockFile, str]] = []  # holds that have yet to be taken off their counts
_mutex = threading.Lock()


def hold(entry: Path) -> Callable[[], None]:
    """Keep `entry` from being trimmed until the result is called. Where there can be no lock, it does nothing."""
    with suppress(OSError), _counted(entry) as file:
        if len(file.counts) > MOST_LOCKS and not file.whole:
            fcntl.lockf(file.descriptor, fcntl.LOCK_SH)
            file.whole = True
        if not file.whole:
            file.lock(entry.name, fcntl.LOCK_SH)
        file.counts[entry.name] += 1
        return lambda: _end(file, entry.name)
    return lambda: None


@contextmanager
def alone_with(entry: Path) -> Iterator[None]:
    """Raises an OSError if a process holds the entry. Otherwise any that wants to must wait until the block ends."""
    if sys.platform == "win32":  # which refuses to delete an open file
        yield
        return
    with _counted(entry) as file:
        if file.whole or file.counts[entry.name] > 1:
            raise BlockingIOError(f"{entry} is open in this process")
        file.lock(entry.name, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def _counted(entry: Path) -> Iterator[_LockFile]:
    """The lock file beside the entry, for this thread alone. The block counts as a hold, so that it stays open."""
    try:
        with _mutex:
            file = _opened(entry.with_name(LOCK_FILE))
            file.counts[entry.name] += 1
            try:
                yield file
            finally:
                _take_off(file, entry.name)
    finally:
        _settle()


def _opened(path: Path) -> _LockFile:
    if sys.platform == "win32":
        raise OSError("Windows has no shared locks")
    with suppress(FileNotFoundError, KeyError):
        status = path.stat()
        return _files[status.st_dev, status.st_ino]
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:  # a read-only cache, which its owner may still trim
        descriptor = os.open(path, os.O_RDONLY)
    status = os.fstat(descriptor)
    key = status.st_dev, status.st_ino
    return _files.setdefault(key, _LockFile(descriptor, key))


def _end(file: _LockFile, name: str) -> None:
    _ended.append((file, name))
    _settle()


def _settle() -> None:
    """A hold ends in a finaliser, which may run while this very thread has the mutex. So nobody waits for it here."""
    while _ended and _mutex.acquire(blocking=False):
        try:
            while _ended:
                _take_off(*_ended.pop())
        finally:
            _mutex.release()


def _take_off(file: _LockFile, name: str) -> None:
    file.counts[name] -= 1
    if file.counts[name] or _files.get(file.key) is not file:
        return
    del file.counts[name]
    with suppress(OSError):
        if not file.counts:
            os.close(_files.pop(file.key).descriptor)
        elif not file.whole:
            file.lock(name, fcntl.LOCK_UN)


def _forget() -> None:
    """A forked process has none of its parent's locks, which stand for it as long as the parent has the dataset."""
    global _mutex
    _mutex = threading.Lock()
    while _files:
        os.close(_files.popitem()[1].descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
