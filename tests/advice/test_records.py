"""Each error and warning of CSV, JSONL, lines, TFRecord and tar that gives a way out, and the rows that it leads to."""

import gzip
import io
import json
import os
import pickle
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import make_dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.formats.csv import dialect
from feedline.formats.csv import format as csv_format
from feedline.formats.records import format as record_format
from feedline.formats.records import reader, survey
from tests.advice.advised import advised
from tests.examples import example, frames

# Following the advice must leave no warning.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)  # a stream's types come from its first two rows


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def plain(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def column(source, name):
    return [plain(row[name]) for row in source]


def refused(phrases, source, *arguments):
    with advised(fl.DataError, *([phrases] if isinstance(phrases, str) else phrases)):
        list(source(*arguments))


@contextmanager
def warned(*phrases):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        yield
    assert any(all(phrase in str(warning.message) for phrase in phrases) for warning in caught)


class TestText:
    @pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
    @pytest.mark.parametrize(
        ("format", "text"), [(fl.CSV, "text\ncafé\n"), (fl.JSONL, '{"text": "café"}'), (fl.Lines, "café\n")]
    )
    def test_naming_the_encoding(self, format, text, encoding):
        path = write("a", text.encode(encoding))
        refused(["name it with encoding=", f'"{encoding}"'], fl.read, path, format())
        assert column(fl.read(path, format(encoding=encoding)), "text") == ["café"]

    def test_an_encoding_that_python_knows(self):
        with advised(ValueError, 'such as "latin-1"'):
            fl.Lines("latin-0")
        assert column(fl.read(write("a.txt", b"\xe9"), fl.Lines("latin-1")), "text") == ["é"]

    def test_filling_an_empty_file(self):
        refused("b.csv: the file is empty. Fill it", fl.read, write("b.csv", ""))
        assert column(fl.read(write("b.csv", "n\n1\n")), "n") == [1]

    def test_skipping_bad_records(self):
        path = write("a.jsonl", '{"n": 1}\n{\n{"n": 2}\n')
        with warned("Fetching one raises, unless", 'on_error="skip"'):
            rows = fl.read(path)
        with warned("skipped"):
            assert [batch["n"].tolist() for batch in fl.DataLoader(rows, 3, on_error="skip")] == [[1, 2]]

    def test_line_ends(self, monkeypatch):
        monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1000)
        refused("check the file's line ends", fl.read, write("a.txt", "word\x1e" * 1000))
        assert column(fl.read(write("a.txt", "word\n" * 1000)), "text") == ["word"] * 1000

    def test_reading_a_changed_file_or_a_lost_index_again(self, monkeypatch):
        monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
        rows = fl.read(write("a.csv", "n\n1\n"))
        write("a.csv", "n\n1\n2\n")
        refused("then read it again", lambda: rows)
        pickled = pickle.dumps(fl.read("a.csv"))
        shutil.rmtree(os.environ["FEEDLINE_CACHE"])
        refused("Call read again", pickle.loads, pickled)
        assert column(fl.read("a.csv"), "n") == [1, 2]

    def test_too_much_to_convert(self, monkeypatch):
        monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
        monkeypatch.setattr(record_format, "MAX_CONVERTED_BYTES", 0)
        text = json.dumps({f"k{n}": 0.5 for n in range(500)}) + "\n" + "{}\n" * 5000
        path = write("a.jsonl.gz", gzip.compress(text.encode()))
        refused("Read fewer columns, use stream, or unpack the file", fl.read, path)
        for rows in fl.read(path, fl.JSONL(columns=["k1"])), fl.stream(path), fl.read(write("a.jsonl", text)):
            values = np.concatenate([batch["k1"] for batch in fl.DataLoader(rows, 1024)])
            assert (len(values), np.nansum(values)) == (5001, 0.5)


