"""Streams of rows that come from no file: from users' generators, or from a Dataset."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from feedline.columns.block import Rows
from feedline.columns.column import row_bytes
from feedline.columns.memory import Array
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import RowList
from feedline.data.datasets.view import View
from feedline.data.identity import Identity, digest, sketch
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import Chunk
from feedline.data.traits import Traits
from feedline.errors import HeldError, StateError, quoted
from feedline.executors.ahead import Background
from feedline.plan.permutation import Purpose, derive, permutation

UNMEASURED_ROWS = 64  # for a read of more, the first row shows how much memory it will take


class GeneratorStream(Stream):
    _traits = Traits(functions=True)

    def __init__(self, make: Callable[[Any], Iterable[Any]], seeds: Iterable[Any]) -> None:
        if isinstance(seeds, set | frozenset) or not isinstance(seeds, Iterable):
            raise TypeError(f"seeds must be a list, such as range(4), not {quoted(seeds)}")
        self._make = make
        self._seeds = tuple(seeds)
        if not self._seeds:
            raise ValueError("seeds is empty, so there would be no generator to run")

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _GeneratorCursor(self, run, state)

    def _identity(self) -> Identity:
        # Text may be a path, and the same files in another folder are the same data.
        return Identity(digest("generator", [None if isinstance(seed, str) else sketch(seed) for seed in self._seeds]))

    def _describe(self) -> str:
        return f"{len(self._seeds)} generator{'s' if len(self._seeds) > 1 else ''}"


class _GeneratorCursor:
    """Takes one row from each generator in turn. Its state is the count so far, and that of each one still running."""

    stride = None

    def __init__(self, stream: GeneratorStream, run: Run, state: Any | None) -> None:
        self._run = run
        self._total: int = 0 if state is None else state[0]
        turns = [[copy, 0] for copy in range(len(stream._seeds))] if state is None else state[1]
        self._turns: deque[list[int]] = deque(list(turn) for turn in turns)
        self._held = HeldError()
        self._copies: dict[int, Generator[Any, None, None] | Background[Any]] = {}
        for copy, count in self._turns:
            rows = _rows(stream._make, stream._seeds[copy], count)
            # One copy alone needs no thread of its own: the cursor is read in the background already.
            self._copies[copy] = Background(rows, lambda: run.batch_rows) if run.threads and len(turns) > 1 else rows

    def read(self, count: int) -> Dataset | None:
        rows: list[Any] = []
        with self._held:
            while self._turns and len(rows) < count and not self._held:
                turn = self._turns[0]
                before = len(rows)
                alone = len(self._turns) == 1 and (before > 0 or count <= UNMEASURED_ROWS)
                rows.extend(islice(self._copies[turn[0]], count - before if alone else 1))
                if rows and not before and count > UNMEASURED_ROWS:
                    self._run.expect(count * row_bytes(rows[0]))
                turn[1] += len(rows) - before
                if len(rows) == before:
                    self._turns.popleft()
                else:
                    self._turns.rotate(-1)
        if not rows:
            self._held.raise_if_any()
            return None
        first, self._total = self._total, self._total + len(rows)
        chunk = Chunk(RowList(Rows(rows)), first, lambda indices: Origins.numbered(first + indices))
        return chunk.within(self._run.sources)

    def pieces(self, count: int) -> Iterator[Dataset]:
        rows = self._run.batch_rows  # a piece is whole batches, since a user's code gets the rows in those
        most = -(-UNMEASURED_ROWS // rows) * rows
        for done in range(0, count, most):
            if (done and self._held) or (chunk := self.read(min(most, count - done))) is None:
                return
            yield chunk

    def state(self) -> Any:
        return [self._total, [list(turn) for turn in self._turns]]

    def close(self) -> None:
        for rows in self._copies.values():
            if isinstance(rows, Background):
                rows.stop()
        for rows in self._copies.values():
            rows.close()


def _rows(make: Callable[[Any], Iterable[Any]], seed: Any, skipped: int) -> Generator[Any, None, None]:
    count = 0
    rows: Iterator[Any] = iter(())
    try:
        rows = iter(make(seed))
        for row in rows:
            count += 1
            if count > skipped:
                yield row.copy() if type(row) is dict else row  # some generators yield one dict, changed each time
    except Exception as error:
        error.add_note(f"Raised on row {count} of the generator with the seed {quoted(seed)}.")
        raise
    finally:
        if isinstance(rows, Generator):
            rows.close()
    if count < skipped:
        raise StateError(
            f"the state is at row {skipped} of the generator with the seed {quoted(seed)}, which now yields only "
            f"{count}. To resume, a generator must yield the same rows each time it is called."
        )


class DatasetStream(Stream):
    def __init__(self, dataset: Dataset) -> None:
        len(dataset)  # a flat_map then computes its rows here, and not once in each worker
        self._dataset = dataset
        self._traits = dataset._traits
        self._measure_depth()

    @property
    def _seeks(self) -> bool:
        return True

    @property
    def _inputs(self) -> Sequence[Dataset]:
        return (self._dataset,)

    @property
    def _lazy_random(self) -> int:
        return self._dataset._traits.random

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _DatasetCursor(self._dataset, run, state or 0)

    def _identity(self) -> Identity:
        return self._dataset._identity()

    def _describe(self) -> str:
        return f"{len(self._dataset):,} rows"


class _DatasetChunk(View):
    """Rows whose random transforms see the run's seed and epoch, whoever fetches them."""

    def __init__(self, parent: Dataset, rows: Any, run: Run) -> None:
        super().__init__(parent, rows, "select")
        self._seed, self._epoch, self._sources = run.seed, run.epoch, run.sources

    def _asks(self, request: Request) -> tuple[Dataset, Request]:
        return super()._asks(replace(request, seed=self._seed, epochs=self._epoch))

    def _numbers_of(self, indices: Array) -> Array:
        return self._in_parent(indices)


class _DatasetCursor:
    stride = scanning.BLOCK

    def __init__(self, dataset: Dataset, run: Run, position: int) -> None:
        self._dataset = dataset
        self._run = run
        self._position = position

    def read(self, count: int) -> Dataset | None:
        size, run = len(self._dataset), self._run
        rows = np.arange(self._position, min(self._position + count, size))
        self._position += len(rows)
        if run.shuffle:
            rows = permutation(size, derive(run.seed, run.epoch, Purpose.ROWS), rows)
        return _DatasetChunk(self._dataset, rows, run) if len(rows) else None

    def state(self) -> Any:
        return self._position

    def close(self) -> None:
        pass
