"""JSON that is not a list of objects."""

import gzip
import json
import random
import re
import zipfile

import fsspec
import pandas as pd
import pytest

import feedline as fl
from feedline.formats.records import reader

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::ResourceWarning")

ROWS = [{"n": 1, "code": "007"}, {"n": 2, "code": "]}"}, {"n": 3, "code": '"'}]


def followed(message):
    """The rows that the call in a message gives."""
    load, call = re.search(
        r"(data = json\.loads?\(.*\)) and (fl\.as_dataset\(.*?\))(\. |\.$|, or)", str(message)
    ).group(1, 2)
    names = {"json": json, "fsspec": fsspec, "fl": fl}
    exec(load, names)
    return eval(call, names)


def test_the_list_under_a_key_is_found_in_any_object(write, rows):
    rng = random.Random(0)
    others = [1.5, None, "data", '"data": [', "\\", [], [{"data": [{"n": 0}]}], {"data": [{"n": 0}]}, ["x" * 300]]
    for case in range(60):
        field, pages = rng.choice(["data", 'é "\\', ""]), []
        for _ in range(rng.randint(1, 3)):
            members = [(f"k{n}", rng.choice(others)) for n in range(rng.randrange(4))]
            members.insert(rng.randint(0, len(members)), (field, ROWS[: rng.randint(0 if pages else 1, 3)]))
            pages.append(dict(members))
        text = "\n".join(json.dumps(page, indent=rng.choice([None, 1]), ensure_ascii=case % 2) for page in pages)
        assert rows(write(f"{case}.json", text), fl.JSONL(field=field)) == [
            row for page in pages for row in page[field]
        ]


def test_the_other_keys_may_be_larger_than_any_record(write, rows, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1000)
    path = write("a.json", json.dumps({"before": ["x"] * 5000, "data": ROWS * 200, "after": ["y"] * 5000}))
    with pytest.raises(fl.DataError, match=r'Read those with JSONL\(field="data"\)'):
        rows(write("b.json", json.dumps({"data": ROWS * 200})))
    assert rows(path, fl.JSONL(field="data")) == ROWS * 200


def test_a_record_under_a_key_keeps_its_line(write):
    path = write("a.json", '{\n"v": 1,\n"data": [\n{"n": 1}\n]\n}\n{"data": [\n{"n": 2}]}')
    dataset = fl.read(path, fl.JSONL(field="data"))
    assert [dataset.origin(row)[0][2] for row in range(2)] == [4, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rows": [{"n": 1}], "data": 1}', r"no list under the key \"data\". Choose with field= among \['rows'\]"),
        ('{"data": [{"n": 1}]}\n{"error": "slow down"}', "no list under the key"),
        ('[{"n": 1}]', "leave out field="),
        ('{"data": [{"n": 1}', "never closed"),
        ('{"data": [{"n": 1}], "more": [', "never closed"),
        ('{"data": [{"n": 1}]} junk', 'found "junk"'),
        ('{"data": []}', "no rows"),
    ],
)
def test_a_file_that_lacks_the_list_or_is_cut(text, message, write, rows):
    with pytest.raises(fl.DataError, match=f"a.json.*{message}"):
        rows(write("a.json", text), fl.JSONL(field="data"))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"version": "1.1", "data": ROWS}),
        json.dumps({"data": ROWS * 9, "categories": [{"id": 1}]}, indent=2),
        '{"data": [\n' + ",\n".join(map(json.dumps, ROWS)) + "\n]}",
        pd.DataFrame(ROWS).to_json(orient="table", index=False),
    ],
)
def test_wrapped_records_are_one_row_with_a_warning(text, write, rows):
    path = write("a.json", text)
    with pytest.warns(UserWarning, match=r'read as one row.*JSONL\(field="data"\)') as caught:
        assert len(rows(path)) == 1
    assert rows(path, fl.JSONL(field="data"))[:3] == ROWS
    key = re.search(r'schema=\{"(\w+)": object\}', str(caught[0].message))[1]
    assert len(rows(path, fl.JSONL({key: object}))) == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "text",
    [
        *(pd.DataFrame(ROWS).to_json(orient=o, indent=n) for o in ("columns", "index", "split") for n in (0, 2)),
        json.dumps(pd.DataFrame(ROWS).to_dict("list")),
        json.dumps({"ok": True, "response": {"count": 3, "docs": ROWS}}),
    ],
    ids=range(8),
)
def test_other_tables_get_a_call_that_reads_them(text, pack, write):
    with pytest.warns(UserWarning, match="read as one row") as caught:
        assert len(fl.read(write("a.json", pack(text.encode())))) == 1
    assert list(followed(caught[0].message).keep("n", "code")) == ROWS


