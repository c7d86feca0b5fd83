"""The numbering of tokens."""

import operator
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import DataError, FeedlineError, quoted
from feedline.text import counting, vocab_file
from feedline.text.counting import ADVICE, Candidate, FieldTokens, listed, training_columns
from feedline.text.settings import FixedSettings, setting
from feedline.text.specials import BOS, EOS, MASK, PAD, SEP, UNK, Special
from feedline.text.tokens import Lexicon

__all__ = ["BOS", "EOS", "MASK", "PAD", "SEP", "UNK", "Special", "Vocab"]

_USUAL = (UNK(), PAD())
_FINALIZING = threading.RLock()


class FinalizedError(FeedlineError, RuntimeError):
    """A vocabulary is finalised, and so cannot do this. Podium's programs expect a RuntimeError."""


class Vocab(FixedSettings, Picklable):
    """Numbers tokens: the specials first, then the others by falling frequency, ties by first appearance.

    It is finalised by a dataset's `finalize_fields`, or else at its first use, when it counts the training split.
    `vocab += tokens` counts more. `vocab[token]` is a number, and `vocab[number]` a token.

    `+=` also takes a set, whose tokens count in sorted order, or another vocabulary, whose counts and specials it adds.
    `+` gives a new vocabulary, which is finalised if the first is. The sum of two vocabularies has the sum of their
    `max_size` and the lower `min_freq`. Both must be finalised, or neither; unless both have kept their counts,
    each token of a finalised one counts once.

    Args:
        max_size: The most entries, specials included.
        min_freq: How often a token must occur to be given a number.
        specials: One `Special` or several. They replace the default, `(UNK(), PAD())`.
        keep_freqs: Keep the counts after finalising, for `get_freqs`.
        eager: Count every dataset that is loaded with it, held-out ones too.

    >>> vocab = Vocab(max_size=4)
    >>> vocab += "to be or not to be".split()
    >>> vocab.itos, vocab.numericalize(["be", "not"])
    (['<UNK>', '<PAD>', 'to', 'be'], array([3, 0]))
    """

    def __init__(
        self,
        max_size: int | None = None,
        min_freq: int = 1,
        specials: Special | Iterable[Special] | None = _USUAL,
        keep_freqs: bool = False,
        eager: bool = False,
    ) -> None:
        self._set_specials(_checked_specials(specials))
        self._max_size = arguments.whole_or_none("max_size", max_size, least=len(self._specials))
        self._min_freq = arguments.whole("min_freq", min_freq)
        self._keep_freqs = arguments.flag("keep_freqs", keep_freqs)
        self._eager = arguments.flag("eager", eager)
        self._freqs: counting.Frequencies = {}
        self._candidates: list[Candidate] = []
        self._finalized = self._by_use = False  # `_by_use`: finalised by its first use, not by finalize_fields

    @classmethod
    def from_itos(cls, itos: Iterable[Any]) -> Self:
        """A finalised vocabulary of these tokens, in this order. None leaves a number unused.

        >>> Vocab.from_itos([PAD(), "a", "b"]).stoi["b"]
        2
        """
        tokens = listed("itos", itos)
        if twice := [token for token, count in Counter(tokens).items() if count > 1 and token is not None]:
            raise ValueError(f"itos lists {quoted(twice[0])} twice, but a token has one number")
        vocab = cls(specials=[token for token in tokens if isinstance(token, Special)])
        vocab._set_tokens(tokens)
        return vocab

    @classmethod
    def from_stoi(cls, stoi: Mapping[Any, int]) -> Self:
        """A finalised vocabulary, given `{token: number}`.

        >>> Vocab.from_stoi({"b": 1, "a": 0}).itos
        ['a', 'b']
        """
        if not isinstance(stoi, Mapping):
            raise TypeError(f"stoi must be a dict from tokens to numbers, not {quoted(stoi)}")
        tokens = {arguments.whole(f"the number of {quoted(token)}", index): token for token, index in stoi.items()}
        if len(tokens) < len(stoi):
            raise ValueError(f"stoi gives the number {Counter(stoi.values()).most_common(1)[0][0]} to several tokens")
        return cls.from_itos(map(tokens.get, range(max(tokens, default=-1) + 1)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a JSON file, for `load`.

        >>> Vocab.from_itos([UNK(), "a"]).save("vocab.json")
        """
        vocab_file.write(path, self.itos, self._freqs if self._keep_freqs else None)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Your own `Special` classes must be defined by then; no code is imported or run.

        >>> Vocab.from_itos([UNK(), "a"]).save("vocab.json")
        >>> Vocab.load("vocab.json").itos
        ['<UNK>', 'a']
        """
        with vocab_file.naming_file(path):
            itos, freqs = vocab_file.read(path)
            vocab = cls.from_itos(itos)
        vocab._freqs, vocab._keep_freqs = freqs or {}, freqs is not None
        return vocab

    @property
    def itos(self) -> list[Any]:
        """The token of each number."""
        self._settle()
        return self._itos

    @property
    def stoi(self) -> dict[Any, int]:
        """The number of each token."""
        self._settle()
        return self._stoi

    @setting
    def specials(self) -> tuple[Special, ...]:
        """The special tokens, in the order of their numbers."""
        return self._specials

    @setting
    def eager(self) -> bool:
        """As it was given."""
        return self._eager

    @setting
    def is_finalized(self) -> bool:
        """Whether its numbers are fixed. Asking does not fix them."""
        return self._finalized

    def finalize(self) -> None:
        """Fix the numbers, if they are not fixed yet, from the training split and whatever `+=` has added.

        >>> vocab = Vocab()
        >>> vocab += ["a", "b", "b"]
        >>> vocab.finalize()
        >>> vocab["b"]
        2
        """
        if not self._finalized:
            with _FINALIZING:
                if not self._finalized:
                    self._finalize_from([training_columns(self._candidates)] if self._awaits_split else [])
                    self._by_use = True

    def get_freqs(self) -> Counter[Any]:
        """How often each token occurred, also those that get no number. Once finalised, it needs `keep_freqs=True`.

        Until then these are the counts so far. But with `keep_freqs=True`, a training split that is yet to be counted
        is counted now, which finalises the vocabulary.

        >>> vocab = Vocab()
        >>> vocab += ["a", "b", "b"]
        >>> vocab.get_freqs()
        Counter({'b': 2, 'a': 1})
        """
        if self._keep_freqs and self._awaits_split:
            self._settle()
        return Counter(self._counts())

    def get_padding_index(self) -> int:
        """The number of `PAD`.

        >>> Vocab().get_padding_index()
        1
        """
        if PAD() not in self._stoi:
            raise ValueError("this vocabulary has no padding token. Put PAD() among its specials")
        return self._stoi[PAD()]

    def numericalize(self, data: str | Iterable[Any]) -> Array:
        """The numbers of a token, or of several. An unknown one is `UNK`, or an error where there is no `UNK`.

        >>> Vocab.from_itos([UNK(), "a"]).numericalize(["a", "b"])
        array([1, 0])
        """
        tokens = [data] if isinstance(data, str) else list(data)
        numbers = self._numbers(Lexicon(tokens))
        if (numbers < 0).any():
            raise DataError(unknown(tokens[numbers.argmin()]))
        return numbers

    def reverse_numericalize(self, numericalized_data: Iterable[int]) -> list[Any]:
        """The tokens of these numbers.

        >>> Vocab.from_itos(["a", "b"]).reverse_numericalize([1, 1, 0])
        ['b', 'b', 'a']
        """
        return [self[operator.index(index)] for index in numericalized_data]

    def __getitem__(self, key: Any) -> Any:
        """The token of an integer, or the number of any other token."""
        if not isinstance(key, int | np.integer):
            return self.stoi[key]
        if not 0 <= key < len(self):
            raise IndexError(f"there is no token {key} in a vocabulary of {len(self)}")
        return self._itos[key]

    def __iadd__(self, tokens: "Iterable[Any] | Vocab") -> Self:
        if self._finalized:
            raise FinalizedError("this vocabulary is finalised, and cannot change. Add tokens before its first use.")
        if isinstance(tokens, Vocab):
            counts, specials = dict(tokens._counts()), _united(self._specials, tokens._specials)
            arguments.whole_or_none("max_size", self._max_size, least=len(specials))
            self._set_specials(specials)
        else:
            # A set of strings has another order in each process, and the order breaks ties.
            ordered = sorted(tokens, key=_set_order) if isinstance(tokens, set | frozenset) else tokens
            counts = Counter(listed("what is added to a Vocab", ordered))
        counting.add(self._freqs, counts.items())
        self._drop_specials()
        return self

    def __add__(self, other: "Iterable[Any] | Vocab") -> "Vocab":
        parts: list[Any] = [self, other]
        if not isinstance(other, Vocab):
            total = Vocab(self._max_size, self._min_freq, self._specials, self._keep_freqs)
        elif self._finalized != other._finalized:
            raise FinalizedError("only one of these vocabularies is finalised. Call finalize() on the other.")
        else:
            size = None if self._max_size is None or other._max_size is None else self._max_size + other._max_size
            specials, keep = _united(self._specials, other._specials), self._keep_freqs or other._keep_freqs
            counted = not self._finalized or (self._keep_freqs and other._keep_freqs)
            # Without counts, min_freq would drop the tokens that have passed it already.
            total = Vocab(size, min(self._min_freq, other._min_freq) if counted else 1, specials, keep)
            parts = parts if counted else [self._itos, other._itos]
        for part in parts:
            total += part
        if self._finalized:
            total.finalize()
        return total

    def __len__(self) -> int:
        return len(self.itos)

    def __bool__(self) -> bool:
        return True  # or `if vocab:` would call __len__, which finalises it

    def __iter__(self) -> Iterator[Any]:
        return iter(self.itos)

    def __contains__(self, token: object) -> bool:
        return token in self.stoi

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Vocab) and self.itos == other.itos)

    def __repr__(self) -> str:
        size = len(self._itos if self._finalized else self._freqs)
        return (
            f"{type(self).__name__}({{specials: {self._specials!r}, eager: {self._eager}, "
            f"is_finalized: {self._finalized}, size: {size}}})"
        )

    @property
    def _awaits_split(self) -> bool:
        """Whether finalising it would count a training split."""
        return bool(self._candidates) and not (self._eager and self._freqs)

    def _settle(self) -> None:
        """Finalise it for a use. Unasked, it is never finalised with nothing in it."""
        if not self._finalized:
            with _FINALIZING:
                if not (self._finalized or self._freqs or self._candidates):
                    raise FeedlineError(f"this vocabulary has counted nothing, and no training split uses it. {ADVICE}")
                self.finalize()

    def _counts(self) -> counting.Frequencies:
        if self._finalized and not self._keep_freqs:
            raise FinalizedError("this vocabulary has not kept its counts. Make it with Vocab(keep_freqs=True).")
        return self._freqs

    def _set_specials(self, specials: tuple[Special, ...]) -> None:
        self._specials = specials
        self._itos: list[Any] = list(specials)
        self._stoi: dict[Any, int] = {token: index for index, token in enumerate(specials)}

    def _numbers(self, lexicon: Lexicon) -> Array:
        """The number of each of the lexicon's tokens, with -1 for an unknown one if there is no UNK."""
        return lexicon.numbers(self.stoi, self.stoi.get(UNK(), -1))

    def _count(self, columns: Sequence[FieldTokens], limits: counting.VocabLimits | None = None) -> None:
        counting.add_columns(self._freqs, [column for column in columns if column.field.vocab is self], limits)
        self._drop_specials()

    def _drop_specials(self) -> None:
        for token in (None, *self._specials):
            self._freqs.pop(token, None)

    def _finalize_from(self, datasets: Sequence[Sequence[FieldTokens]]) -> None:
        limits = counting.VocabLimits(self._min_freq, self._max_size)
        may_prune = len(datasets) == 1 and not self._freqs and not self._keep_freqs
        for columns in () if self._eager and self._freqs else datasets:
            self._count(columns, limits if may_prune else None)
        self._set_tokens([*self._specials, *limits.tokens(self._freqs)][: self._max_size])

    def _set_tokens(self, itos: list[Any]) -> None:
        self._itos, self._stoi = itos, {token: index for index, token in enumerate(itos) if token is not None}
        self._freqs, self._candidates = self._freqs if self._keep_freqs else {}, []
        self._finalized = True


def unknown(token: Any) -> str:
    return (
        f"the token {quoted(token)} is not in the vocabulary, which has no UNK. Put UNK() among its specials, count "
        "these rows too with finalize_fields, or leave them out with filtered."
    )


def _united(first: tuple[Special, ...], second: tuple[Special, ...]) -> tuple[Special, ...]:
    return tuple(dict.fromkeys(first + second))


def _set_order(token: Any) -> tuple[str, Any]:
    return type(token).__name__, token if isinstance(token, str | int | float) else repr(token)


def _checked_specials(given: Any) -> tuple[Special, ...]:
    specials = () if given is None else (given,) if isinstance(given, str | type) else tuple(given)
    for special in specials:
        if not isinstance(special, Special):
            raise TypeError(f"specials must be instances of Special, such as UNK() or PAD(), not {quoted(special)}")
    if len(set(specials)) < len(specials):
        raise ValueError(f"specials has two tokens of one class: {quoted(specials, 200)}")
    return specials
