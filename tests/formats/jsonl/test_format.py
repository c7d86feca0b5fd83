import json
import random
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = [{"text": 'é "😀"\n}', "ids": [1, 2], "p": 0.5}, {"text": "b", "ids": [], "p": 2.0}]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)
FORMS = {
    "clean": CLEAN,
    "unescaped": "\n".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in ROWS),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf and blank lines": "\r\n" + CLEAN.replace("\n", "\r\n \r\n"),
    "other key order": json.dumps(ROWS[0]) + '\n{"p": 2, "ids": [], "t\\u0065xt": "b"}',
    "list": json.dumps(ROWS),
    "indented list": "\ufeff" + json.dumps(ROWS, indent=2) + "\n",
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


def lines(values):
    return "".join(json.dumps({"v": value}) + "\n" for value in values)


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_rows(form, write, rows):
    assert repr(rows(write("a.json", FORMS[form]))) == repr(ROWS)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, None, 2**63 - 1], "int64"),
        ([True, None], "bool"),
        (["", None, "null"], "str"),
        ([[1, 2], [3, -4]], "int64[2]"),
        ([[1, 2], [2**60]], "int64[*]"),
        ([[1], None, []], "int64[*]"),
        ([[0.5, 1e-300], [1.0]], "float64[*]"),
        ([1, "a", [1], {"b": None}, None], "json"),
        ([1, 10**30], "json"),
        ([0.5, 2**53 + 1], "json"),
        ([[0.5], [2**53 + 1]], "json"),
        ([[1], [10**30]], "json"),
        ([[1, None], ["a"], [[1]]], "json"),
        (["a", "\ud83d"], "json"),
        ([None], "json"),
    ],
)
def test_values_come_back_unchanged(values, kind, write, rows):
    path = write("a.jsonl", lines(values))
    assert repr([row["v"] for row in rows(path)]) == repr(values)
    assert repr(fl.read(path)).endswith(f"v: {kind})")


def test_integers_beside_floats_are_floats(write, rows):
    found = rows(write("a.jsonl", '{"a": 1, "b": [1]}\n{"a": NaN, "b": [2.5]}\n{"b": [3]}\n'))
    assert repr(found) == repr([{"a": 1.0, "b": [1.0]}, {"a": "nan", "b": [2.5]}, {"a": "nan", "b": [3.0]}])


def test_a_schema_gives_types_and_a_class_selects(write, source):
    @dataclass
    class Example:
        ids: list[np.int16]
        id: str
        extra: list[str]

    path = write("a.jsonl", '{"id": 7, "ids": [1, 2], "skipped": {"é\\n": 1}, "extra": ["a"], "\\n": 0}\n')
    assert repr(list(source(path, fl.JSONL(Example)))) == repr([{"ids": np.int16([1, 2]), "id": "7", "extra": ["a"]}])
    assert list(source(path, fl.JSONL({"id": float}, columns=["id"]))) == [{"id": 7.0}]


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ('{"v": 1.5}', r'"v": expected an integer.*1\.5.*schema=\{"v": float\}'),
        ('{"v": "a"}', r'"v": expected an integer.*"a".*schema=\{"v": object\}'),
        ('{"v": 1, "w": 2}', '"w": .*schema='),
    ],
)
def test_a_stream_refuses_what_its_first_rows_did_not_show(late, message, write):
    path = write("a.jsonl", lines(range(25_000)) + late)
    with pytest.raises(fl.DataError, match=f"line 25001, column {message}"):
        list(fl.DataLoader(fl.stream(path), 4096))
    assert list(fl.stream(path, fl.JSONL({"v": object, "w": int})))[-1] == {"w": None} | json.loads(late)


