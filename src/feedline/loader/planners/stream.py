"""Tasks for a Stream. Every rank reads the same windows and follows the same plan, and fetches only its own rows."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from feedline.columns.batches import Padding, uneven_names
from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.data.dataset import Dataset
from feedline.data.history import ChangedMixStream
from feedline.data.outline import outermost_mix
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import computed, converts, decodes_at_once, joined
from feedline.data.streams.cursors import USER_ROWS
from feedline.data.streams.meter import Meter
from feedline.data.streams.mixed import MixedStream
from feedline.data.streams.prepared import Preparer
from feedline.errors import DataError, StateError, warn
from feedline.executors.executor import Workers
from feedline.loader.groups import DryBlocks, warn_of_decoding
from feedline.loader.lengths import RowLengths
from feedline.loader.planners.planner import Planner, Submit, Tasks
from feedline.loader.sizing import MOST_BATCHES, TaskSizer
from feedline.loader.state import Position
from feedline.loader.tally import Above, Tallier, after_window
from feedline.loader.task import PlannedTask, Task, warn_of_unpadded
from feedline.plan import schedule as schedules
from feedline.plan.batching import Batching, Shard, Tail
from feedline.plan.permutation import Purpose, derive, permutation
from feedline.plan.schedule import Schedule


@dataclass(frozen=True, eq=False)
class ShuffleWindow:
    """Rows that take the positions from `start` on, in `order`. `bookmark` is all that is needed to read them again."""

    rows: Dataset
    order: Array
    cuts: Array | None  # under a budget or in groups, the positions at which its batches begin and end
    bookmark: dict[str, Any]

    @property
    def start(self) -> int:
        return int(self.bookmark["start"])

    @property
    def stop(self) -> int:
        return self.start + len(self.order)


LARGE_WINDOW_BYTES = 1 << 30


@dataclass
class WindowSize:
    """Adds up what the sources expect their reads to take, and warns once, before the read that makes it large."""

    shuffle_buffer: int
    bytes: float = 0
    warned: bool = False

    def add(self, size: float, filtered: bool) -> None:
        peak = self.bytes + size
        self.bytes += 0 if filtered else size
        if peak > LARGE_WINDOW_BYTES and not self.warned:
            self.warned = True
            smaller = max(1, int(self.shuffle_buffer * LARGE_WINDOW_BYTES / 4 / peak))
            warn(
                f"these rows are large: with shuffle_buffer={self.shuffle_buffer:,}, a window of them will take about "
                f"{peak / 2**30:,.1f} GiB or more, and two windows are held at once. Give a smaller one, such as "
                f"shuffle_buffer={smaller}, or use fl.read, which shuffles all rows without holding them."
            )


@dataclass(frozen=True)
class WindowReader:
    stream: Stream
    batching: Batching
    shuffle_buffer: int
    row_lengths: RowLengths | None

    def read(self, run: Run, bookmark: dict[str, Any] | None, world: int) -> Generator[ShuffleWindow, None, None]:
        """The windows from `bookmark`, or from the start of the run's epoch, to its end; with `steps`, without end."""
        bookmark = {"epoch": run.epoch, "number": 0, "start": 0, "cursor": None} | (bookmark or {})
        bookmark.pop("mix", None)  # it tells of one position, and not of the window
        mix = outermost_mix(self.stream)
        tallier = Tallier(mix, self.above, bookmark) if isinstance(mix, MixedStream) else None
        run = replace(run, meter=None if tallier is None else tallier.meter)
        size, dry = WindowSize(self.shuffle_buffer), DryBlocks(self.batching)
        run = replace(run, watcher=size.add) if self._buffered else replace(run, any_count=True)
        while True:
            run = replace(run, epoch=bookmark["epoch"])
            any_rows = bookmark["number"] > 0
            with closing(self.stream._open(run, bookmark["cursor"])) as cursor:
                while (rows := self._next_rows(cursor, bookmark["number"], run.batch_rows * world, size)) is not None:
                    window = self._arranged(rows, run, bookmark)
                    dry.add(window.order)
                    any_rows = any_rows or len(window.order) > 0
                    if tallier is not None:
                        order, marked = tallier.tallied(window.rows, window.order, bookmark)
                        window = replace(window, order=order, bookmark=marked)
                    yield window
                    bookmark = {
                        **bookmark,
                        **after_window(window.bookmark),
                        "number": bookmark["number"] + 1,
                        "start": window.stop,
                        "cursor": cursor.state(),
                    }
            if self.batching.steps is None:
                return
            if not any_rows and dry.count:
                raise dry.error()
            if not any_rows:
                raise DataError(f"the stream has no rows, so it cannot fill steps={self.batching.steps}.")
            bookmark = {"epoch": bookmark["epoch"] + 1, "number": 0, "start": bookmark["start"], "cursor": None}
            bookmark |= {} if tallier is None else {"given": tallier.meter.given}

    @property
    def above(self) -> Above:
        return Above.of(self.stream, self.batching.shuffle, self.row_lengths is not None)

    @property
    def _buffered(self) -> bool:
        return self.batching.shuffle or self.row_lengths is not None

    def _next_rows(self, cursor: Cursor, number: int, step_rows: int, size: WindowSize) -> Dataset | None:
        if not self._buffered:
            return cursor.read(self.stream._stride(cursor, number, step_rows))  # any count gives the same order
        size.bytes = 0
        # Windows of twice the buffer mix as well as a sliding buffer, and leave no rows to be saved in a state.
        wanted = 2 * self.shuffle_buffer
        chunks: list[Dataset] = []
        count = 0
        # After a filter, asking only for the last few rows would take many reads.
        while count < wanted and (chunk := cursor.read(max(wanted - count, wanted // 8))) is not None:
            chunks += [chunk] if len(chunk) else []
            count += len(chunk)
        return joined(chunks) if count else None

    def _arranged(self, rows: Dataset, run: Run, bookmark: dict[str, Any]) -> ShuffleWindow:
        key = derive(run.seed, run.epoch, Purpose.BLOCK, bookmark["number"])
        if self.row_lengths is not None:
            warn_of_decoding(rows, self.row_lengths.group_by)
        if self.row_lengths is not None and rows._only(self.row_lengths.columns, whole=True) is rows:
            # Measuring them takes all the work, so keep its result. Skipped rows then take no place in the order.
            rows = computed([rows], run)
        order = permutation(len(rows), key) if self.batching.shuffle else np.arange(len(rows))
        if self.row_lengths is None:
            return ShuffleWindow(rows, order, None, bookmark)
        order, cuts = self.row_lengths.measure(rows, Workers(0)).arrange(order, bookmark["start"], key)
        return ShuffleWindow(rows, order, None if cuts is None else bookmark["start"] + cuts, bookmark)


PREPARING_RANKS = 2  # with more, most of a window's rows are other ranks', and not worth transforming


@dataclass(frozen=True)
class StreamPlanner(Planner):
    windows: WindowReader
    threads: bool
    skip: bool
    padding: Padding
    remote: bool = False  # the tasks run in other processes

    @property
    def source(self) -> Stream:
        return self.windows.stream

    def steps(self, shard: Shard) -> int | None:
        return self.windows.batching.steps

    def start(self, epoch: int, shard: Shard) -> Position:
        # With `steps`, a later pass is reached by reading and discarding the batches of the earlier ones.
        earlier = epoch * (self.windows.batching.steps or 0) * shard.world
        return Position(epoch, block={"after_batches": earlier} if earlier else None)

    def order(self) -> dict[str, Any]:
        row_lengths = self.windows.row_lengths
        return {
            **({} if row_lengths is None else row_lengths.settings()),
            "shuffle_buffer": self.windows.shuffle_buffer if self.windows._buffered else None,
        }

    def task_at(self, start: Position, step: int, shard: Shard) -> Task:
        return task_at(partial(replace(self, threads=False).tasks, start, shard), start.step, step, self.steps(shard))

    def tasks(
        self,
        position: Position,
        shard: Shard,
        sizer: TaskSizer,
        workers: Workers | None = None,
        submit: Submit | None = None,
    ) -> Tasks:
        """To the end of the pass, or with `steps` beyond it."""
        batching = self.windows.batching
        backlog = _Backlog(self.windows, shard, sizer, position)
        run = self._run(position, backlog.skipped.append)
        prepare = Preparer() if shard.world <= PREPARING_RANKS and not self.remote else None
        with closing(self.windows.read(run, backlog.bookmark, shard.world)) as windows:
            while True:
                started = perf_counter()
                try:
                    window = next(windows, None)
                except Exception:
                    yield from backlog.plan(backlog.schedule("drop"))  # the whole batches before an error come first
                    raise
                backlog.seconds += perf_counter() - started
                if window is None:
                    break
                if not backlog.stop and len(window.order):
                    warn_of_unpadded(window.rows, self.padding)
                backlog.add(window if prepare is None else replace(window, rows=prepare(window.rows)))
                # The last whole step waits, with the rows after it: if the stream ends there, they are the tail.
                yield from backlog.plan(backlog.schedule("drop"), hold=1)
        # Other weights may end a mix where the state's next window would have begun.
        changed = isinstance(outermost_mix(self.windows.stream), ChangedMixStream)
        if backlog.stop < backlog.row and not (changed and backlog.row == (position.block or {}).get("start")):
            raise StateError(
                f"the state is at row {backlog.row}, but the stream ends after {backlog.stop}. It has changed."
            )
        yield from backlog.plan(backlog.schedule(batching.tail), last=True)
        return backlog.skipped

    @contextmanager
    def opened(self, position: Position, meter: Meter | None = None) -> Iterator[tuple[Cursor, Meter]]:
        """A cursor at the start of the position's window, and what follows its mix. Opening a mix reads nothing."""
        block, run = position.block or {}, self._run(position, lambda error: None)
        meter = meter or Meter(block.get("given", []))
        run = replace(run, epoch=block.get("epoch", run.epoch), threads=False, meter=meter)
        with closing(self.windows.stream._open(run, block.get("cursor"))) as cursor:
            yield cursor, meter

    def _run(self, position: Position, skip: Callable[[DataError], None]) -> Run:
        how = self.windows.batching
        epoch = position.epoch if how.steps is None else 0
        run = Run(how.seed, epoch, how.shuffle, self.threads, skip if self.skip else None, how.batch_size or USER_ROWS)
        return replace(run, uneven=uneven_names(self.padding))


def task_at(
    tasks_of: Callable[[TaskSizer], Generator[PlannedTask, None, Any]], done: int, step: int, steps: int | None
) -> Task:
    """Reads a stream from the step `done` up to `step`, and computes only the rows that the order depends on."""
    if steps is not None and step >= steps:
        raise IndexError(f"there is no step {step} in an epoch of {steps}")
    with closing(tasks_of(TaskSizer(0, 1, batches=MOST_BATCHES))) as tasks:
        for planned in tasks:
            if step < done + len(planned.ends):
                return planned.task.part(step - done, step - done + 1)
            done += len(planned.ends)
    raise IndexError(f"there is no step {step} in an epoch of {done}")


class _Backlog:
    """The windows that hold the rows from `row` on, which are in no task yet."""

    def __init__(self, windows: WindowReader, shard: Shard, sizer: TaskSizer, position: Position) -> None:
        self._size = windows.batching.fixed_size
        self._key = windows.batching.key(position.epoch)
        self._shard = shard
        self._sizer = sizer
        self._windows: list[ShuffleWindow] = []
        self._unwanted: int = (position.block or {}).get("after_batches", 0)
        self.bookmark = None if self._unwanted else position.block
        self.row = position.row
        self.stop = 0
        self.skipped: list[DataError] = []
        self.seconds = 0.0

    def add(self, window: ShuffleWindow) -> None:
        self._windows = [held for held in (*self._windows, window) if held.stop > max(self.row, held.start)]
        self.stop = window.stop
        if self._unwanted:
            passed = self._schedule(1, "drop")
            count = min(self._unwanted, passed.steps)
            self.row = int(passed.edge(np.array([count]))[0])
            self._unwanted -= count

    def schedule(self, tail: Tail) -> Schedule:
        return self._schedule(self._shard.world, tail)

    def _schedule(self, world: int, tail: Tail) -> Schedule:
        if self._size is not None:
            return schedules.fixed(self.row, max(self.row, self.stop), self._size, world, tail)
        cuts = [window.cuts[1:] for window in self._windows if window.cuts is not None]
        return schedules.listed(self.row, np.concatenate([np.zeros(0, np.int64), *cuts]), world, tail)

    def plan(self, schedule: Schedule, hold: int = 0, last: bool = False) -> Generator[PlannedTask, None, None]:
        steps = schedule.steps - hold
        starts = [window.start for window in self._windows]
        bookmarks = [window.bookmark for window in self._windows]

        def bookmark(row: int) -> dict[str, Any]:
            return bookmarks[bisect_right(starts, row) - 1]

        first = 0
        while first < steps:
            count = min(self._sizer.batches, steps - first)
            share = schedule.share(self._shard, first, count)
            # A task stays within a window where it can, since fetching from two costs an extra copy.
            edge = self._windows[bisect_right(starts, share.positions[0]) - 1].stop
            inside = int(np.searchsorted(share.ends, edge, side="right"))
            raw = inside < count and decodes_at_once(self._windows[-1].rows)
            if raw and decodes_at_once((task := self._task(share)).dataset):
                pass  # records are cheap to copy, and that spares a task
            elif inside == 1 < count:
                # The step that waited for the next window goes with the one that runs into it, if it keeps its types.
                share = schedule.share(self._shard, first, 2)
                if converts((task := self._task(share)).dataset):
                    task = self._task(share := schedule.share(self._shard, first, 1))
            else:
                share = schedule.share(self._shard, first, max(inside, 1)) if inside < count else share
                task = self._task(share)
            first += len(share.ends)
            self.row = int(share.ends[-1])
            skipped, seconds, self.seconds = self.skipped.copy(), self.seconds, 0.0
            self.skipped.clear()
            yield PlannedTask(task, share.ends, bookmark, last and first == steps, skipped, seconds)

    def _task(self, share: schedules.RankSteps) -> Task:
        positions = share.positions
        windows = [window for window in self._windows if window.start <= positions[-1] and window.stop > positions[0]]
        parts = np.split(positions, np.searchsorted(positions, [window.stop for window in windows[:-1]]))
        firsts = offsets_of([len(window.rows) for window in windows])[:-1]  # an order may leave some rows out
        indices = [
            window.order[part - window.start] + first
            for window, part, first in zip(windows, parts, firsts, strict=True)
        ]
        rows = joined([window.rows for window in windows])
        return Task(rows, Request(np.concatenate(indices)), share.sizes, share.real, positions, self._key)
