import gzip
import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import feedline as fl
from feedline.data.streams.sources import DatasetStream
from feedline.text import BOS, Dataset, Field, LabelField, TabularDataset, Vocab, concat
from feedline.text.datasets import DatasetConcatView, DatasetSlicedView, create_view

ROWS = [("A gem", "good"), ("dull , dull", "bad"), ("a mess", "bad")]
TOKENS = [(text.split(), label) for text, label in ROWS]


def fields(**options):
    return {"text": Field("text", numericalizer=Vocab(), **options), "label": LabelField("label")}


def reviews(rows=ROWS, **options):
    return TabularDataset(rows, list(fields(**options).values()))


def tokens(ds):
    return [tuple(tokens for _, tokens in row.values()) for row in ds]


def test_a_row_is_an_example_and_take_gives_ids():
    ds = reviews()
    assert isinstance(ds, fl.Dataset)
    assert ds[-1] == {"text": (None, ["a", "mess"]), "label": (None, "bad")}
    ds[0].text[1].clear()
    got = ds.take([1, 0])
    assert (got["text"].tolist(), got["label"].tolist()) == ([[2, 5, 2], [3, 4]], [0, 1])
    assert ds.classes["label"] == ["bad", "good"]
    assert tokens(ds[1:]) == tokens(ds[[1, 2]]) == tokens(ds.select([False, True, True])) == TOKENS[1:]
    with pytest.raises(IndexError):
        ds[3]
    with pytest.raises(ValueError, match='no field "txt"'):
        ds.field("txt")


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", 'id,text,label\n1,A gem,good\n2,"dull , dull",bad\n3,a mess,bad\n', {}),
        ("a.csv", "\ufefftext;label\r\nA gem;good\r\ndull , dull;bad\r\na mess;bad\r\n\r\n", {}),
        ("a.csv.gz", 'text,label\nA gem,good\n"dull , dull",bad\na mess,bad', {}),
        ("a.tsv", "label\ttext\ngood\tA gem\nbad\tdull , dull\nbad\ta mess\n", {}),
        ("a.txt", "text\tlabel\nA gem\tgood\ndull , dull\tbad\na mess\tbad\n", {"format": "TSV"}),
        ("a.jsonl", "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in ROWS), {}),
    ],
)
def test_files_of_any_format_give_the_same_rows(tmp_path, name, content, options):
    path = tmp_path / name
    path.write_bytes(gzip.compress(content.encode()) if name.endswith("gz") else content.encode())
    assert tokens(TabularDataset(path, fields(), **options)) == TOKENS
    assert tokens(TabularDataset([str(path)] * 2, fields(), **options)) == TOKENS * 2


@pytest.mark.filterwarnings("error")
def test_csv_cells_stay_text_and_a_list_of_fields_means_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n1984,?,007\n2001,?,7\n")
    listed = [Field("text"), None, LabelField("label")]
    rows = [(["1984"], "007"), (["2001"], "7")]
    assert tokens(TabularDataset(tmp_path / "a.csv", listed, skip_header=True)) == rows
    assert tokens(TabularDataset(tmp_path / "a.csv", listed)) == [(["x"], "z"), *rows]
    assert tokens(TabularDataset(tmp_path / "a.csv", {"z": listed[2]}, fl.CSV(schema={"z": int}))) == [(7,), (7,)]
    with pytest.raises(ValueError, match="lists 2 columns, but the data has 3"):
        TabularDataset(tmp_path / "a.csv", listed[:2])


def test_any_dataset_or_stream_is_a_source():
    source = fl.as_dataset([{"text": text, "label": label} for text, label in ROWS])
    for rows in source, source.map(dict), source.encode_labels("label"), fl.Stream.from_generator(lambda _: source):
        assert tokens(TabularDataset(rows, fields())) == TOKENS
    with pytest.raises(ValueError, match="random"):
        TabularDataset(source.random_map(lambda row, rng: row), fields())


def test_real_messages_in_latin_1(shared):
    path = shared / "tables/sms_spam_latin1.csv"
    frame = pd.read_csv(path, encoding="latin-1", keep_default_na=False)
    ds = TabularDataset(path, {"v2": Field("text"), "v1": LabelField("label")}, fl.CSV(encoding="latin-1"))
    assert tokens(ds) == [(text.split(), label) for text, label in zip(frame.v2, frame.v1, strict=True)]


