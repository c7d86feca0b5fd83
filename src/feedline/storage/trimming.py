"""What the cache folder holds, and making it smaller."""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

from feedline.storage.holds import alone_with
from feedline.storage.publish import ENTRY, beside, discard, is_foreign

# FEEDLINE_CACHE may name a folder that holds other things, so only names of the kind that feedline gives are touched.
_LISTED = re.compile(rf"(?P<unfinished>\.)?(?P<name>{ENTRY})(?(unfinished)\.partial)")
_UNFINISHED_DOWNLOAD = re.compile(r"\.\d+\.partial")  # of one file in a remote folder's copy
_OUT_OF_REACH = (OSError, NotImplementedError)  # it is in use, or another user's, or the file system has no locks


def entries(folder: Path) -> Counter[Path]:
    """The size in bytes of each entry of the cache folder, also of those that are still being built."""
    sizes = Counter[Path]()
    for path in chain.from_iterable(folder.glob(pattern) for pattern in ("*", "remote/*")):
        if (match := _LISTED.fullmatch(path.name)) and not is_foreign(entry := path.with_name(match["name"])):
            sizes[entry] += _size(path)
    return sizes


def trim(folder: Path, most: int) -> None:
    """Delete what killed jobs left, and then the entries that were used longest ago, until `most` bytes remain."""
    used = {entry: _last_use(entry) for entry in entries(folder)}  # first, since taking an entry's lock is a use
    for entry in used:
        _clear_leftovers(entry)
    sizes = entries(folder)
    total = sizes.total()
    for entry in sorted(sizes.keys() & used.keys(), key=lambda entry: (used[entry], entry)):
        if total <= most:
            break
        with suppress(*_OUT_OF_REACH), alone_with(entry):
            if discard(entry):
                total -= sizes[entry]
                beside(entry, "lock").unlink(missing_ok=True)  # no job waits for it, or that would hold the entry


def _clear_leftovers(entry: Path) -> None:
    with suppress(*_OUT_OF_REACH):
        if beside(entry, "partial").exists() and discard(entry, keep_whole=True) and not entry.exists():
            with alone_with(entry):
                beside(entry, "lock").unlink(missing_ok=True)
    if entry.parent.name == "remote" and entry.is_dir():
        with suppress(*_OUT_OF_REACH), alone_with(entry):
            for path in entry.rglob(".*.partial"):
                if _UNFINISHED_DOWNLOAD.fullmatch(path.name):
                    path.unlink()


def _size(path: Path) -> int:
    size = 0
    with suppress(FileNotFoundError):  # a running job renames and deletes files meanwhile
        for file in path.rglob("*") if path.is_dir() else [path]:
            with suppress(FileNotFoundError):
                size += file.stat().st_size if file.is_file() else 0
    return size


def _last_use(entry: Path) -> int:
    times = [0]
    for path in entry, beside(entry, "lock"):
        with suppress(FileNotFoundError):
            times.append(path.stat().st_mtime_ns)
    return max(times)
