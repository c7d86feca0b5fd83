"""Kills, full disks, races and files that change: each ends in the right rows or a clear error."""

import gzip
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import feedline as fl
from feedline.formats import decoded

ROWS = 60_000
TEXT = "".join(f"{row},word {row}\n" for row in range(ROWS)).join(["n,text\n", ""]).encode()

PRELUDE = """
import os, signal, sys, feedline as fl
from feedline.formats import decoded
decoded.SMALL_BYTES = 0
os.chdir(sys.argv[1])
"""
JOBS = {
    "index": "rows = fl.read('a.csv')",
    "converted": "rows = fl.read('a.csv.gz')",
    "cache": "rows = fl.as_dataset(range(60_000)).with_index('n').keep('n').cache('saved')",
    "output": "fl.write(fl.stream('a.csv'), 'saved/b.jsonl', shards=2); rows = fl.read('saved')",
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_bytes(TEXT)
    Path("a.csv.gz").write_bytes(gzip.compress(TEXT, 1))
    return tmp_path


def start(folder, code, **environment):
    command = [sys.executable, "-c", PRELUDE + code, folder]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def written(folder):
    places = (folder / "saved", Path(os.environ["FEEDLINE_CACHE"]))
    return [path.name for place in places for path in place.glob("*") if path.suffix != ".lock"]


def rows_of(job):
    names = {"fl": fl}
    exec(JOBS[job], names)
    return names["rows"].column("n").tolist()


@posix_only
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_job_that_stops_while_writing_publishes_nothing_and_blocks_no_other(job, fault, folder):
    # The limit on a file's size stands in for a full disk; unless its signal is ignored, it kills in mid-write.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))\n"
    kill = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n" if fault == "kill" else ""
    with start(folder, limit + kill + JOBS[job]) as process:
        complaint = process.communicate(timeout=120)[1].decode()
    if fault == "kill":
        assert process.returncode == -signal.SIGXFSZ
        assert all(name.startswith(".") for name in written(folder))
    else:
        assert process.returncode == 1
        assert "File too large" in complaint
        assert not written(folder)
    assert rows_of(job) == list(range(ROWS))
    assert not [name for name in written(folder) if name.startswith(".")]


@pytest.mark.slow
def test_eight_ranks_open_one_new_file_and_compile_one_kernel_at_once(folder):
    code = """
import pathlib, time
from feedline.formats.records import format as record_format
survey = record_format.survey
record_format.survey = lambda *arguments: (print("surveyed", file=sys.stderr), survey(*arguments))[1]
pathlib.Path(f"ready-{os.environ['RANK']}").touch()
while len(list(pathlib.Path().glob("ready-*"))) < 8:
    time.sleep(0.01)
loader = fl.DataLoader(fl.read("a.txt"), 1000, True, shard="auto")
print(*(text.split(",")[0] for batch in loader for text in batch["text"]))
"""
    Path("a.txt").write_bytes(TEXT.partition(b"\n")[2])
    settings = {"NUMBA_CACHE_DIR": str(folder / "kernels"), "WORLD_SIZE": "8"}
    ranks = [start(folder, code, RANK=str(rank), **settings) for rank in range(8)]
    results = [rank.communicate(timeout=280) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 8, results[0][1]
    assert sorted(int(row) for rows, _ in results for row in rows.split()) == list(range(ROWS))
    assert b"".join(said for _, said in results).split() == [b"surveyed"]
    assert list((folder / "kernels").rglob("*feistel*"))


def save(name):
    if not Path(name).exists():
        fl.write(fl.stream("a.csv"), name)
    return Path(name)


CHANGES = {
    "cut": lambda path: os.truncate(path, 1000),
    "deleted": Path.unlink,
    "rewritten in place": lambda path: path.write_bytes(path.read_bytes().replace(b"5", b"6")),
    "replaced": lambda path: (path.with_name("new").write_bytes(b"n\n1\n"), path.with_name("new").replace(path)),
}


@posix_only
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.arrow", "a.tfrecord"])
def test_a_source_that_changes_under_a_running_loader_gives_the_old_rows_or_an_error(name, source, change, folder):
    path = save(name)
    os.utime(path, (0, 0))  # as for any file that was not written a moment ago
    batches = iter(fl.DataLoader(source(path).keep("n"), 2000, num_workers=0))
    rows = next(batches)["n"].tolist()
    CHANGES[change](path)
    complaint = None
    try:
        for batch in batches:
            rows += batch["n"].tolist()
    except fl.DataError as error:
        complaint = str(error)
    assert rows == list(range(len(rows) if complaint else ROWS))
    assert complaint is None or (name in complaint and ("changed" in complaint or "deleted" in complaint))
