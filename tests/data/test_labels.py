"""`encode_labels` over many columns and with its options, and `hash_labels`."""

import datetime
import json
import pickle
import random
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.columns import labels
from feedline.data import fitting

UNK = "<unk>"


def drawn(rng, kind, rows):
    """Some labels are common, most are rare, and long ones differ in a single place."""

    def label(n):
        if kind is int:
            return (n - 50) * 2**33
        return [f"{n}", f"é {n}\0", f"{'x' * (n % 23)}{n}{'y' * (n % 19)}", "a" * (n % 40)][n % 4]

    return [None if rng.random() < 0.05 else label(int(rng.paretovariate(0.2)) % 9000) for _ in range(rows)]


@pytest.mark.parametrize("seed", range(8))
def test_classes_and_numbers_are_those_of_plain_python(seed, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROWS", 2000)
    rng = random.Random(seed)
    columns = {"text": drawn(rng, str, rows := rng.choice([30, 9000])), "id": drawn(rng, int, rows)}
    least, most = rng.choice([1, 1, 3]), rng.choice([None, None, 20])
    ds = fl.as_dataset(columns)
    ds = ds.map(lambda row: row) if seed % 3 == 0 else ds
    encoded = ds.encode_labels(list(columns), min_freq=least, max_size=most, unknown=UNK)
    for name, values in columns.items():
        counts = Counter(value for value in values if value is not None)
        common = sorted((label for label in counts if counts[label] >= least), key=lambda key: (-counts[key], key))
        classes = [UNK, *sorted(common[: most and most - 1])]
        codes = {label: code for code, label in enumerate(classes)}
        assert encoded.classes[name] == classes
        assert encoded.column(name).tolist() == [codes.get(value, 0) for value in values]


def test_a_table_grows_and_tells_apart_labels_that_differ_in_one_byte():
    words = [
        f"{'a' * before}{letter}{'a' * after}" for before in range(26) for after in range(26) for letter in "\0bcdefg"
    ]
    encoded = fl.as_dataset({"word": words * 2}).encode_labels("word")
    assert encoded.classes["word"] == sorted(words)
    assert np.array(sorted(words), object)[encoded.column("word")].tolist() == words * 2


def test_all_columns_are_fitted_in_one_pass():
    calls = []
    rows = fl.as_dataset(range(50)).map(lambda n: calls.append(n) or {"a": n % 2, "b": str(n % 3), "c": [n % 4]})
    assert rows.encode_labels(["a", "b", "c"]).classes == {"a": [0, 1], "b": ["0", "1", "2"], "c": [0, 1, 2, 3]}
    assert calls == list(range(50))


def test_lookups_build_their_tables_once(monkeypatch):
    words = [str(n) for n in range(2000)]
    built, build = [], labels._Table.__init__
    monkeypatch.setattr(labels._Table, "__init__", lambda self, kind: built.append(kind) or build(self, kind))
    loader = fl.DataLoader(fl.as_dataset({"word": words}).encode_labels("word", words), 500, num_workers=0)
    assert [batch["word"][0] for _ in range(2) for batch in loader] == [0, 500, 1000, 1500] * 2
    assert built == [str]


def test_what_is_fitted_is_json_and_gives_the_same_numbers_everywhere(tmp_path):
    rng, names = random.Random(0), ["text", "id"]
    fl.write(fl.as_dataset({"text": drawn(rng, str, 3000), "id": drawn(rng, int, 3000)}), tmp_path / "all.parquet")
    whole = fl.read(tmp_path / "all.parquet")
    train = whole[:2000].encode_labels(names, min_freq=2, unknown=UNK)
    classes = json.loads(json.dumps(train.classes))

    def encoded(source):
        return source.encode_labels(names, classes, unknown=UNK)

    expected = list(encoded(whole))
    assert expected[:2000] == list(train)
    assert list(encoded(fl.stream(tmp_path / "all.parquet"))) == expected
    assert list(pickle.loads(pickle.dumps(encoded(whole)))) == expected
    assert [encoded(fl.as_dataset([row]))[0] for row in whole[-100:]] == expected[-100:]


def test_json_may_turn_the_names_of_tuple_columns_into_text():
    rows = fl.as_dataset([("b", 1), ("a", 2)])
    assert list(rows.encode_labels(0, json.loads(json.dumps(rows.encode_labels(0).classes)))) == [(1, 1), (0, 2)]


@pytest.mark.parametrize(
    ("values", "options", "classes", "numbers"),
    [
        ([UNK, UNK, "a", None], {}, [UNK, "a"], [0, 0, 1, 0]),
        (["c", "b", "a", "c", UNK, UNK, UNK], {"max_size": 3}, [UNK, "a", "c"], [2, 0, 1, 2, 0, 0, 0]),
        (["a"], {"max_size": 1}, [UNK], [0]),
        ([0.5, float("nan"), 2.0], {}, [UNK, 0.5, 2.0], [1, 0, 2]),
        ([True, None, False], {}, [UNK, False, True], [2, 0, 1]),
        ([["a", None], [], ["b", "a"]], {"min_freq": 2}, [UNK, "a"], [[1, 0], [], [0, 1]]),
        (["a", "z"], {"classes": ["b", "a"]}, [UNK, "b", "a"], [2, 0]),
        ([7, 8] * 200, {"classes": [7.0, 2.5]}, [UNK, 7.0, 2.5], [1, 0] * 200),
        ([None, None], {}, [UNK], [0, 0]),
    ],
)
def test_unknown_comes_first_and_takes_rare_unseen_and_missing_labels(values, options, classes, numbers):
    encoded = fl.as_dataset({"y": values}).encode_labels("y", unknown=UNK, **options)
    assert (encoded.classes["y"], encoded.column("y").tolist()) == (classes, numbers)


def test_a_dict_that_holds_no_lists_still_gives_its_keys():
    assert fl.as_dataset({"y": ["a"]}).encode_labels("y", {"b": 0, "a": 1}).classes == {"y": ["b", "a"]}


def test_an_unknown_that_renumbers_fitted_classes_warns():
    rows = fl.as_dataset({"y": ["a"]})
    with pytest.warns(UserWarning, match="numbers differ"):
        rows.encode_labels("y", rows.encode_labels("y").classes, unknown=UNK)


@pytest.mark.parametrize("rows", [3, 600])
def test_a_label_that_does_not_fit_names_its_row_and_column(rows):
    words = [str(n) for n in range(rows)]
    ds = fl.as_dataset({"a": words, "b": [*words[:2], "new", *words[3:]], "n": [None, *range(1, rows)]})
    with pytest.raises(fl.DataError, match=r'row 2, column "b": the label "new" .* unknown="<unk>"'):
        ds.encode_labels(["a", "b"], words).take(range(rows))
    assert ds.encode_labels(["a", "b"], words, unknown=UNK)[2]["b"] == 0
    with pytest.raises(fl.DataError, match=r'row 1, column "n": found 1, but the classes are text.* cast'):
        ds.encode_labels("n", words, unknown=UNK).column("n")
    assert ds.cast({"n": str}).encode_labels("n", words, unknown=UNK)[1]["n"] == 2
    with pytest.raises(fl.DataError, match='row 0, column "a": found "0", but the classes are numbers'):
        ds.encode_labels("a", [0, 1], unknown=UNK).column("a")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"min_freq": 2}, ValueError, "add unknown="),
        ({"max_size": 2}, ValueError, "add unknown="),
        ({"max_size": 0, "unknown": UNK}, ValueError, "at least 1"),
        ({"classes": ["a"], "min_freq": 2, "unknown": UNK}, ValueError, "those are given"),
        ({"classes": {"x": ["a"]}}, ValueError, 'no entry for the column "y"'),
        ({"unknown": True}, TypeError, "unknown names a class"),
    ],
)
def test_wrong_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        fl.as_dataset({"y": ["a"]}).encode_labels("y", **options)


