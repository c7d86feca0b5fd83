"""Looking at a step, and passing over steps: `peek` and `advance`."""

import threading
from itertools import islice

import numpy as np
import pytest
import torch

import feedline as fl
from tests.batches import plain, through_json

KINDS = {
    "dataset": {},
    "budget": {"bucket_by": "ids", "max_tokens": 12},
    "stream": {"shuffle_buffer": 8},
    "stream, steps": {"shuffle_buffer": 8, "steps": 9},
    "files": {"shuffle_buffer": 8, "shard_by": "files"},
    "files, steps": {"shuffle_buffer": 8, "shard_by": "files", "steps": 9, "gather_state": False},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = fl.as_dataset({"x": range(70), "ids": [[1] * (1 + row % 4) for row in range(70)]})
    folder = tmp_path_factory.mktemp("rows")
    fl.write(rows, folder / "rows.parquet", shards=8)
    return folder


@pytest.fixture(params=KINDS)
def make(request, folder):
    source = (fl.read if request.param in ("dataset", "budget") else fl.stream)(folder)

    def make(change=lambda rows: rows, **options):
        return fl.DataLoader(change(source), 4, True, shard=(1, 2), **KINDS[request.param], **options)

    return make


def two_passes(loader):
    with loader:
        return [[(plain(batch), loader.state_dict()) for batch in loader] for _ in range(2)]


def test_peek_gives_any_step_s_batch_and_moves_nothing(make):
    options = {"pad": 0, "batch_fn": lambda batch, rng: {**batch, "draw": rng.random(1)}}
    expected = two_passes(make(**options))
    with make(**options) as loader:
        for step, batch in enumerate(loader):
            assert (plain(batch), loader.state_dict()) == expected[0][step]
            if step == 3:
                for epoch, other in [(0, 0), (0, 3), (0, 4), (0, len(expected[0]) - 1), (1, 2)]:
                    assert plain(loader.peek(other, epoch)) == expected[epoch][other][0]
                    assert len(loader.origins(other, epoch)) == len(loader.peek(other, epoch)["x"])
        assert plain(loader.peek(1)) == expected[1][1][0]
        with pytest.raises(IndexError, match=f"no step {len(expected[0])}"):
            loader.peek(len(expected[0]), 0)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("before", "count"), [(0, 2), (1, 0), (2, 3), (2, 100), (0, 100)])
def test_advance_goes_on_as_if_the_steps_had_been_taken(make, before, count, workers):
    first, second = two_passes(make())
    threads = set(threading.enumerate())
    with make(num_workers=workers) as loader:
        batches = iter(loader)
        list(islice(batches, before))
        loader.advance(count // 2)
        loader.advance(count - count // 2 if count < 100 else 0)
        done = min(before + count, len(first))
        resumed = make()
        resumed.load_state_dict(through_json(loader.state_dict()))
        assert (resumed.epoch, resumed.step) == ((0, done) if done < len(first) else (1, 0))
        assert plain(next(iter(resumed))) == (first + second)[done][0]
        resumed.close()
        if before or done < len(first):
            assert [plain(batch) for batch in batches] == [batch for batch, _ in first[done:]]
        assert [plain(batch) for batch in loader] == [batch for batch, _ in second]
    assert set(threading.enumerate()) <= threads


def test_advance_prepares_no_batch(make):
    seen = []
    with make(lambda rows: rows.map(lambda row: seen.append(row["x"]) or row), num_workers=0) as loader:
        seen.clear()
        loader.advance(5)
        assert (loader.step, seen) == (5, [])


def test_after_a_break_the_next_pass_goes_on_where_advance_stopped(make):
    first, _ = two_passes(make())
    with make() as loader:
        for _ in loader:
            break
        loader.advance(2)
        loader.set_epoch(0)
        assert [plain(batch) for batch in loader] == [batch for batch, _ in first[3:]]


def test_advance_after_a_pass_s_last_batch_stays_out_of_the_next():
    loader = fl.DataLoader(range(4), 2)
    for _ in loader:
        loader.advance(5 * (loader.step == 2))
    assert (loader.epoch, loader.step) == (1, 0)
    with pytest.raises(ValueError, match="steps must be at least 0"):
        loader.advance(-1)


def test_peek_converts_its_batch_and_draws_as_a_worker_process_does():
    rows = fl.as_dataset(range(8)).map(lambda row: np.random.random())
    with fl.DataLoader(rows, 2, num_workers=2, output="torch") as loader:
        assert torch.equal(loader.peek(2), list(loader)[2])


def test_peek_leaves_out_bad_records_and_lists_none():
    loader = fl.DataLoader(fl.as_dataset({"n": [None, 1, None, None]}), 2, on_error="skip")
    assert loader.peek(0)["n"].tolist() == [1]
    with pytest.raises(fl.DataError, match="all its records are bad"):
        loader.peek(1)
    assert loader.skipped == []
