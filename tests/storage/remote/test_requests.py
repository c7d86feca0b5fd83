"""What a rank asks of a store when it reads only some pieces or some columns."""

import gzip
import io
import json
import threading
from contextlib import closing
from copy import copy

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.main import feedline
from feedline.data.wanted import Wanted
from feedline.executors.ahead import Background
from feedline.formats.pieces import cutter
from feedline.storage.remote import expected, retries
from tests.formats.pieces.cutting import KINDS, parts_of, plain, rows_of, saved
from tests.storage.remote.web import _Handler

pytestmark = pytest.mark.filterwarnings("ignore:whole epochs with shard_by")
ROWS = 8000
_TEXT = np.random.default_rng(0).bytes(500 * ROWS).hex()
_CELLS = [_TEXT[at : at + 500] for at in range(0, len(_TEXT), 500)]
TABLE = pa.table({"n": range(ROWS), "text": _CELLS[:ROWS], "other": _CELLS[ROWS:]})  # 8 MB


def publish(web, suffix, files, group_rows=250):
    """The table in so many files. Returns their URL, and their bytes."""
    for file in range(files):
        rows, path = TABLE.slice(file * ROWS // files, ROWS // files), web.folder / f"{file:03}.{suffix}"
        if suffix == "parquet":
            pq.write_table(rows, path, group_rows, write_statistics=False)
        elif suffix == "arrow":
            with pa.ipc.new_file(path, rows.schema) as writer:
                writer.write_table(rows, group_rows)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows.to_pylist()))
    return f"{web.url}/*.{suffix}", sum(path.stat().st_size for path in web.folder.iterdir())


def numbers_in(pieces, chosen):
    numbers = []
    for piece in chosen:
        with closing(pieces.open(piece, None)) as reader:
            numbers += [
                row["n"] for rows in iter(lambda: reader.read(100), None) for row in pieces.join([(piece, rows)])
            ]
    return numbers


@pytest.mark.parametrize(
    ("suffix", "files"), [("parquet", 1), ("parquet", 40), ("arrow", 2), ("jsonl", 1), ("jsonl", 40)]
)
def test_a_rank_fetches_its_share_with_about_a_request_for_each_piece(web, suffix, files):
    url, size = publish(web, suffix, files)
    numbers = []
    for rank in range(4):
        stream = fl.stream(url)
        web.seen.clear()
        pieces = stream._pieces(False, None)
        sampled = web.sent()
        assert sampled < (300_000 if suffix == "jsonl" else 100_000)
        web.seen.clear()
        own = np.random.default_rng(0).permutation(len(pieces.sizes))[rank::4].tolist()
        numbers += numbers_in(pieces, own)
        assert web.sent() < 1.1 * pieces.sizes[own].sum() < 0.3 * size
        assert len(web.seen) <= len(own) + min(len(own), files - 1)
    assert sorted(numbers) == list(range(ROWS))


@pytest.mark.parametrize(("suffix", "files", "requests"), [("parquet", 8, 8), ("parquet", 40, 1), ("jsonl", 8, 1)])
def test_planning_asks_only_for_footers_or_one_sample(web, suffix, files, requests):
    stream = fl.stream(publish(web, suffix, files)[0])
    web.seen.clear()
    stream._pieces(False, None)
    assert len(web.seen) == len({seen.path for seen in web.seen}) == requests


