"""Where the rows of several files came from, and where their index or cache lives."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import offsets_of
from feedline.data.identity import digest
from feedline.formats.format import Format
from feedline.storage.file import File, content_digest
from feedline.storage.publish import cache_folder

# Up to this many bytes of plain data are decoded into memory, and need no cache folder.
SMALL_BYTES = 1 << 28
# Raise it whenever the same file and options would give another index, cache, or type.
CACHE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Origins:
    """The files' rows, one file after another. File `i` has those from `firsts[i]`."""

    files: Sequence[File]
    firsts: Array

    @classmethod
    def of(cls, files: Sequence[File], counts: Sequence[int]) -> "Origins":
        return cls(files, offsets_of(counts))

    def numbers(self, indices: Array | int) -> Array:
        return np.searchsorted(self.firsts, indices, side="right") - 1

    def find(self, index: int) -> tuple[File, int]:
        """A row's file, and its index there."""
        number = int(self.numbers(index))
        return self.files[number], index - int(self.firsts[number])


class TooLarge(Exception):
    """A file that looked small has unpacked to more than SMALL_BYTES."""


@dataclass(frozen=True)
class Fingerprint:
    """`content` goes into saved states, and is the same for a copy of the files. `exact` names their cache."""

    content: str
    exact: str

    @classmethod
    def of(cls, format: Format, files: Sequence[File]) -> "Fingerprint":
        content = digest(type(format).__name__, content_digest(files))
        stamps = [(file.path, file.size, file.modified) for file in files]
        return cls(content, digest(CACHE_VERSION, content, format._options, stamps))

    @property
    def cache(self) -> Path:
        return cache_folder() / self.exact

    def is_cached(self) -> bool:
        return os.path.exists(self.cache)  # noqa: PTH110 (Path.exists raises in a folder that may not be read)
