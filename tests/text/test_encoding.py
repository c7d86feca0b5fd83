"""The kernels must give exactly what `str.lower` and `str.split` give."""

import random
import sys
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.text import BOS, EOS, PAD, UNK, Field, LabelField, TabularDataset, Vocab, coders
from feedline.text.encoding import FieldEncoder

SPACES = [char for char in map(chr, range(sys.maxunicode + 1)) if char.isspace()]
# Final sigma, letters whose lower case is longer or shorter, and the neighbours of white space and of A-Z.
AWKWARD = "ΣσςΑİẞKÉé'.\u0301\0\x08\x0e\x1b!@AZ[`az{\x84\x86\xa1\u167f\u180e\u200b\u2027\u202a\u3001\ufeff𐐀😀"  # noqa: RUF001


def tokens_of(source, **options):
    return [row.text[1] for row in TabularDataset(source, {"text": Field("text", **options)})]


def random_rows(rng, count):
    stem = "".join(rng.choices("abAB", k=40))  # so that long words differ only after their first 16 bytes

    def word():
        return stem[: rng.choice([0, 0, 6, 7, 14, 15, 16, 23, 40])] + "".join(rng.choices(AWKWARD, k=rng.randint(0, 3)))

    sizes = rng.choices([0, 1, 3, 30], k=count)
    return ["".join(word() + rng.choice([" ", " ", "", *rng.sample(SPACES, 2)]) for _ in range(n)) for n in sizes]


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("count", [0, 1, 40, 3000])
def test_tokens_counts_and_ids_equal_plain_python(monkeypatch, count, lower):
    monkeypatch.setattr(coders, "FIRST_SIZE", 8)
    monkeypatch.setattr("feedline.data.scanning.default_threads", lambda: 3)
    rows = random_rows(random.Random(count), count)
    expected = [(row.lower() if lower else row).split() for row in rows]
    counts = Counter(word for row in expected for word in row)
    vocab = Vocab(max_size=500, keep_freqs=True)
    field = Field("text", numericalizer=vocab, pretokenize_hooks=[str.lower] * lower)
    ds = TabularDataset({"text": rows}, [field])
    assert [row.text[1] for row in ds] == expected
    assert list(vocab.get_freqs().items()) == list(counts.items())
    numbers = {word: number for number, (word, _) in enumerate(counts.most_common(498), 2)}
    assert ds.take(np.arange(count))["text"].tolist() == [[numbers.get(word, 0) for word in row] for row in expected]


@pytest.mark.parametrize("keep_raw", [False, True])
def test_every_character_is_split_and_lowered_as_python_does(keep_raw):
    chars = [chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
    rows = ["A".join(chars[start : start + 4096]) for start in range(0, len(chars), 4096)]
    rows += [f"aΣ{space}Σb{space}Σ" for space in SPACES]
    lowered = tokens_of({"text": rows}, pretokenize_hooks=str.lower, keep_raw=keep_raw)
    assert lowered == [row.lower().split() for row in rows]
    assert tokens_of({"text": rows}, keep_raw=keep_raw) == [row.split() for row in rows]


def test_words_end_at_any_place_in_a_vector_and_at_the_end_of_a_row():
    rows = [" " * gap + "x" * size for gap in (0, 1, 63, 64) for size in range(130)] + ["a " * 100, "y" * 200_000]
    assert tokens_of({"text": rows}) == [row.split() for row in rows]


def test_lone_surrogates_and_rows_from_a_map_are_split_too():
    rows = ["A\ud800 \udfffB", "c"]
    source = fl.as_dataset(range(2)).map(lambda i: {"text": rows[i]})
    assert tokens_of(source, pretokenize_hooks=str.lower) == [["a\ud800", "\udfffb"], ["c"]]


@pytest.mark.parametrize("options", [{"max_size": 40}, {"min_freq": 3}, {"max_size": 3}, {}], ids=str)
@pytest.mark.parametrize("missing", [[], [None]], ids=str)
def test_a_vocabulary_that_never_sees_the_rare_words_is_the_same(monkeypatch, options, missing):
    monkeypatch.setattr("feedline.data.scanning.default_threads", lambda: 3)
    rows = random_rows(random.Random(1), 4000)
    rows[1500:1500] = ["<BOS> <UNK>", *missing]

    def read(tokenizer):
        vocab = Vocab(specials=(UNK(), BOS()), **options)
        field = Field("text", tokenizer, numericalizer=vocab, pretokenize_hooks=str.lower, allow_missing_data=True)
        train, test = TabularDataset({"text": rows}, [field]).split(0.9)
        return vocab.itos, train.column("text").tolist(), test.column("text").tolist()

    assert read("split") == read(lambda text: text.split())


def test_a_numericalizer_function_meets_the_words_in_the_order_of_the_rows(monkeypatch):
    monkeypatch.setattr("feedline.data.scanning.default_threads", lambda: 4)
    rows, seen = [" ".join(map(str, range(start, start + 8))) for start in range(0, 160_000, 8)], {}
    field = Field("text", numericalizer=lambda word: seen.setdefault(word, len(seen)))
    assert TabularDataset({"text": rows}, [field]).column("text").values.tolist() == list(range(160_000))


def test_words_are_looked_up_among_any_tokens():
    vocab = Vocab.from_itos([UNK(), "a b", " c", "", 7, None, "\ud800", "b", "absent", "<PAD>", PAD()])
    ds = TabularDataset({"text": ["a b c 7 <UNK> <PAD>"]}, [Field("text", numericalizer=vocab)])
    assert ds.column("text").tolist() == [[0, 7, 0, 0, 0, 9]]


def test_splitting_makes_no_python_call_a_row():
    def calls(rows):
        source, count = fl.as_dataset({"text": ["A b"] * rows}), 0

        def tally(*_):
            nonlocal count
            count += 1

        sys.setprofile(tally)
        try:
            TabularDataset(source, [Field("text", numericalizer=Vocab(), pretokenize_hooks=str.lower)])
        finally:
            sys.setprofile(None)
        return count

    calls(1)
    assert calls(1000) < calls(1) + 100


@pytest.mark.parametrize("specials", [(BOS(),), (EOS(), UNK(), BOS(), PAD())])
def test_specials_and_missing_rows_are_the_same_on_either_path(specials):
    rows = [*random_rows(random.Random(0), 1100), None, ""]

    def read(tokenizer):
        vocab = Vocab(specials=specials)
        ds = TabularDataset({"text": rows}, [Field("text", tokenizer, True, vocab, allow_missing_data=True)])
        return list(ds), vocab.itos, ds.column("text").tolist()

    assert read("split") == read(lambda text: text.split())


def test_a_function_for_labels_meets_them_in_order_though_threads_read_the_rows(monkeypatch):
    monkeypatch.setattr("feedline.data.scanning.default_threads", lambda: 4)
    labels, seen = [str(row // 3) for row in range(30_000)], {}
    field = LabelField("y", lambda label: seen.setdefault(label, len(seen)))
    assert not FieldEncoder(field).needs_one_thread
    assert TabularDataset({"y": labels}, [field]).column("y").tolist() == list(map(int, labels))
