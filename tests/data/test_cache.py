import datetime
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.data.datasets import stored
from tests.batches import plain


def saved(folder):
    return [path for path in folder.iterdir() if path.suffix != ".lock"]


def counted(calls, make=lambda n: {"x": n}, size=5):
    return fl.as_dataset(range(size)).map(lambda n: calls.append(n) or make(n))


def test_rows_are_computed_once():
    calls = []
    rows = counted(calls).cache()
    assert list(rows) == list(rows) == [{"x": n} for n in range(5)]
    assert calls == list(range(5))


def test_a_folder_is_found_again_by_its_key(tmp_path):
    calls = []
    for key in ("v1", "v1", "v2"):
        assert counted(calls).cache(tmp_path, key=key).column("x").tolist() == list(range(5))
    assert len(calls) == 10
    with pytest.raises(ValueError, match='key="v1"'):
        counted(calls).cache(tmp_path)


def test_other_values_or_settings_never_get_an_old_cache(tmp_path):
    values = np.arange(10_000)
    changed = np.where(values == 5001, -1, values)
    assert fl.as_dataset({"x": values}).cache(tmp_path)[5001] == {"x": 5001}
    assert fl.as_dataset({"x": changed}).cache(tmp_path)[5001] == {"x": -1}
    for filler in (1, 2):
        assert fl.as_dataset({"x": [0, None]}).fill_missing({"x": filler}).cache(tmp_path)[1] == {"x": filler}


def test_a_file_that_changed_in_place_never_gets_an_old_cache(tmp_path):
    path = tmp_path / "rows.csv"
    for digit in "12":
        path.write_text("x\n" + "7\n" * 333_333 + f"{digit}\n" + "7\n" * 900_000)
        assert fl.read(path).cache(tmp_path / "cache")[333_333] == {"x": int(digit)}


def test_parts_whose_forms_differ_read_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "PART_BYTES", 1)

    def make(n):
        late = n >= 1024
        return {
            "x": n + 0.5 if late else n,
            "ids": [n] * (n % 3 if late else 2),
            "text": "a" if late else None,
            "count": n if late else None,
            "meta": {"k": [n, "v"]},
            "day": datetime.date(2020, 1, 1 + n % 9),
        }

    rows = fl.as_dataset(range(1100)).map(make)
    memory, folder = (
        rows.cache(*where, key=key).fill_missing({"count": 0}) for where, key in (((), None), ([tmp_path], "v"))
    )
    assert len(list(saved(tmp_path)[0].glob("*.arrow"))) == 2
    assert plain(list(fl.DataLoader(folder, 3, True))) == plain(list(fl.DataLoader(memory, 3, True)))
    assert plain(folder[1025]) == plain({**make(1025), "ids": np.array([1025] * 2)})


class Pair(NamedTuple):
    x: int
    y: str


@pytest.mark.parametrize("make", [lambda n: n, lambda n: ({"a": n}, "b"), lambda n: Pair(n, "b")])
def test_rows_keep_their_structure_in_a_folder(make, tmp_path):
    for _ in range(2):
        row = counted([], make).cache(tmp_path, key="v")[3]
        assert (row, type(row)) == (make(3), type(make(3)))


def test_no_rows_can_be_cached(tmp_path):
    rows = fl.as_dataset({"x": [1], "ids": [[1]]})[:0]
    assert rows.cache().columns == rows.cache(tmp_path).columns == ["x", "ids"]


@pytest.mark.parametrize(
    ("make", "error"), [(lambda n: {"x": 1 // (n - 1500)}, ZeroDivisionError), (lambda n: {"x": {n}}, fl.DataError)]
)
def test_a_failure_leaves_no_half_built_cache(make, error, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "PART_BYTES", 1)
    with pytest.raises(error):
        counted([], make, 2000).cache(tmp_path, key="v")
    assert not saved(tmp_path)


@pytest.mark.parametrize("name", ["part-00000.arrow", "manifest.json"])
def test_a_cut_cache_is_built_again(name, tmp_path):
    counted([]).cache(tmp_path, key="v")
    file = saved(tmp_path)[0] / name
    file.write_bytes(file.read_bytes()[:-9])
    assert counted([]).cache(tmp_path, key="v")[4] == {"x": 4}


def test_a_cache_from_a_newer_release_is_refused_and_kept(tmp_path):
    counted([]).cache(tmp_path, key="v")
    manifest = saved(tmp_path)[0] / "manifest.json"
    manifest.write_text(json.dumps({"version": 99}))
    with pytest.raises(fl.DataError, match="newer release"):
        counted([]).cache(tmp_path, key="v")
    assert "99" in manifest.read_text()


def test_racing_jobs_build_a_cache_once(tmp_path):
    calls, start = [], threading.Barrier(4)

    def job(_):
        start.wait()
        return len(counted(calls, size=3000).cache(tmp_path, key="v"))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(4))) == [3000] * 4
    assert len(calls) == 3000


@pytest.mark.parametrize("checked", [stored.CHECKED_BYTES, 0])
def test_no_flipped_byte_in_a_cache_changes_a_row(checked, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "CHECKED_BYTES", checked)
    rows = counted([], lambda n: (n, [n] * n, "a" * n), 40)
    expected = plain(list(rows.cache(tmp_path, key="v")))
    rng = np.random.default_rng(0)
    for name in ["part-00000.arrow", "manifest.json"] * 20:
        file = saved(tmp_path)[0] / name
        data = bytearray(file.read_bytes())
        data[rng.integers(30, len(data))] ^= 1 << rng.integers(8)
        modified = file.stat().st_mtime_ns
        file.write_bytes(data)
        os.utime(file, ns=(0, modified + (0 if checked else 10**10)))
        assert plain(list(rows.cache(tmp_path, key="v"))) == expected


def test_sources_of_one_size_never_share_a_cache(tmp_path):
    @dataclass
    class Example:
        x: int

    class Own:
        def __init__(self, start):
            self.start = start

        def __len__(self):
            return 9

        def __getitem__(self, index):
            return Example(torch.tensor(self.start + index))

    for start in (0, 50, 0):
        for rows in (Own(start), [Example(start + index) for index in range(9)]):
            assert fl.as_dataset(rows).map(lambda row: int(row.x)).cache(tmp_path, key="v1")[3] == start + 3
    assert len(saved(tmp_path)) == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda n: ["word"] * n,
        lambda n: [np.ones(2, np.float32)] * n,
        lambda n: [[1, 2], [3] * n],
        lambda n: "\udc80" * n,
    ],
)
def test_a_cache_is_the_same_whatever_the_workers(make, tmp_path):
    rows = fl.as_dataset(range(4)).map(lambda n: {"x": make(n)})
    expected = plain(rows.take(range(4)))
    assert plain(rows.cache(num_workers=2).take(range(4))) == expected
    assert plain(rows.cache(tmp_path, key="v", num_workers=2).take(range(4))) == expected
