import gzip
import hashlib
import json
import math
import pickle
import zlib

import numpy as np
import pytest

import feedline as fl
from tests.batches import real_rows, run_ranks
from tests.examples import Message, UnpackedMessage, example, frames, listed, random_features, values_of

Fixed, VarLen = fl.FixedLenFeature, fl.VarLenFeature
NO_INTS = np.zeros(0, np.int64)


@pytest.fixture
def rows(source, write):
    def rows(payloads, features=None):
        path = write("a.tfrecord", frames(payloads))
        return [{name: listed(value) for name, value in row.items()} for row in source(path, fl.TFRecord(features))]

    return rows


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


@pytest.mark.parametrize("message", [Message, UnpackedMessage])
def test_random_examples_equal_protobufs_reading(rows, message):
    rng = np.random.default_rng(0)
    payloads = [example(random_features(rng), message=message) for _ in range(60)]
    expected = [values_of(payload) for payload in payloads]
    assert rows(payloads) == [{n: v[0] if n.endswith("one") else v for n, v in row.items()} for row in expected]
    assert rows(payloads, {name: VarLen(name.split("/")[0]) for name in expected[0]}) == expected


def test_types_are_found_or_declared(write):
    path = write("a.tfrecord", frames(example({"x": np.arange(6.0), "s": [b"a"], "v": [1] * n}) for n in (1, 2)))
    assert repr(fl.read(path)) == "Dataset(2 rows; s: bytes, v: int64[*], x: float32[6])"
    declared = fl.TFRecord({"x": Fixed([2, 3], np.float32), "s": Fixed([], str), "v": VarLen(int)})
    assert repr(fl.read(path, declared)) == "Dataset(2 rows; x: float32[2, 3], s: str, v: int64[*])"
    assert fl.read(path, declared)[1]["x"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_unknown_fields_are_skipped_and_repeated_ones_merge_as_in_protobuf(rows):
    unknown = b"\x78\x85\x01" + b"\x79" + bytes(8) + field(15, b"??") + b"\x7d" + bytes(4) + b"\x7b\x08\x01\x7c"
    ints = field(3, unknown + b"\x08\x07" + field(1, b"\x01\x02")) + unknown + field(3, b"\x08\x03")
    replaced = field(3, b"\x08\x01") + field(1, field(1, b"kept"))
    first = field(1, field(2, ints) + field(1, b"i") + field(2, field(3, b"\x08\x04")))
    second = unknown + field(1, field(1, b"b") + field(2, replaced))
    payload = unknown + example({"i": [9, 9]}) + field(1, first) + field(1, second)
    assert values_of(payload) == {"i": [7, 1, 2, 3, 4], "b": [b"kept"]}
    assert rows([payload]) == [{"i": [7, 1, 2, 3, 4], "b": b"kept"}]


def test_an_empty_list_and_a_feature_with_no_kind_are_empty_rows(rows):
    payloads = [example({"i": i, "b": b, "never": None}) for i, b in (([1], None), (NO_INTS, [b"x"]), (None, []))]
    assert rows(payloads) == [{"i": i, "b": b, "never": []} for i, b in (([1], []), ([], [b"x"]), ([], []))]


def test_an_absent_value_is_missing_and_an_absent_list_is_empty(rows):
    whole, absent = rows([example({"i": [1], "f": [0.5], "b": [b"x"], "pair": [1, 2]}), b""])
    assert whole == {"i": 1, "f": 0.5, "b": b"x", "pair": [1, 2]}
    assert math.isnan(absent.pop("f"))
    assert absent == {"i": None, "b": None, "pair": []}


def test_defaults_stand_for_absent_features(rows):
    features = {
        "i": Fixed([], "int64", -1),
        "f": Fixed([2], "float32", [0.5, 2]),
        "b": Fixed([2, 1], "bytes", b"\xff"),
        "s": Fixed([], "str", "é"),
    }
    payloads = [example({"i": None, "other": [1]}), example({"i": [4], "f": [1.0, 3.0], "b": [b"x", b""], "s": [b"a"]})]
    assert rows(payloads, features) == [
        {"i": -1, "f": [0.5, 2], "b": [[b"\xff"], [b"\xff"]], "s": "é"},
        {"i": 4, "f": [1, 3], "b": [[b"x"], [b""]], "s": "a"},
    ]


def test_a_sequence_example_gives_context_and_sequence_columns(rows):
    first = {"ids": [[1], [2]], "mel": [[1.0, 2.0], [3.0, 4.0]], "tags": [[b"a"], [b"b"]], "v": [[1, 2], None, [3]]}
    payloads = [example({"label": [7]}, first), example({"label": [8]}, {"ids": [], "mel": [[5.0, 6.0]]})]
    assert rows(payloads) == [
        {"label": 7, "ids": [1, 2], "mel": [[1, 2], [3, 4]], "tags": [b"a", b"b"], "v": [[1, 2], [], [3]]},
        {"label": 8, "ids": [], "mel": [[5, 6]], "tags": [], "v": []},
    ]
    assert rows(payloads, {"mel": Fixed([2, 1], float), "tags": VarLen(str)}) == [
        {"mel": [[[1], [2]], [[3], [4]]], "tags": [["a"], ["b"]]},
        {"mel": [[[5], [6]]], "tags": []},
    ]


def test_many_features_and_long_lists_find_room(rows):
    features = {f"f{number}": [number] for number in range(1500)} | {"long": np.arange(50_000)}
    assert rows([example(features)]) == [{name: v[0] if len(v) == 1 else v.tolist() for name, v in features.items()}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_shards_without_a_suffix_are_known_by_content_even_if_one_is_empty(source, write, tmp_path, pack):
    for shard, numbers in enumerate([[], range(300), range(300, 310)]):
        write(f"d/train-{shard:05}-of-00003", pack(frames(example({"n": [n]}) for n in numbers)))
    assert [row["n"] for row in source(tmp_path / "d")] == list(range(310))
    write("d/labels.txt", "cat")
    assert len(list(source(tmp_path / "d", fl.TFRecord(compression="GZIP")))) == 310


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78])
def test_a_length_that_looks_like_a_compressions_mark_is_a_length(write, length):
    payload = next(p for size in range(length - 30, length) if len(p := example({"b": [bytes(size)]})) == length)
    assert fl.read(write("a", frames([payload])))[0]["b"] == values_of(payload)["b"][0]


