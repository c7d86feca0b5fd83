"""Fields of the user's own classes, which have Podium's methods without extending `Field`."""

from collections.abc import Iterable
from typing import Any

from feedline.errors import quoted
from feedline.text.field import Field
from feedline.text.tokenizing import Pair, Tokenizing


def as_field(given: Any) -> Tokenizing:
    if isinstance(given, Tokenizing):
        return given
    if type(given).__module__.startswith("podium."):  # its options are private, and would be ignored
        raise TypeError(f"this {type(given).__name__} is Podium's own. Import the class from feedline.text")
    if isinstance(given, type) or not all(hasattr(given, name) for name in ("name", "preprocess")):
        raise TypeError(f"a column takes a Field, a tuple of them or None, not {quoted(given)}")
    return FieldAdapter(given)


class FieldAdapter(Field):
    """Makes such an object look like a subclass of `Field` that overrides whichever methods the object has."""

    def __init__(self, other: Any) -> None:
        super().__init__(other.name, None, is_target=bool(getattr(other, "is_target", False)), allow_missing_data=True)
        self._other = other

    def preprocess(self, data: Any) -> Any:
        return self._other.preprocess(data)

    def numericalize(self, data: Pair) -> Any:
        return self._other.numericalize(data)

    @property
    def _given(self) -> Any:
        return self._other

    def _overrides(self, method: str) -> bool:
        return hasattr(self._other, method)

    def _after_counting(self, rows: Iterable[Any]) -> None:
        if self._overrides("update_vocab") and not getattr(self._other, "eager", False):
            for tokens in rows:
                self._other.update_vocab(tokens)
        if self._overrides("finalize"):
            self._other.finalize()
