"""The changes that a run has made to its mix, with `load_state_dict(strict=False)`, and the source that has them.

Sources are numbered in the order in which the run first had them, and a removed one keeps its number. So the seeds and
the states of the others stay as they were.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from feedline.data.datasets.concat import Concat, Mixed
from feedline.data.outline import chain_of
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.streams.mixed import MixedStream, removed_error
from feedline.plan.blend import Blend, Stages, stages_from

S = TypeVar("S", bound=Source)


class History(NamedTuple):
    """It is JSON, and goes into states."""

    names: list[str]  # of every source that the run has had
    eras: list[Any]  # each [lap, position, stages]: the weights from there on. See `MixLap.key`
    removed: list[Any]  # each [number, rows that it gave, its size if it had run out]
    random: list[int]  # the first mix's counts of random transforms, on which the seeds of later ones depend
    step: list[int]  # the epoch and the step of the last change
    rest: Any = None  # for a Dataset without a length: [epoch of the change, rows taken in it, rows given until then]

    @property
    def numbers(self) -> dict[str, int]:
        """Of the sources that remain."""
        removed = {number for number, _, _ in self.removed}
        return {name: number for number, name in enumerate(self.names) if number not in removed}

    def blend(self, era: int) -> Blend | Stages:
        return Stages.of((start, Blend.exact(shares)) for start, shares in self.eras[era][2])

    def blend_in(self, lap: list[int]) -> Blend | Stages:
        stages: list[tuple[int, Blend]] = []
        for era, (key, position, _) in enumerate(self.eras):
            if key <= lap:
                stages += stages_from(self.blend(era), position if key == lap else 0)
        return Stages.of(stages)

    def applied_to(self, source: S) -> S:
        """The source, whose mix has the last era's names and weights, with all that came before."""
        *above, mix = chain_of(source)
        assert isinstance(mix, Mixed | MixedStream)
        changed: Any = ChangedMix(mix, self) if isinstance(mix, Mixed) else ChangedMixStream(mix, self)
        more_random = changed._traits.random - mix._traits.random
        for node in reversed(above):
            parent, changed = changed, copy(node)
            changed._parent = parent
            changed._traits = replace(node._traits, random=node._traits.random + more_random)
        return cast(S, changed)

    def parts(self, mix: Any, for_removed: S) -> list[S]:
        own = {self.numbers[name]: part for name, part in zip(mix._names, mix._parts, strict=True)}
        return [own.get(number, for_removed) for number in range(len(self.names))]


class ChangedMixStream(MixedStream):
    def __init__(self, mix: MixedStream, history: History) -> None:
        # A removed source is never opened, so any other can hold its place.
        super().__init__(history.parts(mix, mix._parts[0]), history.blend(-1), mix._length, mix._seed, history.names)
        self._history = history
        self._removed = {number: size for number, _, size in history.removed}
        self._traits = replace(mix._traits, random=history.random[0])

    @property
    def _lazy_random(self) -> int:
        return self._history.random[1]

    @property
    def _eras(self) -> Sequence[Blend | Stages]:
        return [self._history.blend(era) for era in range(len(self._history.eras))]

    def _blend_in(self, lap: list[int]) -> Blend | Stages:
        return self._history.blend_in(lap)


class ChangedMix(Mixed):
    """Without a length, what the last change left of its epoch is that epoch's rows from `_first` on."""

    def __init__(self, mix: Mixed, history: History) -> None:
        sources = Concat.checked(history.parts(mix, mix._parts[0][:0]), history.names)
        blend = history.blend(-1) if mix._length is None else history.blend_in([])
        super().__init__(sources, blend, mix._length, mix._seed or 0)
        self._history = history
        if history.rest is not None:
            left = np.diff(sources._offsets) - history.rest[1]
            self._first = len(self) - blend.stages[0][1].end(np.maximum(left, 0).tolist())

    def _taken(self, epoch: int, row: int) -> Sequence[int]:
        rest = self._history.rest
        if rest is None or epoch != rest[0] or row < self._first:
            return super()._taken(epoch, row)
        return list(np.add(rest[1], self._blend.counts(row - self._first)).tolist())

    def _given(self, epoch: int, row: int) -> Sequence[int]:
        if (rest := self._history.rest) is None or (epoch, row) < (rest[0], self._first):
            return super()._given(epoch, row)
        changed_in, taken, given = rest
        if epoch > changed_in:
            given = np.add(given, self._blend.counts(len(self) - self._first))
            return list((given + super()._given(epoch - changed_in - 1, row)).tolist())
        return list((np.subtract(given, taken) + self._taken(epoch, row)).tolist())

    def _translated(self, request: Request) -> Request:
        if (rest := self._history.rest) is None:
            for number, _, _ in self._history.removed:
                if (self._turns(request)[0] == number).any():
                    raise removed_error(self._history.names[number])
            return super()._translated(request)
        left = (request.epochs == rest[0]) & (request.indices >= self._first)
        owners, turns = self._blend.turns(request.indices - left * self._first)
        return request.at(self._sources._offsets[owners] + turns + left * np.array(rest[1])[owners])
