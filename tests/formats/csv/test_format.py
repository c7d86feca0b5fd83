import csv
import datetime
import io
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*line 200002")

CLEAN = "name,age,height\nZoë,31,1.5\nBo,4,0.25\n"
ROWS = [{"name": "Zoë", "age": 31, "height": 1.5}, {"name": "Bo", "age": 4, "height": 0.25}]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Staff list\n" + CLEAN,
    "padded title": "Staff list,,\n,,\n" + CLEAN,
    "title with commas": "Staff, all of them, 2024\n\n" + CLEAN,
    "comments": "# made by hand\n# name, age, height\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,age,height\nZoë,31,"1,5"\nBo,4,"0,25"\n',
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "padded names": " name ,age , height\n" + CLEAN.partition("\n")[2],
    "all quoted": '"name","age","height"\n"Zoë","31","1.5"\n"Bo","4","0.25"\n',
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("5\n", "5,\n"),
}


@dataclass
class Point:
    x: float
    y: float


class Person(NamedTuple):
    Age: float
    name: str | None


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_rows(form, write, rows):
    found = rows(write("Année [1]/A b.CSV", FORMS[form]))
    assert repr(found) == repr(ROWS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["null", "NA", "None", "nan", ""], ["null", "NA", "None", "nan", ""]),
        (["1", "", "NA", " 2 "], [1, None, None, 2]),
        (["1", "2.5", "", "n/a", "1e3"], [1.0, 2.5, "nan", "nan", 1000.0]),
        (["TRUE", "false", ""], [True, False, None]),
        (["yes", "no"], ["yes", "no"]),
        (["12", "007"], ["12", "007"]),
        (["1", str(2**63)], ["1", str(2**63)]),
        (["1", str(2**53 + 1)], [1, 2**53 + 1]),
        (["1.5", str(2**53 + 1)], ["1.5", str(2**53 + 1)]),
        (["1.5", "12e999"], ["1.5", "12e999"]),
        (["5e-324", "9007199254740993.0"], [5e-324, 9007199254740992.0]),
        (["2024-01-31", "01/02/2024"], ["2024-01-31", "01/02/2024"]),
    ],
)
def test_types(cells, expected, write, rows):
    path = write("a.csv", "id,v\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert repr([row["v"] for row in rows(path)]) == repr(expected)


@pytest.mark.parametrize(("last", "value", "first"), [("1.5", 1.5, 0.0), ("abc", "abc", "0")])
def test_read_types_a_column_by_the_whole_file_and_stream_names_schema(last, value, first, write):
    path = write("a.csv", "n\n" + "".join(f"{n}\n" for n in range(200_000)) + last)
    dataset = fl.read(path)
    assert repr([dataset[0]["n"], dataset[-1]["n"]]) == repr([first, value])
    with pytest.raises(fl.DataError, match=rf'line 200002, column "n".*"{last}".*schema='):
        list(fl.DataLoader(fl.stream(path), 4096))


def test_a_stray_cell_gets_a_warning_with_its_line(write, rows):
    with pytest.warns(UserWarning, match='line 4, column "age".*"4O"') as caught:
        assert rows(write("a.csv", "age\n1\n2\n4O\n5\n"))[0] == {"age": "1"}
    assert [warning.filename.endswith("conftest.py") for warning in caught] == [True]


def test_a_comma_that_may_mark_thousands_is_not_guessed(write, rows):
    path = write("a.csv", "a;b\nx;1,234\ny;5,678\n")
    with pytest.warns(UserWarning, match="decimal="):
        assert rows(path)[0]["b"] == "1,234"
    assert rows(path, fl.CSV(decimal=","))[0]["b"] == 1.234


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("0.0,1.0\n0.5,2.5\n", ["column_1", "column_2"], 2),
        ("5,3.5,setosa\n4.9,3,setosa\n", ["column_1", "column_2", "column_3"], 2),
        ("# note\n1,2\n3,4\n", ["column_1", "column_2"], 2),
        ("a,b\nc,d\n", ["a", "b"], 1),
        ("land,2019,2020\nx,1,2\n", ["land", "2019", "2020"], 1),
        ("0,1,2\n0.5,0.1,0.2\n", ["0", "1", "2"], 1),
        ("a,a,,a_2\n1,2,3,4\n", ["a", "a_3", "column_3", "a_2"], 1),
        ("#,name\n1,x\n2,y\n", ["#", "name"], 2),
        ("tags\na|b\nc|d\n", ["tags"], 2),
        ("my text,\nfoo,\nbar,\nbaz,\n", ["my text"], 3),
        ("my text,\nfoo,\nbar,note\nbaz,\n", ["my text", "column_2"], 3),
    ],
)
def test_the_first_row_is_the_header_unless_it_is_plainly_data(text, names, count, write, rows):
    found = rows(write("a.csv", text))
    assert (list(found[0]), len(found)) == (names, count)


