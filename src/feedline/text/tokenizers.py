"""Tokenizers by name, and the libraries behind them and the ready hooks, which are imported on use."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from feedline.columns.column import is_instance
from feedline.errors import quoted

Tokenizer = Callable[[Any], Any]

_NAMES = '"split", "split-SEPARATOR", "spacy", "spacy-MODEL", "toktok", "moses"'


def get_tokenizer(tokenizer: Any) -> Tokenizer:
    """The function that a field tokenizes with, from a text to its tokens.

    Args:
        tokenizer: "split", "split-SEPARATOR", "spacy", "spacy-MODEL", "toktok" (NLTK's), "moses" (from sacremoses), a
            Hugging Face tokenizer, or a function, which is returned as it is.

    >>> get_tokenizer("split-,")("a gem,dull")
    ['a gem', 'dull']
    """
    if not is_tokenizer(tokenizer):
        raise ValueError(f"tokenizer must be {_NAMES} or a function, not {quoted(tokenizer)}")
    if isinstance(tokenizer, str):
        return _named(tokenizer)
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        return partial(_encoded_tokens, tokenizer)
    # Calling one from transformers would give ids and masks.
    function: Tokenizer = tokenizer.tokenize if hasattr(tokenizer, "convert_tokens_to_ids") else tokenizer
    return function


def is_tokenizer(value: Any) -> bool:
    known = is_instance(value, "tokenizers", "Tokenizer") or hasattr(value, "convert_tokens_to_ids")
    return known or callable(value) or isinstance(value, str)


def _named(name: str) -> Tokenizer:
    kind, _, detail = name.partition("-")
    if kind == "split" and (detail or name == kind):
        return partial(str.split, sep=detail) if detail else str.split
    if kind == "spacy":
        spacy_pipeline(model := detail or "en_core_web_sm")  # loaded here, so that a missing model fails early
        return SpacyWords(model)
    if name in ("toktok", "moses"):
        _word_splitter(name)
        return partial(_split_words, name)
    raise ValueError(f"tokenizer must be {_NAMES}, a function or None, not {quoted(name)}")


@dataclass(frozen=True)
class SpacyWords:
    """spaCy's tokenizer. It holds only the model's name, which keeps its pickle small."""

    model: str

    def __call__(self, text: str) -> list[str]:
        return [token.text for token in spacy_pipeline(self.model).tokenizer(text)]


def library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        name = {"spacy": "spaCy", "nltk": "NLTK"}.get(package, package)
        error.add_note(f"This needs {name}: pip install {package}")
        raise


@cache
def spacy_pipeline(model: str) -> Any:
    """A model, or for a language's code its rules alone."""
    try:
        return library("spacy").blank(model) if len(model) == 2 else library("spacy").load(model)
    except OSError as error:
        error.add_note(
            f'Install the model with "python -m spacy download {model}". A tokenizer needs none if it names a '
            'language, as in "spacy-en".'
        )
        raise


@cache
def _word_splitter(name: str) -> Any:
    return library("nltk.tokenize").ToktokTokenizer() if name == "toktok" else library("sacremoses").MosesTokenizer()


def _split_words(name: str, text: str) -> Any:
    return _word_splitter(name).tokenize(text)


def _encoded_tokens(tokenizer: Any, text: str) -> Any:
    return tokenizer.encode(text).tokens
