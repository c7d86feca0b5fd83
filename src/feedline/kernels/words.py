"""Splitting UTF-8 at white space as `str.split` does, coding the distinct words, and counting those codes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from feedline.kernels.intrinsics import pointer, prefetch_item
from feedline.kernels.jit import kernel

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Keys = NDArray[np.uint64]

SLACK = 80  # bytes that may be read or written beyond the end of a text: a vector, and a key

_LANES = 64
_SPACE = 32
_GROUP = 256
_KEY = 16  # bytes of a word that its key holds
_ODD = np.uint64(0x9E3779B97F4A7C15)
_OTHER_ODD = np.uint64(0xC2B2AE3D27D4EB4F)
_MASKS = np.tril(np.full((_KEY + 1, _KEY), 255, np.uint8), -1).reshape(-1)  # row n is a mask for the first n bytes


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int) -> Any:
    return pointer(context, builder, kind, array, at, ir.VectorType(ir.IntType(8), lanes))


@intrinsic  # type: ignore[untyped-decorator]
def _filled(typing: Any, text: Any, at: Any) -> Any:
    """A bit for each of the 64 bytes from `text[at]`: set unless it is a space."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(_vector_at(context, builder, text, args[0], args[1], _LANES), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", loaded, loaded.type([_SPACE] * _LANES)), ir.IntType(_LANES))

    return types.uint64(text, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _put_key(typing: Any, text: Any, start: Any, masks: Any, keys: Any, at: Any) -> Any:
    """Write a word's key to `keys[at:]`: the 16 bytes from `text[start]` XOR a space, and zero past the word's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(_vector_at(context, builder, text, args[0], args[1], _KEY), align=1)
        key = builder.xor(loaded, loaded.type([_SPACE] * _KEY))
        ends = builder.bitcast(builder.icmp_unsigned("==", key, key.type(None)), ir.IntType(_KEY))
        size = builder.zext(builder.cttz(ends, ir.IntType(1)(0)), ir.IntType(64))
        row = _vector_at(context, builder, masks, args[2], builder.mul(size, size.type(_KEY)), _KEY)
        target = _vector_at(context, builder, keys, args[3], args[4], _KEY)
        builder.store(builder.and_(key, builder.load(row, align=1)), target, align=1)
        return context.get_dummy_value()

    return types.none(text, types.int64, masks, keys, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _differ(typing: Any, keys: Any, at: Any, others: Any, other_at: Any) -> Any:
    """Whether the keys from `keys[at]` and from `others[other_at]` on differ."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.load(_vector_at(context, builder, keys, args[0], args[1], _KEY), align=1)
        other = builder.load(_vector_at(context, builder, others, args[2], args[3], _KEY), align=1)
        lanes = builder.bitcast(builder.icmp_unsigned("!=", one, other), ir.IntType(_KEY))
        return builder.icmp_unsigned("!=", lanes, lanes.type(0))

    return types.boolean(keys, types.int64, others, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _lowest(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic  # type: ignore[untyped-decorator]
def _ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, builder, _, args: builder.ctpop(args[0])


@kernel
def _blank_wide_spaces(text: Bytes, start: int, end: int) -> None:
    """Overwrite the white space beyond ASCII with spaces."""
    for at in range(start, end):
        lead = text[np.uint64(at)]
        if lead < 0xC2:
            continue
        second, third = np.int64(text[at + 1]), np.int64(text[at + 2])
        if lead == 0xC2 and second in (0x85, 0xA0):
            text[at] = text[at + 1] = _SPACE
        elif lead >> 4 == 0xE:
            point = (np.int64(lead) & 15) << 12 | (second & 63) << 6 | third & 63
            if 0x2000 <= point <= 0x200A or point in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
                text[at] = text[at + 1] = text[at + 2] = _SPACE


@kernel
def find_words(data: Bytes, offsets: Ints, lower: bool, text: Bytes, starts: Ints, lengths: Ints) -> int:
    """Copy each row and then a space into `text`. All white space becomes spaces; with `lower`, A-Z become a-z.

    `starts` gets where each word begins in `text`, and `lengths` the words in each row. `text` needs room for the rows'
    bytes, one more for each row, and SLACK; `starts` for half as many. Returns the number of words.
    """
    shift = np.uint8(32 if lower else 0)
    used = found = 0
    for row in range(len(lengths)):
        source = data[offsets[row] : offsets[row + 1]]
        end = used + len(source)
        target = text[used : end + _LANES]
        seen = np.uint8(0)
        for at in range(len(source)):
            byte = source[at]
            seen = np.uint8(seen | byte)
            blank = (np.uint8(byte - 9) < 5) | (np.uint8(byte - 28) < 4)
            folded = np.uint8(byte | shift) if np.uint8(byte - 65) < 26 else byte
            target[at] = np.uint8(_SPACE) if blank else folded
        target[len(source) :] = _SPACE
        if seen > 127:
            _blank_wide_spaces(text, used, end)

        before, carry = found, np.uint64(0)
        for at in range(used, end + 1, _LANES):
            filled = _filled(text, at)
            firsts = filled & ~(filled << np.uint64(1) | carry)
            carry = filled >> np.uint64(63)
            count = _ones(firsts)
            # Write eight starts at a time, even past the last word: the CPU would mispredict an exact loop's end.
            for group in range(found, found + count, 8):
                for place in range(8):
                    starts[np.uint64(group + place)] = at + _lowest(firsts)
                    firsts &= firsts - np.uint64(1)
            found += count
        lengths[row] = found - before
        used = end + 1
    return found


@kernel
def intern(
    text: Bytes, starts: Ints, codes: Codes, add: bool, slots: Codes, keys: Keys, places: Ints, words: Bytes, known: int
) -> tuple[int, int]:
    """Write each word's code to `codes`, stopping if the table is full. Returns the words done, and the new `known`.

    A new word is added, or without `add` gets -1. The table holds `known` words; any more, which another thread may be
    adding, are not looked at. Word `n` lies at `words[places[n]:]`, before a space. Unless it has 16 bytes or more, its
    key is `keys[2 * n + 2 : 2 * n + 4]`; all other keys are zero. `slots` is a hash table of codes with linear
    probing, where -1 is empty. Its size is a power of two.
    """
    wrap = np.uint64(len(slots) - 1)
    shift = np.uint64(64 - _ones(wrap))
    wanted, hashes, misses = np.empty(2 * _GROUP, np.uint64), np.empty(_GROUP, np.uint64), np.empty(_GROUP, np.int64)
    # Words are handled in groups, by short loops without branches, so that their cache misses overlap.
    for group in range(0, len(codes), _GROUP):
        firsts, found = starts[group : group + _GROUP], codes[group : group + _GROUP]
        for at in range(len(found)):
            _put_key(text, firsts[at], _MASKS, wanted, 2 * at)
            head, tail = wanted[np.uint64(2 * at)], wanted[np.uint64(2 * at + 1)]
            hashes[at] = slot = ((head ^ head >> np.uint64(32)) * _ODD + tail * _OTHER_ODD) >> shift
            prefetch_item(slots, np.int64(slot))
        for at in range(len(found)):
            first = slots[hashes[at]]
            found[at] = first if first < known else -1
            prefetch_item(keys, 2 * first + 2)
        missed = 0
        for at in range(len(found)):
            misses[np.uint64(missed)] = at
            missed += _differ(keys, 2 * found[at] + 2, wanted, 2 * at)

        for miss in range(missed):  # the words that are new, long, or not in their first slot
            at = misses[miss]
            start, slot, size = firsts[at], hashes[at], _KEY - 1
            long = wanted[2 * at + 1] >> np.uint64(56) != 0
            if long:
                while text[start + size] != _SPACE:
                    slot = (slot ^ slot >> np.uint64(29) ^ np.uint64(text[start + size])) * _ODD
                    size += 1
                slot >>= shift
            code = np.int64(slots[slot])
            while 0 <= code < known:
                if not long:
                    if not _differ(keys, 2 * code + 2, wanted, 2 * at):
                        break
                elif places[code + 1] - places[code] == size + 1:
                    same = 0
                    while same < size and text[start + same] == words[places[code] + same]:
                        same += 1
                    if same == size:
                        break
                slot = (slot + np.uint64(1)) & wrap
                code = np.int64(slots[slot])
            if code < 0 and add:
                place = places[known]
                if known + 1 == len(places) or place + size + SLACK > len(words):
                    return group + at, known
                while text[start] != _SPACE:
                    words[place] = text[start]
                    place, start = place + 1, start + 1
                words[place], places[known + 1] = _SPACE, place + 1
                if not long:
                    keys[2 * known + 2], keys[2 * known + 3] = wanted[2 * at], wanted[2 * at + 1]
                slots[slot] = code = np.int64(known)
                known += 1
            found[at] = code if code < known else -1
    return len(codes), known


@kernel
def count(codes: Codes, starts: Ints, lengths: Ints, counts: Ints, order: Ints, rows: Ints) -> int:
    """Add to `counts`, which begins as zeros. `order` gets the codes as they first appear, and `rows` where they do.

    Returns how many appeared.
    """
    found = 0
    for row in range(len(starts)):
        for at in range(starts[row], starts[row] + lengths[row]):
            code = np.uint64(codes[np.uint64(at)])
            if not counts[code]:
                order[found], rows[found] = code, row
                found += 1
            counts[code] += 1
    return found


@kernel
def look_up(codes: Codes, starts: Ints, lengths: Ints, table: NDArray[Any], places: Ints, out: NDArray[Any]) -> None:
    """Write `table[code]` for the codes of each row, from `out[places[row]]` on."""
    for row in range(len(starts)):
        start, place = starts[row], places[row]
        for at in range(lengths[row]):
            out[np.uint64(place + at)] = table[np.uint64(codes[np.uint64(start + at)])]


@kernel
def spread(codes: Codes, starts: Ints, lengths: Ints, places: Ints, out: Codes) -> None:
    """Write the codes of each row as they are, from `out[places[row]]` on."""
    for row in range(len(starts)):
        start, place = starts[row], places[row]
        for at in range(lengths[row]):
            out[np.uint64(place + at)] = codes[np.uint64(start + at)]