def test_pandas_there_and_back():
    frame = pd.DataFrame(ROWS, columns=["text", "label"], index=[7, 8, 9])
    ds = Dataset.from_pandas(frame, list(fields(keep_raw=True).values()))
    back = ds.to_pandas(include_raw=True)
    assert back["text_raw"].tolist() == frame["text"].tolist()
    assert list(zip(back["text"], back["label"], strict=True)) == TOKENS


def test_a_dataset_can_be_made_of_examples():
    ds = reviews(keep_raw=True)
    assert list(Dataset(ds, fields())) == list(ds)
    with pytest.raises(fl.DataError, match=r'row 0: .*field "text".*TabularDataset'):
        Dataset([{"text": "A gem"}], fields())


def test_filtered_sorted_and_shuffled_leave_their_source_alone():
    ds = reviews()
    assert tokens(ds.filtered(lambda row: row.label[1] == "bad")) == TOKENS[1:]
    assert tokens(ds.filter(lambda row: row.label[1] == "good")) == TOKENS[:1]
    assert tokens(ds.sorted(lambda row: len(row.text[1]), reverse=True)) == [TOKENS[n] for n in (1, 0, 2)]
    assert tokens(ds) == TOKENS
    many = reviews([(str(n), "a") for n in range(50)])
    assert tokens(many.shuffled()) == tokens(many.shuffled()) != tokens(many.shuffled(seed=1))
    assert sorted(tokens(many.shuffled())) == sorted(tokens(many))
    with pytest.raises(ZeroDivisionError, match="row 1"):
        ds.filtered(lambda row: 1 / (len(row.text[1]) - 3))


def test_split_takes_podiums_arguments_and_feedlines():
    ds = reviews([(str(n), "ab"[n % 5 == 0]) for n in range(100)])
    before = tokens(ds)
    assert [len(part) for part in ds.split()] == [70, 30]
    parts = ds.split([5, 3, 2], stratified=True, random_state=3)
    assert [Counter(label for _, label in tokens(part))["b"] for part in parts] == [10, 6, 4]
    assert sorted(row for part in parts for row in tokens(part)) == sorted(before)
    assert list(map(tokens, parts)) == list(map(tokens, ds.split([5, 3, 2], seed=3, stratify="label")))
    assert tokens(ds.split(random_state=1)[0]) != tokens(ds.split(random_state=2)[0])
    assert tokens(ds.split(0.1, shuffle=False)[0]) == before[:10]
    assert tokens(ds) == before
    for wrong in {"split_ratio": 1.5}, {"strata_field_name": "label"}, {"stratify": "y"}:
        with pytest.raises(ValueError, match=r"split_ratio|stratified|no field"):
            ds.split(**wrong)


class TestConcat:
    def test_an_override_counts_all_and_leaves_the_parts_their_own_vocabularies(self):
        first = reviews(ROWS[:2])
        second = TabularDataset([("a gem", "good", 1), ("x", "bad", 2)], [*fields().values(), Field("n", None)])
        both = concat([first, second], {"text": Field("words", numericalizer=Vocab(specials=()))})
        assert both.columns == ["words", "label"]
        assert tokens(both) == [*TOKENS[:2], (["a", "gem"], "good"), (["x"], "bad")]
        assert both.field("words").vocab.itos == ["gem", "dull", "A", ",", "a", "x"]
        assert both.take([2, 3])["words"].tolist() == [[4, 0], [5]]
        assert second.field("text").vocab.itos[2:] == ["a", "gem", "x"]

    def test_unequal_vocabularies_are_an_error_that_names_the_field_and_a_row(self):
        parts = reviews([("a b", "y"), ("c", "y")]), reviews([("a b", "y"), ("d", "y")])
        with pytest.raises(ValueError, match=r'field "text" .* row 1 of dataset 1, "d" is 4.* 0\. .*field_overrides'):
            concat(parts)
        with pytest.raises(ValueError, match='"text" differently'):
            fl.concat(parts)

    def test_wrong_arguments_are_refused(self):
        with pytest.raises(ValueError, match='names "txt"'):
            concat([reviews()], [Field("txt")])
        with pytest.raises(TypeError, match=r"fl\.concat"):
            concat([reviews(), fl.as_dataset({"text": ["a"]})])


