import random
from collections import Counter
from itertools import islice

import pytest
import torch

import feedline as fl
from feedline.torch import (
    DistTensorData,
    Instance,
    build_image_test_loader,
    build_image_train_loader,
    build_nlp_test_loader,
    build_nlp_train_loader,
    build_nlp_train_val_test_loader,
    get_batch,
)


class Numbers(torch.utils.data.Dataset):
    def __init__(self, size, start=0):
        self.size, self.start, self.reads = size, start, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.reads += 1
        return Instance(x=DistTensorData(torch.tensor(self.start + index)))


def numbers(loader, steps=None):
    return [number for batch in islice(loader, steps) for number in batch.x.tensor.tolist()]


@pytest.fixture
def on_ranks(monkeypatch):
    """The rows of all replicas, in the order of the global batches."""

    def on_ranks(build, world, steps=None):
        shares = []
        for rank in range(world):
            monkeypatch.setenv("RANK", str(rank))
            monkeypatch.setenv("WORLD_SIZE", str(world))
            shares.append([batch.x.tensor.tolist() for batch in islice(build(), steps)])
        return [number for step in zip(*shares, strict=True) for batch in step for number in batch]

    return on_ranks


@pytest.mark.parametrize("build", [build_nlp_train_loader, build_image_train_loader])
@pytest.mark.parametrize("case", range(10))
def test_training_cycles_and_resumes_at_any_count_on_any_ranks(on_ranks, build, case):
    rng = random.Random(case)
    size = rng.choice([1, 2, 13, 24])
    loader, *others = build(Numbers(size), 1, num_workers=0, seed=case)
    assert others == [None, None]
    order = numbers(loader, 5 * size + 60)
    epochs = [order[start : start + size] for start in range(0, 4 * size, size)]
    assert all(sorted(epoch) == list(range(size)) for epoch in epochs)
    assert size < 13 or len(set(map(tuple, epochs))) == 4

    batch_size, world, consumed = rng.randint(1, 5), rng.randint(1, 4), rng.randrange(5 * size)
    resumed = on_ranks(lambda: build(Numbers(size), batch_size, None, None, 0, consumed, case)[0], world, steps=3)
    assert resumed == order[consumed : consumed + 3 * batch_size * world]


def test_resuming_reads_no_earlier_row():
    rows = Numbers(1000)
    next(iter(build_nlp_train_loader(rows, 8, num_workers=0, consumed_samples=10**12)[0]))
    assert rows.reads == 8


@pytest.mark.filterwarnings("error")
def test_each_iter_and_a_state_continue_the_one_pass():
    def build():
        return build_nlp_train_loader(Numbers(10), 3, num_workers=0, consumed_samples=7, shard=(1, 2))[0]

    order, loader, resumed = numbers(build(), 9), build(), build()
    first = numbers(loader, 2)
    loader.set_epoch(4)
    second = numbers(loader, 3)
    resumed.load_state_dict(loader.state_dict())
    assert first + second + numbers(resumed, 4) == order
    assert loader
    with pytest.raises(TypeError, match="without end"):
        len(loader)


def test_default_workers_give_the_same_batches():
    with build_nlp_train_loader(Numbers(10), 4)[0] as loader:
        assert numbers(loader, 6) == numbers(build_nlp_train_loader(Numbers(10), 4, num_workers=0)[0], 6)


def test_a_list_of_datasets_is_joined():
    parts = [Numbers(3), Numbers(2, 10)]
    assert sorted(numbers(build_nlp_train_loader(parts, 5, num_workers=0)[0], 1)) == [0, 1, 2, 10, 11]
    assert numbers(build_nlp_test_loader(parts, 2, num_workers=0)) == [0, 1, 2, 10, 11]
    loader, _, _ = build_nlp_train_loader(parts, 3, num_workers=0, dataset_mixer=lambda parts: parts[1], shuffle=False)
    assert numbers(loader, 1) == [10, 11, 10]


def test_feedline_datasets_and_collate_fn():
    rows = fl.as_dataset({"x": range(3)})
    mapped = rows.map(lambda row: Instance(x=DistTensorData(torch.tensor(row["x"]))))
    assert numbers(build_nlp_test_loader(mapped, 2, num_workers=0)) == [0, 1, 2]
    assert list(build_nlp_test_loader(rows, 2, num_workers=0, collate_fn=len)) == [2, 1]
    with pytest.raises(TypeError, match="expected an Instance for each row, found a dict"):
        list(build_nlp_test_loader(rows, 2, num_workers=0))


