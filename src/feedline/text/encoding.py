"""Running a field's hooks and tokenizer over blocks of rows: in kernels where possible, else row by row."""

import threading
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.column import Column, packed_bytes, row_values
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.errors import DataError, call_each, quoted
from feedline.text.coders import ObjectCoder, WordCoder, split_words
from feedline.text.columns import FieldColumn
from feedline.text.hooks import WordHook, as_tokens
from feedline.text.labels import LabelField
from feedline.text.specials import BOS, EOS
from feedline.text.tokenizing import Pair, Tokenizing, missing, plain
from feedline.text.tokens import CodedBlock, Lexicon, TokenMerger, coded_block


class ThreadCoders(threading.local):
    def __init__(self, outputs: int) -> None:
        self.objects = [ObjectCoder() for _ in range(outputs)]


class FieldEncoder:
    """Turns blocks of one column into codes, for each output of one field. Thread-safe."""

    def __init__(self, field: Tokenizing) -> None:
        self.outputs, self.described = tuple(field.get_output_fields()), field._described()
        self.custom = field._overrides("preprocess")
        for output in self.outputs:
            output._warn_unless_tokenized_by([field], "a MultioutputField tokenizes for it. Give the argument to that")
        self._field, self._pre = field, field._pre
        lower = self._pre == [str.lower]
        self._python_hooks = bool(self._pre) and not lower
        hooks = [hook for output in self.outputs for hook in output._post]
        by_word = all(isinstance(hook, WordHook) and type(hook).__call__ is WordHook.__call__ for hook in hooks)
        applied = {type(special).apply for output in self.outputs for special in output._inserted_specials}
        sequences = not any(isinstance(output, LabelField) for output in self.outputs)
        self._kernel_splits = (
            field._tokenizer is str.split
            and not self.custom
            and by_word
            and sequences
            and applied <= {BOS.apply, EOS.apply}
        )
        self._untokenized = field._tokenizer is None and not self.custom and not hooks and not applied
        self.runs_user_code = self._python_hooks or not (self._kernel_splits or self._untokenized)
        # A numericalizer function is called later, in the order of the codes. Threads race for the kernel's codes,
        # while other tokens get theirs in the merger, in row order.
        ordered = self._kernel_splits and any(output._function is not None for output in self.outputs)
        self.needs_one_thread = self.runs_user_code or ordered
        self._words, self._coders = WordCoder(lower), ThreadCoders(len(self.outputs))
        self.mergers = [
            TokenMerger(output._inserted_specials if self._kernel_splits else ()) for output in self.outputs
        ]

    def encode(self, column: Column) -> list[CodedBlock]:
        """A block for each output. The caller adds each to that output's merger, in row order."""
        try:
            return self._encode(column)
        except Exception as error:
            if self.runs_user_code and not isinstance(error, DataError):
                error.add_note(f"Raised by a hook or the tokenizer of {self.described}.")
            raise

    def finish(self) -> list[FieldColumn]:
        """The outputs' columns, once all blocks are in their mergers."""
        columns = []
        for field, merger in zip(self.outputs, self.mergers, strict=True):
            rows = merger.finish()
            if field._post and rows.lexicon.words:  # the kernel split these, and they have passed no hook yet
                _, words = field._finished(None, split_words(rows.lexicon.words), False)
                rows = replace(rows, lexicon=Lexicon(words + rows.lexicon.objects))
            columns.append(FieldColumn.of(field, rows))
        return columns

    def _encode(self, column: Column) -> list[CodedBlock]:
        if self.custom:
            return self._coded(call_each(self._preprocessed, row_values(column)))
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
            values = call_each(partial(self._field._prepared, outputs=self.outputs), values)
        outputs = list(zip(self.outputs, self._coders.objects, strict=True))
        if set(map(type, values)) == {str}:
            if self._kernel_splits:
                texts = [text.encode(errors="surrogatepass") for text in values]
                return self._split(np.frombuffer(b"".join(texts), np.uint8), offsets_of(list(map(len, texts))), values)
            if self._untokenized:
                return [coded_block(coder, values, values if field._keep_raw else None) for field, coder in outputs]
        tokenize = partial(self._field._tokenized, outputs=self.outputs, specials=not self._kernel_splits)
        return self._coded(call_each(tokenize, values))

    def _coded(self, rows: list[list[Pair]]) -> list[CodedBlock]:
        blocks = []
        for field, coder, pairs in zip(self.outputs, self._coders.objects, zip(*rows, strict=True), strict=True):
            raw = [raw for raw, _ in pairs]
            keeps = field._keep_raw or (self.custom and any(value is not None for value in raw))
            blocks.append(coded_block(coder, [tokens for _, tokens in pairs], raw if keeps else None))
        return blocks

    def _split(self, data: Array, offsets: Array, raw: list[Any] | None) -> list[CodedBlock]:
        codes = Spans.packed(*self._words.split(data, offsets))
        single = np.zeros(len(codes), bool)
        return [CodedBlock(self._words, [], codes, single, raw if field._keep_raw else None) for field in self.outputs]

    def _preprocessed(self, value: Any) -> list[Pair]:
        """What a subclass's `preprocess` gives, for each output."""
        result = self._field.preprocess(plain(value))
        try:
            by_name = {name: (raw, tokens) for name, (raw, tokens) in result}
            pairs = [by_name[field.name] for field in self.outputs]
        except (TypeError, ValueError, KeyError):
            names = quoted([field.name for field in self.outputs], 200)
            problem = f"preprocess must return a tuple with (name, (raw, tokens)) for each of {names}"
            raise TypeError(f"{problem}, not {quoted(result)}") from None
        for field, (_, tokens) in zip(self.outputs, pairs, strict=True):
            if tokens is None and not field._allow_missing:
                raise DataError(missing(field))
        return [(raw, as_tokens(tokens)) for raw, tokens in pairs]
