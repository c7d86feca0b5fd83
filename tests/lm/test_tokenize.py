import json
import pickle
from dataclasses import replace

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


def drawn(row):
    return {"text": str(np.random.randint(1000))}


@pytest.mark.parametrize(("opened", "packed"), [(fl.read, False), (fl.stream, False), (fl.stream, True)])
@pytest.mark.parametrize("bad", [None, "map", "text"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.filterwarnings("ignore:.*skipped")
def test_after_a_user_s_map_it_gets_many_batches_in_a_call_and_changes_none(
    opened, packed, bad, on_error, monkeypatch, tmp_path
):
    def worded(row):
        seen.append(row["n"])
        if row["n"] == 71 and bad == "map":
            raise fl.DataError("no")
        n = row["n"]
        return {"text": None if n == 71 and bad else str(n), "of one length in a batch": [0] * (1 + n // 2 % 3), "n": n}

    def served(pools):
        how, batches = Tokenize("text", tokenizer()), []
        how._effects = replace(how._effects, pools=pools)
        rows = opened(tmp_path / "a.parquet").map(worded).map(how)
        try:
            rows = rows.keep("input_ids").pack("input_ids", 4, split=True) if packed else rows.rename({"n": "m"})
            batches.extend(
                repr(batch) + str(batch["input_ids"].tolist()) for batch in fl.DataLoader(rows, 2, **options)
            )
        except fl.DataError as error:
            batches.append(str(error))
        return batches

    fl.write({"n": range(100)}, tmp_path / "a.parquet")
    seen, calls, options = [], [], {"num_workers": 1, "executor": "threads", "on_error": on_error}
    expected, encode_all = served(False), encoders.Encoder.encode
    monkeypatch.setattr("feedline.loader.setup.TASK_SECONDS", 100)
    monkeypatch.setattr(encoders.Encoder, "encode", lambda *given: calls.append(len(given[1])) or encode_all(*given))
    seen.clear()
    assert served(True) == expected
    assert max(calls) > 8 or bad == "text"  # around that row, each batch is tokenised alone
    assert bad or len(seen) <= 101


def test_a_user_s_random_numbers_do_not_depend_on_how_many_batches_are_tokenised_together():
    rows = fl.as_dataset({"n": range(60)}).map(drawn).map(Tokenize("text", tokenizer()))
    loaders = (fl.DataLoader(rows, 2, num_workers=1, executor="processes", prefetch=ahead) for ahead in (0, 4))
    alone, together = ([batch["input_ids"].tolist() for batch in loader] for loader in loaders)
    assert alone == together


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


def test_steps_share_one_copy_of_a_tokenizer_until_that_is_changed():
    own = tokenizer()
    first, second = (Tokenize("text", own)._encoder for _ in range(2))
    assert first._tokenizer is second._tokenizer is not own
    own.add_tokens(["Hello the"])
    assert ids_of(own).tolist() == [encode(own, text, True) for text in TEXTS]
    assert first.ids(TEXTS[0]) == encode(tokenizer(), TEXTS[0]) != encode(own, TEXTS[0])
