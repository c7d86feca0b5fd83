"""From what a user names to a list of files."""

import errno
import glob
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from feedline.storage.file import File, is_clutter, is_data_name, of_format
from feedline.storage.remote.address import Address, is_url
from feedline.storage.remote.retries import map_concurrently

PathSpec = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_files(source: PathSpec, suffixes: Sequence[str] = (), options: Mapping[str, Any] | None = None) -> list[File]:
    """The files of a path, URL, glob or folder, each sorted by name, or of a list of those, in its order.

    If any file in a folder has one of `suffixes`, its other files are left out. `options` are fsspec's.
    """
    items = items_of(source)
    if remote := any(map(is_url, items)):
        from feedline.storage.remote.drivers.hub import forget_listings
        from feedline.storage.remote.listing import data_files

        forget_listings()

    def files(item: str) -> Sequence[File]:
        if is_url(item):
            return data_files(Address.parse(item, options), suffixes)
        return [File.at(name) for name in _expand(item, suffixes)]

    return [file for found in (map_concurrently if remote else map)(files, items) for file in found]


def find_paths(source: PathSpec) -> list[str]:
    """The files and folders that a source names, without looking into the folders."""
    return [match for item in items_of(source) for match in _matches(item)]


def items_of(source: PathSpec) -> list[str]:
    """The source as a list of paths and URLs. The errors never quote it, since a URL may hold a password."""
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
        items.sort(key=_with_slashes)  # a set's order differs between processes
    return [_without_file_scheme(str(os.fspath(item))) for item in items]  # type: ignore[arg-type]


def _without_file_scheme(name: str) -> str:
    if not name.startswith("file://"):
        return name
    from urllib.request import url2pathname

    return url2pathname(name.removeprefix("file://").removeprefix("localhost"))


def _matches(name: str) -> list[str]:
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    if Path(name).exists():
        return [name]
    if not glob.has_magic(name):
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", name)
    # Brackets are more often part of a folder's name than a pattern.
    found = glob.glob(name.replace("[", "[[]"), recursive=True) or glob.glob(name, recursive=True)  # noqa: PTH207
    folders = {match for match in found if Path(match).is_dir()}
    # Files or folders, never both: ** matches a folder and also its files, which would be read twice.
    matches = [match for match in found if match not in folders and not is_clutter(Path(match).name, name)] or folders
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches", name)
    return sorted(matches, key=_with_slashes)


def _with_slashes(path: object) -> str:
    """For sorting alike on every system: "/" comes before digits and capitals, but Windows' backslash after them."""
    return str(path).replace(os.sep, "/")


def _expand(name: str, suffixes: Sequence[str]) -> list[str]:
    names = []
    for match in _matches(name):
        names += of_format(list(_walk(Path(match))), suffixes) if Path(match).is_dir() else [match]
    if not names:
        raise FileNotFoundError(errno.ENOENT, "No data files in", name)
    return names


def _walk(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if is_data_name(path.name):
            yield from _walk(path) if path.is_dir() else [str(path)]
