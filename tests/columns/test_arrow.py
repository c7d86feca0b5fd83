"""However a program stored its values, they give the same rows and batches."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedline as fl

VIEW = pa.string_view()
WORDS = [["a"], None, ["b", "c"], []]
STORED = {
    "list of views": pa.array(WORDS, pa.list_(VIEW)),
    "large list of views": pa.array(WORDS, pa.large_list(VIEW)),
    "list view of views": pa.array(WORDS, pa.list_view(VIEW)).take([2, 1, 3, 0]),
    "fixed list of views": pa.array([["a"], None, ["b"], ["c"]], pa.list_(VIEW, 1)),
    "list of binary views": pa.array([[b"a"], [], None, [b"b", None]], pa.list_(pa.binary_view())),
    "struct of views": pa.array([{"a": words} for words in WORDS[1:]] + [None], pa.struct({"a": pa.list_view(VIEW)})),
    "map of views": pa.array([[("a", "x")], None, [], [("b", "y")]], pa.map_(VIEW, VIEW)),
    "dictionary of views": pa.array(["a", None, "b", "a"], VIEW).dictionary_encode(),
    "runs": pc.run_end_encode(pa.array([7, 1, 1, 2, 2])).slice(1),
    "list view of numbers": pa.array([[1], [], [2, 3], [4]], pa.large_list_view(pa.int32())).take([3, 0, 2, 1]),
}


def sources(table, folder):
    with pa.ipc.new_file(folder / "rows.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return fl.as_dataset(table), fl.read(folder / "rows.arrow"), fl.stream(folder / "rows.arrow")


def listed(column):
    return column if isinstance(column, list) else column.tolist()


@pytest.mark.parametrize("name", STORED)
def test_views_dictionaries_and_runs_give_their_values(name, tmp_path):
    expected = STORED[name].to_pylist()
    for source in sources(pa.table({"x": STORED[name]}), tmp_path):
        (batch,) = fl.DataLoader(source.with_index("row"), 4, shuffle=True)
        assert listed(batch["x"]) == [expected[row] for row in batch["row"]]
        assert isinstance(batch["x"], fl.Ragged) == (name == "list view of numbers")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([1, -2], "int64"),
        ([1, 2**100], "object"),
        ([[1], [2, 3]], "int64[*]"),
    ],
)
def test_polars_128_bit_integers_are_taken_as_pythons(values, shown):
    pl = pytest.importorskip("polars")
    dtype = pl.List(pl.Int128) if isinstance(values[0], list) else pl.Int128
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype), "y": pl.Series([1, 2], dtype=pl.Int8)})
    for given in frame, frame.to_dict():
        rows = fl.as_dataset(given)
        assert repr(rows) == f"Dataset(2 rows; x: {shown}, y: int8)"
        assert listed(rows.column("x")) == values


CLIPS = [np.arange(6, dtype="f4").reshape(2, 3), None, np.ones((1, 3), "f4"), np.zeros((0, 3), "f4")]
NESTED = pa.array([None if clip is None else clip.tolist() for clip in CLIPS], pa.list_(pa.list_(pa.float32())))


@pytest.fixture(params=["list", "map", "table", "cache", "read", "stream"])
def clips(request, tmp_path):
    pq.write_table(pa.table({"x": NESTED}), tmp_path / "clips.parquet", row_group_size=1)
    return {
        "list": lambda: fl.as_dataset({"x": CLIPS}),
        "map": lambda: fl.as_dataset(range(4)).map(lambda row: {"x": CLIPS[row]}),
        "table": lambda: fl.as_dataset(pa.table({"x": NESTED})),
        "cache": lambda: fl.as_dataset({"x": CLIPS}).cache(tmp_path / "cache"),
        "read": lambda: fl.read(tmp_path / "clips.parquet"),
        "stream": lambda: fl.stream(tmp_path / "clips.parquet"),
    }[request.param]()


def test_matrices_beside_a_missing_one_are_arrays_in_rows(clips):
    rows = [row["x"] for row in clips]
    assert rows[1] is None
    for number in 0, 2, 3:
        np.testing.assert_array_equal(rows[number], CLIPS[number], strict=True)


def test_a_missing_matrix_is_refused_in_a_batch_until_it_is_filled_or_dropped(clips):
    with pytest.raises(fl.DataError, match=r"row 1.*a sequence is missing.*fill_missing"):
        list(fl.DataLoader(clips, 4))
    pad = {"x": fl.Pad(-1, lengths="frames")}
    for source, frames in [
        (clips.fill_missing({"x": []}), [2, 0, 1, 0]),
        (clips.fill_missing({"x": np.zeros((1, 3))}).cast({"x": "float16"}), [2, 1, 1, 0]),
        (clips.filter(lambda row: row["x"] is not None), [2, 1, 0]),
    ]:
        (batch,) = fl.DataLoader(source, 4, pad=pad)
        assert batch["frames"].tolist() == frames
        assert batch["x"][0].tolist() == CLIPS[0].tolist()
        assert batch["x"][-2].tolist() == [[1, 1, 1], [-1, -1, -1]]


def test_a_fill_value_of_another_shape_is_refused():
    with pytest.raises((ValueError, fl.DataError), match=r"is no float32\[\*, 3\]"):
        fl.as_dataset({"x": CLIPS}).fill_missing({"x": [[0, 0]]}).column("x")


def test_nested_lists_in_a_file_take_the_shape_that_they_all_have(tmp_path):
    table = {"square": [[[1, 2]], [[3, 4]]], "ragged": [[[1, 2]], [[3, 4], [5, 6]]], "uneven": [[[1]], [[2, 3]]]}
    pq.write_table(pa.table(table), tmp_path / "rows.parquet")
    rows = fl.read(tmp_path / "rows.parquet")
    assert repr(rows) == "Dataset(2 rows; square: int64[1, 2], ragged: int64[*, 2], uneven: int64[*, *])"
    assert {name: listed(rows.column(name)) for name in table} == table


def test_rows_with_time_last_are_told_to_be_transposed():
    with pytest.raises(fl.DataError, match="Transpose them in a map"):
        fl.as_dataset({"x": [np.ones((80, 3)), np.ones((80, 5))]})


def test_empty_lists_beside_missing_ones_have_no_type_until_they_are_filled():
    rows = fl.as_dataset(range(2)).map(lambda row: {"x": [[], None][row]})
    assert rows.column("x") == [[], None]
    (batch,) = fl.DataLoader(rows.fill_missing({"x": [7]}), 2, pad={"x": -1})
    assert batch["x"].tolist() == [[-1], [7]]
