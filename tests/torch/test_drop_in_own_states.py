"""The drop-in saves and restores datasets, samplers and iterators that have state_dict and load_state_dict."""

import inspect
import io
import json
import random
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

import feedline as fl
from feedline.torch import DataLoader, build_nlp_train_loader
from tests.batches import through_json
from tests.torch import own_states
from tests.torch.own_states import KINDS, Counted, Fields, OnlyEpoch, Pairs, Resetting, Rewinding, iterable, sampler
from tests.torch.test_drop_in import Eager, Rows, described, draws, seed_all

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SAMPLES = Path(__file__).parents[1] / "samples"
EPOCHS = 3


def run(loader, states=None):
    """To the end of the last epoch. `states` gets the count of batches so far, and a state, at every moment."""
    batches = []

    def note():
        if states is not None:
            states.append((len(batches), through_json(loader.state_dict())))

    for _ in range(loader.state_dict()["epoch"], EPOCHS):
        note()
        rest = iter(loader)
        note()
        for batch in rest:
            batches.append(described(batch))
            note()
    return batches


def check_resumes(make, most=None):
    """From before and after `iter` and after each batch, or from `most` of those; and then once more."""
    states = []
    seed_all(0)
    whole = run(make(), states)
    seed_all(0)
    assert run(make()) == whole  # asking for a state changes nothing
    assert len(whole) >= EPOCHS
    assert len({tuple(state) for _, state in states}) == 1
    rng = random.Random(len(states))
    for count, state in states if most is None else rng.sample(states, most):
        for _ in range(2):
            seed_all(999)
            resumed, later = make(), []
            resumed.load_state_dict(state)
            assert resumed.state_dict() == state
            assert run(resumed, later) == whole[count:], (count, state["epoch"], state["step"])
            if not later:
                break
            more, state = rng.choice(later[:5])
            count += more


@pytest.mark.parametrize("batching", [{"batch_size": None}, {"batch_size": 3}, {"batch_size": 3, "drop_last": True}])
@pytest.mark.parametrize("kind", KINDS)
def test_resumes_at_every_moment_without_workers(kind, batching):
    most = 5 if batching["batch_size"] is None else None
    check_resumes(lambda: DataLoader(iterable(kind, 5), **batching), most)
    check_resumes(lambda: DataLoader(Counted(5), sampler=sampler(kind, 5), **batching), most)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_resumes_with_workers(kind):
    number = KINDS.index(kind)
    options = {"num_workers": 2 + number % 2, "snapshot_every_n_steps": [1, 7, None][number % 3]}
    seeded = lambda: {"generator": torch.Generator().manual_seed(0), **options}  # noqa: E731
    check_resumes(lambda: DataLoader(iterable(kind, 11), 2, persistent_workers=True, **seeded()), 2)
    check_resumes(lambda: DataLoader(Counted(11), 2, sampler=sampler(kind, 11), persistent_workers=True, **options), 1)


def test_workers_that_do_not_persist_begin_each_pass_from_the_main_process_s_dataset():
    check_resumes(lambda: DataLoader(iterable(Rewinding, 7), 2, num_workers=2), 1)


@pytest.mark.parametrize("batches", [lambda: Pairs(3), lambda: data.BatchSampler(sampler(Rewinding, 4), 2, False)])
def test_a_batch_sampler_resumes(batches):
    check_resumes(lambda: DataLoader(range(4), batch_sampler=batches()))


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": Eager(4)}, {"shuffle": True, "num_workers": 1}])
def test_an_order_from_a_global_generator_resumes_from_before_the_first_batch(options):
    check_resumes(lambda: DataLoader(range(4), 2, **options), 3 if "num_workers" in options else None)


def test_the_workers_seed_resumes_and_leaves_the_programs_generator_as_a_fresh_pass_does():
    loader, resumed, fresh = (DataLoader(Rows(2, draws), 2, num_workers=1) for _ in range(3))
    resumed.load_state_dict(loader.state_dict())
    expected = described(list(loader))
    seed_all(1)
    assert described(list(resumed)) == expected
    after = draws(0)
    seed_all(1)
    assert described(list(fresh)) != expected
    assert draws(0) == after


class Shuffling(Resetting):
    """Its state has its position, and not the generator that it has shuffled with."""

    def __iter__(self):
        order = torch.randperm(self.size).tolist()
        yield from (order[at] for at in super().__iter__())


