"""Streams one after another; or side by side, when they are shuffled."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from feedline.data.dataset import Dataset
from feedline.data.identity import Identity, digest
from feedline.data.source import Traits
from feedline.data.stream import Cursor, Run, Stream
from feedline.data.streams.chunks import joined
from feedline.plan.permutation import Purpose, derive


class Chained(Stream):
    def __init__(self, parts: Sequence[Stream]) -> None:
        self._parts = tuple(parts)
        self._traits = Traits.joined([part._traits for part in parts])

    @property
    def _seeks(self) -> bool:
        return all(part._seeks for part in self._parts)

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _Cursor(self._parts, run, state)

    def _identity(self) -> Identity:
        return Identity(digest(*(tuple(part._identity()) for part in self._parts)), ("concat",))

    def _describe(self) -> str:
        return f"concat({', '.join(part._describe() for part in self._parts)})"


class _Cursor:
    """Its state lists the parts that have not ended, in the order of their turns, each with its own state."""

    def __init__(self, parts: Sequence[Stream], run: Run, state: Any | None) -> None:
        self._parts = parts
        self._run = run
        self._waiting: dict[int, Any] = dict.fromkeys(range(len(parts))) if state is None else dict(state)
        self._open: dict[int, Cursor] = {}

    def _cursor(self, part: int) -> Cursor:
        if part not in self._open:
            run = self._run.of_source(part, derive(self._run.seed, Purpose.PART, part))
            self._open[part] = self._parts[part]._open(run, self._waiting[part])
        return self._open[part]

    @property
    def stride(self) -> int | None:
        return self._cursor(next(iter(self._waiting))).stride if self._waiting else None

    def read(self, count: int) -> Dataset | None:
        chunks: list[Dataset] = []
        while self._waiting and not chunks:
            turns = list(self._waiting)[: count if self._run.shuffle else 1]
            for turn, part in enumerate(turns):
                chunk = self._cursor(part).read(count // len(turns) + (turn < count % len(turns)))
                if chunk is None:
                    self._open.pop(part).close()
                    del self._waiting[part]
                    continue
                chunks.append(chunk)
                if self._run.shuffle:
                    self._waiting[part] = self._waiting.pop(part)
        return joined(chunks) if chunks else None

    def state(self) -> Any:
        return [
            [part, self._open[part].state() if part in self._open else held] for part, held in self._waiting.items()
        ]

    def close(self) -> None:
        with ExitStack() as stack:
            for cursor in self._open.values():
                stack.callback(cursor.close)
