"""What holds for every kind of store."""

import gzip
import json
import os
import pickle
import struct
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.storage.paths import find_files
from feedline.storage.remote.upload import Upload

COUNT = 20_000
TEXTS = [np.random.default_rng(n).bytes(8).hex() for n in range(100)] * (COUNT // 100)
TABLE = pa.table({"n": range(COUNT), "text": TEXTS})
JSONL = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist()).encode()


def saved(save):
    sink = pa.BufferOutputStream()
    save(sink)
    return sink.getvalue().to_pybytes()


def ipc(sink):
    with pa.ipc.new_file(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, 3000)


FILES = {
    "a.csv": ("n,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(TEXTS))).encode(),
    "a.jsonl": JSONL,
    "a.jsonl.zst": pa.compress(JSONL, "zstd", asbytes=True),
    "no suffix": gzip.compress(JSONL),
    "a.parquet": saved(lambda sink: pq.write_table(TABLE, sink, 7000, use_dictionary=False, compression="none")),
    "a.arrow": saved(ipc),
}


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.mark.parametrize("name", FILES)
def test_formats_are_streamed_with_nothing_written_and_read(store, name):
    store.put(name, FILES[name])
    for source in fl.stream, fl.read:
        assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())
        (batch,) = fl.DataLoader(source(f"{store.url}/{name}", storage_options=store.options), COUNT)
        assert (batch["n"].tolist(), batch["text"]) == (list(range(COUNT)), TEXTS)


def test_urls_name_the_files_that_paths_do(store, tmp_path):
    names = ["d/b.csv", "d/a b.csv", "d/a.CSV.gz", "d/sub/c.csv", "d/sub.csv", "[v1]/e.csv", "d/x.png", "d/README.txt"]
    for name in [*names, "d/.hidden.csv", "d/_SUCCESS", "d/_logs/f.csv", "d/é.csv"]:
        store.put(name, name.encode())
        (tmp_path / "here" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "here" / name).write_text(name, "utf-8")

    def contents(root, source):
        return [file.sample() for file in find_files(f"{root}/{source}", [".csv"], store.options)]

    for source in "d", "d/", "d/*", "d/[ab].*", "d/**/*.csv", "**/c.csv", "*/sub/c.csv", "d/s*b", "[v1]/*.csv":
        assert contents(store.url, source) == contents(tmp_path / "here", source), source
    for source, message in ("d/no.csv", "No such file"), ("d/*.jsonl", "No file matches"), ("no/*", "No (such )?file"):
        with pytest.raises(FileNotFoundError, match=message):
            contents(store.url, source)


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_a_state_moves_between_remote_files_and_their_local_copies(store, tmp_path, source):
    for name in "a.jsonl", "b.jsonl":
        store.put(f"d/{name}", JSONL)
        (tmp_path / name).write_bytes(JSONL)
    remote = pickle.loads(pickle.dumps(source(f"{store.url}/d", storage_options=store.options)))
    local, there = (
        fl.DataLoader(rows, 500, True, shuffle_buffer=900) for rows in (source(tmp_path / "*.jsonl"), remote)
    )
    whole = numbers(local)
    local.set_epoch(0)
    begun = numbers(islice(local, 47))
    there.load_state_dict(local.state_dict())
    assert begun + numbers(there) == whole


