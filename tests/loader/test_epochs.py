"""Batches, epochs and the loader's position."""

import pickle
import warnings

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain


def order(loader):
    return [row for batch in loader for row in batch.tolist()]


def test_ten_rows_in_fours_make_three_batches_or_two_with_drop_last():
    loader = fl.DataLoader(range(10), 4)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert sum(1 for _ in range(3) for _ in loader) == 9
    assert [len(batch) for batch in fl.DataLoader(range(10), 4, drop_last=True)] == [4, 4]


def test_a_split_is_made_once_and_forty_rows_in_eights_are_five_steps():
    train, held_out = fl.as_dataset(range(50)).split([0.8, 0.2])
    loader = fl.DataLoader(train, 8, True)
    assert len(loader) == 5
    for _ in range(3):
        assert set(order(loader)) == set(range(50)) - set(held_out)


def test_a_seed_gives_one_order_and_each_epoch_another():
    runs = {seed: fl.DataLoader(range(30), 4, True, seed=seed) for seed in (0, 1)}
    orders = [order(loader) for loader in runs.values() for _ in range(2)]
    assert len({tuple(each) for each in orders}) == 4
    assert order(fl.DataLoader(range(30), 7, True, seed=0)) == orders[0]


def test_a_sharded_loader_reshuffles_without_set_epoch():
    loader = fl.DataLoader(range(40), 4, True, shard=(1, 2))
    assert set(order(loader)) != set(order(loader))


def test_inputs_stay_with_their_labels():
    for batch in fl.DataLoader({"x": np.arange(50), "y": np.arange(50) * 2}, 8, True):
        assert np.array_equal(batch["y"], batch["x"] * 2)


def test_epoch_and_step_follow_the_loop():
    loader = fl.DataLoader(range(5), 2)
    assert [(loader.epoch, loader.step) for _ in loader] == [(0, 1), (0, 2), (0, 3)]
    assert (loader.epoch, loader.step) == (1, 0)


def test_iter_alone_does_nothing(new_threads):
    loader = fl.DataLoader(range(9), 2, True)
    probe = iter(loader)
    assert not new_threads()
    loader.sampler.set_epoch(3)
    other = fl.DataLoader(range(9), 2, True)
    assert order(probe) == [order(other) for _ in range(4)][3]


def test_an_abandoned_pass_is_followed_by_the_next_epoch_unless_set_epoch_says_otherwise():
    reference = fl.DataLoader(range(20), 2, True)
    first, second = order(reference), order(reference)
    loader = fl.DataLoader(range(20), 2, True)
    next(iter(loader))
    assert (loader.epoch, loader.step) == (0, 1)
    loader.set_epoch(0)
    assert next(iter(loader)).tolist() == first[:2]
    assert order(loader) == second


def test_a_sharded_pass_after_a_peek_warns_unless_set_epoch_was_called():
    loader = fl.DataLoader(range(20), 2, True, shard=(0, 2))
    next(iter(loader))
    with pytest.warns(UserWarning, match="set_epoch"):
        next(iter(loader))
    with warnings.catch_warnings(action="error"):
        loader.set_epoch(2)
        for step, _ in enumerate(loader, 1):
            if step == len(loader):  # as trainers do: that pass is whole
                break
        assert loader.epoch == 3
        list(loader)


def test_a_pass_that_another_has_replaced_raises_instead_of_ending_early():
    loader = fl.DataLoader(range(9), 2)
    old = iter(loader)
    next(old)
    assert len(list(loader)) == 5
    with pytest.raises(RuntimeError, match="two loaders"):
        next(old)


def test_fill_last_gives_fixed_shapes_and_marks_the_repeats():
    *_, last = fl.DataLoader({"x": np.arange(6)}, 4, fill_last="real")
    assert plain(last) == plain({"x": np.array([4, 5, 4, 5]), "real": np.array([True, True, False, False])})
    (lonely,) = fl.DataLoader({"x": [7]}, 2, fill_last="real", shard=(1, 2))
    assert (lonely["x"].tolist(), lonely["real"].tolist()) == ([7, 7], [False, False])


@pytest.mark.parametrize(
    ("collate_fn", "expected"),
    [(lambda rows: {"x": rows}, {"x": [2, 2], "real": np.array([True, False])}), (sum, (4, np.array([True, False])))],
)
def test_fill_last_adds_its_marks_to_the_result_of_a_collate_fn(collate_fn, expected):
    assert plain(list(fl.DataLoader(range(3), 2, fill_last="real", collate_fn=collate_fn))[-1]) == plain(expected)


