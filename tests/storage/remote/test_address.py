"""Which URLs are shown alike, and which share a download."""

import os
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import feedline as fl
from feedline.storage.publish import cache_name
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import generic

DATA = b"x" * 20_000 + b"1" + b"x" * 60_000  # no sample holds the digit


@pytest.fixture
def one_version(monkeypatch):
    """As on a server that gives all its answers one date."""
    monkeypatch.setattr(generic, "_version", lambda entry: "last-modified=1")


def released_copy(resource, data):
    """Puts a download where release 0.1.0 did."""
    path = Path(os.environ["FEEDLINE_CACHE"], "remote", cache_name([resource, len(data), "last-modified=1"]))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("abfs://train@me.dfs.core.windows.net/a?sig=secret", "abfs://train@me.dfs.core.windows.net/a"),
        ("abfss://$web@me.dfs.core.windows.net/a", "abfss://$web@me.dfs.core.windows.net/a"),
        ("oci://train@space/a", "oci://train@space/a"),
        ("github://me:set@main/a", "github://me:set@main/a"),
        ("abfs://me:secret@me.dfs.core.windows.net/a", "abfs://me.dfs.core.windows.net/a"),
        ("https://secret@host/a", "https://host/a"),
    ],
)
def test_a_name_keeps_a_container_and_no_credential(url, name):
    assert Address.parse(url, None).name == name


@pytest.mark.usefixtures("one_version")
@pytest.mark.parametrize("name", ["skip", "sku", "st", "sp", "policy", "expires", "pageToken", "token=1&skip", None])
def test_a_parameter_that_chooses_data_has_its_own_download_and_saved_cache(web, tmp_path, name):
    for digit in "12":
        data = DATA.replace(b"1", digit.encode())
        (web.folder / "a.txt").write_bytes(data)
        url, options = (f"a.txt?{name}={digit}", {}) if name else ("a.txt", {"params": {"skip": digit}})
        rows = fl.read(f"{web.url}/{url}", storage_options=options)
        assert rows.column("text") == rows.cache(tmp_path / "saved").column("text") == [data.decode()]


@pytest.mark.usefixtures("one_version")
@pytest.mark.parametrize(("path", "format"), [("d/a.txt", None), ("d", fl.TextFolder())])
def test_a_token_shares_a_download_only_where_the_bytes_agree(web, tmp_path, path, format):
    (web.folder / "d").mkdir()
    for token, text in ("a", "one"), ("b", "two"), ("c", "one"):
        (web.folder / "d/a.txt").write_text(text)
        assert fl.read(f"{web.url}/{path}?token={token}", format).cache(tmp_path / "saved").column("text") == [text]
    assert len(list((tmp_path / "saved").glob("[!.]*"))) == 2


@pytest.mark.usefixtures("one_version")
@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("X-Amz-Date={0}&X-Amz-Expires=9&X-Amz-Security-Token={0}&X-Amz-Signature={0}", ""),
        ("X-Goog-Date={0}&generation=5&X-Goog-Signature={0}", "&generation=5"),
        ("Expires={0}&Policy={0}&Signature={0}&Key-Pair-Id={0}", ""),
        ("sv=1&st={0}&se={0}&sr=b&sp=r&skoid={0}&sktid={0}&skt={0}&ske={0}&sks=b&skv=1&sig={0}", "&sr=b"),
        ("download=1&access_token={0}&expires={0}", "&download=1"),
    ],
)
def test_a_url_that_is_signed_anew_finds_the_download_of_the_first_release(web, query, kept):
    (web.folder / "a.txt").write_bytes(b"one")
    copy = released_copy(f"{web.url}/a.txt{kept}", b"one")
    for signature in "12":
        assert fl.read(f"{web.url}/a.txt?{query.format(signature)}").column("text") == ["one"]
    assert list(copy.parent.glob("[!.]*")) == [copy]


@pytest.mark.usefixtures("one_version")
def test_containers_are_written_named_and_downloaded_apart(monkeypatch):
    class Containers(MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("abfs://"))

    monkeypatch.setitem(_registry, "abfs", Containers)
    urls = [f"abfs://{container}@account/a.jsonl" for container in ("train", "valid")]
    for n, url in enumerate(urls):
        assert fl.write({"n": [n]}, url) == [url]
    copy = released_copy("abfs://account/a.jsonl&", fsspec.filesystem("abfs").cat_file(urls[0]))
    assert fl.read(urls[0]).column("n").tolist() == [0]
    assert list(copy.parent.glob("[!.]*")) == [copy]
    assert fl.read(urls).column("n").tolist() == [0, 1]
