import json
import os
import pickle
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.data.datasets import concat
from feedline.data.datasets.table import Table
from feedline.loader import sizing

KINDS = ["dataset", "generator", "files"]


@pytest.fixture
def numbers(tmp_path):
    def make(kind, values):
        if kind == "dataset":
            return fl.as_dataset({"x": np.array(values, np.int64)})
        if kind == "generator":
            return fl.Stream.from_generator(lambda _: ({"x": value} for value in values))
        paths = [tmp_path / f"{values[0]}-{half}.jsonl" for half in range(min(2, len(values)))]
        for path, part in zip(paths, np.array_split(values, len(paths)), strict=True):
            path.write_text("".join(json.dumps({"x": value}) + "\n" for value in part.tolist()))
        return fl.stream(paths)

    return make


def values(source):
    return [row["x"] for row in source]


def epochs(source, count, **options):
    loader = fl.DataLoader(source, 7, **options)
    return [[value for batch in loader for value in batch["x"].tolist()] for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_length_rows_come_in_order_until_a_source_runs_out(kind, numbers):
    mixed = fl.mix([numbers(kind, range(7)), numbers("dataset", range(100, 200))], [0.7, 0.3])
    assert isinstance(mixed, fl.Dataset) == (kind == "dataset")
    assert values(mixed) == [0, 100, 1, 2, 3, 101, 4, 5, 102, 6]
    assert epochs(pickle.loads(pickle.dumps(mixed)), 2) == [values(mixed)] * 2


@pytest.mark.parametrize("weights", [[7, 3], [0.7, 0.3], np.float32([0.7, 0.3]), [7 / 13, 3 / 13], (70, 30)])
def test_weights_in_the_same_ratio_give_the_same_mix(weights, numbers):
    sources = [numbers("dataset", range(700)), numbers("dataset", range(1000, 1300))]
    mixed = fl.mix(sources, weights)
    assert len(mixed) == 1000
    assert values(mixed) == values(fl.mix(sources, [14, 6]))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_with_a_length_a_small_source_repeats_and_a_large_one_is_seen_whole_in_time(kind, shuffle, numbers):
    mixed = fl.mix([numbers(kind, range(2100)), numbers(kind, range(-40, 0))], [7, 3], length=1000)
    seen = epochs(mixed, 6, shuffle=shuffle)
    assert [sum(value >= 0 for value in epoch) for epoch in seen] == [700] * 6
    for lap in (seen[:3], seen[3:]):
        assert sorted(value for epoch in lap for value in epoch if value >= 0) == list(range(2100))
    assert Counter(value for epoch in seen[:2] for value in epoch if value < 0) == dict.fromkeys(range(-40, 0), 15)
    late = fl.DataLoader(mixed, 7, shuffle)
    late.set_epoch(4)
    assert [value for batch in late for value in batch["x"].tolist()] == seen[4]


def test_a_share_of_less_than_a_row_an_epoch_still_comes(numbers):
    mixed = fl.mix([numbers("dataset", range(50)), numbers("dataset", [-1])], [99, 1], length=10)
    assert sum(epoch.count(-1) for epoch in epochs(mixed, 20)) == 2


def test_the_order_for_a_seed_never_changes(numbers):
    small = [numbers("dataset", range(5)), numbers("dataset", range(10, 13)), numbers("dataset", range(100, 10_000))]
    assert epochs(fl.mix(small, [5, 3, 2], length=10, seed=1), 2) == [
        [1, 11, 2, 564, 4, 12, 0, 4033, 3, 10],
        [2, 11, 0, 5700, 1, 10, 3, 2101, 4, 12],
    ]
    assert values(fl.mix(small, [5, 3, 2], length=10, seed=2)) == [3, 11, 2, 9587, 0, 10, 1, 9905, 4, 12]
    streams = [numbers("files", range(6)), small[1]]
    assert epochs(fl.mix(streams, [2, 1], length=6, seed=1), 2) == [[0, 12, 1, 2, 11, 3], [4, 10, 5, 3, 12, 4]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_repeats_gets_new_random_numbers(kind, numbers):
    noisy = numbers(kind, [0]).random_map(lambda row, rng: {"x": int(rng.integers(1 << 40))})
    assert len({value for epoch in epochs(fl.mix([noisy, noisy], [1, 1], length=6), 2) for value in epoch}) == 12


def test_a_mix_of_mixes_walks_through_the_inner_one(numbers):
    inner = fl.mix([numbers("dataset", range(20)), numbers("dataset", range(20, 40))], [1, 1], length=4)
    outer = fl.mix([inner, numbers("dataset", [-1])], [4, 1], length=50)
    assert sorted(values(outer)) == [-1] * 10 + list(range(40))


def test_an_endless_source_can_be_mixed_to_a_length_and_repeated(numbers):
    mixed = fl.mix([numbers("generator", range(10**18)), numbers("dataset", [-1])], [1, 1], length=4).repeat(2)
    assert values(mixed) == [0, -1, 1, -1] * 2


@pytest.mark.parametrize("kind", ["dataset", "generator"])
def test_a_source_of_no_weight_is_left_out_and_an_empty_one_ends_the_mix(kind, numbers):
    full, empty = numbers(kind, [1, 2]), numbers(kind, [])
    assert values(fl.mix([empty, full, empty], [0, 1, 0])) == [1, 2]
    assert sorted(values(fl.mix([empty, full], [0, 1], length=4))) == [1, 1, 2, 2]
    assert values(fl.mix([empty, full], [1, 1])) == []
    with pytest.raises((ValueError, fl.DataError), match=r"source 0 .*has no rows"):
        values(fl.mix([empty, full], [1, 1], length=4))


@pytest.mark.parametrize("length", [None, 4])
@pytest.mark.parametrize("opener", [fl.read, fl.stream])
def test_a_bad_record_is_named_in_any_epoch_and_can_be_skipped(opener, length, tmp_path):
    def check(row):
        if row["x"] == 3:
            raise fl.DataError("three.")
        return row

    path = tmp_path / "a.jsonl"
    path.write_text("".join(f'{{"x": {x}}}\n' for x in range(6)))
    mixed = fl.mix([opener(path).map(check), fl.as_dataset({"x": [-1] * 6})], [1, 1], length=length)
    loader = fl.DataLoader(mixed, 4, steps=3, on_error="skip")
    with pytest.warns(UserWarning, match="three"):
        assert sorted(x for batch in loader for x in batch["x"].tolist() if x >= 0) == [0, 1, 2, 4, 5]
    assert [(error.path, error.record) for error in loader.skipped] == [(str(path), 4)]


def test_the_rows_before_a_generator_s_error_come_first(numbers):
    def broken(_):
        yield {"x": 0}
        raise KeyError("gone")

    batches = iter(fl.DataLoader(fl.mix([fl.Stream.from_generator(broken), numbers("dataset", [7] * 9)], [1, 1]), 2))
    assert next(batches)["x"].tolist() == [0, 7]
    with pytest.raises(KeyError, match="gone"):
        next(batches)


@pytest.mark.parametrize("join", [lambda parts: fl.mix(parts, [1, 1]), fl.concat])
def test_streams_with_other_columns_are_refused_and_lose_none(join, numbers, tmp_path):
    (tmp_path / "wide.jsonl").write_text('{"x": 1, "y": 2}\n' * 2)
    with pytest.raises(fl.DataError, match="keep and rename"):
        list(fl.DataLoader(join([numbers("files", [1, 2]), fl.stream(tmp_path / "wide.jsonl")]), 4, True))


@pytest.mark.parametrize("length", [None, 12])
@pytest.mark.parametrize("kind", ["dataset", "files"])
def test_the_sources_functions_run_in_worker_processes(kind, length, numbers):
    sources = [numbers(kind, part).map(lambda row: {**row, "pid": os.getpid()}) for part in (range(9), range(20, 26))]
    mixed = fl.mix(sources, [3, 2], length=length)
    with fl.DataLoader(mixed, 7, shuffle=True, num_workers=2) as loader:
        batches = list(loader)
    assert [x for batch in batches for x in batch["x"].tolist()] == epochs(mixed, 1, shuffle=True)[0]
    assert os.getpid() not in {pid for batch in batches for pid in batch["pid"].tolist()}


def test_what_reads_its_input_once_refuses_a_mix_that_changes_by_epoch(numbers):
    with pytest.raises(ValueError, match="mix with a length"):
        fl.mix([numbers("dataset", [1, 2])], [1], length=1).cache()


def test_a_state_from_another_mix_is_refused(numbers):
    sources = [numbers("dataset", range(9)), numbers("dataset", range(9))]
    state = fl.DataLoader(fl.mix(sources, [1, 2], length=8), 2).state_dict()
    for other in (fl.mix(sources, [2, 1], length=8), fl.mix(sources, [1, 2], length=8, seed=1)):
        with pytest.raises(fl.StateError, match="data differs"):
            fl.DataLoader(other, 2).load_state_dict(state)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1], {}, "a weight for each"),
        ([1, -1], {}, "none negative"),
        ([0, 0], {}, "not all zero"),
        ([1, float("nan")], {}, "finite"),
        (0.5, {}, "list of numbers"),
        (["1", "2"], {}, "list of numbers"),
        ({0: 0.5, 1: 0.5}, {}, "list of numbers"),
        ([1, 1], {"length": 1e6}, "length must be an integer"),
        ([1, 1], {"seed": -1}, "seed must be at least"),
    ],
)
def test_wrong_arguments_are_refused(weights, options, message, numbers):
    with pytest.raises((TypeError, ValueError), match=message):
        fl.mix([numbers("dataset", [1])] * 2, weights, **options)


