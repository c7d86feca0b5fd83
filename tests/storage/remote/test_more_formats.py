"""Folders with splits and side files, COCO, arrays and Readers, at URLs."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

either = pytest.mark.parametrize("how", [fl.read, fl.stream])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "own-cache"))
    return tmp_path / "own-cache"


def test_of_other_splits_only_the_classes_are_fetched(store, cache):
    for name in ["val/dog/0.jpg", *(f"train/{kind}/{n}.jpg" for kind in ("cat", "dog") for n in range(4))]:
        store.put(f"pets/{name}", name.encode())
    val = fl.read(f"{store.url}/pets", split="val", storage_options=store.options)
    assert (list(val), val.classes) == ([{"image": b"val/dog/0.jpg", "label": 1}], {"label": ["cat", "dog"]})
    assert len(list(cache.rglob("*.jpg"))) == 3
    assert len(fl.read(f"{store.url}/pets", split="train", storage_options=store.options)) == 8


@pytest.mark.parametrize("source", ["set/images", "set/images/*.jpg", "set.zip/images"])
def test_side_files_are_fetched_from_outside_the_source(store, source):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in "images/a.jpg", "images/a.txt", "masks/a.png":
            store.put(f"set/{name}", name.encode())
            archive.writestr(name, name)
    store.put("set.zip", packed.getvalue())
    format = fl.Files(beside={"text": ".txt", "mask": "../masks/{stem}.png", "none": "../absent/{stem}.png"})
    with pytest.warns(UserWarning, match="absent"):
        (row,) = fl.stream(f"{store.url}/{source}", format, storage_options=store.options)
    assert Path(row.pop("path")).read_bytes() == b"images/a.jpg"
    assert row == {"text": "images/a.txt", "mask": b"masks/a.png", "none": None}


@either
def test_metadata_and_coco(store, how):
    store.put("set/train/a.jpg", b"a")
    store.put("set/train/metadata.jsonl", b'{"file_name": "a.jpg", "text": "x"}')
    store.put("a.json", json.dumps({"images": [{"id": 1, "file_name": "a.jpg", "height": 1, "width": 1}]}).encode())
    assert list(how(f"{store.url}/set", storage_options=store.options)) == [{"image": b"a", "text": "x"}]
    (row,) = how(f"{store.url}/a.json", fl.COCO(f"{store.url}/set/train"), storage_options=store.options)
    assert row["image"] == b"a"


@either
def test_arrays_and_a_reader_and_a_stream_of_them_writes_nothing(store, how, cache):
    values = np.arange(60_000).reshape(-1, 3)
    for name, save in ("a.npy", np.save), ("b.npz", np.savez), ("c.npz", np.savez_compressed):
        save(file := io.BytesIO(), values)
        store.put(name, file.getvalue())
        (batch,) = fl.DataLoader(how(f"{store.url}/{name}", storage_options=store.options), len(values))
        assert np.array_equal(*batch.values(), values)
    format = fl.Reader(lambda file: {"name": [file.name], "sum": [int(np.load(file)["arr_0"].sum())]})
    rows = how(f"{store.url}/c.npz", format, storage_options=store.options)
    assert list(rows) == [{"name": f"{store.url}/c.npz", "sum": values.sum()}]
    assert cache.exists() == (how is fl.read)
