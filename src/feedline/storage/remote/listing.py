"""From a URL to its files."""

import errno
import glob
import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from feedline.errors import DataError, warn
from feedline.storage.braces import expanded
from feedline.storage.file import is_clutter
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.drivers.generic import Info
from feedline.storage.remote.drivers.hub import forget_listings
from feedline.storage.remote.file import Progress, RemoteFile, describe, download_tree
from feedline.storage.remote.remembering import remembered
from feedline.storage.remote.retries import map_concurrently, retried
from feedline.storage.tree import Tree, below_fixed_part, is_listed

_MAX_DEPTH = 64  # links on index pages may lead in a circle
_FEW = 16  # files, which are quicker asked for one by one


class Entry(NamedTuple):
    address: Address
    info: Info

    @property
    def parts(self) -> tuple[str, ...]:
        """The host and the path, as a copy on a disk would have them."""
        host, path = self.address.site.partition("://")[2], self.address.parts
        names = map(unquote, path) if self.address.scheme in ("http", "https") else path
        return tuple(name for name in (host.replace(":", "_"), *names) if name not in ("", "."))

    @property
    def base(self) -> str:
        """Its name. Empty for the folders "", "." and ".." that a bucket may have: they are not hidden ones."""
        if self.address.parts[-2:] == ("", "") or self.address.parts[-1:] in ((".",), ("..",)):
            return ""
        return "".join(self.parts[-1:])


def _matches(address: Address) -> list[Entry]:
    """The files or folders that it names, by the rules for local paths."""
    address.require_driver()
    if paths := expanded("/".join(address.parts)):
        try:
            return _each([replace(address, parts=tuple(path.split("/"))) for path in paths])
        except FileNotFoundError:
            with suppress(OSError):  # the braces may be part of a name
                return _globbed(address)
            raise
    return _globbed(address)


def _each(addresses: list[Address]) -> list[Entry]:
    """What they name. Many in one folder of a store are looked up in its listing, to save a request for each."""
    listed: dict[tuple[str, ...], Entry] = {}
    first = addresses[0]
    for parts, count in Counter(address.parts[:-1] for address in addresses).items():
        folder = replace(first, parts=(*parts, ""))
        if count > _FEW and first.scheme not in ("http", "https") and _first_wildcard(folder) is None:
            with suppress(PermissionError):  # one may have the right to read, but not to list
                listed |= {entry.address.parts: entry for entry in _children([Entry(folder, Info(True))])}
    asked = iter(map_concurrently(_globbed, [address for address in addresses if address.parts not in listed]))
    return [entry for at in addresses for entry in ([listed[at.parts]] if at.parts in listed else next(asked))]


def _globbed(address: Address) -> list[Entry]:
    wild = _first_wildcard(address)
    if wild is None:
        return [Entry(address, describe(address))]
    found = [Entry(replace(address, parts=(*address.parts[:wild], "")), Info(True))]
    patterns = [part for part in address.parts[wild:] if part]
    for place, pattern in enumerate(patterns):
        folders = [entry for entry in found if entry.info.folder]
        if pattern == "**":
            found = folders + _descendants(folders, lambda name: not name.startswith("."))
        else:
            inside = _children(folders)
            found = _matching(inside, pattern)
            # After "**" they are searched anyway.
            nameless = [entry for entry in inside if not entry.base and "**" not in patterns[:place]]
            if missed := _matching(_children(nameless), pattern):
                warn(
                    f"{address.name} leaves out {missed[0].address.name} and all like it, since the key has a folder "
                    'named "" or "." there. To include them, put **/ before that part of the pattern.'
                )
    folders = [entry for entry in found if entry.info.folder]
    found = [entry for entry in found if not entry.info.folder and not is_clutter(entry.base, patterns[-1])] or folders
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No file matches", address.name)
    return sorted(found, key=lambda entry: ("/".join(entry.parts), entry.address.parts))


def _first_wildcard(address: Address) -> int | None:
    return next((place for place, part in enumerate(address.parts) if glob.has_magic(part)), None)


def remote_trees(address: Address) -> list[Tree]:
    trees = []
    for is_folder, matches in groupby(_matches(address), lambda entry: entry.info.folder):
        if is_folder:
            for folder in matches:
                inside = [entry for entry in _descendants([folder], is_listed) if not entry.info.folder]
                root = folder.address.child().name
                trees.append(_tree(root, [entry.address.name[len(root) + 1 :] for entry in inside], inside, None))
        else:
            inside = list(matches)
            root, pattern, paths = below_fixed_part(address.name, [entry.address.name for entry in inside])
            trees.append(_tree(root, paths, inside, pattern))
    if not any(tree.paths for tree in trees):
        raise _no_files(address)
    return [tree for tree in trees if tree.paths]


def _tree(root: str, paths: list[str], entries: list[Entry], pattern: str | None) -> Tree:
    if root.startswith(("http://", "https://")):  # so that they compare with the names in a folder's own records
        paths, pattern = list(map(unquote, paths)), pattern and unquote(pattern)
    named = dict(zip(paths, entries, strict=True))
    return Tree(
        root, paths if pattern else list(named), lambda paths: [*_files(map(named.__getitem__, paths))], pattern
    )


