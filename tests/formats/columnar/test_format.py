import gzip
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.data.stream import Run

TABLE = pa.table(
    {
        "n": pa.array(range(10), pa.int32()),
        "gap": [None if n == 8 else n for n in range(10)],
        "text": [None if n == 3 else f"é{n}" for n in range(10)],
        "ids": [[n] * (2 if n < 9 else 1) for n in range(10)],
        "vector": [[n, 0.5] for n in range(10)],
        "nested": [{"tags": ["a"] * n} for n in range(10)],
    }
)


@pytest.fixture(params=["parquet", "arrow file", "arrow stream"])
def save(request, tmp_path):
    """Saves a table in groups of three rows, under a name with no suffix."""

    def save(table, name="data"):
        if request.param == "parquet":
            pq.write_table(table, tmp_path / name, row_group_size=3)
        else:
            new = pa.ipc.new_file if request.param == "arrow file" else pa.ipc.new_stream
            with pa.OSFile(str(tmp_path / name), "wb") as sink, new(sink, table.schema) as writer:
                writer.write_table(table, max_chunksize=3)
        return tmp_path / name

    save.format = fl.Parquet if request.param == "parquet" else fl.Arrow
    return save


def test_rows_come_back_unchanged(save, rows, write):
    path = save(TABLE)
    assert rows(path) == TABLE.to_pylist()
    assert rows(write("packed", gzip.compress(path.read_bytes()))) == TABLE.to_pylist()
    assert repr(rows(path, save.format(columns=["text", "n"]))[0]) == "{'text': 'é0', 'n': 0}"


def test_lists_are_a_matrix_only_where_all_rows_have_one_length(save, source):
    batch = next(iter(fl.DataLoader(source(save(TABLE)).keep("n", "ids", "vector"), 2)))
    assert (batch["n"].dtype, batch["vector"].shape, type(batch["ids"])) == ("int32", (2, 2), fl.Ragged)


def test_files_may_differ_in_order_and_in_how_they_store_text(save, rows):
    paths = [
        save(pa.table({"x": [1], "y": [None]}), "a"),
        save(pa.table({"y": pa.array(["b"]).dictionary_encode(), "x": [2]}), "b"),
        save(pa.table({"x": [3], "y": pa.array(["c"], pa.large_string())}), "c"),
    ]
    assert rows(paths) == [{"x": 1, "y": None}, {"x": 2, "y": "b"}, {"x": 3, "y": "c"}]


@pytest.mark.parametrize(("other", "message"), [({"y": [1]}, "its columns are"), ({"x": [1.5]}, "double, but int64")])
def test_files_whose_columns_differ(other, message, save, rows):
    with pytest.raises(fl.DataError, match=f"b[:,] .*{message}"):
        rows([save(pa.table({"x": [1]}), "a"), save(pa.table(other), "b")])


def test_an_absent_column_and_a_cut_file_are_named_and_leave_no_cache(save, rows):
    path = save(TABLE)
    with pytest.raises(fl.DataError, match='data: there is no column "z"'):
        rows(path, save.format(columns=["z"]))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(fl.DataError, match=r"data: .*cut short"):
        rows(path)
    assert [path for path in Path(os.environ["FEEDLINE_CACHE"]).iterdir() if path.suffix != ".lock"] == []


def test_a_missing_integer_is_located(save, source):
    paths = [save(TABLE.slice(0, 5), "a"), save(TABLE.slice(2), "b")]
    with pytest.raises(fl.DataError, match='b, row 6, column "gap"'):
        list(fl.DataLoader(source(paths), 4))


def test_a_file_of_no_rows_keeps_its_columns(save, source):
    path = save(TABLE.slice(0, 0))
    assert list(source(path)) == []
    assert fl.read(path).columns == TABLE.column_names


@pytest.mark.parametrize("labels", [pa.array(["a", "b"] * 5), pa.array(["a", "b"] * 5).dictionary_encode()])
def test_a_stream_continues_from_every_row(labels, save, plain):
    table = TABLE.append_column("label", labels)
    stream, state = fl.stream(save(table)), None
    for row in table.to_pylist():
        cursor = stream._open(Run(), state)
        assert plain(cursor.read(1)) == [row]
        state = cursor.state()
        cursor.close()
