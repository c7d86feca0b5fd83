"""Servers that fail, disks that are full, and ranks that race."""

import asyncio
import gc
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import feedline as fl
from feedline.storage.paths import find_files
from feedline.storage.remote import drivers, reader, retries
from feedline.storage.remote.address import Address

LINES = [f"{n:07} {'x' * 92}" for n in range(30_000)]
DATA = "".join(line + "\n" for line in LINES).encode()


@pytest.fixture
def url(web):
    (web.folder / "a.txt").write_bytes(DATA)
    return f"{web.url}/a.txt"


def texts(source):
    return [text for batch in fl.DataLoader(source, 5000) for text in batch["text"]]


def cached():
    return [path for path in Path(os.environ["FEEDLINE_CACHE"]).rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_dropped_connections_and_503s_lose_nothing(web, url, source):
    web.drop_after = 700_001
    web.statuses.extend([503, 503, None, 429, None, 503, 500] * 3)
    assert texts(source(url)) == LINES


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_download_continues_where_it_stopped(web, url, scheme):
    (file,) = find_files(url)
    if scheme == "s3":  # moto never drops a connection
        (web.folder / "bucket").mkdir()
        (web.folder / "bucket/a.txt").write_bytes(DATA)
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": web.url}
        file = replace(file, address=Address.parse("s3://bucket/a.txt", options))
    web.seen.clear()
    web.drop_after = 1_000_003
    assert Path(file.local().path).read_bytes() == DATA
    starts = [seen.start for seen in web.seen]
    assert len(starts) >= 3
    assert starts[0] == 0 < starts[1]
    assert starts == sorted(starts)


def test_retries_back_off_and_end(web, url, monkeypatch):
    monkeypatch.setattr(retries, "DELAYS", (1, 2, 4, 8, 16))
    waits = []
    stop = SimpleNamespace(is_set=lambda: False, wait=waits.append)
    web.refused["/a.txt"] = 503
    with pytest.raises(ConnectionError, match=r"HTTP 503.*a\.txt.*\n.*6 times"):
        retries.retried(url, drivers.driver(Address.parse(url, {})).describe, stop)
    assert waits == pytest.approx([1, 2, 4, 8, 16], rel=0.26)


@pytest.mark.parametrize(("status", "error"), [(403, PermissionError), (404, FileNotFoundError), (400, OSError)])
def test_a_refusal_is_not_tried_again(web, url, status, error):
    web.statuses.append(status)
    with pytest.raises(error, match=r"a\.txt"):
        fl.stream(url)


def test_a_folder_that_cannot_be_listed_is_not_left_out(web):
    for name in "one", "two":
        (web.folder / name).mkdir()
        (web.folder / name / "a.txt").write_text("a\n")
    web.refused["/two/"] = 503
    with pytest.raises(ConnectionError, match="two/"):
        fl.stream(f"{web.url}/*/*.txt")


def test_an_outage_is_no_bad_record_and_the_loader_can_go_on(web, url):
    (web.folder / "a.txt").write_bytes(DATA * 6)
    loader = fl.DataLoader(fl.stream(url), 1000, on_error="skip", num_workers=0)
    seen = []
    with pytest.raises(ConnectionError, match="503"):  # noqa: PT012
        for batch in loader:
            seen += batch["text"]
            state = loader.state_dict()
            web.refused["/a.txt"] = 503
    web.refused.clear()
    loader.load_state_dict(state)
    assert seen + [text for batch in loader for text in batch["text"]] == LINES * 6


def test_a_failed_download_leaves_no_file(web, url):
    web.drop_after = 500_000
    (file,) = find_files(url)
    web.statuses.extend([None] + [503] * 20)
    with pytest.raises(ConnectionError):
        file.local()
    assert not cached()


@pytest.mark.parametrize("lacking", [["ranges"], ["tags"], ["ranges", "lengths", "tags"]])
def test_plain_servers(web, url, lacking):
    vars(web).update(dict.fromkeys(lacking, False))
    assert texts(fl.stream(url)) == texts(fl.read(url)) == LINES
    (file,) = find_files(url)
    web.seen.clear()
    with file.open() as handle:
        assert b"".join(iter(lambda: handle.read(50_000), b"")) == DATA
    assert web.ranges or len(web.seen) == 2  # one for its head; and not one, from the start, for each window


def test_reads_at_random_give_the_files_bytes(web, url, monkeypatch):
    monkeypatch.setattr(reader, "MOST_BYTES", 200_000)
    rng = np.random.default_rng(0)
    with find_files(url)[0].open() as handle:
        for _ in range(60):
            at = handle.seek(int(rng.integers(len(DATA) + 9))) if rng.random() < 0.3 else handle.tell()
            count = int(2 ** rng.uniform(0, 19))
            assert handle.read(count) == DATA[at : at + count]


def test_it_reads_ahead_and_closes_while_the_server_hangs(web, url, new_threads):
    web.stall_from = 1_000_000
    with find_files(url)[0].open() as handle:
        while handle.tell() < 900_000:
            handle.read(10_000)
        assert web.stalled.wait(30)
    assert not [thread for thread in new_threads() if thread.name.startswith("feedline")]


def test_a_silent_server_is_asked_again(web, url, monkeypatch):
    rows = fl.stream(url)
    monkeypatch.setattr(drivers.generic, "STALL_SECONDS", 0.3)
    web.stall_from = 0
    threading.Thread(target=lambda: web.stalled.wait(30) and setattr(web, "stall_from", None)).start()
    assert texts(rows) == LINES


def test_building_a_stream_reads_none_of_its_file(web, url):
    fl.stream(url)
    assert all(seen.sent == 1 for seen in web.seen)


def test_a_full_disk_is_found_before_the_download(web, url, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2_000_000))
    with pytest.raises(OSError, match=r"a\.txt.*only 2 MB are free.*FEEDLINE_CACHE.*fl\.stream"):
        fl.read(url)
    assert web.sent() < 100


def test_racing_ranks_download_once_and_exit_quietly(web, url):
    code = (
        "import sys, aiohttp, feedline as fl; print(flush=True); input()\n"
        "print(len(fl.read(sys.argv[1])), next(iter(fl.DataLoader(fl.stream(sys.argv[2]), 1))))"
    )
    (web.folder / "b.txt").write_text("b\n")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ranks = [subprocess.Popen([sys.executable, "-c", code, url, f"{web.url}/b.txt"], text=True, **pipes) for _ in "abc"]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert [rank.communicate() for rank in ranks] == [("30000 {'text': ['b']}\n", "")] * 3
    assert web.sent() < len(DATA) + 100


def test_a_read_that_fails_as_it_is_stopped_logs_nothing(web, caplog):
    stop, failed = threading.Event(), threading.Event()
    driver = drivers.driver(Address.parse(web.url, {}), stop)

    async def read():
        try:
            time.sleep(0.05)  # until the driver waits
            stop.set()
            await asyncio.sleep(60)
        finally:
            failed.set()
            raise ConnectionResetError  # as when the response is closed at the same time

    with pytest.raises(retries.Stopped):
        driver._wait(read())
    assert failed.wait(10)
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), driver._system.loop).result()
    gc.collect()
    assert not caplog.records
