import gzip
import os
import pickle
import struct
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain, run_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
either = pytest.mark.parametrize("how", [fl.read, fl.stream])
X = np.arange(60, dtype="float32").reshape(10, 2, 3)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def whole(rows):
    (batch,) = fl.DataLoader(rows, 1000)
    return plain(batch)


def follow(error, start):
    """Run the call that a message ends with."""
    return eval(str(error)[str(error).index(start) :], {"fl": fl, "np": np})


def idx(path, values):
    data = struct.pack(f">HBB{values.ndim}I", 0, {"u": 8, "i": 12}[values.dtype.kind], values.ndim, *values.shape)
    data += values.astype(values.dtype.newbyteorder(">")).tobytes()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(data) if path.endswith(".gz") else data)


@either
@pytest.mark.parametrize(
    "values",
    [
        X,
        np.asfortranarray(X),
        X.astype(">f8"),
        X > 9,
        X[:, 0, 0].astype("f2"),
        X + 1j,
        np.arange(4).astype("M8[D]"),
        np.array(["é", ""]),
        np.array([b"a"]),
        X[:, :0],
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
@pytest.mark.parametrize("name", ["a.npy", "a.npy.gz", "a.npz", "packed.npz"])
def test_an_array_gives_the_rows_that_it_has_in_memory(how, values, name):
    np.save("a.npy", values)
    Path("a.npy.gz").write_bytes(gzip.compress(Path("a.npy").read_bytes()))
    np.savez("a.npz", array=values)
    np.savez_compressed("packed.npz", array=values)
    assert whole(pickle.loads(pickle.dumps(how(name)))) == whole(fl.as_dataset({"array": values}))


@either
def test_an_npz_has_its_arrays_in_their_order_and_records_their_fields(how):
    np.savez("a.npz", y=np.arange(10), x=X, version=2)
    with pytest.warns(UserWarning, match="version.*left out"):
        assert whole(rows := how("a.npz")) == plain({"y": np.arange(10), "x": X})
    assert rows.columns == ["y", "x"]
    records = np.array([(1, [2, 3], "a"), (4, [5, 6], "b")], [("n", "u1"), ("ж", "f8", 2), ("s", "U3")])
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save("b.npy", records)
    assert whole(how("b.npy")) == whole(fl.as_dataset(records))


@either
def test_mnists_folder_has_pictures_with_labels_and_each_once(how):
    pictures, labels = np.arange(96, dtype="u1").reshape(6, 4, 4), np.arange(6, dtype="u1")
    for ending in "", ".gz":
        for split, rows in ("train", slice(4)), ("t10k", slice(4, 6)):
            idx(f"raw/{split}-images-idx3-ubyte{ending}", pictures[rows])
            idx(f"raw/{split}-labels-idx1-ubyte{ending}", labels[rows])
    assert whole(how("raw", split="train")) == plain({"image": pictures[:4], "label": labels[:4]})
    assert whole(how("raw/*.gz", fl.Arrays(), split="test")) == plain({"image": pictures[4:], "label": labels[4:]})
    assert whole(how("raw/t10k-images-idx3-ubyte.gz")) == plain({"image": pictures[4:]})
    idx("numbers", np.array([[1, -2]], "i4"))
    assert whole(how("numbers")) == plain({"array": np.array([[1, -2]], "i4")})
    idx("raw/train-labels-idx1-ubyte", labels)
    with pytest.raises(fl.DataError, match="4 and 6 rows"):
        list(how("raw", split="train"))


@pytest.mark.parametrize(("how", "shard_by"), [(fl.read, "rows"), (fl.stream, "rows"), (fl.stream, "files")])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_shards_give_each_row_once_across_a_change_of_ranks(how, shard_by, save):
    warnings.filterwarnings("ignore", "these files have only")
    for number, part in enumerate(np.split(np.arange(90), [7, 7, 30, 61])):
        save(f"part-{number}.npz", n=part, twice=np.stack([part, part], 1))

    def make(shard):
        return fl.DataLoader(how("part-*.npz"), 4, shuffle=True, shuffle_buffer=8, shard=shard, shard_by=shard_by)

    steps, states = run_ranks(make, 2)
    rest, _ = run_ranks(make, 3, states[3])
    batches = [batch for step in steps[:4] + rest for batch in step]
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(90))
    assert all((batch["n"] == batch["twice"].T).all() for batch in batches)
    assert fl.read("part-*.npz").origin(8) == [(0, "part-2.npz", 1)]


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_read_maps_the_file_and_a_batch_is_the_users(name, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", "cache")
    (np.save if name == "a.npy" else np.savez)(name, np.ones((1 << 12, 1 << 10), "f4"))
    fl.read(name)[0]  # its imports
    tracemalloc.start()
    ds = fl.read(name)
    (rows,) = ds.take([5, 6]).values()
    assert tracemalloc.get_traced_memory()[1] < 1 << 20
    tracemalloc.stop()
    rows += 1
    assert len(pickle.dumps(ds)) < 1000
    assert not Path("cache").exists()
    os.truncate(name, 200)
    with pytest.raises(fl.DataError, match="changed while"):
        ds[-1]


@either
def test_each_refusal_ends_in_a_call_that_reads_the_file(how):
    np.savez("lengths.npz", x_train=X, y_train=np.arange(10), x_test=X[:2])
    np.save("objects.npy", np.array([{"a": 1}, {"a": 2}]))
    np.savez("objects.npz", rows=np.array([{"a": 1}, {"a": 2}]))
    np.save("x.npy", X)
    np.save("n.npy", np.arange(10))
    for source, columns in [
        ("lengths.npz", ["x_train", "y_train"]),
        ("objects.npy", ["a"]),
        ("objects.npz", ["a"]),
        (["x.npy", "n.npy"], ["x", "n"]),
    ]:
        with pytest.raises(fl.DataError) as caught:
            list(how(source))
        assert follow(caught.value, "fl.as_dataset").columns == columns
    np.save("y.npy", X)
    with pytest.warns(UserWarning, match="y.npy are joined") as said:
        assert len(list(how(["x.npy", "y.npy"]))) == 20
    assert follow(said[0].message, "fl.as_dataset").columns == ["x", "y"]


@either
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-3], "cut short"),
        (lambda data: data * 2, "more bytes"),
        (lambda data: data[:40], "header"),
        (lambda data: b"x,y\n", "expected a .npy"),
    ],
)
def test_a_damaged_file_is_named(how, packed, change, cause):
    np.save("a.npy", X)
    Path("a.npy").write_bytes(packed(change(Path("a.npy").read_bytes())))
    with pytest.raises(fl.DataError, match=f"^a.npy: .*{cause}"):
        list(how("a.npy", fl.Arrays()))


def test_an_array_beside_a_table_does_not_replace_it():
    np.save("embeddings.npy", X)
    Path("rows.csv").write_text("a,b\n1,2\n")
    assert list(fl.read(".")) == [{"a": 1, "b": 2}]
    assert len(fl.read(".", fl.Arrays())) == 10


@pytest.mark.parametrize("steps", [None, 25])
def test_ranks_share_one_large_array_by_pieces(steps):
    np.save("a.npy", np.arange(1000)[:, None].repeat(100, 1))
    loaders = (
        fl.DataLoader(fl.stream("a.npy"), 10, shuffle=True, shard=(rank, 2), shard_by="files", steps=steps)
        for rank in (0, 1)
    )
    seen = [n for loader in loaders for batch in loader for n in batch["array"][:, -1]]
    assert len(set(seen)) == len(seen) == (500 if steps else 1000)
