"""Giving each distinct token a code, as the rows are read."""

import threading
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.word_table import WordTable

FIRST_SIZE = 1 << 12


def key_of(token: Any) -> Any:
    """A dict key under which 1, 1.0 and True are three tokens. An unhashable token gets a new key each time."""
    if type(token) is str:
        return token
    try:
        hash(token)
    except TypeError:
        return object()
    return type(token), token


def join_words(words: Iterable[str]) -> bytes:
    return " ".join([*words, ""]).encode(errors="surrogatepass")


def split_words(words: bytes) -> list[str]:
    return words.decode(errors="surrogatepass").split()


class ObjectCoder(dict[Any, int]):
    """Gives codes to tokens of any type, in Python. Each thread needs its own."""

    def __init__(self) -> None:
        self._new_tokens: list[Any] = []

    def __missing__(self, text: str) -> int:
        return self._add(text, text)

    def codes(self, rows: Iterable[list[Any]]) -> Array:
        tokens = list(chain.from_iterable(rows))
        code = self.__getitem__ if set(map(type, tokens)) == {str} else self._code
        return np.fromiter(map(code, tokens), np.int32, len(tokens))

    def new_tokens(self) -> list[Any]:
        """The tokens that have got a code since the last call."""
        new_tokens, self._new_tokens = self._new_tokens, []
        return new_tokens

    def _code(self, token: Any) -> int:
        key = key_of(token)
        return self[key] if key in self else self._add(key, token)

    def _add(self, key: Any, token: Any) -> int:
        self[key] = code = len(self)
        self._new_tokens.append(token)
        return code


class Scratch(threading.local):
    text: Array = np.empty(0, np.uint8)
    starts: Array = np.empty(0, np.int64)


class WordCoder:
    """Splits UTF-8 text and gives codes to its words, in kernels. Thread-safe. It expects `size` distinct words."""

    def __init__(self, lower: bool = False, size: int = 0) -> None:
        size = max(FIRST_SIZE, 1 << size.bit_length())
        self._lower, self._table = lower, WordTable.empty(size, 16 * size)
        self._lock, self._scratch = threading.Lock(), Scratch()

    def split(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        """The codes of the words in the rows `data[offsets[i]:offsets[i + 1]]`, and how many each row has."""
        from feedline.kernels.words import SLACK, find_words, intern

        lengths, scratch = np.empty(len(offsets) - 1, np.int64), self._scratch
        room = int(offsets[-1] - offsets[0]) + len(lengths) + SLACK
        if room > len(scratch.text):
            room += room // 4
            scratch.text, scratch.starts = memory.empty(room, np.uint8), memory.empty(room // 2 + SLACK, np.int64)
        # Always read-only, or numba would compile the kernel once for each mix of writable and read-only arrays.
        data, offsets = data.view(), offsets.view()
        data.flags.writeable = offsets.flags.writeable = False
        count = find_words(data, offsets, self._lower, scratch.text, scratch.starts, lengths)
        codes = np.empty(count, np.int32)
        intern(scratch.text, scratch.starts[:count], codes, False, *self._table)
        if len(new := np.flatnonzero(codes < 0)):
            added = np.empty(len(new), np.int32)
            with self._lock:
                self._table = self._table.with_words(scratch.text, scratch.starts[new], added)
            codes[new] = added
        return codes, lengths

    def codes(self, text: bytes) -> Array:
        return self.split(np.frombuffer(text, np.uint8), np.array([0, len(text)]))[0]

    def distinct(self) -> tuple[bytes, Array | None]:
        """The words, each followed by a space; and a table from each code to its word's index, or None if they agree.

        The kernel lowercases only ASCII. The rest is done here, which can merge two words. That equals lowercasing
        whole rows: only Σ depends on its neighbours, and never on those beyond white space.
        """
        table = self._table
        words = table.words[: table.places[table.known]].tobytes()
        lowered = words.decode(errors="surrogatepass").lower().encode(errors="surrogatepass") if self._lower else words
        if lowered == words:
            return words, None
        merged = WordCoder(size=table.known)
        places = merged.codes(lowered)
        return merged.distinct()[0], places
