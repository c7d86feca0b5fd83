"""Decoding and building the protobuf messages Example and SequenceExample.

Both hold a map of Features in field 1; a SequenceExample also has a map of lists of Features in field 2. A Feature is
one of three lists, whose field numbers are the kinds here. Where a message repeats a field, protobuf's rules hold: the
last entry of a key and the last kind win, and lists are joined.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.intrinsics import RECORDS_AHEAD, prefetch
from feedline.kernels.jit import borrowing, kernel

Array = NDArray[Any]

ABSENT, BYTES, FLOATS, INTS, KINDLESS, MIXED = range(6)
LISTED = 8  # added to the kind of a feature that has steps
STEPS = 0  # the place of the steps in `used`, beside the three kinds

# A record's status. The numbers follow those of `framing`. TWICE: a key is both a feature and a feature list.
MALFORMED, TWICE, UNKNOWN_KEY = 4, 5, 6
_FULL = 8  # plus the place in `used` of what has no room left

_VARINT, _FIXED64, _DELIMITED, _OPEN, _CLOSE, _FIXED32 = range(6)
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED


@borrowing
def _hash(data: Array, start: int, end: int) -> Any:
    value = 0
    for at in range(start, end):
        value = 31 * value + data[np.uint64(at)]
    return value


@borrowing
def fill_table(keys: Array, offsets: Array, table: Array) -> None:
    """Enter the keys' numbers into a hash table that is all -1, and whose length is a power of two."""
    for slot in range(len(offsets) - 1):
        place = _hash(keys, offsets[slot], offsets[slot + 1])
        while table[place & (len(table) - 1)] >= 0:
            place += 1
        table[place & (len(table) - 1)] = slot


@borrowing
def _varint(data: Array, at: int, end: int) -> tuple[Any, int]:
    """The number and where it ends. The end is -1 if the number is malformed."""
    value, shift = np.int64(0), 0
    while at < end and shift < 70:
        byte = np.int64(data[np.uint64(at)])
        value |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return value, at
        shift += 7
    return 0, -1


@borrowing
def _float_bits(data: Array, at: Any) -> Any:
    bits = np.uint64(0)
    for place in range(4):
        bits |= np.uint64(data[at + np.uint64(place)]) << np.uint64(8 * place)
    return bits


@partial(borrowing, inline=False)
def _any_field(data: Array, at: int, end: int) -> tuple[Any, int, int]:
    depth = 0  # groups are obsolete, but one may come as an unknown field
    while True:
        tag, start = _varint(data, at, end)
        wire = tag & 7
        if start < 0 or not 8 <= tag < 1 << 32 or wire > _FIXED32:
            return -1, 0, end
        if wire == _VARINT:
            at = _varint(data, start, end)[1]
        elif wire == _DELIMITED:
            size, start = _varint(data, start, end)
            at = start + size if start >= 0 and 0 <= size <= end else -1
        else:
            at = start + (8 if wire == _FIXED64 else 4 if wire == _FIXED32 else 0)
            depth += 1 if wire == _OPEN else -1 if wire == _CLOSE else 0
        if not 0 <= at <= end or depth < 0:
            return -1, 0, end
        if not depth:
            return tag, start, at


@borrowing
def _field(data: Array, at: int, end: int) -> tuple[Any, Any, Any]:
    """The tag of the field at `at`, or -1, and where its value begins and ends."""
    if end - at >= 2:
        tag, size = np.int64(data[np.uint64(at)]), np.int64(data[np.uint64(at + 1)])
        start = at + 2
        if size >= 128 and start < end and data[np.uint64(start)] < 128:
            size, start = size - 128 + 128 * data[np.uint64(start)], start + 1
        elif size >= 128:
            size = np.int64(end)
        if tag & 0x87 == _DELIMITED and tag >= 8 and size <= end - start:
            return tag, start, start + size
    return _any_field(data, at, end)  # type: ignore[no-any-return]


@borrowing
def _slot(data: Array, start: int, end: int, keys: Array, offsets: Array, table: Array) -> Any:
    """Which of the keys this is, or -1. `table` is a hash table of their numbers, never full."""
    place = _hash(data, start, end)
    while True:
        slot = table[np.uint64(place & (len(table) - 1))]
        if slot < 0:
            return slot
        first = offsets[np.uint64(slot)]
        if offsets[np.uint64(slot + 1)] - first == end - start:
            same = 0
            while same < end - start and data[np.uint64(start + same)] == keys[np.uint64(first + same)]:
                same += 1
            if same == end - start:
                return slot
        place += 1


