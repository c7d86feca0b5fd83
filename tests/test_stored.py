"""What users have stored must open, and give the same rows, in every later release.

The files in samples/ are never written again. If a test here fails, the code needs mending, or a migration.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets import cache
from tests.new_samples import checksum
from tests.stored_sources import packed_and_skipping

SAMPLES = Path(__file__).parent / "samples"


def sentences(size):
    return fl.as_dataset({"row": np.arange(size), "ids": [[1] * (row * 7 % 23 + 1) for row in range(size)]})


def files(folder):
    for number in range(20):
        rows = range(100 * number, 100 * number + 3 + number * 5 % 11)
        (folder / f"{number:02}.csv").write_bytes(b"row,length\n" + b"".join(b"%d,%d\n" % (n, n % 9) for n in rows))
    return folder


def numbers(size):
    return fl.as_dataset(range(size)).map_batches(lambda rows: {"row": rows})


LOADERS = {
    "10 rows": lambda _: fl.DataLoader(numbers(10), 4, True),
    "10 rows, seed 1": lambda _: fl.DataLoader(numbers(10), 4, True, seed=1),
    "4096 rows": lambda _: fl.DataLoader(numbers(4096), 4, True, seed=2),
    "4097 rows": lambda _: fl.DataLoader(numbers(4097), 4, True, seed=3),
    "a billion rows": lambda _: fl.DataLoader(numbers(10**9), 4, True, seed=2**70, shard=(5, 8)),
    "tail": lambda _: fl.DataLoader(numbers(31), 4, True, shard=(1, 3)),
    "buckets": lambda _: fl.DataLoader(sentences(1203), 4, True, bucket_by="ids"),
    "buckets by steps": lambda _: fl.DataLoader(sentences(11), 4, True, bucket_by="ids", steps=5),
    "budget": lambda _: fl.DataLoader(sentences(300), shuffle=True, bucket_by="ids", max_tokens=64),
    "weights": lambda _: fl.DataLoader(numbers(20), 4, weights=range(20)),
    "split": lambda _: fl.DataLoader(sentences(50).split([3, 2], seed=4)[1], 4),
    "stratified": lambda _: fl.DataLoader(
        fl.as_dataset({"y": list("aab" * 15)}).with_index("row").split([3, 2], stratify="y")[1], 4
    ),
    "read files": lambda folder: fl.DataLoader(fl.read(files(folder)), 4, True),
    "stream files": lambda folder: fl.DataLoader(fl.stream(files(folder)), 4, True, shuffle_buffer=3),
    "stream budget": lambda folder: fl.DataLoader(
        fl.stream(files(folder)).filter(lambda row: row["row"] % 5).repeat(2).limit(150),
        shuffle=True,
        shuffle_buffer=3,
        bucket_by="length",
        max_tokens=20,
    ),
    "generators": lambda _: fl.DataLoader(
        fl.Stream.from_generator(lambda seed: numbers(40)[seed::2], range(2)), 4, True, shuffle_buffer=4
    ),
}


def first_batches(loader, count=6):
    return [batch["row"].tolist() for _, batch in zip(range(count), loader, strict=False)]


@pytest.mark.parametrize("name", LOADERS)
def test_a_seed_gives_the_order_that_it_always_gave(name, tmp_path):
    loader = LOADERS[name](tmp_path)
    for epoch, expected in json.loads((SAMPLES / "orders-v1.json").read_text())[name].items():
        loader.set_epoch(int(epoch))
        assert first_batches(loader) == expected


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_resumes(name, tmp_path):
    loader = LOADERS[name](tmp_path)
    loader.load_state_dict(json.loads((SAMPLES / "states-v1.json").read_text())[name])
    assert first_batches(loader, 4) == json.loads((SAMPLES / "orders-v1.json").read_text())[name]["3"][2:]


def record(row):
    return {"ids": np.arange(row, dtype=np.int16), "x": row / 2, "text": "é" * row, "meta": {"tags": [row, "a"]}}


def test_a_cache_folder_of_version_1_is_found_and_opens(tmp_path):
    shutil.copytree(SAMPLES / "cache-v1", tmp_path / "cache")
    rows = fl.as_dataset(range(4)).map(lambda _: pytest.fail("computed again")).cache(tmp_path / "cache", key="sample")
    np.testing.assert_equal(list(rows), [record(row) for row in range(4)])
    assert rows.column("ids").values.dtype == np.int16
    assert rows.origin(2) == [(0, str(tmp_path / "cache/3d532fd51f458f3bd79711d1"), 2)]


def test_a_cache_folder_of_version_2_is_found_with_its_origins_and_skipped_records(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / "cache-v2", tmp_path / "cache")
    monkeypatch.setattr(cache, "write_blocks", lambda *_: pytest.fail("computed again"))
    with pytest.warns(UserWarning, match="skipped 1 bad record"):
        rows = packed_and_skipping().cache(tmp_path / "cache", key="sample", on_error="skip")
    assert rows.column("ids").tolist() == [[1, 2, 3], [7, 8, 9]]
    assert [rows.origin(0), rows.origin(1)] == [[(0, None, 0), (0, None, 1)], [(1, None, 1), (1, None, 2)]]
    assert list(map(str, rows.skipped)) == [
        'row 1, column "ids": the value 500 does not fit int8. Choose a wider type.'
    ]


def pickled_sources():
    rows = fl.as_dataset({"a": [1, None, 3], "b": [0.5, 1.5, 2.5], "y": ["u", "v", "u"], "ids": [[1], [], [2, 3]]})
    rows = rows.fill_missing({"a": 0}).cast({"b": "float32"}).encode_labels("y").stack("x", ["a", "b"])
    rows = fl.concat([rows.cache(), rows[1:]]).rename({"y": "label"}).with_index("row").map(dict).select([4, 0, 1])
    stream = fl.concat([fl.Stream.from_generator(range, seeds=[3, 2]), fl.as_dataset(range(7, 9))])
    return rows, stream.filter(bool).map(abs).repeat(2).limit(8)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_pickle_of_any_version_opens(version):
    rows, stream = pickle.loads((SAMPLES / f"sources-v{version}.pickle").read_bytes())
    np.testing.assert_equal([list(rows), list(stream)], [list(source) for source in pickled_sources()])
    assert rows.classes == {"label": ["u", "v"]}


def test_no_sample_has_been_written_again():
    """samples.sha256 gains a line for each new sample. No line of it ever changes."""
    found = {sample.name: checksum(sample) for sample in SAMPLES.iterdir()}
    assert found == dict(line.split()[::-1] for line in SAMPLES.with_suffix(".sha256").read_text().splitlines())
