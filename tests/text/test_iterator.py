import json
import pickle
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline.text import BucketIterator, Field, Iterator, LabelField, SingleBatchIterator, TabularDataset, Vocab


def numbered(size=50, **options):
    """Each row's label is its index."""
    rows = {"text": ["w " * (row * 7 % 11 + 1) for row in range(size)], "label": list(range(size))}
    return TabularDataset(rows, [Field("text", numericalizer=Vocab(), **options), LabelField("label", int)])


def rows(batches):
    return [batch.label[:, 0].tolist() for batch in batches]


def length(example):
    return len(example.text[1])


KINDS = {
    "plain": lambda ds, **options: Iterator(ds, 4, **options),
    "buckets": lambda ds, **options: BucketIterator(ds, 4, bucket_sort_key=lambda row: len(row.text[1]), **options),
}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def test_a_batch_has_keys_and_attributes_and_unpacks_into_its_values():
    batch = next(iter(Iterator(numbered(), 2, shuffle=False)))
    text, label = batch
    assert text is batch.text is batch["text"]
    assert (text.dtype, text.tolist(), label.tolist()) == (np.int64, [[2] + [1] * 7, [2] * 8], [[0], [1]])
    assert list({**batch}) == list(dict(pickle.loads(pickle.dumps(batch)))) == ["text", "label"]
    with pytest.raises(AttributeError, match="label"):
        _ = batch.lable


@pytest.mark.parametrize("size", [0, 1, 5, 50])
@pytest.mark.parametrize("world", [1, 2])
def test_an_epoch_has_every_row_once_over_all_ranks(make, size, world):
    size += size == 1 < world
    ranks = [make(numbered(size), shard=(rank, world)) for rank in range(world)]
    epochs = list(map(rows, ranks))
    assert sorted(row for batches in epochs for batch in batches for row in batch) == list(range(size))
    assert {len(batches) for batches in epochs} == set(map(len, ranks))


def test_each_epoch_and_seed_has_its_own_order_and_reset_starts_over(make):
    iterator = make(numbered())
    first, second = rows(iterator), rows(iterator)
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    assert first != rows(make(numbered(), seed=2))
    next(iter(iterator))
    assert "epoch: 2,\n    iteration: 1," in repr(iterator)
    iterator.reset()
    assert rows(iterator) == first


@pytest.mark.parametrize("stop", [0, 1, 12, 13, 14])
def test_it_continues_where_it_stopped_and_so_does_its_pickle(make, stop):
    whole = make(numbered())
    expected = rows(whole) + rows(whole) + rows(whole)
    iterator = make(numbered())
    assert rows(next(iter(iterator)) for _ in range(stop)) == expected[:stop]
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(iterator))))
    for resumed in iterator, copy:
        assert rows(resumed) + rows(resumed) == expected[stop : 26 if stop < 13 else 39]
    copy.reset()
    assert rows(copy) == expected[:13]


def test_it_pickles_inside_its_loop_and_leaves_no_thread_after_break(make, new_threads):
    iterator = make(numbered())
    for _ in iterator:
        copy = pickle.loads(pickle.dumps(iterator))
        break
    assert not new_threads()
    assert rows(copy) == rows(iterator) == rows(islice(make(numbered()), 1, None))


def test_buckets_come_in_random_order_and_the_look_ahead_bounds_the_sorting():
    def widths(**options):
        return [batch.text.shape[1] for batch in BucketIterator(numbered(440), 4, bucket_sort_key=length, **options)]

    assert widths(shuffle=False) == sorted(widths()) == [width for width in range(1, 12) for _ in range(10)]
    assert widths() != sorted(widths())
    assert widths(shuffle=False, look_ahead_multiplier=11) == list(range(1, 12)) * 10


def test_keys_may_be_anything_that_sorts_and_sort_key_orders_each_batch():
    ds = numbered(include_lengths=True)
    for (ids, lengths), label in BucketIterator(ds, 8, sort_key=lambda row: (-length(row), str(row.label[1]))):
        assert lengths.tolist() == sorted(lengths, reverse=True) == (ids != 1).sum(axis=1).tolist()
        assert lengths.tolist() == (label[:, 0] * 7 % 11 + 1).tolist()


