import copy
import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets.table import Table
from tests.batches import plain

ROWS = fl.as_dataset({"x": np.arange(10), "text": list("abcdefghij")})


def xs(rows):
    return rows.column("x").tolist()


def test_rows_views_and_columns():
    assert (ROWS[-1], ROWS[np.int8(2)]) == ({"x": 9, "text": "j"}, {"x": 2, "text": "c"})
    assert xs(ROWS[8:1:-2][1:]) == [6, 4, 2]
    assert xs(ROWS.select([3, -1, 3])) == [3, 9, 3]
    assert xs(ROWS.select(ROWS.column("x") > 7)) == [8, 9]
    assert plain(ROWS.take([])) == plain(ROWS[:0].take([])) == plain({"x": np.arange(0), "text": []})
    assert repr(ROWS) == "Dataset(10 rows; x: int64, text: str)"


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda: ROWS[10], IndexError, "no row 10 in a dataset of 10"),
        (lambda: ROWS.select([-11]), IndexError, "no row -11"),
        (lambda: ROWS["x"], TypeError, r'ds.column\("x"\)'),
        (lambda: ROWS[[1, 2]], TypeError, "ds.take"),
        (lambda: ROWS.take(5), TypeError, r"ds\[:5\]"),
        (lambda: ROWS.take([0.5]), TypeError, "integer indices"),
        (lambda: ROWS.column("y"), ValueError, r"The columns are \['x', 'text'\]"),
        (lambda: ROWS.filter("x > 1"), TypeError, "function"),
        (lambda: ROWS.split(0.8), TypeError, r"\[0.9, 0.1\]"),
        (lambda: ROWS.split([1, -1]), ValueError, "none negative"),
        (lambda: fl.concat([]), ValueError, "at least one"),
        (lambda: fl.concat(ROWS), TypeError, "list of sources"),
        (lambda: fl.concat([ROWS, ROWS.keep("x")]), ValueError, "source 1 has the columns"),
        (lambda: fl.concat([ROWS, ROWS.cast({"x": str})]), ValueError, 'column "x". Cast'),
    ],
)
def test_misuse_gets_a_way_out(use, error, words):
    with pytest.raises(error, match=words):
        use()


def test_transforms_are_lazy_and_filter_reads_once():
    calls = []
    mapped = ROWS.map(lambda row: calls.append(row["x"]) or row).keep("x")[2:]
    assert not calls
    kept = mapped.filter(lambda row: row["x"] % 4 == 0)
    assert (calls, len(kept)) == (list(range(2, 10)), 2)


def test_filter_and_cache_on_workers_keep_the_order():
    rows = fl.as_dataset(range(5000)).map(lambda n: {"x": n})
    assert xs(rows.filter(lambda row: row["x"] % 7 == 0, num_workers=2).cache(num_workers=2)) == list(range(0, 5000, 7))


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows.filter(bool),
        lambda rows: rows.cache(),
        lambda rows: rows.encode_labels("text"),
        lambda rows: rows.split([1, 1], stratify="text"),
    ],
)
def test_reading_once_is_refused_after_a_random_transform(use):
    with pytest.raises(ValueError, match="random transform"):
        use(ROWS.random_map(lambda row, rng: row)[1:])


@pytest.mark.parametrize("duplicate", [lambda rows: pickle.loads(pickle.dumps(rows)), copy.copy, copy.deepcopy])
def test_a_dataset_with_lambdas_can_be_pickled_and_copied(duplicate, tmp_path):
    rows = fl.concat([ROWS.cache(tmp_path), ROWS[:2]]).map(lambda row: {**row, "y": row["x"] + 1}).encode_labels("text")
    assert list(duplicate(rows)) == list(rows)
    assert duplicate(rows).classes == rows.classes


@pytest.mark.parametrize(
    ("size", "ratios", "sizes"),
    [(10, [5, 3, 2], [5, 3, 2]), (10, [1, 1, 1], [4, 3, 3]), (0, [1, 1], [0, 0]), (30, [0.7, 0.1, 0.2], [21, 3, 6])],
)
def test_a_split_deals_every_row_once(size, ratios, sizes):
    parts = fl.as_dataset(range(size)).split(ratios)
    assert [len(part) for part in parts] == sizes
    assert sorted(row for part in parts for row in part) == list(range(size))


def test_a_split_depends_on_its_seed_alone():
    assert xs(ROWS.split([1, 1], seed=4)[0]) == xs(ROWS.split([1, 1], seed=4)[0]) != xs(ROWS.split([1, 1])[0])
    assert [xs(part) for part in ROWS.split([4, 1], shuffle=False)] == [list(range(8)), [8, 9]]


@pytest.mark.parametrize("seed", range(10))
def test_a_stratified_split_shares_out_every_label(seed):
    labels = np.random.default_rng(seed).choice(list("abcd"), 203, p=[0.6, 0.3, 0.08, 0.02]).tolist()
    rows = fl.as_dataset({"label": labels}).with_index("x")
    parts = rows.split([5, 3, 2], stratify="label", seed=seed)
    assert [len(part) for part in parts] == [101, 61, 41]
    assert sorted(x for part in parts for x in xs(part)) == list(range(203))
    for part, share in zip(parts, [0.5, 0.3, 0.2], strict=True):
        counts = Counter(part.column("label"))
        assert all(abs(counts[label] - share * total) < 1.5 for label, total in Counter(labels).items())
    assert xs(rows.encode_labels("label").split([5, 3, 2], stratify="label", seed=seed)[0]) == xs(parts[0])


def test_an_unshuffled_stratified_split_takes_each_labels_first_rows():
    rows = fl.as_dataset({"label": list("aaaabbbb")}).with_index("x")
    assert [xs(part) for part in rows.split([3, 1], stratify="label", shuffle=False)] == [[0, 1, 2, 4, 5, 6], [3, 7]]


def test_concat_gives_a_column_one_form_whichever_parts_a_batch_touches():
    first = fl.as_dataset({"x": [1, None], "ids": [[1, 2], [3, 4]]})
    second = fl.as_dataset({"ids": [[5], [6, 7]], "x": [0.5, 1.5]})
    rows = fl.concat([first, first[:0], second])
    assert plain(rows.take([1, 0])) == plain({"x": np.array([np.nan, 1]), "ids": fl.Ragged([3, 4, 1, 2], [0, 2, 4])})
    assert rows.take([3, 0, 2])["ids"].tolist() == [[6, 7], [1, 2], [5]]


def test_concat_refuses_labels_that_are_numbered_differently():
    parts = [fl.as_dataset({"y": labels}) for labels in (["a", "b"], ["b", "c"])]
    with pytest.raises(ValueError, match="encode_labels after"):
        fl.concat([part.encode_labels("y") for part in parts])
    assert fl.concat(parts).encode_labels("y").column("y").tolist() == [0, 1, 1, 2]


def test_two_threads_find_the_columns_of_two_datasets_without_waiting_for_each_other(monkeypatch):
    """A lock that all datasets share would let the workers on a nested concat deadlock."""
    both, fetch = threading.Barrier(2, timeout=20), Table._fetch
    tables = [fl.as_dataset({name: [1]}) for name in "ab"]
    monkeypatch.setattr(Table, "_fetch", lambda *arguments: (both.wait(), fetch(*arguments))[1])
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda rows: rows.columns, tables)) == [["a"], ["b"]]