def test_a_stream_of_lists_turns_ragged_where_it_has_to(write):
    path = write("a.jsonl", lines([[1, 2]] * 25_000 + [[3]]))
    first, *_, last = fl.DataLoader(fl.stream(path), 1000)
    assert first["v"].shape == (1000, 2)
    assert last["v"].values.tolist() == [3]
    assert isinstance(fl.read(path).take([0, 1])["v"], fl.Ragged)


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        ("\n", None, "is empty"),
        ("[]", None, "no rows"),
        ("{}", None, "no keys"),
        ("{'a': 1}\n{'a': 2}\n", None, "line 1: invalid JSON.*json.dumps"),
        ("[1, 2]\n", None, "line 1: expected a JSON object"),
        ('[\n{"a": 1},\n{"a": ', None, "line 3: .*never closed"),
        ('[{"a": 1},\n', None, "never closed"),
        ('[{"a": 1},\n2]', None, "line 2: expected a JSON object"),
        ('[{"a": 1}]\n[{"a": 2}]', None, "expected a JSON object"),
        (b'{"a": "caf\xe9"}', None, "line 1: .*encoding="),
        ('{"a":' + "[" * 100_000, None, "line 1: .*nested more than 200"),
        (json.dumps({str(key): 0 for key in range(5000)}), None, "more than 4,096 keys.*columns="),
        ('{"a": 1}', fl.JSONL(columns=["b"]), r"no column \"b\". The columns are \['a'\]"),
        ('{"a": [300]}', fl.JSONL({"a": list[np.uint8]}), r'column "a": expected a list of uint8.*\[300\]'),
        ('{"a": [0.5]}', fl.JSONL({"a": list[int]}), r"schema=.*list\[float\]"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_wrong_as_a_whole(content, format, message, write, source):
    with pytest.raises(fl.DataError, match=f"a.jsonl.*{message}"):
        list(source(write("a.jsonl", content), format))


def test_files_whose_keys_differ(write, rows):
    paths = [write("a.jsonl", '{"x": 1}\n'), write("b.jsonl", '{"x": 2, "y": "b"}\n')]
    for order in paths, paths[::-1]:
        with pytest.raises(fl.DataError, match=r'a.jsonl: no record has the key "y".*b.jsonl'):
            rows(order)
    assert rows(paths, fl.JSONL({"y": str})) == [{"x": 1, "y": None}, {"x": 2, "y": "b"}]


def test_what_json_writes_reads_back(write, rows):
    warnings.filterwarnings("ignore", ".*is no number")
    rng = random.Random(0)
    makers = [
        lambda: rng.randint(-(10**12), 10**12),
        lambda: rng.choice([None, True, False]),
        lambda: "".join(rng.choices('a é€😀"\\\n{[,', k=rng.randrange(9))),
        lambda: [rng.randrange(10**5) for _ in range(rng.randrange(4))],
        lambda: [rng.gauss(0, 1) for _ in range(3)],
        lambda: {"k": [rng.choice(makers)()]},
        lambda: rng.choice(makers)(),
    ]
    for case in range(100):
        columns = {f"é{column}": rng.choice(makers) for column in range(rng.randint(1, 5))}
        expected = [{name: make() for name, make in columns.items()} for _ in range(rng.randint(1, 30))]
        texts = [json.dumps(dict(rng.sample(list(row.items()), len(row))), ensure_ascii=case % 2) for row in expected]
        text = "\n".join(texts) if case % 3 else "[" + ",\n".join(texts) + "]"
        assert rows(write(f"{case}.json", text)) == expected, text


def test_which_batches_of_a_stream_turn_ragged_does_not_depend_on_how_they_were_grouped(write):
    path = write("a.jsonl", '{"x": [1, 2]}\n' * 25_000 + '{"x": [1]}\n' + '{"x": [1, 2]}\n' * 5000)
    batches = list(fl.DataLoader(fl.stream(path), 100))
    assert [step for step, batch in enumerate(batches) if isinstance(batch["x"], fl.Ragged)] == [250]


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_what_windows_powershell_writes_is_read_once_its_encoding_is_named(tmp_path, source):
    path = tmp_path / "rows.jsonl"
    path.write_bytes('{"a": "café"}\r\n{"a": "x"}\r\n'.encode("utf-16"))
    with pytest.raises(fl.DataError, match="encoding="):
        list(source(path))
    assert list(source(path, fl.JSONL(encoding="utf-16"))) == [{"a": "café"}, {"a": "x"}]


@pytest.mark.parametrize("chosen", [False, True])
def test_a_key_is_the_same_however_it_is_escaped(chosen, write, rows):
    lines = (
        '{"a/😀": 1, "\\ud83d": 4}',
        r'{"\u0061\/\ud83d\ude00": 2, "\uD83D": 5}',
        r'{"a/\uD83D\uDE00": 3, "\ud83d": 6}',
    )
    format = fl.JSONL(columns=["a/😀", "\ud83d"] if chosen else None)
    assert rows(write("a.jsonl", "\n".join(lines)), format) == [{"a/😀": n, "\ud83d": n + 3} for n in (1, 2, 3)]