def test_with_a_manifest_no_other_ranks_file_is_asked_for(s3):
    for file in range(6):
        pq.write_table(TABLE.slice(10 * file, 10), sink := io.BytesIO())
        s3.put(f"data/{file}.parquet", sink.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(pytest.importorskip("fsspec.config").conf, "s3", s3.options)
        assert CliRunner().invoke(feedline, ["index", f"{s3.url}/data"], catch_exceptions=False).exit_code == 0
    assert s3.system.exists(f"{s3.bucket}/data/_feedline")
    for source in "data", "data/*":
        assert len(list(fl.stream(f"{s3.url}/{source}", storage_options=s3.options))) == 60
    stream = fl.stream(f"{s3.url}/data", storage_options=s3.options)
    s3.system.rm([f"{s3.bucket}/data/{file}.parquet" for file in range(1, 5)])
    assert numbers_in(stream._pieces(True, None), [5]) == list(range(50, 60))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_only_the_wanted_columns_of_pieces_are_fetched(web, suffix):
    url, size = publish(web, suffix, 2)
    pieces = fl.stream(url)._pieces(False, Wanted(frozenset(["n", "text"])))
    rows = pieces.join(parts_of(pieces))
    assert rows.keep("n", "text").to_arrow().to_pydict() == TABLE.select(["n", "text"]).to_pydict()
    assert web.sent() < 0.55 * size


@pytest.mark.parametrize("shard_by", ["rows", "files"])
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(
    "narrow",
    [
        lambda rows: rows.keep("n"),
        lambda rows: rows.drop("text", "other"),
        lambda rows: rows.cast({"n": "int32"}).drop("text").rename({"n": "m"}).keep("m").rename({"m": "n"}),
        lambda rows: fl.concat([rows]).keep("n"),
    ],
)
def test_keep_and_drop_reach_the_files(web, suffix, narrow, shard_by):
    url, size = publish(web, suffix, 2, 2000)
    loader = fl.DataLoader(narrow(fl.stream(url)), 500, shuffle=True, shard_by=shard_by)
    for _ in range(2):  # the first pass also takes the sample for types, which under "rows" has every column
        web.seen.clear()
        assert sorted(n for batch in loader for n in batch["n"].tolist()) == list(range(ROWS))
    assert web.sent() < 0.1 * size


def test_a_large_piece_comes_in_parts_that_are_let_go(web, monkeypatch):
    monkeypatch.setattr(expected, "MOST_BYTES", 1 << 18)
    url, size = publish(web, "parquet", 1, ROWS)
    pieces = fl.stream(url)._pieces(False, None)
    with closing(pieces.open(0, None)) as reader:
        parts = [(0, reader.read(1))]
        assert web.sent() < 0.6 * size
        parts += [(0, rows) for rows in iter(lambda: reader.read(ROWS), None)]
        assert not reader._source.expect.__self__._expected._parts
    assert pieces.join(parts).to_arrow().to_pydict() == TABLE.to_pydict()
    assert web.sent() < 1.01 * size


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(("suffix", "steps"), [("jsonl", 5), ("parquet", 5), ("parquet", None), ("arrow", 5)])
@pytest.mark.parametrize("trouble", ["hangs", "fails"])
def test_ctrl_c_leaves_no_thread_that_waits_for_the_server(
    web, monkeypatch, new_threads, trouble, suffix, steps, planned
):
    url, _ = publish(web, suffix, 4)
    loader = fl.DataLoader(fl.stream(url), 10, True, shard_by="files", steps=steps, num_workers=1)
    if planned:
        loader.state_dict()
    asked = threading.Event()

    def troubled(handler, name, data):
        asked.set()
        web.released.wait() if trouble == "hangs" else handler._begin(503, {"Content-Length": 0})

    def interrupt(self):
        assert asked.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr(_Handler, "_file", troubled)
    monkeypatch.setattr(retries, "DELAYS", (60,) * 8)
    monkeypatch.setattr(Background, "__next__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(iter(loader))
    assert not [thread for thread in new_threads() if thread.name.startswith("feedline")]


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize(
    "kind", ["plain.jsonl", "packed.jsonl.gz", "quoted.csv", "a.parquet", "file.arrow", "stream.arrow", "megatron.bin"]
)
def test_a_server_that_drops_connections_loses_and_repeats_no_row(web, monkeypatch, new_threads, kind, counted):
    monkeypatch.setattr(cutter, "MOST_BYTES", 3000)
    local = saved(web.folder, kind, [0, 150, 3])
    asked, serve = set(), _Handler._file

    def cut_the_first_answer(handler, name, data):
        if (request := (name, handler.headers["Range"])) not in asked:
            asked.add(request)
            handler.server = copy(web)
            handler.server.drop_after = 500
        serve(handler, name, data)

    monkeypatch.setattr(_Handler, "_file", cut_the_first_answer)
    web.statuses.extend([None] * 6 + [503, None, 500])
    pieces = fl.stream(f"{web.url}/", KINDS[kind][1])._pieces(counted, None)
    assert rows_of(pieces) == plain(local)
    assert pieces.digest == local._pieces(counted, None).digest
    assert not [thread for thread in new_threads() if thread.name.startswith("feedline")]


@pytest.mark.parametrize("kind", ["plain.jsonl", "a.parquet", "megatron.bin"])
def test_pieces_come_from_every_kind_of_store(store, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(cutter, "MOST_BYTES", 4000)
    local = saved(tmp_path / "local", kind, [200, 9])
    for path in (tmp_path / "local").iterdir():
        store.put(f"data/{path.name}", path.read_bytes())
    stream = fl.stream(f"{store.url}/data", KINDS[kind][1], storage_options=store.options)
    for counted in False, True:
        assert rows_of(stream._pieces(counted, None)) == plain(local)


def test_a_compressed_file_is_one_request_also_from_a_server_that_ignores_ranges(web, monkeypatch):
    monkeypatch.setattr(expected, "MOST_BYTES", 1 << 18)
    web.ranges = False
    (web.folder / "a.txt.gz").write_bytes(gzip.compress("\n".join(_CELLS[:6000]).encode(), 1))
    pieces = fl.stream(f"{web.url}/a.txt.gz")._pieces(False, None)
    web.seen.clear()
    assert [row["text"] for row in rows_of(pieces)] == _CELLS[:6000]
    assert len(web.seen) == 1


def test_a_file_that_is_replaced_is_refused(web):
    pieces = fl.stream(publish(web, "parquet", 1)[0])._pieces(False, None)
    pq.write_table(TABLE.slice(1), web.folder / "000.parquet")
    with pytest.raises(fl.DataError, match="changed since it was listed"):
        numbers_in(pieces, [3])


def test_a_folder_is_listed_once_for_each_call(web):
    publish(web, "jsonl", 2)
    for calls in 1, 2:
        fl.stream(f"{web.url}/")
        assert web.targets.count("/") == 2 * calls  # whether it is a folder, and what it holds


def test_a_state_costs_no_request_and_fits_a_local_copy(web):
    def loader(source):
        return fl.DataLoader(fl.stream(source), 10, shuffle=True, steps=3, shard_by="files", **options)

    options = {"shuffle_buffer": 20, "num_workers": 0}
    with loader(publish(web, "parquet", 40)[0]) as remote, loader(web.folder) as local:
        list(remote)
        web.seen.clear()
        local.load_state_dict(remote.state_dict())
        assert not web.seen
        assert [batch["n"].tolist() for batch in local] == [batch["n"].tolist() for batch in remote]
    pq.write_table(TABLE.slice(0, 9), web.folder / "039.parquet")
    with pytest.raises(fl.StateError):
        loader(web.folder).load_state_dict(remote.state_dict())
