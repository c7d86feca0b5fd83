"""Ready hooks for a field."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from feedline.errors import quoted
from feedline.text.field import spacy

__all__ = ["RegexReplace", "remove_stopwords"]


class RegexReplace:
    r"""A pre-tokenize hook that replaces patterns, in turn.

    Args:
        replace_patterns: Pairs of a pattern and its replacement, as `re.sub` takes them.

    >>> RegexReplace([(r"<br\s*/>", " "), (r"\d+", "0")])("in 1984<br />again")
    'in 0 again'
    """

    def __init__(self, replace_patterns: Iterable[tuple[str | re.Pattern[str], Any]]) -> None:
        self._pairs = []
        for pair in replace_patterns:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"RegexReplace takes a list of (pattern, replacement) pairs, but found {quoted(pair)}")
            try:
                self._pairs.append((re.compile(pair[0]), pair[1]))
            except re.error as error:
                raise ValueError(f"{quoted(pair[0])} is no regular expression: {error}") from None

    def __call__(self, raw: str) -> str:
        for pattern, replacement in self._pairs:
            raw = pattern.sub(replacement, raw)
        return raw


@dataclass(frozen=True)
class _StopWords:
    words: frozenset[str]

    def __call__(self, raw: Any, tokens: Iterable[Any]) -> tuple[Any, list[Any]]:
        return raw, [token for token in tokens if str(token) not in self.words]


def remove_stopwords(language: str | Iterable[str] = "en") -> _StopWords:
    """A post-tokenize hook that drops stop words. Case counts, so lower the text first.

    Args:
        language: The words, or the code of a language whose list spaCy has.

    >>> remove_stopwords(["a", "the"])(None, ["a", "gem"])
    (None, ['gem'])
    """
    if isinstance(language, str):
        language = spacy().util.get_lang_class(language).Defaults.stop_words
    return _StopWords(frozenset(language))
