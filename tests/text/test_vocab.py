import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import feedline as fl
from feedline.text import BOS, EOS, MASK, PAD, SEP, UNK, Field, Iterator, Special, TabularDataset, Vocab, concat

SAMPLES = Path(__file__).parents[1] / "samples"


class CLS(Special):
    token = "<CLS>"

    def apply(self, sequence):
        return [self, *sequence]


def counted(text, **options):
    vocab = Vocab(**options)
    vocab += text.split()
    return vocab


def loaded(vocab, *texts):
    return TabularDataset({"text": list(texts)}, [Field("text", numericalizer=vocab)])


def test_specials_are_equal_by_class_and_never_to_their_text():
    assert BOS() == BOS("<s>")
    assert hash(BOS()) == hash(BOS("<s>"))
    assert BOS() != EOS("<BOS>")
    assert len({UNK(), "<UNK>", PAD(), SEP(), MASK()}) == 5
    assert str(pickle.loads(pickle.dumps(BOS("<s>")))) == "<s>"
    assert counted("<UNK> a").numericalize(["<UNK>", UNK()]).tolist() == [2, 0]


def test_specials_come_first_and_count_toward_the_size():
    assert counted("c b b a a a", max_size=4).itos == [UNK(), PAD(), "a", "b"]
    assert counted("c b b a a a", min_freq=2, specials=()).itos == ["a", "b"]
    assert counted("a", specials=(BOS())).itos == [BOS(), "a"]


def test_a_users_special_is_applied_after_the_hooks_in_the_order_given():
    vocab = Vocab(specials=(CLS(), BOS()))
    field = Field("text", numericalizer=vocab, posttokenize_hooks=lambda raw, tokens: (raw, tokens[1:]))
    assert TabularDataset({"text": ["a b"]}, [field])[0].text[1] == [BOS(), CLS(), "b"]
    assert vocab.itos == [CLS(), BOS(), "b"]


def test_look_ups_go_both_ways():
    vocab = counted("b a a")
    assert (vocab["a"], vocab[3], len(vocab), "b" in vocab, "c" in vocab) == (2, "b", 4, True, False)
    assert vocab.reverse_numericalize(vocab.numericalize(["b", "c"])) == ["b", UNK()]
    assert vocab.numericalize("a").tolist() == [2]
    assert Vocab.from_stoi(vocab.stoi) == Vocab.from_itos(vocab) == vocab
    assert Vocab.from_stoi({"a": 2, PAD(): 0}).itos == [PAD(), None, "a"]
    with pytest.raises(IndexError, match="no token -1"):
        vocab.reverse_numericalize([-1])


def test_without_unk_an_unknown_token_is_an_error():
    with pytest.raises(fl.DataError, match='"c" is not in the vocabulary'):
        counted("a", specials=()).numericalize(["a", "c"])
    with pytest.raises(fl.DataError, match='row 1, column "text": in the field "text", the token "c"'):
        loaded(Vocab.from_itos(["a"]), "a", "a c").take([0, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Vocab(max_size=1),
        lambda: Vocab(specials=["<s>"]),
        lambda: Vocab(specials=UNK),
        lambda: Vocab(specials=(BOS(), BOS("<s>"))),
        lambda: Vocab.from_itos("abc"),
        lambda: Vocab.from_itos(["a", "a"]),
        lambda: Vocab.from_stoi({"a": 0, "b": 0}),
        lambda: Vocab(specials=()).get_padding_index(),
        Special,
    ],
)
def test_wrong_arguments_are_refused(make):
    with pytest.raises((ValueError, TypeError)):
        make()


def test_a_finalised_vocabulary_keeps_its_counts_only_if_asked_and_never_changes():
    assert counted("b a a", keep_freqs=True, max_size=3).get_freqs() == {"a": 2, "b": 1}
    vocab = counted("a")
    vocab.finalize()
    with pytest.raises(fl.FeedlineError, match="keep_freqs"):
        vocab.get_freqs()
    with pytest.raises(fl.FeedlineError, match="finalised"):
        vocab += ["b"]