class TestTypes:
    @pytest.mark.parametrize(
        ("name", "text", "advice", "kind", "values"),
        [
            ("a.csv", "n\n1\n2\n2.5\n", "float", float, [1, 2, 2.5]),
            ("a.csv", "n\n1\n2\nmany\n", "str", str, ["1", "2", "many"]),
            ("a.csv", "n\ntrue\nfalse\n2.5\n", "str", str, ["true", "false", "2.5"]),
            ("a.csv", f"n\n1\n2\n{10**30}.5\n", "float", float, [1, 2, 1e30]),
            ("a.csv", "n\n1\n2\n1.2.3\n", "str", str, ["1", "2", "1.2.3"]),
            ("a.csv", 'n,m\n1,a\n2,b\n"1.5,2",c\n', "str", str, ["1", "2", "1.5,2"]),
            ("a.csv", "n\n1\n2\n1e-3\n", "float", float, [1, 2, 0.001]),
            ("a.jsonl", '{"n": 1}\n{"n": 2}\n{"n": 2.5}', "float", float, [1, 2, 2.5]),
            ("a.jsonl", '{"n": 1}\n{"n": 2}\n{"n": "2.5"}', "object", object, [1, 2, "2.5"]),
            ("a.jsonl", '{"n": 1}\n{"n": 2}\n{"n": [2.5]}', "object", object, [1, 2, [2.5]]),
            ("a.jsonl", '{"n": "a"}\n{"n": "b"}\n{"n": 3}', "object", object, ["a", "b", 3]),
            ("a.jsonl", '{"n": [1]}\n{"n": []}\n{"n": [2.5]}', "list[float]", list[float], [[1], [], [2.5]]),
            ("a.jsonl", '{"n": [1]}\n{"n": []}\n{"n": 2.5}', "object", object, [[1], [], 2.5]),
            ("a.jsonl", '{"n": [1]}\n{"n": []}\n{"n": [[2.5]]}', "object", object, [[1], [], [[2.5]]]),
            (
                "a.jsonl",
                '{"n": [1]}\n{"n": []}\n' + json.dumps({"n": [1] * 99 + [0.5]}),
                "list[float]",
                list[float],
                [[1], [], [1] * 99 + [0.5]],
            ),
        ],
    )
    def test_a_type_that_holds_a_later_value(self, name, text, advice, kind, values):
        refused(f'such as schema={{"n": {advice}}}', fl.stream, write(name, text))
        assert column(fl.stream(name, (fl.CSV if name == "a.csv" else fl.JSONL)({"n": kind})), "n") == values

    @pytest.mark.parametrize(("kind", "cell"), [(np.uint8, "300"), (date, "31/01/2024"), (int, "1.5e999")])
    def test_a_type_that_holds_what_the_declared_one_does_not(self, kind, cell):
        path = write("a.csv", f"n\n{cell}\n")
        refused('such as schema={"n": str}', fl.read, path, fl.CSV({"n": kind}))
        assert column(fl.read(path, fl.CSV({"n": str})), "n") == [cell]

    def test_a_decimal_comma_or_text(self):
        path = write("a.csv", "n;m\n1,250;a\n2,500;b\n")
        with warned('pass decimal=","', 'confirm the type with schema={"n": str}'):
            fl.read(path)
        assert column(fl.read(path, fl.CSV(decimal=",")), "n") == [1.25, 2.5]
        assert column(fl.read(path, fl.CSV({"n": str})), "n") == ["1,250", "2,500"]

    @pytest.mark.parametrize(
        ("format", "text", "kind", "values"),
        [
            (fl.CSV, "n\n1\n2\n4O\n", str, ["1", "2", "4O"]),
            (fl.JSONL, '{"n": 1}\n{"n": 2}\n{"n": "4O"}', object, [1, 2, "4O"]),
        ],
    )
    def test_a_word_among_numbers(self, format, text, kind, values):
        with warned('errors with schema={"n": float}', f'confirm the type with schema={{"n": {kind.__name__}}}'):
            fl.read(write("a", text), format())
        assert column(fl.read("a", format({"n": kind})), "n") == values
        with warned("1 of 3 records is bad"):
            assert column(fl.read("a", format({"n": float}))[:2], "n") == [1.0, 2.0]

    def test_the_types_that_a_schema_may_give(self):
        with advised(TypeError, 'a NumPy type such as "float32"', "list[int]", "object for any JSON"):
            fl.JSONL({"a": complex})
        path = write("a.jsonl", '{"a": 0.5, "b": [1], "c": {"d": 1}}')
        row = fl.read(path, fl.JSONL({"a": "float32", "b": list[int], "c": object}))[0]
        assert (row["a"].dtype, plain(row["b"]), row["c"]) == (np.float32, [1], {"d": 1})

    def test_a_list_in_a_cell(self):
        with advised(TypeError, 'Read "n" as str, and parse it with map'):
            fl.CSV({"n": list[int]})
        rows = fl.read(write("a.csv", 'n,m\n"[1, 2]",a\n'), fl.CSV({"n": str}))
        assert column(rows.map(lambda row: {"n": json.loads(row["n"])}), "n") == [[1, 2]]


