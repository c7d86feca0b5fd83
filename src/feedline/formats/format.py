"""What `read` and `stream` need of a format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol

from feedline.data.dataset import Dataset
from feedline.data.identity import spelled_fields
from feedline.data.streams.chunks import Chunk
from feedline.data.wanted import Wanted
from feedline.errors import warn
from feedline.storage.compression import compression_of, is_utf8
from feedline.storage.file import File

PACKING = 32  # compressed files are taken to hold at most this many times their size
STRIDE_BYTES = 1 << 21  # a stream is read in chunks of about this size

# A stream's types come from its first rows, up to whichever of these limits is reached first.
SAMPLE_BYTES = 1 << 22
SAMPLE_ROWS = 20_000
SAMPLE_FILES = 64

WIDE = 256  # columns


def for_width(size: int, columns: int) -> int:
    """How much of a table to handle at once: `size`, and in proportion more for a wide one.

    Each block costs some calls for each column. With blocks of one size, ten times the columns would make ten times
    the blocks, and a hundred times the calls.
    """
    return size * max(WIDE, columns) // WIDE


class FileReader(Protocol):
    """One open file of a stream."""

    def read(self, count: int) -> Any:
        """The next rows, from one to `count` of them, in an object with a `len`, and `nbytes` if it holds them.

        None at the end.
        """

    def state(self) -> list[int]:
        """The position in the file. Given this, `Opener.open` continues with the next row."""

    def close(self) -> None: ...


class Opener(ABC):
    """Opens the files of a stream, whose types it has fixed from their first rows."""

    stride: int  # how many rows make about `stride_bytes`
    stride_bytes = STRIDE_BYTES  # more for a wide table
    row_bytes = 0.0  # what a row takes once it is read, judging by the first ones
    most_bytes = 0  # what all the rows can take, judging by the files' sizes
    warnings: Sequence[str] = ()
    quick = False  # the files are local and not compressed, so reading them on other threads would not pay

    def narrowed(self, wanted: Wanted | None, ahead: bool = False) -> "Opener":
        """One that gives the same rows, and may leave the values of the other columns missing.

        With `ahead`, one file is open at a time, and its reader may work ahead on a thread.
        """
        return self

    @abstractmethod
    def open(self, number: int, state: list[int] | None) -> FileReader: ...

    @abstractmethod
    def join(self, pieces: Sequence[tuple[int, Any]], first: int) -> Chunk:
        """One chunk from what readers returned, each with its file's number. `first` rows came before the chunk."""


class Format(ABC):
    """A frozen dataclass of a format's options."""

    _suffixes: ClassVar[tuple[str, ...]]

    @property
    def _encoding(self) -> str:
        return "utf-8"

    @property
    def _options(self) -> str:
        """The options, for the name of a cache. A schema is listed by its fields, since a class's repr hides them."""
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


IF_BAD = "Fetching one raises, unless "  # every warning of bad records has these words
_skipping = ContextVar("skipping", default=False)


@contextmanager
def skipping() -> Iterator[None]:
    """Within it, `report` does not mention bad records: the caller is going to leave them out, and will say so."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def report(messages: Sequence[str]) -> None:
    """Warn of what a survey of some files has found."""
    for message in messages:
        if not (_skipping.get() and IF_BAD in message):
            warn(message)