def test_a_generator_that_a_samplers_state_leaves_out_is_saved_for_it():
    check_resumes(lambda: DataLoader(range(6), 2, sampler=sampler(Shuffling, 6)))


class Counting(OnlyEpoch):
    state_dict = None

    def set_epoch(self, epoch):
        self.epoch = epoch


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_that_counts_its_own_epochs_resumes(workers):
    check_resumes(
        lambda: DataLoader(range(6), 3, sampler=sampler(Counting, 6), num_workers=workers), workers * 3 or None
    )


class Told(Fields, data.DistributedSampler):
    fields = ("epoch",)
    __init__ = data.DistributedSampler.__init__


@pytest.mark.parametrize("kind", [data.DistributedSampler, Told])
@pytest.mark.parametrize("moment", ["before loading", "before iter", "after iter"])
def test_the_users_set_epoch_has_the_last_word_between_epochs(moment, kind):
    loader, resumed = (
        DataLoader(range(20), 10, sampler=kind(range(20), 1, 0), num_workers=count)
        for count in (0, moment == "after iter")
    )
    loader.sampler.set_epoch(3)
    list(loader)
    calls = {
        "before loading": lambda: resumed.load_state_dict(loader.state_dict()),
        "before iter": lambda: iter(resumed),
        "after iter": lambda: None,
    }
    results = [(name == moment and resumed.sampler.set_epoch(4), call())[1] for name, call in calls.items()]
    loader.sampler.set_epoch(4)
    assert described(list(results[1])) == described(list(loader))


@pytest.mark.parametrize(
    ("workers", "asker"), [(0, "train"), (0, "lightning.pytorch.loop"), (2, "pytorch_lightning.a")]
)
def test_from_the_last_batch_of_a_dataset_with_a_length_only_lightning_gets_no_empty_pass(workers, asker):
    loader, resumed = (
        DataLoader(iterable(Rewinding, 6, sized=True), 2, num_workers=workers, persistent_workers=bool(workers))
        for _ in range(2)
    )
    batches = iter(loader)
    assert len(list(islice(batches, 3))) == 3
    resumed.load_state_dict(eval("loader.state_dict()", {"__name__": asker, "loader": loader}))
    assert list(batches) == []
    if asker == "train":
        assert list(resumed) == []
    assert described(list(resumed)) == described(list(loader))


class Costly(Rewinding):
    """Counts the rows that it reads, and the states that it gives, in all processes."""

    def __iter__(self):
        for row in super().__iter__():
            self.counts[0] += 1
            yield row

    def state_dict(self):
        self.counts[1] += 1
        return super().state_dict()


@pytest.mark.parametrize(("workers", "every", "again", "asked"), [(0, 1, 0, 3), (1, 1, 0, 43), (1, 10, 7, 8)])
def test_only_the_batches_since_the_snapshot_are_read_again(workers, every, again, asked):
    def make():
        dataset = iterable(Costly, 40)
        dataset.counts = torch.zeros(2, dtype=torch.int64).share_memory_()
        return DataLoader(dataset, num_workers=workers, snapshot_every_n_steps=every)

    loader, resumed = make(), make()
    batches = iter(loader)
    list(islice(batches, 27))
    resumed.load_state_dict(loader.state_dict())
    assert described(list(resumed)) == described(list(batches))
    assert resumed.dataset.counts[0] == 13 + again
    assert loader.dataset.counts[1] == asked


