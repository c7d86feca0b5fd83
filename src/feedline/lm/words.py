"""Asking a tokenizer only once for each distinct word, where its rules prove that this changes no id.

Version 0 of `tokenizers` spends microseconds on every word, however often it has met it. Version 1 needs no such help.
"""

import json
from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.memory import Array

MOST_WORDS, MOST_LETTERS = 1 << 18, 32  # that are remembered, and in each: about 40 MB
_SPACE = 32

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


class WordIds:
    """`encode` gives each text's ids, as the bytes of uint32s. Several threads may use this at once."""

    def __init__(self, encode: Callable[[list[str]], list[bytes]]) -> None:
        self._encode = encode
        self._known: dict[str, bytes] = {}

    def __call__(self, texts: Sequence[str]) -> list[Array]:
        words, firsts = _words(pa.array(texts, pa.large_string()))
        coded = words.dictionary_encode()
        ids = self._ids_of(coded.dictionary.to_numpy(zero_copy_only=False))
        offsets, values = _parts(pa.array(ids, pa.large_binary()).take(coded.indices))
        tokens = values.view(np.uint32)
        return [tokens[start:stop] for start, stop in pairwise((offsets[firsts] // 4).tolist())]

    def _ids_of(self, words: Array) -> Array:
        known = self._known
        found = np.fromiter(map(known.get, words), object, len(words))
        lacking = np.equal(found, None)  # type: ignore[call-overload]
        new = words[lacking].tolist()
        ids = self._encode(new)
        found[lacking] = np.fromiter(ids, object, len(ids))
        if len(known) >= MOST_WORDS:  # the common words are soon back
            known = self._known = {}
        known.update(compress(zip(new, ids, strict=True), map(MOST_LETTERS.__ge__, map(len, new))))
        return found


def _words(texts: pa.Array) -> tuple[pa.Array, Array]:
    """The texts, cut before each space that follows a visible character; and the offsets of each text's words."""
    offsets, data = _parts(texts)
    spaces = np.flatnonzero(data == _SPACE)
    last, second, third = (data.take(spaces - back, mode="clip") for back in (1, 2, 3))
    # Beyond ASCII, the UTF-8 of white space has two bytes that begin with C2, or three that begin with E1 to E3.
    wide = (last >= 0x80) & ((second == 0xC2) | ((third >= 0xE1) & (third <= 0xE3)))
    cuts = np.zeros(len(data) + 1, bool)
    cuts[spaces[(last > _SPACE) & ~wide]] = cuts[offsets] = True
    edges = np.flatnonzero(cuts).astype(np.int64, copy=False)
    words = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])
    return words, np.searchsorted(edges, offsets)


def _parts(array: pa.Array) -> tuple[Array, Array]:
    """The offsets and bytes of a whole array of large strings or binaries."""
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1)
    return edges, np.frombuffer(data or b"", np.uint8, edges[-1])