@borrowing
def _values(data: Array, at: int, end: int, kind: int, spans: Array, floats: Array, ints: Array, used: Array) -> int:
    """Add one string, or a run of packed numbers. Returns a status."""
    count, size = used[np.uint64(kind)], end - at
    if kind == INTS:
        if count + size > len(ints):
            return _FULL + INTS
        while at < end:
            ints[np.uint64(count)], at = _varint(data, at, end)
            count += 1
            if at < 0:
                return MALFORMED
    elif kind == FLOATS:
        if size & 3:
            return MALFORMED
        if count + (size >> 2) > len(floats):
            return _FULL + FLOATS
        for place in range(np.uint64(size >> 2)):
            floats[np.uint64(count) + place] = _float_bits(data, np.uint64(at) + np.uint64(4) * place)
        count += size >> 2
    else:
        if count == len(spans):
            return _FULL + BYTES
        spans[count, 0], spans[count, 1] = at, size
        count += 1
    used[np.uint64(kind)] = count
    return 0


@borrowing
def _usual_kind(data: Array, at: int, end: int) -> Any:
    """The kind of a short map entry in the usual layout (a key, three two-byte headers, the values), else 0."""
    if not 8 <= end - at < 128 or data[np.uint64(at)] != _FIRST:
        return 0
    value = np.uint64(at + 2 + data[np.uint64(at + 1)])
    size, one = end - np.int64(value) - 6, np.uint64(1)
    if size < 0:
        return 0
    tag = np.int64(data[value + np.uint64(2)])
    feature = (data[value] == _SECOND) & (data[value + one] == size + 4)
    listed = (tag & 0xE7 == _DELIMITED) & (data[value + np.uint64(3)] == size + 2)
    packed = (data[value + np.uint64(4)] == _FIRST) & (data[value + np.uint64(5)] == size)
    return np.int64(tag >> 3) if feature & listed & packed else 0


@borrowing
def _feature(
    data: Array, at: int, end: int, kind: int, first: int, spans: Array, floats: Array, ints: Array, used: Array
) -> tuple[Any, Any]:
    """Add to a Feature whose values so far are of `kind` and begin at `first`. Returns both, or a negated status."""
    while at < end:
        tag, inner, at = _field(data, at, end)
        if tag < 0:
            return -MALFORMED, 0
        if tag & 7 != _DELIMITED or tag >> 3 > INTS:
            continue
        if tag >> 3 != kind:
            if kind != KINDLESS:
                used[kind] = first
            kind = tag >> 3
            first = used[np.uint64(kind)]
        while inner < at:
            tag, start, inner = _field(data, inner, at)
            if tag < 0:
                return -MALFORMED, 0
            unpacked = (kind == INTS and tag == 1 << 3 | _VARINT) or (kind == FLOATS and tag == 1 << 3 | _FIXED32)
            if tag == _FIRST or unpacked:
                problem = _values(data, start, inner, kind, spans, floats, ints, used)
                if problem:
                    return -problem, 0
    return kind, first


@partial(borrowing, inline=False)
def _feature_list(
    data: Array, at: int, end: int, kind: int, steps: Array, spans: Array, floats: Array, ints: Array, used: Array
) -> Any:
    """Add to a list whose steps so far are of `kind`. Returns its kind, or a negated status."""
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag < 0:
            return -MALFORMED
        if tag != _FIRST:
            continue
        if used[STEPS] == len(steps):
            return -_FULL - STEPS
        own, first = _feature(data, start, at, np.int64(KINDLESS), np.int64(0), spans, floats, ints, used)
        if own < 0:
            return own
        count = 0 if own == KINDLESS else used[own] - first
        steps[used[STEPS]] = count
        used[STEPS] += 1
        if count:
            kind = own if kind == KINDLESS or kind == own else MIXED  # noqa: SIM109
    return kind