def test_a_label_of_another_type_than_most_names_its_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"y": 7}\n{"y": "a"}\n{"y": null}\n{"y": "b"}\n')
    with pytest.raises(fl.DataError, match='line 1, column "y": found 7, but labels must all be text'):
        fl.read(tmp_path / "a.jsonl", fl.JSONL({"y": object})).encode_labels("y")


def test_a_stream_takes_what_its_error_advises():
    stream = fl.Stream.from_generator(lambda seed: [{"y": "b", "x": 1}, {"y": "a", "x": 3}])
    for fit in stream.encode_labels, stream.standardize:
        with pytest.raises(ValueError, match=r"fl.as_dataset\(list\(stream.limit\(100_000\)\)\)"):
            fit("y")
    sample = fl.as_dataset(list(stream.limit(100_000))).encode_labels("y").standardize("x")
    rows = stream.encode_labels("y", sample.classes).standardize("x", sample.moments)
    assert list(rows) == [{"y": 1, "x": -1}, {"y": 0, "x": 1}]


def hashes(values, buckets=2**32):
    return fl.as_dataset({"y": values}).hash_labels("y", buckets).column("y").tolist()


def test_the_hash_never_changes():
    """These are MurmurHash3_x86_32's published values for the seed 0."""
    known = {"": 0, "hello": 0x248BFA47, "test": 0xBA6BD213, "Hello, world!": 0xC0363E43}
    known["The quick brown fox jumps over the lazy dog"] = 0x2E4FF723
    assert hashes(list(known)) == [1 + value for value in known.values()]
    assert hashes([*known, None], 1000) == [1 + value % 999 for value in known.values()] + [0]
    assert hashes(["a", None], 2) == [1, 0]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([7, None, -(2**63)], ["7", None, str(-(2**63))]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        ([7.0, 0.1, float("nan")], ["7", "0.1", None]),
        (np.array([0.1], np.float32), ["0.1"]),
        ([True, None], ["True", None]),
        (["é".encode(), None], ["é", None]),
        ([7, "7", None], ["7", "7", None]),
        ([datetime.date(2024, 1, 2)], ["2024-01-02"]),
        (pa.array([None, None]), [None, None]),
        ([[1, 2], [], [3]], [["1", "2"], [], ["3"]]),
    ],
)
def test_a_label_is_hashed_as_its_text(values, texts):
    assert hashes(values) == hashes(texts)
    alone = [fl.as_dataset([row]).hash_labels("y", 2**32)[0]["y"] for row in fl.as_dataset({"y": values})]
    assert [np.asarray(value).tolist() for value in alone] == hashes(texts)