class TestCsv:
    @pytest.mark.parametrize(
        ("text", "name", "values"),
        [
            ('n,text\n1,"a\n2,b\n', "text", ['"a', "b"]),
            ('n,text\n1,"a" b\n', "text", ['"a" b']),
            ('n,"a" b\n1,c\n', '"a" b', ["c"]),
        ],
    )
    def test_quotes_as_plain_text(self, text, name, values):
        refused('pass quote=""', fl.read, write("a.csv", text))
        assert column(fl.read("a.csv", fl.CSV(quote="")), name) == values

    def test_doubling_a_quote(self):
        refused("Double a quote within quotes", fl.read, write("a.csv", 'n,text\n1,"a "b" c"\n'))
        assert column(fl.read(write("a.csv", 'n,text\n1,"a ""b"" c"\n')), "text") == ['a "b" c']

    @pytest.mark.parametrize("source", [fl.read, fl.stream])
    def test_saying_whether_quotes_wrap_cells(self, source, monkeypatch):
        monkeypatch.setattr(csv_format, "SAMPLE_BYTES", 8)
        monkeypatch.setattr(dialect, "CHUNK_BYTES", 16)
        path = write("a.tsv", "n\ttext\n" + "1\ta\n" * 9 + '2\t"b"\n')
        refused(["Pass quote='\"' if quotes wrap cells", 'or quote="" if'], source, path)
        assert column(source(path, fl.CSV(quote='"')), "text")[-1] == "b"
        assert column(source(path, fl.CSV(quote="")), "text")[-1] == '"b"'

    def test_quoting_a_delimiter(self):
        refused('quote any cell that holds ","', fl.stream, write("a.csv", "n,text\n1,a\n2,b\n3,c,d\n"))
        assert column(fl.stream(write("a.csv", 'n,text\n1,a\n2,b\n3,"c,d"\n')), "text") == ["a", "b", "c,d"]

    def test_setting_the_delimiter(self):
        path = write("a.csv", "n:text\n1:a,b\n2:c,d,e\n")
        refused("If no line fits, set delimiter=", fl.read, path)
        assert column(fl.read(path, fl.CSV(delimiter=":")), "text") == ["a,b", "c,d,e"]

    def test_setting_the_delimiter_for_too_many_columns(self, monkeypatch):
        for module in dialect, csv_format:
            monkeypatch.setattr(module, "MAX_COLUMNS", 3)
        path = write("a.csv", "a,b,c,d,e:n\nf,g,h,i,j:1\n")
        refused("Check delimiter=", fl.read, path)
        assert column(fl.read(path, fl.CSV(delimiter=":")), "n") == [1]

    def test_skipping_lines_above_the_header(self):
        path = write("a.csv", "made,by\nname,kind,colour\nfig,fruit,green\n")
        refused("pass over lines above the header with skip_rows=", fl.read, path)
        refused("Check skip_rows=", fl.read, path, fl.CSV(skip_rows=3))
        assert column(fl.read(path, fl.CSV(skip_rows=1)), "name") == ["fig"]

    def test_naming_a_last_column(self):
        rows = "1,2,\n" * 200 + "3,4,x\n"
        refused("name that column in the header", fl.stream, write("a.csv", "a,b\n" + rows))
        assert column(fl.stream(write("a.csv", "a,b,c\n" + rows)), "c") == [""] * 200 + ["x"]

    def test_choosing_the_columns_that_all_files_have(self):
        paths = [write("a.csv", "n,a\n1,x\n"), write("b.csv", "b,n\ny,2\n")]
        refused("Choose those that all files have with columns=", fl.read, paths)
        assert column(fl.read(paths, fl.CSV(columns=["n"])), "n") == [1, 2]

    def test_saying_whether_numbers_are_a_header(self):
        path = write("a.csv", "0,1\n0.5,2.5\n")
        refused("header=True or header=False", fl.read, path)
        assert column(fl.read(path, fl.CSV(header=True)), "1") == [2.5]
        assert column(fl.read(path, fl.CSV(header=False)), "column_2") == [1, 2.5]

    def test_a_first_row_that_is_data(self):
        path, schema = write("a.csv", "fig,green\nplum,blue\n"), {"name": str, "colour": str}
        refused("If that row is data, pass header=False", fl.read, path, fl.CSV(schema))
        assert column(fl.read(path, fl.CSV(schema, header=False)), "name") == ["fig", "plum"]

    def test_a_field_for_each_column(self):
        path = write("a.csv", "1,2\n3,4\n")
        one, two = (make_dataclass("Row", [(name, int) for name in names]) for names in ("y", "xy"))
        refused("Give it a field for each column, and choose among them with columns=", fl.read, path, fl.CSV(one))
        assert list(fl.read(path, fl.CSV(two, columns=["y"]))) == [{"y": 2}, {"y": 4}]


