"""Choosing a format, and what is said of a file that is of another kind."""

import io
import lzma
import re
import sqlite3
import zipfile
from contextlib import closing

import pyarrow as pa
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TEXTS = {"CSV": "text,n\ncafé,1\n", "JSONL": '{"text": "café", "n": 1}\n', "Lines": "café\n"}


def advised_format(source, path):
    with pytest.raises(fl.DataError) as caught:
        list(source(path))
    return eval(re.search(r"format=(\w+\(.*?\))", str(caught.value))[1], vars(fl))


@pytest.mark.parametrize("name", ["train.conll", "dev.conllu", "test.iob2"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_conll_keeps_its_first_token_and_its_sentences(name, end, write, rows):
    lines = ["Mira\tB", "sails\tO", "", "Rain\tO", ""]
    assert [row["text"] for row in rows(write(name, end.join(lines) + end))] == lines


def test_lines_of_json_lists_are_no_table(write, rows):
    assert rows(write("data", "[1, 2]\n[3, 4]\n")) == [{"text": "[1, 2]"}, {"text": "[3, 4]"}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-16-be"])
@pytest.mark.parametrize("format", TEXTS)
def test_wide_text_is_advised_its_own_format(format, encoding, write, source):
    path = write("data", TEXTS[format].replace("café", "a nice café").encode(encoding))
    assert next(iter(source(path, advised_format(source, path))))["text"] == "a nice café"


def test_text_with_a_zero_byte(write, source):
    path = write("data", "some words\n" * 20 + "a\0b\n")
    assert list(source(path, advised_format(source, path)))[-1] == {"text": "a\0b"}


@pytest.mark.parametrize(("name", "kind"), [("a.csv", "JSONL"), ("a.json", "CSV"), ("a.csv", None), ("a.txt", None)])
def test_a_file_whose_suffix_is_wrong(name, kind, write, source, tmp_path):
    path = write(name, TEXTS[kind] if kind else "")
    if kind is None:
        fl.write({"text": ["café"], "n": [1]}, tmp_path / "b.parquet")
        (tmp_path / "b.parquet").replace(path)
    assert list(source(path, advised_format(source, path))) == [{"text": "café", "n": 1}]


def sheet():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (n)")
        return connection.serialize()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (sheet, "a spreadsheet"),
        (database, "an SQLite database"),
        (lambda: pa.compress(b"a,b\n1,2\n", "lz4", asbytes=True), "packed with LZ4"),
        (lambda: lzma.compress(b"a,b\n1,2\n", lzma.FORMAT_ALONE), "packed with LZMA"),
    ],
)
@pytest.mark.parametrize("name", ["data", "data.csv", "data.xlsx"])
def test_other_kinds_of_file_are_named(content, kind, name, write):
    with pytest.raises(fl.DataError, match=f"the file is {kind}"):
        fl.read(write(name, content()))


def test_the_glob_for_one_of_several_formats_finds_its_files(write, tmp_path):
    paths = [write(f"my [data]/{name}", TEXTS["CSV"]) for name in ("a/x.TSV", "b/y.TSV")]
    paths.append(write("my [data]/z.jsonl", TEXTS["JSONL"]))
    with pytest.raises(fl.DataError, match="different formats") as caught:
        fl.read(paths)
    assert sorted(len(fl.read(glob)) for glob in re.findall(r'"(.*?)"', str(caught.value))) == [1, 2]
