"""Labels as runs of bytes: finding them in a hash table, counting them, and hashing them.

Label `i` is `data[starts[i]:stops[i]]`.
"""

import numpy as np
from numpy.typing import NDArray

from feedline.kernels.intrinsics import prefetch_item, word_at
from feedline.kernels.jit import borrowing

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Words = NDArray[np.uint64]

_GROUP = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW = np.uint64(0xFFFFFFFF)


@borrowing
def _word(data: Bytes, start: int, stop: int) -> np.uint64:
    """The first eight of these bytes, and zeros for those that it lacks."""
    size = stop - start
    if start + 8 <= len(data):
        word: np.uint64 = word_at(data, start)
        return word if size >= 8 else word & ((np.uint64(1) << np.uint64(8 * size)) - np.uint64(1))
    word = np.uint64(0)
    for at in range(size):
        word |= np.uint64(data[start + at]) << np.uint64(8 * at)
    return word


@borrowing
def _mixed(key: np.uint64) -> np.uint64:
    return (key ^ key >> np.uint64(32)) * _ODD


@borrowing
def number(
    data: Bytes, starts: Ints, stops: Ints, codes: Ints, add: bool, slots: Words, places: Ints, text: Bytes, known: int
) -> tuple[int, int]:
    """Write each label's code to `codes`, stopping if the table is full. Returns the labels done, and the new `known`.

    A new label is added, or without `add` gets -1. The label of code `n` is `text[places[n]:places[n + 1]]`. `slots` is
    a hash table with linear probing, whose size is a power of two. A slot has two words: a key, which is the label
    itself if that has at most 8 bytes and else its hash; and `16 * (code + 1) + min(size, 9)`, or 0 if it is empty.
    """
    wrap = np.uint64(len(slots) - 2)
    shift = np.uint64(64)
    while np.uint64(1) << (np.uint64(64) - shift) <= wrap:
        shift -= np.uint64(1)
    for group in range(0, len(codes), _GROUP):
        end = min(group + _GROUP, len(codes))
        for row in range(group, end):  # all their keys first, so that the cache misses overlap
            at = np.uint64(row)
            start, stop = starts[at], stops[at]
            key = _word(data, start, stop)
            while start + 8 < stop:
                start += 8
                key = _mixed(key) + _word(data, start, stop)
            codes[at] = np.int64(key)
            prefetch_item(slots, np.int64(_mixed(key) >> shift & wrap))
        for row in range(group, end):
            at = np.uint64(row)
            start, size, key = starts[at], stops[at] - starts[at], np.uint64(codes[at])
            slot = _mixed(key) >> shift & wrap
            while True:
                entry = np.int64(slots[slot + np.uint64(1)])
                code = (entry >> 4) - 1
                if code < 0:
                    break
                if slots[slot] == key and entry & 15 == min(size, 9):
                    if size <= 8:
                        break
                    place, same = places[code], 0
                    if places[code + 1] - place == size:
                        while same < size - 8 and word_at(data, start + same) == word_at(text, place + same):
                            same += 8
                        if same >= size - 8:  # the hash of equal beginnings is equal only if the last word is too
                            break
                slot = (slot + np.uint64(2)) & wrap
            if code < 0 and add:
                place = places[known]
                if known + 1 == len(places) or place + size > len(text):
                    return row, known
                for byte in range(size):
                    text[place + byte] = data[start + byte]
                code, known = np.int64(known), known + 1
                places[known] = place + size
                slots[slot], slots[slot + np.uint64(1)] = key, np.uint64(16 * known + min(size, 9))
            codes[at] = code
    return len(codes), known


@borrowing
def tally(codes: Ints, counts: Ints) -> None:
    for code in codes:
        counts[np.uint64(code)] += 1


@borrowing
def _turned(word: np.uint64, bits: int) -> np.uint64:
    """The low 32 bits, rotated left."""
    word &= _LOW
    return word << np.uint64(bits) | word >> np.uint64(32 - bits)


@borrowing
def murmur3(data: Bytes, starts: Ints, stops: Ints, hashes: Ints) -> None:
    """MurmurHash3_x86_32 with the seed 0, unsigned. Users' models depend on it, so it never changes."""
    for row in range(len(hashes)):
        start, stop = starts[row], stops[row]
        total = np.uint64(0)
        for at in range(start, stop, 4):
            total ^= _turned(_word(data, at, stop) * np.uint64(0xCC9E2D51), 15) * np.uint64(0x1B873593)
            if at + 4 <= stop:
                total = _turned(total, 13) * np.uint64(5) + np.uint64(0xE6546B64)
        total = (total ^ np.uint64(stop - start)) & _LOW
        total = (total ^ total >> np.uint64(16)) * np.uint64(0x85EBCA6B) & _LOW
        total = (total ^ total >> np.uint64(13)) * np.uint64(0xC2B2AE35) & _LOW
        hashes[row] = np.int64(total ^ total >> np.uint64(16))
