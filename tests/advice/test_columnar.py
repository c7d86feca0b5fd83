"""Each way out that an error gives, for Parquet, Arrow, tokens, folders, detection, writing and the command."""

import datetime
import importlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.main import feedline
from tests.advice.advised import advised
from tests.formats.test_tokens import SEQUENCES, lists, write_pair


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[fl.read, fl.stream])
def opener(request):
    return request.param


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def values(source, name="x"):
    return [np.asarray(row[name]).tolist() for row in source]


# Parquet and Arrow


@pytest.fixture(params=[fl.Parquet, fl.Arrow])
def format(request):
    return request.param


@pytest.fixture
def save(format):
    def save(name, columns):
        table = pa.table(columns)
        if format is fl.Parquet:
            pq.write_table(table, name)
        else:
            with pa.ipc.new_file(name, table.schema) as writer:
                writer.write_table(table)
        return name

    return save


def test_an_empty_file_is_filled_or_left_out(opener, format, save):
    save("a", {"x": [1]})
    put("b", "")
    with advised(fl.DataError, "b: ", "Fill it, or leave it out"):
        list(opener(["a", "b"], format()))
    assert values(opener(["a"], format())) == [1]
    assert values(opener(["a", save("b", {"x": [2]})], format())) == [1, 2]


def test_the_columns_that_all_files_have_are_chosen(opener, format, save):
    files = [save("a", {"x": [1], "y": [0]}), save("b", {"z": [0], "x": [2]})]
    with advised(fl.DataError, "Choose those that all files have with columns="):
        list(opener(files))
    assert list(opener(files, format(columns=["x"]))) == [{"x": 1}, {"x": 2}]


def test_a_column_of_two_types_is_left_out_or_cast(opener, format, save):
    files = [save("a", {"x": [1], "y": [1]}), save("b", {"x": [2], "y": [2.5]})]
    with advised(fl.DataError, "Leave it out with columns=", "read the files apart, cast them to one type, and concat"):
        list(opener(files))
    assert list(opener(files, format(columns=["x"]))) == [{"x": 1}, {"x": 2}]
    assert values(fl.concat([opener(file).cast({"y": "float64"}) for file in files]), "y") == [1.0, 2.5]


def test_a_name_that_two_columns_have_is_left_out(opener, format, save):
    save("a", pa.table([[1], [2], [3]], names=["y", "x", "y"]))
    with advised(fl.DataError, "Leave it out with columns="):
        list(opener("a"))
    assert list(opener("a", format(columns=["x"]))) == [{"x": 2}]


def test_a_file_that_changed_is_read_again(save):
    rows = fl.stream([save("a", {"x": range(100_000)}), save("b", {"x": [1]})])
    begun = iter(rows)
    next(begun)
    save("b", {"x": [7, 8]})
    with advised(fl.DataError, "Wait until it is written, then read it again"):
        list(begun)
    assert values(rows)[-3:] == [99_999, 7, 8]


@pytest.mark.parametrize(
    "damage", [lambda path: os.truncate(path, 8), lambda path: put(path, bytes(path.stat().st_size))]
)
def test_a_converted_file_whose_cache_is_damaged_is_read_again(damage, save, monkeypatch):
    monkeypatch.setattr("feedline.formats.decoded.SMALL_BYTES", 0)
    rows = fl.read(save("a", {"x": [1, 2]}))
    (part,) = Path(os.environ["FEEDLINE_CACHE"]).rglob("*.arrow")
    damage(part)
    os.utime(part, (1, 1))
    with advised(fl.DataError, "Build the dataset again"):
        list(rows)
    assert values(fl.read("a")) == [1, 2]


# Tokens


def test_an_index_of_another_format_is_moved_away(opener):
    write_pair("a")
    put("a.idx", "TNTIDX" * 9)
    with advised(fl.DataError, "move this file away to read its .bin as a flat array"):
        list(opener("a.bin", fl.Tokens("uint16")))
    Path("a.idx").rename("old")
    assert lists(opener("a.bin", fl.Tokens("uint16"))) == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize(
    ("damage", "advice"),
    [
        (lambda: os.truncate("a.idx", 40), "Fetch or build it again"),
        (lambda: os.truncate("a.bin", 4), "Fetch both again"),
        (lambda: write_pair("a", code=7, dtype="<f4"), "Preprocess the data again with such a type"),
    ],
)
def test_a_bad_pair_is_made_again(damage, advice, opener):
    write_pair("a")
    damage()
    with advised(fl.DataError, advice):
        list(opener("a.bin"))
    write_pair("a")
    assert lists(opener("a.bin")) == SEQUENCES