def test_weights_draw_an_epoch_with_replacement_and_resume():
    def make(**options):
        return fl.DataLoader(range(3000), 50, weights=[9] * 300 + [1] * 2700, **options)

    loader = make()
    first, second = order(loader), order(loader)
    assert len(first) == 3000
    assert first != second
    assert 0.46 < np.mean(np.array(first) < 300) < 0.54
    rank = make(shard=(0, 3))
    next(iter(rank))
    loader.load_state_dict(rank.state_dict())
    assert order(loader) == first[150:]


def test_steps_follow_the_orders_of_plain_epochs_and_give_random_transforms_each_rows_epoch():
    rows = fl.as_dataset(range(7)).random_map(lambda row, rng: row + rng.random())
    epochs = fl.DataLoader(rows, 3, True)
    assert order(fl.DataLoader(rows, 3, True, steps=7)) == order(epochs) + order(epochs) + order(epochs)


def test_indices_reads_and_moves_nothing():
    calls = []
    loader = fl.DataLoader(fl.as_dataset(range(10)).map(lambda row: calls.append(row) or row), 4, True)
    expected = [loader.indices(step, epoch=1).tolist() for step in range(3)]
    assert (calls, loader.epoch) == ([], 0)
    list(loader)
    assert [batch.tolist() for batch in loader] == expected
    with pytest.raises(IndexError, match="no step 3"):
        loader.indices(3)


def test_a_pickled_loader_continues_where_it_was():
    loader = fl.DataLoader(fl.as_dataset(range(9)).map(lambda row: -row), 2, True, collate_fn=lambda rows: rows)
    batches = iter(loader)
    next(batches)
    assert list(pickle.loads(pickle.dumps(loader))) == list(batches)


def test_stats_name_the_slow_stage(capsys):
    loader = fl.DataLoader(fl.as_dataset(range(40)).map(lambda row: sum(range(100_000))), 4, num_workers=0)
    loader.stats()
    assert "No batch" in capsys.readouterr().out
    list(loader)
    loader.stats()
    report = capsys.readouterr().out
    assert report.startswith("10 batches in")
    assert "waits mostly for map. Compute it once with cache()" in report


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": None}, ValueError, "batch_size, or max_tokens"),
        ({"batch_size": 0}, ValueError, "at least 1"),
        ({"batch_size": 2.0}, TypeError, "integer"),
        ({"shuffle": "yes"}, TypeError, "True or False"),
        ({"seed": None}, TypeError, "seed"),
        ({"drop_last": True, "fill_last": "real"}, ValueError, "one of the two"),
        ({"fill_last": True}, TypeError, "names the column"),
        ({"fill_last": "ids"}, ValueError, "exists already"),
        ({"max_tokens": 9}, ValueError, "needs bucket_by"),
        ({"bucket_by": "idz"}, ValueError, r"no column \"idz\". The columns are \['ids'\]"),
        ({"bucket_by": [1]}, ValueError, "each of the 2 rows"),
        ({"pad": {"idz": 0}}, ValueError, "no column"),
        ({"pad": True}, TypeError, "pad=0"),
        ({"pad": fl.Pad(lengths="n")}, ValueError, "needs its column"),
        ({"pad": {"ids": fl.Pad(lengths="m", padding_mask="m")}}, ValueError, "twice"),
        ({"pad": 0, "collate_fn": list}, ValueError, "takes the place of pad"),
        ({"weights": [1]}, ValueError, "each of the 2 rows"),
        ({"weights": [2, -1]}, ValueError, "none negative"),
        ({"weights": [1, float("nan")]}, ValueError, "finite"),
        ({"shard": (2, 2)}, ValueError, "no rank 2"),
        ({"shard": True}, TypeError, '"auto"'),
        ({"shard": (0, 3)}, ValueError, "fill_last.*drop_last"),
        ({"num_workers": -1}, ValueError, "num_workers"),
        ({"executor": "gpu"}, ValueError, '"threads"'),
        ({"output": "tensorflow"}, ValueError, '"torch"'),
        ({"device": "cpu"}, ValueError, "output="),
        ({"on_error": "ignore"}, ValueError, '"skip"'),
    ],
)
def test_a_wrong_argument_fails_when_the_loader_is_built(options, error, words):
    with pytest.raises(error, match=words):
        fl.DataLoader({"ids": [[1], [2, 3]]}, **{"batch_size": 2, **options})
