"""Datasets of every format and built-in transform, and the names and digests under which releases have stored them.

`python -m tests.stored_names`, with a release on the path, prints what samples/names-v1.json holds.
"""

import dataclasses
import datetime
import json
import shutil
import tempfile
from collections import deque, namedtuple
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import feedline as fl
from feedline import image, text
from feedline.torch import DistTensorData, Instance
from tests.stored_sources import FEATURES, FILES, FOLDER, ROWS, TABLE, inside, large_table, read_as_large

Point = namedtuple("Point", "x y")
Point.__module__ = "points"


@dataclasses.dataclass
class Word:
    n: int
    word: str


def table():
    return fl.as_dataset(TABLE)


def documents():
    return fl.as_dataset(ROWS).keep("ids")


def words():
    return text.TabularDataset("files/rows.csv", {"word": text.Field("word", numericalizer=text.Vocab())})


def photos(*steps, **options):
    pixels = np.arange(2 * 8 * 8 * 3, dtype=np.uint8).reshape(2, 8, 8, 3)
    return fl.as_dataset({"image": pixels}).map(image.Pipeline("image", *steps, **options))


def read(name, format):
    return lambda: fl.read(f"files/{name}", format)


CSV_OPTIONS = {"header": True, "delimiter": ",", "quote": "'", "decimal": ".", "encoding": "latin-1", "skip_rows": 0}

DATASETS = {
    **{name: lambda name=name: fl.read(*FILES[name]) for name in FILES},
    **{f"large {name}": lambda name=name: read_as_large(name) for name in ("csv", "parquet")},
    "csv, detected": read("rows.csv", None),
    "csv, options": read("rows.csv", fl.CSV(columns=["word"], **CSV_OPTIONS)),
    "csv, a class": read("rows.csv", fl.CSV(Word)),
    "csv, skip_rows": read("rows.csv", fl.CSV(header=False, skip_rows=1)),
    "jsonl, detected": read("rows.jsonl", None),
    "jsonl, options": read("rows.jsonl", fl.JSONL({"ids": list[int], "word": object}, encoding="cp1252")),
    "lines, options": read("trees.txt", fl.Lines("latin-1")),
    "parquet, options": read("rows.parquet", fl.Parquet(["word", "n"])),
    "arrow, options": read("rows.arrow", fl.Arrow(["n"])),
    "tfrecord, detected": read("rows.tfrecord", None),
    "tfrecord, a default": read("rows.tfrecord", fl.TFRecord(FEATURES | {"x": fl.FixedLenFeature(2, "float32", 0.5)})),
    "tokens, options": read("tokens.npy", fl.Tokens("uint16")),
    "images, options": read("classes", fl.ImageFolder(["pos", "neg"])),
    "texts, options": read("classes", fl.TextFolder(["pos"], encoding="latin-1")),
    "two files": lambda: fl.read(["files/rows.csv", "files/rows.csv.gz"]),
    "table": table,
    "large table": large_table,
    "range": lambda: fl.as_dataset(range(3, 30, 4)),
    "array": lambda: fl.as_dataset(np.arange(6.0)),
    "tuples": lambda: fl.as_dataset((np.arange(5), np.ones((5, 2)))),
    "named tuples": lambda: fl.as_dataset([Point(1, 2.0), Point(3, 4.0)]),
    "dates": lambda: fl.as_dataset({"day": [datetime.date(2024, 1, 2), None]}),
    "a user's object": lambda: fl.as_dataset(deque(range(5))),
    "a user's rows": lambda: fl.as_dataset([1, "2", 3.0]).map(int),
    # Rows count by their pickles, so these pin the modules and attributes of the public classes that rows may hold.
    "rows with a Ragged": lambda: fl.as_dataset(deque([fl.Ragged([1, 2], [0, 1, 2])])).map(len),
    "rows with an Instance": lambda: fl.as_dataset(deque([Instance(x=DistTensorData(torch.ones(2)))])).map(bool),
    "rows with tokens": lambda: fl.as_dataset(deque([[text.PAD(), words()[0]]])).map(len),
    "map": lambda: table().map(dict),
    "map_batches": lambda: documents().map_batches(dict),
    "keep": lambda: table().keep("y", "b"),
    "rename": lambda: table().rename({"b": "c"}),
    "cast": lambda: table().cast({"a": "float32", "b": str}),
    "fill_missing": lambda: table().fill_missing({"a": -1, "y": ["u"]}),
    "with_index": lambda: table().with_index("row"),
    "stack": lambda: table().stack("x", ["b", "a"], "float64"),
    "encode_labels": lambda: table().encode_labels("y"),
    "encode_labels, listed": lambda: fl.as_dataset(ROWS).encode_labels("word", ["b", "a", "c"]),
    "pack, whole": lambda: documents().pack("ids", 4, split=False),
    "pack, split": lambda: documents().pack(["ids"], 4, split=True, overlap=1),
    "slice": lambda: table()[1::2],
    "select": lambda: table().select([4, 0, 0]),
    "filter": lambda: table().filter(lambda row: row["b"] > 1),
    "split": lambda: table().split([3, 2], seed=1)[1],
    "concat": lambda: fl.concat([documents(), documents()[2:]]),
    "concat of a concat": lambda: fl.concat([fl.concat([documents(), documents()[2:]]), documents()[:3]]),
    "mix": lambda: fl.mix([documents(), documents()[2:]], [0.7, 0.3]),
    "cache": lambda: table().cast({"b": "float32"}).cache(),
    "saved cache": lambda: table().cache("saved").keep("a"),
    "a long chain": lambda: table()[1:][1:].map(dict).map(dict).rename({"a": "c"}).rename({"c": "d"})[:2],
    "Normalize": lambda: photos(image.Normalize((1, 2, 3), 4), layout="CHW"),
    "CenterCrop, CropOrPad": lambda: photos(image.CenterCrop(4), image.CropOrPad(5, 3)),
    "Resize": lambda: photos(image.Resize(4), image.Resize((3, 2), "nearest", antialias=False)),
    "Resize, max_size": lambda: photos(image.Resize(4, "bicubic", 6)),
    "Decode": lambda: fl.read(*FILES["image-folder"]).map(image.Pipeline("image", image.Decode("L"))),
    "DecodeRaw": lambda: fl.as_dataset({"raw": [b"abcd"], "h": [2]}).map(
        image.Pipeline("raw", image.DecodeRaw(("h", 2)))
    ),
    "text": words,
}

