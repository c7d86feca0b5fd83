"""A field with its tokens, and how those become a column of numbers."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.columns.ragged import Spans
from feedline.data.pickling import Picklable
from feedline.errors import DataError, at_row, blame, call_each, quoted
from feedline.text.coders import key_of
from feedline.text.field import Field
from feedline.text.labels import LabelField, MultilabelField
from feedline.text.tokens import Lexicon, TokenRows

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
        if self.field._overrides("numericalize"):
            return not self.field._unpadded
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
                known[key] = self.field._number(token)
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
        shaped = (
            isinstance(field, MultilabelField) or field._fixed_length is not None or field._overrides("numericalize")
        )
        singles = bool(tokens.single.all()) and any(token is not None for token in tokens.lexicon.tokens)
        flat = isinstance(field, LabelField) or (singles and not shaped)
        return cls(field, tokens, Numbering(field, tokens.lexicon), flat)

    def take(self, rows: Array) -> "FieldColumn":
        return replace(self, tokens=self.tokens.take(rows))

    @property
    def ragged(self) -> bool:
        """Whether its rows are sequences of numbers, which may differ in length."""
        return self.numbering.numeric and not self.flat and not isinstance(self.field, MultilabelField)

    @cached_property
    def custom(self) -> bool:
        """Whether a subclass's `numericalize` makes its rows, whose lengths may then differ from the tokens'."""
        return self.field._overrides("numericalize")

    @property
    def runs_user_code(self) -> bool:
        return self.custom or self.field._uncached

    @property
    def pad(self) -> Pad | None:
        """How `fl.DataLoader` pads it when its `pad` argument does not say."""
        field, value = self.field, self.field._padding_id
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
        if fixed and self.ragged and field._padding_id is None and (self.tokens.codes.lengths != fixed).any():
            field._ignores("fixed_length in an fl.DataLoader", "it has no padding id. Give it padding_token=")

    def fetch(self, rows: Array) -> Column:
        if self.custom:
            results = call_each(self._result, rows.tolist())
            return self._joined(results) if self.numbering.numeric else results
        if not self.numbering.numeric:
            return self.tokens.values(rows)
        spans = self._uncached(rows) if self.field._uncached else self._looked_up(rows)
        if isinstance(self.field, MultilabelField):
            return self.field._multi_hot(spans, self.absent(rows))
        return spans.values if self.flat else spans

    def absent(self, rows: Array) -> Array:
        """Which of the rows are missing as a whole."""
        absent = self.tokens.single[rows]
        if absent.any():
            absent[absent] = [value is None for value in self.tokens.values(rows[absent])]
        if self.custom and absent.any():  # it may fill the gap
            absent[absent] = [self._result(row) is None for row in rows[absent].tolist()]
        return absent

    def pairs(self, rows: Array) -> Iterator[tuple[Any, Any]]:
        """`(raw, tokens)` for each of these rows."""
        kept = self.tokens.raw
        raw = [None] * len(rows) if kept is None else [kept[row] for row in rows.tolist()]
        return zip(raw, self.tokens.values(rows), strict=True)

    def _looked_up(self, rows: Array) -> Spans:
        table = self.numbering.table
        if table.faulty is not None and (found := self.tokens.first_with(rows, table.faulty)):
            token = self.tokens.lexicon.tokens[found[1]]
            try:
                self.field._number(token)  # to raise its own error
            except Exception as error:
                at_row(error, found[0])
                raise
            problem = f"the numericalizer of the field {quoted(self.field.name)} failed on {quoted(token)} at first."
            raise blame(DataError(f"{problem} If it may vary, set disable_numericalize_caching=True."), found[0])
        return self.tokens.looked_up(rows, table.numbers)

    def _uncached(self, rows: Array) -> Spans:
        lists = [value if isinstance(value, list) else [value] for value in self.tokens.values(rows)]
        return self._packed(call_each(self.field._numbers, lists))

    def _packed(self, rows: list[list[Any]]) -> Spans:
        values = self.numbering.stacked([number for row in rows for number in row])
        return Spans.packed(values, np.array(list(map(len, rows)), np.int64))

    @cached_property
    def _results(self) -> dict[int, Any]:
        return {}

    def _result(self, row: int) -> Any:
        """What a subclass's `numericalize` gives for a row."""
        if row in self._results:
            return self._results[row]
        try:
            result = self.field.numericalize(*self.pairs(np.array([row])))
        except Exception as error:
            error.add_note(f"Raised by numericalize of the field {quoted(self.field.name)}.")
            raise
        return result if self.field._uncached else self._results.setdefault(row, result)

    def _joined(self, results: list[Any]) -> Column:
        """The results of a subclass's `numericalize`, in the shape that the field has in a batch."""
        field = self.field
        width = field._width if isinstance(field, MultilabelField) else 1 if self.flat else None

        def numbers(result: Any) -> list[Any]:
            row = np.atleast_1d([field.get_default_value()] * (width or 1) if result is None else result)
            if row.dtype.kind not in "biuf" or width not in (None, len(row)):
                wanted = "numbers" if width is None else "one number" if width == 1 else f"{width} numbers"
                raise DataError(
                    f"numericalize of the field {quoted(field.name)} must give {wanted}, but gave {quoted(result)}. To "
                    "get it as it is, give the field disable_batch_matrix=True."
                )
            return list(row)

        spans = self._packed(call_each(numbers, results))
        if width is None:
            return spans
        return spans.values if self.flat else spans.values.reshape(len(results), width, *spans.values.shape[1:])
