"""JSON: where objects end, where their fields lie, and their strings' text."""

from functools import partial
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from feedline.kernels.intrinsics import RECORDS_AHEAD, prefetch, word_at
from feedline.kernels.jit import borrowing, kernel
from feedline.kernels.parse.kinds import EMPTY, FLOAT, INVALID, LIST, MAX_DEPTH, NESTED, NEW_KEY, TEXT, TOO_DEEP

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
u: Any = np.uint64

_TAB, _LF, _CR, _SPACE = 9, 10, 13, 32
_QUOTE, _BACKSLASH, _COMMA, _COLON, _PLUS, _MINUS, _POINT, _ZERO, _E, _U = b'"\\,:+-.0eu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"

_HEX = np.array([int(chr(byte), 16) if chr(byte) in "0123456789abcdefABCDEF" else -65536 for byte in range(256)])
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_IN_STRING = np.array([byte >= 32 and byte not in b'"\\' for byte in range(256)])
# The last three are Python's own: json.dumps writes them.
_LITERALS = np.frombuffer(b"true\0false\0null\0NaN\0Infinity\0-Infinity\0", np.uint8)
_FIRST_NUMERIC = 16
_EACH = u(0x0101010101010101)

_VALUE, _KEY, _AFTER_KEY, _AFTER_VALUE = range(4)


@kernel
def scan_objects(data: Bytes, found: Ints) -> tuple[int, int, int]:
    """Find whole objects, separated by white space or commas, until anything else comes or `found` is full.

    The results are those of `scan_lines`.
    """
    count = depth = line = used = used_lines = 0
    inside = escaped = False
    for at in range(len(data)):
        byte = data[at]
        if byte == _LF or (byte == _CR and at + 1 < len(data) and data[at + 1] != _LF):
            line += 1
        elif inside:
            inside = escaped or byte != _QUOTE
            escaped = not escaped and byte == _BACKSLASH
        elif byte == _OPEN_OBJECT:
            if depth == 0:
                if count == found.shape[1]:
                    break
                found[0, count] = at
                found[2, count] = line
            depth += 1
        elif depth == 0:
            if byte > _SPACE and byte != _COMMA:
                break
        elif byte == _QUOTE:
            inside = True
        elif byte == _CLOSE_OBJECT:
            depth -= 1
            if depth == 0:
                used = found[1, count] = at + 1
                used_lines = line
                count += 1
    return count, used, used_lines


@borrowing
def _find_key(text: Bytes, first: int, end: int, keys: Bytes, offsets: Ints, key: int) -> int:
    """Which of the sorted keys `text[first:end]` is, or -1: a binary search, whose first guess is `key`."""
    low, high = 0, len(offsets) - 1
    while low < high:
        order, step = offsets[key + 1] - offsets[key] - (end - first), 0
        while order == 0 and step < end - first:
            order = np.int64(keys[offsets[key] + step]) - np.int64(text[first + step])
            step += 1
        if order == 0:
            return key
        low, high = (key + 1, high) if order < 0 else (low, key)
        key = (low + high) >> 1
    return -1


@partial(borrowing, inline=False)
def _unescape(data: Bytes, at: int, end: int, string: bool, out: Bytes, used: int) -> int:
    """Append `data[at:end]` to `out[:used]`, and return the new length. With `string`, escapes become UTF-8."""
    high = high_end = -1  # the first half of a surrogate pair, and where it ends in `out`
    while at < end:
        byte = data[np.uint64(at)]
        if byte != _BACKSLASH or not string or at + 1 == end:
            out[np.uint64(used)] = byte
            used += 1
            at += 1
        elif data[at + 1] != _U or at + 6 > end:
            out[used] = _ESCAPES[data[at + 1]]
            used += 1
            at += 2
        else:
            code = 0
            for place in range(at + 2, at + 6):
                code = code * 16 + _HEX[data[place]]
            at += 6
            if code >> 10 == 0x37 and high_end == used:  # the first half was written as if it stood alone
                code, used = 0x10000 + (high << 10 | code & 0x3FF), used - 3
            more = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3
            out[used] = code if more == 0 else (0xFF80 >> more | code >> 6 * more) & 0xFF
            for step in range(1, more + 1):
                out[used + step] = 0x80 | code >> 6 * (more - step) & 0x3F
            used += more + 1
            if code >> 10 == 0x36:
                high, high_end = code & 0x3FF, used
    return used