TIES = """
import feedline.data.scanning
from feedline.text import Field, TabularDataset, Vocab
for threads in 1, 4:
    feedline.data.scanning.default_threads = lambda: threads
    vocab = Vocab(max_size=3002)
    TabularDataset({"text": [f"w{row * 7919 % 6000}" for row in range(12_000)]}, [Field("t", numericalizer=vocab)])
    print(*vocab.itos[2:])
"""


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_ties_at_the_size_limit_go_by_first_appearance_whatever_the_hash_seed_and_threads(hash_seed):
    printed = subprocess.check_output([sys.executable, "-c", TIES], env=os.environ | {"PYTHONHASHSEED": hash_seed})
    assert printed.decode().splitlines() == [" ".join(f"w{row * 7919 % 6000}" for row in range(3000))] * 2


def test_tokens_that_cannot_be_counted_name_their_field():
    ds = TabularDataset({"x": ["a"]}, [Field("tags", lambda text: [{"tag": text}], numericalizer=Vocab())])
    with pytest.raises(TypeError, match=r"(?s)unhashable.*tags"):
        ds.finalize_fields()


def test_fields_that_share_a_vocabulary_are_counted_row_by_row():
    vocab = Vocab(specials=())
    TabularDataset([("a", "b"), ("c", "d d")], [Field("x", numericalizer=vocab), Field("y", numericalizer=vocab)])
    assert vocab.itos == ["d", "a", "b", "c"]


class TestWhatIsCounted:
    def test_the_dataset_that_is_finalised_unless_others_are_passed(self):
        for passed, words in ((), ["b"]), ((0, 1), ["a", "b"]), ((0,), ["a"]):
            vocab = Vocab(specials=())
            both = loaded(vocab, "a"), loaded(vocab, "b")
            both[1].finalize_fields(*(both[number] for number in passed))
            assert vocab.itos == words

    def test_an_eager_vocabulary_counts_each_dataset_once(self):
        vocab = Vocab(eager=True, keep_freqs=True)
        first, _ = loaded(vocab, "a"), loaded(vocab, "b b")
        assert "size: 2" in repr(vocab)
        first.finalize_fields()
        assert vocab.get_freqs() == {"a": 1, "b": 2}

    def test_the_first_part_of_the_latest_split_whichever_asks(self):
        vocab = Vocab()
        ds = loaded(vocab, *"abcd")
        ds.split(0.75, shuffle=False)
        rest, test = ds.split(0.75, shuffle=False)
        rest.split([2, 1], shuffle=False)
        _ = repr(ds), list(ds), ds.columns, ds.to_pandas(), bool(vocab)
        assert "is_finalized: False" in repr(vocab)
        assert next(iter(Iterator(test))).text.tolist() == [[0]]
        assert vocab.itos[2:] == ["a", "b"]

    def test_a_concatenation_in_place_of_its_parts(self):
        vocab = Vocab(specials=())
        concat([loaded(vocab, "a"), loaded(vocab, "b")])
        assert vocab.itos == ["a", "b"]

    def test_no_held_out_rows_by_way_of_a_concatenation(self):
        vocab = Vocab(specials=())
        concat(loaded(vocab, "a", "b").split(0.5, shuffle=False))
        assert vocab.itos == ["a"]

    def test_the_same_after_pickling(self):
        _, test = pickle.loads(pickle.dumps(loaded(Vocab(), "a", "b").split(0.5, shuffle=False)))
        assert test.field("text").vocab.itos[2:] == ["a"]

    @pytest.mark.parametrize(
        "load",
        [
            lambda vocab: None,
            lambda vocab: (loaded(vocab, "a"), loaded(vocab, "b")),
            lambda vocab: (loaded(vocab, "a"), loaded(vocab, "b", "c").split(0.5)),
            lambda vocab: loaded(vocab, "a", "b")[:1],
            lambda vocab: [ds.split(ratio) for ds in [loaded(vocab, *"abcd")] for ratio in (0.25, 0.5)],
        ],
        ids=["no dataset", "two files", "one of two is split", "sliced by hand", "split in two ways"],
    )
    def test_nothing_where_the_training_split_is_unknown(self, load):
        vocab = Vocab()
        load(vocab)
        with pytest.raises(fl.FeedlineError, match="finalize_fields"):
            len(vocab)

    def test_finalising_too_late_warns(self):
        vocab = Vocab()
        train, test = loaded(vocab, "a", "b").split(0.5)
        len(vocab)
        with pytest.warns(UserWarning, match="first use"):
            train.finalize_fields(train, test)


