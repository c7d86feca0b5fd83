"""Giving each distinct token a code, as the rows are read. A lexicon belongs to one thread."""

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


class Objects(dict[Any, int]):
    """A lexicon of any tokens."""

    def __init__(self) -> None:
        self.tokens: list[Any] = []

    def __missing__(self, text: str) -> int:
        return self._add(text, text)

    def codes(self, rows: Iterable[list[Any]]) -> Array:
        tokens = list(chain.from_iterable(rows))
        code = self.__getitem__ if set(map(type, tokens)) == {str} else self._code
        return np.fromiter(map(code, tokens), np.int32, len(tokens))

    def _code(self, token: Any) -> int:
        key = key_of(token)
        return self[key] if key in self else self._add(key, token)

    def _add(self, key: Any, token: Any) -> int:
        self[key] = code = len(self.tokens)
        self.tokens.append(token)
        return code


class Words:
    """A lexicon of the words in UTF-8 text, kept by kernels."""

    _known: int

    def __init__(self, lower: bool) -> None:
        self._lower = lower
        self._text, self._edges = np.empty(0, np.uint8), np.empty(0, np.int64)
        self._clear(FIRST_SIZE, 16 * FIRST_SIZE)

    def split(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        """The codes of the words in the rows `data[offsets[i]:offsets[i + 1]]`, and how many each row has."""
        from feedline.kernels.words import SLACK, find_words

        lengths = np.empty(len(offsets) - 1, np.int64)
        room = int(offsets[-1] - offsets[0]) + len(lengths) + SLACK
        if room > len(self._text):
            self._text, self._edges = np.empty(room + room // 4, np.uint8), np.empty(room + room // 4, np.int64)
        # numba compiles anew for an array that is writable where the last was not.
        data, offsets = data.view(), offsets.view()
        data.flags.writeable = offsets.flags.writeable = False
        count = find_words(data, offsets, self._lower, self._text, self._edges, lengths)
        return self._intern(self._text, self._edges[: 2 * count]), lengths

    def absorb(self, other: "Words") -> Array:
        """Add the words of another lexicon. Returns the code here of each code there."""
        return np.arange(self._known, dtype=np.int32) if other is self else self._intern(*other._listed())

    @property
    def tokens(self) -> list[str]:
        """The word of each code. Two may be equal, since the kernel lowers only ASCII.

        Lowering words is lowering their rows: the one letter that looks at its neighbours, Σ, stops at white space.
        """
        text = self._words[: self._starts[self._known]].tobytes().decode(errors="surrogatepass")
        return (text.lower() if self._lower else text).split()

    def _intern(self, text: Array, edges: Array) -> Array:
        from feedline.kernels.words import SLACK, intern

        codes, done = np.empty(len(edges) // 2, np.int32), 0
        while True:
            table = self._slots, self._keys, self._starts, self._words, self._known
            count, self._known = intern(text, edges[2 * done :], codes[done:], *table)
            done += count
            if done == len(codes):
                return codes
            listed, size = self._listed(), len(self._starts) - 1
            needed = self._starts[self._known] + edges[2 * done + 1] - edges[2 * done] + SLACK
            self._clear(2 * size if self._known == size else size, max(len(self._words), 4 * int(needed)))
            self._intern(*listed)  # in their order, so each keeps its code

    def _listed(self) -> tuple[Array, Array]:
        starts = self._starts[: self._known + 1]
        return self._words, np.stack([starts[:-1], starts[1:] - 1], axis=1).reshape(-1)

    def _clear(self, size: int, room: int) -> None:
        self._slots = np.full(4 * size, -1, np.int32)
        self._keys = np.zeros(2 * size, np.uint64)
        self._starts = np.zeros(size + 1, np.int64)
        self._words = np.empty(room, np.uint8)
        self._known = 0