@borrowing
def _plain_items(data: Bytes, at: int, end: int, first: int, items: Ints, count: int) -> tuple[int, int, int]:
    """Add the items from `at` on that are up to 7 digits and a comma, with no branch that depends on their length.

    Returns `at`, `first` (where the last item began) and `count`, as they are after those.
    """
    while at + 8 <= len(data) and count < items.shape[1]:
        word = word_at(data, at) ^ _EACH * u(_ZERO)
        others = ((word + _EACH * u(0x76)) | word) & _EACH * u(0x80)
        size = u(trailing_zeros(others | u(1 << 63))) >> u(3)
        stop: Any = at + np.int64(size)
        leading_zero = (word & u(255) == u(0)) & (size > u(1))
        if (size == u(0)) | leading_zero | (stop + 1 >= end) or data[u(stop)] != _COMMA:
            break
        word <<= u(64) - u(8) * size
        word = (word * u(10) + (word >> u(8))) & u(0x00FF00FF00FF00FF)
        word = (word * u(100) + (word >> u(16))) & u(0x0000FFFF0000FFFF)
        items[0, u(count)], items[1, u(count)] = at, stop
        items[2, u(count)] = (word * u(10000) + (word >> u(32))) & u(0xFFFFFFFF)
        first, at, count = at, stop + 1, count + 1
        if data[u(at)] == _SPACE:
            at += 1
    return at, first, count


