"""Running a field's hooks and tokenizer over blocks of rows: in kernels where possible, else row by row."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.column import Column, is_instance, packed_bytes, row_values
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, call_each, quoted
from feedline.text.coders import ObjectCoder, WordCoder
from feedline.text.field import Field, LabelField, Tokenizing, missing
from feedline.text.specials import BOS, EOS, Special
from feedline.text.tokens import CodedBlock, TokenMerger, coded_block


class ThreadCoders(threading.local):
    def __init__(self, outputs: int) -> None:
        self.objects = [ObjectCoder() for _ in range(outputs)]


class FieldEncoder:
    """Turns blocks of one column into codes, for each output of one field. Thread-safe."""

    def __init__(self, field: Tokenizing) -> None:
        self.outputs = field._outputs
        self.described = f"the field {' and '.join(quoted(output.name) for output in self.outputs)}"
        for output in self.outputs:
            output._warn_unless_tokenized_by([field], "a MultioutputField tokenizes for it. Give the argument to that")
        self._tokenizer, self._pre = field._tokenizer, field._pre
        lower = self._pre == [str.lower]
        self._python_hooks = bool(self._pre) and not lower
        unhooked = not any(output._post for output in self.outputs)
        applied = {type(special).apply for output in self.outputs for special in inserted_specials(output)}
        sequences = not any(isinstance(output, LabelField) for output in self.outputs)
        self._kernel_splits = (
            self._tokenizer is str.split and unhooked and sequences and applied <= {BOS.apply, EOS.apply}
        )
        self._untokenized = self._tokenizer is None and unhooked and not applied
        self.runs_user_code = self._python_hooks or not (self._kernel_splits or self._untokenized)
        self._words, self._coders = WordCoder(lower), ThreadCoders(len(self.outputs))
        self.mergers = [
            TokenMerger(inserted_specials(output) if self._kernel_splits else ()) for output in self.outputs
        ]

    def encode(self, column: Column) -> list[CodedBlock]:
        """A block for each output. The caller adds each to that output's merger, in row order."""
        try:
            return self._encode(column)
        except Exception as error:
            if self.runs_user_code and not isinstance(error, DataError):
                error.add_note(f"Raised by a hook or the tokenizer of {self.described}.")
            raise

    def _encode(self, column: Column) -> list[CodedBlock]:
        text = packed_bytes(column, pa.large_string())
        if (
            text
            and self._kernel_splits
            and not self._python_hooks
            and not any(field._keep_raw for field in self.outputs)
        ):
            return self._split(*text, None)
        values = row_values(column)
        if not text or self._pre or not all(values):
            values = call_each(self._prepared, values)
        outputs = list(zip(self.outputs, self._coders.objects, strict=True))
        if set(map(type, values)) == {str}:
            if self._kernel_splits:
                texts = [text.encode(errors="surrogatepass") for text in values]
                return self._split(np.frombuffer(b"".join(texts), np.uint8), offsets_of(list(map(len, texts))), values)
            if self._untokenized:
                return [coded_block(coder, values, values if field._keep_raw else None) for field, coder in outputs]
        by_output = zip(*call_each(self._tokenized, values), strict=True)
        return [
            coded_block(coder, [tokens for _, tokens in rows], [raw for raw, _ in rows] if field._keep_raw else None)
            for (field, coder), rows in zip(outputs, by_output, strict=True)
        ]

    def _split(self, data: Array, offsets: Array, raw: list[Any] | None) -> list[CodedBlock]:
        codes = Spans.packed(*self._words.split(data, offsets))
        single = np.zeros(len(codes), bool)
        return [CodedBlock(self._words, [], codes, single, raw if field._keep_raw else None) for field in self.outputs]

    def _prepared(self, value: Any) -> Any:
        """The value after the pre-tokenize hooks, or None if it is missing. "" is missing only without a tokenizer."""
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
        tokens = as_tokens(tokens)
        if isinstance(field, LabelField) and isinstance(tokens, list):
            problem = f"the field {quoted(field.name)} takes one label a row, but found {quoted(tokens)}."
            raise DataError(f"{problem} For several, use a MultilabelField.")
        for special in () if self._kernel_splits or tokens is None else inserted_specials(field):
            tokens = as_tokens(special.apply(tokens if isinstance(tokens, list) else [tokens]))
        return raw, tokens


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


def inserted_specials(field: Field) -> list[Special]:
    specials = () if field.vocab is None else field.vocab._specials
    return [special for special in specials if type(special).apply is not Special.apply]
