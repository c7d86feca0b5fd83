"""A loader's position, as passes over it begin, end, are abandoned, or are moved."""

import os
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from feedline.loader.prefetch import Prefetcher
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.tally import carried


class EpochTracker:
    """Keeps the position from one pass to the next. `steps` is the length of a pass that runs on across epochs.

    If `keep_open()`, such a pass leaves its Prefetcher running for the next one.
    """

    def __init__(self, start: Position, steps: int | None, keep_open: Callable[[], bool]) -> None:
        self.start = start  # where the current epoch's pass began, or will
        self.earliest = start  # from which the run has come here: its beginning, or the state that was loaded
        self._steps, self._keep_open = steps, keep_open
        self._abandoned: Position | None = None  # where a pass was abandoned
        self._prefetcher: Prefetcher | None = None  # of the running pass, or kept from the last one
        self._advanced: tuple[Position, bool] | None = None  # where the running pass goes on, and if that is its end
        self._kept_by: int | None = None  # the process that has kept it, and in which alone it can go on
        self._token: object | None = None  # identifies the running pass, so that an older iterator can tell it is over
        self._stats, self._began = Stats(), 0.0

    @property
    def running(self) -> bool:
        return self._token is not None

    @property
    def position(self) -> Position:
        if self.running and self._advanced is not None:
            return self._advanced[0]
        return self._prefetcher.position if self.running and self._prefetcher else self._abandoned or self.start

    @property
    def resumption(self) -> Position:
        """The position to save: after a pass's last batch, that is the start of the next pass."""
        return self._after(self.position) if self.complete else self.position

    @property
    def stats(self) -> Stats:
        if self.running:
            self._stats.elapsed = perf_counter() - self._began
        return self._stats

    def latest_up_to(self, epoch: int, step: int) -> Position | None:
        """The latest position that it knows on the way to this step, if it knows any."""
        known = self.position, self.start, self.earliest
        return next((each for each in known if (each.epoch, each.step) <= (epoch, step)), None)

    def run(self, open_prefetcher: Callable[[Position], Prefetcher], sharded: Callable[[], bool]) -> Iterator[Any]:
        """One pass, which begins at its first `next`."""
        token = object()
        try:
            prefetcher, self._token = self._begin(open_prefetcher, sharded()), token
            while True:
                for batch in prefetcher.batches(self._steps, self._stats):
                    yield batch
                    if self._token is not token:
                        raise RuntimeError(
                            "this pass is over: the loader was closed, moved, or began another. A loader has one "
                            "position, so use two loaders for two passes at once. To resume a Stream under Lightning, "
                            "give it steps."
                        )
                    if self._advanced is not None:
                        break
                if self._advanced is None or self.complete:
                    return
                prefetcher = open_prefetcher(self._advanced[0])
                self._prefetcher, self._advanced = prefetcher, None
        finally:
            if self._token is token:
                self._end()
            elif self._token is None and self._kept_by is None:  # Ctrl-C came as the pass began
                self.stop()

    def set_epoch(self, epoch: int, start_of: Callable[[int], Position]) -> None:
        if self.complete and epoch == self.start.epoch + 1:
            self._end()  # a trainer has taken len(loader) batches, and has not run the iterator to its end
        if epoch != self.start.epoch:
            block = carried(self.position) if epoch > self.start.epoch and not self._steps else None
            self.move(start_of(epoch) if block is None else Position(epoch, block=block))
        elif self.running or self._abandoned is not None:
            self.move(self.start)

    def advance(self, position: Position, ends: bool) -> None:
        """Go on at a later position in this pass. `ends` says that it is the end of the epoch's rows."""
        ends = ends or (self._steps is not None and position.step >= self._steps)
        if not self.running:
            self.move(self._after(position) if ends else position)
            return
        self._advanced = position, ends
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()

    def load(self, position: Position) -> None:
        self.move(position)
        self.earliest = position

    def move(self, position: Position) -> None:
        self.stop()
        self.start, self._abandoned = position, None
        self.earliest = min(self.earliest, position, key=lambda each: (each.epoch, each.step))

    def stop(self) -> None:
        if self.running:
            self._end()
        prefetcher, self._prefetcher, self._kept_by = self._prefetcher, None, None
        if prefetcher is not None:
            prefetcher.close()

    @property
    def complete(self) -> bool:
        """Whether a pass is running, and has handed out its last batch."""
        if self.running and self._advanced is not None:
            return self._advanced[1]
        if not self.running or self._prefetcher is None:
            return False
        return self._prefetcher.at_end or (self._steps is not None and self._prefetcher.step >= self._steps)

    def _after(self, position: Position) -> Position:
        """The start of the next pass: with `steps`, at the very next row."""
        if self._steps:
            return position._replace(epoch=position.epoch + 1, step=0)
        return Position(position.epoch + 1, block=carried(position))

    def _begin(self, open_prefetcher: Callable[[Position], Prefetcher], sharded: bool) -> Prefetcher:
        if self.running:
            self._end()
        if (left := self._abandoned) is not None:
            if sharded:
                warnings.warn(
                    f"the pass over epoch {left.epoch} stopped at step {left.step}, so this one is epoch "
                    f"{left.epoch + 1}. If only some ranks did that, as with a peek at a batch, they now read "
                    "different epochs. Call loader.set_epoch(epoch) on every rank before a pass.",
                    stacklevel=3,
                )
            self.start, self._abandoned = self._after(left), None
        if self._kept_by != os.getpid():
            self.stop()
        self._stats, self._began, self._kept_by, self._advanced = Stats(), perf_counter(), None, None
        self._prefetcher = self._prefetcher or open_prefetcher(self.start)
        self._prefetcher.epoch, self._prefetcher.step = self.start.epoch, self.start.step
        return self._prefetcher

    def _end(self) -> None:
        position, complete = self.position, self.complete
        if complete:
            self.start = self._after(position)
        else:
            self._abandoned = position
        self._token = None  # only now, so that Ctrl-C cannot end the pass and lose its position
        self._stats.elapsed = perf_counter() - self._began
        if complete and self._steps and self._keep_open():
            self._kept_by = os.getpid()
        else:
            self.stop()
