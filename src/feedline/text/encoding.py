"""Running a field's hooks and tokenizer over blocks of rows: by kernels where they can, else once a row."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.column import Column, is_instance, row_values
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.data.transforms.functions import call_each
from feedline.errors import DataError, quoted
from feedline.text.coders import Objects, Words
from feedline.text.field import Field, LabelField, Splitting
from feedline.text.specials import BOS, EOS, Special
from feedline.text.tokens import CodedBlock, TokenMerger, piece_of


class Coders(threading.local):
    def __init__(self, outputs: int) -> None:
        self.objects = [Objects() for _ in range(outputs)]


class FieldEncoder:
    """Encodes the blocks of one column, on any threads, for the outputs of one field."""

    def __init__(self, field: Splitting) -> None:
        self.outputs = field._outputs
        self.described = f"the field {' and '.join(quoted(output.name) for output in self.outputs)}"
        self._tokenizer, self._pre = field._tokenizer, field._pre
        lower = self._pre == [str.lower]
        self._hooked = bool(self._pre) and not lower
        unhooked = not any(output._post for output in self.outputs)
        applied = {type(special).apply for output in self.outputs for special in _applied(output)}
        sequences = not any(isinstance(output, LabelField) for output in self.outputs)
        self._splits = self._tokenizer is str.split and unhooked and sequences and applied <= {BOS.apply, EOS.apply}
        self._copies = self._tokenizer is None and unhooked and not applied
        self.runs_user_code = self._hooked or not (self._splits or self._copies)
        self._words, self._coders = Words(lower), Coders(len(self.outputs))
        self.piles = [TokenMerger(_applied(output) if self._splits else ()) for output in self.outputs]

    def encode(self, column: Column) -> list[CodedBlock]:
        """A piece for each output, to be added to its pile in the order of the rows."""
        try:
            return self._encode(column)
        except Exception as error:
            if self.runs_user_code and not isinstance(error, DataError):
                error.add_note(f"Raised by a hook or the tokenizer of {self.described}.")
            raise

    def _encode(self, column: Column) -> list[CodedBlock]:
        is_text = isinstance(column, pa.Array) and column.type == pa.large_string() and not column.null_count
        if is_text and self._splits and not self._hooked and not any(field._keep_raw for field in self.outputs):
            return self._split(*_buffers(column), None)
        values = row_values(column)
        if not is_text or self._pre or not all(values):
            values = call_each(self._prepared, values)
        outputs = list(zip(self.outputs, self._coders.objects, strict=True))
        if set(map(type, values)) == {str}:
            if self._splits:
                texts = [text.encode(errors="surrogatepass") for text in values]
                return self._split(np.frombuffer(b"".join(texts), np.uint8), offsets_of(list(map(len, texts))), values)
            if self._copies:
                return [piece_of(coder, values, values if field._keep_raw else None) for field, coder in outputs]
        by_output = zip(*call_each(self._tokenized, values), strict=True)
        return [
            piece_of(coder, [tokens for _, tokens in rows], [raw for raw, _ in rows] if field._keep_raw else None)
            for (field, coder), rows in zip(outputs, by_output, strict=True)
        ]

    def _split(self, data: Array, offsets: Array, raw: list[Any] | None) -> list[CodedBlock]:
        codes = Spans.packed(*self._words.split(data, offsets))
        single = np.zeros(len(codes), bool)
        return [CodedBlock(self._words, [], codes, single, raw if field._keep_raw else None) for field in self.outputs]

    def _prepared(self, value: Any) -> Any:
        """After the pre-tokenize hooks; None if it is missing. An empty cell is no tokens, but it is no label."""
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        blank = self._tokenizer is None and isinstance(value, str) and not value
        absent = value is None or blank or (isinstance(value, float) and math.isnan(value))
        value = None if absent else self._pre(value)
        for field in self.outputs if value is None else ():
            if not field._allow_missing:
                raise DataError(missing(field))
        return value

    def _tokenized(self, raw: Any) -> list[tuple[Any, Any]]:
        if raw is None:
            return [(None, None)] * len(self.outputs)
        if self._tokenizer is str.split and not isinstance(raw, str):
            raise DataError(
                f"{self.described} splits text, but found {quoted(raw)}. Give it tokenizer=None, or cast the column to "
                "str."
            )
        tokens = raw if self._tokenizer is None else self._tokenizer(raw)
        tokens = list(tokens) if isinstance(tokens, Iterator) else tokens
        # Each output gets a list of its own, which its hooks may change.
        return [self._finished(field, raw, tokens[:] if type(tokens) is list else tokens) for field in self.outputs]

    def _finished(self, field: Field, raw: Any, tokens: Any) -> tuple[Any, Any]:
        for hook in field._post:
            result = hook(raw, tokens)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError(f"a post-tokenize hook must return (raw, tokens), not {quoted(result)}")
            raw, tokens = result
        tokens = listed(tokens)
        if isinstance(field, LabelField) and isinstance(tokens, list):
            problem = f"the field {quoted(field.name)} takes one label a row, but found {quoted(tokens)}."
            raise DataError(f"{problem} For several, use a MultilabelField.")
        for special in () if self._splits or tokens is None else _applied(field):
            tokens = listed(special.apply(tokens if isinstance(tokens, list) else [tokens]))
        return raw, tokens


def missing(field: Field) -> str:
    return (
        f"a value of the field {quoted(field.name)} is missing. Fill it in, leave the row out, or give the field "
        "allow_missing_data=True."
    )


def listed(tokens: Any) -> Any:
    """A list of tokens; or a single token, as it is."""
    tokens = tokens.tolist() if isinstance(tokens, np.ndarray | np.generic) else tokens
    if type(tokens) is not list:
        if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
            return tokens
        tokens = list(tokens)
    # spaCy's tokens are equal only to themselves, and keep their whole document alive.
    if tokens and type(tokens[0]) is not str and is_instance(tokens[0], "spacy.tokens", "Token"):
        return [getattr(token, "text", token) for token in tokens]
    return tokens


def _applied(field: Field) -> list[Special]:
    specials = () if field.vocab is None else field.vocab._specials
    return [special for special in specials if type(special).apply is not Special.apply]


def _buffers(text: pa.Array) -> tuple[Array, Array]:
    _, offsets, data = text.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
