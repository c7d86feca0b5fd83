import json
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.lm import Tokenize, encoders
from tests.launch import in_fork
from tests.lm.tokenizing import built, encode, spec, tokenizer, usable

TEXTS = ["Hello the world", "", "Où est 東京?", "ended</s>", "a" * 40]


def ids_of(tokenizer, texts=TEXTS, **options):
    return fl.as_dataset({"text": texts}).map(Tokenize("text", tokenizer, **options)).column("input_ids")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("characters", [1, 20, 1 << 18])
def test_the_ids_are_the_tokenizer_s_however_the_texts_are_grouped(special, characters, monkeypatch, new_threads):
    monkeypatch.setattr(encoders, "CALL_CHARACTERS", characters)
    own = tokenizer(bos="<s>")
    for given in own, usable(own):
        assert ids_of(given, add_special_tokens=special).tolist() == [encode(own, text, special) for text in TEXTS]
    assert not new_threads()


def test_the_text_is_replaced_where_it_stands():
    rows = fl.as_dataset({"a": [1], "text": ["x"], "b": [2]})
    tokenize = Tokenize("text", tokenizer())
    for source in rows, rows.map(dict), fl.Stream.from_generator(lambda seed: iter(rows)):
        assert source.map(tokenize).columns == ["a", "input_ids", "b"]
    assert rows.map(tokenize).keep("b")[0] == {"b": 2}
    assert rows[:0].map(tokenize).column("input_ids").tolist() == []
    with pytest.raises(ValueError, match='no column "words"'):
        rows.map(Tokenize("words", tokenizer()))
    with pytest.raises(ValueError, match="exists already"):
        rows.rename({"a": "input_ids"}).map(tokenize)


@pytest.mark.parametrize(("words", "dtype"), [(255, "uint8"), (256, "uint16"), (65_535, "uint16"), (65_536, "int32")])
def test_the_type_fits_the_added_tokens_too(words, dtype):
    model = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(words)}, "unk_token": "w0"}
    found = spec([]) | {"model": model, "pre_tokenizer": {"type": "Whitespace"}, "decoder": None}
    own = built(found)
    own.add_special_tokens(["<last>"])
    ids = ids_of(own, ["w1 <last>"])
    assert (ids.values.dtype, ids.tolist()) == (dtype, [[1, words]])


@pytest.mark.parametrize("end", [None, "</s>"])
@pytest.mark.parametrize("most", [None, 1, 2, 7])
def test_each_document_has_one_end_token_which_max_length_counts(end, most):
    own = tokenizer(bos="<s>", end=end)
    (eos,) = encode(own, "</s>")
    whole = [ids if ids[-1] == eos else [*ids, eos] for ids in (encode(own, text, True) for text in TEXTS)]
    assert ids_of(own, eos=eos, max_length=most).tolist() == [[*ids[:-1][: most and most - 1], eos] for ids in whole]


def test_max_length_alone_keeps_the_first_tokens():
    own = tokenizer()
    assert ids_of(own, max_length=3).tolist() == [encode(own, text)[:3] for text in TEXTS]
    assert ids_of(own, ["", ""], eos=0).tolist() == [[0], [0]]


def test_leftover_settings_reach_no_row_and_stay_on_the_tokenizer():
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "x"}
    own = built(spec(["<s>", "</s>"]) | {"truncation": truncation, "padding": padding | {"pad_to_multiple_of": None}})
    assert ids_of(own).tolist() == ids_of(tokenizer()).tolist()
    assert Tokenize("text", own)._signature() == Tokenize("text", tokenizer())._signature()
    assert len(encode(own, "Hello")) == 64


def test_a_saved_cache_needs_no_key_and_follows_the_tokenizer_and_the_options(tmp_path):
    rows = fl.as_dataset({"text": TEXTS})
    cases = [(tokenizer(), {}), (tokenizer(), {}), (tokenizer(pieces=True), {}), (tokenizer(), {"max_length": 2})]
    for own, options in cases:
        cached = rows.map(Tokenize("text", own, **options)).cache(tmp_path)
        assert cached.column("input_ids").tolist() == ids_of(own, **options).tolist()
    assert sum(path.is_dir() for path in tmp_path.iterdir()) == 3


def test_many_documents_go_to_a_call_at_batch_size_one(monkeypatch):
    rows = fl.as_dataset({"text": ["Hello"] * 500}).map(Tokenize("text", tokenizer()))
    calls, real = [], encoders.RustEncoder._encode
    monkeypatch.setattr(encoders.RustEncoder, "_encode", lambda *given: calls.append(len(given[1])) or real(*given))
    assert len(list(fl.DataLoader(rows, 1))) == sum(calls) == 500
    assert max(calls) > 1


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("opened", [fl.read, fl.stream])
def test_every_executor_after_the_tokenizer_has_used_its_threads(executor, opened, tmp_path):
    texts = TEXTS * 200
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    expected = ids_of(tokenizer(), texts).tolist()
    rows = pickle.loads(pickle.dumps(opened(tmp_path / "a.jsonl").map(Tokenize("text", tokenizer()))))
    loader = fl.DataLoader(rows, 100, num_workers=2, executor=executor)
    assert [ids for batch in loader for ids in batch["input_ids"].tolist()] == expected
    assert in_fork(lambda: [row["input_ids"].tolist() for row in rows]) == expected


@pytest.mark.parametrize(
    ("value", "problem"), [(None, "is missing"), ("\ud83d", "surrogate"), ([{}], "Chat"), (7, "str")]
)
def test_a_row_without_text_is_a_bad_record(value, problem):
    rows = fl.as_dataset([0, 1, 2]).map(lambda n: {"text": value if n == 1 else "x"}).map(Tokenize("text", tokenizer()))
    with pytest.raises(fl.DataError, match=f'row 1, column "text": .*{problem}'):
        rows[1]
    with pytest.warns(UserWarning, match="row 1"):
        assert len(rows.cache(on_error="skip")) == 2


def test_wrong_arguments():
    dropping = spec([])
    dropping["model"]["dropout"] = 0.1
    for own, options, message in [
        ("gpt2", {}, "AutoTokenizer.from_pretrained"),
        (tokenizer(), {"eos": True}, "Give its id"),
        (tokenizer(), {"eos": np.int64(10_000)}, "ids end at"),
        (tokenizer(), {"eos": "</s>"}, "must be an integer"),
        (tokenizer(), {"max_length": 0}, "at least 1"),
        (built(dropping), {}, "dropout"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            Tokenize("text", own, **options)
