"""What CSV, JSONL and Lines share: bad records, the index, the cache and the limits."""

import gzip
import json
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.formats.records import format as record_format
from feedline.formats.records import reader

NUMBERS = "n,text\n" + "".join(f'{n},"row\n{n}"\n' for n in range(500))


def cached():
    return [path for path in Path(os.environ["FEEDLINE_CACHE"]).iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("a.csv", b"7", "expected 2 cells, found 1"),
        ("a.csv", b"7,a,b", "expected 2 cells, found 3"),
        ("a.csv", b"4O,a", 'column "n": expected an integer, found "4O"'),
        ("a.csv", b"7,\xff", "not valid text"),
        ("a.jsonl", b'{"n": 7, "text": "a"', "invalid JSON at character 21"),
        ("a.jsonl", b'{"n": [7], "text": "a"}', r'column "n": expected an integer, found \[7\]'),
        ("a.jsonl", b'{"n": 7, "text": "\xff"}', "not valid text"),
    ],
)
def test_a_bad_record_keeps_its_place_and_can_be_skipped(name, bad, message, pack, write, source, recwarn):
    is_csv = name.endswith("csv")
    lines = [(b"%d,a" if is_csv else b'{"n": %d, "text": "a"}') % n for n in range(1200)]
    lines[1100] = bad
    path = write(name, pack(b"\n".join([b"n,text" if is_csv else b"", *lines])))
    rows = source(path, (fl.CSV if is_csv else fl.JSONL)({"n": int}))
    if source is fl.read:
        assert len(rows) == 1200
        assert [("1 of 1,200" in str(w.message), "line 1102" in str(w.message)) for w in recwarn] == [(True, True)]
    with pytest.raises(fl.DataError, match=message) as caught:
        list(fl.DataLoader(rows, 64))
    assert (caught.value.path, caught.value.record) == (str(path), 1102)
    batches = fl.DataLoader(rows, 64, shuffle=True, on_error="skip")
    assert sorted(n for batch in batches for n in batch["n"]) == [n for n in range(1200) if n != 1100]


def test_small_files_and_streams_write_nothing(write):
    path = write("a.csv.gz", gzip.compress(NUMBERS.encode()))
    assert list(fl.read(path)) == list(fl.stream(path))
    assert not list(Path(os.environ["FEEDLINE_CACHE"]).iterdir())


def test_a_small_file_that_unpacks_to_a_large_one_goes_into_the_cache(write, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 4000)
    dataset = fl.read(write("a.csv.gz", gzip.compress(NUMBERS.encode())))
    assert (dataset[499]["n"], len(cached())) == (499, 1)


def test_the_identity_does_not_depend_on_where_or_how_the_rows_are_kept(write, monkeypatch):
    identity = fl.read(write("a.csv", NUMBERS))._identity()
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    assert fl.read(write("other/b.csv", NUMBERS))._identity() == identity
    assert fl.read(write("c.csv", NUMBERS.replace("499", "498")))._identity() != identity


@pytest.mark.usefixtures("large")
class TestLargeFiles:
    def test_any_rows_of_many_files_come_with_no_file_left_open(self, write):
        lines = [json.dumps({"n": n, "pad": "x" * n}) for n in range(360)]
        dataset = fl.read([write(f"{first}.jsonl", "\n".join(lines[first : first + 9])) for first in range(0, 360, 9)])
        indices = np.random.default_rng(0).integers(0, 360, 100)
        assert dataset.take(indices)["n"].tolist() == indices.tolist()
        assert not [file for file in psutil.Process().open_files() if file.path.endswith((".jsonl", ".index"))]

    def test_rows_come_where_there_is_no_pread(self, write, monkeypatch):
        monkeypatch.delattr(os, "pread", raising=False)
        assert fl.read(write("a.csv", NUMBERS)).take([499, 0, 250, 1])["n"].tolist() == [499, 0, 250, 1]

    def test_the_index_is_small_and_pickles_as_a_path(self, write):
        dataset = fl.read(write("a.csv", NUMBERS))
        assert cached()[0].stat().st_size < 16 * 500 + 300
        assert len(pickle.dumps(dataset)) < 2000
        assert pickle.loads(pickle.dumps(dataset))[7] == {"n": 7, "text": "row\n7"}
        assert dataset._locate(7).record == 16

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_it_is_built_once_and_again_if_damaged_or_out_of_date(self, pack, write, monkeypatch):
        surveys, survey = [], record_format.survey
        monkeypatch.setattr(record_format, "survey", lambda *arguments: surveys.append(1) or survey(*arguments))
        path = write("a.csv", pack(NUMBERS.encode()))
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: fl.read(path)[3]["n"], range(4))) == [3] * 4
        assert len(surveys) == 1
        index = cached()[0] / "index" if cached()[0].is_dir() else cached()[0]
        index.write_bytes(b"\xff" + index.read_bytes()[1:])
        assert (fl.read(path)[0]["n"], len(surveys)) == (0, 2)
        assert fl.read(path, fl.CSV({"n": str}))[0]["n"] == "0"
        write("a.csv", pack(b"n,text\n9,a\n"))
        assert list(fl.read(path)) == [{"n": 9, "text": "a"}]

    def test_a_file_that_changes_or_goes_is_refused(self, write):
        path = write("a.csv", NUMBERS)
        dataset = fl.read(path)
        write("a.csv", NUMBERS[:100])
        with pytest.raises(fl.DataError, match=r"a.csv: the file changed"):
            dataset[0]
        path.unlink()
        with pytest.raises(fl.DataError, match=r"a.csv: the file was deleted"):
            dataset[0]

    @pytest.mark.parametrize("content", [NUMBERS.encode() + b'1,"open', gzip.compress(NUMBERS.encode())[:-20]])
    def test_a_failure_leaves_nothing_half_built(self, content, write):
        with pytest.raises(fl.DataError):
            fl.read(write("a.csv", content))
        assert cached() == []


@pytest.mark.parametrize(("name", "start"), [("a.csv", b'a\n"'), ("a.txt", b"a\n"), ("a.jsonl", b'{"a": 1}\n{"a": "')])
def test_the_size_of_a_record_is_limited(name, start, write, rows, monkeypatch):
    monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(fl.DataError, match="line 2: no record ends within 1 MiB"):
        rows(write(name, gzip.compress(start + b"x" * (3 << 20), 1)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "clean"),
    [
        ("csv", b'a,b,c\n1,"x ""y""",2.5\n2,\xc3\xa9,\n3,"z\nz",1e3\n'),
        ("tsv", b'a\tb\n1\t"x" y\n2\t3,5\n'),
        ("jsonl", b'{"a": [1, 2], "b": "\\u00e9", "c": {"d": null}}\n{"b": "x", "a": [3.5], "c": true}\n'),
        ("json", b'[{"a": [1, 2], "b": "}"},\n{"a": [], "b": "y"}]'),
    ],
)
def test_a_damaged_file_gives_rows_or_a_data_error_and_the_same_both_ways(name, clean, write, plain):
    rng = random.Random(int(os.environ.get("FUZZ_SEED", 0)))
    for case in range(int(os.environ.get("FUZZ_CASES", 150))):
        data = bytearray(clean)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choices(b'\0\xff\r\n\t ,;#"\\{}[]:e.-09u', k=rng.randrange(3))
        path, results = write(f"{case % 200}.{name}", bytes(data)), []
        for source in fl.read, fl.stream:
            try:
                results.append(plain(source(path)))
            except fl.DataError as error:
                results.append(error.record)
        assert results[0] == results[1], data