def test_that_call_reads_a_zip_and_another_encoding(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.json", '{"text":\r\n["é", "b"]}'.encode("cp1252"))
    with pytest.warns(UserWarning, match="read as one row") as caught:
        fl.read(tmp_path / "a.zip", fl.JSONL(encoding="cp1252"))
    assert followed(caught[0].message).column("text") == ["é", "b"]


@pytest.mark.parametrize("field", [None, "data"])
def test_a_list_with_other_things_among_its_objects(field, write):
    items = [{"n": 1}, None]
    with pytest.raises(fl.DataError, match="Each row must be one") as caught:
        fl.read(write("a.json", json.dumps({"v": 1, field: items} if field else items)), fl.JSONL(field=field))
    assert [row["value"] for row in followed(caught.value)] == items


def test_a_table_with_too_many_keys_gets_that_call_too(write):
    with pytest.raises(fl.DataError, match="a record under each key") as caught:
        fl.read(write("a.json", json.dumps({f"id{n}": {"n": n} for n in range(5000)})))
    assert followed(caught.value)[4999] == {"key": "id4999", "n": 4999}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("items", [[[1, "a"], [2, "b"]], ["a", "b"], [[{"n": 1}], [{"n": 2}]], ["x" * 9000, "y"]])
def test_a_list_of_other_things_is_refused_with_such_a_call(items, indent, write, source):
    with pytest.raises(fl.DataError, match="found the list") as caught:
        list(source(write("a.json", json.dumps(items, indent=indent))))
    assert [row["value"] for row in followed(caught.value)] == items


@pytest.mark.parametrize(
    "text", ['{"a": "%s",\n "b": {"c": 1}}', '{"b": {"c": 1}\n, "a": "%s"}', '{"a": "%s", "b":\n{"c": 1}\n}']
)
@pytest.mark.parametrize("size", [1, 9000, 1 << 21])
def test_an_object_may_break_its_lines_anywhere(text, size, write, rows):
    assert rows(write("a.json", text % ("x" * size))) == [{"a": "x" * size, "b": {"c": 1}}]


@pytest.mark.parametrize("first", ['{"n":', '{"n": 1,', "[1]", "[1,"])
def test_a_bad_first_line_is_still_one_bad_record(first, write):
    with pytest.warns(UserWarning, match="line 1"):
        assert list(fl.read(write("a.json", first + '\n{"n": 2}\n'), on_error="skip")) == [{"n": 2}]


def test_a_cut_first_line_does_not_swallow_a_long_second_one(write):
    with pytest.warns(UserWarning, match="line 1"):
        assert len(fl.read(write("a.jsonl", '{"t":\n' + f'{{"t": "{"x" * 50_000}"}}\n' * 3), on_error="skip")) == 3


def test_ordinary_rows_that_hold_lists_give_no_warning(write, rows):
    chat, tokens = {"messages": [{"role": "user"}, {"role": "assistant"}]}, {"ids": [1] * 99, "labels": [2] * 99}
    for name, row in ("a.jsonl", chat), ("b.jsonl", tokens), ("c.json", {"ids": [1, 2], "label": 1}):
        assert rows(write(name, json.dumps(row))) == [row]
    assert rows([write(f"{n}.json", json.dumps(chat)) for n in range(2)]) == [chat] * 2


@pytest.mark.filterwarnings("ignore:.*is no number")
def test_nested_json_is_the_same_from_every_route(write, source, tmp_path):
    values = [{"k": [1, {"z": None}]}, None, [[1, 2], [3, 4]], [], [{"a": 1}, {"b": 2.0}]]
    records = [{"v": value} for value in values]
    routes = [
        source(write("a.jsonl.gz", gzip.compress("\n".join(map(json.dumps, records)).encode()))),
        source(write("a.json", json.dumps({"data": records})), fl.JSONL(field="data")),
    ]
    routes += [source(fl.write(routes[0], tmp_path / f"b.{suffix}")) for suffix in ("parquet", "arrow", "jsonl")]
    for route in routes:
        assert repr(list(route)) == repr(records)
        assert repr([value for batch in fl.DataLoader(route, 2) for value in batch["v"]]) == repr(values)
