"""`flat_map`, on Datasets and on Streams."""

import itertools
import os
import pickle
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.columns.block import Columns
from feedline.data.streams import cursors, expanding
from feedline.data.transforms.expansion import Expansion
from feedline.errors import blame
from tests.batches import plain, run_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:skipped .* bad record")

KINDS = pytest.mark.parametrize("opened", [fl.read, fl.stream])
PAIRS = [(n, copy) for n in range(40) for copy in range(n % 4)]


@pytest.fixture
def path(tmp_path):
    (written,) = fl.write({"n": range(40)}, tmp_path / "numbers.jsonl")
    return written


def copies(row):
    for copy in range(row["n"] % 4):
        yield {"n": row["n"], "copy": copy}


def failing_at_7(row):
    yield from copies(row)
    if row["n"] == 7:
        raise fl.DataError("not this one")


@dataclass(frozen=True)
class Copies(Expansion):
    bad: int = -1
    warns: bool = False

    _spelling = "Copies(bad)"

    def _expand(self, block, request):
        numbers = block.to_columns()["n"]
        for row in np.flatnonzero(numbers == self.bad)[:1]:
            raise blame(fl.DataError("not this one"), row)
        counts = numbers % 4
        places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return Columns({"n": np.repeat(numbers, counts), "copy": places}, int(counts.sum())), counts

    def _warning(self, given, made):
        return f"{given} rows became {made}" if self.warns else None


def pairs(batches):
    return [pair for batch in batches for pair in zip(batch["n"].tolist(), batch["copy"].tolist(), strict=True)]


@KINDS
@pytest.mark.parametrize("fn", [copies, Copies()])
@pytest.mark.parametrize("workers", [{}, {"num_workers": 0}, {"num_workers": 2}])
def test_each_new_row_comes_once_with_the_origin_of_its_row(path, opened, fn, workers):
    loader = fl.DataLoader(opened(path).flat_map(fn), 7, **workers)
    assert pairs(loader) == PAIRS
    assert loader.origins(1, 0) == [[(0, path, n + 1)] for n, _ in PAIRS[7:14]]


@pytest.mark.parametrize("fn", [failing_at_7, Copies(bad=7)])
def test_a_bad_row_is_named_after_the_rows_before_it_or_gives_none(path, fn):
    served = []
    with pytest.raises(fl.DataError, match=r"numbers\.jsonl, line 8: not this one"):
        served.extend(fl.DataLoader(fl.stream(path).flat_map(fn), 1))
    assert pairs(served) == [pair for pair in PAIRS if pair[0] < 7]
    with pytest.raises(fl.DataError, match="line 8: not this one"):
        len(fl.read(path).flat_map(fn))

    streamed = fl.DataLoader(fl.stream(path).flat_map(fn), 5, on_error="skip")
    rows = fl.read(path).flat_map(fn, on_error="skip", num_workers=2)
    assert pairs(streamed) == pairs(fl.DataLoader(rows, 5)) == [pair for pair in PAIRS if pair[0] != 7]
    assert [error.record for error in streamed.skipped] == [error.record for error in rows.skipped] == [8]


