import gzip
import os
from contextlib import closing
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


def test_a_last_file_of_no_rows_gives_its_type_to_a_missing_column(save):
    paths = [save(pa.table({"y": [None]}), "a"), save(pa.table({"y": pa.array([], pa.string())}), "b")]
    assert repr(fl.read(paths)) == "Dataset(1 row; y: str)"


def numbered(first, rows=60):
    return pa.table({"x": range(first, first + rows), "text": [f"{first:04}" * 5000] * rows})


CHANGES = {
    "overwritten": lambda path, other: path.write_bytes(other.read_bytes()),
    "cut": lambda path, other: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path, other: os.truncate(path, 0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stream_refuses_a_file_that_changes_while_it_is_open(change, save):
    path, other = save(numbered(0)), save(numbered(1000), "other")
    os.utime(path, (1, 1))  # so that the change moves its time, however coarse the clock
    with closing(fl.stream(path)._open(Run(), None)) as cursor:
        seen = cursor.read(2).column("x").tolist()
        CHANGES[change](path, other)
        with pytest.raises(fl.DataError, match="data: the file changed while it was in use"):
            seen.extend(row["x"] for chunk in iter(lambda: cursor.read(2), None) for row in chunk)
    assert seen == list(range(len(seen)))


def test_a_stream_refuses_a_later_file_that_was_removed(save):
    paths = [save(numbered(0), "a"), save(numbered(60), "b")]
    with closing(fl.stream(paths)._open(Run(), None)) as cursor:
        assert len(cursor.read(60)) == 60
        paths[1].unlink()
        with pytest.raises(fl.DataError, match="b: the file was deleted or moved"):
            cursor.read(1)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("source", ["memory", "large"], indirect=True)
def test_a_dataset_keeps_the_rows_that_it_read(change, save, source):
    path = save(numbered(0))
    rows = source(path)
    CHANGES[change](path, save(numbered(1000), "other"))
    assert rows.column("x").tolist() == list(range(60))


@pytest.fixture
def calls(monkeypatch):
    """The row groups that each call to Parquet's reader asked for."""
    asked, original = [], pq.ParquetFile.iter_batches

    def counted(self, *arguments, **options):
        asked.append(options["row_groups"])
        return original(self, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    return asked


def test_tiny_row_groups_are_read_many_to_a_call(tmp_path, calls):
    pq.write_table(pa.table({"x": range(1000)}), tmp_path / "a.parquet", row_group_size=2)
    assert fl.read(tmp_path / "a.parquet").column("x").tolist() == list(range(1000))
    assert len(calls) < 10


def test_row_groups_that_are_tiny_only_until_they_are_decoded_are_read_one_to_a_call(tmp_path, calls):
    pq.write_table(pa.table({"mask": [[0] * 50_000] * 8}), tmp_path / "a.parquet", row_group_size=1)
    assert len(fl.read(tmp_path / "a.parquet")) == 8
    assert calls == [[group] for group in range(8)]


@pytest.mark.parametrize("nested", [False, True])
def test_tiny_row_groups_may_each_have_a_dictionary(nested, tmp_path, rows):
    words = pa.array([f"w{n}" for n in range(300)]).dictionary_encode()
    table = pa.table({"x": pa.ListArray.from_arrays(range(301), words) if nested else words})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7)
    assert rows(tmp_path / "a.parquet") == table.to_pylist()


def test_the_rows_before_a_damaged_row_group_come_first(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": range(30_000)}), path, row_group_size=100, write_page_checksum=True)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(250).column(0).data_page_offset - 8)
        file.write(b"\xff" * 4)
    seen = []
    with pytest.raises(fl.DataError, match="cannot be read as Parquet"):
        seen.extend(row["x"] for row in fl.stream(path))
    assert seen == list(range(25_000))


def test_a_state_names_the_row_group_that_it_is_in(tmp_path):
    pq.write_table(pa.table({"x": range(100)}), tmp_path / "a.parquet", row_group_size=3)
    with closing(fl.stream(tmp_path / "a.parquet")._open(Run(), None)) as cursor:
        cursor.read(50)
        assert cursor.state()["open"] == [[0, 16, 2, 50]]
