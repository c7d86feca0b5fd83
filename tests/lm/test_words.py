"""Tokenising each distinct word once must give the ids of the whole text."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedline as fl
from feedline.lm import Tokenize, words
from tests.lm.tokenizing import ALPHABET, added, built, encode, spec, usable

BLANKS = [chr(point) for point in range(0x3001) if chr(point).isspace()] + ["\u180e", "\ufeff", "\u200b"]
PARTS = [*"abé0.'\"/\0\x7f«ю…語😀\u0301\u0338", "'s", "'LL", "123", "<s>", "</s>", "<s", "\r\n", "  ", *" " * 12]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def splitter(pattern):
    if pattern is None:
        return BYTES | {"use_regex": True}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, BYTES | {"use_regex": False}]}


def rules(pattern=None, **options):
    """Any byte merges with a space on either side, so a word that is cut in the wrong place gives other ids."""
    found = spec([], **options) | {"pre_tokenizer": splitter(pattern)}
    space = ALPHABET[32]
    merges = list(dict.fromkeys(pair for letter in ALPHABET for pair in [(letter, space), (space, letter)]))
    vocab = {token: id for id, token in enumerate([*ALPHABET, *map("".join, merges)])}
    return found | {"model": {"type": "BPE", "vocab": vocab, "merges": merges}}


def with_tokens(found, *texts, **flags):
    return found | {"added_tokens": [added(text, id, **flags) for id, text in enumerate(texts, 767)]}


def goes_by_words(found):
    return words.goes_by_words(json.dumps(found, separators=(",", ":")))


def drawn(rng, count):
    return ["".join(rng.choices([*PARTS * 3, *BLANKS], k=rng.choice([0, 1, 5, 60]))) for _ in range(count)]


@pytest.mark.parametrize("pattern", [None, *words.PATTERNS], ids=range(1 + len(words.PATTERNS)))
@pytest.mark.parametrize("more", [False, True])
def test_words_give_the_ids_of_the_whole_text_also_after_forgetting(pattern, more, monkeypatch):
    monkeypatch.setattr(words, "MOST_WORDS", 500)
    found = with_tokens(rules(pattern), "<s>", "</s>", *["  ", "   "] * more, lstrip=more)
    found["normalizer"] = {"type": "NFC"} if more else None
    assert goes_by_words(found)
    tokenizer, rng = usable(built(found)), random.Random(0)
    by_words = words.WordIds(lambda new: [encode(tokenizer, word) for word in new], found["model"]["vocab"])
    for texts in [
        [],
        [""],
        ["", ""],
        [f"a{blank} {blank}  b" for blank in BLANKS],
        *(drawn(rng, 60) for _ in range(8)),
    ]:
        assert [ids.tolist() for ids in by_words(texts)] == [encode(tokenizer, text) for text in texts]
        assert len(by_words._known.ids) < 1500


def test_a_word_is_asked_for_once_unless_it_is_long():
    asked, long = [], " " + "x" * 60
    by_words = words.WordIds(lambda new: [asked.append(text) or [0] * text.count(" ") for text in new], {"Ġ": 0})
    by_words(["to be or not to be", f"to be{long}"])
    by_words([f"to go{long}"])
    assert asked == [f" be or not to{long}", "to", f" go{long}"]


def test_threads_share_the_words_while_the_table_grows_and_is_forgotten(monkeypatch):
    def ids_of(text):
        return [id for word in text.split() for id in [0, *[int(word)] * (int(word) % 3)]]

    def is_right(seed):
        text = "".join(f" {number}" for number in random.Random(seed).choices(range(60_000), k=5000))
        return by_words([text])[0].tolist() == ids_of(text)

    monkeypatch.setattr(words, "MOST_WORDS", 40_000)
    by_words = words.WordIds(lambda new: list(map(ids_of, new)), {"Ġ": 0})
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(60)))


TWICE = rules()["post_processor"] | {"single": [{"Sequence": {"id": "A", "type_id": 0}}] * 2}


@pytest.mark.parametrize(
    "found",
    [
        spec([]),
        spec([], pieces=True),
        rules(r"\S+ ?"),
        rules() | {"pre_tokenizer": BYTES | {"use_regex": True, "add_prefix_space": True}},
        rules() | {"normalizer": {"type": "Strip", "strip_left": True, "strip_right": True}},
        rules() | {"post_processor": TWICE},
        with_tokens(rules(), "New York"),
        with_tokens(rules(), "<s>", rstrip=True),
        with_tokens(rules(), " x", single_word=True),
    ],
)
def test_other_tokenizers_get_whole_texts(found):
    assert not goes_by_words(found)


@pytest.mark.parametrize("special", [False, True])
def test_tokenize_adds_the_tokenizer_s_own_tokens_around_the_words(special):
    tokenizer = built(spec(["<s>", "</s>"], bos="<s>", end="</s>") | {"pre_tokenizer": splitter(None)})
    texts = drawn(random.Random(1), 300)
    rows = fl.as_dataset({"text": texts}).map(Tokenize("text", tokenizer, add_special_tokens=special))
    tokenizer = usable(tokenizer)
    assert rows.column("input_ids").tolist() == [encode(tokenizer, text, special) for text in texts]
