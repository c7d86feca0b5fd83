"""Records with their checksums verified and their values decoded, but not yet arranged as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.spans import offsets_of
from feedline.errors import quoted
from feedline.formats.records.parser import Fault, Faults, Records
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.kernels import examples, framing

_AGAIN = "Fetch or write the file again."


@dataclass(frozen=True, eq=False)
class Parsed:
    """The arrays of `parse_examples`. `values` has those of each kind, and the steps."""

    records: Records
    status: Array
    kinds: Array
    cells: Array
    values: Sequence[Array]
    strangers: Array

    def unknown_keys(self) -> list[bytes]:
        """Some of them, from records that are otherwise good."""
        spans = self.strangers[self.strangers[:, 0] >= 0]
        spans = spans[self.status[spans[:, 0]] == examples.STRANGER]
        return list(dict.fromkeys(self.records.data[start:end].tobytes() for _, start, end in spans.tolist()))

    def faults(self) -> Faults:
        return {row: self._fault(row) for row in np.flatnonzero(self.status).tolist()}

    def _fault(self, row: int) -> Fault:
        status = self.status[row]
        if status == examples.STRANGER:
            spans = self.strangers[self.strangers[:, 0] == row]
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


class _Keys:
    def __init__(self, keys: tuple[bytes, ...]) -> None:
        table = np.full(1 << (4 * len(keys)).bit_length(), -1, np.int64)
        for slot, key in enumerate(keys):
            place = examples.key_hash(key) % len(table)
            while table[place] >= 0:
                place = (place + 1) % len(table)
            table[place] = slot
        self.arrays = np.frombuffer(b"".join(keys), np.uint8), offsets_of([len(key) for key in keys]), table
        # Values a row, as last seen. Room for the most that the bytes could hold would be 8 times their size.
        self.rates = np.full(4, 8.0)


_keys = lru_cache(16)(_Keys)


def parse(records: Records, keys: Sequence[bytes], strangers: int) -> Parsed:
    """With room for some `strangers`, a record that has another key than these is marked."""
    known, rows = _keys(tuple(keys)), len(records)
    starts, ends = np.ascontiguousarray(records.starts), np.ascontiguousarray(records.ends)
    frames = np.empty(rows, np.uint8)
    framing.verify(records.data, starts, ends, frames)
    starts, ends = starts + framing.HEADER, ends - framing.FOOTER
    cells = memory.empty((4, len(keys), rows), np.int64)
    room = (1.25 * known.rates * rows).astype(np.int64) + 4096
    while True:
        status, used, unknown = frames.copy(), np.zeros(4, np.int64), np.full((strangers, 3), -1, np.int64)
        kinds = np.zeros((len(keys), rows), np.uint8)
        cells[:2] = 0
        steps, spans = memory.empty(int(room[0]), np.int64), memory.empty((int(room[1]), 2), np.int64)
        floats, ints = memory.empty(int(room[2]), np.float32), memory.empty(int(room[3]), np.int64)
        outputs = status, kinds, cells, steps, spans, floats.view(np.uint32), ints, used, unknown
        short = examples.parse_examples(records.data, starts, ends, *known.arrays, *outputs)
        if short < 0:
            break
        room[short] *= 4
    if rows:
        known.rates = np.minimum(used / rows, 1 << 12)
    values = [array[:count] for array, count in zip((steps, spans, floats, ints), used.tolist(), strict=True)]
    return Parsed(records, status, kinds, cells, values, unknown)
