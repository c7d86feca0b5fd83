"""From what a user names to a list of files."""

import errno
import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from feedline.storage.braces import expanded
from feedline.storage.file import File, is_clutter, of_format
from feedline.storage.placeholders import not_found
from feedline.storage.remote.address import Address, is_url
from feedline.storage.remote.retries import map_concurrently
from feedline.storage.tree import Tree, below_fixed_part, is_listed
from feedline.storage.zip import zip_tree

PathSpec = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_trees(source: PathSpec, options: Mapping[str, Any] | None = None) -> list[Tree]:
    """What each path, URL, glob or folder holds, sorted by name. `options` are fsspec's."""
    items = items_of(source)
    if remote := any(map(is_url, items)):
        from feedline.storage.remote.drivers.hub import forget_listings
        from feedline.storage.remote.listing import remote_trees

        forget_listings()

    def plain(item: str) -> list[Tree]:
        return remote_trees(Address.parse(item, options)) if is_url(item) else _local_trees(item)

    def trees(item: str) -> list[Tree]:
        archive, inside = inside_zip(item)
        if inside and (zips := [tree for tree in plain(archive) if tree.pattern]):  # else a folder has that name
            files = [file for tree in zips for file in tree.files(tree.paths)]
            return [_opened(file, path) for file in files for path in expanded(inside) or [inside]]
        return plain(item if inside else archive)

    return [tree for found in (map_concurrently if remote else map)(trees, items) for tree in found]


def inside_zip(item: str) -> tuple[str, str]:
    """For "a.zip/b/*.csv", the archive and the path in it. For other paths the second is empty."""
    found = re.fullmatch(r"(?is)([^?#]*?\.zip)/([^?#]+)(.*)" if is_url(item) else r"(?is)(.*?\.zip)[/\\](.*)()", item)
    return (found[1] + found[3], found[2].replace(os.sep, "/")) if found else (item, "")


def _opened(archive: File, inside: str) -> Tree:
    if (tree := zip_tree(archive, inside)) is None:
        raise NotADirectoryError(errno.ENOTDIR, "This is neither a folder nor a zip archive", archive.name)
    return tree


def find_files(source: PathSpec, suffixes: Sequence[str] = (), options: Mapping[str, Any] | None = None) -> list[File]:
    """The files of its trees, whatever they are for. Of a folder, those with one of `suffixes`, or else all."""
    trees = find_trees(source, options)
    chosen = [tree.paths if tree.pattern else of_format(tree.paths, suffixes) or tree.paths for tree in trees]
    return [file for tree, paths in zip(trees, chosen, strict=True) for file in tree.files(paths)]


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
    """Braces are expanded only where they are not part of a name."""
    try:
        return _globbed(_at_home(name))
    except FileNotFoundError:
        if not (names := expanded(name)):
            raise
    return [match for name in names for match in _globbed(_at_home(name))]


def _at_home(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


def _globbed(name: str) -> list[str]:
    if os.path.isfile(name) or Path(name).exists():  # noqa: PTH113 (a Path for each of many files is slow)
        return [name]
    if not glob.has_magic(name):
        raise not_found(name)
    # Brackets are more often part of a folder's name than a pattern.
    found = glob.glob(name.replace("[", "[[]"), recursive=True) or glob.glob(name, recursive=True)  # noqa: PTH207
    folders = set(filter(os.path.isdir, found))
    # Files or folders, never both: ** matches a folder and also its files, which would be read twice.
    matches = [match for match in found if match not in folders and not is_clutter(match, name)] or folders
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches", name)
    return sorted(matches, key=_with_slashes)


def _with_slashes(path: object) -> str:
    """For sorting alike on every system: "/" comes before digits and capitals, but Windows' backslash after them."""
    return str(path).replace(os.sep, "/")


def _local_trees(name: str) -> list[Tree]:
    trees: list[Tree] = []
    for is_folder, matches in groupby(_matches(name), os.path.isdir):
        if is_folder:
            trees += [tree for tree in map(_folder_tree, matches) if tree.paths]
        else:
            trees.append(_matched_tree(name, list(matches)))
    if not trees:
        raise FileNotFoundError(errno.ENOENT, "No data files in", name)
    return trees


def _folder_tree(folder: str) -> Tree:
    root = str(Path(folder))
    shown, whole = "" if root == "." else os.path.join(root, ""), os.path.join(Path(root).absolute(), "")  # noqa: PTH118

    def files(paths: Sequence[str]) -> list[File]:
        return [_file(shown + path, whole + path) for path in (path.replace("/", os.sep) for path in paths)]

    return Tree(root, list(_walk(root, "")), files)


def _matched_tree(name: str, matches: list[str]) -> Tree:
    root, pattern, paths = below_fixed_part(_with_slashes(_at_home(name)), list(map(_with_slashes, matches)))
    named = dict(zip(paths, matches, strict=True))
    return Tree(root, paths, lambda paths: [_file(named[path]) for path in paths], pattern)


def _file(name: str, path: str | None = None) -> File:
    try:
        return File.at(name, path)
    except FileNotFoundError:
        raise not_found(name) from None


def _walk(folder: str, above: str) -> Iterator[str]:
    with os.scandir(folder) as found:
        entries = sorted((entry for entry in found if is_listed(entry.name)), key=attrgetter("name"))
    for entry in entries:
        yield from _walk(entry.path, f"{above}{entry.name}/") if entry.is_dir() else [above + entry.name]