@borrowing
def split_fields(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    keys: Bytes,
    key_offsets: Ints,
    key_columns: Ints,
    fields: Ints,
    shapes: NDArray[np.uint16],
    items: Ints,
    outcomes: Ints,
    unknown: Ints,
    follows: Ints,
    scratch: Bytes,
) -> tuple[int, bool, int]:
    """Check that each record is a JSON object, and find the values of its keys.

    `keys` holds the known keys as UTF-8, sorted by length and then by their bytes. `key_columns` gives their columns.
    `shapes[row, column]` gets 0 (absent), EMPTY (true, false or null), FLOAT (any number), TEXT, LIST or NESTED.
    Where that is not 0, `fields[:, row, column]` gets the value's start and end, and for a flat list of numbers its
    first item and length. `items[:, i]` gets the start, end and integer value of each number in a LIST.

    `outcomes[row]` gets 0 or why the record is bad, and a start and an end: of the first unknown key for NEW_KEY, and
    otherwise of what was read last. Other keys are ignored if `unknown` is empty. If not, they make a valid record's
    outcome NEW_KEY, and `unknown` lists as many as fit, as (row, start, end).

    `follows` is zeros, one more than the keys, and gets the key that last came after each, and at a record's start.
    `scratch` has MAX_DEPTH bytes for the closing brackets that are due, and then room to unescape any known key.

    Returns the number of items, or -1 if they do not fit; whether all are short integers, such as token ids, since only
    then is `items[2]` valid; and how many unknown keys were listed.
    """
    closers, known = scratch, len(key_columns)
    count = number = noted = 0
    short = all_short = True
    for row in range(len(starts)):
        for spare in range(shapes.shape[1]):
            shapes[row, spare] = 0
        if row + RECORDS_AHEAD < len(starts):
            prefetch(data, starts[row + RECORDS_AHEAD])
        at = starts[row] if starts[row] > 0 else 0
        end = ends[row] if ends[row] < len(data) else len(data)
        outcome = INVALID
        expect = _VALUE
        depth = first_item = value_start = 0
        column, previous = -1, known
        flat = opened = has_unknown = False
        first, noted_before = at, noted
        while at < end:
            first = at
            byte = data[np.uint64(at)]
            at += 1
            if byte <= _SPACE:
                if byte == _SPACE or byte == _TAB or byte == _LF or byte == _CR:  # noqa: SIM109
                    continue
                outcome = INVALID
                break
            if depth == 0 and (expect != _VALUE or byte != _OPEN_OBJECT):
                outcome = INVALID
                break
            may_close = opened or expect == _AFTER_VALUE
            opened = False
            if depth == 1 and expect == _VALUE:
                value_start, first_item, flat = first, count, byte == _OPEN_LIST

            if expect == _AFTER_VALUE and byte == _COMMA:
                expect = _KEY if closers[depth - 1] == _CLOSE_OBJECT else _VALUE
                continue
            if may_close and byte == closers[depth - 1]:
                depth -= 1
                shape = LIST if flat else NESTED
                if depth == 0:
                    outcome = 0
            elif expect == _AFTER_KEY and byte == _COLON:
                expect = _VALUE
                continue
            elif expect <= _KEY and byte == _QUOTE:
                shape = TEXT
                plain = True
                pair_at = -1  # where the second half of a surrogate pair is due
                while True:
                    while at < end and _IN_STRING[data[np.uint64(at)]]:
                        at += 1
                    if at + 1 >= end or data[at] != _BACKSLASH:
                        break
                    plain = False
                    if data[at + 1] == _U and at + 6 <= end:
                        code = 0
                        for place in range(at + 2, at + 6):
                            code = code * 16 + _HEX[data[place]]
                        if code < 0:
                            break
                        if (code >> 10 == 0x37) != (pair_at == at) or 0 <= pair_at < at:
                            shape = NESTED  # half a pair has no UTF-8, so only Python can hold this string
                        at += 6
                        pair_at = at if code >> 10 == 0x36 else -1
                    elif _ESCAPES[data[at + 1]]:
                        at += 2
                    else:
                        break
                if at >= end or data[at] != _QUOTE:
                    break
                at += 1
                if pair_at >= 0:
                    shape = NESTED
                if expect == _KEY:
                    expect = _AFTER_KEY
                    if depth == 1:
                        key = -1
                        if plain:
                            key = _find_key(data, first + 1, at - 1, keys, key_offsets, follows[previous])
                        elif MAX_DEPTH + at - first - 2 <= len(scratch):
                            stop = _unescape(data, first + 1, at - 1, True, scratch, MAX_DEPTH)
                            key = _find_key(scratch, MAX_DEPTH, stop, keys, key_offsets, follows[previous])
                        column = -1
                        if key >= 0:
                            follows[previous] = previous = key
                            column = key_columns[key]
                        elif len(unknown):
                            if not has_unknown:
                                has_unknown, outcomes[row, 1], outcomes[row, 2] = True, first, at
                            if noted < len(unknown):
                                unknown[noted, 0], unknown[noted, 1], unknown[noted, 2] = row, first, at
                                noted += 1
                    continue
            elif expect != _VALUE:
                break
            elif byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
                if depth == MAX_DEPTH:
                    outcome = TOO_DEEP
                    break
                flat = flat and depth == 1
                closers[depth] = byte + 2
                depth += 1
                opened = True
                expect = _KEY if byte == _OPEN_OBJECT else _VALUE
                continue
            else:
                shape = FLOAT
                at = digits = first + (byte == _MINUS)
                number = 0
                while at < end and _ZERO <= data[np.uint64(at)] <= _ZERO + 9:
                    number = number * 10 + (data[np.uint64(at)] - _ZERO)
                    at += 1
                whole_end = at
                if at > digits:
                    if data[np.uint64(digits)] == _ZERO and at > digits + 1:
                        break
                    if at < end and data[np.uint64(at)] == _POINT:
                        at = digits = at + 1
                        while at < end and _ZERO <= data[np.uint64(at)] <= _ZERO + 9:
                            at += 1
                    if at > digits and at + 1 < end and data[np.uint64(at)] | 32 == _E:
                        at = digits = at + 1 + (data[at + 1] == _PLUS or data[at + 1] == _MINUS)
                        while at < end and _ZERO <= data[at] <= _ZERO + 9:
                            at += 1
                    if at == digits:
                        break
                else:
                    at = first
                    matched = True
                    for place in range(len(_LITERALS)):
                        if _LITERALS[place]:
                            matched = matched and at < end and data[at] == _LITERALS[place]
                            at += 1
                        elif matched:
                            shape = FLOAT if place > _FIRST_NUMERIC else EMPTY
                            break
                        else:
                            at, matched = first, True
                    if at == first:
                        break
                short = at == whole_end and at - first <= 15

            expect = _AFTER_VALUE
            if depth > 1:
                flat = flat and shape == FLOAT and column >= 0
                if flat:
                    if count == items.shape[1]:
                        return -1, False, 0
                    items[0, np.uint64(count)] = first
                    items[1, np.uint64(count)] = at
                    items[2, np.uint64(count)] = -number if byte == _MINUS else number
                    all_short &= short
                    count += 1
                    if at + 1 < end and data[np.uint64(at)] == _COMMA:  # skip a following ", " now: it is quicker
                        at += 1 + (data[np.uint64(at + 1)] == _SPACE)
                        expect = _VALUE
                        at, first, count = _plain_items(data, at, end, first, items, count)
            elif depth == 1 and column >= 0:
                if shape != LIST:
                    count = first_item
                fields[0, row, column] = value_start
                fields[1, row, column] = at
                fields[2, row, column] = first_item
                fields[3, row, column] = count - first_item
                shapes[row, column] = shape
        if outcome:
            outcomes[row, 1], outcomes[row, 2], noted = first, at, noted_before
        outcomes[row, 0] = NEW_KEY if has_unknown and not outcome else outcome
    return count, all_short, noted


@borrowing
def unescape_strings(
    data: Bytes, starts: Ints, ends: Ints, quoted: NDArray[np.bool_], out: Bytes, offsets: Ints
) -> None:
    """Copy the spans end to end into `out`: `quoted` ones as the UTF-8 that they stand for, others as they are."""
    used = offsets[0] = 0
    for row in range(len(starts)):
        string = quoted[row]
        at, end = starts[row] + string, ends[row] - string
        if at < 0 or end > len(data) or used + end - at > len(out):
            at = end
        used = _unescape(data, at, end, string, out, used)
        offsets[row + 1] = used
