"""The numbering of tokens, and its JSON file."""

import json
import operator
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import DataError, FeedlineError, quoted
from feedline.text import counting, specials
from feedline.text.counting import Candidate, FieldTokens, training_columns
from feedline.text.settings import FixedSettings
from feedline.text.specials import BOS, EOS, MASK, PAD, SEP, UNK, Special
from feedline.text.tokens import Lexicon

__all__ = ["BOS", "EOS", "MASK", "PAD", "SEP", "UNK", "Special", "Vocab"]

VERSION = 1
MARK = "feedline_vocab"
_USUAL = (UNK(), PAD())
_FINALIZING = threading.RLock()


class Vocab(FixedSettings, Picklable):
    """Numbers tokens: the specials first, then the others by falling frequency, ties by first appearance.

    It is finalised by a dataset's `finalize_fields`, or else at its first use, when it counts the training split.
    `vocab += tokens` counts more. `vocab[token]` is a number, and `vocab[number]` a token.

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
        self._specials = _checked_specials(specials)
        self._max_size = arguments.whole_or_none("max_size", max_size, least=len(self._specials))
        self._min_freq = arguments.whole("min_freq", min_freq)
        self._keep_freqs = arguments.flag("keep_freqs", keep_freqs)
        self._eager = arguments.flag("eager", eager)
        self._freqs: counting.Frequencies = {}
        self._candidates: list[Candidate] = []
        self._itos: list[Any] = list(self._specials)
        self._stoi: dict[Any, int] = {token: index for index, token in enumerate(self._itos)}
        self._finalized = self._by_use = False  # `_by_use`: finalised by its first use, not by finalize_fields

    @classmethod
    def from_itos(cls, itos: Iterable[Any]) -> Self:
        """A finalised vocabulary of these tokens, in this order. None leaves a number unused.

        >>> Vocab.from_itos([PAD(), "a", "b"]).stoi["b"]
        2
        """
        tokens = _listed("itos", itos)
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
        _write(path, self.itos, self._freqs if self._keep_freqs else None)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Your own `Special` classes must be defined by then; no code is imported or run.

        >>> Vocab.from_itos([UNK(), "a"]).save("vocab.json")
        >>> Vocab.load("vocab.json").itos
        ['<UNK>', 'a']
        """
        with _naming_file(path):
            itos, freqs = _read(path)
            vocab = cls.from_itos(itos)
        vocab._freqs, vocab._keep_freqs = freqs or {}, freqs is not None
        return vocab

    @property
    def itos(self) -> list[Any]:
        """The token of each number."""
        self.finalize()
        return self._itos

    @property
    def stoi(self) -> dict[Any, int]:
        """The number of each token."""
        self.finalize()
        return self._stoi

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
                    counted = self._freqs and (self._eager or not self._candidates)
                    self._finalize_from([] if counted else [training_columns(self._candidates)])
                    self._by_use = True

    def get_freqs(self) -> Counter[Any]:
        """How often each token occurred, also those that got no number. It needs `keep_freqs=True`.

        >>> vocab = Vocab(keep_freqs=True)
        >>> vocab += ["a", "b", "b"]
        >>> vocab.get_freqs()
        Counter({'b': 2, 'a': 1})
        """
        self.finalize()
        if not self._keep_freqs:
            raise FeedlineError("this vocabulary has not kept its counts. Make it with Vocab(keep_freqs=True).")
        return Counter(self._freqs)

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

    def __iadd__(self, tokens: Iterable[Any]) -> Self:
        if self._finalized:
            raise FeedlineError("this vocabulary is finalised, and cannot change. Add tokens before its first use.")
        counting.add(self._freqs, Counter(_listed("what is added to a Vocab", tokens)).items())
        self._drop_specials()
        return self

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


def _listed(name: str, tokens: Any) -> list[Any]:
    if isinstance(tokens, str | bytes | set | frozenset | Mapping) or not isinstance(tokens, Iterable):
        raise TypeError(f"{name} must be a list of tokens, not {quoted(tokens)}")
    return [token.item() if isinstance(token, np.generic) else token for token in tokens]


def _checked_specials(given: Any) -> tuple[Special, ...]:
    specials = () if given is None else (given,) if isinstance(given, str | type) else tuple(given)
    for special in specials:
        if not isinstance(special, Special):
            raise TypeError(f"specials must be instances of Special, such as UNK() or PAD(), not {quoted(special)}")
    if len(set(specials)) < len(specials):
        raise ValueError(f"specials has two tokens of one class: {quoted(specials, 200)}")
    return specials


def _write(path: str | os.PathLike[str], itos: list[Any], freqs: dict[Any, int] | None) -> None:
    counts = None if freqs is None else [[_encoded(token), count] for token, count in freqs.items()]
    text = json.dumps({MARK: VERSION, "itos": list(map(_encoded, itos)), "freqs": counts}, indent=0)
    target = Path(path).expanduser()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")  # every rank may save at once
    try:
        partial.write_text(text + "\n", "utf-8")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _read(path: str | os.PathLike[str]) -> tuple[list[Any], dict[Any, int] | None]:
    saved = json.loads(Path(path).expanduser().read_bytes())
    if arguments.whole(MARK, saved[MARK], least=1) > VERSION:
        raise DataError(f"it has format version {quoted(saved[MARK])}, from a newer release. Upgrade feedline.")
    itos = list(map(_decoded, _listed("itos", saved["itos"])))
    if saved["freqs"] is None:
        return itos, None
    pairs = (_listed("an entry of freqs", pair) for pair in _listed("freqs", saved["freqs"]))
    return itos, {_decoded(token): arguments.whole("a count", count) for token, count in pairs}


@contextmanager
def _naming_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever is wrong with a vocabulary's file becomes a DataError with its path."""
    name = os.fspath(path)
    try:
        yield
    except DataError as error:
        error.path = name
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        problem = (
            f"this is no file that Vocab.save wrote, or it is damaged ({quoted(error, 100)}). For another library's "
            "vocabulary, use Vocab.from_itos or Vocab.from_stoi."
        )
        raise DataError(problem, path=name) from None


def _encoded(token: Any) -> Any:
    if isinstance(token, Special):
        return {"special": _name(type(token)), "token": str(token)}
    if token is not None and not isinstance(token, str | int | float):
        raise TypeError(f"JSON holds tokens that are text or numbers, not {quoted(token)}. Pickle this vocabulary")
    return token


def _decoded(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return _encoded(entry)
    name = entry["special"]
    classes = list(_classes(Special))
    # A class that was saved from __main__ is often loaded from a module, so its bare name counts too.
    own = str(name).rpartition(".")[2]
    alike = [kind for kind in classes if kind.__name__ == own and kind.__module__ != specials.__name__]
    found = [kind for kind in classes if _name(kind) == name] or (alike if len(set(map(_name, alike))) == 1 else [])
    if not found:
        raise DataError(f"it has a special token of the class {quoted(name, 200)}. Define or import that class first.")
    return found[-1](entry["token"])  # the latest definition, since a notebook's cell may have run twice


def _name(kind: type) -> str:
    return kind.__name__ if kind.__module__ == specials.__name__ else f"{kind.__module__}.{kind.__qualname__}"


def _classes(kind: type[Special]) -> Iterator[type[Special]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _classes(subclass)