class TestJson:
    def test_choosing_some_of_too_many_keys(self):
        path = write("a.jsonl", json.dumps({f"é{n}": n for n in range(5000)}))
        refused("Choose some with columns=", fl.read, path)
        assert list(fl.read(path, fl.JSONL(columns=["é4999"]))) == [{"é4999": 4999}]

    def test_writing_json_and_not_python(self):
        refused("write it with json.dumps, not str", fl.read, write("a.jsonl", str({"n": 1})))
        assert column(fl.read(write("a.jsonl", json.dumps({"n": 1}))), "n") == [1]

    def test_lines_that_are_no_objects(self):
        refused("Lines() reads any line as text", fl.read, write("a.jsonl", '"a"\n[1]\n'))
        assert column(fl.read("a.jsonl", fl.Lines()), "text") == ['"a"', "[1]"]

    def test_a_key_that_comes_late(self):
        path = write("a.jsonl", '{"n": 1}\n{"n": 2}\n{"n": 3, "late": "x"}\n')
        refused("Name it in schema=, or leave it out with columns=", fl.stream, path)
        assert column(fl.stream(path, fl.JSONL({"late": str})), "late") == [None, None, "x"]
        assert list(fl.stream(path, fl.JSONL(columns=["n"]))) == [{"n": 1}, {"n": 2}, {"n": 3}]
        refused("give its type in schema=", fl.stream, path, fl.JSONL(columns=["late"]))
        assert column(fl.stream(path, fl.JSONL({"late": str}, columns=["late"])), "late") == [None, None, "x"]

    def test_a_key_that_one_file_lacks(self):
        paths = [write("a.jsonl", '{"n": 1, "m": "x"}'), write("b.jsonl", '{"n": 2}')]
        refused(["all files have with columns=", "name this one in schema="], fl.read, paths)
        assert list(fl.read(paths, fl.JSONL(columns=["n"]))) == [{"n": 1}, {"n": 2}]
        assert column(fl.read(paths, fl.JSONL({"m": str})), "m") == ["x", None]


def tfrecord(*rows):
    return write("a.tfrecord", frames(map(example, rows)))


def one(dtype, **options):
    return fl.FixedLenFeature([], dtype, **options)


