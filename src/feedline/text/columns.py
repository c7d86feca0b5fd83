"""A field with its tokens, and how those become a column of numbers."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.columns.ragged import Spans, holder
from feedline.data.pickling import Picklable
from feedline.errors import DataError, at_row, blame, call_each, quoted
from feedline.text.coders import key_of
from feedline.text.field import Field, LabelField, MultilabelField, missing
from feedline.text.specials import PAD
from feedline.text.tokens import Lexicon, TokenRows
from feedline.text.vocab import unknown

_NUMBERING = threading.RLock()


class IdTable(NamedTuple):
    """The number of each code. `faulty` marks codes that have none, which is an error once their row is read."""

    numbers: Array
    faulty: Array | None


@dataclass(frozen=True, eq=False)
class Numbering(Picklable):
    """Maps a lexicon's codes to a field's numbers. The splits and selections of a dataset share it."""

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
    def table(self) -> IdTable:
        field, lexicon = self.field, self.lexicon
        if field.vocab is not None:
            numbers = field.vocab._numbers(lexicon)
            faulty = numbers < 0
        else:
            with _NUMBERING:
                found = list(map(self._number_or_none, lexicon.tokens))
            faulty = np.array([number is None for number in found], bool)
            good = self.stacked([number for number in found if number is not None])
            numbers = np.zeros((len(found), *good.shape[1:]), good.dtype)
            numbers[~faulty] = good
        if gaps := [code for code, token in enumerate(lexicon.objects, lexicon.word_count) if token is None]:
            numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(np.asarray(field._missing_token).dtype)
            numbers[gaps], faulty[gaps] = field._missing_token, not field._allow_missing
        return IdTable(numbers, faulty if faulty.any() else None)

    def number(self, token: Any) -> Any:
        """Call the numericalizer on one token, with no caching."""
        field = self.field
        if token is None:
            if not field._allow_missing:
                raise DataError(missing(field))
            return field._missing_token
        if field.vocab is not None:
            if (known := field.vocab._numbers(Lexicon([token]))[0]) < 0:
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

    def _number_or_none(self, token: Any) -> Any:
        """Cached. A failure is not raised yet, since the token may occur only in rows that were filtered out."""
        if token is None:
            return None
        known, key = self.field._numbered, key_of(token)
        if key not in known:
            try:
                known[key] = self.number(token)
            except Exception:
                return None
        return known[key]


@dataclass(frozen=True, eq=False)
class FieldColumn(Picklable):
    """One field of a text dataset. If `flat`, each row is one bare token, such as a label, and not a sequence."""

    field: Field
    tokens: TokenRows
    numbering: Numbering
    flat: bool

    @classmethod
    def of(cls, field: Field, tokens: TokenRows) -> "FieldColumn":
        shaped = isinstance(field, MultilabelField) or field._fixed_length is not None
        singles = bool(tokens.single.all()) and any(token is not None for token in tokens.lexicon.tokens)
        flat = isinstance(field, LabelField) or (singles and not shaped)
        return cls(field, tokens, Numbering(field, tokens.lexicon), flat)

    def take(self, rows: Array) -> "FieldColumn":
        return replace(self, tokens=self.tokens.take(rows))

    @property
    def ragged(self) -> bool:
        """Whether its rows are sequences of numbers, which may differ in length."""
        return self.numbering.numeric and not self.flat and not isinstance(self.field, MultilabelField)

    @property
    def padding_id(self) -> float | None:
        vocab = self.field.vocab
        return vocab.get_padding_index() if vocab and PAD() in vocab._specials else self.field._padding_token

    @property
    def pad(self) -> Pad | None:
        """How `fl.DataLoader` pads it when its `pad` argument does not say."""
        field, value = self.field, self.padding_id
        if not self.ragged or field._unpadded or value is None:
            return None
        return Pad(
            value, length=field._fixed_length, lengths=f"{field.name}_lengths" if field._include_lengths else None
        )

    def warn_of_unused_options(self) -> None:
        """The options whose effect depends on the tokens. The field has checked the others."""
        field, fixed = self.field, self.field._fixed_length
        if field._unpadded or not self.tokens.lexicon:
            return
        gap = field._missing_token if field._allow_missing and field._missing_token != -1 else None
        options = {"fixed_length": fixed, "padding_token": field._padding_token, "missing_data_token": gap}
        for name, value in options.items():
            if value is not None and not self.numbering.numeric:
                field._ignores(name, "its tokens are not numbers. Give it a numericalizer, such as Vocab()")
        if fixed and self.ragged and self.padding_id is None and (self.tokens.codes.lengths != fixed).any():
            field._ignores("fixed_length in an fl.DataLoader", "it has no padding id. Give it padding_token=")

    def fetch(self, rows: Array) -> Column:
        if not self.numbering.numeric:
            return self.tokens.values(rows)
        spans = self._uncached(rows) if self.field._uncached else self._looked_up(rows)
        if isinstance(self.field, MultilabelField):
            return self._multi_hot(self.field, rows, spans)
        return spans.values if self.flat else spans

    def absent(self, rows: Array) -> Array:
        """Which of the rows are missing as a whole."""
        absent = self.tokens.single[rows]
        if absent.any():
            absent[absent] = [value is None for value in self.tokens.values(rows[absent])]
        return absent

    def _looked_up(self, rows: Array) -> Spans:
        table = self.numbering.table
        if table.faulty is not None and (found := self.tokens.first_with(rows, table.faulty)):
            token = self.tokens.lexicon.tokens[found[1]]
            try:
                self.numbering.number(token)  # to raise its own error
            except Exception as error:
                at_row(error, found[0])
                raise
            problem = f"the numericalizer of the field {quoted(self.field.name)} failed on {quoted(token)} at first."
            raise blame(DataError(f"{problem} If it may vary, set disable_numericalize_caching=True."), found[0])
        return self.tokens.looked_up(rows, table.numbers)

    def _uncached(self, rows: Array) -> Spans:
        vocab = self.field.vocab

        def numbers(value: Any) -> list[Any]:
            tokens = value if isinstance(value, list) else [value]
            if vocab is not None and None not in tokens:  # a subclass may override numericalize, as to mask
                return list(vocab.numericalize(tokens))
            return list(map(self.numbering.number, tokens))

        found = call_each(numbers, self.tokens.values(rows))
        values = self.numbering.stacked([number for row in found for number in row])
        return Spans.packed(values, np.array(list(map(len, found)), np.int64))

    def _multi_hot(self, field: MultilabelField, rows: Array, spans: Spans) -> Array:
        classes = field._classes or len(field.vocab or ())
        absent = self.absent(rows)
        real = np.repeat(~absent, spans.lengths)
        labels = spans.values
        wrong = real & ((labels < 0) | (labels >= classes) | (labels % 1 != 0))
        if wrong.any():
            problem = (
                f"the field {quoted(field.name)} has {classes} classes, but a label here has the number "
                f"{labels[wrong][0]}. Raise num_of_classes, or leave the row out."
            )
            raise blame(DataError(problem), holder(spans.lengths, int(wrong.argmax())))
        matrix = np.zeros((len(rows), classes), np.result_type(np.int64, field._missing_token))
        matrix[np.repeat(np.arange(len(rows)), spans.lengths)[real], labels[real].astype(np.int64)] = 1
        matrix[absent] = field._missing_token
        return matrix
