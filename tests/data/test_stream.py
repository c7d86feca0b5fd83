import itertools
import pickle

import numpy as np
import pytest

import feedline as fl


def numbers(size):
    return fl.Stream.from_generator(lambda _: range(size))


def order(loader, name=...):
    return [row for batch in loader for row in batch[name].tolist()]


@pytest.fixture
def files(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.csv").write_text("x\n" + "".join(f"{100 * number + row}\n" for row in range(100)))
    return fl.stream(tmp_path)


def test_a_stream_is_a_value_that_runs_nothing_until_it_is_iterated():
    calls = []
    stream = (
        fl.Stream.from_generator(lambda seed: calls.append(seed) or range(4)).map(lambda n: -n).filter(bool).limit(2)
    )
    loader = fl.DataLoader(stream, 2)
    assert (repr(stream), calls) == ("Stream(1 generator > map > filter > limit)", [])
    assert list(stream) == list(stream) == list(pickle.loads(pickle.dumps(stream))) == order(loader) == [-1, -2]
    for sized in (stream, loader):
        with pytest.raises(TypeError, match="len"):
            len(sized)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_generators_take_turns_and_each_row_comes_once_on_any_workers(workers):
    stream = fl.Stream.from_generator(lambda seed: [10 * seed + n for n in range(seed)], seeds=[3, 1, 2])
    assert order(fl.DataLoader(stream, 2, num_workers=workers)) == list(stream) == [30, 10, 20, 31, 21, 32]


def test_a_generator_may_yield_one_dict_again_and_again():
    def make(_):
        row = {}
        for row["x"] in range(5):
            yield row

    assert order(fl.DataLoader(fl.Stream.from_generator(make), 5), "x") == list(range(5))


def test_a_block_is_twice_the_buffer_and_is_shuffled_anew_each_epoch():
    loader = fl.DataLoader(numbers(1000), 7, True, shuffle_buffer=50)
    first, second = np.array(order(loader)), np.array(order(loader))
    assert np.array_equal(first // 100, np.arange(1000) // 100)
    assert abs(np.corrcoef(first % 100, np.arange(1000) % 100)[0, 1]) < 0.15
    assert np.mean(first == second) < 0.05
    assert np.mean(first[:100] == first[100:200] - 100) < 0.1


def test_a_selective_filter_does_not_shrink_the_block():
    rows = order(fl.DataLoader(numbers(20_000).filter(lambda n: n % 50 == 0), 10, True, shuffle_buffer=100))
    assert max(rows[:20]) > 5000


def test_files_are_mixed_when_shuffled_and_in_order_otherwise(files):
    assert order(fl.DataLoader(files, 9), "x") == list(range(300))
    assert {row // 100 for row in order(fl.DataLoader(files, 9, True, shuffle_buffer=10), "x")[:20]} == {0, 1, 2}


def test_limit_and_with_index_mean_the_same_rows_shuffled_or_not(files):
    assert sorted(order(fl.DataLoader(files.limit(130), 9, True, shuffle_buffer=10), "x")) == list(range(130))
    for batch in fl.DataLoader(files.with_index("row"), 9, True, shuffle_buffer=10):
        assert np.array_equal(batch["row"], batch["x"])


def test_repeat_runs_the_stream_again_with_new_random_numbers():
    assert list(numbers(2).repeat(3)) == [0, 1] * 3
    assert list(numbers(2).repeat(0)) == list(numbers(0).repeat()) == []
    assert len(set(numbers(2).random_map(lambda n, rng: rng.random()).repeat(3))) == 6


def test_an_endless_stream_resumes(files):
    def make():
        return fl.DataLoader(files.repeat(), 32, True, shuffle_buffer=40)

    loader, resumed = make(), make()
    batches = iter(loader)
    list(itertools.islice(batches, 25))
    resumed.load_state_dict(loader.state_dict())
    assert order(itertools.islice(resumed, 25), "x") == order(itertools.islice(batches, 25), "x")


def test_steps_over_no_rows_is_an_error_and_no_endless_wait():
    with pytest.raises(fl.DataError, match="no rows"):
        list(fl.DataLoader(numbers(9).filter(lambda n: False), 2, steps=3))


def test_concat_joins_streams_and_datasets_and_mixes_them_when_shuffled():
    joined = fl.concat([numbers(100), fl.as_dataset(range(100, 200))])
    assert list(joined) == list(range(200))
    shuffled = order(fl.DataLoader(joined, 5, True, shuffle_buffer=10))
    assert sorted(shuffled) == list(range(200))
    assert sum(row < 100 for row in shuffled[:20]) == 10


def test_a_ragged_column_stays_ragged_in_batches_of_one_row_after_a_map_and_a_filter(tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"ids": {[size] * size}}}\n' for size in range(1, 6)))
    rows = fl.stream(tmp_path / "rows.jsonl").map(dict).filter(lambda row: len(row["ids"]) != 3)
    assert [batch["ids"].lengths.tolist() for batch in fl.DataLoader(rows, 1)] == [[1], [2], [4], [5]]


def test_a_batch_s_types_do_not_depend_on_the_batches_that_are_prepared_with_it():
    parts = [fl.as_dataset({"x": np.arange(1024, dtype=dtype)}) for dtype in ("int32", "int64")]
    rows = fl.concat([*parts, numbers(0)])
    assert [batch["x"].dtype for batch in fl.DataLoader(rows, 4)] == ["int32"] * 256 + ["int64"] * 256
