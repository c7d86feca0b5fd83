"""Escapes, delimiters of several characters, extra cells and stray line ends."""

import csv
import io
import random
import warnings
from dataclasses import make_dataclass

import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def table_of(rng, pieces):
    def cell():
        return "w" + "".join(rng.choices([*pieces, "é", "x" * 40], k=rng.randrange(6)))

    return [{"a": cell(), "b": cell(), "c": cell()} for _ in range(rng.randint(1, 12))]


def text_of(table, delimiter, cell):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in ["abc", *(row.values() for row in table)])


@pytest.mark.parametrize("delimiter", [",", "\t", "::"])
def test_cells_as_spark_escapes_them_read_back(delimiter, write, rows):
    def cell(text):
        if not any(mark in text for mark in (delimiter[0], '"', "\n")):
            return text  # with its backslashes as they are
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    rng = random.Random(delimiter)
    for case in range(40):
        table = table_of(rng, [delimiter, '"', "\\", "\n", "n"])
        path = write(f"{case}.csv", text_of(table, delimiter, cell))
        assert rows(path, fl.CSV(delimiter=delimiter, escape="\\", header=True)) == table


@pytest.mark.parametrize(("quote", "quoting"), [("", csv.QUOTE_NONE), ('"', csv.QUOTE_ALL)])
def test_cells_as_the_csv_module_escapes_them_read_back(quote, quoting, write, rows):
    rng = random.Random(quote)
    for case in range(40):
        table, text = table_of(rng, [",", '"', "\\", "\n", "\r", "n"]), io.StringIO()
        writer = csv.DictWriter(text, list("abc"), quoting=quoting, escapechar="\\", doublequote=False)
        writer.writeheader()
        writer.writerows(table)
        assert rows(write(f"{case}.csv", text.getvalue()), fl.CSV(quote=quote, escape="\\", header=True)) == table


def test_what_an_escape_leaves_alone(write, rows):
    path = write("a.csv", 'a,n\n"C:\\temp ""x""",\\N\nsay \\"hi\\",1\n')
    assert rows(path, fl.CSV(escape="\\")) == [{"a": 'C:\\temp "x"', "n": None}, {"a": 'say "hi"', "n": 1}]
    assert rows(write("b.csv", 'a\n"x ""y"""\n'), fl.CSV(escape='"')) == [{"a": 'x "y"'}]


@pytest.mark.parametrize("cell", ['say "go", then', '5"', '"a", "b"'])
def test_backslashes_before_quotes_are_advised_of(cell, write, rows):
    path = write("a.csv", 'n,text\n1,"' + cell.replace('"', '\\"') + '"\n')
    with pytest.raises(fl.DataError, match=r'pass escape="\\\\"'):
        rows(path)
    assert rows(path, fl.CSV(escape="\\")) == [{"n": 1, "text": cell}]


@pytest.mark.parametrize("delimiter", ["::", "|||", " +++$+++ ", "¦", ", "])
def test_a_delimiter_of_several_bytes(delimiter, write, rows):
    def cell(text):
        plain = (text + delimiter).index(delimiter) == len(text) and "\n" not in text
        return text if plain else '"' + text.replace('"', '""') + '"'

    rng = random.Random(delimiter)
    for case in range(30):
        table = table_of(rng, [delimiter, delimiter[0], '"', "\n", "§"])
        path = write(f"{case}.dat", text_of(table, delimiter, cell))
        assert rows(path, fl.CSV(delimiter=delimiter, quote='"', header=True)) == table


def test_movielens(write, rows):
    path = write("movies.dat", '1::Tide: Part 2 (1999)::Drama|War\n::::\n2:::"Reef (2001)::\n')
    assert [list(row.values()) for row in rows(path, fl.CSV(delimiter="::"))] == [
        [1, "Tide: Part 2 (1999)", "Drama|War"],
        [2, ':"Reef (2001)', ""],
    ]
    ratings = write("ratings.csv", "1::20::5\n1::31::3\n")
    with pytest.warns(UserWarning, match='Pass delimiter="::" to split there, or delimiter=","'):
        assert len(rows(ratings)[0]) == 1
    assert rows(ratings, fl.CSV(delimiter="::"))[1] == {"column_1": 1, "column_2": 31, "column_3": 3}