def test_an_index_is_put_beside_its_tokens(opener):
    write_pair("a")
    Path("far").mkdir()
    Path("a.idx").rename("far/a.idx")
    with advised(fl.DataError, "Put the two in one folder"):
        list(opener("far/a.idx", fl.Tokens()))
    Path("a.bin").rename("far/a.bin")
    assert lists(opener("far/a.idx", fl.Tokens())) == SEQUENCES


@pytest.mark.parametrize("given", [None, fl.Tokens()])
def test_the_type_of_a_flat_array_is_named(given, opener):
    np.arange(3, dtype="uint16").tofile("a.bin")
    with advised(fl.DataError, 'Tokens(dtype="uint16")'):
        list(opener("a.bin", given))
    assert lists(opener("a.bin", fl.Tokens(dtype="uint16"))) == [[0, 1, 2]]


def test_tokens_get_another_type_after_they_are_read(opener):
    write_pair("a")
    with advised(fl.DataError, "Leave dtype out; cast or Pad(dtype=...)"):
        list(opener("a.bin", fl.Tokens("int64")))
    rows = opener("a.bin", fl.Tokens())
    (cast,), (padded,) = (
        fl.DataLoader(rows.cast({"input_ids": "int64"}), 4),
        fl.DataLoader(rows, 4, pad=fl.Pad(dtype="int64")),
    )
    assert (cast["input_ids"].values.dtype, cast["input_ids"].tolist()) == ("int64", SEQUENCES)
    assert (padded["input_ids"].dtype, padded["input_ids"][3].tolist()) == ("int64", [5, 6, 0])


@pytest.mark.parametrize("array", [np.eye(2), np.eye(2, dtype=">i4"), np.eye(2, dtype="int32", order="F")])
def test_an_array_that_is_no_tokens_is_read_as_it_is(array, opener):
    np.save("a.npy", array)
    with advised(fl.DataError, "use Arrays()"):
        list(opener("a.npy", fl.Tokens()))
    assert [row["array"].tolist() for row in opener("a.npy", fl.Arrays())] == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("size", "advice"), [(20, "Save the array again"), (130, "Fetch or save it again")])
def test_a_cut_array_is_saved_again(size, advice):
    np.save("a.npy", np.arange(3))
    os.truncate("a.npy", size)
    with advised(fl.DataError, advice):
        fl.read("a.npy", fl.Tokens())
    np.save("a.npy", np.arange(3))
    assert lists(fl.read("a.npy", fl.Tokens())) == [[0, 1, 2]]


# Folders


def test_a_missing_file_is_restored_or_the_folder_read_again():
    put("texts/a/1.txt", "one")
    put("texts/a/2.txt", "two")
    rows = fl.read("texts", fl.TextFolder())
    Path("texts/a/1.txt").unlink()
    with advised(fl.DataError, "1.txt", "Restore it, or remove it and call read again"):
        list(rows)
    assert fl.read("texts", fl.TextFolder()).column("text") == ["two"]
    put("texts/a/1.txt", "one")
    assert rows.column("text") == ["one", "two"]