class TestInTheLoader:
    def test_fields_are_padded_with_their_own_ids_unasked(self):
        ds = reviews(include_lengths=True)
        got = next(iter(fl.DataLoader(ds, 2)))
        expected = {"text": [[3, 4, 1], [2, 5, 2]], "label": [1, 0], "text_lengths": [2, 3]}
        assert {name: column.tolist() for name, column in got.items()} == expected
        assert next(iter(fl.DataLoader(ds.rename({"text": "ids"}).keep("ids"), 2)))["ids"].tolist() == expected["text"]
        masked = next(iter(fl.DataLoader(ds, 2, pad={"text": fl.Pad(1, attention_mask="mask")})))
        assert masked["mask"].tolist() == [[1, 1, 0], [1, 1, 1]]

    def test_budgets_resuming_and_caching_work(self, tmp_path):
        def loader(ds):
            return fl.DataLoader(ds, shuffle=True, max_tokens=12, bucket_by="text")

        rows = [("w " * (n % 6 + 1), str(n)) for n in range(40)]
        first, second = loader(reviews(rows)), loader(reviews(rows))
        taken = next(iter(first))
        second.load_state_dict(first.state_dict())
        rest = list(second)
        assert sorted(np.concatenate([batch["label"] for batch in [taken, *rest]])) == list(range(40))
        assert max(batch["text"].size for batch in rest) <= 12
        with pytest.raises(fl.StateError):
            loader(reviews(rows[::-1])).load_state_dict(first.state_dict())
        cached = [next(iter(fl.DataLoader(reviews(some).cache(tmp_path), 2)))["text"] for some in (ROWS, ROWS[1:])]
        assert [ids.tolist() for ids in cached] == [[[3, 4, 1], [2, 5, 2]], [[2, 3, 2], [4, 5, 1]]]

    def test_packed_rows_are_not_cut_to_the_fields_fixed_length(self):
        ds = reviews(fixed_length=1).keep("text")
        for source in ds, DatasetStream(ds):
            (got,) = fl.DataLoader(source.pack(["text"], 4, split=True), 2)
            assert got["text"].tolist() == [[3, 4, 2, 5], [2, 6, 7, 1]]

    def test_worker_processes_get_the_same_numbers(self):
        ds = reviews().map(lambda row: {"total": row["text"].sum()})
        assert next(iter(fl.DataLoader(ds, 3, num_workers=1)))["total"].tolist() == [7, 9, 13]

    def test_a_row_with_an_unknown_label_can_be_skipped(self):
        ds = TabularDataset(ROWS, [None, LabelField("label", Vocab.from_itos(["bad"]))])
        loader = fl.DataLoader(ds, 3, on_error="skip")
        with pytest.warns(UserWarning, match="good"):
            assert [batch["label"].tolist() for batch in loader] == [[0, 0]]


def test_splits_that_are_pickled_together_still_share_their_fields():
    train, test = pickle.loads(pickle.dumps(reviews(keep_raw=True).split([2, 1], shuffle=False)))
    assert [*train, *test] == list(reviews(keep_raw=True))
    assert train.field("text") is test.field("text")
    assert pickle.loads(pickle.dumps(train[0])).text == ("A gem", ["A", "gem"])


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_the_pickles_of_every_version_open(version):
    saved = pickle.loads((Path(__file__).parents[1] / f"samples/text-v{version}.pickle").read_bytes())
    assert saved["dataset"][1] == saved["example"]
    assert saved["example"].text == ("dull , dull", [BOS(), "dull", ",", "dull"])
    assert saved["dataset"].take([0])["text"].tolist() == [[2, 4, 5]]
    assert saved["dataset"].take([1])["tags"].tolist() == [[1, 1]]
    assert [batch.label.tolist() for batch in saved["iterator"]] == [[[0]], [[0]]]
    assert [len(batch.label) for batch in saved["buckets"]] == [1]
    assert [len(batch.label) for batch in saved["single"]] == [3]
    assert saved["unfinalised test split"].field("word").vocab.itos[2:] == ["dull", "A", "gem", ","]
    assert TabularDataset({"x": ["A-B c"]}, [saved["field"]])[0].word[1] == ["b", "c"]


