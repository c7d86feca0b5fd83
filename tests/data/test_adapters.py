import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import feedline as fl
from feedline.data.datasets import adapters
from tests.batches import plain

COLUMNS = {"x": [0.5, None, 2.0], "n": [1, 2, 3], "text": ["a", None, "c"], "ids": [[1], [], [2, 3]]}
ROWS = [dict(zip(COLUMNS, values, strict=True)) for values in zip(*COLUMNS.values(), strict=True)]
BATCH = {**COLUMNS, "x": np.array([0.5, np.nan, 2]), "n": np.arange(1, 4), "ids": fl.Ragged([1, 2, 3], [0, 1, 1, 3])}


class Own:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        assert type(index) is int
        return ROWS[index]


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        BATCH,
        ROWS,
        pd.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
        Own(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_input_gives_the_same_batch(data):
    rows = fl.as_dataset(data)
    assert (len(rows), rows.columns) == (3, list(COLUMNS))
    assert plain(rows.take([0, 1, 2])) == plain(BATCH)


def test_a_large_arrow_table_is_read_in_its_chunks_with_one_form_a_column(monkeypatch):
    monkeypatch.setattr(adapters, "JOINED_BYTES", 0)
    rows = fl.as_dataset(pa.Table.from_batches(pa.table(COLUMNS).to_batches(max_chunksize=1)))
    assert plain(rows.take([0, 1, 2])) == plain(BATCH)
    assert isinstance(rows.take([2])["ids"], fl.Ragged)


def test_pandas_types_and_a_named_index_are_kept():
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(["a", "b"]),
            "count": pd.array([1, None], "Int32"),
            "day": pd.to_datetime(["2020-01-01", "2020-01-02"]),
        },
        index=pd.Index([7, 9], name="id"),
    )
    rows = fl.as_dataset(frame)
    assert rows[1] == {"id": 9, "kind": "b", "count": None, "day": np.datetime64("2020-01-02")}
    assert rows.take([0])["count"].dtype == np.int32


def test_arrays_tensors_and_tuples_of_them_are_columns():
    matrix = np.arange(6).reshape(3, 2)
    assert fl.as_dataset(matrix.T).take([1]).tolist() == [[1, 3, 5]]
    x, y = fl.as_dataset((torch.tensor(matrix), np.array(["a", "b", "c"]))).take([2, 0])
    assert (x.tolist(), y) == ([[4, 5], [0, 1]], ["c", "a"])
    assert fl.as_dataset(np.array([(1, 0.5)], [("n", ">i4"), ("x", "f8")]))[0] == {"n": 1, "x": 0.5}
    assert list(fl.as_dataset({"n": np.ma.array([1, 2], mask=[True, False])})) == [{"n": None}, {"n": 2}]


@pytest.mark.parametrize("keys", [["a", "b"], [3, 1], [("a", 1), ("b", 2)], [1, "a", None], [1, 2.5], range(9, 3, -3)])
def test_keys_reach_the_map_as_they_are(keys):
    assert list(fl.as_dataset(keys).map(repr)) == list(map(repr, keys))


def test_a_collate_fn_gets_the_users_own_tensors():
    rows = [(torch.ones(2), 0), (torch.ones(3), 1)]
    (batch,) = fl.DataLoader(rows, 2, collate_fn=list)
    assert batch[1][0] is rows[1][0]


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ("train.csv", TypeError, "fl.read"),
        (iter([1]), TypeError, "from_generator"),
        ({"a": [1], "b": [1, 2]}, ValueError, "one length"),
        ({"a": 1}, TypeError, "a column must be"),
        ({}, ValueError, "one or more columns"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "same name"),
    ],
)
def test_what_is_no_dataset_is_refused(data, error, words):
    with pytest.raises(error, match=words):
        fl.as_dataset(data)


@pytest.mark.parametrize(
    "values",
    [
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.cut([1, 5], 2),
        pd.Categorical([1, "a"]),
        pd.arrays.SparseArray([0, 7]),
        pd.Series([1j, 2]),
    ],
)
def test_pandas_types_that_arrow_lacks_keep_their_values(values):
    assert list(fl.as_dataset(pd.DataFrame({"x": values})).column("x")) == list(values)


def test_the_gaps_of_pandas_arrays_stay_gaps():
    rows = fl.as_dataset({"n": pd.array([2**60 + 1, None]), "kind": pd.Categorical(["a", None])})
    assert list(rows) == [{"n": 2**60 + 1, "kind": "a"}, {"n": None, "kind": None}]


def test_polars_gives_the_same_batch():
    test_every_input_gives_the_same_batch(pytest.importorskip("polars").DataFrame(COLUMNS))


def test_objects_in_polars_stay_objects():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"x": pl.Series([{1}, {2}], dtype=pl.Object), "n": [1, 2]})
    assert fl.as_dataset(frame)[1] == {"x": {2}, "n": 2}


def test_masked_values_are_never_served():
    matrix = np.ma.array([[1.0, 2.0], [3.0, 4.0]], mask=[[0, 1], [0, 0]])
    for column in (matrix, list(matrix)):
        np.testing.assert_array_equal(fl.as_dataset({"x": column}).column("x"), [[1, np.nan], [3, 4]])
    with pytest.raises(fl.DataError, match="masked values"):
        fl.as_dataset({"x": matrix.astype(int)})


def test_a_tuple_of_a_list_and_an_array_is_columns():
    assert list(fl.as_dataset((["a", "b", "c"], np.arange(3)))) == [("a", 0), ("b", 1), ("c", 2)]


@pytest.mark.parametrize("prepare", [lambda rows: rows, lambda rows: rows.cache()])
def test_a_change_in_place_does_not_reach_the_source(prepare):
    def marked(row):
        row["tokens"].append("<eos>")
        row["meta"]["seen"].append(1)
        return row

    rows = prepare(fl.as_dataset([{"tokens": ["a"], "meta": {"seen": []}}])).map(marked)
    assert rows[0] == rows[0] == {"tokens": ["a", "<eos>"], "meta": {"seen": [1]}}


def test_a_change_in_place_does_not_reach_rows_of_several_shapes():
    images = [(np.full((2, width), 8.0), 0) for width in (1, 2)]
    halved = fl.as_dataset(images).map(lambda row: np.divide(row[0], 2, out=row[0]))
    assert halved[0].tolist() == halved[0].tolist() == [[4], [4]]
