"""Asking a tokenizer only once for each distinct word, where its rules prove that this changes no id.

Version 0 of `tokenizers` spends microseconds on every word, however often it has met it. Version 1 needs no such help.
"""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.columns.ragged import Ragged, Spans, unchecked
from feedline.columns.word_table import WordTable

MOST_WORDS = 250_000  # that are remembered. Then all are forgotten: the common are soon back
MOST_BYTES = 48  # in a word that is remembered
_FIRST_WORDS = 1 << 14
_JOINED_WORDS = 128
_SPACE, _SPACE_TOKEN = 32, "Ġ"  # the byte, and how a byte-level vocabulary spells it
# It ends in no white space. The ranges are spelled out, since \pL takes milliseconds to compile, in every call.
_PLAIN_WORD = r"^ [^ ]*[^\x00- \x{7F}-\x{BF}\x{1680}\x{180E}\x{2000}-\x{206F}\x{3000}]$"

# Each of these patterns matches all of a text, looks behind nothing, and looks ahead only after white space. None of
# its matches goes on from a visible character to a space. So a text that is cut there gives the same matches.
_ENDING = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_BEGINNING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
PATTERNS = (
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",  # GPT-2, and built into ByteLevel
    _BEGINNING + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _ENDING,  # Llama 3
    _BEGINNING + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _ENDING,  # Qwen 2 and 3
    _BEGINNING + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + _ENDING,  # Qwen 3.5
)


def goes_by_words(tokenizer: str) -> bool:
    """Whether the tokenizer with this JSON gives a text the ids of its words, between those that it always adds."""
    rules = json.loads(tokenizer.partition(',"model":{')[0] + "}")  # the model is most of it, and comes last
    normalizers, splitters = _steps(rules["normalizer"], "normalizers"), _steps(rules["pre_tokenizer"], "pretokenizers")
    templates = [step["single"] for step in _steps(rules["post_processor"], "processors") if "single" in step]
    return (
        all(step["type"] == "NFC" for step in normalizers)
        and _splits_by_words(splitters)
        and not any(
            each["rstrip"] or each["single_word"] or " " in each["content"].lstrip(" ")
            for each in rules["added_tokens"]
        )
        and all(sum("Sequence" in part for part in template) == 1 for template in templates)
    )


def _steps(rule: Any, key: str) -> list[Any]:
    if rule is not None and rule["type"] == "Sequence":
        return [step for inner in rule[key] for step in _steps(inner, key)]
    return [] if rule is None else [rule]