# These cannot be cached, so only their states are pinned.
UNCACHED = {
    **{f"stream of {name}": lambda name=name: fl.stream(*FILES[name]) for name in FILES},
    "random_map": lambda: table().random_map(max),
    "random steps": lambda: photos(image.RandomCrop(4), image.RandomFlip(), image.RandomResizedCrop(3)),
    "mix to a length": lambda: fl.mix([documents(), documents()[2:]], [2, 1], length=5, seed=3),
    "generators": lambda: fl.Stream.from_generator(range, [3, 4]).filter(bool).limit(5).repeat(2).map(abs),
    "joined streams": lambda: fl.mix(
        [fl.concat([fl.stream(*FILES["jsonl"]).keep("ids"), documents()]), documents()], [1, 2], length=7
    ).pack("ids", 4, split=True),
}

LOADERS = {
    "buckets": lambda: fl.DataLoader(documents(), 2, True, seed=4, bucket_by="ids", pad=fl.Pad(multiple_of=2)),
    "budget": lambda: fl.DataLoader(fl.stream(*FILES["jsonl"]), bucket_by="ids", max_tokens=8, steps=3),
    "weights": lambda: fl.DataLoader(documents(), 2, weights=range(9)),
    **{name: lambda make=make: fl.DataLoader(make(), 2) for name, make in (DATASETS | UNCACHED).items()},
}


@contextmanager
def among_the_files(folder):
    """In a copy of the sample's files, with the paths and times that they had when the names were pinned."""
    shutil.copytree(FOLDER / "files", folder / "files")
    with inside(folder), mock.patch.object(Path, "absolute", lambda path: path):
        yield


def cache_name(name):
    with tempfile.TemporaryDirectory() as folder:
        DATASETS[name]().cache(folder, key="pinned")
        (entry,) = (path for path in Path(folder).iterdir() if path.is_dir())
        return entry.name


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, among_the_files(Path(scratch)):
        caches = {name: cache_name(name) for name in DATASETS}
        states = {name: make().state_dict()["settings"] for name, make in LOADERS.items()}
    print(json.dumps({"caches": caches, "states": states}, indent=1))
