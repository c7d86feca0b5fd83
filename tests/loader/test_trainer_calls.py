"""The calls that trainers make on a loader. The trainers themselves run in tests/comparison."""

from itertools import islice

import pytest

import feedline as fl


def test_a_loader_with_a_sampler_has_a_batch_sampler():
    assert fl.DataLoader(range(4), 2).batch_sampler is None


def test_the_next_epoch_continues_a_pass_of_steps_that_was_counted_to_its_end():
    starts = []

    def count(seed):
        starts.append(seed)
        yield from range(100)

    with fl.DataLoader(fl.Stream.from_generator(count), 2, steps=3, num_workers=0) as loader:
        rows = []
        for epoch in range(3):
            loader.sampler.set_epoch(epoch)
            held = iter(loader)
            rows += [row for batch in islice(held, len(loader)) for row in batch.tolist()]
    assert (rows, len(starts)) == (list(range(18)), 1)


def test_a_batch_read_ahead_of_naming_the_epoch_does_not_end_the_pass():
    loader = fl.DataLoader(fl.Stream.from_generator(lambda seed: range(6)), 2)
    batches = iter(loader)
    next(batches)
    loader.sampler.set_epoch(0)
    assert next(batches).tolist() == [2, 3]

    batches = iter(loader)
    next(batches)
    loader.sampler.set_epoch(5)
    with pytest.raises(RuntimeError, match="under Lightning, give it steps"):
        next(batches)
