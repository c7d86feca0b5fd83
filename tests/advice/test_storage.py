"""Each way out that an error or a warning about paths and URLs gives is followed here, and gives the right rows."""

import gzip
import os
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

import feedline as fl
from feedline.formats import decoded
from tests.advice.advised import advised
from tests.storage.remote.servers import *  # noqa: F403 (fixtures)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # advice that was followed leaves no warning

TEXT, LINES = b"one\ntwo\n", ["one", "two"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def url(web):
    (web.folder / "a.txt").write_bytes(TEXT)
    return f"{web.url}/a.txt"


def texts(source, options=None, format=None, *, by=fl.read):
    return [row["text"] for row in by(source, format, storage_options=options)]


def test_data_in_memory_goes_to_as_dataset():
    with advised(TypeError, "use as_dataset"):
        fl.read({"text": LINES})
    assert fl.as_dataset({"text": LINES}).column("text") == LINES


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_saved_to_a_file():
    os.mkfifo("pipe.txt")
    with advised(ValueError, "Save it to a file"):
        fl.read("pipe.txt")
    threading.Thread(target=Path("pipe.txt").write_bytes, args=(TEXT,)).start()
    Path("a.txt").write_bytes(Path("pipe.txt").read_bytes())
    assert texts("a.txt") == LINES


def test_a_file_that_changed_is_read_again(monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    Path("a.txt").write_bytes(TEXT[:4])
    rows = fl.read("a.txt")
    Path("a.txt").write_bytes(TEXT)
    with advised(fl.DataError, "read it again"):
        rows[0]
    assert texts("a.txt") == LINES


@pytest.mark.parametrize("by", [fl.read, fl.stream])
def test_so_is_a_remote_one(web, url, by):
    rows = fl.stream(url)
    (web.folder / "a.txt").write_bytes(TEXT * 2)
    with advised(fl.DataError, "call read or stream again"):
        list(rows)
    assert texts(url, by=by) == LINES * 2


def test_a_cut_archive_is_fetched_again():
    Path("a.txt.gz").write_bytes(gzip.compress(TEXT)[:-9])
    with advised(fl.DataError, "Fetch the file again"):
        texts("a.txt.gz")
    Path("a.txt.gz").write_bytes(gzip.compress(TEXT))
    assert texts("a.txt.gz") == LINES


def test_the_right_encoding_is_named():
    Path("a.txt").write_bytes(b"caf\xe9\n")
    with advised(fl.DataError, "encoding="):
        texts("a.txt", format=fl.Lines(encoding="utf-16"))
    assert texts("a.txt", format=fl.Lines(encoding="latin-1")) == ["café"]


def test_another_cache_folder_is_chosen(url, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("FEEDLINE_CACHE", "file/cache")
    with pytest.raises(OSError, match="FEEDLINE_CACHE chooses"):
        texts(url)
    monkeypatch.setenv("FEEDLINE_CACHE", "cache")
    assert texts(url) == LINES


def test_a_full_disk_is_left_for_a_stream_or_a_larger_one(web, url, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9 * ("larger" in path.parts)))
    with advised(OSError, "FEEDLINE_CACHE at a larger disk", "use fl.stream"):
        texts(url)
    assert texts(url, by=fl.stream) == LINES
    with advised(OSError, "unless the format is Tokens, ImageFolder or TextFolder"):
        texts(web.url + "/", format=fl.TextFolder(), by=fl.stream)
    monkeypatch.setenv("FEEDLINE_CACHE", "larger")
    assert texts(url) == LINES
    assert texts(web.url + "/", format=fl.TextFolder()) == [TEXT.decode()]


def test_urls_and_options_are_corrected(s3):
    s3.put("a.txt", TEXT)
    url = f"{s3.url}/a.txt"
    with advised(ValueError, "Give them in storage_options"):
        texts(url.replace("://", "://dummy-key-id:dummy-secret@"), {"endpoint_url": s3.options["endpoint_url"]})
    with advised(ValueError, "Give the URL of the files themselves"):
        texts(f"simplecache::{url}", s3.options)
    with advised(ValueError, "Check the spelling"):
        texts(url.replace("s3", "s4", 1), s3.options)
    with advised(TypeError, 'no option "secrit"', "Check storage_options"):
        texts(url, s3.options | {"secrit": "dummy"})
    with advised(TypeError, "must be a dict"):
        texts(url, list(s3.options.items()))
    assert texts(url, s3.options) == LINES


def test_a_write_goes_to_the_stores_own_url(s3):
    with advised(ValueError, "Use the store's own URL"):
        fl.write({"text": LINES}, f"{s3.options['endpoint_url']}/{s3.bucket}/a.jsonl")
    assert texts(fl.write({"text": LINES}, f"{s3.url}/a.jsonl", storage_options=s3.options), s3.options) == LINES


def test_credentials_are_given(web, url):
    web.password = "dummy"
    with advised(PermissionError, "credentials in storage_options"):
        texts(url)
    assert texts(url, {"headers": {"Authorization": "Bearer dummy"}}) == LINES


@pytest.mark.parametrize(("status", "advice"), [(503, "Try again later"), (400, "Check the URL")])
def test_a_failure_is_not_remembered(web, url, status, advice):
    web.refused["/a.txt"] = status
    with advised(OSError, advice):
        texts(url)
    web.refused.clear()
    assert texts(url) == LINES


def test_an_address_or_a_proxy_that_is_down_is_corrected_or_passed_by(url, proxy, monkeypatch):
    (proxy.folder / "a.txt").write_bytes(TEXT)
    monkeypatch.delenv("no_proxy")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        down = "http://{}:{}".format(*silent.getsockname())
        with advised(ConnectionError, "Check the address"):
            texts(f"{down}/a.txt")
        monkeypatch.setenv("HTTP_PROXY", down)
        with advised(ConnectionError, "Check HTTP_PROXY", "name the server in NO_PROXY"):
            texts(url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert texts(url) == LINES
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert texts(f"{down}/a.txt") == LINES


@pytest.mark.parametrize("packed", [TEXT, gzip.compress(TEXT), pa.compress(TEXT, "zstd", asbytes=True)], ids=len)
def test_a_file_with_an_encoding_is_stored_again(s3, packed):
    s3.put("a.txt", pa.compress(TEXT, "brotli", asbytes=True), "br")
    with advised(fl.DataError, "Store it plain, or packed with gzip or zstd"):
        texts(f"{s3.url}/a.txt", s3.options)
    s3.put("a.txt", packed)
    assert texts(f"{s3.url}/a.txt", s3.options) == LINES


def test_so_is_one_that_the_store_unpacks(gcs):
    gcs.always_unpacks = True
    gcs.put("a.txt", gzip.compress(TEXT), "gzip")
    with advised(fl.DataError, "Store it again with no Content-Encoding"):
        texts(f"{gcs.url}/a.txt", gcs.options)
    gcs.put("a.txt", gzip.compress(TEXT))
    assert texts(f"{gcs.url}/a.txt", gcs.options) == LINES


def test_a_folders_file_that_unpacks_to_too_much_is_stored_unpacked():
    Path("d").mkdir()
    Path("d/a.jpg").write_bytes(gzip.compress(bytes(1 << 20)) * 129)
    with advised(fl.DataError, "a.jpg", "more than 128 MiB", "Store it unpacked"):
        fl.read("d", fl.ImageFolder())[0]
    os.truncate("d/a.jpg", 0)
    os.truncate("d/a.jpg", 129 << 20)
    assert len(fl.read("d", fl.ImageFolder())[0]["image"]) == 129 << 20


def test_a_glob_reaches_keys_with_two_slashes(s3):
    s3.put("d/a.txt", b"one")
    s3.put("d//b.txt", b"two")
    with pytest.warns(UserWarning, match=r"put \*\*/ before that part"):
        texts(f"{s3.url}/d/*.txt", s3.options)
    assert texts(f"{s3.url}/d/**/*.txt", s3.options) == LINES


@pytest.mark.parametrize("key", ["d/c//a.txt", "d/c/../a.txt"])
def test_a_key_that_cannot_be_a_file_of_a_folder_is_renamed(s3, key):
    s3.put("d/c/a.txt", b"one")
    s3.put(key, b"two")
    with advised(fl.DataError, key, "Rename"):
        texts(f"{s3.url}/d", s3.options, fl.TextFolder())
    s3.system.call_s3("delete_object", Bucket=s3.bucket, Key=key)
    s3.put("d/c/b.txt", b"two")
    assert texts(f"{s3.url}/d", s3.options, fl.TextFolder()) == LINES
