"""Remote folders whose every file is a row. They are read from a copy."""

from collections.abc import Iterator
from contextlib import suppress

from feedline.storage.remote import listing
from feedline.storage.remote.address import Address
from feedline.storage.remote.download import Progress, mirror
from feedline.storage.remote.listing import Entry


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