@borrowing
def parse_examples(
    data: Array,
    starts: Array,
    ends: Array,
    keys: Array,
    offsets: Array,
    table: Array,
    status: Array,
    kinds: Array,
    cells: Array,
    steps: Array,
    spans: Array,
    floats: Array,
    ints: Array,
    used: Array,
    unknown: Array,
) -> int:
    """Decode the messages whose status is 0. Returns -1, or the place in `used` of an array that is too short.

    For key `k` and a row, `kinds[k, row]` gets the kind, and `cells[:, k, row]` the first value, the number of values,
    and with LISTED the first step and the number of steps. Values go to `ints`, to `floats` as bits, or to `spans` as
    a start and a length in `data`; `steps` gets each step's number of values. Other keys are ignored if `unknown` is
    empty. Otherwise their records get the status UNKNOWN_KEY, and `unknown` lists as many as fit, as (row, start, end).
    """
    noted = 0
    for row in range(len(starts)):
        prefetch(data, starts[min(row + RECORDS_AHEAD, len(starts) - 1)])
        outer, has_unknown, noted_before = starts[row], False, noted
        while outer < ends[row] and not status[row]:
            section, entries, outer = _field(data, outer, ends[row])
            problem = MALFORMED if section < 0 else 0
            while entries < outer and not problem and (section == _FIRST or section == _SECOND):  # noqa: SIM109
                tag, entry, entries = _field(data, entries, outer)
                if tag != _FIRST:
                    problem = MALFORMED if tag < 0 else 0
                    continue
                at, key, key_end, value = entry, entry, entry, entries
                usual = _usual_kind(data, entry, entries) if section == _FIRST else 0
                if usual:
                    at, key, key_end = entries, entry + 2, entry + 2 + data[np.uint64(entry + 1)]
                while at < entries:  # the key may come after the value
                    before = at
                    tag, start, at = _field(data, at, entries)
                    if tag == _FIRST:
                        key, key_end = start, at
                    elif tag == _SECOND:
                        value = min(value, before)
                    elif tag < 0:
                        problem = MALFORMED
                slot = _slot(data, key, key_end, keys, offsets, table)
                if problem or slot < 0:
                    has_unknown = len(unknown) > 0
                    if noted < len(unknown) and not problem:
                        unknown[noted, 0], unknown[noted, 1], unknown[noted, 2] = row, key, key_end
                        noted += 1
                    continue
                listed = LISTED if section == _SECOND else 0
                kind, first, at = np.int64(KINDLESS), np.int64(0), value
                marks = used[STEPS], used[BYTES], used[FLOATS], used[INTS]
                if usual:
                    short = _values(data, key_end + 6, entries, usual, spans, floats, ints, used)
                    kind = np.int64(-short if short else usual)
                while at < entries and kind >= 0:
                    tag, start, at = _field(data, at, entries)
                    if tag == _SECOND and listed:
                        kind = _feature_list(data, start, at, kind, steps, spans, floats, ints, used)
                    elif tag == _SECOND:
                        kind, first = _feature(data, start, at, kind, first, spans, floats, ints, used)
                if kind <= -_FULL:
                    return -kind - _FULL  # type: ignore[return-value]
                if kind < 0 or (kinds[slot, row] and kinds[slot, row] & LISTED != listed):
                    problem = MALFORMED if kind < 0 else TWICE
                    continue
                first = marks[kind] if kind <= INTS else np.int64(0)
                kinds[slot, row] = kind + listed
                cells[0, slot, row], cells[1, slot, row] = first, used[kind] - first if kind <= INTS else 0
                if listed:
                    cells[2, slot, row], cells[3, slot, row] = marks[STEPS], used[STEPS] - marks[STEPS]
            status[row] = problem
        while status[row] and noted > noted_before:  # the keys of a bad record do not count
            noted -= 1
            unknown[noted, 0] = -1
        if has_unknown and not status[row]:
            status[row] = UNKNOWN_KEY
    return -1


@kernel
def varints(values: Array, out: Array, offsets: Array) -> None:
    """Unsigned `values` end to end, in at most 10 bytes each."""
    at = offsets[0] = 0
    for index in range(len(values)):
        value = values[index]
        while value > 127:
            out[at] = np.uint8(value) | 128
            value >>= np.uint64(7)
            at += 1
        out[at] = value
        at += 1
        offsets[index + 1] = at


@kernel
def append(values: Array, starts: Array, lengths: Array, places: Array, out: Array) -> None:
    """Copy each row to its place in `out`, and move that place on."""
    for row in range(len(starts)):
        source = values[starts[row] : starts[row] + lengths[row]]
        target = out[places[row] : places[row] + len(source)]
        for i in range(len(target)):
            target[i] = source[i]
        places[row] += len(source)
