import bz2
import gzip
import json
import lzma
import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pyarrow as pa
import pytest

import feedline as fl
from feedline.data.stream import Run
from feedline.formats.records import reader

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
SIZES = [(7 * file) % 11 + 1 for file in range(20)]


@pytest.fixture
def shards(write):
    """Twenty files of uneven sizes, whose rows are 100 times the file's number plus their own."""
    texts = ["n\n" + "".join(f"{100 * file + row}\n" for row in range(size)) for file, size in enumerate(SIZES)]
    packers = [bytes, bytes, gzip.compress]
    return [write(f"{file:02}.csv", packers[file % 3](text.encode())) for file, text in enumerate(texts)]


def chunks(stream, run, count, state=None):
    """Each chunk's numbers, and the state after it."""
    with closing(stream._open(run, state)) as cursor:
        found = []
        while (chunk := cursor.read(count)) is not None:
            found.append((chunk.column("n").tolist(), json.loads(json.dumps(cursor.state()))))
        return found


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files(suffix, write, rows):
    content = PACKERS[suffix](b"a,b\n1,x\n") + PACKERS[suffix](b"2,y\n")
    assert rows(write(f"a.csv.{suffix}", content)) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.parametrize(
    ("content", "columns"),
    [("a;b\n1;2\n", ["a", "b"]), ('{"a": 1}', ["a"]), ('[{"a": 1}]', ["a"]), ("One, two.\nThree.\n", ["text"])],
)
def test_the_content_gives_the_format_where_the_suffix_does_not(content, columns, write, source):
    assert source(write("a.data", content)).columns == columns


def test_what_has_no_format_is_refused(write, rows):
    with pytest.raises(fl.DataError, match=r"a.xlsx: its format"):
        rows(write("a.xlsx", b"PK\3\4\0\0"))
    with pytest.raises(fl.DataError, match=r"different formats, such as .*b.jsonl"):
        rows([write("a.csv", "a\n1\n"), write("b.jsonl", '{"a": 1}')])


def test_a_format_chooses_its_files_from_a_folder(write, rows):
    write("data/notes.txt", "hello")
    assert rows(write("data/a.csv", "a\n1\n").parent, fl.CSV()) == [{"a": 1}]


@pytest.mark.parametrize("format", ["csv", fl.CSV])
def test_the_format_must_be_an_object(format, write, source):
    with pytest.raises(TypeError, match=r"CSV\(\)"):
        source(write("a.csv", "a\n1\n"), format)


def test_a_stream_opens_nothing_until_it_is_iterated_and_pickles(write):
    path = write("a.csv", "")
    stream = fl.stream(path)
    write("a.csv", "a\n1\n")
    assert list(stream) == list(pickle.loads(pickle.dumps(stream))) == [{"a": 1}]
    write("a.csv", "b\nxy\n")
    assert list(stream) == [{"b": "xy"}]


def test_unshuffled_files_come_one_after_another(shards):
    found = [numbers for numbers, _ in chunks(fl.stream(shards), Run(), 10)]
    assert [n for numbers in found for n in numbers] == fl.read(shards).column("n").tolist()
    assert {len(numbers) for numbers in found[:-1]} == {10}


def test_the_shuffled_order_never_changes(shards):
    found = [numbers for numbers, _ in chunks(fl.stream(shards), Run(seed=1, epoch=2, shuffle=True), 21)]
    assert found[:2] == [
        [
            1200,
            1201,
            200,
            201,
            300,
            301,
            1600,
            1601,
            1700,
            1701,
            1000,
            700,
            1900,
            600,
            1500,
            100,
            500,
            1800,
            900,
            800,
            1400,
        ],
        [
            1001,
            1002,
            701,
            702,
            1901,
            601,
            602,
            1501,
            1502,
            101,
            501,
            1801,
            901,
            801,
            1401,
            1202,
            202,
            302,
            1602,
            1702,
            102,
        ],
    ]


