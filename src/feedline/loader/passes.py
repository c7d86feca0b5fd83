"""Where a loader is, as passes over it begin, end, are abandoned, or are moved."""

import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from feedline.loader.prefetch import Prefetcher
from feedline.loader.state import Position
from feedline.loader.stats import Stats


class EpochTracker:
    """`steps` is the length of a pass that runs on across epochs.

    Where `keeps_feed()`, such a pass leaves its feed open for the next.
    """

    def __init__(self, origin: Position, steps: int | None, keeps_feed: Callable[[], bool]) -> None:
        self.origin = origin  # where the current epoch's pass began, or will
        self._steps, self._keeps_feed = steps, keeps_feed
        self._left: Position | None = None  # where a pass was abandoned
        self._feed: Prefetcher | None = None  # of the running pass, or kept from the last one
        self._token: object | None = None  # of the running pass
        self._stats, self._began = Stats(), 0.0

    @property
    def running(self) -> bool:
        return self._token is not None

    @property
    def position(self) -> Position:
        return self._feed.position if self.running and self._feed else self._left or self.origin

    @property
    def resumption(self) -> Position:
        """Where a copy of the loader goes on."""
        return self._after(self.position) if self._whole else self.position

    @property
    def stats(self) -> Stats:
        if self.running:
            self._stats.elapsed = perf_counter() - self._began
        return self._stats

    def run(self, open_feed: Callable[[Position], Prefetcher], sharded: Callable[[], bool]) -> Iterator[Any]:
        """One pass, which begins at its first `next`."""
        feed = self._begin(open_feed, sharded())
        self._token = token = object()
        try:
            for batch in feed.batches(self._steps, self._stats):
                yield batch
                if self._token is not token:
                    raise RuntimeError(
                        "this pass is over: the loader was closed, moved, or began another. A loader has one position, "
                        "so use two loaders for two passes at once. To resume a Stream under Lightning, give it steps."
                    )
        finally:
            if self._token is token:
                self._end()

    def set_epoch(self, epoch: int, start: Callable[[int], Position]) -> None:
        if self._whole and epoch == self.origin.epoch + 1:
            self._end()  # trainers count batches and never ask for the end; with `steps`, go on from the very next row
        if epoch != self.origin.epoch:
            self.move(start(epoch))
        elif self.running or self._left is not None:
            self.move(self.origin)

    def move(self, position: Position) -> None:
        self.stop()
        self.origin, self._left = position, None

    def stop(self) -> None:
        if self.running:
            self._end()
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()

    @property
    def _whole(self) -> bool:
        """Whether a pass is running, and has handed out its last batch."""
        if not self.running or self._feed is None:
            return False
        return self._feed.at_end or (self._steps is not None and self._feed.step >= self._steps)

    def _after(self, position: Position) -> Position:
        """The start of the next pass: with `steps`, at the very next row."""
        return position._replace(epoch=position.epoch + 1, step=0) if self._steps else Position(position.epoch + 1)

    def _begin(self, open_feed: Callable[[Position], Prefetcher], sharded: bool) -> Prefetcher:
        if self.running:
            self._end()
        if self._left is not None:
            if sharded:
                warnings.warn(
                    f"the pass over epoch {self._left.epoch} stopped at step {self._left.step}, so this one is epoch "
                    f"{self._left.epoch + 1}. If only some ranks did that, as with a peek at a batch, they now read "
                    "different epochs. Call loader.set_epoch(epoch) on every rank before a pass.",
                    stacklevel=3,
                )
            self.origin, self._left = self._after(self._left), None
        self._stats, self._began = Stats(), perf_counter()
        self._feed = self._feed or open_feed(self.origin)
        self._feed.epoch, self._feed.step = self.origin.epoch, self.origin.step
        return self._feed

    def _end(self) -> None:
        position, whole = self.position, self._whole
        self._token = None
        self._stats.elapsed = perf_counter() - self._began
        if whole:
            self.origin = self._after(position)
        else:
            self._left = position
        if not (whole and self._steps and self._keeps_feed()):
            self.stop()
