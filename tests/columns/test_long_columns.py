"""Columns that are long enough for the table kernels give the values of NumPy and Arrow."""

import numpy as np
import pyarrow as pa
import pytest

from feedline.columns import labels, values

ROWS = values.LONG + 77
LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def integers(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(LOWEST, HIGHEST, ROWS) >> rng.integers(0, 64, ROWS)
    numbers[[9, -1]] = LOWEST, HIGHEST
    return numbers


@pytest.mark.parametrize("filler", [0, -1, LOWEST, HIGHEST])
@pytest.mark.parametrize("first", [0, 3, 8, 13])
def test_gaps_are_filled_in_any_slice(first, filler):
    column = pa.array(integers(0), mask=np.random.default_rng(first).random(ROWS) < 0.3).slice(first)
    assert values.filled(column, filler).tolist() == column.fill_null(filler).to_pylist()


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("count", [1, 26])
def test_integers_are_stacked(count, step, dtype):
    columns = {f"c{number}": integers(number)[::step] for number in range(count)}
    matrix = values.stacked(columns, np.dtype(dtype))
    np.testing.assert_array_equal(matrix, np.column_stack(list(columns.values())).astype(dtype), strict=True)


@pytest.mark.parametrize("kind", ["int8", "int32"])
def test_a_missing_row_of_a_dictionary_may_hold_any_index(kind):
    rng, words = np.random.default_rng(0), ["b", "c", "a"]
    indices, gaps = rng.integers(0, 3, ROWS).astype(kind), rng.random(ROWS) < 0.3
    indices[gaps] = rng.choice([np.iinfo(kind).min, -1, 3, np.iinfo(kind).max], gaps.sum())
    column = pa.DictionaryArray.from_arrays(pa.array(indices, mask=gaps), words).slice(5)
    codes = {"a": 1, "b": 2, "c": 0, None: 0}
    assert labels.Lookup(["<unk>", "a", "b"], 0)(column).tolist() == [codes[word] for word in column.to_pylist()]
