"""`write` on workers: with one writer, and with a writer for each shard."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.formats.writing import blocks
from tests.advice.advised import advised
from tests.leftovers import held

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WORKERS = [{"num_workers": 0}, {"num_workers": 3, "executor": "threads"}, {"num_workers": 2, "executor": "processes"}]
BY_FILES = {"shards": 4, "shard_by": "files"}


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """Four files of one size, so that each of four shards is made of one."""
    monkeypatch.chdir(tmp_path)
    fl.write({"n": range(1000, 1200)}, "in/a.jsonl", shards=4)


def numbers(paths):
    return sorted(fl.read(paths).column("n").tolist())


def contents(paths):
    return [Path(path).read_bytes() for path in paths]


def in_out():
    return sorted(path.name for path in Path("out").iterdir())


def documents(row):
    return {"n": row["n"], "ids": np.full(1 + row["n"] % 3, row["n"])}


@pytest.mark.parametrize("opened", [fl.read, fl.stream])
def test_workers_change_no_file(opened):
    rows = opened("in").map(documents).random_map(lambda row, rng: {**row, "noise": rng.random()})
    expected = contents(fl.write(rows, "out/a.parquet", shards=3))
    for workers in WORKERS:
        assert contents(fl.write(rows, "out/a.parquet", shards=3, **workers)) == expected


def test_nor_does_their_number_over_many_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)
    rows = (
        fl.stream("in").filter(lambda row: row["n"] % 5).map_batches(lambda batch: {"n": batch["n"] * len(batch["n"])})
    )
    first, second = (contents(fl.write(rows, "out/a.jsonl", shards=3, **workers)) for workers in WORKERS[1:])
    assert first == second


@pytest.mark.parametrize("opened", [fl.read, fl.stream])
@pytest.mark.parametrize("options", [{}, BY_FILES])
def test_a_function_runs_in_other_processes_and_its_error_names_the_record(opened, options):
    paths = fl.write(opened("in").map(lambda row: {"pid": os.getpid()}), "a.jsonl", num_workers=2, **options)
    assert os.getpid() not in fl.read(paths).column("pid")
    before = held()
    with pytest.raises(ZeroDivisionError) as caught:
        fl.write(opened("in").map(lambda row: {"n": 1 // (row["n"] - 1061)}), "out/a.jsonl", num_workers=2, **options)
    assert "a-00001-of-00004.jsonl, line 12" in caught.value.__notes__[0]
    assert in_out() == []
    assert held()[0] <= before[0]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.tfrecord", "a.arrow"])
def test_own_shards_hold_each_row_once_on_any_workers(name):
    rows = fl.stream("in").filter(lambda row: row["n"] % 7).flat_map(lambda row: [documents(row)] * 2)
    written = [contents(fl.write(rows, f"out/{name}", shards=3, shard_by="files", **workers)) for workers in WORKERS]
    assert written[0] == written[1] == written[2]
    assert numbers("out") == sorted([n for n in range(1000, 1200) if n % 7] * 2)
    assert len(in_out()) == 3


def test_own_shards_hold_each_packed_token_once():
    rows = fl.stream("in").map(documents).keep("ids").pack("ids", 16, split=True).keep("ids")
    found = fl.read(fl.write(rows, "out/a.bin", **BY_FILES)).column("input_ids")
    assert Counter(found.values.tolist()) == {n: 1 + n % 3 for n in range(1000, 1200)}
    assert (found.lengths < 16).sum() <= 4


def test_a_worker_transforms_only_its_own_rows():
    calls = []
    paths = fl.write(fl.stream("in").map(lambda row: calls.append(row["n"]) or row), "out/a.jsonl", **BY_FILES)
    assert sorted(calls) == list(range(1000, 1200))
    assert contents(paths) == contents(sorted(Path("in").iterdir()))


def test_a_dataset_is_cut_into_the_same_shards_either_way():
    rows = fl.read("in").with_index("row").random_map(lambda row, rng: {**row, "noise": rng.random()})
    dealt = contents(fl.write(rows, "a.jsonl", shards=3))
    assert contents(fl.write(rows, "b.jsonl", shards=3, shard_by="files", num_workers=2)) == dealt


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.zst", "a.tfrecord", "a.arrow", "a.bin"])
def test_a_shard_with_no_rows_is_a_sound_file(name):
    rows = fl.stream("in").filter(lambda row: 1050 <= row["n"] < 1100).map(lambda row: {"input_ids": [row["n"]] * 2})
    with pytest.warns(UserWarning, match="3 of 4 shards have no rows"):
        paths = fl.write(rows, f"out/{name}", **BY_FILES)
    assert [row["input_ids"][1] for row in fl.read(paths)] == list(range(1050, 1100))
    with pytest.raises(fl.DataError, match="the source has no rows"):
        fl.write(rows.filter(lambda row: False), f"none/{name}", **BY_FILES, key="1")
    assert not list(Path("none").iterdir())


def test_shards_that_disagree_are_told_of():
    rows = fl.stream("in")
    with pytest.warns(UserWarning, match='"n" is int64 in a-00000-of-00004.parquet, but float64 in a-00003'):
        fl.write(rows.map(lambda row: {"n": row["n"] / 1 if row["n"] >= 1150 else row["n"]}), "a.parquet", **BY_FILES)
    with pytest.raises(fl.DataError, match="the first rows have the columns"):
        fl.write(rows.map(lambda row: {"m": 1} if row["n"] >= 1150 else row), "out/a.jsonl", **BY_FILES)
    assert in_out() == []


def test_a_warning_in_another_process_is_given_here_once():
    rows = fl.stream("in").map(lambda row: {"ids": [1] * 3}).pack("ids", 2, split=False, too_long="truncate")
    with pytest.warns(UserWarning, match="truncated 50 of 50 documents") as caught:
        fl.write(rows, "a.jsonl", **BY_FILES, num_workers=2)
    assert len([found for found in caught if found.category is UserWarning]) == 1


def test_an_error_stops_the_other_threads(new_threads):
    started, calls = threading.Event(), []

    def slow(row):
        if row["n"] == 1000:
            assert started.wait(30)
            raise KeyError
        started.set()
        calls.append(row["n"])
        time.sleep(0.05)
        return row

    with pytest.raises(KeyError):
        fl.write(fl.stream("in").map(slow), "out/a.jsonl", **BY_FILES, num_workers=2, executor="threads")
    assert len(calls) < 100
    assert (new_threads(), in_out()) == ([], [])


# Restarts


class Flaky:
    """Fails in the third shard the first time, and notes which shards' rows it gets after that."""

    def __init__(self):
        self.failed, self.seen = False, set()

    def __call__(self, row):
        if row["n"] == 1120 and not self.failed:
            self.failed, self.seen = True, set()
            raise ConnectionError
        self.seen.add((row["n"] - 1000) // 50)
        return row


def interrupted(key="1"):
    function = Flaky()
    with pytest.raises(ConnectionError) as caught:
        fl.write(fl.stream("in").map(function), "out/a.jsonl", **BY_FILES, key=key, num_workers=0)
    assert all(name.startswith(".") for name in in_out())
    assert any("finished shards are kept in" in note for note in caught.value.__notes__) == (key is not None)
    return function


def restarted(rows, key="1", shards=4):
    paths = fl.write(rows, "out/a.jsonl", shards=shards, shard_by="files", key=key, num_workers=0)
    assert numbers(paths) == list(range(1000, 1200))
    assert len(in_out()) == shards


def test_a_restart_keeps_the_finished_shards():
    function = interrupted()
    restarted(fl.stream("in").map(function))
    assert function.seen == {2, 3}


@pytest.mark.parametrize("change", ["key", "no key", "shards", "transform", "file"])
def test_but_not_for_other_rows(change):
    key = None if change == "no key" else "1"
    function = interrupted(key)
    if change == "file":
        os.utime("in/a-00003-of-00004.jsonl", ns=(1, 1))
    rows = fl.stream("in").map(function)
    rows = rows.cast({"n": "int32"}) if change == "transform" else rows
    restarted(rows, "2" if change == "key" else key, 2 if change == "shards" else 4)
    assert function.seen == {0, 1, 2, 3}


def test_built_in_work_needs_no_key_and_its_settings_count():
    def kept(dtype):
        with pytest.raises(fl.DataError, match="does not fit"):
            fl.write(rows.cast({"n": dtype}), "out/a.jsonl", shards=2, shard_by="files", num_workers=0)
        (file,) = Path("out").glob(".*/*.jsonl")
        return file, file.stat().st_mtime_ns

    rows = fl.stream(fl.write({"n": [100, 101, 300, 301]}, "small.jsonl", shards=2))
    assert kept("int8") == kept("int8") != kept("uint8")


@pytest.mark.parametrize("damaged", ["a-00000-of-00004.jsonl", "a-00000-of-00004.jsonl.receipt"])
def test_a_kept_shard_that_was_cut_is_made_again(damaged):
    function = interrupted()
    (path,) = Path("out").glob(f".*/{damaged}")
    path.write_bytes(path.read_bytes()[:20])
    restarted(fl.stream("in").map(function))
    assert function.seen == {0, 2, 3}


def test_the_folder_s_name_and_a_receipt_of_version_1_stay_as_they_are():
    """So that a job which was killed goes on under a later release."""
    rows = fl.as_dataset({"n": [1, 2, 3, 4]})
    folder = Path("out/.a.jsonl.a0701f42b656fac9db86852e.shards")
    folder.mkdir(parents=True)
    (folder / "a-00000-of-00002.jsonl").write_bytes(b'{"n": 7}\n{"n": 8}\n')
    receipt = {"version": 1, "rows": 2, "files": {"a-00000-of-00002.jsonl": 18}, "columns": ["n"], "types": {}}
    (folder / "a-00000-of-00002.jsonl.receipt").write_text(json.dumps({**receipt, "version": 2}))
    with pytest.raises(fl.DataError, match="from a newer release"):
        fl.write(rows, "out/a.jsonl", shards=2, shard_by="files")
    (folder / "a-00000-of-00002.jsonl.receipt").write_text(json.dumps(receipt))
    assert numbers(fl.write(rows, "out/a.jsonl", shards=2, shard_by="files")) == [3, 4, 7, 8]


JOB = """
import os, pathlib, sys, time
import feedline as fl

def noted(row):
    if row["n"] == 1170 and sys.argv[1] == "first":
        while len(list(pathlib.Path("out").glob(".*/*.receipt"))) < 3:
            time.sleep(0.01)
        print("waiting", flush=True)
        time.sleep(60)
    return {**row, "run": sys.argv[1]}

if __name__ == "__main__":
    fl.write(fl.stream("in").map(noted), "out/a.parquet", shards=4, shard_by="files", key="1", num_workers=2)
"""


def test_a_killed_job_goes_on():
    Path("job.py").write_text(JOB)
    with subprocess.Popen([sys.executable, "job.py", "first"], stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "waiting\n"
        job.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    assert all(name.startswith(".") for name in in_out())
    subprocess.run([sys.executable, "job.py", "second"], check=True, timeout=120)
    assert list(fl.read("out")) == [{"n": n, "run": "first" if n < 1150 else "second"} for n in range(1000, 1200)]
    assert len(in_out()) == 4


# Arguments


@pytest.mark.parametrize(
    "change", [lambda rows: rows.limit(9), lambda rows: rows.repeat(2), lambda rows: rows.with_index("i")]
)
def test_a_stream_that_has_no_shares_is_refused_at_once(change):
    rows = change(fl.stream("in"))
    with advised(ValueError, 'use shard_by="rows"'):
        fl.write(rows, "out/a.jsonl", **BY_FILES)
    assert not Path("out").exists()
    assert len(fl.write(rows, "out/a.jsonl", shards=4, shard_by="rows")) == 4


def test_no_argument_is_ignored():
    with advised(ValueError, 'Give shard_by="files" too'):
        fl.write(fl.stream("in"), "a.jsonl", key="1")
    with pytest.warns(UserWarning, match="shards=1 leaves workers idle"):
        fl.write(fl.stream("in"), "a.jsonl", shard_by="files", num_workers=2, key="1")
    with advised(ValueError, "Leave repeat out"):
        fl.write(fl.stream("in").repeat(), "b.jsonl", **BY_FILES)
