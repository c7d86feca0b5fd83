import csv
import json

import pyarrow.parquet as pq
import pytest

import feedline as fl


def expected(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "name", ["iris.csv", "titanic.csv", "imdb_small.csv", "sms_spam_latin1.csv", "winequality-red.csv"]
)
def test_csv_files(name, shared, source, plain):
    path, facts = shared / "tables" / name, expected(shared / "tables")[name]
    rows = source(path, fl.CSV(encoding=facts["encoding"]))
    assert rows.columns == [name or f"column_{place}" for place, name in enumerate(facts["columns"], 1)]
    text = list(source(path, fl.CSV(dict.fromkeys(rows.columns, str), encoding=facts["encoding"])))
    assert len(text) == facts["rows"]
    assert [sum(row[name] == "" for row in text) for name in rows.columns] == facts["empty_cells"]
    assert sum(len(cell) for row in text for cell in row.values()) == facts["total_cell_chars"]
    with path.open(encoding=facts["encoding"], newline="") as file:
        cells = list(csv.reader(file, delimiter=facts["delimiter"]))[1:]
    for row, written in zip(plain(rows), cells, strict=True):
        assert list(row.values()) == [
            type(value)(cell) if cell else value for value, cell in zip(row.values(), written, strict=True)
        ]


def test_latin_1_is_not_guessed(shared, rows):
    with pytest.raises(fl.DataError, match=r"line 7: .*encoding="):
        rows(shared / "tables/sms_spam_latin1.csv")


def test_csv_spectrum(shared, rows):
    folder = shared / "tables/csv-spectrum"
    for name, facts in expected(shared / "tables")["csv-spectrum"].items():
        answer = json.loads((folder / f"json/{name}.json").read_text(encoding="utf-8"))
        assert rows(folder / f"csvs/{name}.csv", fl.CSV(dict.fromkeys(facts["columns"], str))) == answer


def test_chat_jsonl(shared, rows):
    path, facts = shared / "tables/chat_toy.jsonl", expected(shared / "tables")["chat_toy.jsonl"]
    assert (len(rows(path)), list(rows(path)[0])) == (facts["rows"], list(facts["columns"]))
    assert rows(path) == [json.loads(line) for line in path.read_bytes().splitlines()]


def test_python_reprs_get_an_error_with_their_line(shared, rows):
    with pytest.raises(fl.DataError, match="line 1: invalid JSON at character 2"):
        rows(shared / "tables/not_json_python_repr.jsonl")


def test_parquet_files(shared, rows):
    for name, facts in expected(shared / "parquet").items():
        found = rows(shared / "parquet" / name)
        assert (len(found), list(found[0])) == (facts["rows"], list(facts["columns"]))
        for column, about in facts["columns"].items():
            values, stored = [row[column] for row in found], pq.read_table(shared / "parquet" / name)[column]
            assert values.count(None) == about["nulls"]
            assert values == (stored.cast("int64") if "timestamp" in about["type"] else stored).to_pylist()
