"""`map_batches` on some columns, and in Arrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedline as fl

TABLE = {"x": [1, 2, 3], "gaps": [4, None, 6], "text": ["a", None, "c"], "ids": [[1], [], [2, 3]]}


def test_the_function_gets_only_its_columns_and_its_result_is_merged():
    def change(batch):
        assert list(batch) == ["ids", "x"]
        batch["x"] *= 10
        return {"tens": batch["x"], "text": batch["ids"].lengths}

    rows = fl.as_dataset(TABLE).map_batches(change, columns=["ids", "x"])
    assert rows.columns == [*TABLE, "tens"]
    assert rows.to_arrow().to_pydict() == TABLE | {"tens": [10, 20, 30], "text": [1, 0, 2]}


@pytest.mark.parametrize("columns", [None, ["gaps", "text"]])
def test_an_arrow_table_has_its_gaps_as_nulls(columns):
    def change(table):
        assert table.column_names == (columns or list(TABLE))
        return pa.table({"gaps": pc.add(table["gaps"], 1), "text": pc.utf8_upper(table["text"])})

    rows = fl.as_dataset(TABLE).map_batches(change, columns=columns, format="arrow")
    assert rows.to_arrow().to_pydict() == (TABLE if columns else {}) | {"gaps": [5, None, 7], "text": ["A", None, "C"]}


def test_a_round_trip_through_arrow_changes_no_batch():
    rows = fl.as_dataset({"v": np.eye(3, dtype=np.float32), "ids": TABLE["ids"], "json": [{"a": 1}, None, [2]]})
    for same, batch in zip(
        fl.DataLoader(rows.map_batches(lambda t: t, format="arrow"), 1), fl.DataLoader(rows, 1), strict=True
    ):
        assert repr(same) == repr(batch)
        assert same["v"].flags.writeable


def test_tuples_stay_tuples():
    assert fl.as_dataset([(1, "a")]).map_batches(lambda batch: {0: batch[0] + 1}, columns=0)[0] == (2, "a")
    assert fl.as_dataset([(1, "a")]).map_batches(lambda table: table, columns=0, format="arrow")[0] == (1, "a")


def test_other_columns_give_another_saved_cache(tmp_path):
    def cached(name):
        rows = fl.as_dataset({"a": [1], "b": [2]}).map_batches(lambda b: {k: -v for k, v in b.items()}, columns=name)
        return rows.cache(tmp_path, key="v1")[0]

    assert [cached("a"), cached("b")] == [{"a": -1, "b": 2}, {"a": 1, "b": -2}]


def test_wrong_arguments_and_results_are_refused():
    rows = fl.as_dataset(TABLE)
    with pytest.raises(ValueError, match='there is no column "y"'):
        rows.map_batches(dict, columns=["y"])
    with pytest.raises(ValueError, match='"numpy" or "arrow"'):
        rows.map_batches(dict, format="pandas")
    with pytest.raises(fl.DataError, match="must return a dict"):
        rows.map_batches(lambda batch: batch["x"], columns="x").take([0])
    with pytest.raises(fl.DataError, match="got 2 rows and returned 1"):
        rows.map_batches(lambda table: table.slice(1), columns="x", format="arrow").take([0, 1])