def test_numbers_between_spaces_are_advised_of(write, rows):
    path = write("a.csv", "5 2.5 1\n3 0.5 7\n")
    with pytest.warns(UserWarning, match='Pass delimiter=" "'):
        rows(path)
    assert rows(path, fl.CSV(delimiter=" "))[1] == {"column_1": 3, "column_2": 0.5, "column_3": 7}


def test_columns_that_are_aligned_with_spaces(write, rows):
    path = write("cars.data", ' 9.5   8  "a  b"\n18.0  12  c \n')
    assert [list(row.values()) for row in rows(path, fl.CSV(delimiter=" "))] == [[9.5, 8, "a  b"], [18.0, 12, "c"]]
    assert rows(write("b.data", "a b c\n1  3\n"), fl.CSV(delimiter=" ")) == [{"a": 1, "b": "", "c": 3}]


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("longer", [{3}, set(range(12)), set(range(2, 12))])
def test_extra_cells_are_ignored_when_asked(delimiter, longer, write, rows):
    lines = [f"{n},t{n}" + (",more,and more" if n in longer else "") for n in range(12)]
    expected = [[n, f"t{n}"] for n in range(12)]
    named = write("a.csv", "\n".join(["n,text", *lines]).replace(",", delimiter))
    assert [list(row.values()) for row in rows(named, fl.CSV(extra_cells="ignore"))] == expected
    bare = write("b.csv", "\n".join([lines[0] + ",x", *lines[1:]]).replace(",", delimiter))
    record = make_dataclass("Row", [("n", int), ("text", str)])
    for choice in {"columns": ["column_1", "column_2"]}, {"schema": record}, {"schema": {"n": int, "text": str}}:
        assert [
            list(row.values()) for row in rows(bare, fl.CSV(header=False, extra_cells="ignore", **choice))
        ] == expected


def test_rows_of_other_lengths_are_advised_of(write, rows):
    warnings.filterwarnings("ignore", ".*is bad")
    with pytest.raises(fl.DataError, match=r'line 3: .*pass extra_cells="ignore"'):
        rows(write("a.csv", "a,b\n1,2\n3,4,5,6\n"))
    with pytest.raises(fl.DataError, match="line 3: expected 2 cells, found 1"):
        rows(write("b.csv", "a,b\n1,2,3\n4\n"), fl.CSV(extra_cells="ignore"))
    path = write("c.csv", '"x","y"\n"first",1,2\n"second",3,4\n')
    with pytest.raises(fl.DataError, match="as R writes it, pass header=False and skip_rows=1"):
        rows(path)
    assert rows(path, fl.CSV(header=False, skip_rows=1))[0] == {"column_1": "first", "column_2": 1, "column_3": 2}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_lone_cr_within_a_whole_row_is_text(end, write, rows):
    table = [{"a": "x" * n + "\ry", "n": n, "b": "u\rv\rw" if n % 2 else "u"} for n in range(1, 60)]
    text = "a,n,b" + end + "".join(",".join(map(str, row.values())) + end for row in table)
    assert rows(write("a.csv", text)) == table


@pytest.mark.parametrize("text", ["a,b\n1,x\r2,y\n", "a,b\r\r\n1,x\r\r\n2,y\r\r\n", "a,b\n\r1,x\n\r2,y\n\r"])
def test_a_lone_cr_between_rows_ends_one(text, write, rows):
    assert rows(write("a.csv", text)) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


def test_a_line_of_many_lone_crs_is_searched_once(write):
    cell = "x\r" * 1_000_000 + "x"
    assert list(fl.read(write("a.csv", "a,b\n" + "1,y\n" * 200 + f"2,{cell}\n")))[-1] == {"a": 2, "b": cell}


def test_a_lone_cr_in_the_only_column_is_said_aloud(write, rows):
    with pytest.warns(UserWarning, match=r'line 3: .*Lines\(newline="\\n"\)'):
        assert len(rows(write("a.csv", "text\none\ntwo\rhalves\nthree\n"))) == 4
