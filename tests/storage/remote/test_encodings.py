"""Files that are stored with a Content-Encoding."""

import gzip
import os
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.storage.paths import find_files
from feedline.storage.remote.address import Address
from feedline.storage.remote.file import _key

LINES = [np.random.default_rng(n).bytes(30).hex() for n in range(5000)]  # packed, it still takes several requests
TEXT = "".join(line + "\n" for line in LINES).encode()

each_source = pytest.mark.parametrize("source", [fl.read, fl.stream])
each_store = pytest.mark.parametrize("store", ["s3", "gcs", "azure", "http"], indirect=True)


def texts(rows):
    return [text for batch in fl.DataLoader(rows, 5000) for text in batch["text"]]


@each_store
@each_source
@pytest.mark.parametrize("name", ["d", "d/a.txt"])
def test_gzip_gives_every_row(store, source, name):
    store.put("d/a.txt", gzip.compress(TEXT), "gzip")
    assert texts(source(f"{store.url}/{name}", storage_options=store.options)) == LINES


@each_store
def test_tokens_and_folders_are_unpacked_too(store):
    tokens = np.random.default_rng(0).integers(0, 50_000, 999).astype("uint16")
    store.put("t.bin", gzip.compress(tokens.tobytes()), "gzip")
    (row,) = fl.read(f"{store.url}/t.bin", fl.Tokens("uint16"), storage_options=store.options)
    assert row["input_ids"].tolist() == tokens.tolist()
    store.put("d/bad/a.txt", gzip.compress(TEXT), "gzip")
    store.put("d/bad/b.txt", b"plain")
    store.put("d/bad/empty.txt", gzip.compress(b""), "gzip")
    store.put("d/good/c.txt", pa.compress(b"fine", "zstd", asbytes=True), "zstd")
    notes = fl.read(f"{store.url}/d", fl.TextFolder(), storage_options=store.options)
    assert notes.column("text") == [TEXT.decode(), "plain", "", "fine"]


@pytest.mark.parametrize("count", [0, 3, 100_000])
@pytest.mark.parametrize("magic", [(0x8B1F, 8), (0xB528, 0xFD2F), (0x2A50, 0x184D)])
def test_tokens_that_only_begin_as_gzip_or_zstd_does_stay_as_they_are(tmp_path, magic, count):
    tokens = [*magic, *np.random.default_rng(count).integers(0, 50_000, count).tolist()]
    np.array(tokens, "<u2").tofile(tmp_path / "t.bin")
    assert fl.read(tmp_path / "t.bin", fl.Tokens("uint16"))[0]["input_ids"].tolist() == tokens


@each_source
@pytest.mark.parametrize("store", ["s3", "http"], indirect=True)
def test_one_that_cannot_be_unpacked_is_refused_and_a_label_that_is_none_is_ignored(store, source):
    store.put("a.txt", pa.compress(TEXT, "brotli", asbytes=True), "br")
    store.put("b.txt", zlib.compress(TEXT), "deflate")
    store.put("c.txt", TEXT, "UTF-8")
    for name, encoding in ("a.txt", "br"), ("b.txt", "deflate"):
        with pytest.raises(fl.DataError, match=f'{name}: .*Content-Encoding "{encoding}"'):
            texts(source(f"{store.url}/{name}", storage_options=store.options))
    assert texts(source(f"{store.url}/c.txt", storage_options=store.options)) == LINES


@each_source
def test_a_store_that_unpacks_it_anyway_is_refused(gcs, source):
    gcs.put("a.txt", gzip.compress(TEXT), "gzip")
    gcs.always_unpacks = True
    with pytest.raises(fl.DataError, match=r"a\.txt: .*unpacked on the way"):
        texts(source(f"{gcs.url}/a.txt", storage_options=gcs.options))


def test_so_is_one_that_sends_more_than_it_listed_and_tells_no_length(web):
    """As Google's does for a client of S3."""
    (web.folder / "bucket").mkdir()
    (web.folder / "bucket/a.txt").write_bytes(TEXT)
    (file,) = find_files(f"{web.url}/bucket/a.txt")
    web.ranges = web.lengths = False
    address = Address.parse("s3://bucket/a.txt", {"key": "dummy", "secret": "dummy", "endpoint_url": web.url})
    with pytest.raises(fl.DataError, match="unpacked on the way"):
        replace(file, address=address, size=len(gzip.compress(TEXT))).local()


def test_the_cut_copy_of_an_earlier_release_is_not_used(gcs):
    gcs.put("a.txt", gzip.compress(TEXT), "gzip")
    (file,) = find_files(f"{gcs.url}/a.txt", options=gcs.options)
    copy = Path(os.environ["FEEDLINE_CACHE"], "remote", _key(file))
    copy.parent.mkdir()
    copy.write_bytes(TEXT[: file.size])
    assert texts(fl.read(f"{gcs.url}/a.txt", storage_options=gcs.options)) == LINES
