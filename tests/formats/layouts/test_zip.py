import gzip
import io
import os
import pickle
import random
import shutil
import struct
import warnings
import zipfile
from pathlib import Path

import psutil
import pytest

import feedline as fl
from feedline.formats.records import reader

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
PNG = b"\x89PNG\r\n\x1a\n"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def lines(*numbers):
    return "".join(f'{{"n": {n}}}\n' for n in numbers)


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_is_read_as_a_folder(method, put, numbers):
    members = {"x/b.jsonl": lines(*range(2, 500)), "x/a.jsonl.gz": gzip.compress(lines(0, 1).encode()), "x/": ""}
    put({"a.ZIP": zipped(members | {"README.txt": "x", "__MACOSX/x/._b.jsonl": "x", "x/stats.json": "{}"}, method)})
    assert numbers("d/a.ZIP") == numbers("d/*.ZIP") == numbers("d") == list(range(500))


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".tfrecord"])
def test_binary_formats(suffix, numbers):
    Path("d").mkdir()
    fl.write({"n": list(range(9))}, f"d/a{suffix}", shards=2)
    assert numbers(shutil.make_archive("a", "zip", "d")) == list(range(9))


def test_a_pair_of_token_files(source):
    Path("d").mkdir()
    fl.write({"input_ids": [[1, 2], [3]]}, "d/a.bin", fl.Tokens())
    assert [row["input_ids"].tolist() for row in source(shutil.make_archive("a", "zip", "d"), fl.Tokens())] == [
        [1, 2],
        [3],
    ]


def test_a_path_goes_on_inside_it(put, numbers):
    put({"a.zip": zipped({"x/1.jsonl": lines(1), "x\\y\\2.jsonl": lines(2), "./3.jsonl": lines(3), "4.csv": "n\n4\n"})})
    inside = {"x": [1, 2], "x/1.jsonl": [1], "*.jsonl": [3], "**/*.jsonl": [3, 1, 2], "{3,x/1}.jsonl": [3, 1]}
    assert {path: numbers(f"d/a.zip/{path}") for path in inside} == inside
    with pytest.raises(fl.DataError, match=r'"d/a.zip/\*.csv" or format=fl.CSV'):
        numbers("d/a.zip")
    assert numbers("d/a.zip/*.csv") == [4]
    with pytest.raises(FileNotFoundError, match=r"a.zip/z"):
        numbers("d/a.zip/z")


def test_a_folder_or_another_file_may_be_named_like_a_zip(put, numbers):
    put({"a.zip/b.jsonl": [1], "c.zip": [2]})
    assert numbers("d/a.zip") + numbers("d/a.zip/b.jsonl") + numbers("d/c.zip") == [1, 1, 2]


def test_splits_as_kaggle_serves_them(put, numbers):
    inner = {f"{name}.csv.zip": zipped({f"{name}.csv": f"n\n{n}\n"}) for n, name in enumerate(["train", "test"])}
    put(inner | {"sample_submission.csv": [9]})
    put({"all.zip": zipped(inner)}, ".")
    for root in "d", "all.zip":
        assert numbers(root, split="train") + numbers(root, split="test") == [0, 1]
    with pytest.warns(UserWarning, match=r'but not "test.csv.zip"'):
        assert numbers("d") == [9]


def test_a_zip_beside_what_was_unpacked_from_it_is_left_out(put, numbers):
    assert numbers(put({"a.jsonl": [1], "a.jsonl.zip": zipped({"a.jsonl": lines(1)})})) == [1]


def test_errors_name_the_member_and_its_line(put):
    put({"a.zip": zipped({"é.jsonl": lines(1) + "{\n" + lines(2)})})
    with pytest.warns(UserWarning, match="bad"), pytest.raises(fl.DataError, match=r"d/a.zip/é.jsonl, line 2"):
        fl.read("d/a.zip")[1]


