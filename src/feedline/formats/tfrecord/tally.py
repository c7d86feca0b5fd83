"""Finding the features of a file, their types, and whether their lengths vary."""

import math
from dataclasses import dataclass, field

import numpy as np

from feedline.columns.ragged import ranges
from feedline.errors import DataError, quoted
from feedline.formats.records.parser import ColumnType, Fault, Faults, Records, Tally, Types
from feedline.formats.tfrecord.columns import NAMES, ParsedExamples, parse
from feedline.formats.tfrecord.features import Feature, FixedLenFeature
from feedline.kernels.parse.examples import ABSENT, FLOATS, INTS, LISTED, STEPS, UNKNOWN_KEY

MAX_FEATURES = 10_000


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
        self.declared = bool(features)
        self._rows = 0

    @property
    def width(self) -> int:
        return max(1, len(self._seen))

    def add(self, records: Records) -> tuple[ParsedExamples, Faults]:
        room = 0 if self._features else 1024
        while UNKNOWN_KEY in (parsed := parse(records, list(self._seen), room)).status:
            if not (unknown := parsed.unknown_keys()):
                room *= 2  # the unknown keys of bad records filled the list
            self._seen |= {key: _FeatureCounts() for key in unknown}
            if len(self._seen) > MAX_FEATURES:
                raise DataError(f"there are over {MAX_FEATURES:,} features. Choose some with TFRecord(features=...).")
        faults = parsed.faults()
        for slot, key in enumerate(self._seen):
            if not _is_text(key):
                bad = Fault(f"the name of a feature is not UTF-8: {quoted(key)}.")
                faults |= dict.fromkeys(np.flatnonzero(parsed.kinds[slot]).tolist(), bad)
        parsed.kinds[:, list(faults)] = ABSENT
        self._rows += len(records) - len(faults)
        for slot, seen in enumerate(self._seen.values()):
            kinds, (_, counts, first_steps, steps) = parsed.kinds[slot], parsed.cells[:, slot]
            alike = (kinds == kinds[0]).all()
            for kind in {int(kinds[0])} - {ABSENT} if alike else set(np.unique(kinds).tolist()) - {ABSENT}:
                rows = slice(None) if alike else kinds == kind
                widths = parsed.values[STEPS][ranges(first_steps[rows], steps[rows])] if kind & LISTED else counts[rows]
                seen.records[kind] = seen.records.get(kind, 0) + len(counts[rows])
                seen.filled[kind] = seen.filled.get(kind, 0) + int(np.count_nonzero(counts[rows]))
                seen.widths.setdefault(kind, set()).update(
                    (int(widths.min()), int(widths.max())) if len(widths) else ()
                )
        return parsed, faults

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
