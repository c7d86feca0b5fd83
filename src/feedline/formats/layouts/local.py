"""Bringing a source onto a local disk: remote files are downloaded, and a zip of class folders is unpacked."""

import errno
import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from feedline.data.progress import progress
from feedline.errors import DataError
from feedline.formats.folders.format import are_images, may_be_row
from feedline.formats.records import reader
from feedline.formats.splits import is_of_another_split
from feedline.storage.file import File
from feedline.storage.paths import PathSpec, find_trees, inside_zip, items_of
from feedline.storage.remote.address import Address, is_url
from feedline.storage.zip import ZipMember, is_zip_name, members, outermost, unpacked


def local_files(files: list[File]) -> list[File]:
    if not any(is_url(file.path) for file in files):
        return files
    from feedline.storage.remote.file import download

    whole = list(dict.fromkeys(map(outermost, files)))
    copies = dict(zip(whole, download(whole, progress), strict=True))
    return [file.downloaded(copies.__getitem__) if isinstance(file, ZipMember) else copies[file] for file in files]


def local_folders(
    item: str, options: Mapping[str, Any], sides: Collection[str] = (), split: str | None = None
) -> list[str]:
    """What a folder format reads for one path or URL. `sides` are the folders, from a file's own, that it needs too.

    Of the splits other than `split`, just enough is downloaded to tell their classes.
    """
    archives, inside = _archives(item, options)
    if found := [listed for archive in local_files(archives) if (listed := members(archive))]:
        return [_unpacked_folder(listed, inside, bool(sides)) for listed in found]
    if not is_url(item):
        return [item]
    from feedline.storage.remote.listing import download_folders

    return download_folders(
        Address.parse(item, options), progress, sides, partial(is_of_another_split, split=split) if split else None
    )


def _archives(item: str, options: Mapping[str, Any]) -> tuple[list[File], str]:
    """The files that are named as zips, and the path in them."""
    outer, inside = inside_zip(item)
    if not is_zip_name((Address.parse(outer, options).name if is_url(outer) else outer).rstrip("/")):
        return [], ""
    return [file for tree in find_trees(outer, options) if tree.pattern for file in tree.files(tree.paths)], inside


def _below(listed: dict[str, ZipMember], inside: str) -> dict[str, ZipMember]:
    """Those in the folder `inside`, or in the folder above its first wildcard, but for what macOS adds."""
    start = inside.partition("*")[0].rpartition("/")[0] if "*" in inside else inside.strip("/")
    return {
        path: file
        for path, file in listed.items()
        if f"{path}/".startswith(start and f"{start}/") and not path.startswith("__MACOSX/")
    }


def _wrapper(paths: Collection[str], archive: str) -> str:
    """The one folder around all, that zipping a folder makes. A folder of one class's files is none."""
    tops = {path.partition("/")[0] for path in paths if not path.startswith(".")}
    if len(tops) != 1 or (top := tops.pop()) in paths:
        return ""
    return top if top == Path(archive).stem or any(path.count("/") > 1 for path in paths) else ""


def _unpacked_folder(listed: dict[str, ZipMember], inside: str, whole: bool) -> str:
    archive = next(iter(listed.values())).archive
    if not (chosen := _below(listed, inside)):
        raise FileNotFoundError(errno.ENOENT, "No data files in", f"{archive.name}/{inside}")
    chosen = _below(listed, "") if whole else chosen
    largest = max(chosen.values(), key=lambda file: file.size)
    if largest.size > reader.MAX_RECORD_BYTES:
        problem = (
            f"it unpacks to more than {reader.MAX_RECORD_BYTES >> 20} MiB, which is the limit for a record. Unpack the "
            "archive, and read the folder."
        )
        raise DataError(problem, path=largest.name)
    with progress(f"unpacking {archive.name}", sum(file.size for file in chosen.values())) as advance:
        return str(unpacked(list(chosen.values()), advance) / (inside or _wrapper(chosen, archive.name)))


def zips_images(source: PathSpec, others: Collection[str], options: Mapping[str, Any]) -> bool:
    """As `holds_images`, for a zip or a folder in one."""
    if not isinstance(source, str | os.PathLike):
        return False
    archives, inside = _archives(items_of(source)[0], options)
    if not archives or not (chosen := _below(members(archives[0]) or {}, inside)):
        return False
    root = inside.strip("/") or _wrapper(chosen, archives[0].name)
    paths = [path.removeprefix(f"{root}/") for path in chosen]
    rows = (path for path in paths if "/." not in f"/{path}" and may_be_row(path))
    return "*" not in inside and are_images(rows, (path for path in paths if "/" not in path), others, True)
