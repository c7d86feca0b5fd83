"""Columns that stay in their files. tests/comparison has the same for h5py and Zarr themselves."""

import pickle

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain

VALUES = np.arange(24_000, dtype="float32").reshape(1000, 4, 6)


class Strict:
    """It takes only slices, and counts the rows that it gives."""

    def __init__(self, values):
        self._values, self.shape, self.dtype, self.given = values, values.shape, values.dtype, 0

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        self.given += len(self._values[rows])
        return self._values[rows]

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("it was read whole")


def ragged(lengths):
    column = np.empty(len(lengths), object)
    column[:] = [np.arange(length) for length in lengths]
    return column


@pytest.mark.parametrize(
    "values",
    [
        VALUES,
        VALUES[:, 0, 0].astype(">f4"),
        np.arange(1000).astype("S"),
        np.arange(1000).astype("U"),
        ragged([1, 2] * 500),
    ],
    ids=["numbers", "big-endian", "bytes", "text", "ragged"],
)
def test_only_the_rows_that_are_asked_for_are_read_and_they_are_those_of_the_array(values, tmp_path):
    column = Strict(values)
    lazy, held = (fl.as_dataset({"x": x, "n": np.arange(1000)}) for x in (column, values))
    for rows in [900, 2, 900, -2], [7, 6, 8], [4], []:
        assert plain(lazy.take(rows)) == plain(held.take(rows))
    assert lazy.column("n").tolist() == list(range(1000))
    assert column.given < 80
    assert repr(lazy) == repr(held)
    # States and saved caches of earlier releases, which loaded the column, still fit.
    assert fl.DataLoader(lazy, 8).state_dict() == fl.DataLoader(held, 8).state_dict()
    lazy.cache(tmp_path), held.cache(tmp_path)
    assert len([path for path in tmp_path.iterdir() if path.is_dir()]) == 1


def test_a_tuple_of_them_is_columns():
    x, y = fl.as_dataset((Strict(VALUES), Strict(np.arange(1000))))[5]
    assert (x.tolist(), y) == (VALUES[5].tolist(), 5)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[700:100:-3, 1:, 2], np.s_[10:]], ids=str)
@pytest.mark.parametrize("wrap", [lambda x: {"x": x}, lambda x: np.asarray(x), lambda x: (x, x)])
def test_a_memory_map_is_pickled_as_its_path(tmp_path, view, wrap):
    np.save(tmp_path / "x.npy", VALUES)
    data = pickle.dumps(fl.as_dataset(wrap(np.load(tmp_path / "x.npy", mmap_mode="r")[view])))
    assert len(data) < 2000
    assert len(again := pickle.dumps(pickle.loads(data))) < 2000
    assert plain(pickle.loads(again).take([9, 0, -1])) == plain(fl.as_dataset(wrap(VALUES[view])).take([9, 0, -1]))


def test_a_map_whose_file_does_not_have_its_values_is_pickled_whole_or_refused(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, VALUES)
    private = np.load(path, mmap_mode="c")
    private[0] = -1
    assert (pickle.loads(pickle.dumps(fl.as_dataset(private)))[0] == -1).all()
    ds = fl.as_dataset(np.load(path, mmap_mode="r"))
    by_path = pickle.dumps(ds)
    path.unlink()
    assert (pickle.loads(pickle.dumps(ds))[1] == VALUES[1]).all()
    np.save(path, VALUES[:9])
    with pytest.raises(fl.DataError, match=r"x\.npy: the file was deleted or changed"):
        pickle.loads(by_path)
