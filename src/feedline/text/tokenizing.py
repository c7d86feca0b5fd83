"""From one value to the tokens of the fields that read it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.data.pickling import Picklable
from feedline.errors import DataError, quoted
from feedline.text.hooks import GivenHooks, Hook, Hooks, checked_hook
from feedline.text.settings import FixedSettings
from feedline.text.tokenizers import get_tokenizer, is_tokenizer

if TYPE_CHECKING:
    from feedline.text.field import Field

Pair = tuple[Any, Any]  # (raw, tokens)


class MissingValueError(DataError, ValueError):
    """From a field's own methods, where Podium's programs expect a ValueError."""


class Tokenizing(FixedSettings, Picklable):
    """What Field and MultioutputField share: a tokenizer, the hooks before it, and the fields that get the tokens."""

    def __init__(self, tokenizer: Any, pretokenize_hooks: GivenHooks) -> None:
        if tokenizer is not None and not is_tokenizer(tokenizer):
            raise TypeError(f'tokenizer must be a function, a name such as "split", or None, not {quoted(tokenizer)}')
        self._tokenizer = None if tokenizer is None else get_tokenizer(tokenizer)
        self._pre = Hooks.of("pretokenize_hooks", pretokenize_hooks, after=False)

    def add_pretokenize_hook(self, hook: Hook) -> None:
        """Run `hook(raw) -> raw` after the others, on datasets that are loaded from now on.

        >>> from feedline.text import Field
        >>> Field("text").add_pretokenize_hook(str.lower)
        """
        self._pre.append(checked_hook("hook", hook, after=False))

    def remove_pretokenize_hooks(self) -> None:
        """Forget all hooks that run before the tokenizer.

        >>> from feedline.text import Field
        >>> Field("text", pretokenize_hooks=[str.lower]).remove_pretokenize_hooks()
        """
        self._pre.clear()

    def get_output_fields(self) -> tuple["Field", ...]:
        """The fields that get its tokens: a MultioutputField's outputs, or else the field itself.

        >>> from feedline.text import Field
        >>> [field.name for field in Field("text").get_output_fields()]
        ['text']
        """
        raise NotImplementedError

    def preprocess(self, data: Any) -> tuple[tuple[str, Pair], ...]:
        """Tokenize one value, as loading does: `(name, (raw, tokens))` for each output. Eager vocabularies count it.

        A subclass may override it. Loading then calls it for each row, in the calling thread.

        >>> from feedline.text import Field
        >>> Field("text", pretokenize_hooks=[str.lower]).preprocess("A gem")
        (('text', (None, ['a', 'gem'])),)
        """
        outputs, results = self.get_output_fields(), []
        raw = self._prepared(data, outputs, MissingValueError)
        for field, (kept, tokens) in zip(outputs, self._tokenized(raw, outputs, True), strict=True):
            if field._vocab is not None and field._vocab._eager and not field._vocab._finalized:
                field.update_vocab(tokens)
            results.append((field.name, (kept if field._keep_raw else None, tokens)))
        return tuple(results)

    def _overrides(self, method: str) -> bool:
        return is_users_own(self, method)

    def _described(self) -> str:
        return f"the field {' and '.join(quoted(output.name) for output in self.get_output_fields())}"

    def _prepared(self, value: Any, outputs: tuple["Field", ...], error: type[DataError] = DataError) -> Any:
        """The value after the pre-tokenize hooks, or None if it is missing. "" is missing only without a tokenizer."""
        value = plain(value)
        blank = self._tokenizer is None and isinstance(value, str) and not value
        value = None if value is None or blank else self._pre(value)
        for field in outputs if value is None else ():
            if not field._allow_missing:
                raise error(missing(field))
        return value

    def _tokenized(self, raw: Any, outputs: tuple["Field", ...], specials: bool) -> list[Pair]:
        """For each output. Without `specials`, the caller adds those."""
        if raw is None:
            return [(None, None)] * len(outputs)
        if self._tokenizer is str.split and not isinstance(raw, str):
            raise DataError(
                f"{self._described()} splits text, but found {quoted(raw)}. Give it tokenizer=None, or cast the column "
                "to str."
            )
        tokens = raw if self._tokenizer is None else self._tokenizer(raw)
        tokens = list(tokens) if isinstance(tokens, Iterator) else tokens
        # Each output gets a list of its own, which its hooks may change.
        return [field._finished(raw, tokens[:] if type(tokens) is list else tokens, specials) for field in outputs]


def is_users_own(owner: object, method: str) -> bool:
    """It asks who has defined the method, since `functools.wraps` gives a function the module of the one it wraps."""
    kind = next(kind for kind in type(owner).__mro__ if method in vars(kind))
    return callable(vars(owner).get(method)) or not kind.__module__.startswith("feedline.")


def plain(value: Any) -> Any:
    """A column's value as Python has it, with None for NaN."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def missing(field: "Field") -> str:
    return (
        f"a value of the field {quoted(field.name)} is missing. Fill it in, leave the row out, or give the field "
        "allow_missing_data=True."
    )