@pytest.mark.parametrize("streamed", [False, True])
def test_many_small_sources_are_read_as_one_and_give_the_same_batches(streamed, tmp_path, monkeypatch):
    def part(n):
        ids = [[n] * (2 if n % 3 else 1 + row % 2) for row in range(30)]
        table = {"x": np.arange(30, dtype="float32" if n == 5 else "int16"), "ids": ids, "s": [f"{n}"] * 30}
        path = fl.write(fl.as_dataset(table), tmp_path / f"{n}.parquet")
        return fl.stream(path) if streamed else [fl.read(path), fl.read(path).cache(), fl.read(path)[::-1]][n % 3]

    def epoch():
        loader = fl.DataLoader(fl.mix(list(map(part, range(12))), [1] * 12), 20, shuffle=True, prefetch=0)
        fetches.clear()
        return [(b["x"].dtype, b["x"].tolist(), b["ids"].tolist(), b["s"]) for b in loader], loader.origins(3, 0)

    fetches, fetch = [], Table._fetch
    monkeypatch.setattr(Table, "_fetch", lambda *arguments: fetches.append(1) or fetch(*arguments))
    monkeypatch.setattr(sizing, "MOST_BATCHES", 1)
    merged, few = epoch(), len(fetches)
    monkeypatch.setattr(concat, "MERGED_BYTES", 0)
    assert epoch() == merged
    assert few < len(fetches) / 3


def test_many_small_sources_are_read_as_one_also_where_columns_are_chosen_or_renamed(monkeypatch):
    parts = [
        fl.as_dataset({f"x{n}": np.arange(10) + 10 * n, "y": np.zeros(10)}).rename({f"x{n}": "x"}) for n in range(20)
    ]
    rows, fetches, fetch = fl.concat(parts).keep("x"), [], Table._fetch
    wanted = np.arange(200)[::-7]
    rows.take(wanted)
    monkeypatch.setattr(Table, "_fetch", lambda *arguments: fetches.append(1) or fetch(*arguments))
    assert (rows.take(wanted)["x"].tolist(), len(fetches)) == (wanted.tolist(), 1)


def test_workers_share_the_one_copy_of_many_small_sources():
    mixed = fl.mix([fl.as_dataset({"x": np.arange(10) + 10 * n}) for n in range(20)], [1] * 20)
    served = [batch["x"] for batch in fl.DataLoader(mixed.map(dict), 50, num_workers=2)]
    assert sorted(np.concatenate(served)) == list(range(200))
    assert len(vars(mixed._sources)["_merged"]) == 200
