"""Where the counts of rows come from: a manifest, the cache folder, footers, or one scan."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from feedline.columns.memory import Array
from feedline.data.identity import digest, label
from feedline.data.progress import progress
from feedline.errors import DataError, printable, warn
from feedline.formats.decoded import READER_VERSION
from feedline.formats.pieces import cutter as cutters
from feedline.formats.pieces import manifest as manifests
from feedline.formats.pieces.cutter import Cutter, Piece, table_of
from feedline.formats.pieces.manifest import Location, Manifest
from feedline.storage.publish import build_once, cache_folder
from feedline.storage.remote.address import is_url
from feedline.storage.remote.retries import THREADS, map_concurrently

MANY_FOOTERS = 1024  # more are worth a manifest


class Counts(NamedTuple):
    """`stale(why)` is the error for a file that is not as it was counted."""

    table: Array
    stale: Callable[[str], DataError]


def scanned(cutter: Cutter) -> Manifest:
    files, lock = cutter.files, Lock()
    if scans := cutter.scans:
        _ = cutter.opener  # made here, so that the threads share one
    threads = THREADS if scans else cutters.FEW_FILES if is_url(files[0].path) else 0
    with progress(f"counting {files[0].name}", int(cutter.sizes.sum())) as advance:

        def count(number: int) -> list[Piece]:
            pieces = cutter.counted(number)
            with lock:
                advance(files[number].size)
            return pieces

        found = map_concurrently(count, range(len(files)), threads=threads if len(files) > 1 else 0)
    return Manifest.of(cutter.format, files, table_of(piece for pieces in found for piece in pieces))


def counts_of(cutter: Cutter, index: Location | None) -> Counts:
    return from_manifest(cutter, index) or _without_manifest(cutter)


def from_manifest(cutter: Cutter, index: Location | None) -> Counts | None:
    """From `index`, or else from the manifest beside the files, if that is theirs."""
    format, files = cutter.format, cutter.files
    if not manifests.can_be_written(format):
        if index is not None:
            raise ValueError(
                "feedline index cannot import this Reader's function, so there is no manifest. Leave index out, or "
                "define the function at the top of a module."
            )
        return None
    if (location := index or manifests.beside(files)) is None:
        return None
    names = manifests.relative_names(files)
    try:
        manifest = manifests.load(location)
        if index is None and (own := manifests.own_location(manifest, files)):
            manifest = manifests.load(location := own)
    except ConnectionError:
        raise
    except OSError as error:  # a store may refuse to say that a file is absent, as for a signed URL
        if index is None:
            return None
        error.add_note(f"index= names it. To write it, run: {manifests.command(format, files, index)}")
        raise

    def stale(why: str) -> DataError:
        problem = f"this manifest is stale: {why}. Write it again with: {manifests.command(format, files, index)}"
        return DataError(problem, path=manifests.shown(location))

    if why := manifest.difference(format, names, cutter.sizes.tolist()):
        raise stale(why)
    return Counts(manifest.table_for(names), stale)


def _without_manifest(cutter: Cutter) -> Counts:
    format, files = cutter.format, cutter.files

    def stale(why: str) -> DataError:
        return DataError(f"{why}. If it has been changed on purpose, run: feedline cache --clear")

    if len(files) <= cutters.FEW_FILES and not cutter.scans:
        return Counts(scanned(cutter).table, stale)

    found: list[Manifest] = []

    def is_valid(path: Path) -> bool:
        with suppress(DataError):
            found.append(manifests.load(str(path)))
        return bool(found)

    def build(path: Path) -> None:
        if manifests.can_be_written(format) and (cutter.scans or len(files) > MANY_FOOTERS):
            warn(
                f'whole epochs with shard_by="files" need the count of rows in {_described(cutter)}, so this machine '
                f"reads {'all of it' if cutter.scans else 'every footer'} once. To spare each machine that, give the "
                f"loader steps, or write a manifest: {manifests.command(format, files)}"
            )
        found.append(scanned(cutter))
        path.write_bytes(found[0].to_bytes())

    stamps = [(file.path, file.size, file.modified, getattr(file, "version", "")) for file in files]
    versions = READER_VERSION, manifests.VERSION
    key = digest(*versions, label(format), format._options, cutter.step, cutter.sample(), stamps)
    build_once(cache_folder() / f"{key}.pieces", build, is_valid)
    return Counts(found[0].table, stale)


def _described(cutter: Cutter) -> str:
    files = cutter.files
    return printable(files[0].name) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
