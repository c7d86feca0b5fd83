"""Finding the features of a file, their types, and whether their lengths vary."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from feedline.columns.ragged import offsets_of, ranges
from feedline.errors import DataError, Place, quoted
from feedline.formats.records.parser import MOST_CELLS, ColumnType, Fault, Faults, Records, Tally, Types, over_limit
from feedline.formats.tfrecord.columns import NAMES, ParsedExamples, parse
from feedline.formats.tfrecord.features import Feature, FixedLenFeature
from feedline.kernels.parse.examples import ABSENT, FLOATS, INTS, LISTED, STEPS, UNKNOWN_KEY

MAX_FEATURES = 10_000
_NO_WIDTH = 1 << 62


@dataclass
class _FeatureCounts:
    """By kind: how many records have it, how many with values, and the fewest and most values in a cell or step."""

    records: dict[int, int] = field(default_factory=dict)
    filled: dict[int, int] = field(default_factory=dict)
    widths: dict[int, set[int]] = field(default_factory=dict)

    def kind(self) -> int:
        """The commonest kind, so that a record of another kind is the bad one even if it comes first."""

        def rank(kind: int) -> tuple[bool, int, int]:
            return kind & ~LISTED <= INTS, self.filled[kind], self.records[kind]

        return max(self.records, key=rank, default=ABSENT)


class FeatureTally(Tally):
    def __init__(self, features: dict[str, Feature], whole: bool) -> None:
        self._features, self._whole = features, whole
        self._seen = {name.encode(): _FeatureCounts() for name in features}
        self._keys = list(self._seen)
        self._name_bytes = 0
        self._not_text = np.zeros(0, np.int64)  # the places in `_keys` of those that are not UTF-8
        self.declared = bool(features)
        self._rows = 0

    @property
    def width(self) -> int:
        return max(1, len(self._seen))

    def add(self, records: Records, place: Callable[[int], Place]) -> tuple[ParsedExamples, Faults]:
        """Add the first of these records: as many as fit in memory with a cell for every feature."""
        room = 0 if self._features else 1024
        while True:
            records = records[: max(1, MOST_CELLS // self.width)]
            parsed = parse(records, self._keys, room, sparse=not self.declared)
            if UNKNOWN_KEY not in parsed.status:
                break
            for key, row in parsed.unknown_keys().items():
                self._add_key(key)
                if problem := over_limit("features", len(self._keys), MAX_FEATURES, self._name_bytes):
                    raise place(row).error(f"{problem} Choose some with TFRecord(features=...).")
            room = min(4 * room, MOST_CELLS)
        faults = parsed.faults()
        for slot in self._not_text[parsed.kinds[self._not_text].any(axis=1)].tolist():
            bad = Fault(f"the name of a feature is not UTF-8: {quoted(self._keys[slot][:100])}.")
            faults |= dict.fromkeys(np.flatnonzero(parsed.kinds[slot]).tolist(), bad)
        parsed.kinds[:, list(faults)] = ABSENT
        self._rows += len(records) - len(faults)
        self._count(parsed)
        return parsed, faults

    def _add_key(self, key: bytes) -> None:
        if not _is_text(key):
            self._not_text = np.append(self._not_text, len(self._keys))
        self._seen[key] = _FeatureCounts()
        self._keys.append(key)
        self._name_bytes += len(key)

    def _count(self, parsed: ParsedExamples) -> None:
        """Only the features that each record has are looked at, in runs of one feature and one kind."""
        present = np.flatnonzero(parsed.kinds != ABSENT)
        if not len(present):
            return
        cells, kinds, rows = parsed.cells.reshape(4, -1), parsed.kinds.take(present), len(parsed.records)
        low = high = counts = cells[1].take(present)
        if len(listed := np.flatnonzero(kinds >= LISTED)):
            first_steps, steps = cells[2:, present[listed]]
            low, high = counts.copy(), counts.copy()
            low[listed], high[listed] = _NO_WIDTH, -1
            listed, first_steps, steps = listed[steps > 0], first_steps[steps > 0], steps[steps > 0]
            widths, firsts = parsed.values[STEPS][ranges(first_steps, steps)], offsets_of(steps)[:-1]
            low[listed], high[listed] = np.minimum.reduceat(widths, firsts), np.maximum.reduceat(widths, firsts)
        slots = present // rows
        firsts = np.flatnonzero(np.append(True, (slots[1:] != slots[:-1]) | (kinds[1:] != kinds[:-1])))
        runs = (
            kinds[firsts],
            slots[firsts],
            np.append(firsts[1:], len(present)) - firsts,
            np.add.reduceat(counts > 0, firsts, dtype=np.int32),
            np.minimum.reduceat(low, firsts),
            np.maximum.reduceat(high, firsts),
        )
        # Sorted, since the kind that is counted first wins a tie.
        for kind, slot, records, filled, least, most in sorted(zip(*(run.tolist() for run in runs), strict=True)):
            seen = self._seen[self._keys[slot]]
            seen.records[kind] = seen.records.get(kind, 0) + records
            seen.filled[kind] = seen.filled.get(kind, 0) + filled
            seen.widths.setdefault(kind, set()).update((least, most) if most >= 0 else ())

    def types(self) -> Types:
        if self._features:
            return {name: self._declared(name, feature) for name, feature in self._features.items()}
        found = {key.decode(): self._found(seen) for key, seen in sorted(self._seen.items()) if seen.records}
        if not found:
            raise DataError("the records have no features. Are they Examples or SequenceExamples?")
        return found

    def warnings(self) -> list[str]:
        if self._features:
            varying = [name for name, feature in self._features.items() if not isinstance(feature, FixedLenFeature)]
            unseen = [name for name in varying if self._whole and not self._seen[name.encode()].records]
            return [f"no record has the features {quoted(unseen, 200)}. Are they spelt right?"] if unseen else []
        return [
            f"{odd:,} of {self._rows:,} records are bad, since their feature {quoted(key.decode())} is not of the type "
            'that the others have. Fetching one raises, unless the loader has on_error="skip".'
            for key, seen in self._seen.items()
            if self._whole and (odd := sum(count for kind, count in seen.filled.items() if kind != seen.kind()))
        ]

    def _declared(self, name: str, feature: Feature) -> ColumnType:
        width = math.prod(feature.shape) if isinstance(feature, FixedLenFeature) else None
        return ColumnType(feature.dtype, bool(self._seen[name.encode()].kind() & LISTED), True, width)

    def _found(self, seen: _FeatureCounts) -> ColumnType:
        kind = seen.kind()
        alike = [each for each in seen.records if each == kind or not seen.filled[each]]
        widths = set().union(*(seen.widths[each] for each in alike))
        width = widths.pop() if len(widths) == 1 and 0 not in widths else None
        # A single value that is absent is a missing value, but an absent list is empty, so its column is ragged.
        if width != 1 and not kind & LISTED and sum(seen.records.values()) < self._rows:
            width = None
        return ColumnType(
            NAMES[kind & ~LISTED if kind & ~LISTED <= INTS else FLOATS], bool(kind & LISTED), False, width
        )


def _is_text(key: bytes) -> bool:
    return key.decode(errors="replace").encode() == key
