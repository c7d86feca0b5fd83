"""Ready hooks for a field. Those that wrap NLTK, sacremoses or spaCy import it when they are made."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from feedline import arguments
from feedline.errors import quoted
from feedline.text.hooks import Hook, TextHook, TokensHook, WordHook
from feedline.text.tokenizers import get_tokenizer, library, spacy_pipeline

__all__ = [
    "MosesNormalizer",
    "NLTKStemmer",
    "RegexReplace",
    "SpacyLemmatizer",
    "SpacySentencizer",
    "as_posttokenize_hook",
    "get_tokenizer",
    "remove_stopwords",
]

_SNOWBALL = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nb": "norwegian",
    "nl": "dutch",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "sv": "swedish",
}


class RegexReplace(TextHook):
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
class _StopWords(TokensHook):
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
        language = library("spacy").util.get_lang_class(language).Defaults.stop_words
    return _StopWords(frozenset(language))


@dataclass(frozen=True)
class _EachToken(TokensHook):
    hook: Hook

    def __call__(self, raw: Any, tokens: Iterable[Any]) -> tuple[Any, Any]:
        return raw, self.hook(tokens) if isinstance(tokens, str) else list(map(self.hook, tokens))


def as_posttokenize_hook(hook: Hook) -> Hook:
    """A post-tokenize hook that runs a pre-tokenize hook on each token.

    Args:
        hook: A function `raw -> raw`. A ready hook that takes tokens already is returned as it is.

    >>> as_posttokenize_hook(RegexReplace([("[0-9]", "0")]))(None, ["in", "1984"])
    (None, ['in', '0000'])
    """
    return hook if isinstance(hook, TokensHook) else _EachToken(arguments.function("hook", hook))


# The hooks below hold only their arguments, so their pickles are small. What they load is kept for the process.


class MosesNormalizer(TextHook):
    """A pre-tokenize hook that normalises punctuation and spaces, by sacremoses: „a“ becomes "a".

    Args:
        language: The code of the language whose rules apply.
    """

    def __init__(self, language: str = "en") -> None:
        self._language = language
        _normalizer(language)

    def __call__(self, raw: str) -> Any:
        return _normalizer(self._language).normalize(raw)


@cache
def _normalizer(language: str) -> Any:
    return library("sacremoses").MosesPunctNormalizer(language)


class NLTKStemmer(WordHook):
    """A post-tokenize hook that cuts each word to its stem, by NLTK's Snowball: "playing" becomes "play".

    It keeps a field on the fast path.

    Args:
        language: A language's code or English name, or "porter".
        ignore_stopwords: Leave stop words as they are. It needs NLTK's corpus "stopwords".
    """

    def __init__(self, language: str = "en", ignore_stopwords: bool = False) -> None:
        self._language = _SNOWBALL.get(language, language)
        if self._language not in (*_SNOWBALL.values(), "porter"):
            raise ValueError(f'language must be one of {", ".join(_SNOWBALL)}, or "porter", not {quoted(language)}')
        self._ignores = arguments.flag("ignore_stopwords", ignore_stopwords)
        self._changed([])

    def _changed(self, words: list[Any]) -> list[Any]:
        return list(map(_stemmer(self._language, self._ignores).stem, words))


@cache
def _stemmer(language: str, ignore_stopwords: bool) -> Any:
    try:
        return library("nltk.stem").SnowballStemmer(language, ignore_stopwords)
    except LookupError as error:
        error.add_note('ignore_stopwords needs NLTK\'s list: install it with "python -m nltk.downloader stopwords".')
        raise


class SpacyLemmatizer(TokensHook):
    """A post-tokenize hook that gives each word its lemma, by spaCy: "books" becomes "book".

    Args:
        language: A language's code, which stands for its small model, or a model's name.
        mode: "lookup" finds each word in a table, and needs the package spacy-lookups-data. "rule" runs the model,
            which also weighs the part of speech.
    """

    def __init__(self, language: str = "en", mode: str = "lookup") -> None:
        self._language, self._mode = language, arguments.one_of("mode", mode, "lookup", "rule")
        _lemmatizer(language, mode)

    def __call__(self, raw: Any, tokens: Iterable[Any]) -> tuple[Any, list[str]]:
        pipeline = _lemmatizer(self._language, self._mode)
        words = library("spacy.tokens").Doc(
            pipeline.vocab, [tokens] if isinstance(tokens, str) else list(map(str, tokens))
        )
        return raw, [word.lemma_ for word in pipeline(words, disable=["parser", "ner"])]


@cache
def _lemmatizer(language: str, mode: str) -> Any:
    if mode == "rule":
        pipeline = spacy_pipeline(_model_of(language))
        if not any("lemmatizer" in name for name in pipeline.pipe_names):
            raise ValueError(f'the model {quoted(_model_of(language))} has no lemmatizer. Use mode="lookup"')
        return pipeline
    pipeline = library("spacy").blank(language if len(language) == 2 else spacy_pipeline(language).lang)
    try:
        pipeline.add_pipe("lemmatizer", config={"mode": "lookup"}).initialize()
    except ValueError as error:
        error.add_note(
            'This needs spaCy\'s tables: pip install spacy-lookups-data. With a model, mode="rule" needs none.'
        )
        raise
    return pipeline


class SpacySentencizer:
    """Splits a text into its sentences, by a spaCy model. It serves as a field's tokenizer.

    Args:
        language: A language's code, which stands for its small model, or a model's name.
    """

    def __init__(self, language: str = "en") -> None:
        self._model = _model_of(language)
        spacy_pipeline(self._model)

    def __call__(self, data: str) -> list[str]:
        return [sentence.text for sentence in spacy_pipeline(self._model)(data, disable=["ner"]).sents]


def _model_of(language: str) -> str:
    return f"{language}_core_{'web' if language in ('en', 'zh') else 'news'}_sm" if len(language) == 2 else language
