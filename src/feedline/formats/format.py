"""What `read` and `stream` need of a format."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from feedline.data.dataset import Dataset
from feedline.data.identity import spelled_fields
from feedline.storage.compression import compression_of, is_utf8
from feedline.storage.file import File

STRIDE_BYTES = 1 << 21

# A stream's types come from about this much, at most.
SAMPLE_BYTES = 1 << 22
SAMPLE_ROWS = 20_000
SAMPLE_FILES = 64


class FileReader(Protocol):
    """One open file of a stream."""

    def read(self, count: int) -> Any:
        """A piece that has a `len` of one to `count` rows, or None at the end."""

    def state(self) -> list[int]:
        """From which `Opener.open` continues with the next row."""

    def close(self) -> None: ...


class Opener(ABC):
    """Opens the files of a stream, whose types it has fixed from their first rows. `stride` rows make a few MB."""

    stride: int
    warnings: Sequence[str] = ()
    quick = False  # reading neither waits nor unpacks, and so costs less than handing it to other threads

    @abstractmethod
    def open(self, number: int, state: list[int] | None) -> FileReader: ...

    @abstractmethod
    def join(self, pieces: Sequence[tuple[int, Any]], first: int) -> Dataset:
        """The rows of these pieces, each with its file's number. `first` rows of the stream came before them."""


class Format(ABC):
    """A frozen dataclass of a format's options."""

    _suffixes: ClassVar[tuple[str, ...]]

    @property
    def _encoding(self) -> str:
        return "utf-8"

    @property
    def _options(self) -> str:
        """Differs whenever the rows might. A schema counts by its checked form, since a class's repr is only a name."""
        first, later = spelled_fields(self)
        options = [*first.values(), *(option for option in later if not option.startswith("schema="))]
        return f"[{', '.join(options)}]"

    def _seeks(self, file: File) -> bool:
        """Whether a stream can continue in this file without reading it again from its start."""
        return is_utf8(self._encoding) and not compression_of(file)

    @abstractmethod
    def _read(self, files: Sequence[File]) -> Dataset: ...

    @abstractmethod
    def _opener(self, files: Sequence[File]) -> Opener: ...


def warn(messages: Sequence[str]) -> None:
    """At the line of the user's code that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("feedline."):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)
