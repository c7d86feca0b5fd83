"""Codes for distinct words."""

from typing import NamedTuple

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array


class WordTable(NamedTuple):
    """A hash table from words to codes. The kernel `intern` fills it, and describes its arrays."""

    slots: Array
    keys: Array
    places: Array
    words: Array
    known: int

    @classmethod
    def empty(cls, size: int, room: int) -> "WordTable":
        """A table for `size` words, which must be a power of two, with `room` bytes for their text."""
        # Any thread may grow a table, and malloc would keep the outgrown ones for each thread apart.
        slots, keys = memory.empty(4 * size, np.int32), memory.empty(2 * size + 2, np.uint64)
        places = memory.empty(size + 1, np.int64)
        slots[:], keys[:], places[:] = -1, 0, 0
        return cls(slots, keys, places, memory.empty(room, np.uint8), 0)

    def with_words(self, text: Array, starts: Array, codes: Array) -> "WordTable":
        """Add the words at `starts`, and write their `codes`. Other threads may still read this table meanwhile."""
        from feedline.kernels.words import intern

        table, done = self, 0
        while True:
            count, known = intern(text, starts[done:], codes[done:], True, *table)
            done += count
            if done == len(codes):
                return table._replace(known=known)
            size, room = len(table.places) - 1, len(table.words)
            larger = WordTable.empty(2 * size, room) if known == size else WordTable.empty(size, 4 * room)
            table = larger.with_words(table.words, table.places[:known], np.empty(known, np.int32))  # same codes
