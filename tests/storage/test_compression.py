import bz2
import gzip
import lzma
import random
import zlib
from pathlib import Path

import pyarrow as pa
import pytest

import feedline as fl
from feedline.errors import DataError
from feedline.storage.compression import PlainBytes, compression_of
from feedline.storage.file import File

TEXT = "".join(random.Random(0).choices("abé€\n", k=50_000))
PACKERS = {
    None: bytes,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def saved(folder, data):
    (folder / "data.gz").write_bytes(data)
    return File.at(str(folder / "data.gz"))


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_plain_bytes_come_from_any_offset(name, encoding, tmp_path):
    file = saved(tmp_path, PACKERS[name](TEXT.encode(encoding)))
    assert compression_of(file) == name
    for offset in 0, 12_345:
        with PlainBytes(file, encoding, offset) as source:
            assert source.read(7) + source.read(10**6) == TEXT.encode()[offset:]


@pytest.mark.parametrize("name", list(PACKERS)[1:])
def test_a_cut_file_is_an_error_and_not_an_early_end(name, tmp_path):
    file = saved(tmp_path, PACKERS[name](TEXT.encode())[:-9])
    with PlainBytes(file) as source, pytest.raises(DataError, match=f"data.gz: the {name} data is damaged"):
        source.read(10**6)


def test_zlib_streams_may_follow_each_other_but_not_be_cut(tmp_path):
    records = Path(fl.write({"text": [TEXT] * 9}, tmp_path / "a.tfrecord")[0]).read_bytes()
    packed = zlib.compress(records)
    for data, plain in (packed + packed, records + records), (zlib.compress(b""), b""):
        with PlainBytes(saved(tmp_path, data)) as source:
            assert source.read(10**7) == plain
    for data in packed[:-2], packed[:9000], packed + b"more":
        with PlainBytes(saved(tmp_path, data)) as source, pytest.raises(DataError, match="zlib data is damaged"):
            source.read(10**7)


def test_a_file_that_changes_while_it_is_open_is_refused(tmp_path):
    with PlainBytes(saved(tmp_path, b"abcdef")) as source:
        assert source.read(2) == b"ab"
        (tmp_path / "data.gz").write_bytes(b"abc")
        with pytest.raises(DataError, match="changed"):
            source.read(2)