class TestTfRecord:
    def test_choosing_some_of_too_many_features(self):
        path = tfrecord({f"k{n}": [n] for n in range(10_001)})
        refused("Choose some with TFRecord(features=...)", fl.read, path)
        assert list(fl.read(path, fl.TFRecord({"k7": one(int)}))) == [{"k7": 7}]

    def test_a_feature_that_comes_late(self):
        path = tfrecord({"n": [1]}, {"n": [2]}, {"n": [3], "late": [4]})
        refused("Name the features with TFRecord(features=...), or use read", fl.stream, path)
        assert column(fl.stream(path, fl.TFRecord({"n": one(int)})), "n") == [1, 2, 3]
        assert column(fl.read(path), "late") == [None, None, 4]

    def test_a_feature_that_a_record_lacks(self):
        path = tfrecord({"n": [1]}, {"m": [2]})
        phrase = 'with a default_value, or as VarLenFeature("int64")'
        refused(phrase, fl.stream, path, fl.TFRecord({"n": one(int)}))
        assert column(fl.read(path, fl.TFRecord({"n": one(int, default_value=-1)})), "n") == [1, -1]
        assert column(fl.read(path, fl.TFRecord({"n": fl.VarLenFeature("int64")})), "n") == [[1], []]

    def test_a_number_of_values_that_varies(self):
        path = tfrecord({"x": [0.5]}, {"x": [1.5]}, {"x": [1.0, 2.0]})
        refused('declare it as VarLenFeature("float32")', fl.stream, path)
        assert column(fl.stream(path, fl.TFRecord({"x": fl.VarLenFeature("float32")})), "x") == [[0.5], [1.5], [1, 2]]

    def test_another_dtype_or_other_features(self):
        path = tfrecord({"n": [1], "x": [0.5]})
        phrases = "found float32", "Change its dtype, or leave it out of features="
        refused(phrases, fl.read, path, fl.TFRecord({"n": one(int), "x": one(int)}))
        assert column(fl.read(path, fl.TFRecord({"x": one("float32")})), "x") == [0.5]
        assert column(fl.read(path, fl.TFRecord({"n": one(int)})), "n") == [1]

    def test_skipping_records_of_another_type(self):
        with warned("Fetching one raises, unless", 'on_error="skip"'):
            rows = fl.read(tfrecord({"n": [1]}, {"n": [0.5]}, {"n": [2]}))
        with warned("skipped"):
            assert [batch["n"].tolist() for batch in fl.DataLoader(rows, 3, on_error="skip")] == [[1, 2]]

    def test_bytes_that_are_no_text(self):
        path = tfrecord({"s": [b"\xff"]})
        refused('Declare the feature as "bytes"', fl.stream, path, fl.TFRecord({"s": one(str)}))
        assert column(fl.read(path, fl.TFRecord({"s": one("bytes")})), "s") == [b"\xff"]

    def test_casting_to_a_type_that_tfrecord_lacks(self):
        with advised(ValueError, "cast the column afterwards"):
            one("int32")
        rows = fl.read(tfrecord({"n": [1]}), fl.TFRecord({"n": one("int64")})).cast({"n": "int32"})
        assert rows.column("n").dtype == np.int32

    def test_leaving_out_features(self):
        with advised(ValueError, "leave it out to read them all"):
            fl.TFRecord({})
        assert list(fl.read(tfrecord({"n": [1], "m": [2]}), fl.TFRecord())) == [{"m": 2, "n": 1}]


def archive(*names):
    with tarfile.open("a.tar", "w") as made:
        for name in names:
            info = tarfile.TarInfo(name)
            info.size = 1
            made.addfile(info, io.BytesIO(name[:1].encode()))
    return "a.tar"


@pytest.fixture
def gnu_tar():
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    Path("data").mkdir()
    return lambda *arguments: subprocess.run(["tar", "-cf", "a.tar", *arguments], check=True) and "a.tar"


class TestTar:
    @pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
    def test_packing_links_as_files(self, link, gnu_tar):
        link(Path("data/b.txt"), Path(write("data/a.txt", "x")).absolute())
        refused("tar --dereference --hard-dereference", fl.stream, gnu_tar("data"))
        assert column(fl.read(gnu_tar("--dereference", "--hard-dereference", "data")), "txt") == [b"x", b"x"]

    def test_sorting_by_name(self, gnu_tar):
        names = [write(f"data/{name}", name) for name in ("a.cls", "b.cls", "a.txt", "b.txt")]
        with warned("tar --sort=name"):
            fl.read(gnu_tar(*names))
        assert column(fl.read(gnu_tar("--sort=name", "data")), "txt") == [b"a.txt", b"b.txt"]

    @pytest.mark.parametrize(
        ("names", "advice", "renamed"),
        [
            (["a.key"], "Rename those files", ["a.txt"]),
            (["a.txt", "a.TXT"], "Remove or rename one", ["a.txt", "a.text"]),
            (["a" * 5000 + ".txt"], "Shorten it", ["a.txt"]),
        ],
    )
    def test_renaming_files(self, names, advice, renamed):
        refused(advice, fl.read, archive(*names))
        assert column(fl.read(archive(*renamed)), "txt") == [b"a"]

    def test_keys_without_dots(self):
        refused("no dot in their keys", fl.read, archive(*(f"a.{n}.txt" for n in range(1001))))
        assert column(fl.read(archive(*(f"a_{n}.txt" for n in range(1001)))), "txt") == [b"a"] * 1001

    def test_a_suffix_that_comes_late(self):
        path = archive("a.txt", "b.txt", "c.txt", "c.cls")
        refused("Use read, which looks at them all", fl.stream, path)
        with warned("get None"):
            assert column(fl.read(path), "cls") == [None, None, b"c"]
