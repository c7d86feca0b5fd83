"""A dataset whose rows are the files of class folders, read when they are fetched."""

import errno
import io
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.columns.arrow import to_arrow
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, spread
from feedline.data.origins import Origins
from feedline.data.progress import progress
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import DataError, Place, blame, quoted, warn
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.records.text import strings
from feedline.storage.compression import PlainBytes, is_packed
from feedline.storage.file import File
from feedline.storage.publish import use

Wanted = Callable[[str], bool]  # takes a file's path

# A leading "_" does not hide a file here, since cameras give photos names such as _DSC0001.jpg.
_HIDDEN = re.compile(r"\.|__MACOSX$|@eaDir$")
_NO_NAME = re.compile(r"^[A-Za-z]:|[\0\ud800-\udfff]")
_NAMES_AT_ONCE = 1 << 14
_PACKED_STARTS = (b"\x1f\x8b\x08", b"\x28\xb5\x2f")  # gzip's and zstd's
_SAMPLE_BYTES = 4096
_UNREADABLE = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


class Folder(NamedTuple):
    """`name` is as the user gave it, for messages, and `path` is absolute. Both end in a separator."""

    name: str
    path: str


@dataclass(frozen=True, eq=False)
class Listing:
    """Folder `i` has the label `labels[i]`, and the files from `firsts[i]`, whose `names` are relative to it."""

    folders: Sequence[Folder]
    firsts: Array
    labels: Array
    names: pa.Array
    classes: list[str] | None

    def __post_init__(self) -> None:
        for folder in self.folders:  # they may have been downloaded, or unpacked from a zip
            use(folder.path, self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.names)

    def files(self, indices: Array) -> Iterator[tuple[Folder, str]]:
        for index, owner in zip(indices.tolist(), owners_of(self.firsts, indices).tolist(), strict=True):
            yield self.folders[owner], os.fsdecode(self.names[index].as_py())

    def only(self, rows: Array) -> "Listing":
        """These rows, which are in order. The classes keep their numbers."""
        return replace(self, firsts=np.searchsorted(rows, self.firsts), names=self.names.take(to_arrow(rows)))


class Group(NamedTuple):
    """Some files of one class, or of none, by their paths in a folder."""

    label: str | None
    folder: Folder
    files: Iterable[str]

    @classmethod
    def whole(cls, label: str | None, folder: Path, wanted: Wanted) -> "Group":
        above = () if label is None else (os.path.realpath(folder.parent),)
        return cls(label, folder_at(str(folder)), walk(str(folder), wanted, above))


def list_classes(
    groups: Sequence[Group], classes: Sequence[str] | None, more: Collection[str], root: str, what: str
) -> Listing:
    """`more` are classes that are numbered too, though no group may have them. `root` and `what` are for messages."""
    own = {label for label, _, _ in groups if label is not None}
    found = sorted({*own, *more})
    flat = [folder.name for label, folder, _ in groups if label is None]
    if flat and (own or classes is not None):
        raise DataError("expected a folder for each class in it, found none.", path=flat[0])
    if classes is not None and (absent := [name for name in classes if name not in found]):
        problem = f"classes lists {quoted(absent, 200)}, but the class folders are {quoted(found, 200)}."
        if len(absent) == len(classes):
            raise DataError(problem, path=root)
        warn(f"{root}: {problem}")
    order = found if classes is None else list(classes)
    numbers = {name: number for number, name in enumerate([None] if flat else order)}
    groups = [group for group in groups if group[0] in numbers]
    with progress(f"listing {root}", None) as advance:
        names = [_sorted(files, advance) for _, _, files in groups]
    if not any(map(len, names)):
        raise FileNotFoundError(errno.ENOENT, f"No {what} in", root)
    return Listing(
        [folder for _, folder, _ in groups],
        offsets_of([len(part) for part in names]),
        np.array([numbers[label] for label, _, _ in groups], np.int64),
        pa.concat_arrays(names),
        None if flat else order,
    )


def named_listing(runs: Sequence[tuple[str, int]], names: Sequence[str]) -> Listing:
    """The files that a record names, in its order. `runs` has each folder, and how many of the names are in it."""
    folders, firsts = [folder_at(folder) for folder, _ in runs], offsets_of([count for _, count in runs])
    encoded = string_array(list(map(os.fsencode, names)), binary=True)
    return Listing(folders, firsts, np.zeros(len(runs), np.int64), encoded, None)


def name_within(value: object) -> str:
    """A record's name for a file, with "/". Empty if it is none, or leads out of its folder to the user's own files."""
    if not isinstance(value, str) or _NO_NAME.search(value):
        return ""
    name = posixpath.normpath(value.replace("\\", "/"))
    return "" if name.partition("/")[0] in ("", ".", "..") else name


def visible(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not _HIDDEN.match(entry.name))