def test_lists_of_labels_are_not_taken_for_decimals(write, rows):
    with pytest.warns(UserWarning, match="decimal="):
        assert rows(write("a.tsv", "text\tlabels\na\t3,12\nb\t4\nc\t7\n"))[0]["labels"] == "3,12"


def test_the_first_row_may_be_a_long_document(write, rows):
    book = "a line\n" * 30_000
    assert rows(write("a.csv", f'1,"{book}"\n2,b\n'))[0] == {"column_1": 1, "column_2": book}


def test_a_class_selects_fields_in_any_case_and_names_headerless_columns(write, rows):
    assert repr(rows(write("a.csv", CLEAN), fl.CSV(Person))[0]) == "{'Age': 31.0, 'name': 'Zoë'}"
    assert rows(write("b.csv", "0,1\n0.5,2.5\n"), fl.CSV(Point)) == [{"x": 0, "y": 1}, {"x": 0.5, "y": 2.5}]


def test_a_dict_types_the_columns_that_it_names(write, source):
    path = write("a.csv", f"a,b,c,d,e,f,g,h\n007,1.5,yes,2024-01-31,2024-01-31 10:00,{2**64 - 1},3.0,9\n")
    schema = {"a": int, "b": "float32", "c": bool, "d": datetime.date, "e": datetime.datetime, "f": np.uint64}
    (row,) = source(path, fl.CSV(schema | {"g": np.int8}))
    dates = [np.datetime64("2024-01-31"), np.datetime64("2024-01-31T10:00", "us")]
    assert repr(list(row.values())) == repr([7, np.float32(1.5), True, *dates, np.uint64(2**64 - 1), np.int8(3), 9])


@pytest.mark.parametrize(
    ("kind", "cell"), [(int, "1.5"), (np.uint8, "256"), (np.float32, "1e39"), (bool, "2"), (datetime.date, "31/1/24")]
)
def test_a_value_that_does_not_fit_its_schema_is_refused(kind, cell, write, rows):
    with pytest.raises(fl.DataError, match=f'line 2, column "v": expected .*{cell}'):
        rows(write("a.csv", f"v,w\n{cell},1\n"), fl.CSV({"v": kind}))


def test_options(write, rows):
    path = write("a.csv", "junk \"\nmore\n'é x' 1,5 a\n".encode("cp1252"))
    options = {"header": False, "delimiter": " ", "quote": "'", "decimal": ",", "encoding": "cp1252", "skip_rows": 2}
    found = rows(path, fl.CSV(columns=["column_2", "column_1"], **options))
    assert repr(found) == "[{'column_2': 1.5, 'column_1': 'é x'}]"
    assert rows(write("b.csv", "1,2\n3,4\n"), fl.CSV(header=True)) == [{"1": 3, "2": 4}]
    assert rows(write("c.csv", CLEAN.encode("utf-16")), fl.CSV(encoding="utf-16")) == ROWS


def test_files_may_order_their_columns_differently(write, source, plain):
    paths = [write("a.csv", "x,y\n1,a\n2,b\n"), write("b.csv", "y,x\nc,3\nd,\n"), write("c.csv", "x,y\n")]
    expected = [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}, {"x": 3, "y": "c"}, {"x": None, "y": "d"}]
    assert plain(source(paths)) == expected
    assert fl.read(paths).take([2, 0, 2, 1])["y"] == ["c", "a", "c", "b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a\tb\n1\t"Yes," he said\n2\t"open\n3\tshut"\n', ['"Yes," he said', '"open', 'shut"']),
        ('a\tb\n1\t"open\n2\tx\n', ['"open', "x"]),
        ('a\tb\n1\t"all"\n2\tsay "hi"\n', ['"all"', 'say "hi"']),
        ('a\tb\n1\t"say ""hi"""\n2\tx\n', ['say "hi"', "x"]),
        ('a\tb\n1\t"two\nlines"\n2\t"a\ttab"\n', ["two\nlines", "a\ttab"]),
        ('a\tb\n1\t"x, y"\n2\tz\n', ["x, y", "z"]),
        ('"a"\t"b"\n1\t"x"\n2\t"y"\n', ["x", "y"]),
    ],
)
def test_quotes_in_a_tsv_are_text_unless_a_program_put_them_there(text, expected, write, rows):
    assert [row["b"] for row in rows(write("a.tsv", text))] == expected


