"""The transform that turns a column of text into token ids."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.block import Block, Columns, naming
from feedline.columns.column import Column, row_values
from feedline.columns.layout import Name
from feedline.columns.ragged import Spans, offsets_of
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.transforms.names import add_column
from feedline.data.transforms.transform import Effects, Transform
from feedline.errors import DataError, blame, quoted
from feedline.lm.encoders import encoder_of

IDS = "input_ids"


class Tokenize(Transform):
    """For `map`: replaces a column of text by `input_ids`, and keeps the other columns.

    The ids are uint8, uint16 or int32, whichever first fits the whole vocabulary. Many documents go to the tokenizer
    in one call, on threads, at any batch size. After a function of your own, that needs a loader that works ahead, and
    a chain with no later function, `mix` or `concat`; otherwise a call has one batch's documents. It works on a copy
    of the tokenizer, without the truncation and padding that may be set on that, and knows it by its content, so
    `cache(folder)` needs no `key`.

    With `tokenizers` 0.x, a byte-level tokenizer that splits text as those of GPT-2, Llama 3 or Qwen do is asked only
    once for each distinct word, which gives the same ids sooner. Up to 250,000 words are remembered.

    Args:
        column: The column of text.
        tokenizer: One from transformers, `tokenizers` or tiktoken. With tiktoken's, a special token's name in a text
            is only text.
        add_special_tokens: Whether the tokenizer adds its own tokens, such as a BOS.
        eos: Whether to end each document with the end token, unless it ends so already. It may also be that token's
            id, which a tokenizer from `tokenizers` does not know.
        max_length: Keep a document's first tokens, so that it has at most this many. The end token and those that the
            tokenizer adds, such as [SEP], stay and are counted.

    >>> import feedline as fl
    >>> from tokenizers import Tokenizer, models, pre_tokenizers
    >>> tokenizer = Tokenizer(models.WordLevel({"<end>": 0, "to": 1, "be": 2, "or": 3}, unk_token="<end>"))
    >>> tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    >>> texts = fl.as_dataset({"text": ["to be", "or to be"]})
    >>> texts.map(Tokenize("text", tokenizer, eos=0)).column("input_ids").tolist()
    [[1, 2, 0], [3, 1, 2, 0]]
    """

    _kind = "tokenize"

    def __init__(
        self,
        column: Name,
        tokenizer: Any,
        *,
        add_special_tokens: bool = True,
        eos: bool | int = False,
        max_length: int | None = None,
    ) -> None:
        self._column = arguments.column_name("column", column)
        self._special = arguments.flag("add_special_tokens", add_special_tokens)
        self._encoder = encoder = encoder_of(tokenizer)
        self._eos = None
        if not isinstance(eos, bool | np.bool_):
            self._eos = arguments.whole("eos", eos)
            if self._eos > encoder.largest:
                raise ValueError(f"eos is {self._eos}, but the tokenizer's ids end at {encoder.largest}")
        elif eos:
            if encoder.eos is None:
                raise ValueError("this tokenizer does not say which token ends a text. Give its id, as in eos=2")
            self._eos = encoder.eos
        self._max_length = arguments.whole_or_none("max_length", max_length, least=1)
        self._ending: list[int] = []  # what a truncated document ends with
        if max_length is not None:
            self._ending = encoder.ending if self._special else []
            if self._eos is not None and self._ending[-1:] != [self._eos]:
                self._ending = [*self._ending, self._eos]
            arguments.whole("max_length", max_length, least=len(self._ending))

    def __repr__(self) -> str:
        options = f"add_special_tokens={self._special}, eos={self._eos}, max_length={self._max_length}"
        return f"Tokenize({self._column!r}, <tokenizer {self._encoder.signature}>, {options})"

    def _signature(self) -> str:
        return f"Tokenize{self._column, self._encoder.signature, self._special, self._eos, self._max_length}"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(reads=(self._column,), writes=(IDS,), drops=(self._column,), pools=True)

    def _apply(self, block: Block, request: Request) -> Block:
        columns = block.to_columns()
        if not columns.data and not len(columns):
            return columns
        return self._replaced(columns, self._ids([columns]))

    def _apply_together(self, blocks: Sequence[Block]) -> list[Block]:
        parts = [block.to_columns() for block in blocks]
        ids, cuts = self._ids(parts), offsets_of([len(part) for part in parts]).tolist()
        own = (Spans.of(ids[np.arange(*rows)].gathered()) for rows in pairwise(cuts))
        return list(map(self._replaced, parts, own))

    def _ids(self, parts: Sequence[Columns]) -> Spans:
        with naming(self._column):
            texts = [text for part in parts for text in _texts(part[self._column])]
            return self._finished(self._encoder.encode(texts, self._special))

    def _replaced(self, columns: Columns, ids: Spans) -> Columns:
        data: dict[Name, Column] = {}
        for name, column in columns.data.items():
            add_column(data, *((IDS, ids) if name == self._column else (name, column)))
        return Columns(data, len(columns))

    def _finished(self, ids: Spans) -> Spans:
        """With the end token, and no longer than `max_length`."""
        if self._eos is not None:
            ends, filled = ids.starts + ids.lengths, ids.lengths > 0
            lacking = ~filled
            lacking[filled] = ids.values[ends[filled] - 1] != self._eos
            ids = Spans.packed(np.insert(ids.values, ends[lacking], self._eos), ids.lengths + lacking)
        if self._max_length is None or not (long := ids.lengths > self._max_length).any():
            return ids
        ids.values[(ids.starts[long] + self._max_length)[:, None] + np.arange(-len(self._ending), 0)] = self._ending
        return Spans.of(Spans(ids.values, ids.starts, np.minimum(ids.lengths, self._max_length)).gathered())


def _texts(column: Column) -> list[str]:
    texts = row_values(column)
    if set(map(type, texts)) - {str}:
        for position, text in enumerate(texts):
            if text is None:
                raise blame(DataError('the text is missing. Give it a value with fill_missing, such as "".'), position)
            if not isinstance(text, str):
                way_out = "For chats, use flat_map(Chat(tokenizer))." if isinstance(text, list) else "Make it a str."
                raise blame(DataError(f"expected text, found {quoted(text)}. {way_out}"), position)
    return texts
