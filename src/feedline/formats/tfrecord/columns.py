"""From records to columns: verifying their checksums, decoding their values, and finding those that do not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.ragged import BorrowedBytes, Spans, offsets_of, ranges
from feedline.errors import quoted
from feedline.formats.records.parser import ColumnType, Fault, Faults, Records
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.records.text import checked_strings, strings
from feedline.kernels.parse import examples, framing
from feedline.kernels.parse.examples import ABSENT, BYTES, FLOATS, INTS, KINDLESS, LISTED, MIXED, STEPS

_AGAIN = "Fetch or write the file again."


@dataclass(frozen=True, eq=False)
class ParsedExamples:
    """The arrays of `parse_examples`. `values[kind]` has the values of that kind, and `values[STEPS]` the steps."""

    records: Records
    status: Array
    kinds: Array
    cells: Array
    values: Sequence[Array]
    unknown: Array

    def unknown_keys(self) -> dict[bytes, int]:
        """The unknown keys that there was room to list, from records that are otherwise good, with their first rows."""
        found: dict[bytes, int] = {}
        for row, start, end in self.unknown[self.unknown[:, 0] >= 0].tolist():
            found.setdefault(self.records.data[start:end].tobytes(), row)
        return found

    def faults(self) -> Faults:
        return {row: self._fault(row) for row in np.flatnonzero(self.status).tolist()}

    def _fault(self, row: int) -> Fault:
        status = self.status[row]
        if status == examples.UNKNOWN_KEY:
            spans = self.unknown[self.unknown[:, 0] == row]
            names = [self.records.data[start:end].tobytes().decode(errors="replace") for _, start, end in spans[:1]]
            problem = "no earlier record has this feature. Name the features with TFRecord(features=...), or use read."
            return Fault(problem, names[0] if names else None)
        if status == examples.TWICE:
            return Fault("a feature of the context and a feature list have the same name. Rename one of them.")
        if status == examples.MALFORMED:
            found = quoted(self.records.raw(row)[framing.HEADER : -framing.FOOTER][:24], 100)
            return Fault(f"expected an Example or a SequenceExample, found other data, which begins {found}.")
        if status == framing.BAD_DATA:
            return Fault(f"the data does not match its checksum, so it is damaged. {_AGAIN}")
        return Fault(broken_frame(self.records.raw(row), status == framing.BAD_HEADER))


def broken_frame(frame: bytes, bad_header: bool) -> str:
    if bad_header:
        return (
            f"the length does not match its checksum, in {quoted(frame[: framing.HEADER])}. The file is damaged here, "
            f"or is no TFRecord. {_AGAIN}"
        )
    if len(frame) < framing.HEADER:
        return f"the file is cut short, within the record's header. {_AGAIN}"
    length = int.from_bytes(frame[:8], "little")
    if length > MAX_RECORD_BYTES:
        return f"its length is given as {length:,} bytes, over the limit of {MAX_RECORD_BYTES >> 20} MiB. {_AGAIN}"
    found = len(frame) - framing.HEADER
    return f"it is cut short: expected {length + framing.FOOTER:,} bytes after its header, found {found:,}. {_AGAIN}"


class _KeyTable:
    def __init__(self, keys: tuple[bytes, ...]) -> None:
        table = np.full(1 << (4 * len(keys)).bit_length(), -1, np.int64)
        self.arrays = np.frombuffer(b"".join(keys), np.uint8), offsets_of(list(map(len, keys))), table
        examples.fill_table(*self.arrays)
        # Values per row in the last call, to size the next one's arrays. The worst case is 8 times the records' size.
        self.rates = np.full(4, 8.0)


_key_table = lru_cache(16)(_KeyTable)


def parse(records: Records, keys: Sequence[bytes], max_unknown: int, sparse: bool = False) -> ParsedExamples:
    """Parse these keys. Others are ignored if `max_unknown` is 0, and else mark their record, and are listed.

    With `sparse`, the `cells` of absent features are left arbitrary, which takes no time.
    """
    known, rows = _key_table(tuple(keys)), len(records)
    starts, ends = np.ascontiguousarray(records.starts), np.ascontiguousarray(records.ends)
    frames = np.empty(rows, np.uint8)
    framing.verify(records.data, starts, ends, frames)
    starts, ends = starts + framing.HEADER, ends - framing.FOOTER
    cells = memory.empty((4, len(keys), rows), np.int64)
    most = int((records.ends - records.starts).sum()) + 1  # every value takes a byte
    room = np.minimum((1.25 * known.rates * rows).astype(np.int64) + 4096, most)
    while True:
        status, used, unknown = frames.copy(), np.zeros(4, np.int64), np.full((max_unknown, 3), -1, np.int64)
        kinds = np.zeros((len(keys), rows), np.uint8)
        if not sparse:
            cells[:2] = 0
        steps, spans = memory.empty(int(room[0]), np.int64), memory.empty((int(room[1]), 2), np.int64)
        floats, ints = memory.empty(int(room[2]), np.float32), memory.empty(int(room[3]), np.int64)
        outputs = status, kinds, cells, steps, spans, floats.view(np.uint32), ints, used, unknown
        short = examples.parse_examples(records.data, starts, ends, *known.arrays, *outputs)
        if short < 0:
            break
        room[short] = min(4 * room[short], most)
    if rows:
        known.rates = np.minimum(used / rows, 1 << 12)
    values = [array[:count] for array, count in zip((steps, spans, floats, ints), used.tolist(), strict=True)]
    return ParsedExamples(records, status, kinds, cells, values, unknown)


KINDS = {"bytes": BYTES, "str": BYTES, "float32": FLOATS, "int64": INTS}
NAMES = {BYTES: "bytes", FLOATS: "float32", INTS: "int64", MIXED: "several types"}


@dataclass(eq=False)
class FeatureValues:
    """A feature's cells in some records, or in their steps: cell `i` is `values[firsts[i]:][:counts[i]]`.

    `type.listed` is for a feature that has steps. Its `width` is the size of `shape`, or None where that varies.
    """

    name: str
    type: ColumnType
    shape: tuple[int, ...]
    default: tuple[Any, ...] | None
    parsed: ParsedExamples
    faults: Faults

    def check(self, slot: int) -> None:
        """Take the feature's cells, and empty those that are bad."""
        kinds, want = self.parsed.kinds[slot], KINDS[self.type.kind]
        self._firsts, self._counts, step_firsts, steps = self.parsed.cells[:, slot]
        self._lacking: Array | None = None
        self._rows = self._steps = None
        listed = LISTED if self.type.listed else 0
        if not (kinds == want + listed).all():
            misplaced = (kinds != ABSENT) & (kinds & LISTED != listed)
            self._refuse(misplaced, lambda row: self._misplaced())
            mistyped = ((self._counts > 0) & (kinds != want + listed)) | (kinds == MIXED + listed)
            self._refuse(mistyped, lambda row: self._mistyped(kinds[row] & ~np.uint8(LISTED)))
            self._counts = np.where(misplaced | mistyped, 0, self._counts)
            kinds = np.where(misplaced | mistyped, ABSENT, kinds)
            self._lacking = (kinds == ABSENT) | ((kinds == KINDLESS) & self.type.declared)
        if listed:
            self._steps = np.where(kinds != ABSENT, steps, 0)
            self._rows = np.repeat(np.arange(len(kinds)), self._steps)
            counts = self.parsed.values[STEPS][ranges(np.where(kinds != ABSENT, step_firsts, 0), self._steps)]
            shifts = self._firsts - offsets_of(self._counts)[:-1]
            self._firsts, self._counts, self._lacking = offsets_of(counts)[:-1] + shifts[self._rows], counts, None
        self._wrong_count = None
        if self.type.width is not None and (odd := self._counts != self.type.width).any():
            self._wrong_count = odd
            excused = self.default is not None or not (self.type.declared or self.shape)
            lacking = np.zeros_like(odd) if self._lacking is None else self._lacking
            self._refuse(odd & ~lacking if excused else odd, lambda at: self._miscounted(self._counts[at], lacking[at]))

    def column(self) -> Column:
        if self.type.borrowed and self._is_plain_bytes():
            return BorrowedBytes(self.parsed.records.data, *self.parsed.values[BYTES][self._firsts].T)
        cells = self._texts() if KINDS[self.type.kind] == BYTES else self._numbers()
        if self._steps is None:
            return cells
        if isinstance(cells, np.ndarray):
            return Spans.packed(cells, self._steps)
        return _lists(arrow.to_arrow(cells) if isinstance(cells, Spans) else cells, self._steps)

    def _is_plain_bytes(self) -> bool:
        """Whether each record has one value of bytes."""
        single = self.type.width == 1 and not self.shape and not self.type.listed
        return single and self.type.kind == "bytes" and self._wrong_count is None

    def _numbers(self) -> Column:
        values, width = self.parsed.values[KINDS[self.type.kind]], self.type.width
        if width is None:
            return Spans(values, np.where(self._counts > 0, self._firsts, 0), self._counts)
        firsts = self._firsts
        if self._wrong_count is None and len(values) == len(firsts) * width:  # no other feature's values lie between
            return values.reshape(len(firsts), *self.shape)
        if self._wrong_count is not None:
            filler = self.default or (np.nan if values.dtype.kind == "f" else 0,) * width
            firsts = np.where(self._wrong_count, len(values), firsts)
            values = np.append(values, np.array(filler, values.dtype))
        flat = (
            values.take(firsts) if width == 1 else Spans(values, firsts, np.full(len(firsts), width)).gathered().values
        )
        if (missing := self._missing()) is not None and values.dtype.kind == "i":
            return pa.array(flat, mask=missing)
        return flat.reshape(len(firsts), *self.shape)

    def check_text(self) -> None:
        """Find the text that is not UTF-8, as `column` does."""
        if self.type.kind == "str":
            self._strings()

    def _strings(self) -> tuple[pa.Array, Array]:
        """All the values, and how many each cell has."""
        counts = self._counts if self._wrong_count is None else np.where(self._wrong_count, 0, self._counts)
        starts, lengths = self.parsed.values[BYTES][ranges(self._firsts, counts)].T
        text = Spans(self.parsed.records.data, starts.copy(), lengths.copy()).gathered()
        values = strings(text.values, text.offsets, binary=True)
        if self.type.kind == "str":
            faults: Faults = {}
            values = checked_strings(text.values, text.offsets, None, self.name, faults)
            bad = np.zeros(len(counts), bool)
            bad[np.repeat(np.arange(len(counts)), counts)[list(faults)]] = True
            self._refuse(bad, lambda at: 'found bytes that are not UTF-8. Declare the feature as "bytes".')
        return values, counts

    def _texts(self) -> pa.Array:
        width, missing = self.type.width, self._missing()
        values, counts = self._strings()
        if width is None:
            return _lists(values, counts)
        if self._wrong_count is not None:
            filler = self.default or (b"" if missing is None else None,) * width
            places = np.where(self._wrong_count, len(values), offsets_of(counts)[:-1])
            values = pa.concat_arrays([values, pa.array(filler, values.type)])
            values = values.take(arrow.to_arrow(ranges(places, np.full(len(counts), width))))
        for axis in reversed(range(len(self.shape))):
            values = _lists(values, np.full(len(counts) * int(np.prod(self.shape[:axis])), self.shape[axis]))
        return values

    def _missing(self) -> Array | None:
        """A mask of the records that lack this feature, if it is a single value of undeclared type."""
        if self.type.declared or self.shape or self._lacking is None or not self._lacking.any():
            return None
        return self._lacking

    def _refuse(self, cells: Array, problem: Callable[[int], str]) -> None:
        for at in np.flatnonzero(cells).tolist():
            row = at if self._rows is None else int(self._rows[at])
            if row not in self.faults:
                self.faults[row] = Fault(problem(at), self.name)

    def _misplaced(self) -> str:
        forms = ["a single feature", "a feature list"]
        return f"expected {forms[self.type.listed]}, as other records have, found {forms[not self.type.listed]}."

    def _mistyped(self, kind: int) -> str:
        why = "as declared. Change its dtype" if self.type.declared else "as other records have. Mend the record"
        return f"found {NAMES[int(kind)]}, but expected {self.type.kind}, {why}, or leave it out of features=."

    def _miscounted(self, count: int, lacking: bool) -> str:
        varying = f"VarLenFeature({quoted(self.type.kind)})"
        if lacking:
            return f"the record lacks this feature. Declare it with a default_value, or as {varying}."
        expected = f"{self.type.width} value{'' if self.type.width == 1 else 's'}{' a step' * self.type.listed}"
        why = f"for the shape {list(self.shape)}" if self.type.declared else "as the first records have"
        return f"expected {expected}, {why}, found {count}. If their number varies, declare it as {varying}."


def _lists(values: pa.Array, lengths: Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(arrow.to_arrow(offsets_of(lengths)), values)
