"""The number of each code, by a field's vocabulary or its function."""

import threading
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import DataError, quoted
from feedline.text.coders import key_of
from feedline.text.encoding import missing
from feedline.text.field import Field
from feedline.text.lexicon import Lexicon
from feedline.text.vocab import unknown

_NUMBERING = threading.RLock()


class Table(NamedTuple):
    """The number of each code. Those that have none are `faulty`, which is an error only in a row that is read."""

    numbers: Array
    faulty: Array | None


@dataclass(frozen=True, eq=False)
class Numbering(Picklable):
    """A field's numbers for one lexicon, shared by all datasets that were cut from one."""

    field: Field
    lexicon: Lexicon

    @cached_property
    def numeric(self) -> bool:
        """Whether batches hold numbers. Without a numericalizer they do if the tokens are numbers."""
        if self.field.vocab is not None or self.field._function is not None:
            return True
        kinds = set(map(type, self.lexicon.tokens)) - {type(None)}
        given = self.field._padding_token is not None
        return all(issubclass(kind, Real) for kind in kinds) and (given or bool(kinds))

    @cached_property
    def table(self) -> Table:
        field, lexicon = self.field, self.lexicon
        if field.vocab is not None:
            numbers = field.vocab._table(lexicon)
            faulty = numbers < 0
        else:
            with _NUMBERING:
                found = list(map(self._tried, lexicon.tokens))
            faulty = np.array([number is None for number in found], bool)
            good = self.stacked([number for number in found if number is not None])
            numbers = np.zeros((len(found), *good.shape[1:]), good.dtype)
            numbers[~faulty] = good
        if gaps := [code for code, token in enumerate(lexicon.objects, lexicon.word_count) if token is None]:
            numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(np.asarray(field._missing_token).dtype)
            numbers[gaps], faulty[gaps] = field._missing_token, not field._allow_missing
        return Table(numbers, faulty if faulty.any() else None)

    def number(self, token: Any) -> Any:
        """What the numericalizer gives for one token, now."""
        field = self.field
        if token is None:
            if not field._allow_missing:
                raise DataError(missing(field))
            return field._missing_token
        if field.vocab is not None:
            if (known := field.vocab._table(Lexicon([token]))[0]) < 0:
                raise DataError(f"in the field {quoted(field.name)}, {unknown(token)}")
            return known
        try:
            number = token if field._function is None else field._function(token)
        except Exception as error:
            error.add_note(f"Raised by the numericalizer of the field {quoted(field.name)}, on {quoted(token)}.")
            raise
        if type(number) is not int and np.asarray(number).dtype.kind not in "biuf":
            raise DataError(
                f"the numericalizer of the field {quoted(field.name)} must give a number, but gave {quoted(number)} "
                f"for {quoted(token)}."
            )
        return number

    def stacked(self, numbers: list[Any]) -> Array:
        try:
            array = np.array(numbers) if numbers else np.zeros(0, np.int64)
        except ValueError:
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise DataError(
                f"the numericalizer of the field {quoted(self.field.name)} must give every token a number of at most "
                "64 bits, or every token a vector of one size."
            )
        return array

    def _tried(self, token: Any) -> Any:
        """None where it fails: the token may be only in rows that were filtered out."""
        if token is None:
            return None
        known, key = self.field._numbered, key_of(token)
        if key not in known:
            try:
                known[key] = self.number(token)
            except Exception:
                return None
        return known[key]
