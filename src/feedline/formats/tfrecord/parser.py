"""The two steps of reading a TFRecord file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import Place
from feedline.formats.records.parser import MOST_CELLS, Faults, Parser, Records, Tally, Types
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.tfrecord.features import Feature, FixedLenFeature
from feedline.storage.compression import is_record_header

if TYPE_CHECKING:
    from feedline.formats.tfrecord.columns import Cells
    from feedline.formats.tfrecord.parsed import Parsed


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
        from feedline.kernels.framing import scan_frames

        result: tuple[int, int, int] = scan_frames(data, final, MAX_RECORD_BYTES, found)
        return result

    def unfinished(self, rest: bytes) -> str | None:
        from feedline.formats.tfrecord.parsed import broken_frame

        return broken_frame(rest, not is_record_header(rest)) if rest else None

    def survey(self, records: Records, tally: Tally, place: Callable[[int], Place]) -> Faults:
        from feedline.formats.tfrecord.tally import FeatureTally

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
        from feedline.formats.tfrecord.parsed import parse

        declared = next(iter(types.values())).declared
        parsed = parse(records, [name.encode() for name in types], 0 if declared else 64)
        faults = parsed.faults()
        return {cells.name: cells.column() for cells in self._checked(parsed, types, faults)}, faults

    def _checked(self, parsed: "Parsed", types: Types, faults: Faults) -> "list[Cells]":
        from feedline.formats.tfrecord.columns import Cells

        fixed = {name: (shape, default) for name, shape, default in self.fixed}
        checked = []
        for slot, (name, type) in enumerate(types.items()):
            shape, default = fixed.get(name, (() if type.width in (None, 1) else (type.width or 0,), None))
            if default and type.kind in ("bytes", "str"):
                default = tuple(map(bytes.fromhex, default))
            checked.append(Cells(name, type, shape, default, parsed, faults))
            checked[-1].check(slot)
        return checked
