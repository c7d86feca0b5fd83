"""Tokens that always have a place in a vocabulary."""

from typing import Any, ClassVar, Self

from feedline.errors import quoted


class Special(str):
    """A token that is equal to every other of its class, and never to plain text, whatever it is spelt as.

    A subclass sets `token`, and overrides `apply` if it is to be added to each row.

    Args:
        token: Its spelling, in place of the class's own.

    >>> class CLS(Special):
    ...     token = "<CLS>"
    ...     def apply(self, sequence):
    ...         return [self, *sequence]
    >>> CLS().apply(["a"]), CLS() == CLS("[CLS]"), CLS() == "<CLS>"
    (['<CLS>', 'a'], True, False)
    """

    token: ClassVar[str | None] = None

    def __new__(cls, token: str | None = None) -> Self:
        token = cls.token if token is None else token
        if token is None:
            raise ValueError(f'{cls.__name__} has no spelling. Set token = "<...>" in the class, or pass one')
        if not isinstance(token, str):
            raise TypeError(f"a special token is spelt by a string, not {quoted(token)}")
        return super().__new__(cls, token)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(type(self))

    def apply(self, sequence: list[Any]) -> list[Any]:
        """A row's tokens, with this one put in. It runs after the hooks; by default it changes nothing."""
        return sequence


class UNK(Special):
    """Stands for every token that is not in the vocabulary.

    >>> UNK()
    '<UNK>'
    """

    token = "<UNK>"


class PAD(Special):
    """Fills the shorter rows of a batch.

    >>> PAD()
    '<PAD>'
    """

    token = "<PAD>"


class BOS(Special):
    """Begins each row.

    >>> BOS().apply(["a"])
    ['<BOS>', 'a']
    """

    token = "<BOS>"

    def apply(self, sequence: list[Any]) -> list[Any]:
        return [self, *sequence]


class EOS(Special):
    """Ends each row.

    >>> EOS().apply(["a"])
    ['a', '<EOS>']
    """

    token = "<EOS>"

    def apply(self, sequence: list[Any]) -> list[Any]:
        return [*sequence, self]


class SEP(Special):
    """Separates the parts of a row, where a hook puts it.

    >>> SEP()
    '<SEP>'
    """

    token = "<SEP>"


class MASK(Special):
    """Hides a token, where a hook or a training step puts it.

    >>> MASK()
    '<MASK>'
    """

    token = "<MASK>"