def test_epochs_that_are_cut_short_at_the_same_step_resume():
    loader, resumed = (DataLoader(iterable(Resetting, 20), 2) for _ in range(2))
    list(islice(loader, 3))
    batches = iter(loader)
    list(islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    assert described(list(resumed)) == described(list(batches))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_that_raised_is_made_again(workers):
    loader = DataLoader(iterable(Resetting, 8), 2, num_workers=workers, collate_fn=lambda rows: 1 / (rows[0] - 4))
    with pytest.raises(ZeroDivisionError):
        list(loader)
    resumed = DataLoader(iterable(Resetting, 8), 2, num_workers=workers, collate_fn=list)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == [[4, 5], [6, 7]]


def test_in_order_false_resumes_exactly():
    if "in_order" not in inspect.signature(data.DataLoader).parameters:
        pytest.skip("this torch has no in_order")
    with pytest.warns(UserWarning, match="in_order=False is ignored"):
        check_resumes(lambda: DataLoader(iterable(Rewinding, 7), 2, num_workers=2, in_order=False), 1)


VALUES = {
    7: (1, [2.5, None, float("inf")], {(3, "a"): b"\xff"}),
    "frozen": {"dict": {4}, "object": frozenset({5})},
    "arrays": [np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.float32(1.5), torch.tensor(3), torch.ones(2, 0)],
}


def holding(value):
    dataset = Counted(4)
    dataset.fields, dataset.value = ("value",), value
    return DataLoader(dataset, 2)


def test_built_in_values_and_arrays_come_back_from_json_as_they_were():
    resumed = holding(None)
    resumed.load_state_dict(json.loads(json.dumps(holding(VALUES).state_dict())))
    iter(resumed)
    assert described(resumed.dataset.value) == described(VALUES)


def test_other_values_are_left_to_the_users_way_of_saving():
    value = [deque([1]), torch.ones(2, dtype=torch.bfloat16)]
    loader, resumed = holding(value), holding(None)
    state = loader.state_dict()
    value[0].append(2)
    torch.save(state, file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    iter(resumed)
    assert described(resumed.dataset.value) == described([deque([1]), value[1]])
    with pytest.raises(fl.StateError, match='lacks some of its "objects"'):
        resumed.load_state_dict({**state, "objects": None})


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore::FutureWarning", "ignore:TypedStorage")
def test_a_distributed_checkpoint_loads_into_a_fresh_loaders_state(tmp_path):
    from torch.distributed import checkpoint

    loader, resumed = holding([deque([1]), {"a": torch.ones(2)}]), holding(None)
    next(iter(loader))
    checkpoint.save({"loader": loader}, checkpoint_id=tmp_path)
    checkpoint.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert [batch[0].tolist() for batch in resumed] == [[2, 3]]
    assert described(resumed.dataset.value) == described(loader.dataset.value)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_state_dict_that_raises_stops_only_those_who_want_a_state(workers):
    dataset = iterable(Rewinding, 4)
    dataset.fields = ("missing",)
    loader = DataLoader(dataset, 2, num_workers=workers)
    assert len(list(loader)) == 2
    next(iter(loader))
    with pytest.raises(AttributeError, match="missing"):
        loader.state_dict()


def test_a_state_that_the_loader_cannot_hand_on_is_refused():
    loader = DataLoader(Counted(4), 2, num_workers=1)
    next(iter(loader))
    with pytest.raises(fl.StateError, match=r"num_workers was 1 and is now 0.*Give num_workers=1"):
        DataLoader(Counted(4), 2).load_state_dict(loader.state_dict())
    plain = DataLoader(range(4), 2, num_workers=1)
    plain.load_state_dict(loader.state_dict())
    with pytest.raises(fl.StateError, match="the range in its place has no load_state_dict"):
        list(plain)


def test_a_state_that_nothing_saves_is_warned_of():
    class Wrapper(data.BatchSampler):
        pass

    loader = DataLoader(range(4), batch_sampler=Wrapper(sampler(Rewinding, 4), 2, False))
    list(loader)
    with pytest.warns(UserWarning, match="Rewinding's own state is not saved, since the Wrapper"):
        loader.state_dict()
    for build in fl.as_dataset, lambda rows: fl.DataLoader(rows, 2), lambda rows: build_nlp_train_loader(rows, 2):
        with pytest.warns(UserWarning, match="Counted's state_dict is never called"):
            build(Counted(4))


def test_a_released_state_loads_and_warns_that_it_lacks_the_datasets_own():
    sample = json.loads((SAMPLES / "torch-state-v1.json").read_text("utf-8"))
    loader = DataLoader(Counted(20), 3, True, generator=torch.Generator())
    with pytest.warns(UserWarning, match="earlier release, which did not save the Counted's own"):
        loader.load_state_dict(sample["state"])
    assert [row for batch in loader for row in batch[0].tolist()] == sample["rest"][0]


def test_the_stored_sample_still_resumes():
    sample = json.loads((SAMPLES / "torch-state-v2.json").read_text("utf-8"))
    for name, saved in sample.items():
        loader = own_states.STORED[name]()
        loader.load_state_dict(saved["state"])
        assert through_json([list(loader), list(loader)]) == saved["rest"], name