def test_a_file_that_is_being_written_is_waited_for(monkeypatch):
    put("texts/a/1.txt", "half")
    rows, stat = fl.read("texts", fl.TextFolder()), os.stat

    def then_written(file, **options):
        status = stat(file, **options)
        if str(file).endswith("1.txt"):
            put(file if status.st_size == 4 else "other", "the whole")
        return status

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", then_written)
        with advised(fl.DataError, "Wait until it is written"):
            rows.take([0])
    assert rows.column("text") == ["the whole"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_of_a_folder_is_named(encoding):
    put("texts/a/1.txt", "café".encode(encoding))
    with advised(fl.DataError, "encoding=", f'"{encoding}"'):
        list(fl.read("texts", fl.TextFolder()))
    assert fl.read("texts", fl.TextFolder(encoding=encoding)).column("text") == ["café"]


# Choosing a format


def test_files_of_one_format_are_chosen_with_a_glob(opener):
    put("data/a.csv", "x\n1\n")
    put("data/b.jsonl", '{"x": 2}\n')
    with advised(fl.DataError, '"data/*.csv"'):
        list(opener("data"))
    assert values(opener("data/*.csv")) == [1]


def test_an_archive_is_unpacked(opener):
    with zipfile.ZipFile("download", "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
    with advised(fl.DataError, "Unpack it if it is an archive"):
        list(opener("download"))
    shutil.unpack_archive("download", "data", "zip")
    assert values(opener("data")) == [1]


def test_the_format_of_utf16_text_is_named(opener):
    put("data", "x,y\n1,2\n".encode("utf-16"))
    with advised(fl.DataError, 'format=CSV(encoding="utf-16")'):
        list(opener("data"))
    assert values(opener("data", format=fl.CSV(encoding="utf-16"))) == [1]


def test_a_format_is_given_as_an_object(opener):
    put("a.csv", "x\n1\n")
    for wrong in fl.CSV, "csv":
        with advised(TypeError, "CSV()"):
            opener("a.csv", wrong)
    assert values(opener("a.csv", fl.CSV())) == [1]


# Writing

X = {"x": [1, 2, 3]}


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(importlib.import_module("feedline.formats.writing.blocks"), "BLOCK_BYTES", 1)


@pytest.mark.parametrize(
    ("wrong", "kind", "advice", "right"),
    [
        ((".", fl.Parquet()), IsADirectoryError, "Name a file in this folder", ("./a", fl.Parquet())),
        (("a.csv",), ValueError, "must end in .tfrecord, .parquet, .arrow, .jsonl or .bin", ("a.arrow",)),
        (("a",), ValueError, "or else give a format", ("a", fl.Parquet())),
        (("a", fl.CSV()), TypeError, "JSONL()", ("a", fl.JSONL())),
        (
            ("a.zst", fl.TFRecord(compression="GZIP")),
            ValueError,
            "Change one",
            ("a.gz", fl.TFRecord(compression="GZIP")),
        ),
        (("a.jsonl.zz",), ValueError, "in .gz instead", ("a.jsonl.gz",)),
        (("a", fl.JSONL(encoding="cp1252")), ValueError, "write takes no schema or encoding", ("a", fl.JSONL())),
    ],
)
def test_the_target_is_named_as_advised(wrong, kind, advice, right):
    with advised(kind, advice):
        fl.write(X, *wrong)
    assert values(fl.read(fl.write(X, *right))) == [1, 2, 3]


def test_the_rows_come_before_the_path():
    put("a.csv", "x\n1\n")
    with advised(TypeError, 'fl.write(fl.read("a.csv"), "a.parquet")'):
        fl.write("a.csv", "a.parquet")
    assert values(fl.read(fl.write(fl.read("a.csv"), "a.parquet"))) == [1]


def test_fewer_shards_are_asked_for_and_those_of_another_count_deleted():
    with advised(fl.DataError, "Ask for fewer"):
        fl.write(X, "a.parquet", shards=4)
    old = fl.write(X, "a.parquet", shards=3)
    with advised(FileExistsError, "Delete those like", old[0]):
        fl.write(X, "a.parquet", shards=2)
    for path in old:
        Path(path).unlink()
    fl.write(X, "a.parquet", shards=2)
    assert values(fl.read("a-*")) == [1, 2, 3]


def generated(rows):
    return fl.Stream.from_generator(lambda seed: rows)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.tfrecord"])
def test_every_row_is_given_the_same_columns(name):
    with advised(fl.DataError, "Give all the same, with None for a gap"):
        fl.write(generated([{"x": 1, "y": 0.5}, {"x": 2}]), name)
    first, second = fl.read(fl.write(generated([{"x": 1, "y": 0.5}, {"x": 2, "y": None}]), name))
    assert (first, second["x"]) == ({"x": 1, "y": 0.5}, 2)
    assert second["y"] is None or np.isnan(second["y"])


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([1, 2.5], "float64"),
        ([None, 2], "int64"),
        ([[1], [2.5]], "float64"),
    ],
)
def test_a_column_whose_type_changes_is_cast(name, given, dtype):
    rows = generated([{"x": value} for value in given])
    with advised(fl.DataError, "Cast the column"):
        fl.write(rows, name)
    assert values(fl.read(fl.write(rows.cast({"x": dtype}), name))) == given


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("first", "later"), [(None, "b"), (None, [2]), (1, "b")])
def test_a_column_that_no_cast_makes_alike_is_changed_in_a_map_or_written_as_jsonl(first, later):
    rows = generated([{"x": first}, {"x": later}])
    with advised(fl.DataError, "Give all rows a value of one type in a map, or write JSONL"):
        fl.write(rows, "a.parquet")
    assert values(fl.read(fl.write(rows.map(lambda row: {"x": later}), "a.parquet"))) == [later, later]
    fl.write(rows, "a.jsonl")
    assert [json.loads(line)["x"] for line in Path("a.jsonl").read_text().splitlines()] == [first, later]