def test_text_that_begins_with_zlibs_mark_is_text(write):
    assert fl.read(write("a.csv", "x^2,y\n1,2\n")).columns == ["x^2", "y"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fixed([-1], int),
        lambda: Fixed([None], int),
        lambda: Fixed([], "float64"),
        lambda: Fixed([2], int, [1, 2, 3]),
        lambda: Fixed([], int, 1.5),
        lambda: Fixed([], bytes, 0),
        lambda: VarLen(None),
        lambda: fl.TFRecord({}),
        lambda: fl.TFRecord({"a": int}),
        lambda: fl.TFRecord(["a"]),
        lambda: fl.TFRecord(compression="lz4"),
    ],
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises((TypeError, ValueError)):
        make()


@pytest.mark.parametrize("pack", [bytes, zlib.compress])
def test_each_row_comes_once_and_every_state_resumes_on_other_ranks(source, write, pack):
    payloads = [example({"row": [n], "ids": [n] * (n % 5 + 1)}) for n in range(41)]
    paths = [write(f"{a}.tfrecord", pack(frames(payloads[a:b]))) for a, b in ((0, 20), (20, 40), (40, 41))]
    data = pickle.loads(pickle.dumps(source(paths)))

    def make(shard):
        return fl.DataLoader(data, 4, shuffle=True, shuffle_buffer=6, pad=-1, shard=shard, fill_last="real")

    steps, states = run_ranks(make, 2)
    order = real_rows(steps)
    assert sorted(order) == list(range(41)) != order
    assert all((batch["ids"][:, 0] == batch["row"]).all() for step in steps for batch in step)
    for done, state in enumerate(states[:-1], 1):
        assert real_rows(steps[:done] + run_ranks(make, 3, state)[0]) == order


def leaves(cell):
    cell = listed(cell)
    return [leaf for item in cell for leaf in leaves(item)] if isinstance(cell, list) else [cell]


@pytest.mark.parametrize("how", [fl.read, fl.stream])
def test_real_files(shared, how):
    expected = json.loads((shared / "tfrecord" / "expected.json").read_text())
    del expected["_about"]
    assert len(expected) == len(list((shared / "tfrecord").glob("*record*")))
    for name, facts in expected.items():
        rows = list(how(shared / "tfrecord" / name))
        features = facts.get("features", {}) | facts.get("context", {}) | facts.get("feature_lists", {})
        assert (len(rows), sorted(rows[0])) == (facts["records"], sorted(features))
        for column, feature in features.items():
            cells = [leaves(row[column]) for row in rows]
            values = [value for cell in cells for value in cell]
            assert len(values) == feature["n_values"]
            if "min_steps" in feature:
                steps = [len(row[column]) for row in rows]
                assert (min(steps), max(steps)) == (feature["min_steps"], feature["max_steps"])
            else:
                assert (min(map(len, cells)), max(map(len, cells))) == (feature["min_len"], feature["max_len"])
                assert cells.count([]) == feature["empty"]
            if feature["kind"] == "bytes":
                assert hashlib.sha256(b"".join(values)).hexdigest() == feature["sha256_concat"]
            elif feature["kind"]:
                assert (sum if feature["kind"] == "int64" else math.fsum)(values) == feature["checksum"]
