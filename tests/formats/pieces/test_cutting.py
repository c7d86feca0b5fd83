"""Together, the pieces of any files give each row once."""

import gzip
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.pieces import cutter, tokens
from tests.formats.pieces.cutting import KINDS, jsonl, parts_of, places_of, plain, rows_of, saved

pytestmark = pytest.mark.filterwarnings("ignore:whole epochs with shard_by")
either = pytest.mark.parametrize("counted", [False, True])


@either
@pytest.mark.parametrize("kind", KINDS)
def test_each_row_comes_once_from_any_states(tmp_path, monkeypatch, kind, counted):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        monkeypatch.setattr(cutter, "MOST_BYTES", int(rng.choice([50, 300, 1100])))
        monkeypatch.setattr(cutter, "FEW_FILES", 32 if seed % 2 else 0)
        counts = rng.permutation([0, 1, 0, int(rng.integers(2, 9)), int(rng.integers(50, 90))]).tolist()
        stream = saved(tmp_path / str(seed), kind, counts)
        pieces = stream._pieces(counted, None)
        parts = parts_of(pieces, rng)
        assert plain(pieces.join(parts)) == plain(stream)
        assert sum(len(rows) for _, rows in parts) == sum(counts)
        if counted:
            found = np.bincount([piece for piece, _ in parts], [len(rows) for _, rows in parts], len(pieces.sizes))
            assert pieces.counts.tolist() == found.tolist()
        else:
            assert pieces.counts is None


@either
@pytest.mark.parametrize("kind", KINDS)
def test_one_large_file_is_cut_where_its_format_allows(tmp_path, small, kind, counted):
    stream = saved(tmp_path, kind, [200])
    pieces, cut = stream._pieces(counted, None), KINDS[kind][2 + counted]
    assert len(pieces.sizes) == 1 if cut is False else len(pieces.sizes) > 10
    assert pieces.sizes.sum() == pytest.approx(stream._files[0].size, abs=1)

    places, known = places_of(pieces.join(parts_of(pieces))), places_of(next(stream._chunks(200)))
    if places[0].unit == "byte":
        assert not counted
        data = Path(places[0].path).read_bytes()
        for n, place in enumerate(places):
            assert data[place.record :].startswith((b'{"n": %d,' % n, b"%d " % n))
    else:
        assert places == known


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_cut_at_every_byte(write, monkeypatch, end):
    lines = ["", "a", "", "", "long " * 9, "é", "b", ""]
    stream = fl.stream(write("a.txt", "\ufeff" + end.join(lines) + end))
    for size in range(1, 9):
        monkeypatch.setattr(cutter, "MOST_BYTES", size)
        assert [row["text"] for row in rows_of(stream._pieces(False, None))] == lines


@either
def test_a_bad_record_is_named_by_its_line_or_its_byte(write, small, counted):
    before = jsonl(range(150))
    pieces = fl.stream(write("a.jsonl", before + b'{"n": \n' + jsonl(range(9))))._pieces(counted, None)
    where = f"line {before.count(10) + 1}" if counted else f"byte {len(before)}"
    with pytest.raises(fl.DataError, match=f"a.jsonl, {where}: invalid JSON"):
        rows_of(pieces)


@either
@pytest.mark.parametrize("kind", ["plain.jsonl", "quoted.csv", "a.parquet", "file.arrow", "a.tar", "megatron.bin"])
def test_the_digest_is_that_of_a_copy_and_of_no_other_files(tmp_path, small, kind, counted):
    def digest(folder):
        return fl.stream(tmp_path / folder, KINDS[kind][1])._pieces(counted, None).digest

    saved(tmp_path / "a", kind, [30, 40])
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copy)
    saved(tmp_path / "other", kind, [31, 39])
    shutil.copytree(tmp_path / "a", tmp_path / "same sizes")
    KINDS[kind][0](tmp_path / "same sizes" / f"000-{kind}", [*range(28, -1, -1), 29])
    assert digest("a") == digest("copy")
    assert digest("a") not in (digest("other"), digest("same sizes"))


@either
@pytest.mark.parametrize("kind", ["plain.jsonl", "a.parquet", "file.arrow", "megatron.bin"])
def test_threads_open_and_read_pieces_at_once(tmp_path, small, kind, counted):
    stream = saved(tmp_path, kind, [100, 150, 50])
    pieces = stream._pieces(counted, None)

    def read(piece):
        with closing(pieces.open(piece, None)) as reader:
            return [(piece, rows) for rows in iter(lambda: reader.read(3), None)]

    with ThreadPoolExecutor(16) as pool:
        parts = [part for found in pool.map(read, range(len(pieces.sizes))) for part in found]
    assert plain(pieces.join(parts)) == plain(stream)