@pytest.mark.parametrize("shard_by", ["rows", "files"])
def test_a_loader_resumes_in_it_and_leaves_it_closed(shard_by, put, tmp_path):
    warnings.filterwarnings("ignore", ".*feedline index")
    put({"a.zip": zipped({f"{n}.jsonl": lines(*range(10 * n, 10 * n + 10)) for n in range(8)})})
    rows = pickle.loads(pickle.dumps(fl.stream("d/a.zip")))
    first, second = (fl.DataLoader(rows, 7, shuffle=True, shuffle_buffer=8, shard_by=shard_by) for _ in range(2))
    with first, second:
        batches = iter(first)
        seen = [next(batches)["n"].tolist() for _ in range(3)]
        second.load_state_dict(first.state_dict())
        rest = [batch["n"].tolist() for batch in second]
        assert rest == [batch["n"].tolist() for batch in batches]
    assert sorted(n for batch in seen + rest for n in batch) == list(range(80))
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_a_large_member_that_fits_in_memory(put):
    put({"a.zip": zipped({"a.csv": "n,word\n" + f"1,{'w' * 1000}\n" * 5000})})
    assert fl.read("d/a.zip").column("n").sum() == 5000


def test_a_changed_archive_is_refused(put):
    rows = fl.stream(put({"a.zip": zipped({"a.jsonl": lines(1)})}))
    put({"a.zip": zipped({"a.jsonl": lines(1, 2)})})
    with pytest.raises(fl.DataError, match=r"a.zip: the file changed"):
        list(rows)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_the_right_rows_or_an_error(method, put):
    whole, rng = zipped({"a.jsonl": lines(*range(30))}, method), random.Random(method)
    for place in rng.sample(range(len(whole)), 120):
        put(
            {
                "a.zip": whole[:place]
                + bytes([whole[place] ^ 1 << rng.randrange(8)]) * (place % 9 > 0)
                + whole[place + 1 :]
            }
        )
        try:
            assert fl.read("d/a.zip", fl.JSONL()).column("n").tolist() == list(range(30))
        except (fl.DataError, FileNotFoundError):
            continue


@pytest.mark.parametrize(("offset", "value", "cause"), [(8, 1, "password"), (10, 9, "Deflate64")])
def test_what_python_cannot_unpack_is_named(offset, value, cause, put, numbers):
    data = bytearray(zipped({"a.jsonl": lines(1)}))
    struct.pack_into("<H", data, data.index(b"PK\1\2") + offset, value)
    with pytest.raises(fl.DataError, match=f"a.zip/a.jsonl: .*{cause}.*Unpack the archive"):
        numbers(put({"a.zip": bytes(data)}))


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_member_is_held_to_the_limit_on_a_record(method, put, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1 << 20)
    put({"a.zip": zipped({"a.txt": b"a" * (8 << 20)}, method), "b.zip": zipped({"a.png": bytes(2 << 20)}, method)})
    for source in fl.read, fl.stream:
        with pytest.raises(fl.DataError, match="no record ends within 1 MiB"):
            list(source("d/a.zip"))
        with pytest.raises(fl.DataError, match=r"a.png: it unpacks to more than 1 MiB"):
            source("d/b.zip")


def test_members_that_share_their_bytes_are_refused(put, source):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "a\n" * 1000)
        archive.filelist *= 9
    with pytest.raises(fl.DataError, match="share their bytes"):
        source(put({"a.zip": data.getvalue()}))


@pytest.mark.parametrize("top", ["", "pets/", "dataset-v2/"])
def test_class_folders(top, put, source):
    members = {f"{top}{name}": PNG + name.encode() for name in ("dog/1.png", "cat/2.png", "cat/3.png")}
    put({"pets.zip": zipped(members | {f"__MACOSX/{top}cat/._2.png": "x"})})
    for rows in source("d/pets.zip"), source(f"d/pets.zip/{top}", fl.ImageFolder()):
        assert rows.classes == {"label": ["cat", "dog"]}
        assert [(row["image"][8:], row["label"]) for row in rows] == [
            (b"cat/2.png", 0),
            (b"cat/3.png", 0),
            (b"dog/1.png", 1),
        ]


def test_splits_of_class_folders(put):
    put({"a.zip": zipped(dict.fromkeys(["pets/train/cat/1.png", "pets/train/dog/1.png", "pets/val/dog/1.png"], PNG))})
    assert fl.read("d/a.zip", split="validation").column("label").tolist() == [1]


def test_nothing_is_unpacked_outside_the_cache(put, tmp_path):
    put({"a.zip": zipped({"cat/1.png": PNG, "../../escaped.png": PNG})})
    with pytest.raises(fl.DataError, match="no local file can have this name"):
        fl.read("d/a.zip", fl.ImageFolder())
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).parent.glob("escaped.png"))
