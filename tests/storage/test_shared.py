"""A value that is built once for the processes of a machine. A second call in one process takes the same way."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.storage import shared
from feedline.storage.shared import build_shared

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux shares")

ROWS = [{"n": n, "text": f"é{n}", "ids": [n] * (1 + n % 3)} for n in range(50)]
RANK = """
import sys, feedline as fl
from feedline.formats import decoded
decoded.SHARED_BYTES = 0
rows = fl.read(sys.argv[1])
print(rows.column("n").sum(), flush=True)
input()
print(rows.column("n").sum(), flush=True)
"""


@pytest.fixture(autouse=True)
def _launched(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture
def _every_file_shared(monkeypatch):
    monkeypatch.setattr(decoded, "SHARED_BYTES", 0)


def mapped(process="self"):
    """The inodes of the shared files that a process maps."""
    return {line.split()[4] for line in Path(f"/proc/{process}/maps").read_text().splitlines() if ":shared-" in line}


def descriptors():
    gc.collect()
    return len(list(Path("/proc/self/fd").iterdir()))


def test_a_value_is_built_once_while_it_is_held_and_leaves_nothing(key):
    before, maps = descriptors(), mapped()
    first = build_shared(key, lambda: np.arange(5))
    second = build_shared(key, lambda: np.arange(9))
    assert first.tolist() == second.tolist() == [0, 1, 2, 3, 4]
    assert build_shared([key], lambda: np.arange(2)).tolist() == [0, 1]
    del first, second
    assert (descriptors(), mapped()) == (before, maps)
    assert len(build_shared(key, lambda: np.arange(9))) == 9


@pytest.mark.parametrize("fails", [False, True])
def test_others_wait_for_the_builder_and_build_their_own_if_it_fails(fails, key, monkeypatch):
    monkeypatch.delenv("LOCAL_WORLD_SIZE")
    begun, waiting, flock = threading.Event(), threading.Event(), shared.fcntl.flock

    def noticed(file, operation):
        if operation == shared.fcntl.LOCK_SH:
            waiting.set()
        flock(file, operation)

    def build():
        begun.set()
        assert waiting.wait(30)
        return np.arange(1 // (not fails))

    monkeypatch.setattr(shared.fcntl, "flock", noticed)
    with ThreadPoolExecutor(1) as pool:
        builder = pool.submit(build_shared, key, build)
        assert begun.wait(30)
        assert len(build_shared(key, lambda: np.arange(7))) == (7 if fails else 1)
        assert isinstance(builder.exception(), ZeroDivisionError) == fails


def test_a_process_that_is_alone_keeps_what_it_built_and_holds_nothing_else(key, monkeypatch):
    monkeypatch.delenv("LOCAL_WORLD_SIZE")
    before, value = descriptors(), np.arange(5)
    assert build_shared(key, lambda: value) is value
    assert descriptors() == before


def test_many_values_hold_few_descriptors(key, monkeypatch):
    monkeypatch.setattr(shared, "MOST_OFFERS", 2)
    before = descriptors()
    values = [build_shared((key, n), lambda n=n: np.full(3, n)) for n in range(10)]
    assert descriptors() <= before + 4
    assert [value[0] for value in values] == list(range(10))


def test_a_value_that_finds_no_room_stays_private(key):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        value = build_shared(key, lambda: np.arange(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (value.flags.writeable, value[-1]) == (True, 99_999)


def test_another_users_value_is_not_loaded(key, monkeypatch):
    theirs = build_shared(key, lambda: np.arange(5))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert (len(theirs), len(build_shared(key, lambda: np.arange(9)))) == (5, 9)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.jsonl.gz", "a.tfrecord"])
def test_a_shared_table_has_the_rows_of_a_private_one(name, tmp_path, monkeypatch):
    (path,) = fl.write(ROWS, tmp_path / name)
    private, before = fl.read(path), mapped()
    monkeypatch.setattr(decoded, "SHARED_BYTES", 0)
    first, second = fl.read(path), fl.read(path)
    assert len(mapped() - before) == 1
    assert second.take([0])["n"].flags.writeable
    stored = pickle.dumps(second)
    assert repr(list(first)) == repr(list(second)) == repr(list(private))
    del first, second
    Path(path).unlink()
    assert repr(list(pickle.loads(stored))) == repr(list(private))


@pytest.mark.usefixtures("_every_file_shared")
def test_every_reader_is_warned_of_bad_records_and_told_their_lines(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}\n\n{"n": \n{"n": 3}\n')
    held = []
    for _ in range(2):
        with pytest.warns(UserWarning, match="bad"):
            held.append(fl.read(tmp_path / "a.jsonl"))
        with pytest.raises(fl.DataError, match=r"a\.jsonl, line 3"):
            held[-1][1]


@pytest.mark.usefixtures("_every_file_shared")
def test_a_file_rewritten_with_its_size_and_time_is_read_again(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("n\n" + "1\n" * 50_000)
    before, old = path.stat(), fl.read(path)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("n\n" + "1\n" * 10_000 + "2\n" + "1\n" * 39_999)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (old[10_000], fl.read(path)[10_000]) == ({"n": 1}, {"n": 2})


def test_ranks_map_one_copy_which_outlives_its_killed_builder_and_leaves_no_file(tmp_path):
    (path,) = fl.write(ROWS, tmp_path / "a.parquet")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", RANK, path], **options) as first:
        assert int(first.stdout.readline()) == 1225
        with subprocess.Popen([sys.executable, "-c", RANK, path], **options) as second:
            assert int(second.stdout.readline()) == 1225
            assert mapped(first.pid) == mapped(second.pid) != set()
            first.kill()
            first.wait()
            assert int(second.communicate(b"\n")[0]) == 1225
    assert [*tmp_path.iterdir(), *Path(os.environ["FEEDLINE_CACHE"]).iterdir()] == [Path(path)]
