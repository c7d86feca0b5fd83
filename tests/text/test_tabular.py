import csv

import pandas as pd
import pytest

import feedline as fl
from feedline.text import Dataset, Field, TabularDataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def rows(content, names, *arguments, **options):
        """`names` is the number of columns, or their names in the header."""
        (tmp_path / "rows.csv").write_bytes(content.encode())
        fields = {n: Field(str(n), None) for n in (range(names) if isinstance(names, int) else names)}
        fields = list(fields.values()) if isinstance(names, int) else fields
        ds = TabularDataset(tmp_path / "rows.csv", fields, *arguments, **options)
        return [[cell for _, cell in row.values()] for row in ds]

    return rows


@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("a; b\nc; d\n", 1, ["a; b"]),
        ("a; b,x\nc; d,y\n", 2, ["a; b", "x"]),
        ("a|b|c,x\nd|e|f,y\n", 2, ["a|b|c", "x"]),
        ("p;q;r,s\na;b;c,x\n", ["p;q;r", "s"], ["a;b;c", "x"]),
        ("a;x\nb;y\n", 2, ["a", "x"]),
        ("a, b;x\nc;y\nd;z\n", 2, ["a, b", "x"]),
        ("p;q\na, b;x\n", "pq", ["a, b", "x"]),
        ("sep=;\na,b;x\nc,d;y\n", 2, ["a,b", "x"]),
    ],
)
def test_csv_means_commas_whenever_they_fit_the_fields(read, content, names, first):
    assert read(content, names, "csv")[0] == first


def test_with_no_format_commas_are_taken_only_where_the_guess_does_not_fit(read):
    assert read("a; b\nc; d\n", 1)[0] == ["a; b"]
    assert read("a;b\nc;d\n", 2)[0] == ["a", "b"]


def cells(line):
    return line.rstrip("\n").split("::")


@pytest.mark.parametrize("content", ["p::q\na::x\nb::y\n\n", "\ufeffp::q\r\na::x\r\nb::y"])
def test_line2example_gets_each_line_and_the_header(read, content):
    assert read(content, "qp", line2example=cells) == [["x", "a"], ["y", "b"]]
    assert read(content, 2, "custom", cells, True) == [["a", "x"], ["b", "y"]]


def test_each_of_several_files_has_its_header(tmp_path):
    for name, content in {"a": "p::q\na::x\n", "b": "p::q\nb::y\n", "c": "q::p\nz::c\n"}.items():
        (tmp_path / f"{name}.txt").write_text(content)
    paths = sorted(tmp_path.glob("*.txt"))
    ds = TabularDataset(paths[:2], {"p": Field("p")}, line2example=cells)
    assert (ds.as_dict(), ds.origin(1)[0][1:]) == ({"p": [["a"], ["b"]]}, (str(paths[1]), 2))
    with pytest.raises(fl.DataError, match=r"c\.txt, line 1: its columns"):
        TabularDataset(paths, {"p": Field("p")}, line2example=cells)


@pytest.mark.parametrize(
    ("content", "params"),
    [
        ("'a;b';x\n", {"delimiter": ";", "quotechar": "'"}),
        ('"a,x\n', {"quoting": csv.QUOTE_NONE}),
        ('a\\,b, x\n\n"c\n\nd", y\n', {"escapechar": "\\", "skipinitialspace": True}),
        ('"a",1.5\n', {"quoting": csv.QUOTE_NONNUMERIC}),
        ("a\tx\n", {"dialect": "excel-tab"}),
    ],
)
def test_csv_reader_params_give_the_rows_of_pythons_reader(read, content, params):
    expected = [row for row in csv.reader(content.splitlines(True), **params) if row]
    assert read(content, 2, csv_reader_params=params) == expected


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"line2example": cells}, fl.DataError, "line 2: fields lists 2 columns, but this row has 1"),
        ({"line2example": lambda line: {"a::x\n": ["a", "x"]}[line]}, KeyError, "line2example, on .*line 2"),
        ({"line2example": str.strip}, TypeError, "list of cells.*line 1"),
        ({"line2example": cells, "format": fl.CSV()}, ValueError, "no format but fl.Lines"),
        ({"csv_reader_params": {"strict": True}, "skip_header": True}, fl.DataError, "line 2: .*Mend the row"),
        ({"csv_reader_params": {"na_values": []}}, TypeError, r"format=fl\.CSV"),
        ({"csv_reader_params": {"strict": True}, "format": "json"}, ValueError, '"csv" and "tsv"'),
        ({"format": "custom"}, ValueError, "format must be"),
    ],
)
def test_a_fault_is_named(read, options, error, match):
    with pytest.raises(error, match=match):
        read('a::x\n"b"c\n', 2, **options)


def test_an_index_field_comes_first_whatever_the_columns_are_called():
    frame = pd.DataFrame({"index": ["a b", "c"]}, index=[7, 5])
    ds = Dataset.from_pandas(frame, [Field("text")], Field("id", None))
    assert list(ds.as_dict().items()) == [("id", [7, 5]), ("text", [["a", "b"], ["c"]])]


def test_pythons_reader_does_not_take_the_rest_of_a_file_for_one_cell(read):
    with pytest.raises(fl.DataError, match=r"line 2: .*quote is never closed"):
        read('a,x\nb,"y\nc,z\n', 2, csv_reader_params={"escapechar": "\\"})


def test_a_header_may_follow_blank_lines_and_may_not_repeat_a_column_that_is_read(read):
    assert read("\np::q::q\na::x::y\n", "p", line2example=cells) == [["a"]]
    with pytest.raises(fl.DataError, match='line 1: the header has "q" twice'):
        read("p::q::q\na::x::y\n", "q", line2example=cells)


def test_an_index_does_not_stand_in_for_a_missing_column():
    with pytest.raises(fl.DataError, match='column "index"'):
        Dataset.from_pandas(pd.DataFrame({"p": ["a"]}), {"index": Field("p", None)}, index_field=Field("id", None))
