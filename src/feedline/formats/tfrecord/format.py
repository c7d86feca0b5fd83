"""The TFRecord format: its options, its parser, and finding a file's features."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from feedline import arguments
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import ranges
from feedline.errors import DataError, Place, quoted
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import MOST_CELLS, ColumnType, Fault, Faults, Parser, Records, Start, Tally, Types
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.tfrecord.columns import NAMES, ParsedExamples, parse
from feedline.formats.tfrecord.features import Feature, FixedLenFeature, checked_features
from feedline.kernels.parse.examples import ABSENT, FLOATS, INTS, LISTED, STEPS, STRANGER
from feedline.storage.compression import is_record_header
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline.formats.tfrecord.columns import FeatureValues, ParsedExamples

MOST_FEATURES = 10_000


@dataclass
class _FeatureCounts:
    """By kind: how many records have it, how many with values, and the fewest and most values in a cell or step."""

    records: dict[int, int] = field(default_factory=dict)
    filled: dict[int, int] = field(default_factory=dict)
    widths: dict[int, set[int]] = field(default_factory=dict)

    def kind(self) -> int:
        """The commonest, so that it is the odd record that is bad, even if it comes first."""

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
        while STRANGER in (parsed := parse(records, list(self._seen), room)).status:
            if not (unknown := parsed.unknown_keys()):
                room *= 2  # bad records took it all
            self._seen |= {key: _FeatureCounts() for key in unknown}
            if len(self._seen) > MOST_FEATURES:
                raise DataError(f"there are over {MOST_FEATURES:,} features. Choose some with TFRecord(features=...).")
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
        # One value may be missing, but several leave an empty row.
        if width != 1 and not kind & LISTED and sum(seen.records.values()) < self._rows:
            width = None
        return ColumnType(
            NAMES[kind & ~LISTED if kind & ~LISTED <= INTS else FLOATS], bool(kind & LISTED), False, width
        )


def _is_text(key: bytes) -> bool:
    return key.decode(errors="replace").encode() == key


@dataclass(frozen=True)
class ExampleParser(Parser):
    """`fixed` has the name, shape and default of each declared FixedLenFeature, with bytes in hex."""

    fixed: tuple[tuple[str, tuple[int, ...], tuple[Any, ...] | None], ...] = ()

    unit: ClassVar[str] = "record"
    text: ClassVar[bool] = False

    @classmethod
    def of(cls, features: dict[str, Feature]) -> "ExampleParser":
        def storable(default: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
            return default and tuple(value.hex() if isinstance(value, bytes) else value for value in default)

        fixed = [(name, feature) for name, feature in features.items() if isinstance(feature, FixedLenFeature)]
        return cls(tuple((name, feature.shape, storable(feature.default_value)) for name, feature in fixed))

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Parser":
        return cls(tuple((name, tuple(shape), default and tuple(default)) for name, shape, default in fields[0]))

    def scan(self, data: Array, final: bool, found: Array) -> tuple[int, int, int]:
        from feedline.kernels.parse.framing import scan_frames

        result: tuple[int, int, int] = scan_frames(data, final, MAX_RECORD_BYTES, found)
        return result

    def unfinished(self, rest: bytes) -> str | None:
        from feedline.formats.tfrecord.columns import broken_frame

        return broken_frame(rest, not is_record_header(rest)) if rest else None

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:

        assert isinstance(tally, FeatureTally)
        faults: Faults = {}
        done = 0
        while done < len(records):
            some = records[done : done + max(1, MOST_CELLS // tally.width if done or tally.width > 1 else 64)]
            parsed, found = tally.add(some)
            if tally.declared:
                self._checked(parsed, tally.types(), found)
            faults |= {done + row: fault for row, fault in found.items()}
            done += len(some)
        return faults

    def decode(self, records: Records, types: Types) -> tuple[dict[str, Column], Faults]:
        from feedline.formats.tfrecord.columns import parse

        declared = next(iter(types.values())).declared
        parsed = parse(records, [name.encode() for name in types], 0 if declared else 64)
        faults = parsed.faults()
        return {cells.name: cells.column() for cells in self._checked(parsed, types, faults)}, faults

    def _checked(self, parsed: "ParsedExamples", types: Types, faults: Faults) -> "list[FeatureValues]":
        from feedline.formats.tfrecord.columns import FeatureValues

        fixed = {name: (shape, default) for name, shape, default in self.fixed}
        checked = []
        for slot, (name, type) in enumerate(types.items()):
            shape, default = fixed.get(name, (() if type.width in (None, 1) else (type.width or 0,), None))
            if default and type.kind in ("bytes", "str"):
                default = tuple(map(bytes.fromhex, default))
            checked.append(FeatureValues(name, type, shape, default, parsed, faults))
            checked[-1].check(slot)
        return checked


@dataclass(frozen=True)
class TFRecord(RecordFormat):
    """TensorFlow's records of Examples or SequenceExamples: a column a feature. Both checksums are always verified.

    Args:
        features: The features to read, as `{name: FixedLenFeature or VarLenFeature}`. By default all, with the types
            and lengths that they are found to have.
        compression: "GZIP" or "ZLIB", for `write`. Reading tells the compression by the file's first bytes.

    >>> import feedline as fl
    >>> _ = fl.write({"ids": [[5, 6], [7]], "label": [1, 0]}, "train.tfrecord")
    >>> fl.read("train.tfrecord")
    Dataset(2 rows; ids: int64[*], label: int64)
    >>> fl.read("train.tfrecord", fl.TFRecord({"weight": fl.FixedLenFeature([], "float32", default_value=1)}))[0]
    {'weight': np.float32(1.0)}
    """

    features: Mapping[str, Any] | None = None
    compression: str | None = None

    _suffixes: ClassVar[tuple[str, ...]] = (".tfrecord", ".tfrecords", ".tfrec", ".tf_record", ".record", ".tfr")
    _parser_type: ClassVar[type[Parser]] = ExampleParser
    _spelling = "TFRecord(features, compression)"

    def __post_init__(self) -> None:
        if self.features is not None:
            object.__setattr__(self, "features", checked_features(self.features))
        given = self.compression.upper() if isinstance(self.compression, str) else self.compression
        if given is not None:  # "" is TensorFlow's word for none
            object.__setattr__(self, "compression", arguments.one_of("compression", given, "GZIP", "ZLIB", "") or None)

    def _tally(self, whole: bool) -> Tally:

        return FeatureTally(dict(self.features or {}), whole)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return ExampleParser.of(dict(self.features or {}))

    def _start(self, file: File, first: Parser) -> Start:
        return Start(first, 0, 0)
