import copy
import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.formats import reader
from tests.batches import run_ranks

either = pytest.mark.parametrize("how", [fl.read, fl.stream])


def numbers(file):
    """It fills one array again and again, as a frugal reader would."""
    buffer = np.empty(4, "<i4")
    while size := file.readinto(buffer):
        yield {"n": buffer[: size // 4]}


@pytest.fixture
def files(write):
    parts = [part.tobytes() for part in np.split(np.arange(60, dtype="<i4"), [11, 11, 30, 47])]
    return [write(f"d/{n}.own", gzip.compress(data) if n % 2 else data) for n, data in enumerate(parts)]


@either
def test_the_rows_are_those_that_the_function_yields_for_each_file(how, files):
    assert [row["n"] for row in how(files[0].parent, fl.Reader(numbers))] == list(range(60))
    assert fl.read(files, fl.Reader(numbers)).keep("n").origin(31) == [(0, str(files[3]), 1)]


@either
@pytest.mark.parametrize("form", [dict, pa.table, pa.record_batch])
@pytest.mark.parametrize("give", [lambda batch: [batch], lambda batch: batch], ids=["several", "one"])
def test_batches_may_be_of_any_form_from_a_function_that_is_pickled_by_value(how, files, form, give):
    format = fl.Reader(
        lambda file: give(
            form({"name": [file.name], "end": [file.seek(0, io.SEEK_END)], "n": [file.seek(4) and file.read(1)]})
        )
    )
    rows = pickle.loads(pickle.dumps(how(files[2:4], copy.copy(format))))
    assert list(rows) == [
        {"name": str(files[2]), "end": 76, "n": b"\x0c"},
        {"name": str(files[3]), "end": 68, "n": b"\x1f"},
    ]


@either
def test_a_batchs_types_do_not_depend_on_the_rows_in_it(how, write, monkeypatch):
    monkeypatch.setattr(reader, "stride_for", lambda size: 16)

    def lines(file):
        for line in file:
            yield {"ids": [list(line.strip())], "score": [1 if len(line) > 2 else 0.5]}

    paths = [write("a", "ab\nc\n"), write("b", "ab\n" * 900)]
    *_, last = fl.DataLoader(how(paths, fl.Reader(lines)), 8)
    assert (type(last["ids"]), last["score"].dtype) == (fl.Ragged, np.float64)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shard_by", ["rows", "files"])
def test_a_stream_resumes_on_other_ranks(files, shard_by):
    def make(shard):
        rows = fl.stream(files, fl.Reader(numbers))
        return fl.DataLoader(rows, 3, shuffle=True, shuffle_buffer=6, shard=shard, shard_by=shard_by)

    steps, states = run_ranks(make, 2)
    for step in 1, 6:
        rest, _ = run_ranks(make, 3, states[step])
        assert sorted(n for each in steps[: step + 1] + rest for batch in each for n in batch["n"]) == list(range(60))


def test_a_stream_reads_no_further_than_it_needs_and_closes_what_it_opened(write, monkeypatch):
    monkeypatch.setattr(reader, "SAMPLE_ROWS", 10)
    opened, ended = [], []

    def endless(file):
        opened.append(file)
        try:
            while True:
                yield {"n": np.arange(1000)}
        finally:
            ended.append(file)

    for _ in fl.DataLoader(fl.stream(write("a", "x"), fl.Reader(endless)), 4):
        break
    assert opened == ended
    assert all(file.closed for file in opened)


def test_a_saved_cache_notices_another_function(files, tmp_path):
    for value in 1, 2:
        format = fl.Reader(lambda file, value=value: [{"n": [value]}])
        assert fl.read(files[0], format).cache(tmp_path / "saved")[0] == {"n": value}


@either
@pytest.mark.parametrize(
    ("fn", "kind", "said"),
    [
        (lambda file: [{"a": [1]}, {"b": [1]}], fl.DataError, "yields the columns"),
        (lambda file: [], fl.DataError, "yields no rows"),
        (lambda file: None, TypeError, "must yield"),
        (lambda file: ["a line"], TypeError, "must yield"),
        (lambda file: [{"a": 1}], TypeError, "put each value in a list"),
        (lambda file: [{"a": [1], "b": []}], ValueError, "one length"),
        (lambda file: ({"a": [1 / n]} for n in (1, 0)), ZeroDivisionError, "after 1 rows"),
    ],
)
def test_an_error_names_the_file(how, write, fn, kind, said):
    with pytest.raises(kind, match=said) as caught:
        list(how(write("mine.own", "x"), fl.Reader(fn)))
    assert "mine.own" in " ".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