@pytest.mark.parametrize("text", ['a\tb\n2\t"open\n3\tshut"\n', 'a\tb\n2\t"x"\n3\ty\n'])
def test_a_tsv_that_reads_both_ways_needs_quote(text, write, rows):
    path = write("a.tsv", text)
    with pytest.raises(fl.DataError, match=r"line 2: .*quote="):
        rows(path)
    assert rows(path, fl.CSV(quote="")) != rows(path, fl.CSV(quote='"'))


def test_a_tsv_whose_first_quote_comes_late(write):
    path = write("a.tsv", "a\tb\n" + f"1\t{'x' * 1000}\n" * 5000 + '2\t"say ""hi"""\n')
    assert fl.read(path)[-1]["b"] == 'say "hi"'
    with pytest.raises(fl.DataError, match=r"line 5002: .*quote="):
        list(fl.stream(path))


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        ("", None, "is empty"),
        ("a,b\n", None, "no rows"),
        ('a,b\n1,2\n\n3,"open\n4,5\n', None, 'line 4: a quote opens.*quote=""'),
        ("a,b\n1,2,3\n4,5,6\n", None, "line 2: expected 2 cells, found 3"),
        ('a,b\n1,"x" y\n', None, 'line 2, column "b": .*closing quote'),
        (b"a,b\n1,x\n2,caf\xe9\n", None, "line 3: .*encoding="),
        (b"a,caf\xe9\n1,x\n", None, "line 1: .*encoding="),
        (CLEAN.encode("utf-16"), None, "line 1: .*encoding="),
        (CLEAN, fl.CSV(columns=["weight"]), 'no column "weight".*height'),
        (CLEAN, fl.CSV({"weight": int}), 'no column "weight"'),
        ("1,2,3\n", fl.CSV(Point), "3 columns and no header.*2 fields"),
        ("0,1\n0.5,2.5\n", None, "header=True or header=False"),
        (CLEAN, fl.CSV(skip_rows=9), "skip_rows="),
    ],
)
def test_a_file_that_is_wrong_as_a_whole(content, format, message, write, rows):
    with pytest.raises(fl.DataError, match=f"a.csv.*{message}"):
        rows(write("a.csv", content), format)


def test_files_whose_columns_differ(write, rows):
    paths = [write("a.csv", "x,y\n1,2\n"), write("b.csv", "x,z\n3,4\n")]
    with pytest.raises(fl.DataError, match=r"b.csv, line 1: .*'z'.*'y'.*columns="):
        rows(paths)
    assert rows(paths, fl.CSV(columns=["x"])) == [{"x": 1}, {"x": 3}]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("schema", [int]),
        ("schema", {"a": complex}),
        ("schema", {0: int}),
        ("columns", []),
        ("columns", ["a", "a"]),
        ("header", 0),
        ("delimiter", ""),
        ("delimiter", "a\n"),
        ("delimiter", r"\s+"),
        ("delimiter", '",'),
        ("escape", "ab"),
        ("escape", ","),
        ("extra_cells", True),
        ("date_format", "dd/MM/yyyy"),
        ("date_format", "%d %Z"),
        ("date_format", "%m %b"),
        ("delimiter", '"'),
        ("quote", True),
        ("decimal", ";"),
        ("encoding", "utf-9"),
        ("skip_rows", -1),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        fl.CSV(**{name: value})


def test_what_the_csv_module_writes_reads_back_with_no_options(write, rows):
    rng = random.Random(0)
    cells = [
        lambda: rng.randint(-(10**12), 10**12),
        lambda: rng.gauss(0, 1) * 10 ** rng.randint(-20, 20),
        lambda: "w" + "".join(rng.choices(["a", "é", " ", ",", ";", "|", '"', "\n", "\r\n", "#"], k=rng.randrange(9))),
    ]
    for case in range(120):
        makers = {f"c{column}": rng.choice(cells) for column in range(rng.randint(2, 5))}
        expected = [{name: make() for name, make in makers.items()} for _ in range(rng.randint(2, 30))]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
        writer = csv.DictWriter(text, list(makers), delimiter=rng.choice(",;|\t"), quoting=quoting)
        writer.writeheader()
        writer.writerows(expected)
        assert rows(write(f"{case}.csv", text.getvalue())) == expected, text.getvalue()