def test_what_json_cannot_hold_is_converted_or_written_as_parquet():
    rows = fl.as_dataset({"x": [b"a", b"b"]})
    with advised(fl.DataError, "Convert it in a map, or write Parquet"):
        fl.write(rows, "a.jsonl")
    assert values(fl.read(fl.write(rows.map(lambda row: {"x": row["x"].decode()}), "a.jsonl"))) == ["a", "b"]
    assert values(fl.read(fl.write(rows, "a.parquet"))) == [b"a", b"b"]


def converting(function):
    return lambda rows: rows.map(lambda row: {"x": function(row["x"])})


@pytest.mark.parametrize(
    ("name", "given", "advice", "follow", "expected"),
    [
        ("a.parquet", [{0, 1}], "Turn such values into numbers, text, bytes or JSON", converting(sorted), [[0, 1]]),
        ("a.tfrecord", [datetime.date(2020, 1, 2)], "Convert it in a map", converting(str), [b"2020-01-02"]),
        (
            "a.tfrecord",
            [[[[1], [1, 1]]]],
            "Flatten these in a map",
            converting(lambda x: np.concatenate(x[0])),
            [[1, 1, 1]],
        ),
        ("a.tfrecord", pa.array([[1, None]]), "with fill_missing", lambda rows: rows.fill_missing({"x": 0}), [[1, 0]]),
        (
            "a.tfrecord",
            [0.1],
            'cast the column to "float32"',
            lambda rows: rows.cast({"x": "float32"}),
            [np.float32(0.1)],
        ),
    ],
)
def test_values_that_a_format_cannot_hold_are_changed(name, given, advice, follow, expected):
    rows = fl.as_dataset({"x": given})
    with advised(fl.DataError, advice):
        fl.write(rows, name)
    assert values(fl.read(fl.write(follow(rows), name))) == expected


# The command


def run(*arguments, status=0):
    result = CliRunner().invoke(feedline, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def head(*arguments):
    return json.loads(run("head", *arguments, "--json"))


def test_a_file_is_overwritten_on_request():
    put("a.csv", "x\n1\n")
    put("a.parquet", "old")
    assert "Give --overwrite" in run("convert", "a.csv", "a.parquet", status=1)
    run("convert", "a.csv", "a.parquet", "--overwrite")
    assert head("a.parquet") == [{"x": 1}]


def test_an_option_of_another_format_needs_that_format():
    put("a.txt", "x;y\n1;2\n")
    assert "See --format" in run("head", "a.txt", "--delimiter", ";", status=2)
    assert head("a.txt", "--delimiter", ";", "--format", "csv") == [{"x": 1, "y": 2}]


def test_options_of_python_are_given_as_flags():
    put("data", "x,y\n1,2\n".encode("utf-16"))
    assert "On the command line: --format, --encoding." in run("head", "data", status=1)
    assert head("data", "--format", "csv", "--encoding", "utf-16") == [{"x": 1, "y": 2}]


def test_an_option_that_has_no_flag_is_said_to_need_python():
    np.arange(3, dtype="uint16").tofile("a.bin")
    assert "Only in Python: dtype=." in run("head", "a.bin", "--format", "tokens", status=1)
    fl.write(fl.read("a.bin", fl.Tokens(dtype="uint16")), "a.parquet")
    assert head("a.parquet") == [{"input_ids": [0, 1, 2]}]


def test_verify_lists_the_records_that_inspect_leaves_out():
    put("a.jsonl", '{"x": 1}\n{"x": \n{"x": 3}\n')
    assert "1 bad record, which `feedline verify` lists" in run("inspect", "a.jsonl")
    assert "a.jsonl, line 2" in run("verify", "a.jsonl", status=1)


def test_the_python_that_inspect_shows_reads_the_same_rows():
    put("a.txt", "x;y\n1,5;2\n")
    report = json.loads(run("inspect", "a.txt", "--format", "csv", "--delimiter", ";", "--decimal", ",", "--json"))
    assert list(eval(report["python"])) == [{"x": 1.5, "y": 2}]
