"""A source as pieces that can be read alone, for `shard_by="files"`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from feedline.columns.memory import Array
from feedline.data.dataset import Dataset


class PieceReader(Protocol):
    """One open piece, for one thread at a time. It never holds the piece whole."""

    def read(self, count: int) -> Any:
        """The next rows, from one to `count` of them and undecoded, in an object with `len` and `nbytes`.

        None at the piece's end, which may come at once. How many rows come may differ after resuming.
        """

    def state(self) -> Any:
        """Small JSON, from which `Pieces.open` continues with the next row."""

    def close(self) -> None: ...


class Pieces(Protocol):
    """Together, the pieces hold each row once. How they are cut depends on the data alone."""

    sizes: Array  # each piece's bytes in its file, as int64
    counts: Array | None  # each piece's rows, as int64, if they were counted
    digest: str  # of the data and the cut, for loader states; the same for a copy of the data
    stride: int  # how many rows are worth reading at once
    row_bytes: float  # about what a row takes once it is read

    def open(self, piece: int, state: Any | None) -> PieceReader:
        """At the piece's start, or at a reader's `state`. Several threads may call it at once."""

    def join(self, parts: Sequence[tuple[int, Any]]) -> Dataset:
        """One lazy chunk from what readers returned, each with its piece's number."""


counted_pieces = ContextVar[bool | None]("counted_pieces", default=None)


@contextmanager
def known_by_pieces(counted: bool) -> Iterator[None]:
    """Within it, the identity of files is the `digest` of their pieces, which asks for no other rank's file."""
    token = counted_pieces.set(counted)
    try:
        yield
    finally:
        counted_pieces.reset(token)
