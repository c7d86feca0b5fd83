"""The same rows, splits and labels as `datasets` and pyarrow give, for the layouts that they write and read."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FEATURES = datasets.Features(
    {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["neg", "pos"]),
        "tags": datasets.List(datasets.ClassLabel(names=["O", "B", "I"])),
        "image": datasets.Image(),
        "meta": datasets.Json(),
        "calls": datasets.List(datasets.Json()),
        "frames": datasets.Array2D((None, 3), "float32"),
        "cube": datasets.Array3D((2, 1, 2), "int16"),
        "box": {"kind": datasets.ClassLabel(names=["u", "v"]), "corners": datasets.Array2D((1, 2), "int8")},
    }
)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[fl.read, fl.stream])
def source(request):
    return request.param


def row(n):
    Image.new("L", (2, 2), n).save(picture := io.BytesIO(), "png")
    return {
        "text": f"row {n}",
        "label": n % 3 - 1,
        "tags": [2, 0, 1][: n % 4],
        "image": {"bytes": picture.getvalue(), "path": f"{n}.png"},
        "meta": {"n": n} if n % 2 else [n, "x"],
        "calls": [{"name": "f", "arguments": {"n": n}}] * (n % 2),
        "frames": np.full((1 + n % 2, 3), n, "float32"),
        "cube": np.full((2, 1, 2), n, "int16"),
        "box": {"kind": n % 2, "corners": [[n, 1]]},
    }


def made(numbers):
    return datasets.Dataset.from_list([row(n) for n in numbers], FEATURES)


def theirs(dataset):
    return list(dataset.cast_column("image", datasets.Image(decode=False)))


def ours(rows):
    return [
        {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()} for row in rows
    ]


def loaded(*arguments, **options):
    return datasets.load_dataset(*arguments, cache_dir="cache", **options)


def test_save_to_disk(source):
    splits = {"train": made(range(9)), "dev": made([9, 10]), "train_hard": made([11, 12])}
    datasets.DatasetDict(splits).save_to_disk("saved", num_shards={"train": 3})
    saved = datasets.load_from_disk("saved")
    saved.map(lambda row: {"text": "changed"})
    assert list(Path("saved/train").glob("cache-*"))
    for name, dataset in saved.items():
        for rows in source("saved", split=name), source(f"saved/{name}"), source(f"saved/{name}/*.arrow"):
            assert ours(rows) == theirs(dataset)
            assert rows.classes == {"label": ["neg", "pos"], "tags": dataset.features["tags"].feature.names}


def test_parquet_as_on_the_hub(source):
    for n, name in enumerate(
        ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001", "extra-00000-of-00001"]
    ):
        made(range(3 * n, 3 * n + 3)).to_parquet(f"repo/data/{name}.parquet")
    Path("repo/README.md").write_text("# A dataset\n")
    splits = loaded("repo")
    assert set(splits) == {"train", "test", "extra"}
    for name, dataset in splits.items():
        assert ours(source("repo", split=name)) == theirs(dataset)
        assert source("repo", split=name).classes["label"] == dataset.features["label"].names


@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "valid.csv", "testing.csv", "other.csv"],
        ["my_train_0.csv", "my_train_1.csv", "my.dev.csv", "eval2.csv", "contest.csv"],
        ["data/train/a.csv", "data/train/test.csv", "data/val2017/a.csv", "data/test/a.csv"],
        ["a.csv", "b/c.csv"],
    ],
)
def test_splits_by_name(names, source):
    for n, name in enumerate(names):
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_text(f"n,word\n{n},w\n")
    for split, dataset in loaded("root").items():
        assert ours(source("root", split=split)) == list(dataset)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_datasets_reads_back_what_write_wrote(suffix, source):
    made(range(6)).to_parquet("a.parquet")
    paths = fl.write(source("a.parquet"), f"b.{suffix}")
    back = loaded(suffix, data_files=paths, split="train")
    assert back.features == {**FEATURES, "text": datasets.Value("large_string")}
    assert theirs(back) == theirs(made(range(6)))


def test_datasets_sees_encoded_labels_as_classes():
    rows = fl.as_dataset({"y": ["b", "a"], "tags": [["x"], ["y", "x"]]}).encode_labels("y").encode_labels("tags")
    back = loaded("parquet", data_files=fl.write(rows, "a.parquet"), split="train")
    assert (back.features["y"].int2str(list(back["y"])), back.features["tags"].feature.names) == (
        ["b", "a"],
        ["x", "y"],
    )


def test_importing_datasets_changes_nothing():
    made(range(4)).to_parquet("a.parquet")
    made(range(4)).save_to_disk("saved")
    code = "[(repr(rows), rows.classes, ours(rows)) for rows in map(fl.read, ['a.parquet', 'saved'])]"
    program = f"import pickle, sys, feedline as fl; ours = list; found = {code}; assert 'datasets' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", f"{program}; pickle.dump(found, sys.stdout.buffer)"])
    assert [(shown, classes, ours(rows)) for shown, classes, rows in pickle.loads(output)] == eval(code)
    (batch,) = fl.DataLoader(fl.read("a.parquet").keep("frames"), 4, pad=0)
    assert (batch["frames"].shape, batch["frames"].dtype) == ((4, 2, 3), np.float32)


@pytest.mark.parametrize("root", ["table", "table/year=2023"])
def test_pyarrows_partitioned_datasets(root, source):
    cities = ["Oslo", "São Paulo", "a/b=c", None, "50%"]
    table = pa.table({"n": range(30), "year": [2023, -1, 2024] * 10, "city": cities * 6})
    pq.write_to_dataset(table, "table", partition_cols=["year", "city"])
    expected = pyarrow.dataset.dataset(root, partitioning="hive").to_table().sort_by("n")
    found = sorted(source(root, fl.Parquet(partitions=True)), key=lambda row: row["n"])
    assert (found, list(found[0])) == (expected.to_pylist(), expected.column_names)
