"""`feedline cache --trim`, beside real processes that use the cache or die while they write to it."""

import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.storage import holds, publish
from feedline.storage.publish import build_once, cache_folder
from feedline.storage.trimming import entries

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no shared locks")


@pytest.fixture(autouse=True)
def _large(monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)


def names():
    return {path.name for path in entries(cache_folder())}


def entry(letter, age):
    """One of 1,000 bytes, last used that many days ago."""
    path = cache_folder() / (letter * 24)
    build_once(path, lambda partial: partial.write_bytes(bytes(1000)))
    for file in cache_folder().glob(f"*{path.name}*"):
        os.utime(file, (time.time(), time.time() - age * 86400))
    return path


@contextmanager
def job(code):
    """A process that has run the code up to `wait()`, and that is killed at the end."""
    head = "import sys\nfrom pathlib import Path\nfrom feedline.storage.publish import *\n"
    head += "def wait(): print(flush=True); sys.stdin.read()\n"
    with subprocess.Popen([sys.executable, "-c", head + code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield
        finally:
            child.kill()


def test_the_least_recently_used_go_first_and_only_until_the_rest_fits(report):
    old, _, new, used = entry("b", 3), entry("c", 2), entry("a", 1), entry("d", 9)
    (cache_folder() / "thesis.txt").write_text("mine")
    build_once(used, lambda _: pytest.fail("built again"))
    assert report("cache", "--trim", "4kB")["freed_bytes"] == 0
    found = report("cache", "--trim", "2KiB")
    assert (found["entries"], found["bytes"], found["freed_bytes"]) == (2, 2000, 2000)
    assert names() == {new.name, used.name}
    assert not list(cache_folder().glob(f"*{old.name}*"))
    assert report("cache", "--trim", "0")["entries"] == 0
    assert (cache_folder() / "thesis.txt").exists()


def test_the_end_of_a_long_use_counts(report, monkeypatch):
    monkeypatch.setattr(publish, "_LONG_USE", -1)
    entry("b", 1)
    with publish.opening():
        entry("a", 5)
    report("cache", "--trim", "1000")
    assert names() == {"a" * 24}


def zipped_folder():
    Path("classes/a").mkdir(parents=True, exist_ok=True)
    Path("classes/a/1.txt").write_text("one")
    return fl.read(shutil.make_archive("classes", "zip", "classes"), fl.TextFolder())


def remote_folder():
    import fsspec

    fsspec.filesystem("memory").pipe(f"/{Path.cwd().name}/a/1.txt", b"one")
    return fl.read(f"memory://{Path.cwd().name}", fl.TextFolder())


def compressed_tokens():
    import gzip

    Path("a.bin.gz").write_bytes(gzip.compress(bytes(8)))
    return fl.read("a.bin.gz", fl.Tokens(dtype="uint16"))


ROWS = [{"n": n} for n in range(5)]
KINDS = {
    "index": lambda: fl.read(fl.write(ROWS, "a.jsonl")),
    "converted": lambda: fl.read(fl.write(ROWS, "a.parquet")).keep("n"),
    "download": lambda: fl.read(fl.write(ROWS, f"memory://{Path.cwd().name}/a.jsonl")),
    "zip": zipped_folder,
    "remote folder": remote_folder,
    "unpacked": compressed_tokens,
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_entry_stays_while_a_dataset_or_its_unpickled_copy_lives(kind, report):
    dataset = KINDS[kind]()
    rows, size = repr(list(dataset)), report("cache")["bytes"]
    assert report("cache", "--trim", "0")["bytes"] == size > 0
    dataset = pickle.loads(pickle.dumps(dataset))
    gc.collect()
    assert report("cache", "--trim", "0")["bytes"] == size
    assert repr(list(dataset)) == rows
    del dataset
    gc.collect()
    assert report("cache", "--trim", "0")["entries"] == 0


def test_what_another_process_has_open_or_is_writing_stays_until_it_is_killed(run, report):
    fl.write(ROWS, "a.jsonl")
    code = """
import feedline as fl, feedline.formats.decoded
feedline.formats.decoded.SMALL_BYTES = 0
rows = fl.read("a.jsonl")
tree = cache_folder() / "remote" / ("c" * 24)
tree.mkdir(parents=True)
with opening(), scratch(cache_folder() / ("d" * 24)) as upload:
    use(tree), (tree / ".123.partial").write_text("half"), (tree / "whole").write_text("whole")
    (upload / "half").write_text("half")
    build_once(cache_folder() / ("e" * 24), lambda path: (path.write_text("half"), wait()))
"""
    with job(code):
        size = report("cache")["bytes"]
        entry("a", -1)
        assert "Freed 1.0 kB. What is left is open in a running job" in run("cache", "--trim", "0").stdout
        assert report("cache")["bytes"] == size
    assert report("cache", "--trim", "1TB")["freed_bytes"] == 3 * len("half")
    assert len(names()) == 2
    assert not list(cache_folder().rglob("*.partial"))
    assert report("cache", "--trim", "0")["entries"] == 0


def test_a_process_with_very_many_entries_holds_their_whole_folder(report):
    entry("a", 1)
    code = "from feedline.storage import holds\nholds.MOST_LOCKS = 2\nwith opening():\n"
    with job(code + "    [use(cache_folder() / (letter * 24)) for letter in 'bcd'], wait()"):
        assert report("cache", "--trim", "0")["entries"] == 1
    assert report("cache", "--trim", "0")["entries"] == 0


def test_a_read_only_cache_is_read_and_its_entries_are_held(monkeypatch, tmp_path):
    """Permissions do not bind root, so each call that would write is refused here."""
    path = fl.write(ROWS, tmp_path / "a.jsonl")
    fl.read(path)
    gc.collect()
    real = os.open

    def read_only(file, flags, *rest, **options):
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            raise PermissionError(file)
        return real(file, flags, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", read_only)
        patch.setattr(os, "utime", lambda *_, **__: read_only(path, os.O_RDWR))
        dataset = fl.read(path)
        with job("from feedline.storage.trimming import trim\ntrim(cache_folder(), 0), wait()"):
            assert len(names()) == 1
        assert list(dataset) == ROWS
        del dataset
        (cache_folder() / holds.LOCK_FILE).unlink()  # as in a cache that an earlier release has filled
        assert list(fl.read(path)) == ROWS


def test_wrong_command_lines_are_refused(run, rows):
    for size in "lots", "-1", "1.GB", "5iB":
        assert "such as 500MB" in run("cache", "--trim", size, status=2).stderr
    assert "not both" in run("cache", "--trim", "0", "--clear", status=2).stderr
    assert "--sizes" in run("index", rows, "--sizes", status=2).stderr
    assert "--sizes" not in run("index", "--help").stdout
    assert "not for COCO" in run("index", rows, "--format", "coco", status=2).stderr


@pytest.mark.parametrize("option", [["--trim", "0"], ["--clear"]])
def test_a_users_files_stay_although_they_are_named_by_24_hex_digits(option, report):
    entry("a", 1)
    own = [cache_folder() / name.format("507f1f77bcf86cd799439011") for name in ("{}.jsonl", "{}/rows.jsonl")]
    for path in own:
        fl.read(fl.write(ROWS, path))
    assert report("cache", *option)["entries"] == 0
    assert all(path.exists() for path in own)
    assert not (cache_folder() / ("a" * 24)).exists()


def test_a_converted_file_is_trimmed_although_its_lock_is_gone(report, tmp_path):
    fl.read(fl.write(ROWS, tmp_path / "rows.parquet"))
    gc.collect()
    (name,) = names()
    publish.beside(cache_folder() / name, "lock").unlink()
    report("cache", "--trim", "0")
    assert not (cache_folder() / name).exists()