@either
@pytest.mark.parametrize("kind", ["plain.jsonl", "a.parquet", "megatron.bin"])
def test_a_member_of_a_zip_is_one_piece(tmp_path, small, kind, counted):
    rows = plain(saved(tmp_path / "data", kind, [60, 70]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "data").iterdir():
            archive.write(path, path.name)
    pieces = fl.stream(tmp_path / "a.zip", KINDS[kind][1])._pieces(counted, None)
    assert (len(pieces.sizes), rows_of(pieces)) == (2, rows)


@pytest.mark.parametrize(
    ("total", "size", "count"), [(1 << 17, 1 << 11, 64), (1 << 30, 1 << 20, 1024), (1 << 50, 1 << 34, 1 << 16)]
)
def test_the_size_of_pieces_never_changes_and_bounds_their_count(total, size, count):
    assert cutter.piece_bytes(total) == size
    assert len(cutter.even_ranges(np.array([total]), size)) == count


def test_ranges_of_many_parquet_files_are_no_smaller_than_their_row_groups(tmp_path, small, monkeypatch):
    monkeypatch.setattr(cutter, "FEW_FILES", 2)
    for file in range(5):
        pq.write_table(pa.table({"n": range(file * 4000, (file + 1) * 4000)}), tmp_path / f"{file}.parquet", 1000)
    parts = parts_of(pieces := fl.stream(tmp_path)._pieces(False, None))
    assert len(pieces.sizes) == len({piece for piece, _ in parts}) == 20


@either
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_columns_have_the_forms_that_all_ranks_reading_all_rows_give(tmp_path, suffix, counted):
    for file in range(2):
        late = pa.array([1.5] * 50) if file else pa.nulls(50)
        rows = pa.table({"fixed": [[1, 2]] * 50, "ragged": [[1], [2, 3, 4]] * 25, "late": late})
        with (pq.ParquetWriter if suffix == "parquet" else pa.ipc.new_file)(
            tmp_path / f"{file}.{suffix}", rows.schema
        ) as writer:
            writer.write_table(rows)
    pieces = fl.stream(tmp_path)._pieces(counted, None)
    with closing(pieces.open(0, None)) as reader:
        chunk = pieces.join([(0, reader.read(1))])
    assert repr(chunk) == repr(next(fl.stream(tmp_path)._chunks(1)))
    assert "fixed: int64[2], ragged: int64[*], late: float64" in repr(chunk)


@pytest.mark.parametrize("name", ["flat.bin", "flat.bin.gz"])
def test_a_long_flat_array_is_cut_into_rows_for_pack_unless_rows_are_counted(write, small, monkeypatch, name):
    monkeypatch.setattr(tokens, "LONG_TOKENS", 100)
    monkeypatch.setattr(tokens, "ROW_TOKENS", 64)
    data = np.arange(1000, dtype="u2").tobytes()
    stream = fl.stream(write(name, gzip.compress(data) if name.endswith("gz") else data), fl.Tokens("u2"))
    rows = [row["input_ids"] for row in rows_of(stream._pieces(False, None), np.random.default_rng(0))]
    assert rows == [list(range(start, min(1000, start + 64))) for start in range(0, 1000, 64)]
    assert rows_of(stream._pieces(True, None)) == [{"input_ids": list(range(1000))}]


@either
@pytest.mark.parametrize("kind", ["a.parquet", "file.arrow"])
def test_a_file_that_is_cut_short_is_named(tmp_path, small, kind, counted):
    saved(tmp_path, kind, [50, 50])
    (path := tmp_path / f"001-{kind}").write_bytes(path.read_bytes()[:-30])
    with pytest.raises(fl.DataError, match=f"001-{kind}: .* cut short"):
        rows_of(fl.stream(tmp_path)._pieces(counted, None))


@pytest.mark.parametrize("kind", ["a.parquet", "file.arrow"])
def test_damage_to_a_footer_is_an_error_or_harmless(tmp_path, small, kind):
    saved(tmp_path, kind, [30])
    data, rng = (path := tmp_path / f"000-{kind}").read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(data) - 400, len(data), 60).tolist():
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << int(rng.integers(8))]) + data[at + 1 :])
        try:
            rows = rows_of(fl.stream(path)._pieces(False, None))
        except fl.DataError:
            continue
        assert len(rows) == len(list(fl.stream(path)))


@either
def test_a_readers_function_runs_on_one_thread_at_a_time(write, tmp_path, counted):
    running, most = [], []

    def numbers(file):
        for line in file:
            running.append(1)
            time.sleep(0.001)
            most.append(len(running))
            running.pop()
            yield {"n": [int(line)]}

    for file in range(8):
        write(f"data/{file}.numbers", "".join(f"{5 * file + n}\n" for n in range(5)))
    options = {"shuffle": True, "shard_by": "files", "steps": None if counted else 1}
    (batch,) = fl.DataLoader(fl.stream(tmp_path / "data", fl.Reader(numbers)), 40, **options)
    assert (sorted(batch["n"].tolist()), max(most)) == (list(range(40)), 1)


def test_ranks_pack_each_token_of_one_flat_array_once(write, monkeypatch):
    monkeypatch.setattr(tokens, "LONG_TOKENS", 100)
    monkeypatch.setattr(tokens, "ROW_TOKENS", 64)
    rows = fl.stream(write("flat.bin", np.arange(1 << 15, dtype="u2").tobytes()), fl.Tokens("u2"))
    packed, options = rows.pack("input_ids", 32, split=True), {"shuffle": True, "shard_by": "files", "steps": 4}
    found = [batch["input_ids"] for rank in range(4) for batch in fl.DataLoader(packed, 64, shard=(rank, 4), **options)]
    assert np.sort(np.concatenate(found), axis=None).tolist() == list(range(1 << 15))


@either
def test_a_small_sample_goes_on_until_every_column_has_a_value(write, counted):
    lines = [f'{{"text": "{"x" * 100}", "late": {"null" if n < 4000 else n}}}\n' for n in range(5000)]
    stream = fl.stream(write("a.jsonl", "".join(lines)))
    assert rows_of(stream._pieces(counted, None))[-1]["late"] == 4999
