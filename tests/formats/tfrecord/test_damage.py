import gzip
import zlib

import numpy as np
import pytest

import feedline as fl
from feedline.formats.records import reader, survey
from tests.examples import example, frame, frames

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEATURES = {"n": fl.FixedLenFeature([], int), "x": fl.FixedLenFeature([2], float), "s": fl.FixedLenFeature([], str)}


def good(n, /, **changes):
    features = {"n": [n], "x": [0.5, n], "s": [b"text"]} | changes
    return frame(example({name: values for name, values in features.items() if values is not ...}))


def flipped(record, at):
    damaged = bytearray(record)
    damaged[at] ^= 0x10
    return bytes(damaged)


def lost(data):
    """The rows that a shuffled, skipping loader gives, and the errors that it lists."""
    loader = fl.DataLoader(data, 4, shuffle=True, on_error="skip")
    return sorted(n for batch in loader for n in batch["n"].tolist()), loader.skipped


@pytest.mark.parametrize(
    ("record", "message", "column"),
    [
        (flipped(good(5), 20), "data does not match its checksum", None),
        (flipped(good(5), -1), "data does not match its checksum", None),
        (flipped(good(5), 0), "length does not match its checksum", None),
        (flipped(good(5), 9), "length does not match its checksum", None),
        (bytes(300), "length does not match its checksum", None),
        (frame(b"abc", 2**60), "1,152,921,504,606,846,976 bytes", None),
        (frame(b"abc", 2**64 - 1), "over the limit", None),
        (frame(b'{"n": 5}'), "expected an Example", None),
        (good(5, n=[5.0]), "found float32, but expected int64", "n"),
        (good(5, x=[1.0]), r"expected 2 values, for the shape \[2\], found 1", "x"),
        (good(5, n=np.zeros(0, int)), "expected 1 value, .* found 0", "n"),
        (good(5, x=...), "lacks this feature", "x"),
        (good(5, s=[b"\xff"]), "not UTF-8", "s"),
        (frame(example({"n": [5], "s": [b""]}, {"x": [[1.0, 2.0]]})), "found a feature list", "x"),
        (frame(example({"n": [5]}, {"n": [[5]]})), "the same name", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_or_lost_alone(source, write, record, message, column):
    records = [record if n == 5 else good(n) for n in range(9)]
    paths = [write("a.tfrecord", good(9)), write("b.tfrecord", b"".join(records))]
    data = source(paths, fl.TFRecord(FEATURES))
    seen = []
    with pytest.raises(fl.DataError, match=message) as caught:
        seen.extend(row["n"] for row in data)
    assert seen == [9, 0, 1, 2, 3, 4]
    assert (caught.value.path, caught.value.record, caught.value.column) == (str(paths[1]), 5, column)
    assert f"record 5 at byte {len(b''.join(records[:5]))}" in str(caught.value)
    rows, skipped = lost(data)
    assert rows == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert list(map(str, skipped)) == [str(caught.value)]


@pytest.mark.parametrize("kept", [1, 11, 12, 30, -1])
def test_a_cut_file_loses_its_last_record(source, write, kept):
    rows, (error,) = lost(source(write("a.tfrecord", good(0) + good(1) + good(2)[:kept])))
    assert rows == [0, 1]
    assert f"record 2 at byte {2 * len(good(0))}" in str(error)
    assert "cut short" in str(error)


def test_no_flipped_byte_goes_unnoticed(write):
    for at in range(len(good(1))):
        rows, skipped = lost(fl.read(write("a.tfrecord", good(0) + flipped(good(1), at) + good(2))))
        assert (rows, [error.record for error in skipped]) == ([0, 2], [1])


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_cut_compressed_file_is_an_error(source, write, pack):
    path = write("a.tfrecord", pack(b"".join(map(good, range(200))))[:-3])
    with pytest.raises(fl.DataError, match="damaged or cut short") as caught:
        list(source(path))
    assert caught.value.path == str(path)


def test_without_a_spec_the_odd_type_is_the_bad_one_even_if_it_comes_first(write):
    with pytest.warns(UserWarning, match='1 of 3 records are bad, since their feature "n"'):
        rows, (error,) = lost(fl.read(write("a.tfrecord", good(0, n=[b"0"]) + good(1) + good(2))))
    assert (rows, error.record, error.column) == ([1, 2], 0, "n")


@pytest.mark.parametrize(
    ("late", "message"),
    [({"x": [1.0]}, r'column "x".*VarLenFeature\("float32"\)'), ({"z": [1]}, 'column "z".*features=')],
)
def test_a_stream_refuses_what_its_first_records_did_not_show(write, monkeypatch, late, message):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 3)
    path = write("a.tfrecord", b"".join(map(good, range(5))) + good(5, **late))
    with pytest.raises(fl.DataError, match=f"record 5.*{message}"):
        list(fl.stream(path))
    assert len(list(fl.read(path))) == 6


@pytest.mark.parametrize(
    ("content", "features", "message"),
    [
        (b"a,b\n1,2\n" * 50, None, "is no TFRecord"),
        (frames([b"plain text"] * 3), None, "expected an Example"),
        (frames([b""] * 3), None, "no features"),
        (good(0) * 3, {"m": fl.FixedLenFeature([], int)}, 'column "m": the record lacks'),
        (b"", None, "no rows"),
    ],
    ids=range(5),
)
def test_a_file_that_is_wrong_as_a_whole_cannot_be_skipped(source, write, content, features, message):
    with pytest.raises(fl.DataError, match=message):
        lost(source(write("a.tfrecord", content), fl.TFRecord(features)))


def test_a_record_over_the_limit_says_so(write, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1000)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 500)
    with pytest.raises(fl.DataError, match=r"record 1 at byte .* over the limit"):
        fl.read(write("a.tfrecord", good(0) + frame(b"\n" * 5000, 2**30)))


def test_a_cut_gzip_file_names_the_first_record_that_was_not_handed_out(tmp_path):
    path, handed = tmp_path / "a.tfrecord.gz", []
    fl.write({"x": np.random.default_rng(0).random((3000, 1024), np.float32)}, path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(fl.DataError, match=r"record \d+ .* gzip data is damaged or cut short") as caught:
        handed.extend(fl.DataLoader(fl.stream(path), 1))
    assert caught.value.record == len(handed) > 2500
