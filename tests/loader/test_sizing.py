import multiprocessing
from itertools import cycle

import numpy as np
import pytest

import feedline as fl
from feedline.columns import memory
from feedline.loader.sizing import FLIGHT_BYTES, TASK_BYTES, TaskSizer
from feedline.loader.task import TaskResult


def run(sizer, batch_bytes, seconds=1e-6, batches=None):
    count = batches or sizer.batches
    sizer.learn(TaskResult([None] * count, nbytes=count * batch_bytes, clock={"read": count * seconds}))
    return sizer.batches


def test_tasks_grow_to_their_bytes_and_a_short_last_batch_does_not_inflate_them():
    sizer = TaskSizer(4, growth=8)
    assert [run(sizer, TASK_BYTES // 20) for _ in range(3)] == [8, 20, 20]
    assert run(sizer, 100, batches=1) <= 23


def test_one_slow_task_shrinks_them_a_little_and_many_to_one_batch():
    sizer = TaskSizer(4, growth=8, batches=100)
    assert run(sizer, 10, seconds=1) == 75
    assert [run(sizer, 10, seconds=1) for _ in range(20)][-1] == 1


def test_huge_batches_are_fewer_in_flight():
    sizer = TaskSizer(4, growth=8)
    assert (run(sizer, FLIGHT_BYTES // 2), sizer.depth()) == (1, 2)


def test_a_short_task_with_its_fixed_costs_does_not_shrink_them():
    assert run(TaskSizer(4, growth=8, batches=100), 10, seconds=0.001, batches=2) == 100


def test_full_tasks_of_many_batches_are_two_in_flight_or_one_for_each_worker():
    full = {"growth": 8, "batches": 16, "batch_bytes": TASK_BYTES // 16}
    assert [TaskSizer(4, busy=busy, **full).depth() for busy in (1, 3)] == [2, 3]
    assert TaskSizer(4, growth=8, batch_bytes=TASK_BYTES).depth() == 4


@pytest.mark.parametrize(
    "workers", [{"num_workers": 0}, {"num_workers": 2}, {"num_workers": 2, "executor": "processes"}]
)
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", ["table", "map", "stream"])
def test_a_task_whose_batches_prove_large_stops_early_and_loses_none(kind, size, workers, monkeypatch):
    monkeypatch.setattr(memory, "MOST_TASK_BYTES", 100_000)
    held, learn = [], TaskSizer.learn
    monkeypatch.setattr(TaskSizer, "learn", lambda self, result: held.append(result.nbytes) or learn(self, result))
    lengths = [1 + n % 2 for n in range(1000)] + [5000, 1] * 60
    rows = fl.as_dataset({"n": np.arange(len(lengths)), "ids": [np.ones(length, np.int64) for length in lengths]})
    sources = {
        "table": rows,
        "map": rows.map(dict),
        "stream": fl.concat([rows, fl.Stream.from_generator(lambda _: [])]),
    }
    loader = fl.DataLoader(sources[kind], size, pad=0, **workers)
    served = [(batch["n"].tolist(), int(batch["ids"].sum()), loader.state_dict()["row"]) for batch in loader]
    starts = range(0, len(lengths), size)
    assert served == [(list(range(n, n + size)), sum(lengths[n : n + size]), (n + size) % len(lengths)) for n in starts]
    if not loader._workers.remote or multiprocessing.get_start_method() == "fork":  # or the lowered bound is not theirs
        assert max(held) < 400_000


@pytest.mark.parametrize(
    "options", [{}, {"steps": 150}, {"shard": (1, 3), "fill_last": "real"}, {"weights": range(301)}]
)
def test_tasks_that_share_a_plan_give_the_batches_and_states_of_those_that_do_not(options, monkeypatch):
    def run():
        rows = fl.as_dataset({"n": range(301)}).random_map(lambda row, rng: {**row, "x": rng.random()})
        loader = fl.DataLoader(rows, 4, shuffle=True, num_workers=0, **options)
        return [({k: v.tolist() for k, v in batch.items()}, loader.state_dict()) for batch in loader]

    monkeypatch.setattr(TaskSizer, "learn", lambda self, result: setattr(self, "batches", next(sizes)))
    sizes = cycle([3, 3, 3, 3, 2, 2, 2, 1, 5])
    shared = run()
    monkeypatch.setattr("feedline.loader.planners.dataset.MOST_TOGETHER", 1)
    assert shared == run()
