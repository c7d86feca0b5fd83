"""Where a Stream's outermost mix stands at a loader's position, which may lie inside a shuffled window."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import grouped
from feedline.data.dataset import Dataset
from feedline.data.outline import chain_of
from feedline.data.request import Request
from feedline.data.stream import Stream
from feedline.data.streams.derived import Limited, Repeated, Transformed
from feedline.data.streams.meter import Meter, MixLap, lap_of
from feedline.data.streams.mixed import MixedStream
from feedline.data.streams.packed import PackedStream
from feedline.loader.state import Position
from feedline.plan.blend import POSITIONS


class MixPlace(NamedTuple):
    """It is JSON, and goes into states. Only a mix with names can change, so only that has the fields with defaults.

    Before `position` in the `lap`, the mix has to stay as it is, for the open window to come out the same again.
    """

    given: list[int]  # each source's rows that the batches so far account for
    lap: list[int]
    position: int = 0
    read: Any = None  # each source's rows before that position
    served: Any = None  # each source's rows that the window has handed out
    sizes: Any = None  # [number, rows] for each source that ran out in the window
    ahead: Any = None  # the mix's state at that position, if reading up to there may not give it

    @classmethod
    def of(cls, meter: Meter) -> "MixPlace":
        """Right after the rows that have been read."""
        cursor, given = meter.cursor, meter.given
        position = POSITIONS if cursor.ended else cursor.turn - cursor.lap.first
        return cls(given, cursor.lap.key, position, given, [], [])


class Above(NamedTuple):
    """What lies between the mix and the loader's order."""

    one_to_one: bool  # each row of the mix is one row of the order
    in_order: bool  # the rows so far do not depend on the mix's later ones

    @classmethod
    def of(cls, stream: Stream, shuffled: bool, bucketed: bool) -> "Above":
        steps = chain_of(stream)[:-1]
        one_to_one = all(isinstance(step, Transformed | Limited | Repeated) for step in steps)
        best_fit = any(isinstance(step, PackedStream) and not step._how.split for step in steps)
        return cls(one_to_one and not bucketed, not (shuffled or bucketed or best_fit))


@dataclass(frozen=True, eq=False)
class Tally:
    """Of one window. It holds no row, and does its work only when it is asked."""

    laps: list[MixLap]
    first: int  # the turns before it belong to earlier windows
    stop: int
    turns: Array  # counted from `first`, for each row of the order, or each document in it
    places: Array | None  # of those in the order, unless each has one row
    frontier: MixPlace | None  # where the window's reads ended, if all of them have to stay as they are
    named: bool

    def at(self, count: int) -> MixPlace:
        """After so many of its rows. A row that a filter drops is counted once all rows before it are out."""
        turns, places, owners = self._distinct
        out = places < count
        waiting = len(out) if out.all() else int(out.argmin())
        turn = int(turns[waiting]) if waiting < len(out) else self.stop
        lap = lap_of(self.laps, turn)
        read = lap.given(turn)
        given = np.add(read, np.bincount(owners[waiting:][out[waiting:]], minlength=len(read))).tolist()
        if not self.named:
            return MixPlace(given, lap.key)
        place = self.frontier or MixPlace(given, lap.key, turn - lap.first, read, sizes=[])
        return place._replace(given=given, served=np.bincount(owners[out], minlength=len(read)).tolist())

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """Each turn once, rising, with its first place in the order and its source."""
        places = np.arange(len(self.turns)) if self.places is None else self.places
        order = np.lexsort((places, self.turns))
        order = order[self.turns[order] >= 0]
        turns, firsts = np.unique(self.turns[order] + self.first, return_index=True)
        return turns, places[order[firsts]], _owners(self.laps, turns)


def _owners(laps: list[MixLap], turns: Array) -> Array:
    owners = np.empty_like(turns)
    for number, own in grouped(np.searchsorted([lap.first for lap in laps], turns, side="right") - 1):
        owners[own] = laps[number].blend.turns(turns[own] - laps[number].first)[0]
    return owners


class Bookmark(dict[str, Any]):
    """That of a window, with its tally, which no state keeps."""

    tally: Tally


class Tallier:
    """Makes the tallies of one reading's windows."""

    def __init__(self, mix: MixedStream, above: Above, bookmark: dict[str, Any]) -> None:
        self._mix, self._above = mix, above
        self.meter = Meter(bookmark.get("given", []), stand_ins=above.one_to_one)

    def tallied(self, rows: Dataset, order: Array, bookmark: dict[str, Any]) -> tuple[Array, Bookmark]:
        """For the window that was just read. Its order loses the rows that stand in for a removed source's."""
        meter, named = self.meter, self._mix._names is not None
        laps, places = meter.laps.copy(), None
        if self._above.one_to_one:
            stop = meter.cursor.turn
            first = stop - len(rows)
            if self._mix._removed:
                order = order[~np.isin(_owners(laps, first + order), list(self._mix._removed))]
            turns = order
        else:
            first = max(sum(bookmark.get("given", ())), laps[0].first)
            origins = rows._origins(Request(order))
            turns = np.zeros(0, np.int64) if origins.turns is None else origins.turns - first
            places = np.repeat(np.arange(len(order)), origins._counts)
            stop = first + int(turns.max(initial=-1)) + 1
        frontier = None
        if named and not self._above.in_order:
            if self._above.one_to_one:
                frontier = MixPlace.of(meter)._replace(sizes=sorted(map(list, meter.sizes.items())))
            else:
                frontier = MixPlace.of(meter)._replace(ahead=meter.cursor.state())
        meter.sizes.clear()
        del meter.laps[: sum(lap.first <= stop for lap in laps) - 1]
        marked = Bookmark(bookmark)
        marked.tally = Tally(laps, first, stop, turns, places, frontier, named)
        return order, marked


def after_window(bookmark: dict[str, Any]) -> dict[str, Any]:
    """What the next window's bookmark needs to know."""
    if not isinstance(bookmark, Bookmark):
        return {}
    return {"given": lap_of(bookmark.tally.laps, bookmark.tally.stop).given(bookmark.tally.stop)}


def place_of(position: Position) -> MixPlace | None:
    """None if nothing has been read for this position."""
    block = position.block or {}
    if isinstance(block, Bookmark):
        return block.tally.at(position.row - block["start"])
    return MixPlace(*block["mix"]) if "mix" in block else None


def without_tally(position: Position) -> Position:
    """For a pickle."""
    if not isinstance(position.block, Bookmark):
        return position
    return position._replace(block={**position.block, "mix": list(place_of(position) or ())})


def carried(position: Position) -> dict[str, Any] | None:
    """The block with which the next epoch begins. A mix without a length cannot tell what earlier epochs took."""
    if (place := place_of(position)) is not None:
        return {"given": place.given} if place.lap else None
    return position.block if list(position.block or ()) == ["given"] else None
