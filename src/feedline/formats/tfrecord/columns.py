"""Arranging one feature's decoded values as a column, and finding the records that do not fit it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.spans import LooseBytes, Spans, offsets_of, ranges
from feedline.errors import quoted
from feedline.formats.records.parser import ColumnType, Fault, Faults
from feedline.formats.records.text import checked_strings, strings
from feedline.formats.tfrecord.parsed import Parsed
from feedline.kernels.examples import ABSENT, BYTES, FLOATS, INTS, KINDLESS, LISTED, MIXED, STEPS

KINDS = {"bytes": BYTES, "str": BYTES, "float32": FLOATS, "int64": INTS}
NAMES = {BYTES: "bytes", FLOATS: "float32", INTS: "int64", MIXED: "several types"}


@dataclass(eq=False)
class Cells:
    """A feature's cells in some records, or in their steps: cell `i` is `values[firsts[i]:][:counts[i]]`.

    `type.listed` is for a feature that has steps. Its `width` is the size of `shape`, or None where that varies.
    """

    name: str
    type: ColumnType
    shape: tuple[int, ...]
    default: tuple[Any, ...] | None
    parsed: Parsed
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
        self._odd = None
        if self.type.width is not None and (odd := self._counts != self.type.width).any():
            self._odd = odd
            excused = self.default is not None or not (self.type.declared or self.shape)
            lacking = np.zeros_like(odd) if self._lacking is None else self._lacking
            self._refuse(odd & ~lacking if excused else odd, lambda at: self._miscounted(self._counts[at], lacking[at]))

    def column(self) -> Column:
        if self.type.loose and self._is_plain_bytes():
            return LooseBytes(self.parsed.records.data, *self.parsed.values[BYTES][self._firsts].T)
        cells = self._texts() if KINDS[self.type.kind] == BYTES else self._numbers()
        if self._steps is None:
            return cells
        if isinstance(cells, np.ndarray):
            return Spans.packed(cells, self._steps)
        return _lists(arrow.to_arrow(cells) if isinstance(cells, Spans) else cells, self._steps)

    def _is_plain_bytes(self) -> bool:
        """Whether each record has one value of bytes."""
        single = self.type.width == 1 and not self.shape and not self.type.listed
        return single and self.type.kind == "bytes" and self._odd is None

    def _numbers(self) -> Column:
        values, width = self.parsed.values[KINDS[self.type.kind]], self.type.width
        if width is None:
            return Spans(values, np.where(self._counts > 0, self._firsts, 0), self._counts)
        firsts = self._firsts
        if self._odd is None and len(values) == len(firsts) * width:  # no other feature's values lie between
            return values.reshape(len(firsts), *self.shape)
        if self._odd is not None:
            filler = self.default or (np.nan if values.dtype.kind == "f" else 0,) * width
            firsts = np.where(self._odd, len(values), firsts)
            values = np.append(values, np.array(filler, values.dtype))
        flat = (
            values.take(firsts) if width == 1 else Spans(values, firsts, np.full(len(firsts), width)).gathered().values
        )
        if (missing := self._missing()) is not None and values.dtype.kind == "i":
            return pa.array(flat, mask=missing)
        return flat.reshape(len(firsts), *self.shape)

    def _texts(self) -> pa.Array:
        width, missing = self.type.width, self._missing()
        counts = self._counts if self._odd is None else np.where(self._odd, 0, self._counts)
        starts, lengths = self.parsed.values[BYTES][ranges(self._firsts, counts)].T
        text = Spans(self.parsed.records.data, starts.copy(), lengths.copy()).gathered()
        values = strings(text.values, text.offsets, binary=True)
        if self.type.kind == "str":
            faults: Faults = {}
            values = checked_strings(text.values, text.offsets, None, self.name, faults)
            bad = np.zeros(len(counts), bool)
            bad[np.repeat(np.arange(len(counts)), counts)[list(faults)]] = True
            self._refuse(bad, lambda at: 'found bytes that are not UTF-8. Declare the feature as "bytes".')
        if width is None:
            return _lists(values, counts)
        if self._odd is not None:
            filler = self.default or (b"" if missing is None else None,) * width
            places = np.where(self._odd, len(values), offsets_of(counts)[:-1])
            values = pa.concat_arrays([values, pa.array(filler, values.type)])
            values = values.take(arrow.to_arrow(ranges(places, np.full(len(counts), width))))
        for axis in reversed(range(len(self.shape))):
            values = _lists(values, np.full(len(counts) * int(np.prod(self.shape[:axis])), self.shape[axis]))
        return values

    def _missing(self) -> Array | None:
        """Where a single value that nobody declared is absent."""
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
