"""Writing `Tokens`."""

import struct
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline.formats.writing import blocks, megatron
from tests.advice.advised import advised

DOCUMENTS = [[5, 6, 7], [], [8], [9, 10]]
ROWS = fl.as_dataset({"input_ids": DOCUMENTS})


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "code"), [("uint8", 1), ("int8", 2), ("int16", 3), ("int32", 4), ("int64", 5), ("uint16", 8)]
)
def test_the_pair_has_megatron_s_layout(dtype, code, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(megatron, "INDEXED_ROWS", 3)
    size = np.dtype(dtype).itemsize
    index = b"MMIDIDX\0\0" + struct.pack(
        "<QBQQ4i4q5q", 1, code, 4, 5, 3, 0, 1, 2, 0, 3 * size, 3 * size, 4 * size, *range(5)
    )
    for rows, format in (ROWS, fl.Tokens(dtype)), (ROWS.cast({"input_ids": dtype}), None):
        assert fl.write(rows, "a.bin", format) == ["a.bin", "a.idx"]
        assert Path("a.idx").read_bytes() == index
        assert Path("a.bin").read_bytes() == np.arange(5, 11, dtype=dtype).tobytes()


def test_real_pairs_are_written_again_byte_for_byte(shared):
    originals = sorted((shared / "megatron").glob("*.bin"))
    assert originals
    for original in originals:
        for path in map(Path, fl.write(fl.stream(original), "copy.bin", shard_by="files")):
            assert path.read_bytes() == original.with_suffix(path.suffix).read_bytes()


@pytest.mark.parametrize(("path", "format"), [("a.bin", None), ("a.idx", None), ("a", fl.Tokens())])
def test_shards_are_pairs_however_they_are_named(path, format):
    paths = fl.write(ROWS.rename({"input_ids": "ids"}), path, format, shards=2)
    assert paths == [f"a-0000{n}-of-00002.{suffix}" for n in range(2) for suffix in ("bin", "idx")]
    assert fl.read(paths).column("input_ids").tolist() == DOCUMENTS


def test_a_type_that_megatron_lacks_is_written_as_the_signed_one():
    assert fl.read(fl.write(ROWS.cast({"input_ids": "uint32"}), "a.bin"))[0]["input_ids"].dtype == np.int32
    large = fl.as_dataset({"input_ids": [[1], [2, 2**31]]}).cast({"input_ids": "uint32"})
    with advised(fl.DataError, 'row 1, column "input_ids": the token 2147483648 does not fit int32', 'Tokens("int64")'):
        fl.write(large, "b.bin")
    assert not list(Path().glob("*b.*x"))
    assert fl.read(fl.write(large, "b.bin", fl.Tokens("int64")))[1]["input_ids"].tolist() == [2, 2**31]


def test_what_the_files_cannot_hold_is_refused():
    packed = ROWS.pack("input_ids", 4, split=True)
    with advised(fl.DataError, 'keep("input_ids")'):
        fl.write(packed, "a.bin")
    for values, advice in (
        (["text"], "Tokenise the text first"),
        ([[0.5]], "Cast the column"),
        ([[1], None], "fill_missing"),
    ):
        with advised(fl.DataError, advice):
            fl.write({"input_ids": values}, "a.bin")
    with advised(ValueError, 'Tokens("int32")'):
        fl.write(ROWS, "a.bin", fl.Tokens("uint32"))
    for path in "a.bin.gz", "a.npy":
        with advised(ValueError, "in .bin instead"):
            fl.write(ROWS, path, fl.Tokens())
    assert not list(Path().iterdir())
    assert len(fl.read(fl.write(packed.keep("input_ids"), "a.bin", fl.Tokens("int32")))) == 2
