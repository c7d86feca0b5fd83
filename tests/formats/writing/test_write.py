import datetime
import gzip
import json
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import feedline as fl
from feedline.formats.writing import blocks
from tests.examples import listed, random_features, unframed, values_of

SUFFIXES = ["tfrecord", "parquet", "arrow", "jsonl"]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_BYTES", 100)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)


def as_lists(rows):
    return [{name: listed(value) for name, value in row.items()} for row in rows]


def generated(rows):
    return fl.Stream.from_generator(lambda seed: rows)


def table(count):
    return [
        {
            "n": n,
            "x": n / 4,
            "gap": None if n % 7 == 6 else n,
            "text": None if n % 5 == 4 else f'é\n"{n}',
            "ids": [1, -2, 3][: (n // 4 + 1) % 4],
            "pair": [n, 1],
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("make", [fl.as_dataset, generated])
@pytest.mark.parametrize(("count", "shards"), [(50, 1), (50, 3), (11, 11)])
def test_rows_come_back_from_even_shards(tmp_path, small_blocks, suffix, make, count, shards):
    rows = table(count)
    paths = fl.write(make(rows), tmp_path / "out" / f"v1.0.{suffix}", shards=shards)
    assert sorted(map(str, (tmp_path / "out").iterdir())) == paths
    assert Path(paths[-1]).name == (f"v1.0-{shards - 1:05}-of-{shards:05}.{suffix}" if shards > 1 else f"v1.0.{suffix}")
    back = as_lists(fl.read(tmp_path / "out"))
    if suffix == "tfrecord":
        rows = [row | {"text": row["text"] and row["text"].encode()} for row in rows]
    assert (sorted(back, key=lambda row: row["n"]) if make is generated and shards > 1 else back) == rows
    assert {len(fl.read(path)) for path in paths} <= {count // shards, -(-count // shards)}


@pytest.mark.parametrize("suffix", ["tfrecord", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("ending", "mark"), [("gz", b"\x1f\x8b"), ("zst", b"\x28\xb5"), ("bz2", b"BZ"), ("xz", b"\xfd7")]
)
def test_the_last_suffix_compresses(tmp_path, small_blocks, suffix, ending, mark):
    paths = fl.write({"n": np.arange(90)}, tmp_path / f"a.{suffix}.{ending}", shards=2)
    assert paths[1].endswith(f"a-00001-of-00002.{suffix}.{ending}")
    assert Path(paths[1]).read_bytes().startswith(mark)
    assert fl.read(paths).column("n").tolist() == list(range(90))


@pytest.mark.parametrize(
    ("compression", "unpack"), [(None, bytes), ("GZIP", gzip.decompress), ("ZLIB", zlib.decompress)]
)
def test_protobuf_reads_random_examples_as_they_were(tmp_path, compression, unpack):
    rng = np.random.default_rng(1)
    rows = [random_features(rng) for _ in range(80)]
    (path,) = fl.write(rows, tmp_path / "a", fl.TFRecord(compression=compression))
    assert list(map(values_of, unframed(unpack(Path(path).read_bytes())))) == as_lists(rows)


def test_arrays_are_written_flat_and_lists_of_lists_as_steps(tmp_path):
    columns = {
        "image": np.arange(8, dtype=np.uint8).reshape(2, 2, 2),
        "flag": [True, False],
        "tags": [["a", "b"], []],
        "nothing": [None, None],
        "mel": fl.Ragged(np.arange(6, dtype=np.float32).reshape(3, 2), [0, 1, 3]),
        "words": pa.array([[["a"], [], ["b", "c"]], None]),
    }
    (path,) = fl.write(columns, tmp_path / "a.tfrecord")
    assert list(map(values_of, unframed(Path(path).read_bytes()))) == [
        {
            "image": [0, 1, 2, 3],
            "flag": [1],
            "tags": [b"a", b"b"],
            "mel": [[0, 1]],
            "words": [[b"a"], [], [b"b", b"c"]],
        },
        {"image": [4, 5, 6, 7], "flag": [0], "tags": [], "mel": [[2, 3], [4, 5]]},
    ]


def test_features_choose_the_columns_and_ask_for_rounding(tmp_path):
    format = fl.TFRecord({"x": fl.FixedLenFeature([], "float32")})
    assert list(fl.read(fl.write({"x": [0.1], "y": [1]}, tmp_path / "a", format))) == [{"x": np.float32(0.1)}]


@pytest.mark.parametrize(
    ("suffix", "values", "message"),
    [
        ("tfrecord", [0.5] * 30 + [0.1], r'row 30, column "v": .*cast the column to "float32"'),
        ("tfrecord", np.array([0] * 30 + [2**63], np.uint64), "row 30.*does not fit"),
        ("tfrecord", pa.array([[1, 2]] * 30 + [[None]]), "row 30.*fill_missing"),
        ("tfrecord", pa.array([[[1], [2]]] * 30 + [[[None]]]), "row 30.*fill_missing"),
        ("tfrecord", [{"a": 1}], 'column "v": .*numbers, text and bytes'),
        ("jsonl", [0.5] * 30 + [np.inf], 'row 30, column "v": JSON cannot hold inf'),
        ("jsonl", [b"x"], "JSON cannot hold"),
        ("jsonl", [datetime.date(2020, 1, 1)], "JSON cannot hold"),
        ("parquet", [object()], 'column "v"'),
    ],
)
def test_a_value_is_never_changed_to_fit(tmp_path, small_blocks, suffix, values, message):
    with pytest.raises(fl.DataError, match=message):
        fl.write({"v": values}, tmp_path / f"a.{suffix}", shards=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("late", "message"), [({"v": 0.5}, "first rows were int64"), ({"w": 1}, '"?w')])
def test_types_and_columns_may_not_change_on_the_way(tmp_path, small_blocks, late, message):
    with pytest.raises(fl.DataError, match=message):
        fl.write(generated([{"v": 1}] * 200 + [late]), tmp_path / "a.parquet")


def test_other_libraries_read_the_files(tmp_path):
    rows = [{"x": 0.5, "meta": {"a": [1]}}, {"x": float("nan"), "meta": None}]
    (path,) = fl.write(rows, tmp_path / "a.jsonl")
    assert list(map(json.loads, Path(path).read_text().splitlines())) == [rows[0], {"x": None, "meta": None}]
    assert fl.read(fl.write(rows, tmp_path / "b.parquet"))[0] == rows[0]
    assert pyarrow.parquet.read_table(fl.write(table(9), tmp_path / "a.parquet")[0]).to_pylist() == table(9)
    with pa.ipc.open_file(fl.write(table(9), tmp_path / "a.arrow")[0]) as file:
        assert file.read_all().to_pylist() == table(9)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_files_and_nothing_else(tmp_path, small_blocks, new_threads, suffix, error):
    def fail_late(row):
        if row["n"] == 190:
            raise error
        return row

    paths = fl.write({"n": [1, 2, 3]}, tmp_path / f"a.{suffix}", shards=3)
    with pytest.raises(error):
        fl.write(fl.as_dataset({"n": np.arange(200)}).map(fail_late), tmp_path / f"a.{suffix}", shards=3)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert fl.read(paths).column("n").tolist() == [1, 2, 3]
    assert not new_threads()


def test_two_jobs_that_write_one_path_leave_each_other_alone(tmp_path, small_blocks):
    def interfere(row):
        if row["n"] == 190:
            fl.write({"n": [-1]}, tmp_path / "a.jsonl")
        return row

    (path,) = fl.write(fl.as_dataset({"n": np.arange(200)}).map(interfere), tmp_path / "a.jsonl")
    assert fl.read(path).column("n").tolist() == list(range(200))
    assert list(tmp_path.iterdir()) == [Path(path)]


def test_a_half_written_file_that_is_deleted_is_not_published_without_its_start(tmp_path, small_blocks):
    def tidy(row):
        for path in tmp_path.rglob("*a.jsonl*") if row["n"] == 190 else ():
            if path.is_file():
                path.unlink()
        return row

    with pytest.raises(FileNotFoundError):
        fl.write(fl.as_dataset({"n": np.arange(200)}).map(tidy), tmp_path / "a.jsonl")
    assert not list(tmp_path.iterdir())


def test_a_file_can_be_rewritten_from_itself(tmp_path):
    (path,) = fl.write({"n": [1, 2, 3]}, tmp_path / "a.tfrecord")
    fl.write(fl.stream(path).filter(lambda row: row["n"] > 1), path)
    assert fl.read(path).column("n").tolist() == [2, 3]


def test_shards_of_another_count_are_not_left_to_be_read_too(tmp_path):
    fl.write({"n": [1, 2, 3]}, tmp_path / "a.tfrecord", shards=3)
    with pytest.raises(FileExistsError, match="a-00000-of-00003"):
        fl.write({"n": [1, 2, 3]}, tmp_path / "a.tfrecord", shards=2)


@pytest.mark.parametrize(
    ("name", "format", "shards"),
    [
        ("a.csv", None, 1),
        ("a", None, 1),
        ("a", fl.CSV(), 1),
        ("a.jsonl", None, 0),
        ("a.jsonl.zz", None, 1),
        ("a.gz", fl.TFRecord(compression="ZLIB"), 1),
        ("a", fl.JSONL(encoding="latin-1"), 1),
        ("a", fl.Parquet(["absent"]), 1),
    ],
)
def test_wrong_arguments_write_nothing(tmp_path, name, format, shards):
    with pytest.raises((TypeError, ValueError)):
        fl.write({"n": [1]}, tmp_path / name, format, shards=shards)
    assert not list(tmp_path.iterdir())


def test_no_file_is_left_empty(tmp_path):
    with pytest.raises(fl.DataError, match="only 2 rows for 3 shards"):
        fl.write({"n": [1, 2]}, tmp_path / "a.jsonl", shards=3)
    with pytest.raises(fl.DataError, match="no rows"):
        fl.write(generated([]), tmp_path / "a.jsonl")


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet"])
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(blocks, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300_000)
    rng = np.random.default_rng(0)

    def peak(count):
        tracemalloc.start()
        fl.write(generated({"b": rng.bytes(20_000)} for _ in range(count)), tmp_path / f"a.{suffix}", shards=2)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    fl.write({"b": [b"compile"]}, tmp_path / f"b.{suffix}")
    assert peak(1000) < 1.5 * peak(100) + 2_000_000


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
@pytest.mark.parametrize("block_bytes", [1, 1 << 25])
def test_a_row_that_cannot_be_written_is_named_by_its_file_and_line(opener, block_bytes, write, tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.formats.writing.blocks.BLOCK_BYTES", block_bytes)
    files = [write("a.csv", "v\n" + "0.5\n1.5\n" * 20), write("b.csv", "v\n" + "1.5\n" * 7 + "0.1\n0.5\n")]
    rows = opener(files).filter(lambda row: row["v"] < 1)
    with pytest.raises(fl.DataError, match=r'b\.csv, line 9, column "v": a TFRecord holds float32'):
        fl.write(rows, tmp_path / "out.tfrecord", shards=2)