def _no_files(address: Address) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No data files in", address.name)


def _descendants(folders: Sequence[Entry], wanted: Callable[[str], object]) -> list[Entry]:
    """All that is in the folders, at any depth, and has a `wanted` name."""
    found: list[Entry] = []
    for _ in range(_MAX_DEPTH):
        level = [entry for entry in _children(folders) if wanted(entry.base)]
        found += level
        if not (folders := [entry for entry in level if entry.info.folder]):
            return sorted(found, key=lambda entry: (entry.parts, entry.address.parts))
    raise OSError(errno.ELOOP, "Its folders are nested without end", folders[0].address.name)


def _files(entries: Iterable[Entry]) -> list[RemoteFile]:
    def file(entry: Entry) -> RemoteFile:
        # An index page gives only names.
        return RemoteFile.of(entry.address, describe(entry.address) if entry.info == Info() else entry.info)

    entries = list(entries)
    known = all(entry.info.size is not None for entry in entries)  # then threads would only cost time
    return list(map(file, entries)) if known else map_concurrently(file, entries)


def _matching(entries: list[Entry], pattern: str) -> list[Entry]:
    visible = [entry for entry in entries if entry.base and (pattern[0] == "." or entry.base[0] != ".")]
    # Brackets are more often part of a name than a pattern.
    literal = [entry for entry in visible if fnmatchcase(entry.base, pattern.replace("[", "[[]"))]
    return literal or [entry for entry in visible if fnmatchcase(entry.base, pattern)]


def _children(folders: Sequence[Entry]) -> list[Entry]:
    def of(folder: Entry) -> list[Entry]:
        address = folder.address.child("")
        listed = remembered("children", address, lambda: retried(address.name, lambda: driver(address).children()))
        return [Entry(address.child(name) if name else address.child("", ""), info) for name, info in listed]

    return [entry for entries in map_concurrently(of, folders) for entry in entries]


def download_folders(
    address: Address, progress: Progress, sides: Collection[str] = (), sampled: Callable[[str], bool] | None = None
) -> list[str]:
    """Download the folders or files that it names, and give their local paths.

    The files in the folders `sides`, which are relative to each file's own, come too. Of a subfolder for whose relative
    path `sampled` is true, only one file of each suffix does.
    """
    forget_listings()
    named = _matches(address)
    inside = _descendants([entry for entry in named if entry.info.folder], lambda name: not name.startswith("."))
    if sampled and len(named) == 1:
        inside = _thinned(inside, len(named[0].parts), sampled)
    inside += _beside(named + inside, sides)
    folders = {entry.parts for entry in named + inside if entry.info.folder}
    entries: dict[tuple[str, ...], Entry] = {}
    for entry in named + inside:
        if entry.parts not in folders and entries.setdefault(entry.parts, entry).address.parts != entry.address.parts:
            problem = f"on a disk it would be the same file as {entries[entry.parts].address.name}. Rename one of them."
            raise DataError(problem, path=entry.address.name)
    if not entries:
        raise _no_files(address)
    folder = download_tree(dict(zip(entries, _files(entries.values()), strict=True)), progress)
    return [str(path) for entry in named if (path := folder.joinpath(*entry.parts)).exists()]


def _thinned(entries: list[Entry], depth: int, sampled: Callable[[str], bool]) -> list[Entry]:
    kept: dict[object, Entry] = {}
    for place, entry in enumerate(entries):
        folder = "/".join(entry.parts[depth:-1])
        kept.setdefault(
            (folder, entry.base.rpartition(".")[2]) if not entry.info.folder and sampled(folder) else place, entry
        )
    return list(kept.values())


def _beside(entries: list[Entry], sides: Collection[str]) -> list[Entry]:
    """The files in those of the folders that are not among the entries."""
    listed = {posixpath.normpath("/".join(entry.address.parts)) for entry in entries if entry.info.folder}
    own = {"/".join(entry.address.parts[:-1]) for entry in entries if not entry.info.folder}
    paths = {posixpath.normpath(posixpath.join(folder, side)) for folder in own for side in sides} - listed

    def files(path: str) -> list[Entry]:
        folder = Entry(replace(entries[0].address, parts=tuple(path.split("/")) if path != "." else ()), Info(True))
        with suppress(FileNotFoundError):
            return [entry for entry in _children([folder]) if not entry.info.folder]
        return []

    return [
        entry
        for found in map_concurrently(files, sorted(path for path in paths if path[:2] != ".."))
        for entry in found
    ]


def file_names(address: Address) -> tuple[list[str], Iterator[str]]:
    """The names of the files directly in a folder, and a lazy iterator over those of its files at any depth."""
    forget_listings()
    with suppress(FileNotFoundError):
        if _first_wildcard(address) is None and (root := _matches(address)[0]).info.folder:
            top = _children([root])
            return [entry.base for entry in top if not entry.info.folder], _names(top, 8)
    return [], iter(())


def _names(entries: list[Entry], depth: int) -> Iterator[str]:
    for entry in entries:
        if entry.base.startswith("."):
            continue
        if not entry.info.folder:
            yield entry.base
        elif depth:
            yield from _names(_children([entry]), depth - 1)
