"""What a Stream holds, as Python's allocator and NumPy's count it."""

import itertools
import re
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import feedline as fl
from feedline.columns import memory
from feedline.data.stream import pieces_of
from feedline.data.streams import derived
from feedline.formats import interleave, sources
from feedline.loader.planners import stream as planner
from feedline.loader.state import read

ROW_BYTES = 40_000


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.jsonl"
    path.write_text(
        "".join(f'{{"x": {n}, "ids": {[1] * (1 + n % 2)}, "s": "{"a" * ROW_BYTES}"}}\n' for n in range(250))
    )
    return path


def generated(copies):
    return fl.Stream.from_generator(
        lambda _: ({"x": n % 250, "s": np.zeros(ROW_BYTES, np.uint8)} for n in range(250 * copies))
    )


SOURCES = {
    "files": lambda file, copies: fl.stream([file] * copies),
    "map": lambda file, copies: fl.stream([file] * copies).map(dict),
    "two filters": lambda file, copies: fl.stream([file] * copies).filter(bool),
    "concat": lambda file, copies: fl.concat([fl.stream([file] * (copies // 2))] * 2),
    "repeat and limit": lambda file, copies: fl.stream([file] * copies).repeat().limit(250 * copies),
    "generator": lambda file, copies: generated(copies),
}


def peak_of(loader):
    memory.release()
    tracemalloc.start()
    arrow = 0

    def count(batch):
        nonlocal arrow
        arrow = max(arrow, pa.total_allocated_bytes())
        return len(batch["x"])

    before, rows = pa.total_allocated_bytes(), sum(map(count, loader))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return rows, peak + arrow - before


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_a_shuffled_filter_does_not_hold_the_rows_that_it_drops(source, file, monkeypatch):
    monkeypatch.setattr(sources, "MOST_OPEN", 2)  # each open file has a buffer

    def loader(copies):
        return fl.DataLoader(SOURCES[source](file, copies).filter(lambda row: row["x"] == 0), 8, shuffle=True)

    list(loader(2))  # which loads the kernels
    (few, small), (many, large) = peak_of(loader(8)), peak_of(loader(20))
    assert (few, many) == (8, 20)
    assert large - small < 12 * 250 * ROW_BYTES / 4


@pytest.mark.parametrize("source", SOURCES)
def test_reading_in_pieces_changes_no_batch_or_state(source, file, monkeypatch):
    def run():
        rows = SOURCES[source](file, 4).filter(lambda row: row["x"] % 3 == 0)
        loader = fl.DataLoader(rows, 8, shuffle=True, shuffle_buffer=130)
        return [(batch["x"].tolist(), loader.state_dict()) for batch in loader]

    monkeypatch.setattr(interleave, "WHOLE_READ_BYTES", 0)
    in_pieces = run()
    monkeypatch.setattr(derived, "pieces_of", lambda cursor, count: pieces_of(SimpleNamespace(read=cursor.read), count))
    assert run() == in_pieces


def test_an_unshuffled_mix_reads_large_rows_a_few_at_a_time(file):
    rows = fl.mix([fl.stream([file] * 3)] * 2, [1, 1])
    sizes = list(map(len, rows._chunks()))
    assert sum(sizes) == 1500
    assert max(sizes) * ROW_BYTES < 8 << 20


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("source", ["files", "map", "two filters", "concat", "generator"])
def test_a_large_shuffle_window_is_announced_before_it_is_read(source, file, monkeypatch):
    monkeypatch.setattr(planner, "LARGE_WINDOW_BYTES", 100 << 20)
    rows = SOURCES[source](file, 40)
    memory.release()
    tracemalloc.start()
    with pytest.raises(
        UserWarning, match=r"shuffle_buffer=4,000, a window of them will take about 0\.\d GiB"
    ) as raised:
        next(iter(fl.DataLoader(rows, 8, shuffle=True, shuffle_buffer=4000)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 << 20
    advised = int(re.search(r"such as shuffle_buffer=(\d+)", str(raised.value))[1])
    assert len(list(itertools.islice(fl.DataLoader(rows, 8, shuffle=True, shuffle_buffer=advised), 2))) == 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_window_that_is_small_in_fact_is_not_announced(file, monkeypatch):
    monkeypatch.setattr(planner, "LARGE_WINDOW_BYTES", 100 << 20)
    for rows, count in (fl.stream(file), 250), (fl.stream([file] * 20).filter(lambda row: row["x"] == 249), 20):
        assert sum(len(batch["x"]) for batch in fl.DataLoader(rows, 8, shuffle=True)) == count


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_that_are_far_larger_than_the_first_are_read_a_few_at_a_time(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(interleave, "WHOLE_READ_BYTES", 1 << 20)
    texts = ["a"] * 21_000 + [f"{n:040000}" for n in range(600)]
    write = {"csv": pa.csv.write_csv, "parquet": partial(pa.parquet.write_table, row_group_size=50)}[suffix]
    write(pa.table({"s": texts}), tmp_path / f"rows.{suffix}")
    rows = fl.stream(tmp_path / f"rows.{suffix}")
    chunks = [chunk.column("s") for chunk in rows._chunks()]
    assert max(sum(map(len, chunk)) for chunk in chunks) < 600 * ROW_BYTES / 3
    loader = fl.DataLoader(rows, 100)
    served, states = zip(*((batch["s"], loader.state_dict()) for batch in loader), strict=True)
    assert list(itertools.chain(*served)) == list(itertools.chain(*chunks)) == texts
    loader.load_state_dict(states[-3])
    assert [batch["s"] for batch in loader] == list(served[-2:])
    assert len({read(state).position.block["number"] for state in states[-6:-1]}) > 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_parquet_file_of_large_rows_is_announced_only_if_it_has_many(tmp_path):
    rows = fl.as_dataset({"x": np.random.default_rng(0).random((20, 25_000))})
    paths = fl.write(rows, tmp_path / "rows.parquet")
    assert sum(len(batch["x"]) for batch in fl.DataLoader(fl.stream(paths), 8, shuffle=True)) == 20
    with pytest.raises(UserWarning, match=r"will take about 3\.7 GiB"):
        next(iter(fl.DataLoader(fl.stream(paths * 1000), 8, shuffle=True)))
