"""The tokens that codes stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import ranges
from feedline.data.pickling import Picklable
from feedline.text.coders import Words, packed, unpacked
from feedline.text.specials import Special


@dataclass(frozen=True, eq=False)
class Lexicon(Picklable):
    """The token of each code: first the `words`, then the `objects`. None is a missing value.

    The words all differ, and are in UTF-8, each before a space: most are too rare for a vocabulary, and never need to
    be strings. An object may equal another token. A lexicon may hold tokens that no row has.
    """

    objects: list[Any]
    words: bytes = b""

    def __len__(self) -> int:
        return self.word_count + len(self.objects)

    @property
    def word_count(self) -> int:
        return len(self._edges) - 1

    @property
    def distinct(self) -> bool:
        """Whether no two tokens can be equal."""
        return bool(self.words) and all(isinstance(token, Special) for token in self.objects)

    @cached_property
    def tokens(self) -> list[Any]:
        return unpacked(self.words) + self.objects

    def at(self, codes: Array) -> list[Any]:
        """The tokens of these codes, without making the others."""
        count = self.word_count
        chosen = codes[codes < count]
        starts, ends = self._edges[chosen], self._edges[chosen + 1]
        words = iter(unpacked(np.frombuffer(self.words, np.uint8)[ranges(starts, ends - starts)].tobytes()))
        return [next(words) if code < count else self.objects[code - count] for code in codes.tolist()]

    def numbers(self, stoi: Mapping[Any, int], unknown: int) -> Array:
        """`stoi.get(token, unknown)` for each token."""
        numbers = np.array([stoi.get(token, unknown) for token in self.objects], np.int64)
        return np.append(self._word_numbers(stoi, unknown), numbers) if self.words else numbers

    def _word_numbers(self, stoi: Mapping[Any, int], unknown: int) -> Array:
        sought = {token: number for token, number in stoi.items() if _is_word(token)}
        count = self.word_count
        coder = Words(size=count + len(sought))
        coder.codes(self.words)  # 0, 1, 2 and so on
        numbers = np.full(count + len(sought), unknown, np.int64)
        numbers[coder.codes(packed(sought))] = np.fromiter(sought.values(), np.int64)
        return numbers[:count]

    @cached_property
    def _edges(self) -> Array:
        return np.append(0, 1 + np.flatnonzero(np.frombuffer(self.words, np.uint8) == ord(" ")))


def _is_word(token: Any) -> bool:
    return isinstance(token, str) and not isinstance(token, Special) and token.split() == [token]
