"""From a URL to its files."""

import errno
import glob
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from feedline.storage.file import is_data_name, is_stray, of_format
from feedline.storage.remote import listing
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import Facts, driver
from feedline.storage.remote.file import Progress, RemoteFile, describe, mirror
from feedline.storage.remote.retries import each, retried

_DEEPEST = 64  # links on index pages may lead in a circle


class Entry(NamedTuple):
    address: Address
    facts: Facts

    @property
    def parts(self) -> tuple[str, ...]:
        """The host and the path, as a copy on a disk would have them."""
        host, *path = self.address.name.split("/")[2:]
        names = map(unquote, path) if self.address.scheme in ("http", "https") else path
        return tuple(filter(None, (host.replace(":", "_"), *names)))

    @property
    def base(self) -> str:
        return "".join(self.parts[-1:])


def matches(address: Address) -> list[Entry]:
    """The files or folders that it names, by the rules for local paths."""
    address.require_driver()
    wild = first_wildcard(address)
    if wild is None:
        return [Entry(address, describe(address))]
    found = [Entry(replace(address, parts=(*address.parts[:wild], "")), Facts(True))]
    patterns = [part for part in address.parts[wild:] if part]
    for pattern in patterns:
        folders = [entry for entry in found if entry.facts.folder]
        if pattern == "**":
            found = folders + below(folders, lambda name: not name.startswith("."))
        else:
            found = [entry for entry in children(folders) if _fits(entry.base, pattern)]
    folders = [entry for entry in found if entry.facts.folder]
    found = [entry for entry in found if not entry.facts.folder and not is_stray(entry.base, patterns[-1])] or folders
    if not found:
        raise FileNotFoundError(errno.ENOENT, "No file matches", address.name)
    return sorted(found, key=lambda entry: "/".join(entry.parts))


def first_wildcard(address: Address) -> int | None:
    return next((place for place, part in enumerate(address.parts) if glob.has_magic(part)), None)


def data_files(address: Address, suffixes: Sequence[str]) -> list[RemoteFile]:
    found = []
    for match in matches(address):
        inside = below([match], is_data_name) if match.facts.folder else [match]
        named = {entry.address.name: entry for entry in inside if not entry.facts.folder}
        found += [named[name] for name in of_format(list(named), suffixes)]
    if not found:
        raise no_files(address)
    return files(found)


def no_files(address: Address) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No data files in", address.name)


def below(folders: Sequence[Entry], wanted: Callable[[str], object]) -> list[Entry]:
    """All that is in the folders, at any depth, and has a `wanted` name."""
    found: list[Entry] = []
    for _ in range(_DEEPEST):
        level = [entry for entry in children(folders) if wanted(entry.base)]
        found += level
        if not (folders := [entry for entry in level if entry.facts.folder]):
            return sorted(found, key=lambda entry: entry.parts)
    raise OSError(errno.ELOOP, "Its folders are nested without end", folders[0].address.name)


def files(entries: Iterable[Entry]) -> list[RemoteFile]:
    def file(entry: Entry) -> RemoteFile:
        # An index page gives only names.
        return RemoteFile.of(entry.address, describe(entry.address) if entry.facts == Facts() else entry.facts)

    return each(file, entries)


def _fits(name: str, pattern: str) -> bool:
    # Brackets are more often part of a folder's name than a pattern.
    return name == pattern or (fnmatchcase(name, pattern) and (pattern[0] == "." or name[:1] != "."))


def children(folders: Sequence[Entry]) -> list[Entry]:
    def of(folder: Entry) -> list[Entry]:
        address = folder.address.child("")
        listed = retried(address.name, lambda: driver(address).children())
        return [Entry(address.child(name), facts) for name, facts in listed.items() if name not in ("", ".", "..")]

    return [entry for entries in each(of, folders) for entry in entries]


def copied(address: Address, progress: Progress) -> list[str]:
    """The local paths of the folders or files that it names."""
    named = listing.matches(address)
    inside = listing.below([entry for entry in named if entry.facts.folder], lambda name: not name.startswith("."))
    entries = [entry for entry in named + inside if not entry.facts.folder]
    if not entries:
        raise listing.no_files(address)
    folder = mirror(dict(zip((entry.parts for entry in entries), listing.files(entries), strict=True)), progress)
    return [str(path) for entry in named if (path := folder.joinpath(*entry.parts)).exists()]


def glance(address: Address) -> tuple[list[str], Iterator[str]]:
    """The names of the files that lie in a folder itself, and, listed as they are needed, of those at any depth."""
    with suppress(FileNotFoundError):
        if listing.first_wildcard(address) is None and (root := listing.matches(address)[0]).facts.folder:
            top = listing.children([root])
            return [entry.base for entry in top if not entry.facts.folder], _names(top, 8)
    return [], iter(())


def _names(entries: list[Entry], depth: int) -> Iterator[str]:
    for entry in entries:
        if entry.base.startswith("."):
            continue
        if not entry.facts.folder:
            yield entry.base
        elif depth:
            yield from _names(listing.children([entry]), depth - 1)
