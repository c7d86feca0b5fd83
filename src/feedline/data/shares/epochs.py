"""A rank's run of one whole epoch, as `plan/runs.py` deals it."""

from collections.abc import Callable, Iterator
from functools import partial

from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.shares.cursor import Reading, ShareCursor, Taken, Window, picked
from feedline.data.shares.records import OpenPieces, PieceRecords, Records
from feedline.errors import DataError
from feedline.plan.runs import Portion

# Gets a window's rows, its key, and how many of the run's rows come before it.
Arrange = Callable[[Window, int, int], Window]


class EpochCursor(ShareCursor):
    """It has no state of its own, since the loader's count of rows says where every rank is."""

    state = None

    def __init__(
        self, records: Records, reading: Reading, epoch: int, portions: Iterator[Portion], arrange: Arrange
    ) -> None:
        self._records, self._reading, self._epoch = records, reading, epoch
        self._portions, self._arrange = portions, arrange
        self._pieces = OpenPieces(records, reading)
        self._window: Window | None = None  # with only the rows that it has yet to give
        self._begun: tuple[Portion, Callable[[], list[list[PieceRecords]]]] | None = None

    def read(self, count: int) -> Taken | None:
        while self._window is None or not len(self._window.order):
            self._window = None
            if (begun := self._begun or self._begin()) is None:
                return None
            portion, results = begun
            parts = [part for lane in results() for part in lane]
            self._begun = self._begin() if self._reading.pool.size else None
            if parts:
                run, number = portion.run, portion.window
                window = Window(*self._records.chunk(parts, self._epoch))
                rows, order, _ = self._arrange(window, run.key(number), run.start(number))
                self._window = Window(rows, order[portion.start : portion.stop])
        rows, order, _ = self._window
        self._window = Window(rows, order[count:])
        return Taken(min(count, len(order)), lambda start, stop: picked(rows, order[start:stop]), lambda given: None)

    def any_row(self) -> Dataset:
        """For a rank that has none left, to repeat in a batch that `fill_last` fills."""
        assert self._records.counts is not None
        pieces = OpenPieces(self._records, self._reading)
        parts, _ = pieces.read(int((self._records.counts > 0).argmax()), 0, 1)
        pieces.close()
        return self._records.chunk(parts, self._epoch)[0]

    def close(self) -> None:
        self._pieces.close()

    def _begin(self) -> tuple[Portion, Callable[[], list[list[PieceRecords]]]] | None:
        if (portion := next(self._portions, None)) is None:
            return None
        lanes = portion.run.lanes(portion.window)
        self._reading.expect(self._records.row_bytes * sum(int((lane[:, 2] - lane[:, 1]).sum()) for lane in lanes))
        return portion, self._pieces.begin([partial(self._lane, lane) for lane in lanes])

    def _lane(self, slices: Array) -> list[PieceRecords]:
        parts: list[PieceRecords] = []
        for piece, start, stop in slices.tolist():
            found, _ = self._pieces.read(piece, start, stop - start)
            if sum(len(part.records) for part in found) < stop - start:
                raise DataError(
                    "a file has fewer rows than when they were counted. Make the stream and the loader again; if the "
                    "files have a manifest, first write it anew with feedline index."
                )
            parts += found
        return parts
