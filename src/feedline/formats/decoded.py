"""The rows of files that were read whole: which file each came from, and what their index or cache is named."""

import math
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from feedline.columns.block import Block, Columns
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of
from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest, label
from feedline.data.origins import Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.traits import Traits
from feedline.errors import Place, blame
from feedline.formats.format import Format
from feedline.formats.records.parser import Faults
from feedline.storage.file import File, content_digest
from feedline.storage.publish import cache_folder
from feedline.storage.shared import build_shared

T = TypeVar("T")

# Up to this many bytes of plain data are decoded into memory, and need no cache folder.
SMALL_BYTES = 1 << 28
# Of files this large, the processes of one machine share one decoded copy.
SHARED_BYTES = 1 << 22
# Raise it whenever the same file and options would give another index, cache, or type. Those are then built anew,
# beside the earlier ones, which pickles may still point at.
READER_VERSION = 2
_SIGNATURE_VERSION = 1  # it is in the names of users' saved caches, and so never changes


@dataclass(frozen=True, eq=False)
class FileOffsets:
    """The files' rows, one file after another. File `i` has those from `firsts[i]`."""

    files: Sequence[File]
    firsts: Array

    @classmethod
    def of(cls, files: Sequence[File], counts: Sequence[int]) -> "FileOffsets":
        return cls(files, offsets_of(counts))

    def find(self, indices: Array) -> tuple[Array, Array]:
        """The number of each row's file, and its index there."""
        numbers = owners_of(self.firsts, indices)
        return numbers, indices - self.firsts[numbers]

    def origins(self, indices: Array, first_rows: Array | None = None) -> Origins:
        """`first_rows` says where in each file the rows begin, if not at its start."""
        numbers, rows = self.find(indices)
        rows = rows if first_rows is None else rows + first_rows[numbers]
        return Origins.of(lambda number: Place(self.files[number].name, "row", None), numbers, rows)


class TooLarge(Exception):
    """A file that looked small has unpacked to more than SMALL_BYTES, or would decode to far more."""


@dataclass(frozen=True)
class Fingerprint:
    """Two digests of some files and their format."""

    content: str  # the same for a copy of the files; it goes into a loader's state
    exact: str  # also of their paths, times and the format's options; it names a user's saved cache

    @classmethod
    def of(cls, format: Format, files: Sequence[File]) -> "Fingerprint":
        content = digest(label(format), content_digest(files))
        stamps = [(file.path, file.size, file.modified) for file in files]
        return cls(content, digest(_SIGNATURE_VERSION, content, format._options, stamps))

    @property
    def built(self) -> str:
        """The name of what this release builds from the files."""
        return digest(READER_VERSION, self.exact)

    @property
    def cache(self) -> Path:
        return cache_folder() / self.built

    def is_cached(self) -> bool:
        return os.path.exists(self.cache)  # noqa: PTH110 (Path.exists raises in a folder that may not be read)


def in_memory(files: Sequence[File], fingerprint: Fingerprint, decode: Callable[[], T]) -> T | None:
    """What `decode` makes of the files, here or in another process. None if they are too large for memory."""

    def attempt() -> T | None:
        try:
            return decode()
        except TooLarge:
            return None

    size = sum(file.size for file in files)
    if size > SMALL_BYTES:
        return None
    if size < SHARED_BYTES:
        return attempt()
    stamps = [(file.name, file.touched()) for file in files]  # warnings hold the names
    return build_shared((fingerprint.built, stamps), attempt)


@dataclass(frozen=True, eq=False, repr=False)
class Decoded(Dataset):
    """Files that were decoded whole. `_rows` has a dummy row for each bad record, and fetching that raises."""

    _rows: Dataset
    _origins_of: Callable[[Array], Origins]
    _faults: Faults
    _fingerprint: Fingerprint
    _traits: Traits = Traits()  # noqa: RUF009 (it is frozen)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _bad(self) -> Array:
        return np.array(sorted(self._faults))

    def _fetch(self, request: Request) -> Block:
        if self._faults:
            bad = self._bad.take(np.searchsorted(self._bad, request.indices), mode="clip") == request.indices
            if bad.any():
                position = int(bad.argmax())
                index = int(request.indices[position])
                raise blame(self._locate(index).error(*self._faults[index]), position)
        return self._rows._fetch(request)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return None if self._faults else self._rows._stretches(request, length)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        rows = self._rows._only(names)
        return self if rows is self._rows else replace(self, _rows=rows)

    def _origins(self, request: Request) -> Origins:
        return self._origins_of(request.indices)

    def _bytes_at_hand(self) -> float:
        return math.inf if self._faults else self._rows._bytes_at_hand()

    def _identity(self) -> Identity:
        return Identity(self._fingerprint.content)

    def _signature(self) -> str:
        return self._fingerprint.exact