@KINDS
def test_another_exception_is_never_skipped(path, opened):
    skip = {"on_error": "skip"} if opened is fl.read else {}
    with pytest.raises(ZeroDivisionError) as caught:
        list(fl.DataLoader(opened(path).flat_map(lambda row: [1 // (row["n"] - 5)], **skip), 2, on_error="skip"))
    assert caught.value.__notes__ == [f"Raised on row 5 ({path}, line 6)."]


@KINDS
@pytest.mark.parametrize("wrong", [None, {"n": 1}, "text", 3, pa.table({"n": [1]}), [None]])
def test_a_result_that_is_no_list_of_rows_is_refused(path, opened, wrong):
    with pytest.raises(TypeError, match=r"flat_map.*\[\]"):
        list(opened(path).flat_map(lambda row: wrong))


@KINDS
def test_rows_that_share_an_object_are_apart(path, opened):
    def refilled(row):
        shared = {"ids": np.zeros(1, np.int64)}
        for value in range(2):
            shared["ids"][0] = value
            yield shared

    assert [row["ids"].tolist() for row in opened(path).flat_map(refilled)] == [[0], [1]] * 40


@KINDS
def test_no_row_may_be_left(path, opened):
    assert list(fl.DataLoader(opened(path).flat_map(lambda row: []), 2)) == []


@KINDS
def test_a_built_in_warns_once_of_its_whole_result(path, opened):
    rows = opened(path).flat_map(Copies(warns=True))
    with pytest.warns(UserWarning, match="40 rows became 60") as caught:
        assert list(rows) == list(rows)
    assert len(caught) == 1


@KINDS
def test_map_refuses_a_built_in_expansion(path, opened):
    with pytest.raises(TypeError, match=r"flat_map\(Copies\(\.\.\.\)\)"):
        opened(path).map(Copies())


# Datasets


def test_the_function_runs_once_for_each_row_at_first_use(path):
    calls = []
    rows = fl.read(path).flat_map(lambda row: calls.append(row["n"]) or failing_at_7(row), on_error="skip")
    later = rows.keep("n").cast({"n": "int8"}).encode_labels("n", range(40))
    assert not calls
    assert len(list(fl.DataLoader(later, 100))) == 1
    assert len(pickle.loads(pickle.dumps(rows))) == len(rows) == len(PAIRS) - 3
    assert calls == list(range(40))


def test_workers_are_other_processes_and_none_computes_the_rows_again(path):
    rows = fl.read(path).flat_map(lambda row: [{"pid": os.getpid()}], num_workers=2)
    assert os.getpid() not in rows.column("pid")
    mixed = fl.concat([fl.read(path).flat_map(lambda row: [{"pid": os.getpid()}]), fl.stream(path).limit(0)])
    assert {pid for batch in fl.DataLoader(mixed, 5, executor="processes") for pid in batch["pid"]} == {os.getpid()}


def test_a_saved_cache_skips_it_and_knows_its_origins_skipped_records_and_states(path, tmp_path):
    calls = []

    def cached():
        rows = fl.read(path).flat_map(lambda row: calls.append(1) or failing_at_7(row), on_error="skip")
        return rows.keep("copy", "n").rename({"copy": "k"}).cache(tmp_path / "cache", key="1")

    first = cached()
    calls.clear()
    with pytest.warns(UserWarning, match="skipped 1 bad record"):
        second = cached()
    assert list(second) == list(first)
    assert second.origin(3) == [(0, path, 4)]
    assert list(map(str, second.skipped)) == list(map(str, first.skipped)) == [f"{path}, line 8: not this one"]
    assert fl.DataLoader(second, 2).state_dict() == fl.DataLoader(first, 2).state_dict()
    assert not calls


def test_a_saved_cache_needs_a_key_only_after_a_function(path, tmp_path):
    rows, folder = fl.read(path), tmp_path / "cache"
    for own in (
        rows.flat_map(copies).keep("n"),
        rows.map(dict).flat_map(Copies()),
        rows.flat_map(copies).flat_map(Copies()),
    ):
        with pytest.raises(ValueError, match="key="):
            own.cache(folder)
    assert len(rows.flat_map(Copies()).cache(folder)) == 60
    assert len(rows.flat_map(Copies(bad=7), on_error="skip").cache(folder)) == 57
    with pytest.raises(fl.DataError, match="not this one"):
        rows.flat_map(Copies(bad=7)).cache(folder)
    assert len([entry for entry in Path(folder).iterdir() if entry.is_dir()]) == 2


def test_a_new_row_that_does_not_fit_the_others_names_its_record(path):
    rows = fl.read(path).flat_map(lambda row: [row, {"other": 1} if row["n"] == 9 else row])
    with pytest.raises(fl.DataError, match="line 10"):
        len(rows)


def test_it_cannot_follow_a_random_transform(path):
    with pytest.raises(ValueError, match="Put that after flat_map"):
        fl.read(path).random_map(lambda row, rng: row).flat_map(copies)


# Streams


@pytest.mark.parametrize("fn", [copies, Copies()])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_buffer": 3}])
def test_a_stream_resumes_at_every_step_also_inside_a_row(path, fn, options, monkeypatch):
    monkeypatch.setattr(expanding, "PART_BYTES", 500)  # two rows
    monkeypatch.setattr(cursors, "FIXED_READ_ROWS", 9)
    rows = fl.stream(path).flat_map(fn).random_map(lambda row, rng: {**row, "noise": rng.random()})

    def make(shard):
        return fl.DataLoader(rows, 2, shard=shard, num_workers=0, **options)

    steps, states = run_ranks(make, 2)
    assert sorted(pairs(batch for step in steps for batch in step)) == PAIRS
    for step, state in enumerate(states[:-1], 1):
        assert plain(run_ranks(make, 2, state)[0]) == plain(steps[step:])


def test_resuming_does_not_expand_the_earlier_rows_again(tmp_path):
    (path,) = fl.write({"n": range(5000)}, tmp_path / "many.parquet")
    calls = []
    rows = fl.stream(path).flat_map(lambda row: calls.append(row["n"]) or [row, row])
    first, second = (fl.DataLoader(rows, 1000, num_workers=0) for _ in range(2))
    with first:
        list(itertools.islice(first, 9))
        second.load_state_dict(first.state_dict())
    calls.clear()
    assert next(iter(second))["n"][0] == 4500
    assert min(calls) >= 2000


def test_one_row_may_give_more_than_memory_holds():
    closed = []

    def endless(row):
        try:
            yield from ({"n": n, "data": np.zeros(100_000, np.uint8)} for n in itertools.count())
        finally:
            closed.append(row)

    rows = fl.Stream.from_generator(lambda seed: ["only"]).flat_map(endless)
    tracemalloc.start()
    try:
        with fl.DataLoader(rows, 10, num_workers=0) as loader:
            assert [batch["n"][0] for batch in itertools.islice(loader, 500)] == list(range(0, 5000, 10))
        assert tracemalloc.get_traced_memory()[1] < 100e6  # of the 500 MB that went by
    finally:
        tracemalloc.stop()
    assert closed == ["only"]


def test_a_built_in_gets_few_rows_at_once_where_they_grow_large(path):
    @dataclass(frozen=True)
    class Large(Expansion):
        def _expand(self, block, request):
            sizes.append(len(block))
            return Columns({"data": np.zeros((8 * len(block), 1 << 20), np.uint8)}, 8 * len(block)), np.full(
                len(block), 8
            )

    sizes = []
    assert sum(len(batch["data"]) for batch in fl.DataLoader(fl.stream(path).flat_map(Large()), 8)) == 320
    assert max(sizes) == 2


def test_a_failing_dataset_has_a_repr(path):
    assert repr(fl.read(path).flat_map(failing_at_7)) == "Dataset(computing its rows raises DataError)"