def test_a_large_file_is_indexed_and_its_errors_name_the_url(store, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    store.put("a.csv", b"a,b\n1,2\n3\n4,5\n")
    with pytest.warns(UserWarning, match="1 of 3 records"):
        ds = fl.read(f"{store.url}/a.csv", storage_options=store.options)
    assert ds[2] == {"a": 4, "b": 5}
    with pytest.raises(fl.DataError) as caught:
        ds[1]
    assert (caught.value.path, caught.value.record) == (f"{store.url}/a.csv", 3)


def test_a_new_version_is_downloaded_again_and_never_mixed_into_a_stream(store):
    store.put("a.jsonl", JSONL)
    url = f"{store.url}/*.jsonl"
    rows = fl.stream(url, storage_options=store.options)
    assert fl.read(url, storage_options=store.options)[0]["n"] == 0
    store.put("a.jsonl", JSONL.replace(b'"n"', b'"m"'))
    assert fl.read(url, storage_options=store.options).columns == ["m", "text"]
    with pytest.raises(fl.DataError, match=r"a\.jsonl: the file changed"):
        list(rows)


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_an_empty_file_is_named(store, source):
    store.put("a.csv", b"")
    with pytest.raises(fl.DataError, match=r"/a\.csv: the file is empty"):
        list(source(f"{store.url}/a.csv", storage_options=store.options))


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_folders_of_classes(store, source):
    for name in "cat/a b.jpg", "cat/.hidden.jpg", "dog/deep/_c.png", "dog/notes.txt":
        store.put(f"pets/{name}", name.encode())
    pets = source(f"{store.url}/pets", storage_options=store.options)
    assert list(pets) == [{"image": b"cat/a b.jpg", "label": 0}, {"image": b"dog/deep/_c.png", "label": 1}]
    assert pets.classes == {"label": ["cat", "dog"]}
    notes = source(f"{store.url}/pets/*/*.txt", fl.TextFolder(), storage_options=store.options)
    assert (list(notes), notes.classes) == ([{"text": "dog/notes.txt", "label": 0}], {"label": ["dog"]})


def test_paths_and_urls_may_share_a_list(store, tmp_path):
    store.put("a.txt", b"there\n")
    (tmp_path / "b c.txt").write_text("here\n")
    names = [tmp_path / "b c.txt", f"{store.url}/a.txt", (tmp_path / "b c.txt").as_uri(), f"{store.url}/a.txt"]
    assert fl.read(names, storage_options=store.options).column("text") == ["here", "there"] * 2


def test_a_listing_goes_on_past_its_first_page(s3):
    from moto.s3.models import s3_backends

    for n in range(1_005):  # straight into the server, as a thousand requests would take long
        s3_backends["123456789012"]["aws"].put_object(s3.bucket, f"d/{n:04}.txt", b"x")
    for source in "d", "d/*.txt":
        found = find_files(f"{s3.url}/{source}", options=s3.options)
        assert [file.name for file in found] == [f"{s3.url}/d/{n:04}.txt" for n in range(1_005)]


@pytest.mark.parametrize(
    ("url", "options", "error", "message"),
    [
        ("s4://bucket/a.csv", None, ValueError, "no s4:// URLs"),
        ("simplecache::memory://a.csv", None, ValueError, "chained"),
        ("zip://a.csv::memory://a.zip", None, ValueError, "chained"),
        ("memory://a.csv", "anon", TypeError, "must be a dict"),
    ],
)
def test_wrong_arguments(url, options, error, message):
    with pytest.raises(error, match=message):
        fl.stream(url, storage_options=options)


def test_a_missing_driver_is_named(monkeypatch):
    from fsspec.registry import known_implementations

    # Under a scheme of its own: fsspec keeps the real driver of gs:// once another test has used it.
    absent = known_implementations["gs"] | {"class": "not_installed.System"}
    monkeypatch.setitem(known_implementations, "absent", absent)
    with pytest.raises(ImportError, match=r"absent:// URLs need a driver.*install gcsfs"):
        fl.read("absent://bucket/a.csv")


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("name", ["t.bin", "t.idx", "t.*"])
def test_token_files_find_their_other_half(store, source, name):
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, 2, 3)
    store.put("d/t.idx", header + struct.pack("<2i2q3q", 2, 1, 0, 4, 0, 1, 2))
    store.put("d/t.bin", struct.pack("<3H", 7, 8, 9))
    rows = source(f"{store.url}/d/{name}", storage_options=store.options)
    assert [row["input_ids"].tolist() for row in rows] == [[7, 8], [9]]


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "a.parquet", "a.jsonl"])
def test_shards_are_written_to_s3_and_read_back(s3, name):
    url = f"{s3.url}/out/{name}"
    written = fl.write({"n": list(range(9))}, url, shards=2, storage_options=s3.options)
    assert written == [url.replace("/a.", f"/a-0000{n}-of-00002.") for n in range(2)]
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())
    for source in fl.stream, fl.read:
        assert numbers(fl.DataLoader(source(f"{s3.url}/out", storage_options=s3.options), 4)) == list(range(9))
    with pytest.raises(FileExistsError, match=written[0]):
        fl.write({"n": [1]}, url, storage_options=s3.options)


def test_a_failed_write_leaves_no_shard(s3, monkeypatch):
    rows = fl.as_dataset({"n": [1, 0]})
    with pytest.raises(ZeroDivisionError):
        fl.write(rows.map(lambda row: {"n": 1 // int(row["n"])}), f"{s3.url}/a.jsonl", storage_options=s3.options)
    send = Upload._send

    def second_fails(self, path):
        if "00001-of" in path.name:
            raise PermissionError
        send(self, path)

    monkeypatch.setattr(Upload, "_send", second_fails)
    with pytest.raises(PermissionError):
        fl.write(rows, f"{s3.url}/a.jsonl", shards=2, storage_options=s3.options)
    assert not s3.system.ls(s3.bucket)
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())


def test_http_is_not_written(web):
    with pytest.raises(ValueError, match=r"a\.jsonl cannot be written"):
        fl.write({"n": [1]}, f"{web.url}/a.jsonl?token=1")


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_tar_archives(store, tmp_path, source):
    (tmp_path / "0.bin").write_bytes(JSONL)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in "0.bin", "1.bin":
            archive.add(tmp_path / "0.bin", name)
    store.put("a.tar", (tmp_path / "a.tar").read_bytes())
    rows = source(f"{store.url}/*.tar", storage_options=store.options)
    assert list(rows) == [{"key": key, "bin": JSONL} for key in "01"]