def test_a_single_batch_holds_all_rows_padded_or_not():
    assert rows(SingleBatchIterator(numbered(40), shuffle=False)) == [list(range(40))]
    (batch,) = SingleBatchIterator(numbered(3), shuffle=False, add_padding=False)
    assert [len(row) for row in batch.text] == [1, 8, 4]
    assert [row.tolist() for row in batch.label] == [[0], [1], [2]]


def test_output_and_device_are_passed_through(make):
    torch = pytest.importorskip("torch")
    (ids, lengths), label = next(iter(make(numbered(include_lengths=True), output="torch", device="meta")))
    assert {(array.device.type, array.dtype) for array in (ids, lengths, label)} == {("meta", torch.int64)}
    assert isinstance(next(iter(make(numbered(), matrix_class=torch.tensor))).text, torch.Tensor)


def test_a_launcher_needs_shard(make, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(make(numbered(), shard="auto")) == 7
    with pytest.raises(ValueError, match="shard"):
        make(numbered())


def test_reprs_show_the_position():
    iterator = BucketIterator(numbered(), 4, length, look_ahead_multiplier=3)
    next(iter(iterator))
    lines = "batch_size: 4", "epoch: 0", "iteration: 1", "shuffle: True", "look_ahead_multiplier: 3"
    assert repr(iterator) == "BucketIterator({\n    " + ",\n    ".join(lines) + "\n})"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: Iterator(fl.as_dataset({"x": [1]})),
        lambda: Iterator(numbered(), batch_size=0),
        lambda: Iterator(numbered(), output="tensorflow"),
        lambda: Iterator(numbered(), sort_key="text"),
        lambda: BucketIterator(numbered()),
        lambda: list(SingleBatchIterator(None)),
    ],
)
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises((ValueError, TypeError)):
        wrong()


def test_a_dataset_may_come_later_and_each_gets_the_next_order(make):
    whole, iterator = make(numbered()), make(None)
    with pytest.raises(TypeError, match="set_dataset"):
        len(iterator)
    assert [rows(iterator(numbered())) for _ in range(2)] == [rows(whole), rows(whole)]
    assert (iterator.epoch, iterator.iterations, whole.epoch, iterator.batch_size) == (1, 0, 2, 4)
    assert rows(pickle.loads(pickle.dumps(iterator))) == rows(whole)
    assert [rows(SingleBatchIterator(shuffle=False)(numbered(size))) for size in (1, 3)] == [[[0]], [[0, 1, 2]]]


@pytest.mark.parametrize("stop", [0, 3])
def test_a_random_state_gives_the_passes_that_have_not_begun(make, stop):
    whole, first, other = make(numbered(), seed=5), make(numbered(), seed=5), make(numbered())
    expected = [rows(whole) for _ in range(4)][1 + bool(stop) :]
    rows(first), rows(islice(first, stop)), rows(other)
    state = json.loads(json.dumps(first.get_internal_random_state()))
    other.set_internal_random_state(state)
    assert other.epoch == 1
    for iterator in other, make(numbered(), seed=None, internal_random_state=state):
        assert [rows(iterator), rows(iterator)] == expected[:2]
    with pytest.raises(RuntimeError, match="shuffle=False"):
        make(numbered(), shuffle=False).get_internal_random_state()


def test_a_change_in_place_reaches_the_next_pass_and_not_the_running_one(make):
    iterator, seen = make(ds := numbered()), []
    for batch in iterator:
        ds.filter(lambda row: row.label[1] < 10, inplace=True)
        seen += rows([batch])[0]
    assert sorted(seen) == list(range(50))
    for later in pickle.loads(pickle.dumps(iterator)), iterator:
        assert (later.epoch, len(later), sorted(sum(rows(later), []))) == (1, 3, list(range(10)))  # noqa: RUF017
