"""The TFRecord format and its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from feedline import arguments
from feedline.formats.records.format import RecordFormat
from feedline.formats.records.parser import Parser, Start, Tally
from feedline.formats.tfrecord.features import checked_features
from feedline.formats.tfrecord.parser import ExampleParser
from feedline.storage.file import File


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

    def _start(self, file: File, first: Parser) -> Start:
        return Start(first, 0, 0)