class TestFiles:
    def test_all_comes_back(self, tmp_path):
        vocab = Vocab(specials=(PAD("[pad]"), CLS()), keep_freqs=True, max_size=7)
        vocab += ["é", "é", "[pad]", 7, "7", "\ud800", "rare"]
        vocab.save(tmp_path / "vocab.json")
        back = Vocab.load(tmp_path / "vocab.json")
        assert back.itos == [PAD(), CLS(), "é", "[pad]", 7, "7", "\ud800"]
        assert (str(back[0]), back.get_freqs()) == ("[pad]", vocab.get_freqs())
        assert loaded(back, "é")[0].text[1] == [CLS(), "é"]
        assert [path.name for path in tmp_path.iterdir()] == ["vocab.json"]

    def test_the_sample_of_version_1_opens(self):
        vocab = Vocab.load(SAMPLES / "vocab-v1.json")
        assert vocab.itos == [UNK(), PAD(), BOS(), "a", "café", 7]
        assert (str(vocab[2]), vocab.get_freqs()["a"]) == ("<s>", 2)

    @pytest.mark.parametrize(
        ("content", "complaint"),
        [
            ({"feedline_vocab": 2}, "newer release"),
            ({"a": 0}, "from_stoi"),
            (["a"], "no file that Vocab.save wrote"),
            ({"feedline_vocab": 1, "freqs": None, "itos": ["a", "a"]}, "damaged.*twice"),
            ({"feedline_vocab": 1, "freqs": None, "itos": [{"special": "PAD", "token": "p"}] * 2}, "damaged.*twice"),
            ({"feedline_vocab": 1, "freqs": None, "itos": "ab"}, "damaged.*must be a list"),
            ({"feedline_vocab": 1, "freqs": None, "itos": {"a": 0}}, "damaged.*must be a list"),
            ({"feedline_vocab": 1, "freqs": None, "itos": [["a"]]}, "damaged"),
            ({"feedline_vocab": 1, "freqs": [["a", "7"]], "itos": ["a"]}, "damaged.*a count"),
            ({"feedline_vocab": 1, "freqs": ["ab"], "itos": ["a"]}, "damaged.*must be a list"),
            ({"feedline_vocab": None, "freqs": None, "itos": ["a"]}, "damaged"),
            ({"feedline_vocab": 1, "freqs": None, "itos": [{"special": "my.Tag", "token": "t"}]}, "Define or import"),
        ],
    )
    def test_another_file_is_refused(self, tmp_path, content, complaint):
        (tmp_path / "vocab.json").write_text(json.dumps(content))
        with pytest.raises(fl.DataError, match=f"vocab.json: .*{complaint}"):
            Vocab.load(tmp_path / "vocab.json")


def test_it_can_be_looked_at_while_it_counts_and_len_finalises_it():
    vocab = counted("b a a")
    assert (vocab.get_freqs(), vocab.specials, vocab.eager) == ({"a": 2, "b": 1}, (UNK(), PAD()), False)
    assert not vocab.is_finalized
    assert (len(vocab), vocab.is_finalized) == (4, True)


def test_a_set_counts_in_an_order_that_every_process_shares():
    assert (Vocab(specials=()) + {*"hgfedcba", 10, 9}).itos == [9, 10, *"abcdefgh"]


def test_sums_add_counts_and_specials_and_leave_their_parts():
    first, second = counted("a b", specials=PAD()), counted("b c", specials=(BOS(), PAD()))
    total = first + second
    assert (first.get_freqs(), total.get_freqs()) == ({"a": 1, "b": 1}, {"a": 1, "b": 2, "c": 1})
    first += second
    assert first.stoi == total.stoi == {PAD(): 0, BOS(): 1, "b": 2, "a": 3, "c": 4}
    with pytest.raises(fl.FeedlineError, match=r"Call finalize\(\) on the other"):
        first + second
    second.finalize()
    assert (first + second).itos == [PAD(), BOS(), "b", "c", "a"]


def test_the_sum_of_finalised_vocabularies_loses_no_token_to_min_freq():
    parts = counted("a a", min_freq=2), counted("b b c", min_freq=2)
    assert list(map(len, parts)) == [3, 3]
    assert (parts[0] + parts[1]).itos[2:] == ["a", "b"]
