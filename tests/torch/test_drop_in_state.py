"""The drop-in resumes with the very next batch."""

import json
import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

import feedline as fl
from feedline.torch import DataLoader
from tests.batches import through_json
from tests.torch.test_drop_in import ROWS, Rows, Shares, described, draws, make_arguments, seed_all

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SAMPLE = Path(__file__).parents[1] / "samples" / "torch-state-v1.json"


def run(loader, first, keep=()):
    """To the end of epoch 2: the batches, and for those in `keep` the state after each, with torch's generator."""
    batches, states = [], {}
    for epoch in range(first, 3):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            batches.append((epoch, described(batch)))
            torch.rand(3)  # as dropout does
            if len(batches) in keep:
                states[len(batches)] = through_json(loader.state_dict()), torch.get_rng_state()
    return batches, states


@pytest.mark.parametrize(("workers", "seeds"), [(0, range(50)), (2, range(50, 53))])
def test_a_state_from_any_step_continues_with_the_next_batch_and_the_next_epochs(workers, seeds):
    def make(seed):
        dataset, options = make_arguments(seed, workers, [draws] if workers else ROWS[:3])
        return DataLoader(dataset, **options)

    checked = 0
    for seed in seeds:
        seed_all(seed)
        whole, _ = run(make(seed), 0)
        keep = {len(whole) // 3, *random.Random(seed).choices(range(len(whole) + 1), k=1 if workers else 3)}
        seed_all(seed)
        batches, states = run(make(seed), 0, keep)
        assert batches == whole, seed
        for count, (state, generator) in states.items():
            seed_all(999)
            torch.set_rng_state(generator)
            resumed = make(seed)
            resumed.load_state_dict(state)
            assert resumed.state_dict() == state
            assert run(resumed, state["epoch"])[0] == whole[count:], (seed, count)
            checked += 1
    assert checked >= len(seeds)


def rows_of(loader):
    return [row for batch in loader for row in batch.tolist()]


def test_a_shuffle_from_the_global_generator_resumes_in_a_later_epoch_on_other_workers_and_loads_no_row_twice():
    loader = DataLoader(range(40), 4, True, num_workers=2)
    for _ in range(3):
        rows_of(loader)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    expected = [rows_of(batches), rows_of(loader)]
    assert (state["epoch"], state["step"]) == (3, 1)

    seed_all(5)
    loaded = []
    resumed = DataLoader(Rows(40, lambda i: loaded.append(i) or i), 4, True)
    resumed.load_state_dict(state)
    iter(resumed)  # as Lightning does, to see whether it can
    assert [rows_of(resumed), rows_of(resumed)] == expected
    assert len(loaded) == 36 + 40


def test_augmentations_resume_on_another_number_of_workers():
    loader, resumed = (DataLoader(Rows(20, draws), 2, num_workers=count) for count in (2, 1))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert described(list(resumed)) == described(list(batches))


class Drawing(data.Sampler):
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        return (int(self.generator.random() * 1000) for _ in range(30))


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_samplers_own_generator_is_saved(make):
    loader, resumed = (DataLoader(range(1000), 3, sampler=Drawing(make(seed))) for seed in (0, 1))
    rows_of(loader)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(through_json(loader.state_dict()))
    assert [rows_of(resumed), rows_of(resumed)] == [rows_of(batches), rows_of(loader)]


def test_a_distributed_samplers_epoch_is_saved():
    loader, resumed = (DataLoader(range(40), 2, sampler=data.DistributedSampler(range(40), 2, 0)) for _ in range(2))
    loader.sampler.set_epoch(6)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert rows_of(resumed) == rows_of(batches)


def test_an_order_that_cannot_be_drawn_again_is_refused():
    loader = DataLoader(range(1000), 3, sampler=Drawing(random.SystemRandom()))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(fl.StateError, match="other rows for batch 1"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_that_has_become_shorter_is_refused(workers):
    loader, shorter = (DataLoader(Shares(size), 2, num_workers=workers) for size in (20, 5))
    list(islice(loader, 6))
    shorter.load_state_dict(loader.state_dict())
    with pytest.raises(fl.StateError, match="at batch 6, but the dataset now ends"):
        list(shorter)


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (DataLoader(range(9), 2, True), "from 8 rows"),
        (DataLoader(range(8), 3, True), "batch size was 2 and is now 3"),
        (DataLoader(range(8), 2), "RandomSampler.*SequentialSampler"),
        (DataLoader(range(8), 2, True, generator=torch.Generator()), "generators"),
        (fl.DataLoader(range(8), 2, True), "saved from a PyTorch Dataset"),
    ],
)
def test_another_loaders_state_is_refused(other, difference):
    with pytest.raises(fl.StateError, match=difference):
        other.load_state_dict(DataLoader(range(8), 2, True).state_dict())


def test_the_stored_sample_still_resumes():
    sample = json.loads(SAMPLE.read_text("utf-8"))
    loader = DataLoader(range(20), 3, True, generator=torch.Generator())
    loader.load_state_dict(sample["state"])
    assert [rows_of(loader), rows_of(loader)] == sample["rest"]
