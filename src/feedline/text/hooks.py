"""What a field runs on one value: its hooks, and the check of what they give."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.column import is_instance

Hook = Callable[..., Any]
GivenHooks = Hook | Iterable[Hook] | None


class TextHook:
    """A ready hook for before the tokenizer."""


class TokensHook:
    """A ready hook for after the tokenizer."""


class WordHook(TokensHook):
    """It changes each token whatever stands beside it, so the fast path calls it only once for each distinct word."""

    def __call__(self, raw: Any, tokens: Iterable[Any]) -> tuple[Any, list[Any]]:
        return raw, self._changed([tokens] if isinstance(tokens, str) else list(tokens))

    def _changed(self, words: list[Any]) -> list[Any]:
        raise NotImplementedError


class Hooks(list[Hook]):
    """Functions that run in turn. It is callable so that `Picklable` gives it to cloudpickle, which takes lambdas."""

    @classmethod
    def of(cls, name: str, given: GivenHooks, *, after: bool) -> "Hooks":
        hooks = () if given is None else given if isinstance(given, Iterable) and not callable(given) else [given]
        return cls(checked_hook(f"each of {name}", hook, after=after) for hook in hooks)

    def __call__(self, raw: Any) -> Any:
        for hook in self:
            raw = hook(raw)
        return raw


def checked_hook(name: str, hook: Any, *, after: bool) -> Hook:
    """`after` says that it is to run after the tokenizer."""
    kind = type(hook).__name__
    if after and isinstance(hook, TextHook):
        raise ValueError(f"{kind} takes text. Give it as a pre-tokenize hook, or wrap it in as_posttokenize_hook")
    if not after and isinstance(hook, TokensHook):
        raise ValueError(f"{kind} takes tokens. Give it as a post-tokenize hook")
    return arguments.function(name, hook)


def as_tokens(tokens: Any) -> Any:
    """What a tokenizer or a hook gave, as a list of tokens. One bare token stays as it is."""
    tokens = tokens.tolist() if isinstance(tokens, np.ndarray | np.generic) else tokens
    if type(tokens) is not list:
        if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
            return tokens
        tokens = list(tokens)
    # Take the text of spaCy's tokens: they are equal only to themselves, and keep their whole document alive.
    if tokens and type(tokens[0]) is not str and is_instance(tokens[0], "spacy.tokens", "Token"):
        return [getattr(token, "text", token) for token in tokens]
    return tokens
