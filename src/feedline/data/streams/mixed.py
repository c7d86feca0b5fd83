"""Streams that are joined: by `concat`, or by `mix`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from feedline.columns.ragged import grouped
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Mixed
from feedline.data.identity import Identity, digest
from feedline.data.pickling import cached_property
from feedline.data.source import Source
from feedline.data.stream import Cursor, Run, Stream, pieces_of
from feedline.data.streams import cursors
from feedline.data.streams.chunks import Picked, joined
from feedline.data.streams.cursors import FixedReadCursor
from feedline.data.streams.derived import Repeated
from feedline.data.streams.meter import MixLap
from feedline.data.traits import Traits
from feedline.errors import DataError, HeldError, SourceName, StateError, quoted
from feedline.plan.blend import SCALE, Blend, Stages, stages_from
from feedline.plan.permutation import Purpose, derive


class _JoinedStream(Stream):
    def __init__(self, parts: Sequence[Stream]) -> None:
        self._parts = tuple(parts)
        self._traits = Traits.joined([part._traits for part in parts])
        self._measure_depth(ConcatStream if isinstance(self, ConcatStream) else ())

    @property
    def _inputs(self) -> Sequence[Stream]:
        return self._parts

    @property
    def _lazy_random(self) -> int:
        return max(part._lazy_random for part in self._parts)

    @property
    def _seeks(self) -> bool:
        return all(part._seeks for part in self._parts)

    def _identity(self) -> Identity:
        return Identity(digest(*(tuple(part._identity()) for part in self._parts), *self._settings), (self._kind,))

    @property
    def _settings(self) -> tuple[object, ...]:
        return ()

    def _describe(self) -> str:
        return f"{self._kind}({', '.join(part._describe() for part in self._parts)})"


class _JoinedCursor(ABC):
    """Opens each part's cursor when it is first read, at its state in `starts`."""

    def __init__(self, starts: dict[int, Any]) -> None:
        self._starts = starts
        self._open: dict[int, Cursor] = {}

    @abstractmethod
    def _open_part(self, part: int, state: Any | None) -> Cursor: ...

    def _cursor(self, part: int) -> Cursor:
        if part not in self._open:
            self._open[part] = self._open_part(part, self._starts[part])
        return self._open[part]

    def _states(self) -> dict[int, Any]:
        states = dict(self._starts)
        for part, cursor in self._open.items():
            states[part] = cursor.state()
        return states

    def close(self) -> None:
        for cursor in self._open.values():
            cursor.close()


# Shuffled, concat([concat([a, b]), c]) has another order than concat([a, b, c]). So nested concats are made flat only
# beyond this depth, where reading them would exceed Python's limit on recursion.
MOST_NESTED = 490


class ConcatStream(_JoinedStream):
    _kind = "concat"
    _levels = 1  # of concats that hold each other directly; more than MOST_NESTED once they have been made one

    def __init__(self, parts: Sequence[Stream]) -> None:
        self._levels = 1 + max((part._levels for part in parts if isinstance(part, ConcatStream)), default=0)
        flat: list[Stream] = []
        waiting = list(parts)
        while waiting:
            part = waiting.pop()
            if self._levels > MOST_NESTED and isinstance(part, ConcatStream):
                waiting += part._parts
            else:
                flat.append(part)
        super().__init__(flat[::-1])

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _ConcatCursor(self._parts, run, state)