@pytest.mark.parametrize("build", [build_nlp_test_loader, build_image_test_loader])
@pytest.mark.parametrize(("size", "world"), [(0, 2), (1, 1), (9, 2), (17, 4), (101, 3)])
def test_testing_gives_each_row_once_in_order(on_ranks, build, size, world):
    assert on_ranks(lambda: build(Numbers(size), 4, num_workers=0), world) == list(range(size))


def test_a_tail_that_cannot_be_shared_is_filled_on_request():
    with pytest.raises(ValueError, match="fill_last"):
        build_nlp_test_loader(Numbers(3), 1, shard=(1, 2))
    batches = map(get_batch, build_nlp_test_loader(Numbers(3), 1, num_workers=0, shard=(1, 2), fill_last="real"))
    assert [(batch["x"].item(), batch["real"].item()) for batch in batches] == [(1, True), (2, False)]


def three(counts, splits=((6, 3, 1), (2, 1, 1)), **options):
    sources = [Numbers(100), Numbers(20, 1000)]
    return build_nlp_train_val_test_loader(sources, splits, [1, 3], counts, 8, 4, num_workers=0, **options)


TRAIN = {*range(60), *range(1000, 1010)}
VALID, TEST = [*range(60, 90), *range(1010, 1015)], [*range(90, 100), *range(1015, 1020)]


@pytest.mark.parametrize("seed", [0, 1])
def test_split_is_fixed_and_disjoint_and_training_keeps_the_weights(seed):
    train, valid, test = three(None, seed=seed)
    assert (numbers(valid), numbers(test)) == (VALID, TEST)
    order = numbers(train, 30)
    assert Counter(order) == {number: 1 if number < 1000 else 18 for number in TRAIN}
    assert all(sum(number < 1000 for number in order[start : start + 8]) == 2 for start in range(0, 240, 8))
    assert order != numbers(three(None, seed=seed + 1)[0], 30)
    assert numbers(three([64, 4, 4], seed=seed, consumed_samples=152)[0], 11) == order[152:]


@pytest.mark.filterwarnings("error")
def test_evaluation_has_its_count_by_weight_and_is_the_same_every_time():
    _, valid, test = three([1000, 16, 4])
    rows = numbers(valid)
    assert (len(rows), sum(number < 1000 for number in rows), len(numbers(test))) == (16, 4, 4)
    assert set(rows) <= set(VALID)
    assert set(numbers(test)) <= set(TEST)
    assert numbers(valid, 1) == rows[:4]
    assert numbers(valid) == numbers(three([1000, 16, 4], seed=5)[1]) == rows


def test_the_three_loaders_take_shuffle_as_the_others_do():
    train, valid, _ = three(None, shuffle=True)
    rows, unshuffled = numbers(train, 35), numbers(three(None)[0], 35)  # four epochs
    assert rows != unshuffled
    assert sorted(rows) == sorted(unshuffled)
    assert sorted(numbers(valid)) == VALID != numbers(valid)


def test_a_ratio_of_zero_leaves_a_dataset_out_of_that_part():
    _, valid, test = three([8, 8, 8], splits=[[9, 1, 0], [1, 0, 0]])
    assert len(set(numbers(valid)) & set(range(90, 100))) == 8
    assert numbers(test) == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: build_nlp_train_loader(Numbers(0), 2), "no rows"),
        (lambda: build_nlp_train_loader(Numbers(4), 0), "train_batch_size must be at least 1"),
        (lambda: build_nlp_train_loader(Numbers(4), 2, consumed_samples=-1), "consumed_samples must be at least 0"),
        (lambda: build_nlp_train_loader(Numbers(4), 2, sampler=range(4)), "no sampler"),
        (lambda: build_image_train_loader(Numbers(4), 2, mixup_func=0.2), "mixup_func must be a function"),
        (lambda: build_nlp_test_loader(Numbers(4), 2, mesh=(2, 2)), "mesh must be a DeviceMesh"),
        (lambda: three(None, splits=[8, 1, 1]), r"as in \[\[8, 1, 1\], \[8, 1, 1\]\]"),
        (lambda: three(100), "three counts"),
        (lambda: build_nlp_train_val_test_loader(Numbers(9), [[1, 1, 1]], [1, 1], None, 1, 1), "2 for 1"),
    ],
)
def test_wrong_arguments_fail_when_built(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
