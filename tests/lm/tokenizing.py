"""Small tokenizers, written as JSON, which both versions of the `tokenizers` library read."""

import json

import pytest

# A byte-level tokenizer writes each byte as itself if that is visible, and otherwise as a letter from 256 on.
HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
ALPHABET = [chr(256 + HIDDEN.index(byte) if byte in HIDDEN else byte) for byte in range(256)]
WORDS = ["\n\n", "assistant", "user", " the", " is", "Hello", " Hello", "ing"]


def added(text, id, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": text, "special": True, **plain, **flags}


def spec(specials, pieces=False, bos=None, end=None, **flags):
    """A BPE of bytes that also knows WORDS. With `pieces` it is like SentencePiece, which puts a space before a text.

    It adds the tokens `bos` and `end` around each text. `flags` are those of every special token.
    """
    if pieces:
        tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "\n", *map(chr, range(33, 127))]
        words = [word.replace(" ", "▁") for word in WORDS]
        splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
        steps = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]
        steps += {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        decoder = {"type": "Sequence", "decoders": steps}
    else:
        tokens = list(ALPHABET)
        words = ["".join(ALPHABET[byte] for byte in word.encode()) for word in WORDS]
        splitter = decoder = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    merges = list(dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word))))
    vocab = {token: id for id, token in enumerate([*tokens, *map("".join, merges)])}
    ids = {text: len(vocab) + number for number, text in enumerate(specials)}
    around = [[{"SpecialToken": {"id": text, "type_id": 0}}] if text else [] for text in (bos, end)]
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [added(text, id, **flags) for text, id in ids.items()],
        "normalizer": None,
        "pre_tokenizer": splitter,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*around[0], first, *around[1]],
            "pair": [first, second],
            "special_tokens": {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in (bos, end) if text},
        },
        "decoder": decoder,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": pieces},
    }


def built(found):
    return pytest.importorskip("tokenizers").Tokenizer.from_str(json.dumps(found))


def tokenizer(specials=("<s>", "</s>"), **options):
    return built(spec(specials, **options))


def usable(tokenizer):
    """What has `encode` and `decode`, in either version."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def encode(tokenizer, text, special=False):
    return usable(tokenizer).encode(text, add_special_tokens=special).ids


def decode(tokenizer, ids):
    return usable(tokenizer).decode([int(id) for id in ids], skip_special_tokens=False)


def labelled(row):
    """Where each run of labels begins and ends."""
    marks = [False, *(label != -100 for label in row["labels"]), False]
    edges = [n for n in range(len(marks) - 1) if marks[n] != marks[n + 1]]
    return list(zip(edges[::2], edges[1::2], strict=True))