def _splits_by_words(steps: list[Any]) -> bool:
    match steps:
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return True
        case [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            return pattern in PATTERNS
    return False


class _Known(NamedTuple):
    """The ids of each word in the table, by its code. It is never changed, but replaced by one that knows more."""

    table: WordTable
    ids: Ragged

    @classmethod
    def nothing(cls) -> "_Known":
        return cls(WordTable.empty(_FIRST_WORDS, 16 * _FIRST_WORDS), _spans([]).gathered())


class _Words(NamedTuple):
    """Some texts, cut before each space that follows a visible character."""

    strings: pa.Array
    spaced: Array  # the same words as `intern` takes them, with their `starts`
    starts: Array
    firsts: Array  # the offsets of each text's words

    @classmethod
    def of(cls, texts: pa.Array) -> "_Words":
        from feedline.kernels.word_cuts import cut_words
        from feedline.kernels.words import SLACK

        offsets, data = _parts(texts)
        most = len(texts) + int(np.count_nonzero(data == _SPACE))
        spaced, starts = memory.empty(len(data) + most + SLACK, np.uint8), memory.empty(most + 1, np.int64)
        firsts = np.empty(len(offsets), np.int64)
        count = cut_words(data, offsets, spaced, starts, firsts)
        return cls(_strings(starts[: count + 1] - np.arange(count + 1), data), spaced, starts[:count], firsts)


class WordIds:
    """`encode` gives the ids of each of some texts. Several threads may use this at once."""

    def __init__(self, encode: Callable[[list[str]], list[list[int]]], vocabulary: Mapping[str, int]) -> None:
        """`vocabulary` is the model's own, without the added tokens."""
        self._spaced_ids = np.array([id for token, id in vocabulary.items() if token[:1] == _SPACE_TOKEN], np.uint32)
        self._encode, self._known, self._lock = encode, _Known.nothing(), threading.Lock()

    @property
    def cost(self) -> int:
        """A call copies the ids of all known words, which takes as long as tokenising so many characters."""
        return len(self._known.ids) // 16

    def __call__(self, texts: Sequence[str]) -> list[Array]:
        from feedline.kernels.word_cuts import FEW_IDS, join_ids
        from feedline.kernels.words import intern

        words = _Words.of(pa.array(texts, pa.large_string()))
        known, codes = self._known, np.empty(len(words.starts), np.int32)
        intern(words.spaced, words.starts, codes, False, *known.table)
        lacking = np.flatnonzero(codes < 0)
        new = words.strings.take(lacking).dictionary_encode()
        new_ids, numbers = self._ids_of(new.dictionary), new.indices.to_numpy()
        codes[lacking] = len(known.ids) + numbers
        starts = np.empty(len(new_ids), np.int64)
        starts[numbers] = words.starts[lacking]
        short = np.diff(_parts(new.dictionary)[0]) <= MOST_BYTES
        self._remember(words.spaced, starts[short], new_ids[np.flatnonzero(short)])
        each, edges = _extended(known.ids, new_ids, FEW_IDS), np.empty_like(words.firsts)
        ids = join_ids(each.values, each.offsets, codes, words.firsts, edges)
        return [ids[start:stop] for start, stop in pairwise(edges.tolist())]

    def _ids_of(self, words: pa.Array) -> Spans:
        """Joined, words cost the tokenizer a third as much. Those with just a leading space can be told apart after."""
        plain = pc.match_substring_regex(words, _PLAIN_WORD).to_numpy(zero_copy_only=False)
        offsets, data = _parts(words.filter(plain))
        texts = _strings(np.append(offsets[:-1:_JOINED_WORDS], offsets[-1]), data)
        ids = _spans(self._encode(texts.to_pylist())).values
        starts = np.flatnonzero(np.isin(ids, self._spaced_ids, kind="table"))
        if len(starts) != plain.sum():  # an added token, or the unknown one, has taken a word's space
            return _spans(self._encode(words.to_pylist()))
        others = _spans(self._encode(words.filter(~plain).to_pylist()))
        places = np.where(plain, plain.cumsum(), len(starts) + (~plain).cumsum()) - 1
        return _joined(Spans(ids, starts, np.diff(starts, append=len(ids))), others)[places]

    def _remember(self, spaced: Array, starts: Array, ids: Spans) -> None:
        # Waiting could be for ever, in a process that was forked while the lock was held.
        if len(starts) and self._lock.acquire(blocking=False):
            try:
                known = self._known if len(self._known.ids) < MOST_WORDS else _Known.nothing()
                codes = np.empty(len(starts), np.int32)
                table = known.table.with_words(spaced, starts, codes)
                added = ids[codes >= len(known.ids)]  # another thread may have had some
                self._known = _Known(table, _extended(known.ids, added))
            except BaseException:  # such as Ctrl-C, after which the table may hold words that have no ids
                self._known = _Known.nothing()
                raise
            finally:
                self._lock.release()


def _spans(rows: list[list[int]]) -> Spans:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Spans.packed(np.fromiter(chain.from_iterable(rows), np.uint32, lengths.sum()), lengths)


def _joined(first: Spans, second: Spans) -> Spans:
    starts, lengths = (
        np.append(first.starts, second.starts + len(first.values)),
        np.append(first.lengths, second.lengths),
    )
    return Spans(np.append(first.values, second.values), starts, lengths)


def _extended(first: Ragged, second: Spans, spare: int = 0) -> Ragged:
    """With `spare` values after the last row."""
    more, size = second.gathered(), len(first.values)
    values = memory.empty(size + len(more.values) + spare, np.uint32)
    offsets = memory.empty(len(first) + len(more) + 1, np.int64)
    np.concatenate([first.values, more.values], out=values[: len(values) - spare])
    return unchecked(values, np.concatenate([first.offsets, more.offsets[1:] + size], out=offsets))


def _strings(offsets: Array, data: Array) -> pa.Array:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _parts(array: pa.Array) -> tuple[Array, Array]:
    """The offsets and bytes of a whole array of large strings."""
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1)
    return edges, np.frombuffer(data or b"", np.uint8, edges[-1])
