"""The order in which a stream takes rows from its files. It depends only on row counts, and never changes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.stream import Run, one_piece
from feedline.errors import HeldError
from feedline.executors.threads import Pool, refuse_fork
from feedline.formats.format import FileReader, Opener

MOST_OPEN = 16
WHOLE_READ_BYTES = 1 << 25


@dataclass(eq=False)
class _Slot:
    """One of the files that are being read. It is opened, at the state `start`, when its first rows are needed."""

    number: int
    start: list[int] | None = None
    reader: FileReader | None = None


@dataclass(eq=False)
class _Taken:
    pieces: list[Any] = field(default_factory=list)
    rows: int = 0
    bytes: int = 0
    held: HeldError = field(default_factory=HeldError)


class Interleave:
    """A cursor over the files in `order`, `width` of them at a time.

    Each `read` takes an equal share from every open file. If the count does not divide, the first few give one row
    more and move to the back. A file that ends is replaced by the next, and the rows it lacked are shared out again.
    """

    def __init__(
        self, opener: Opener, order: Sequence[int], width: int, threads: int, state: Any | None, run: Run
    ) -> None:
        self._opener, self._order, self._run = opener, order, run
        self.stride: int | None = opener.stride
        self._pool = Pool(0 if opener.quick else threads)
        self._held = HeldError()
        self._owner = os.getpid()
        if state is None:
            self._slots = [_Slot(number) for number in order[:width]]
            self._begun, self._rows = len(self._slots), 0
        else:
            self._slots = [_Slot(number, start or None) for number, *start in state["open"]]
            self._begun, self._rows = state["begun"], state["rows"]

    def read(self, count: int) -> Dataset | None:
        self._run.expect(min(count * self._opener.row_bytes, self._opener.most_bytes))
        first = self._rows
        pieces = [piece for share in self._shares(count, count) for piece in share]
        return self._chunk(pieces, first) if pieces else None

    def pieces(self, count: int) -> Iterator[Dataset]:
        """See `pieces_of`. A small read stays whole, so that its files are read on several threads."""
        if count * self._opener.row_bytes > WHOLE_READ_BYTES:
            for share in filter(None, self._shares(count, self._opener.stride)):
                yield self._chunk(share, self._rows - sum(len(piece) for _, piece in share))
        else:
            yield from one_piece(self, count)

    def _chunk(self, pieces: list[tuple[int, Any]], first: int) -> Dataset:
        return self._opener.join(pieces, first).within(self._run.sources)

    def _shares(self, count: int, most: int) -> Iterator[list[tuple[int, Any]]]:
        """The next `count` rows, up to `most` of one file at a time: what its reader gave, with the file's number."""
        refuse_fork(self._owner)  # a fork shares the open files' offsets, so its reads would take the parent's rows
        first, threads = self._rows, self._pool.size and most >= count
        while count and self._slots and not self._held:
            each, extra = divmod(count, len(self._slots))
            asked = [
                (slot, each + (place < extra))
                for place, slot in enumerate(self._slots if each else self._slots[:extra])
            ]
            taken: list[Iterable[_Taken]]
            if len(asked) > 1 and threads:
                jobs = [self._pool.submit(partial(self._take, slot, wanted)) for slot, wanted in asked]
                taken = [[job.result()] for job in jobs]
            else:
                taken = [self._take_in_turn(slot, wanted, most) for slot, wanted in asked]
            self._slots = self._slots[extra:] + self._slots[:extra]
            for (slot, wanted), shares in zip(asked, taken, strict=True):
                for share in shares:
                    count, wanted = count - share.rows, wanted - share.rows
                    self._rows += share.rows
                    self._held = self._held or share.held
                    yield [(slot.number, piece) for piece in share.pieces]
                if self._is_full(share):
                    return
                if wanted and not share.held:
                    self._replace(slot)
        if self._rows == first:
            self._held.raise_if_any()

    def state(self) -> Any:
        places = [[slot.number, *(slot.reader.state() if slot.reader else slot.start or ())] for slot in self._slots]
        return {"rows": self._rows, "begun": self._begun, "open": places}

    def close(self) -> None:
        self._pool.close()
        for slot in self._slots:
            if slot.reader:
                slot.start = slot.reader.state()
                slot.reader.close()
                slot.reader = None

    def _take(self, slot: _Slot, count: int) -> _Taken:
        share = _Taken()
        with share.held:
            slot.reader = slot.reader or self._opener.open(slot.number, slot.start)
            while share.rows < count and not self._is_full(share):
                if (piece := slot.reader.read(count - share.rows)) is None:
                    break
                share.pieces.append(piece)
                share.rows += len(piece)
                share.bytes += getattr(piece, "nbytes", 0)
        return share

    def _is_full(self, share: _Taken) -> bool:
        """The stride comes from the first rows, and later ones may be far larger."""
        return self._run.any_count and share.bytes >= WHOLE_READ_BYTES

    def _take_in_turn(self, slot: _Slot, count: int, most: int) -> Iterator[_Taken]:
        for done in range(0, count, most):
            yield (share := self._take(slot, min(most, count - done)))
            if share.rows < most or self._is_full(share):
                return

    def _replace(self, slot: _Slot) -> None:
        assert slot.reader is not None
        slot.reader.close()
        place = self._slots.index(slot)
        self._slots[place : place + 1] = [_Slot(number) for number in self._order[self._begun : self._begun + 1]]
        self._begun = min(self._begun + 1, len(self._order))