class _ConcatCursor(_JoinedCursor):
    """Its state lists the parts that have not ended, in the order of their turns, each with its own state."""

    def __init__(self, parts: Sequence[Stream], run: Run, state: Any | None) -> None:
        super().__init__(dict.fromkeys(range(len(parts))) if state is None else dict(state))
        self._parts = parts
        self._run = run

    def _open_part(self, part: int, state: Any | None) -> Cursor:
        return self._parts[part]._open(self._run.of_source(part, derive(self._run.seed, Purpose.PART, part)), state)

    @property
    def stride(self) -> int | None:
        return self._cursor(next(iter(self._starts))).stride if self._starts else None

    def read(self, count: int) -> Dataset | None:
        chunks: list[Dataset] = []
        while self._starts and not chunks:
            for part, share in self._turns(count):
                chunk = self._cursor(part).read(share)
                chunks += [] if chunk is None else [chunk]
                self._end_turn(part, chunk)
        return joined(chunks) if chunks else None

    def pieces(self, count: int) -> Iterator[Dataset]:
        found = False
        while self._starts and not found:
            for part, share in self._turns(count):
                chunk = None
                for chunk in pieces_of(self._cursor(part), share):
                    found = True
                    yield chunk
                self._end_turn(part, chunk)

    def _turns(self, count: int) -> list[tuple[int, int]]:
        """The parts that give the next rows, each with its share of them."""
        parts = list(islice(self._starts, count if self._run.shuffle else 1))
        return [(part, count // len(parts) + (turn < count % len(parts))) for turn, part in enumerate(parts)]

    def _end_turn(self, part: int, chunk: Dataset | None) -> None:
        if chunk is None:
            self._open.pop(part).close()
            del self._starts[part]
        elif self._run.shuffle:
            self._starts[part] = self._starts.pop(part)

    def state(self) -> Any:
        return [list(item) for item in self._states().items()]


MOST_STRIDES, MOST_ROWS = 8, 1 << 17  # in one read of a mix, where any count will do
COUNTED_EPOCHS = 1 << 32  # a later epoch is a hash, from `repeat`, and has no epochs before it to follow on from


class MixedStream(_JoinedStream):
    _kind = "mix"
    _names: Sequence[str] | None = None
    _removed: Mapping[int, int | None] = {}  # sources that a run has removed, each with its size if that is known

    def __init__(
        self, parts: Sequence[Stream], blend: Blend | Stages, length: int | None, seed: int, names: Sequence[str] | None
    ) -> None:
        super().__init__(parts)
        self._names = names
        self._blend = blend
        self._length = length
        self._seed = 0 if length is None else seed

    @cached_property
    def _lazy_random(self) -> int:
        return max(part._lazy_random for part, share in zip(self._parts, self._blend.shares, strict=True) if share)

    def _name(self, part: int) -> SourceName:
        return part if self._names is None else self._names[part]

    def _blend_in(self, lap: list[int]) -> Blend | Stages:
        """That of one `MixLap`. It differs from `_blend` only where a run has changed its mix."""
        return self._blend

    @property
    def _eras(self) -> Sequence[Blend | Stages]:
        """The weights that a run has had, up to `_blend`."""
        return [self._blend]

    def _open(self, run: Run, state: Any | None) -> Cursor:
        return _MixCursor(self, run, state or (run.meter and run.meter.restart))

    @property
    def _settings(self) -> tuple[object, ...]:
        return self._blend.weights, self._length, self._seed


class _MixCursor(_JoinedCursor):
    """Its state is the count of rows in this epoch, whether a source has run out, and each source's state.

    Where a loader follows it, and its sources begin again in each lap, the rows that they gave in earlier ones follow.
    """

    def __init__(self, mix: MixedStream, run: Run, state: Any | None) -> None:
        super().__init__(dict.fromkeys(range(len(mix._parts))) | dict(enumerate(state[2] if state else ())))
        self._mix = mix
        self._run = run
        goes_on = mix._length is not None and run.epoch < COUNTED_EPOCHS
        key = [] if goes_on else list(run.rounds or [run.epoch])
        self._blend = mix._blend_in(key)
        self._first = run.epoch * (mix._length or 0) if goes_on else 0
        self._count: int = 0 if state is None else state[0]
        self.ended: bool = state is not None and state[1]
        self._held = HeldError()
        before = run.meter.given if run.meter and not state and not goes_on else (state or [])[3:]
        self.lap = MixLap(key, [*before, *[0] * (len(mix._parts) - len(before))], self._blend)
        if run.meter is not None:
            run.meter.follow(self)

    @property
    def turn(self) -> int:
        return self.lap.first + self._first + self._count

    @cached_property
    def stride(self) -> int | None:
        """The most rows for which no source gives more than its stride, nor all together more than a few strides."""
        if self._mix._filters:  # rows that are read together get common types, which filtered ones need not have
            return None
        rates = []  # the part of its stride that a source gives for each row of the mix
        shares = Stages(tuple(stages_from(self._blend, self._first))).shares
        for part, weight in ((part, share) for part, share in enumerate(shares) if part not in self._mix._removed):
            with suppress(DataError, OSError):  # opening the source raises it again, once the rows before it are out
                if weight and (stride := self._cursor(part).stride) is None:
                    return None
                rates += [weight / SCALE / stride] if weight and stride else []
        return max(1, min(MOST_ROWS, int(1 / max(*rates, sum(rates) / MOST_STRIDES, 1 / MOST_ROWS))))

    def read(self, count: int) -> Dataset | None:
        self._held.raise_if_any()
        if self._mix._length is not None:
            count = min(count, self._mix._length - self._count)
        if self.ended or not count:
            return None
        owners, _ = self._blend.turns(self._first + self._count + np.arange(count))
        chunks: list[Dataset] = []
        rows = np.zeros(count, np.int64)
        total = 0
        for owner, places in grouped(owners):
            places = places[: np.searchsorted(places, count)]
            if owner in self._mix._removed:
                found, held = self._standing_in(owner, len(places)), HeldError()
            else:
                taken, held = self._take(owner, len(places))
                found = sum(map(len, taken))
                rows[places[:found]] = total + np.arange(found)
                total += found
                chunks += taken
            if found < len(places):
                count, self._held, self.ended = int(places[found]), held, not held
                if self.ended and self._run.meter is not None:
                    self._run.meter.sizes[owner] = self._blend.counts(self._count)[owner] + found
        first = self.turn
        self._count += count
        if not count:
            return self.read(0)
        mixed = Picked(joined(chunks) if total else self._any_row(), rows[:count])
        mixed._first_turn = None if self._run.meter is None else first
        # A later random transform's seed depends on this count, and must not depend on which sources gave rows.
        mixed._traits = replace(mixed._traits, random=self._mix._lazy_random)
        return mixed

    def _standing_in(self, owner: int, count: int) -> int:
        """How many of these turns a removed source had rows for. Another source's first row stands in for each."""
        if self._run.meter is None or not self._run.meter.stand_ins:
            raise removed_error(self._mix._name(owner))
        size = self._mix._removed[owner]
        return count if size is None else max(0, min(count, size - self._blend.counts(self._count)[owner]))

    def _any_row(self) -> Dataset:
        """To stand in, in a read that has no turns but those of removed sources."""
        for number, share in enumerate(self._mix._blend.shares):
            if share:
                with closing(self._mix._parts[number]._open(self._run.of_source(number, 0), None)) as cursor:
                    if (chunk := next(filter(len, iter(lambda: cursor.read(1), None)), None)) is not None:
                        return chunk
        raise DataError("no source that remains in the mix has a row.")

    def _take(self, owner: int, count: int) -> tuple[list[Dataset], HeldError]:
        """As many of a source's rows as there are, up to `count`, and the error that comes after them."""
        chunks: list[Dataset] = []
        held, name = HeldError(), quoted(self._mix._name(owner))
        with held:
            while count and (chunk := self._cursor(owner).read(count)) is not None:
                chunks.append(chunk)
                count -= len(chunk)
            if count and self._mix._length is not None:
                raise DataError(f"source {name} of the mix has no rows for its share. Give it a weight of 0.")
            if count and isinstance(self._mix._blend, Stages):
                raise DataError(
                    f"source {name} of the mix has run out, and the next epoch would begin the stages again. Make it "
                    "endless with repeat(), or give the mix a length."
                )
        return chunks, held

    def _open_part(self, part: int, state: Any | None) -> Cursor:
        mix, stream = self._mix, self._mix._parts[part]
        run = self._run.of_source(mix._name(part), derive(self._run.seed, Purpose.MIX, mix._seed, part))
        if mix._length is None:
            return stream._open(run, state)
        run = replace(run, shuffle=True, any_count=False, epoch=0 if run.epoch < COUNTED_EPOCHS else run.epoch)
        state = state or _after(stream, run, self._blend.counts(self._first)[part])
        return FixedReadCursor(Repeated(stream, None)._open(run, FixedReadCursor.inner_state(state)), state)

    def state(self) -> Any:
        return [self._count, self.ended, list(self._states().values()), *(self.lap.before if self.lap.first else ())]


def removed_error(name: SourceName) -> StateError:
    return StateError(
        f"these steps have rows of the source {quoted(name)}, which was removed from the mix later. To go back to "
        "them, build the loader as it was then."
    )


def refuse_stages(source: Source, by: str, advice: str) -> None:
    """For what goes through a source in laps or in another order, and so would lose the stages of a mix in it."""
    for mix in source._walk():
        if isinstance(mix, Mixed | MixedStream) and mix._length is not None and isinstance(mix._blend, Stages):
            raise ValueError(f"{by} cannot keep the stages of a mix with a length in their order. {advice}")


def _after(stream: Stream, run: Run, rows: int) -> Any:
    """The state of the endless walk after the `rows` of earlier epochs. No more than one lap is read to find it."""
    passed = 0
    with closing(Repeated(stream, 1)._open(run, None)) as lap:
        while passed < rows:
            before = lap.state()
            if (chunk := lap.read(cursors.FIXED_READ_ROWS)) is None:
                laps, rest = divmod(rows, passed) if passed else (0, 0)
                return [rest, Repeated.start_of(laps)]
            if passed + len(chunk) >= rows:
                return [rows - passed, before]
            passed += len(chunk)
    return None
