"""From rows to batches, with no value changed on the way."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain


def batch_of(rows, **options):
    """Through a map, so that the rows are collated as a user's code makes them."""
    return next(iter(fl.DataLoader(fl.as_dataset(range(len(rows))).map(rows.__getitem__), len(rows), **options)))


def column_of(*values):
    return batch_of([{"x": value} for value in values])["x"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], np.array([1, 2])),
        ([True, False], np.array([True, False])),
        ([1, 2.5], np.array([1, 2.5])),
        ([1.5, None], np.array([1.5, np.nan])),
        ([np.float32(1), np.float32(2)], np.array([1, 2], np.float32)),
        ([1, 2**63], np.array([1, 2**63], np.uint64)),
        ([-1, 2**63], [-1, 2**63]),
        ([0.5, 2**53 + 1], [0.5, 2**53 + 1]),
        ([np.int64(-1), np.uint64(2**60 + 1)], np.array([-1, 2**60 + 1])),
        ([[1, 2], (3, 4)], np.array([[1, 2], [3, 4]])),
        ([[[1], [2]], [[3], [4]]], np.array([[[1], [2]], [[3], [4]]])),
        ([[1], []], fl.Ragged([1], [0, 1, 1])),
        ([np.ones(1, np.int8), []], fl.Ragged(np.ones(1, np.int8), [0, 1, 1])),
        ([np.ones((1, 2)), np.ones((2, 2))], fl.Ragged(np.ones((3, 2)), [0, 1, 3])),
        ([np.array(1, np.int8), np.array(2, np.int8)], np.array([1, 2], np.int8)),
        (["a", None], ["a", None]),
        (["1", 1], ["1", 1]),
        ([["a"], ["b", "c"]], [["a"], ["b", "c"]]),
        ([[[1], [2, 3]], [[4]]], [[[1], [2, 3]], [[4]]]),
        ([{"a": 1}, {"b": [2]}], [{"a": 1}, {"b": [2]}]),
    ],
)
def test_values_become_the_column_that_holds_them_unchanged(values, expected):
    assert plain(column_of(*values)) == plain(expected)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, None], "row 1.*fill_missing.*cast"),
        ([None, True], "row 0.*fill_missing"),
        ([[1], [2, None]], "row 1.*fill_missing"),
        ([np.ones((2, 3)), np.ones((2, 4))], r"row 1.*\(2, 4\) beside \(2, 3\).*collate_fn"),
        ([np.array([0.5]), np.array([2**53 + 1])], "row 1.*does not fit"),
    ],
)
def test_values_that_no_column_holds_are_refused(values, words):
    with pytest.raises(fl.DataError, match=words) as caught:
        column_of(*values)
    assert caught.value.column == "x"


@pytest.mark.parametrize("seed", range(20))
def test_no_route_changes_a_value_or_its_type(seed, tmp_path):
    rng = random.Random(seed)
    dtype = np.dtype(
        rng.choice(["int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64", "bool"])
    )
    values = np.frombuffer(rng.randbytes(90 * dtype.itemsize), dtype) if dtype.kind != "b" else np.arange(90) % 3 == 0
    offsets = [0, *sorted(rng.choices(range(90), k=29)), 90]
    data = {
        "one": values[:30],
        "vector": values.reshape(30, 3),
        "ragged": fl.Ragged(values, offsets),
        "text": [rng.choice(["", "007", "é\0", None]) for _ in range(30)],
    }
    rows = fl.as_dataset(data)
    routes = [
        rows,
        rows.map(lambda row: row),
        rows.map_batches(lambda batch: batch),
        rows.map(dict).cache(),
        rows.cache(tmp_path),
        fl.concat([rows[:7], rows[7:]]),
        fl.as_dataset(list(rows)),
    ]
    for route in routes:
        assert plain(route.take(range(30))) == plain(data)
        assert plain(list(fl.DataLoader(route, 1, True))) == plain(list(fl.DataLoader(rows, 1, True)))


class Point(NamedTuple):
    x: float
    ids: list


@dataclass(frozen=True)
class Example:
    x: float
    text: str

    def __post_init__(self):
        assert isinstance(self.x, float)


def test_tuples_and_dataclasses_keep_their_structure():
    inputs, label = batch_of([({"image": np.ones(2)}, 3), ({"image": np.zeros(2)}, 4)])
    assert (inputs["image"].shape, label.tolist()) == ((2, 2), [3, 4])
    point = batch_of([Point(0.5, [1]), Point(1.5, [2, 3])], pad={"ids": 0})
    assert (type(point), point.ids.tolist()) == (Point, [[1, 0], [2, 3]])
    example = batch_of([Example(0.5, "a"), Example(1.5, "b")])
    assert (type(example), example.x.tolist(), example.text) == (Example, [0.5, 1.5], ["a", "b"])


def test_a_mask_goes_at_the_end_of_a_tuple():
    ids, label, gap = batch_of([([1], 0), ([2, 3], 1)], pad={0: fl.Pad(padding_mask="gap")})
    assert (ids.tolist(), label.tolist(), gap.tolist()) == ([[1, 0], [2, 3]], [0, 1], [[False, True], [False, False]])


@pytest.mark.parametrize("rows", [[{"a": 1}, {"a": 1, "b": 2}], [(1, 2), (1,)], [{"a": 1}, 1]])
def test_rows_of_different_structure_are_refused(rows):
    with pytest.raises(fl.DataError, match="row 1: this row is"):
        batch_of(rows)


@pytest.mark.filterwarnings("ignore:skipped a bad record")
@pytest.mark.parametrize("odd", [{"n": -1}, {"n": -1, "image": np.zeros((2, 2))}])
@pytest.mark.parametrize("place", [0, 2])
def test_the_odd_row_is_skipped_wherever_it_stands(odd, place):
    rows = fl.as_dataset(range(4)).map(lambda n: odd if n == place else {"n": n, "image": np.zeros((2, 2, 3))})
    (batch,) = fl.DataLoader(rows, 4, on_error="skip")
    assert batch["n"].tolist() == [n for n in range(4) if n != place]


def test_rows_beside_gaps_keep_their_type():
    values = list(fl.as_dataset([np.int32(3), np.int32(0)]).map(lambda n: {"n": n or None}).cache())
    assert [(row["n"], type(row["n"])) for row in values] == [(3, np.int32), (None, type(None))]
