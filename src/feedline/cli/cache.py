"""`feedline cache`."""

import re
from itertools import chain
from pathlib import Path

import click
from rich.filesize import decimal

from feedline.cli.terminal import command, count, say, show_json
from feedline.storage.publish import cache_folder, discard

# FEEDLINE_CACHE may name a folder that holds other things, so only what bears one of our names is touched.
OURS = re.compile(r"(?P<half>\.)?(?P<name>[0-9a-f]{24}(\.(?!lock|partial)\w+)?)(?(half)\.partial)")


@command
@click.option("--clear", is_flag=True, help="Delete them. They are built again when they are needed.")
def cache(clear: bool, as_json: bool) -> None:
    """Show the cache folder and its size, or clear it.

    It holds indexes, converted files and copies of remote ones.
    The environment variable FEEDLINE_CACHE chooses the folder. Downloaded text corpora, in its folder "datasets", are
    neither counted nor deleted.
    """
    folder = cache_folder()
    before = _entries(folder)
    if clear:
        for path in before:
            discard(path)
    left = _entries(folder) if clear else before
    size, freed = sum(left.values()), sum(before.values()) - sum(left.values())
    if as_json:
        show_json({"folder": str(folder), "entries": len(left), "bytes": size, "freed_bytes": freed})
        return
    say(f"{folder}: {count(len(left), 'item')}, {decimal(size)}")
    if clear:
        say(f"Freed {decimal(freed)}." + (" What is left is being built by a running job." if left else ""))


def _entries(folder: Path) -> dict[Path, int]:
    """The bytes of each, half-built ones included."""
    sizes: dict[Path, int] = {}
    for path in chain.from_iterable(folder.glob(pattern) for pattern in ("*", "remote/*")):
        if match := OURS.fullmatch(path.name):
            files = path.rglob("*") if path.is_dir() else [path]
            size = sum(file.stat().st_size for file in files if file.is_file())
            entry = path.with_name(match["name"])
            sizes[entry] = sizes.get(entry, 0) + size
    return sizes
