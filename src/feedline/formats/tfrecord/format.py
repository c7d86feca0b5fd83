"""The TFRecord format: its options and its parser. What needs kernels is imported on first use, since numba is slow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from feedline import arguments
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import Place
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Faults, Parser, Records, Tally, Types
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.tfrecord.features import Feature, FixedLenFeature, checked_features
from feedline.storage.compression import is_record_header
from feedline.storage.file import File

if TYPE_CHECKING:
    from feedline.formats.tfrecord.columns import FeatureValues, ParsedExamples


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

        return scan_frames(data, final, MAX_RECORD_BYTES, found)  # type: ignore[no-any-return]

    def unfinished(self, rest: bytes) -> str | None:
        from feedline.formats.tfrecord.columns import broken_frame

        return broken_frame(rest, not is_record_header(rest)) if rest else None

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        from feedline.formats.tfrecord.tally import FeatureTally

        assert isinstance(tally, FeatureTally)
        faults: Faults = {}
        done = 0
        while done < len(records):
            some = records[done : None if done or tally.width > 1 else 64]  # a few tell the features
            parsed, found = tally.add(some, partial(lambda first, row: place(first + row), done))
            if tally.declared:
                self._checked(parsed, tally.types(), found)
            faults |= {done + row: fault for row, fault in found.items()}
            done += len(parsed.records)
        return faults

    def decode(self, records: Records, types: Types, dummies: bool = True) -> tuple[dict[str, Column], Faults]:
        from feedline.formats.tfrecord.columns import parse

        declared = next(iter(types.values())).declared
        parsed = parse(records, [name.encode() for name in types], 0 if declared else 64)
        faults = parsed.faults()
        checked = self._checked(parsed, types, faults)
        if faults and not dummies:
            for cells in checked:
                cells.check_text()
            return {}, faults
        return {cells.name: cells.column() for cells in checked}, faults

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
        from feedline.formats.tfrecord.tally import FeatureTally

        return FeatureTally(dict(self.features or {}), whole)

    def _first_parser(self, files: Sequence[File], whole: bool) -> Parser:
        return ExampleParser.of(dict(self.features or {}))
