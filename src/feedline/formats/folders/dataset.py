"""A dataset whose rows are files, read when they are fetched."""

import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.spans import offsets_of
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, spread
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import DataError, Place, blame
from feedline.formats.folders.listing import Listing
from feedline.formats.records.text import strings

_SAMPLE_BYTES = 4096


class Files(Dataset):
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
                data[self._name] = self._convert(_contents(self._paths(request.indices)))
        if self._listing.classes is not None:
            data["label"] = self._listing.labels[self._listing.owners(request.indices)]
        return Columns(data, len(request.indices))

    def _only(self, names: Collection[Name]) -> Dataset:
        needed = self._name is None or self._name in names
        return self if needed else Files(self._listing, None, self._convert, self._options)

    def _locate(self, index: int) -> Place:
        ((folder, name),) = self._listing.files(np.array([index]))
        return Place(folder.name + name.replace("/", os.sep), "row", None)

    def _identity(self) -> Identity:
        listing, rows = self._listing, spread(len(self))
        names = [name for _, name in listing.files(rows)]
        return Identity(digest(listing.classes, listing.firsts, listing.labels, names, *map(_head, self._paths(rows))))

    def _signature(self) -> str:
        total = digest(self._identity(), self._options)
        for start in range(0, len(self), 1 << 14):
            paths = self._paths(np.arange(start, min(start + (1 << 14), len(self))))
            total = digest(total, paths, list(map(_stamp, paths)))
        return total

    def _files_in_use(self) -> list[str]:
        return [] if self._name is None else self._paths(spread(len(self)))

    def _paths(self, indices: Array) -> list[str]:
        return [folder.path + name for folder, name in self._listing.files(indices)]


def _contents(paths: list[str]) -> pa.Array:
    """Each file is read straight to its place in the column."""
    sizes: list[int] = []
    with _unreadable(sizes.__len__):
        for path in paths:
            sizes.append(os.stat(path).st_size)  # noqa: PTH116 (making a Path costs more than the call)
    offsets = offsets_of(sizes)
    data = memory.empty(int(offsets[-1]), np.uint8)
    rest, row = data.data, 0
    with _unreadable(lambda: row):
        for row, (path, size) in enumerate(zip(paths, sizes, strict=True)):
            with io.FileIO(path) as handle:
                done = 0
                while done < size and (count := handle.readinto(rest[done:size])):
                    done += count
            if done < size:
                raise blame(DataError("the file changed while it was read. Wait until it is written."), row)
            rest = rest[size:]
    return strings(data, offsets, binary=True)


@contextmanager
def _unreadable(row: Callable[[], int]) -> Iterator[None]:
    """Only a fault of the file itself makes a bad record: a failing disk must not be skipped."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        problem = f"the file cannot be read ({error.strerror}). Restore it, or remove it and call read again."
        raise blame(DataError(problem), row()) from None


def _head(path: str) -> bytes:
    try:
        with io.FileIO(path) as handle:
            return handle.read(_SAMPLE_BYTES)
    except (FileNotFoundError, PermissionError):
        return b""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, PermissionError):
        return None
    return status.st_size, status.st_mtime_ns
