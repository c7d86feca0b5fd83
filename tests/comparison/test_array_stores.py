"""Columns of h5py and Zarr stay in their files, on every kind of worker."""

import io
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr

import feedline as fl
from tests.batches import plain

X, Y = np.random.default_rng(0).random((2000, 4, 8), np.float32), np.arange(2000)


def batches(rows, **options):
    return [plain(batch) for batch in fl.DataLoader(fl.as_dataset(rows), 300, shuffle=True, **options)]


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(100, 4, 8), compression="gzip")
        file["y"] = Y
    return tmp_path / "a.h5"


@pytest.fixture(params=["h5py", "zarr"])
def group(request, path, tmp_path):
    if request.param == "h5py":
        with h5py.File(path) as file:
            yield file
        return
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group["x"], group["y"] = X, Y
    yield group


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_the_batches_are_those_of_the_arrays(group, executor):
    options = {"num_workers": 2, "executor": executor}
    assert batches(group, **options) == batches({"x": X, "y": Y})
    assert batches((group["x"], group["y"]), **options) == batches((X, Y))
    assert batches(group["x"], **options) == batches(X)


def test_no_value_is_pickled(group):
    for rows in group, group["x"]:
        data = pickle.dumps(fl.as_dataset(rows))
        assert len(data) < 5000
        assert plain(pickle.loads(data).take([7, 3])) == plain(fl.as_dataset(rows).take([7, 3]))


def test_a_dataset_outlives_the_with_block_and_holds_no_handle(path):
    with h5py.File(path) as file:
        ds = fl.as_dataset({"x": file["x"], "y": file["y"]})
    assert ds[5]["y"] == 5
    h5py.File(path, "w").close()  # which HDF5 refuses while this process has the file open
    with pytest.raises(fl.DataError, match=r"a\.h5.*deleted or changed"):
        ds[5]


def test_another_process_reads_a_file_that_is_still_open_for_writing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = Y
        program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[9])"
        data = pickle.dumps(fl.as_dataset({"y": file["y"]}))
        assert (
            subprocess.run([sys.executable, "-c", program], input=data, capture_output=True).stdout.strip()
            == b"{'y': 9}"
        )


@pytest.mark.parametrize("in_memory", [False, True])
def test_text_sequences_and_files_in_memory_are_as_if_they_were_loaded(tmp_path, in_memory):
    with h5py.File(io.BytesIO() if in_memory else tmp_path / "a.h5", "w") as file:
        file["text"] = ["a", "bé", ""]
        for name, lengths in ("uneven", [2, 2, 3]), ("even", [2, 2, 2]):
            column = file.create_dataset(name, (3,), h5py.vlen_dtype("uint8"))
            for row, length in enumerate(lengths):
                column[row] = np.arange(length)
        lazy, loaded = fl.as_dataset(file), fl.as_dataset({name: file[name][:] for name in file})
    for rows in [1, 0], [2], [2, 0, 2]:
        assert plain(lazy.take(rows)) == plain(loaded.take(rows))
    assert repr(lazy) == repr(loaded)
