"""What CSV, JSONL and Lines share: bad records, the index, the cache and the limits."""

import gzip
import json
import os
import pickle
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.formats.records import format as record_format
from feedline.formats.records import reader, undecoded
from feedline.storage.file import File
from tests.examples import example, frames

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


def records_of(suffix, rows):
    """A file's bytes, for rows that are dicts of small numbers."""
    if suffix == "tfrecord":
        return frames(example({name: [value] for name, value in row.items()}) for row in rows)
    if suffix == "tar":
        archive = bytearray()
        for number, row in enumerate(rows):
            for name, value in row.items():
                info = tarfile.TarInfo(f"{number}.{name}")
                info.size = 1
                archive += info.tobuf() + bytes([value]).ljust(512, b"\0")
        return bytes(archive)
    lines = [json.dumps(row) if suffix == "jsonl" else ",".join(map(str, row.values())) for row in rows]
    return "\n".join([",".join(rows[0])] * (suffix == "csv") + lines + [""]).encode()


SUFFIXES = ["csv", "jsonl", "txt", "tfrecord", "tar"]


def change(path, how):
    data, status = path.read_bytes(), path.stat()
    with path.open("r+b") as file:
        if how == "cut":
            file.truncate(0)
        else:
            file.write(data[::-1] if how == "overwritten" else data + data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))  # a coarse clock may not have moved yet


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("how", ["overwritten", "cut", "grown"])
class TestChangedFiles:
    @pytest.mark.parametrize("suffix", SUFFIXES)
    def test_under_a_dataset(self, how, suffix, write):
        path = write(f"a.{suffix}", records_of(suffix, [{"n": 1}] * 50))
        dataset = fl.read(path)
        change(path, how)
        with pytest.raises(fl.DataError, match=f"a.{suffix}: the file changed"):
            list(fl.DataLoader(dataset, 8, on_error="skip"))

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    @pytest.mark.parametrize("suffix", SUFFIXES)
    def test_under_a_stream(self, how, suffix, pack, write, monkeypatch):
        monkeypatch.setattr(record_format, "CHUNK_RECORDS", 4)
        path = write(f"a.{suffix}", pack(records_of(suffix, [{"n": 1}] * 200)))
        rows = iter(fl.stream(path))
        served = [next(rows)]
        change(path, how)
        with pytest.raises(fl.DataError, match=f"a.{suffix}.*the file changed"):
            served.extend(rows)
        assert all(row | {"key": ""} == served[0] | {"key": ""} for row in served)

    def test_between_its_check_and_its_reading(self, how, write, monkeypatch):
        path = write("a.csv", NUMBERS)
        dataset, opened = fl.read(path), File.open
        monkeypatch.setattr(File, "open", lambda file: (opened(file), change(path, how))[0])
        with pytest.raises(fl.DataError, match="the file changed"):
            dataset[3]

    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_an_index_here_and_in_a_worker(self, how, pack, write):
        path = write("a.csv", pack(NUMBERS.encode()))
        dataset = fl.read(path)
        pickled = pickle.dumps(dataset)
        change(cached()[0] / "index" if cached()[0].is_dir() else cached()[0], how)
        for rows in lambda: dataset, lambda: pickle.loads(pickled):
            with pytest.raises(fl.DataError, match="while it was in use"):
                rows().origin(400)
        assert fl.read(path)[400]["n"] == 400


@pytest.mark.usefixtures("large")
def test_an_index_may_be_touched_or_deleted(write):
    dataset = fl.read(write("a.csv", NUMBERS))
    os.utime(cached()[0], (1, 1))
    assert dataset[400]["n"] == pickle.loads(pickle.dumps(dataset))[400]["n"] == 400
    cached()[0].unlink()
    assert dataset[401]["n"] == 401


@pytest.fixture
def decoded_rows(monkeypatch):
    """The size of each block that is decoded, for `read` or for a fetch."""
    sizes, decode = [], undecoded.decode

    def counted(parser, records, *arguments, **options):
        sizes.append(len(records))
        return decode(parser, records, *arguments, **options)

    monkeypatch.setattr(record_format, "decode", counted)
    monkeypatch.setattr(undecoded, "decode", counted)
    return sizes


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_small_files_are_decoded_together(suffix, write, decoded_rows):
    paths = [write(f"{n}.{suffix}", records_of(suffix, [{"n": n}] * 2)) for n in range(40)]
    dataset = fl.read(paths)
    assert decoded_rows == [80]
    assert list(dataset) == [row for path in paths for row in fl.stream(path)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "tfrecord", "tar"])
def test_ten_times_the_columns_make_no_more_blocks(suffix, write, decoded_rows, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1 << 12)
    blocks = []
    for width in 90, 900:
        row = {f"c{column:03}": 7 for column in range(width)}
        decoded_rows.clear()
        assert (
            len(
                fl.read(write(f"{width}.{suffix}", records_of(suffix, [row] * (8 if suffix == "tar" else 100)))).columns
            )
            >= width
        )
        blocks.append(len(decoded_rows) - 1)
    assert 1 < blocks[1] <= blocks[0] + 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("suffix", "bad"),
    [("csv", b"1,2\n"), ("jsonl", b"{\n"), ("tfrecord", frames([b"x"])), ("tar", tarfile.TarInfo("bad.key").tobuf())],
    ids=["csv", "jsonl", "tfrecord", "tar"],
)
def test_with_half_of_the_records_bad_each_is_decoded_a_few_times(suffix, bad, write, source, decoded_rows):
    good = records_of(suffix, [{"n": 1}]).removeprefix(b"n\n")
    start = b"n\n" + good * 100 if suffix == "csv" else good
    path = write(f"a.{suffix}", start + (bad + good) * 500)
    loader = fl.DataLoader(source(path), 2048, on_error="skip")
    assert (sum(len(batch["n"]) for batch in loader), len(loader.skipped)) == (600 if suffix == "csv" else 501, 500)
    assert sum(decoded_rows) <= 6 * 1100


def test_many_empty_lines_count_by_what_their_rows_take(write, monkeypatch):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 10_000)
    assert (len(fl.read(write("a.txt", "a" + "\n" * 1000))), cached()) == (1000, [])
    assert (len(fl.read(write("b.txt", "a" + "\n" * 5000))), len(cached())) == (5000, 1)
