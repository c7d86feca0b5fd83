"""From a field's `tokenizer` argument to a function of one row."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from feedline.columns.column import is_instance
from feedline.errors import quoted

Tokenizer = Callable[[Any], Any]


def resolve(tokenizer: Any) -> Tokenizer | None:
    if tokenizer is None:
        return None
    if isinstance(tokenizer, str):
        kind, _, detail = tokenizer.partition("-")
        if kind == "split" and (detail or tokenizer == kind):
            return partial(str.split, sep=detail) if detail else str.split
        if kind == "spacy":
            _spacy_pipeline(model := detail or "en_core_web_sm")  # so that a missing one is an error now
            return SpacyWords(model)
        raise ValueError(
            f'tokenizer must be "split", "split-SEPARATOR", "spacy", "spacy-MODEL", a function or None, not '
            f"{quoted(tokenizer)}"
        )
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        return partial(_encoded_tokens, tokenizer)
    if hasattr(tokenizer, "convert_tokens_to_ids"):  # from transformers: calling it would give ids and masks
        tokenizer = tokenizer.tokenize
    if not callable(tokenizer):
        raise TypeError(f'tokenizer must be a function, a name such as "split", or None, not {quoted(tokenizer)}')
    function: Tokenizer = tokenizer
    return function


@dataclass(frozen=True)
class SpacyWords:
    """Pickles as the model's name."""

    model: str

    def __call__(self, text: str) -> list[str]:
        return [token.text for token in _spacy_pipeline(self.model).tokenizer(text)]


def spacy() -> Any:
    try:
        return importlib.import_module("spacy")
    except ImportError as error:
        error.add_note("This needs spaCy: pip install spacy")
        raise


@cache
def _spacy_pipeline(model: str) -> Any:
    try:
        return spacy().blank(model) if len(model) == 2 else spacy().load(model)
    except OSError as error:
        error.add_note('Install the model with "python -m spacy download", or name a language, as in "spacy-en".')
        raise


def _encoded_tokens(tokenizer: Any, text: str) -> Any:
    return tokenizer.encode(text).tokens
