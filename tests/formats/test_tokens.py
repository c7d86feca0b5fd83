import gzip
import json
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

SEQUENCES = [[1, 2, 3], [4], [], [5, 6]]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_pair(name, sequences=SEQUENCES, documents=None, code=8, dtype="<u2"):
    sizes = np.array([len(sequence) for sequence in sequences], "<i4")
    documents = np.array(range(len(sizes) + 1) if documents is None else documents, "<i8")
    pointers = ((sizes.cumsum() - sizes) * np.dtype(dtype).itemsize).astype("<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sizes), len(documents))
    Path(f"{name}.idx").write_bytes(header + sizes.tobytes() + pointers.tobytes() + documents.tobytes())
    np.array([token for sequence in sequences for token in sequence], dtype).tofile(f"{name}.bin")


def lists(source):
    return [row["input_ids"].tolist() for row in source]


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_real_files_give_what_is_expected(opener, shared):
    for name, expected in json.loads((shared / "megatron/expected.json").read_text()).items():
        (batch,) = fl.DataLoader(opener(shared / f"megatron/{name}.bin"), 10_000)
        ids = batch["input_ids"]
        assert (len(ids), len(ids) + 1) == (expected["sequences"], expected["doc_idx_len"])
        assert (ids.values.dtype, len(ids.values)) == (expected["dtype"], expected["tokens"])
        assert ids.values.sum(dtype=np.int64) == expected["token_sum"]
        assert ids.lengths[:5].tolist() == expected["first_sizes"]
        assert ids.values[:10].tolist() == expected["first_tokens"]


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_real_documents_pack_whole_over_98_percent_full(opener, shared):
    source = opener(shared / "megatron/meg-gpt2-openwebtext_text_document.bin")
    short = source.filter(lambda row: len(row["input_ids"]) <= 2048)
    sequences = lists(short.pack("input_ids", 2048, split=False))
    assert max(map(len, sequences)) == 2048
    assert sum(map(len, sequences)) == sum(map(len, lists(short))) > 0.98 * 2048 * len(sequences)


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
@pytest.mark.parametrize("format", [None, fl.Tokens()])
@pytest.mark.parametrize("source", [".", "*", "*.bin", "*.idx", ["a.idx", "b.bin"]])
def test_a_pair_is_read_once_however_it_is_named(opener, format, source):
    write_pair("a")
    write_pair("b", [[70_000], [8]], code=4, dtype="<i4")
    rows = pickle.loads(pickle.dumps(opener(source, format)))
    assert lists(rows) == [*SEQUENCES, [70_000], [8]]
    batches = list(fl.DataLoader(rows, 1, shuffle=True))
    assert sorted(batch["input_ids"].tolist()[0] for batch in batches) == sorted(lists(rows))
    assert {batch["input_ids"].values.dtype.name for batch in batches} == {"int32"}


@pytest.mark.parametrize("source", ["A.BIN", "A.IDX", "."])
def test_a_pair_may_have_upper_case_suffixes(source):
    write_pair("a")
    Path("a.bin").rename("A.BIN")
    Path("a.idx").rename("A.IDX")
    assert lists(fl.read(source)) == SEQUENCES


@pytest.mark.parametrize(
    ("documents", "expected"),
    [([0, 2, 4], [[1, 2, 3, 4], [5, 6]]), ([0], SEQUENCES), ([], SEQUENCES), ([0, 2], [[1, 2, 3, 4], [], [5, 6]])],
)
def test_a_row_is_a_document_of_one_sequence_or_more(documents, expected):
    write_pair("a", documents=documents)
    assert lists(fl.read("a.bin")) == expected


def test_empty_and_compressed_pairs():
    write_pair("empty", [])
    assert repr(fl.read("empty.bin")) == "Dataset(0 rows; input_ids: uint16[*])"
    write_pair("a")
    for name in ("a.bin", "a.idx"):
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    assert lists(fl.read("a.bin.gz")) == SEQUENCES


def test_flat_arrays():
    tokens = np.array([0x8B1F, 8, 3, 4], "<u2")  # which begin as gzip does
    tokens.tofile("raw.bin")
    tokens.tofile("headless.npy")
    np.save("vector.npy", tokens)
    np.save("matrix.npy", tokens.reshape(2, 2))
    Path("llm_c.bin").write_bytes(np.array([20240520, 1, 4] + [0] * 253, "<i4").tobytes() + tokens.tobytes())
    for name, dtype in [("raw.bin", "uint16"), ("headless.npy", np.uint16), ("vector.npy", None), ("llm_c.bin", None)]:
        assert lists(fl.read(name, fl.Tokens(dtype))) == [tokens.tolist()]
    assert lists(fl.stream("matrix.npy", fl.Tokens())) == tokens.reshape(2, 2).tolist()


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_packing_flat_files_touches_only_the_tokens_that_are_asked_for(opener):
    for name in "ab":
        np.arange(1_000_000, dtype="<u4").tofile(f"{name}.bin")
    source = opener("*.bin", fl.Tokens("uint32")).cast({"input_ids": "int64"}).rename({"input_ids": "ids"})
    packed = source.keep("ids").pack("ids", 1001, split=True)
    next(iter(packed))  # loads the kernels
    tracemalloc.start()
    try:
        batch = next(iter(fl.DataLoader(packed, 2, shard=(499, 500), num_workers=0)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["ids"][1].tolist() == [999_999, *range(1000)]
    assert peak < 1_000_000


@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_worker_processes_give_the_same_packed_batches(opener):
    write_pair("a")
    packed = opener("a.bin").pack("input_ids", 3, split=True, overlap=1).map(lambda row: {"ids": row["input_ids"]})
    with fl.DataLoader(packed, 2, num_workers=2, pad=0) as loader:
        assert [batch["ids"].tolist() for batch in loader] == [[[1, 2, 3], [3, 4, 5]], [[5, 6]]]


def test_every_damage_to_an_index_is_caught_or_keeps_all_tokens():
    write_pair("a")
    sound = Path("a.idx").read_bytes()
    for place in range(len(sound)):
        Path("a.idx").write_bytes(sound[:place])
        with pytest.raises(fl.DataError, match=r"a\.idx"):
            fl.read("a.bin")
        Path("a.idx").write_bytes(sound[:place] + bytes([sound[place] ^ 0x81]) + sound[place + 1 :])
        with pytest.raises(fl.DataError, match=r"a\.idx"):
            fl.read("a.bin")


def test_errors_name_the_way_out():
    write_pair("a")
    write_pair("cut")
    Path("cut.bin").write_bytes(b"\1\0")
    Path("lone.idx").write_bytes(Path("a.idx").read_bytes())
    Path("odd.bin").write_bytes(b"\1\0\2")
    np.save("floats.npy", np.zeros(3))
    np.save("short.npy", np.arange(3))
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:-8])
    for name, format, message in [
        ("a.bin", fl.Tokens("int32"), "its tokens are uint16, not int32"),
        ("cut.bin", None, "lists 6 tokens of uint16, but its .bin has 2 bytes"),
        ("lone.idx", fl.Tokens(), "no .bin beside it"),
        ("odd.bin", None, r"Tokens\(dtype="),
        ("odd.bin", fl.Tokens(), "type of its tokens is unknown"),
        ("odd.bin", fl.Tokens("uint16"), "not a whole number of uint16 tokens"),
        ("floats.npy", fl.Tokens(), r"float64\[3\]"),
        ("short.npy", fl.Tokens(), "cut short"),
    ]:
        with pytest.raises(fl.DataError, match=message):
            fl.read(name, format)
    with pytest.raises(ValueError, match="integer type"):
        fl.Tokens("float32")
    with pytest.raises(fl.DataError, match=r'a\.bin, record 0, column "input_ids": this document has 3 tokens'):
        fl.read("a.bin").pack("input_ids", 2, split=False)


def test_a_file_that_changes_while_it_is_mapped_is_an_error():
    write_pair("a")
    rows = fl.read("a.bin")
    with Path("a.bin").open("ab") as file:
        file.write(b"\0\0")
    with pytest.raises(fl.DataError, match="changed while it was in use"):
        rows[0]


def test_rows_that_a_stream_holds_outlive_a_cut_of_their_file():
    np.save("a.npy", np.arange(40_000, dtype="uint16").reshape(-1, 8))
    packed = fl.stream("a.npy", fl.Tokens()).pack("input_ids", 12, split=True).repeat()
    batches = iter(fl.DataLoader(packed, 10, shuffle=True, shuffle_buffer=500, num_workers=0))
    next(batches)
    Path("a.npy").write_bytes(b"")
    with pytest.raises(fl.DataError, match="changed while it was in use"):
        list(batches)
