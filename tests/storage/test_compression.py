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


def unpacked(folder, data):
    with PlainBytes(saved(folder, data)) as source:
        return source.read(10**7)


@pytest.mark.parametrize("name", list(PACKERS)[1:])
def test_every_stream_of_a_file_is_read(name, tmp_path):
    parts = [TEXT.encode(), b"", b"x", TEXT.encode() * 30]
    streams = list(map(PACKERS[name], parts))
    for padding in 0, 4, 300_000:
        assert unpacked(tmp_path, b"".join(each + bytes(padding) for each in streams)) == b"".join(parts), padding


@pytest.mark.parametrize("name", list(PACKERS)[1:])
def test_damage_to_a_later_stream_is_an_error(name, tmp_path):
    stream = PACKERS[name](TEXT.encode())
    flipped = [stream[:at] + bytes([stream[at] ^ 0xFF]) + stream[at + 1 :] for at in (0, 2, 20)]
    cut = [stream[:size] for size in (2, 20, 5000)]
    for later in [*(each + stream for each in flipped[: 2 if name == "zstd" else 3]), *cut]:  # it has no checksum
        with pytest.raises(DataError, match=f"the {name} data is damaged"):
            unpacked(tmp_path, stream + later)


@pytest.mark.parametrize("name", ["bz2", "xz"])
def test_a_line_end_after_the_last_stream_does_no_harm(name, tmp_path):
    assert unpacked(tmp_path, PACKERS[name](b"rows") + b"\r\n") == b"rows"


@pytest.mark.parametrize("window_log", [27, 28, 31])
def test_zstd_frames_may_be_skippable_or_have_a_long_window(window_log, tmp_path):
    header = b"\x28\xb5\x2f\xfd\x00" + bytes([(window_log - 10) * 8])
    long = header + (4 * 8 + 1).to_bytes(3, "little") + b"long"  # a last block of 4 raw bytes
    skippable = b"\x5e\x2a\x4d\x18" + (200_000).to_bytes(4, "little") + b"x" * 200_000
    assert unpacked(tmp_path, skippable + PACKERS["zstd"](b"short ") + skippable + long + skippable) == b"short long"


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
