"""Where rows came from, for many rows at once. It holds no row, so it can outlive the source that gave them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.ragged import offsets_of, owners_of, ranges
from feedline.errors import Place, SourceName

Origin = tuple[SourceName, str | None, int | None]  # as users get it: the source's name, the path and the record

FIRST, SITE, RECORD, OFFSET = range(4)  # the lines of `Origins.runs`
NONE = -1


@dataclass(frozen=True, eq=False)
class Origins:
    """A list of `size` places. A row has one; a packed row has its own, and then one for each of its documents.

    A *site* is a place without its record and offset: usually a file. Each column of `runs` stands for some places that
    follow each other in one site: it has the number of the first, the site's number, and the first's record and offset.
    Row `i` has the places from `bounds[i]` up to `bounds[i + 1]`, or without `bounds` just place `i`.
    Where a loader follows a Stream's mix, `turns` has the turn of each place in it: see `streams/meter.py`.
    """

    sites: Sequence[Place]
    runs: Array
    size: int
    bounds: Array | None = None
    turns: Array | None = None

    @classmethod
    def of(
        cls, site_of: Callable[[int], Place], numbers: Array, records: Array | int = NONE, offsets: Array | int = NONE
    ) -> "Origins":
        """A row for each of `numbers`, whose site is `site_of(number)`."""
        runs = np.empty((4, len(numbers)), np.int64)
        runs[FIRST], runs[RECORD], runs[OFFSET] = np.arange(len(numbers)), records, offsets
        if (numbers == numbers[:1]).all():  # as usual, and much quicker
            used, runs[SITE] = numbers[:1], 0
        else:
            used, runs[SITE] = np.unique(numbers, return_inverse=True)
        return cls([site_of(number) for number in used.tolist()], runs, len(numbers))

    @classmethod
    def numbered(cls, records: Array, unit: str = "row", path: str | None = None) -> "Origins":
        """Rows of one site."""
        return cls.of(lambda _: Place(path, unit, None), np.zeros(len(records), np.int64), records)

    @classmethod
    def joined(cls, parts: Sequence["Origins"]) -> "Origins":
        if len(parts) < 2:
            return parts[0] if parts else cls.numbered(np.zeros(0, np.int64))
        sites: dict[Place, int] = {}
        runs, size = [], 0
        for part in parts:
            numbers = np.array([sites.setdefault(site, len(sites)) for site in part.sites], np.int64)
            runs.append(part.runs.astype(np.int64))
            runs[-1][FIRST] += size
            runs[-1][SITE] = numbers[part.runs[SITE]]
            size += part.size
        packed = any(part.bounds is not None for part in parts)
        bounds = offsets_of(np.concatenate([part._counts for part in parts])) if packed else None
        turns = None
        if any(part.turns is not None for part in parts):
            turns = np.concatenate([np.full(part.size, NONE) if part.turns is None else part.turns for part in parts])
        return cls(list(sites), np.concatenate(runs, axis=1), size, bounds, turns)

    def take(self, rows: Array) -> "Origins":
        if self.bounds is None:
            return self._at(rows)
        counts = self.bounds[rows + 1] - self.bounds[rows]
        return replace(self._at(ranges(self.bounds[rows], counts)), bounds=offsets_of(counts))

    def packed_from(self, documents: "Origins", counts: Array) -> "Origins":
        """These rows, each made of the next `counts[i]` of the documents. Those may be packed rows themselves."""
        was_packed = documents._counts > 1
        lengths = documents._counts - was_packed
        listed = ranges(offsets_of(documents._counts)[:-1] + was_packed, lengths)
        starts = offsets_of(lengths)[offsets_of(counts)]
        order = np.insert(self.size + listed, starts[:-1], np.arange(self.size))
        return replace(Origins.joined([self, documents])._at(order), bounds=starts + np.arange(len(starts)))

    def within(self, sources: Sequence[SourceName]) -> "Origins":
        """See `Place.within`."""
        return replace(self, sites=[site.within(sources) for site in self.sites]) if sources else self

    def in_turns(self, turns: Array) -> "Origins":
        """With a turn for each row."""
        return replace(self, turns=np.repeat(turns, self._counts))

    def compact(self) -> "Origins":
        """With as few runs as possible: the rows of a text file, in their order, need only one."""
        first, site, record, offset = self.runs
        follows = np.zeros(len(first), bool)
        follows[1:] = (np.diff(site) == 0) & (np.diff(record - first) == 0) & (offset[1:] == NONE)
        runs = self.runs[:, ~follows]
        return replace(self, runs=np.ascontiguousarray(runs, np.int32 if runs.max(initial=0) < 2**31 else np.int64))

    def places(self) -> list[list[Place]]:
        """Those of each row."""
        flat = self._at(np.arange(self.size))
        places = [
            flat.sites[site]._replace(record=None if record < 0 else record, offset=None if offset < 0 else offset)
            for _, site, record, offset in flat.runs.T.tolist()
        ]
        bounds = offsets_of(self._counts).tolist()
        return [places[bounds[row] : bounds[row + 1]] for row in range(len(bounds) - 1)]

    def listed(self) -> list[list[Origin]]:
        """For each row, what `Dataset.origin` gives."""
        return [[(place.source, place.path, place.record) for place in row[1:] or row] for row in self.places()]

    @property
    def _counts(self) -> Array:
        return np.ones(self.size, np.int64) if self.bounds is None else np.diff(self.bounds)

    def _at(self, places: Array) -> "Origins":
        """These places, each as a row."""
        firsts = self.runs[FIRST]
        first, site, record, offset = self.runs[:, owners_of(firsts, places.astype(firsts.dtype))]
        found = Origins.of(self.sites.__getitem__, site, np.where(record < 0, NONE, record + (places - first)), offset)
        return found if self.turns is None else replace(found, turns=self.turns[places])
