"""One run of a tokenizer for several fields."""

from collections.abc import Iterable
from typing import Any

from feedline.errors import quoted
from feedline.text.example import listing, outline
from feedline.text.field import Field
from feedline.text.hooks import GivenHooks
from feedline.text.tokenizing import Tokenizing


class MultioutputField(Tokenizing):
    """Tokenizes a column once for several fields, whose own tokenizers and pre-tokenize hooks are not used.

    Args:
        output_fields: The fields. Each runs its post-tokenize hooks on the tokens, and numbers them in its own way.
        tokenizer: As in `Field`.
        pretokenize_hooks: As in `Field`.
        pretokenization_hooks: The name that Podium's manual has for `pretokenize_hooks`.

    >>> from feedline.text import TabularDataset
    >>> size = Field("size", posttokenize_hooks=[lambda raw, tokens: (raw, [len(token) for token in tokens])])
    >>> TabularDataset({"text": ["a gem"]}, {"text": MultioutputField([Field("word"), size])})[0]
    Example({
        word: (None, ['a', 'gem']),
        size: (None, [1, 3])
    })
    """

    def __init__(
        self,
        output_fields: Iterable[Field],
        tokenizer: Any = "split",
        pretokenize_hooks: GivenHooks = None,
        *,
        pretokenization_hooks: GivenHooks = None,
    ) -> None:
        if pretokenize_hooks is not None and pretokenization_hooks is not None:
            raise ValueError("pretokenize_hooks and pretokenization_hooks are one argument: give one of the two")
        super().__init__(tokenizer, pretokenization_hooks if pretokenize_hooks is None else pretokenize_hooks)
        self._fields = tuple(map(_checked, output_fields))

    def add_output_field(self, field: Field) -> None:
        """Give the tokens to one more field, in datasets that are loaded from now on.

        >>> MultioutputField([Field("word")]).add_output_field(Field("stem"))
        """
        self._fields = (*self._fields, _checked(field))

    def get_output_fields(self) -> tuple[Field, ...]:
        """The fields that get its tokens.

        >>> [field.name for field in MultioutputField([Field("word"), Field("stem")]).get_output_fields()]
        ['word', 'stem']
        """
        return self._fields

    def __repr__(self) -> str:
        return outline(self, {"fields": listing(self._fields)})


def _checked(field: Any) -> Field:
    if not isinstance(field, Field):
        raise TypeError(f"the outputs of a MultioutputField must be Fields, not {quoted(field)}")
    return field
