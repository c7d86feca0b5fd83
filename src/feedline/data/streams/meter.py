"""Following a Stream's outermost mix from outside, through the transforms above it.

A *turn* is one row of the mix, numbered on across all laps. A *lap* is one opening of the mix: an epoch, or a round of
`repeat`. A mix with a length has only one, since it goes on across epochs.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from feedline.plan.blend import Blend, Stages


class MixLap(NamedTuple):
    key: list[int]  # the epoch, and the round of each `repeat`; empty if the mix goes on across epochs
    before: list[int]  # the rows that each source gave in earlier laps
    blend: Blend | Stages

    @property
    def first(self) -> int:
        return sum(self.before)

    def given(self, turn: int) -> list[int]:
        """Each source's rows before that turn."""
        return list(map(sum, zip_longest(self.before, self.blend.counts(turn - self.first), fillvalue=0)))


def lap_of(laps: list[MixLap], turn: int) -> MixLap:
    return laps[bisect_right(laps, turn, key=lambda lap: lap.first) - 1]


class Metered(Protocol):
    lap: MixLap
    ended: bool

    @property
    def turn(self) -> int:
        """The next one."""

    def read(self, count: int) -> Any: ...

    def state(self) -> Any: ...


@dataclass
class Meter:
    """Goes down to the mix in the `Run`. Each cursor that the mix opens reports to it.

    With `stand_ins`, the turns of a removed source get any row, which the reader must leave out. With `restart`, a mix
    that is opened at its start goes on from that state instead.
    """

    carried: list[int] = field(default_factory=list)  # each source's rows in the passes before
    stand_ins: bool = False
    restart: Any = None
    laps: list[MixLap] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)  # of the sources that have run out, by their numbers
    cursor: Metered = field(init=False)

    def follow(self, cursor: Metered) -> None:
        self.cursor = cursor
        self.laps.append(cursor.lap)

    @property
    def given(self) -> list[int]:
        """Each source's rows so far."""
        return self.cursor.lap.given(self.cursor.turn) if self.laps else self.carried
