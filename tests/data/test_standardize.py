"""`standardize` and `.moments`."""

import json
import statistics

import numpy as np
import pytest

import feedline as fl
from feedline.data import fitting


@pytest.mark.parametrize("offset", [0, 1e9, -1e12])
def test_moments_are_exact_also_far_from_zero(offset, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROWS", 1024)
    values = offset + np.sort(np.random.default_rng(0).normal(size=5000))
    values[:1500] = values[::7] = np.nan
    known = values[~np.isnan(values)].tolist()
    scaled = fl.as_dataset({"x": values}).standardize("x")
    mean, deviation = scaled.moments["x"]
    assert mean == pytest.approx(statistics.mean(known), rel=1e-15, abs=1e-12)
    assert deviation == pytest.approx(statistics.pstdev(known), rel=1e-4 if offset else 1e-12)
    np.testing.assert_array_equal(scaled.column("x"), ((values - mean) / deviation).astype(np.float32), strict=True)


def test_a_constant_column_becomes_zero(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROWS", 1024)
    scaled = fl.as_dataset({"x": np.full(3000, 0.1)}).standardize("x")
    assert scaled.moments == {"x": (0.1, 0.0)}
    assert not scaled.column("x").any()


def test_moments_are_json_and_give_the_same_numbers_everywhere(tmp_path):
    rng, names = np.random.default_rng(0), ["n", "v"]
    columns = {"n": [None, *rng.integers(0, 99, 29).tolist()], "v": rng.normal([0, 9], [1, 5], (30, 2))}
    fl.write(fl.as_dataset(columns), path := tmp_path / "all.parquet")
    train = fl.read(path)[:20].standardize(names)
    np.testing.assert_allclose(train.moments["v"], [columns["v"][:20].mean(0), columns["v"][:20].std(0)])
    moments = json.loads(json.dumps(train.moments, allow_nan=False))
    served = [fl.as_dataset([row]).standardize(names, moments)[0] for row in fl.read(path)]
    np.testing.assert_equal(served[:20], list(train))
    np.testing.assert_equal(served, list(fl.stream(path).standardize(names, moments)))


def test_ragged_sequences_have_one_pair_of_moments_whichever_rows_come_together():
    rows = fl.as_dataset(range(1025)).map(lambda n: {"x": [1.0, 3.0] * (1 + (n == 1024))}).standardize("x")
    assert rows.moments == {"x": (2.0, 1.0)}
    ragged = fl.as_dataset({"x": [[1, 3, 1], [], [3]]}).standardize("x")
    assert ragged.column("x").tolist() == [[-1, 1, -1], [], [1]]


def test_moments_follow_their_columns():
    scaled = fl.as_dataset({"a": [1, 3], "b": [0, 4]}).standardize(["a", "b"])
    assert scaled.rename({"a": "c"}).drop("b").cache().split([1, 1])[0].moments == {"c": (2.0, 1.0)}
    other = fl.as_dataset({"a": [1, 3], "b": [0, 8]}).standardize(["a", "b"])
    assert fl.concat([scaled, other]).moments == {"a": (2.0, 1.0)}
    with pytest.raises(ValueError, match="before stack"):
        other.standardize("a", scaled.stack("x", ["a", "b"]).moments)


@pytest.mark.parametrize("moments", [None, {"x": (0, 1)}])
@pytest.mark.parametrize(("cell", "words"), [("4O", 'expected a number, found "4O"'), ("-inf", "-inf cannot be")])
def test_a_value_that_does_not_fit_names_its_line_and_column(tmp_path, cell, words, moments):
    (tmp_path / "a.csv").write_text(f"x,y\n1,a\n{cell},b\n3,c\n")
    with pytest.raises(fl.DataError, match=f'a.csv, line 3, column "x".*{words}'):
        fl.read(tmp_path / "a.csv", fl.CSV({"x": str})).standardize("x", moments).column("x")


def test_what_a_float_cannot_hold_is_an_error():
    with pytest.raises(fl.DataError, match=r'row 1, column "x".*does not fit float32'):
        fl.as_dataset({"x": [0, 1e60]}).standardize("x", {"x": (0, 1)}).column("x")
    with pytest.raises(fl.DataError, match=r'column "x".*too large'):
        fl.as_dataset({"x": [0, 1e200]}).standardize("x")


def test_a_column_without_values_warns():
    with pytest.warns(UserWarning, match="no values in"):
        assert np.isnan(fl.as_dataset({"x": [None, None]}).standardize("x").column("x")).all()


@pytest.mark.parametrize("pair", [3, (1,), (0, -1), (float("nan"), 1), ("0", "1"), ([0, 0], 1)])
def test_wrong_moments_are_refused(pair):
    with pytest.raises((TypeError, ValueError), match='the moments of "x"'):
        fl.as_dataset({"x": [1]}).standardize("x", {"x": pair})


def test_moments_of_vectors_need_such_vectors():
    with pytest.raises(fl.DataError, match="vectors of 2 numbers"):
        fl.as_dataset({"x": [1, 2]}).standardize("x", {"x": ([0, 0], [1, 1])}).column("x")