@pytest.mark.parametrize(
    ("values", "words"), [(["a", "\ud800"], "UTF-8"), ([["a"], None], "missing"), (["a", {}], "no label")]
)
def test_what_cannot_be_hashed_names_its_row(values, words):
    with pytest.raises(fl.DataError, match=f'row 1, column "y".*{words}'):
        hashes(values)


def test_hashing_forgets_classes_and_needs_buckets_that_the_hash_can_fill():
    rows = fl.as_dataset({"y": ["a"]})
    assert rows.encode_labels("y").hash_labels("y", 5).classes == {}
    for buckets in 1, 2**32 + 1:
        with pytest.raises(ValueError, match="buckets must be at"):
            rows.hash_labels("y", buckets)


SPELLED_LABELS = [
    pa.array([datetime.date(2020, 1, 2), datetime.date(2019, 1, 1), None]),
    pa.array([86_400, 1, None], pa.timestamp("s")),
    pa.array([2_000_000, 1, None], pa.timestamp("us", "UTC")),
    pa.array([datetime.time(2), datetime.time(1), None]),
    pa.array([Decimal("2.50"), Decimal("1.25"), None]),
]


@pytest.mark.parametrize("column", SPELLED_LABELS, ids=lambda column: str(column.type))
@pytest.mark.parametrize("few", [0, labels.FEW])
def test_labels_that_json_holds_as_text_keep_their_numbers(column, few, monkeypatch, tmp_path):
    monkeypatch.setattr(labels, "FEW", few)
    rows = fl.as_dataset(pa.table({"x": column}))
    fitted = rows.encode_labels("x", unknown=UNK).classes
    saved, requests = json.loads(json.dumps([fitted, rows.to_arrow().to_pylist()], default=str))
    stream = fl.stream(fl.write(rows, tmp_path / "rows.parquet"))
    for source in rows, stream, fl.as_dataset(requests):
        for classes in fitted, saved:
            assert [row["x"] for row in source.encode_labels("x", classes, unknown=UNK)] == [2, 1, 0]


def test_a_time_is_the_same_label_as_its_iso_text():
    noon = datetime.datetime(2020, 1, 2, 12)
    for label, known in (noon, noon.isoformat()), (noon.isoformat(), noon):
        assert fl.as_dataset({"x": [label]}).encode_labels("x", [known], unknown=UNK)[0] == {"x": 1}


@pytest.mark.parametrize(
    ("label", "known", "kind"),
    [
        (b"a", "a", "text"),
        ("a", b"a", "bytes"),
        (datetime.date(2020, 1, 2), 20200102, "numbers"),
        (20200102, datetime.date(2020, 1, 2), "dates or times"),
    ],
)
def test_a_column_whose_type_matches_no_class_does_not_pass_as_unknown(label, known, kind):
    with pytest.raises(fl.DataError, match=f'row 0, column "x": found .*, but the classes are {kind}'):
        fl.as_dataset({"x": [label]}).encode_labels("x", [known], unknown=UNK)[0]


def test_a_float32_label_is_the_number_that_a_request_spells():
    rows = fl.as_dataset({"x": np.array([0.1, 0.5, 123456792], np.float32)})
    saved = json.loads(json.dumps(rows.encode_labels("x", unknown=UNK).classes))
    requests = fl.as_dataset([{"x": x} for x in (0.1, 0.5, 123456792.0, 0.1000001, 123456790.0)])
    assert requests.encode_labels("x", saved, unknown=UNK).column("x").tolist() == [1, 2, 3, 0, 0]
    assert rows.encode_labels("x", [0.5, 0.1], unknown=UNK).column("x").tolist() == [2, 1, 0]
