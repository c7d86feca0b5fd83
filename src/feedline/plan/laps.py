"""Dealing uncounted pieces to ranks, lap after lap. It is defined in integers, and never changes.

Each lap puts the pieces on a line, which is cut into runs of equal bytes. A cut moves to a piece's edge where that is
near. Otherwise two ranks share the piece: each record has a *mark* below `WHOLE`, and each rank takes a range of marks.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of
from feedline.plan.batching import Shard
from feedline.plan.permutation import Purpose, derive
from feedline.plan.runs import LANES, piece_order

WHOLE = 1 << 24
UNSHARED = 8  # a piece is never shared if a run is this many times its size
_GOLDEN = 0x9E3779  # of WHOLE, so that any range of marks takes its records evenly from all parts of a piece


class Span(NamedTuple):
    """The pieces at the places `first` to `stop` of the line.

    Of the first, it has only the marks from `low` to `high`, and only the records from `row` on. A reader gets there
    by `state`.
    """

    first: int
    stop: int
    low: int = 0
    high: int = WHOLE
    row: int = 0
    state: Any = None


class Lane(NamedTuple):
    """Spans that are read one after another. `weight` sets its part in each window, so that lanes end together."""

    weight: int
    spans: Sequence[Span]


_Point = tuple[int, int, int]  # on a list of spans: a span's number, a place on the line, and a mark


class Lap:
    def __init__(self, sizes: Array, number: int, key: int | None) -> None:
        """Without a `key`, the pieces keep their order."""
        self._number, self._key = number, key
        self.pieces = piece_order(len(sizes), key)
        self._offsets = offsets_of(np.maximum(sizes[self.pieces], 1))

    def run(self, shard: Shard) -> list[Span]:
        """A rank's part in the whole lap."""
        return self.dealt([Span(0, len(self.pieces))] if len(self.pieces) else [], shard)

    def dealt(self, spans: Sequence[Span], shard: Shard) -> list[Span]:
        """A rank's part in these spans. It moves on by one each lap, so that no rank always has the lighter run."""
        ends = list(accumulate(map(self._weight, spans), initial=0))
        turn, total = (shard.rank + self._number) % shard.world, ends[-1]
        near = total // (shard.world * UNSHARED * 2)
        start, stop = (self._point(spans, ends, total * edge // shard.world, near) for edge in (turn, turn + 1))
        return _between(spans, start, stop)

    def lanes(self, spans: Sequence[Span]) -> list[Lane]:
        if self._key is None:
            parts = [list(spans)]
        elif sum(span.stop - span.first for span in spans) <= LANES:
            parts = [[_one(span, place)] for span in spans for place in range(span.first, span.stop)]
        else:
            ends = list(accumulate(map(self._weight, spans), initial=0))
            points = [self._point(spans, ends, ends[-1] * edge // LANES, ends[-1]) for edge in range(LANES + 1)]
            parts = [_between(spans, start, stop) for start, stop in pairwise(points)]
        return [Lane(sum(self._bytes(span.first, span.stop) for span in part), part) for part in parts if part]

    def owned(self, span: Span, rows: Array) -> Array:
        """Which of these records of the span's first piece belong to it."""
        shift = 0 if self._key is None else derive(self._key, Purpose.DEAL, span.first) % WHOLE
        marks = (rows * _GOLDEN + shift) % WHOLE
        owned: Array = (marks >= span.low) & (marks < span.high)
        return owned

    def _bytes(self, first: int, stop: int) -> int:
        return int(self._offsets[stop] - self._offsets[first])

    def _weight(self, span: Span) -> int:
        """Its bytes, times WHOLE. How much of a begun piece is left is not known, so it counts in full."""
        own = self._bytes(span.first, span.first + 1) * (span.high - span.low)
        return own + self._bytes(span.first + 1, span.stop) * WHOLE

    def _point(self, spans: Sequence[Span], ends: Sequence[int], at: int, near: int) -> _Point:
        """Where the weight `at` is reached; or the nearer edge of that piece, if that is within the weight `near`."""
        number = bisect_right(ends, at) - 1
        if number == len(spans):
            return number, 0, 0
        span, at = spans[number], at - ends[number]
        place, low, high = span.first, span.low, span.high
        if (beyond := at - self._weight(_one(span, place))) >= 0:
            place = int(np.searchsorted(self._offsets, self._offsets[place + 1] + beyond // WHOLE, side="right")) - 1
            at, low, high = beyond - self._bytes(span.first + 1, place) * WHOLE, 0, WHOLE
        size = self._bytes(place, place + 1)
        weight = size * (high - low)
        if min(at, weight - at) <= near:
            return number, place, low if 2 * at < weight else high
        return number, place, low + at // size


def _one(span: Span, place: int) -> Span:
    """One piece of a span."""
    return span._replace(stop=place + 1) if place == span.first else Span(place, place + 1)


def _between(spans: Sequence[Span], start: _Point, stop: _Point) -> list[Span]:
    found = []
    for number in range(start[0], min(stop[0] + 1, len(spans))):
        span = spans[number]
        first, low = start[1:] if number == start[0] else (span.first, span.low)
        last, high = stop[1:] if number == stop[0] else (span.stop - 1, WHOLE)
        head = _one(span, first)
        parts = [head._replace(low=low, high=min(head.high, high) if first == last else head.high)]
        if first < last:
            parts += [Span(first + 1, last), Span(last, last + 1, 0, high)]
        joined: list[Span] = []
        for part in parts:
            if part.first < part.stop and part.low < part.high:
                if joined and part.high == WHOLE:
                    joined[-1] = joined[-1]._replace(stop=part.stop)
                else:
                    joined.append(part)
        found += joined
    return found