def walk(folder: str, wanted: Wanted, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files at any depth, as relative paths with "/", so that they sort alike on every system."""
    real = os.path.realpath(folder)
    if real in above:  # a link that leads in a circle
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in walk(entry.path, wanted, (*above, real)))
        elif wanted(entry.path):
            yield entry.name


def folder_at(name: str) -> Folder:
    return Folder(f"{Path(name)}{os.sep}", f"{Path(name).absolute()}{os.sep}")


def _sorted(names: Iterable[str], advance: Callable[[int], None]) -> pa.Array:
    """Converted some at a time, since millions of Python strings would take several times the memory."""
    encoded = map(os.fsencode, names)
    parts = [string_array([], binary=True)]
    while some := list(islice(encoded, _NAMES_AT_ONCE)):
        parts.append(string_array(some, binary=True))
        advance(len(some))
    return pa.concat_arrays(parts).sort()


def string_array(values: Sequence[bytes], binary: bool = False) -> pa.Array:
    offsets = offsets_of([len(value) for value in values])
    return strings(np.frombuffer(b"".join(values), np.uint8), offsets, binary=binary)


class FolderDataset(Dataset):
    """`convert` makes the column `name` from the files' bytes. Without a name, no file is read."""

    def __init__(self, listing: Listing, name: str | None, convert: Callable[[pa.Array], Column], options: str) -> None:
        self._listing, self._name, self._convert, self._options = listing, name, convert, options
        self._traits = Traits(classes={} if listing.classes is None else {"label": listing.classes})

    def __len__(self) -> int:
        return len(self._listing)

    def _fetch(self, request: Request) -> Columns:
        data: dict[Name, Column] = {}
        if self._name is not None:
            with naming(self._name):
                data[self._name] = self._convert(contents_of(self._paths(request.indices)))
        if self._listing.classes is not None:
            data["label"] = self._listing.labels[owners_of(self._listing.firsts, request.indices)]
        return Columns(data, len(request.indices))

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        needed = self._name is None or self._name in names
        return self if needed else FolderDataset(self._listing, None, self._convert, self._options)

    def _origins(self, request: Request) -> Origins:
        paths = [folder.name + name.replace("/", os.sep) for folder, name in self._listing.files(request.indices)]
        return Origins.of(lambda row: Place(paths[row], "row", None), np.arange(len(paths)))

    def _identity(self) -> Identity:
        listing, rows = self._listing, spread(len(self))
        names = [name for _, name in listing.files(rows)]
        return Identity(digest(listing.classes, listing.firsts, listing.labels, names, *map(_head, self._paths(rows))))

    def _signature(self) -> str:
        total = digest(self._identity(), self._options)
        for start in range(0, len(self), 1 << 14):
            paths = self._paths(np.arange(start, min(start + (1 << 14), len(self))))
            total = digest(total, paths, list(map(_stamp_if_any, paths)))
        return total

    def _files_in_use(self) -> list[str]:
        return [] if self._name is None else self._paths(spread(len(self)))

    def _paths(self, indices: Array) -> list[str]:
        return [folder.path + name for folder, name in self._listing.files(indices)]


def contents_of(paths: list[str]) -> pa.Array:
    """Each file is read straight to its place in the column."""
    stamps: list[tuple[int, int]] = []
    with _unreadable(lambda: len(stamps)):
        for path in paths:
            stamps.append(_stamp(path))
    offsets = offsets_of([size for size, _ in stamps])
    data = memory.empty(int(offsets[-1]), np.uint8)
    rest, row = data.data, 0
    unpacked: dict[int, bytes] = {}
    with _unreadable(lambda: row):
        for row, (path, (size, modified)) in enumerate(zip(paths, stamps, strict=True)):
            with io.FileIO(path) as handle:
                done = 0
                while done < size and (count := handle.readinto(rest[done:size])):
                    done += count
                changed = done < size or _stamp(handle.fileno()) != (size, modified)
            if changed:
                raise blame(DataError("the file changed while it was read. Wait until it is written."), row)
            if size > 4 and rest[:3] in _PACKED_STARTS and is_packed(file := File.at(path)):
                unpacked[row] = _unpacked(file, row)
            rest = rest[size:]
    column = strings(data, offsets, binary=True)
    if unpacked:
        return pa.array([unpacked.get(row, stored) for row, stored in enumerate(column.to_pylist())], column.type)
    return column


def _unpacked(file: File, row: int) -> bytes:
    """A file that was stored with a Content-Encoding keeps its name, but holds gzip or zstd."""
    whole = bytearray()
    with PlainBytes(file) as source:
        try:
            while len(whole) <= MAX_RECORD_BYTES and (chunk := source.read(1 << 18)):
                whole += chunk
        except DataError as error:
            raise blame(error, row) from None
    if len(whole) > MAX_RECORD_BYTES:
        problem = f"the file unpacks to more than {MAX_RECORD_BYTES >> 20} MiB. Store it unpacked."
        raise blame(DataError(problem), row)
    return bytes(whole)


@contextmanager
def _unreadable(row: Callable[[], int]) -> Iterator[None]:
    """Turn a missing or forbidden file into a bad record. Other errors, such as a failing disk's, pass through."""
    try:
        yield
    except _UNREADABLE as error:
        problem = f"the file cannot be read ({error.strerror}). Restore it, or remove it and call read again."
        raise blame(DataError(problem), row()) from None


def _head(path: str) -> bytes:
    try:
        with io.FileIO(path) as handle:
            return handle.read(_SAMPLE_BYTES)
    except _UNREADABLE:
        return b""


def _stamp(file: str | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116 (making a Path costs more than the call)
    return status.st_size, status.st_mtime_ns


def _stamp_if_any(path: str) -> tuple[int, int] | None:
    try:
        return _stamp(path)
    except _UNREADABLE:
        return None
