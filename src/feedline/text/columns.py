"""A field with its tokens, and how those become a column of numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.columns.spans import Spans, holder
from feedline.data.pickling import Picklable
from feedline.data.transforms.functions import call_each
from feedline.errors import DataError, at_row, blame, quoted
from feedline.text.field import Field
from feedline.text.labels import LabelField, MultilabelField
from feedline.text.numbering import Numbering
from feedline.text.specials import PAD
from feedline.text.tokens import Tokens


@dataclass(frozen=True, eq=False)
class FieldColumn(Picklable):
    """Where it is `flat`, each row has one token that is in no list."""

    field: Field
    tokens: Tokens
    numbering: Numbering
    flat: bool

    @classmethod
    def of(cls, field: Field, tokens: Tokens) -> "FieldColumn":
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
        """How a loader pads it unasked."""
        field, value = self.field, self.padding_id
        if not self.ragged or field._unpadded or value is None:
            return None
        return Pad(
            value, length=field._fixed_length, lengths=f"{field.name}_lengths" if field._include_lengths else None
        )

    def fetch(self, rows: Array) -> Column:
        if not self.numbering.numeric:
            return self.tokens.values(rows)
        spans = self._afresh(rows) if self.field._uncached else self._looked_up(rows)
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

    def _afresh(self, rows: Array) -> Spans:
        vocab = self.field.vocab

        def numbers(value: Any) -> list[Any]:
            tokens = value if isinstance(value, list) else [value]
            if vocab is not None and None not in tokens:  # a subclass may have its own way, such as masking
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
