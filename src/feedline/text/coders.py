"""Giving each distinct token a code, as the rows are read. A coder belongs to one thread."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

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
    """Codes any tokens."""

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


class Words:
    """Codes the words in UTF-8 text, by kernels. `size` is how many distinct ones to expect."""

    _known: int

    def __init__(self, lower: bool = False, size: int = 0) -> None:
        self._lower, self._told = lower, 0
        self._text, self._starts = np.empty(0, np.uint8), np.empty(0, np.int64)
        size = max(FIRST_SIZE, 1 << size.bit_length())
        self._clear(size, 16 * size)

    def split(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        """The codes of the words in the rows `data[offsets[i]:offsets[i + 1]]`, and how many each row has."""
        from feedline.kernels.words import SLACK, find_words

        lengths = np.empty(len(offsets) - 1, np.int64)
        room = int(offsets[-1] - offsets[0]) + len(lengths) + SLACK
        if room > len(self._text):
            room += room // 4
            self._text, self._starts = np.empty(room, np.uint8), np.empty(room // 2 + SLACK, np.int64)
        # numba compiles anew for an array that is writable where the last was not.
        data, offsets = data.view(), offsets.view()
        data.flags.writeable = offsets.flags.writeable = False
        count = find_words(data, offsets, self._lower, self._text, self._starts, lengths)
        return self._intern(self._text, self._starts[:count]), lengths

    def codes(self, text: bytes) -> Array:
        return self.split(np.frombuffer(text, np.uint8), np.array([0, len(text)]))[0]

    def news(self) -> bytes:
        """The words that have got a code since the last call, each before a space.

        Two may be equal, since the kernel lowers only ASCII. Lowering words is lowering their rows: the one letter that
        looks at its neighbours, Σ, stops at white space.
        """
        news, self._told = self._words[self._places[self._told] : self._places[self._known]].tobytes(), self._known
        return news.decode(errors="surrogatepass").lower().encode(errors="surrogatepass") if self._lower else news

    def _intern(self, text: Array, starts: Array) -> Array:
        from feedline.kernels.words import intern

        codes, done = np.empty(len(starts), np.int32), 0
        while True:
            table = self._slots, self._keys, self._places, self._words, self._known
            count, self._known = intern(text, starts[done:], codes[done:], *table)
            done += count
            if done == len(codes):
                return codes
            listed, size, room = (self._words, self._places[: self._known]), len(self._places) - 1, len(self._words)
            self._clear(*((2 * size, room) if self._known == size else (size, 4 * room)))
            self._intern(*listed)  # in their order, so each keeps its code

    def _clear(self, size: int, room: int) -> None:
        self._slots = np.full(4 * size, -1, np.int32)
        self._keys = np.zeros(2 * size + 2, np.uint64)
        self._places = np.zeros(size + 1, np.int64)
        self._words = np.empty(room, np.uint8)
        self._known = 0
