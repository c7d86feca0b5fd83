"""Giving each distinct token a code, as the rows are read."""

import threading
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array

FIRST_SIZE = 1 << 12


def key_of(token: Any) -> Any:
    """What tells tokens apart: 1, 1.0 and True are three, and one that cannot be hashed equals no other."""
    if type(token) is str:
        return token
    try:
        hash(token)
    except TypeError:
        return object()
    return type(token), token


def packed(words: Iterable[str]) -> bytes:
    return " ".join([*words, ""]).encode(errors="surrogatepass")


def unpacked(words: bytes) -> list[str]:
    return words.decode(errors="surrogatepass").split()


class Objects(dict[Any, int]):
    """Codes any tokens, for one thread."""

    def __init__(self) -> None:
        self._news: list[Any] = []

    def __missing__(self, text: str) -> int:
        return self._add(text, text)

    def codes(self, rows: Iterable[list[Any]]) -> Array:
        tokens = list(chain.from_iterable(rows))
        code = self.__getitem__ if set(map(type, tokens)) == {str} else self._code
        return np.fromiter(map(code, tokens), np.int32, len(tokens))

    def news(self) -> list[Any]:
        """The tokens that have got a code since the last call."""
        news, self._news = self._news, []
        return news

    def _code(self, token: Any) -> int:
        key = key_of(token)
        return self[key] if key in self else self._add(key, token)

    def _add(self, key: Any, token: Any) -> int:
        self[key] = code = len(self)
        self._news.append(token)
        return code


class WordTable(NamedTuple):
    """The words that have a code, as the kernel `intern` keeps them."""

    slots: Array
    keys: Array
    places: Array
    words: Array
    known: int

    @classmethod
    def empty(cls, size: int, room: int) -> "WordTable":
        """For `size` words, a power of two, of `room` bytes in all."""
        keys, places = np.zeros(2 * size + 2, np.uint64), np.zeros(size + 1, np.int64)
        return cls(np.full(4 * size, -1, np.int32), keys, places, np.empty(room, np.uint8), 0)

    def adding(self, text: Array, starts: Array, codes: Array) -> "WordTable":
        """Fill in `codes`. This table stays valid for the words that it knew."""
        from feedline.kernels.words import intern

        table, done = self, 0
        while True:
            count, known = intern(text, starts[done:], codes[done:], True, *table)
            done += count
            if done == len(codes):
                return table._replace(known=known)
            size, room = len(table.places) - 1, len(table.words)
            larger = WordTable.empty(2 * size, room) if known == size else WordTable.empty(size, 4 * room)
            table = larger.adding(table.words, table.places[:known], np.empty(known, np.int32))  # each keeps its code


class Scratch(threading.local):
    text: Array = np.empty(0, np.uint8)
    starts: Array = np.empty(0, np.int64)


class Words:
    """Codes the words in UTF-8 text, by kernels, on any threads. `size` is how many distinct ones to expect."""

    def __init__(self, lower: bool = False, size: int = 0) -> None:
        size = max(FIRST_SIZE, 1 << size.bit_length())
        self._lower, self._table = lower, WordTable.empty(size, 16 * size)
        self._adding, self._scratch = threading.Lock(), Scratch()

    def split(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        """The codes of the words in the rows `data[offsets[i]:offsets[i + 1]]`, and how many each row has."""
        from feedline.kernels.words import SLACK, find_words, intern

        lengths, own = np.empty(len(offsets) - 1, np.int64), self._scratch
        room = int(offsets[-1] - offsets[0]) + len(lengths) + SLACK
        if room > len(own.text):
            room += room // 4
            own.text, own.starts = np.empty(room, np.uint8), np.empty(room // 2 + SLACK, np.int64)
        # numba compiles anew for an array that is writable where the last was not.
        data, offsets = data.view(), offsets.view()
        data.flags.writeable = offsets.flags.writeable = False
        count = find_words(data, offsets, self._lower, own.text, own.starts, lengths)
        codes = np.empty(count, np.int32)
        intern(own.text, own.starts[:count], codes, False, *self._table)
        if len(new := np.flatnonzero(codes < 0)):
            added = np.empty(len(new), np.int32)
            with self._adding:
                self._table = self._table.adding(own.text, own.starts[new], added)
            codes[new] = added
        return codes, lengths

    def codes(self, text: bytes) -> Array:
        return self.split(np.frombuffer(text, np.uint8), np.array([0, len(text)]))[0]

    def distinct(self) -> tuple[bytes, Array | None]:
        """The words, each before a space; and the place among them of each code, unless that is the code itself.

        The kernel lowers only ASCII, and the rest is lowered here, which can make two words one. Lowering words is
        lowering their rows: the one letter that looks at its neighbours, Σ, stops at white space.
        """
        table = self._table
        words = table.words[: table.places[table.known]].tobytes()
        lowered = words.decode(errors="surrogatepass").lower().encode(errors="surrogatepass") if self._lower else words
        if lowered == words:
            return words, None
        merged = Words(size=table.known)
        places = merged.codes(lowered)
        return merged.distinct()[0], places