@pytest.mark.parametrize("count", [1, 5, 37, 1000])
def test_the_shuffled_order_has_each_row_once_whatever_the_threads_and_buffers(count, shards, monkeypatch, new_threads):
    expected = chunks(fl.stream(shards), Run(shuffle=True), count)
    assert sorted(n for numbers, _ in expected for n in numbers) == fl.read(shards).column("n").tolist()
    monkeypatch.setattr(reader, "CHUNK_BYTES", 5)
    found = chunks(fl.stream(shards), Run(shuffle=True, threads=True), count)
    assert [numbers for numbers, _ in found] == [numbers for numbers, _ in expected]
    assert chunks(fl.stream(shards), Run(shuffle=True, epoch=1), count)[0][0] != found[0][0]
    assert not new_threads()


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_stream_continues_from_every_state(shuffle, shards):
    stream, run = fl.stream(shards), Run(shuffle=shuffle)
    whole = chunks(stream, run, 7)
    for done, (_, state) in enumerate(whole, 1):
        assert [numbers for numbers, _ in chunks(stream, run, 7, state)] == [numbers for numbers, _ in whole[done:]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '\ufeffn,t\r\n\r\n1,"a\r\nb"\r\n2,c\r\n\r\n3,d'),
        ("a.json", '[\n{"n": 1},\n\n{"n": 2}\n,\n\n{"n": 3}]'),
        ("a.jsonl", '\n{"n": 1}\n\n{"n": 2}\n\n\n{"n": 3}\n'),
    ],
)
def test_lines_are_right_after_a_resume(name, text, write):
    stream = fl.stream(write(name, text))
    with closing(stream._open(Run(), chunks(stream, Run(), 2)[0][1])) as cursor:
        chunk = cursor.read(5)
        assert (chunk[0]["n"], chunk._locate(0).record, chunk._numbers_of(np.arange(1))[0], cursor.read(5)) == (
            3,
            7,
            2,
            None,
        )


def test_at_most_sixteen_files_are_open_and_none_after_close(shards):
    def count():
        return sum(file.path.startswith(str(shards[0].parent)) for file in psutil.Process().open_files())

    with closing(fl.stream(shards)._open(Run(shuffle=True), None)) as cursor:
        counts = [count() for _ in iter(lambda: cursor.read(8), None)]
    assert (max(counts), count()) == (16, 0)


def test_the_rows_before_an_error_come_first(write):
    stream = fl.stream(write("a.csv", "n\n" + "1\n" * 25_000 + '"open'))
    with closing(stream._open(Run(), None)) as cursor:
        assert len(cursor.read(30_000)) == 25_000
        with pytest.raises(fl.DataError, match="line 25002"):
            cursor.read(1)


def test_reading_text_imports_no_heavy_library(write):
    paths = [str(write("a.csv", "a,b,c,d\n1,x,true,\n2,y,false,3\n")), str(write("a.jsonl", '{"a": [1], "b": {}}'))]
    program = (
        "import sys, feedline as fl; assert 'numba' not in sys.modules\n"
        "for path in sys.argv[1:]: fl.read(path)\n"
        "print({'pandas', 'pyarrow.compute', 'pyarrow.parquet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, *paths], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("content", "encoding", "seeks"),
    [(b"a\n" * 9, "utf-8", True), (gzip.compress(b"a\n" * 9), "utf-8", False), (b"a\n" * 9, "cp1252", False)],
    ids=["plain", "gzip", "cp1252"],
)
def test_passes_of_steps_do_not_read_a_file_again_from_its_start(write, monkeypatch, content, encoding, seeks):
    from feedline.formats.sources import FileStream

    paths = [write("a.txt", content), write("b.txt", "b\n")]
    with monkeypatch.context() as patch:
        patch.delattr("feedline.storage.file.File.open")
        rows = fl.stream(paths, fl.Lines(encoding))
    states, original = [], FileStream._open
    monkeypatch.setattr(FileStream, "_open", lambda *given: states.append(given[2]) or original(*given))
    with fl.DataLoader(rows, 1, steps=2, num_workers=0) as loader:
        assert [len(list(loader)) for _ in range(3)] == [2, 2, 2]
    assert (len(states) > 1) == rows._seeks == seeks


@pytest.mark.parametrize("dictionary", [False, True])
def test_an_arrow_stream_seeks_unless_it_has_dictionaries(tmp_path, dictionary):
    table = pa.table({"a": pa.array(["x"]).dictionary_encode() if dictionary else ["x"]})
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    assert fl.stream(tmp_path / "a.arrow")._seeks != dictionary