def test_fields_rows_and_batches_by_podiums_names():
    ds = reviews(keep_raw=True)
    ds.finalize_fields()
    assert list(ds.text) == ds.as_dict(include_raw=True)["text"] == [(text, text.split()) for text, _ in ROWS]
    assert (ds.examples, ds.get(1), ds.get(iter([2])).examples) == (list(ds), ds[1], [ds[2]])
    assert ds.field_dict == {"text": ds.fields[0], "label": ds.fields[1]}
    assert ds.get([0], deep_copy=True).field("text").vocab is not ds.field("text").vocab
    assert [row.tolist() for row in ds.batch().text] == ds.column("text").tolist()
    assert (ds.batch(add_padding=True).text.shape, ds[:0].batch()) == ((3, 3), {"text": [], "label": []})
    assert not hasattr(ds, "txt")


def test_the_parts_and_pickles_of_a_dataset_keep_its_sort_key():
    ds = TabularDataset(ROWS, list(fields().values()), sort_key=lambda row: len(row.text[1]))
    parts = [*ds.split(0.5), ds[1:], ds.shuffled(), DatasetSlicedView(ds, slice(1))]
    assert {part.sort_key for part in parts} == {ds.sort_key}
    assert pickle.loads(pickle.dumps(ds)).sort_key(ds[1]) == 3


def test_the_views_are_the_selections_and_joins():
    ds = reviews()
    views = create_view(ds, [2, 2]), create_view(ds, slice(None, None, -2)), DatasetConcatView([ds[1:], ds[:1]])
    assert list(map(tokens, views)) == [[TOKENS[2]] * 2, TOKENS[::-2], [*TOKENS[1:], TOKENS[0]]]
    with pytest.raises(TypeError, match="text dataset"):
        create_view(fl.as_dataset({"x": [1]}), [0])


class TestInPlace:
    def test_a_filter_changes_the_rows_their_origins_and_what_is_counted_but_no_copy(self):
        ds = reviews()
        assert ds.filter(lambda row: row.label[1] == "bad", inplace=True) is None
        copy = Dataset.from_dataset(ds)
        assert (tokens(ds), ds.origin(0)) == (TOKENS[1:], reviews().origin(1))
        assert ds.field("text").vocab.itos[2:] == ["dull", ",", "a", "mess"]
        ds.filter(lambda row: False, inplace=True)
        assert (len(ds), tokens(copy)) == (0, TOKENS[1:])

    def test_it_leaves_the_training_split_as_it_was(self):
        ds = reviews()
        train, _ = ds.split(0.6, shuffle=False)
        ds.filter(predicate=lambda row: row.label[1] == "bad", inplace=True)
        assert set(ds.field("text").vocab.itos[2:]) == {token for text, _ in tokens(train) for token in text}

    def test_rows_that_are_held_out_of_an_earlier_copy_are_not_counted_unasked(self):
        ds = reviews()
        copy = Dataset.from_dataset(ds)
        ds.shuffle_examples()
        assert len(copy[:1]) == 1
        with pytest.raises(fl.FeedlineError, match="several datasets share"):
            len(ds.field("text").vocab)

    def test_each_shuffle_gives_another_order_of_the_same_rows(self):
        ds = reviews([(str(n), "a") for n in range(20)])
        orders = [tokens(ds)]
        for _ in range(2):
            ds.shuffle_examples()
            orders.append(tokens(ds))
        assert orders[0] != orders[1] != orders[2]
        assert sorted(orders[2]) == sorted(orders[0])

    @pytest.mark.parametrize(
        "build",
        [
            lambda ds: fl.DataLoader(ds, 2),
            lambda ds: ds.map(dict),
            lambda ds: ds.drop("label"),
            lambda ds: fl.concat([ds, ds]),
            lambda ds: fl.mix([ds, ds], [1, 1], length=4),
            lambda ds: ds.flat_map(lambda row: [row]),
            lambda ds: ds.keep("text").pack("text", 2, split=True),
        ],
    )
    def test_it_is_refused_once_something_is_built_on_the_dataset(self, build):
        build(ds := reviews())
        with pytest.raises(fl.FeedlineError, match=r"ds = ds\.filtered"):
            ds.filter(bool, inplace=True)
        with pytest.raises(fl.FeedlineError, match=r"ds = ds\.shuffled"):
            ds.shuffle_examples()
        assert tokens(ds.filtered(bool)) == TOKENS
        assert sorted(tokens(ds.shuffled(1))) == sorted(TOKENS)
