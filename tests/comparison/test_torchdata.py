"""The drop-in beside torchdata's StatefulDataLoader, on Hugging Face's IterableDataset, and under Lightning."""

import copy
from functools import partial

import datasets
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import BatchSampler, RandomSampler, StatefulDistributedSampler

from feedline.torch import DataLoader
from tests.batches import through_json
from tests.torch.own_states import Counted, OwnIterator, Pairs, Resetting, Rewinding, WithIterator, iterable, sampler
from tests.torch.test_drop_in import seed_all

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")

SIZE = 7


def hugging_face(size=SIZE):
    return datasets.Dataset.from_dict({"id": list(range(size))}).to_iterable_dataset(num_shards=3)


def numbers(shards):
    yield from ({"id": 10 * shard + row} for shard in shards for row in range(2 + shard))


def generated():
    return datasets.IterableDataset.from_generator(numbers, gen_kwargs={"shards": [0, 1, 2]}).filter(
        lambda row: row["id"] != 11
    )


def random_sampler():
    return RandomSampler(range(SIZE), generator=torch.Generator().manual_seed(1))


class Copying(OwnIterator):
    def state_dict(self):
        return copy.deepcopy(super().state_dict())  # torchdata's workers miss a change to a list that they hold


class Handing(WithIterator):
    def __iter__(self):
        return iter(Copying(self.size))


ARGUMENTS = {
    "dataset": lambda: {"dataset": Counted(SIZE), "batch_size": 2},
    "iterable": lambda: {"dataset": iterable(Resetting, SIZE), "batch_size": 2},
    "its iterator": lambda: {"dataset": iterable(WithIterator, SIZE), "batch_size": 2},
    "its own iterator": lambda: {"dataset": iterable(Copying, SIZE), "batch_size": 2, "drop_last": True},
    "sampler": lambda: {
        "dataset": range(SIZE),
        "batch_size": 2,
        "sampler": StatefulDistributedSampler(range(SIZE), 1, 0),
    },
    "sampler's iterator": lambda: {"dataset": range(SIZE), "batch_size": 2, "sampler": Handing(SIZE)},
    "batch sampler": lambda: {"dataset": range(SIZE), "batch_sampler": Pairs(4)},
    "batch sampler's iterator": lambda: {
        "dataset": range(SIZE),
        "batch_sampler": BatchSampler(random_sampler(), 2, False),
    },
    "snapshots": lambda: {"dataset": iterable(Resetting, SIZE), "batch_size": 2, "snapshot_every_n_steps": 3},
    "Hugging Face": lambda: {"dataset": hugging_face(), "batch_size": 2},
}


def resumed_at_every_step(kind, arguments, workers):
    """A pass, and what is left of it after a state from each step but the last, whose meaning differs."""

    def make():
        return kind(**arguments(), num_workers=workers, collate_fn=list)

    loader = make()
    seed_all(0)
    batches, whole, states = iter(loader), [], []
    while True:
        state = copy.deepcopy(loader.state_dict())
        if (batch := next(batches, None)) is None:
            break
        whole.append(batch)
        states.append(state)
    rests = []
    for state in states:
        seed_all(1)
        loader = make()
        loader.load_state_dict(state)
        rests.append(list(loader))
    return whole, rests


@pytest.mark.parametrize("workers", [0, 1, 2])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_gives_what_torchdata_gives_with_a_resume_at_every_step(name, workers):
    whole, rests = resumed_at_every_step(DataLoader, ARGUMENTS[name], workers)
    assert len(whole) >= 3
    assert rests == [whole[step:] for step in range(len(whole))]
    assert (whole, rests) == resumed_at_every_step(StatefulDataLoader, ARGUMENTS[name], workers)


def shuffled():
    return hugging_face().shuffle(seed=0, buffer_size=4).map(dict)


class Around(data.IterableDataset):
    """Passes on the state of the dataset inside it."""

    def __init__(self, make):
        self.parts = {"rows": make()}

    def __iter__(self):
        yield from self.parts["rows"]

    def state_dict(self):
        return self.parts["rows"].state_dict()

    def load_state_dict(self, state):
        self.parts["rows"].load_state_dict(state)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (2, True)])
@pytest.mark.parametrize(
    ("dataset", "told"),
    [(generated, False), (shuffled, True), (partial(Around, generated), False), (partial(Around, shuffled), False)],
)
def test_hugging_face_resumes_at_every_moment_and_its_later_epochs_are_whole(dataset, told, workers, persistent):
    def run(state=None):
        loader = DataLoader(dataset(), 3, num_workers=workers, persistent_workers=persistent, collate_fn=list)
        if state is not None:
            loader.load_state_dict(state)
        batches, states = [], []
        for epoch in range(loader.state_dict()["epoch"], 3):
            states.append((len(batches), loader.state_dict()))
            if told:
                loader.dataset.set_epoch(epoch)
            rest = iter(loader)
            states.append((len(batches), loader.state_dict()))
            for batch in rest:
                batches.append(batch)
                states.append((len(batches), loader.state_dict()))
        return batches, [(count, state) for count, state in states if state["epoch"] < 2]

    whole, states = run()
    assert sorted(row["id"] for batch in whole for row in batch) == sorted([row["id"] for row in dataset()] * 3)
    for count, state in states:
        assert run(through_json(state))[0] == whole[count:], (state["epoch"], state["step"])


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_the_last_batch_of_a_dataset_with_a_length_resumes_with_an_empty_pass(kind):
    loader, resumed = (kind(iterable(Resetting, 4, sized=True), 2, collate_fn=list) for _ in range(2))
    resumed.load_state_dict([loader.state_dict() for _ in loader][-1])
    assert [list(resumed), list(resumed)] == [[], [[0, 1], [2, 3]]]


def test_hugging_face_reads_no_finished_shard_again_and_gets_its_epoch_back():
    opened = []

    def noted(shards):
        for shard in shards:
            opened.append(shard)
            yield from numbers([shard])

    def make():
        return DataLoader(datasets.IterableDataset.from_generator(noted, gen_kwargs={"shards": [0, 1, 2]}), None)

    loader, resumed = make(), make()
    loader.dataset.set_epoch(2)
    batches = iter(loader)
    seen = [next(batches) for _ in range(8)]
    resumed.load_state_dict(loader.state_dict())
    expected = list(batches)
    opened.clear()
    assert (list(resumed), len(seen + expected), len(opened)) == (expected, 9, 1)


class Noting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, str(batch)))
        return self.weight * torch.rand(())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, checkpoint=None, callbacks=(), **options):
    model = Noting()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=[*callbacks],
        enable_checkpointing=bool(callbacks),
        **quiet,
        **options,
    )
    trainer.fit(model, loader, ckpt_path=checkpoint, weights_only=True)
    return model.seen


class SizedRows(datasets.IterableDataset):
    def __len__(self):
        return 6


def sized_hugging_face():
    return SizedRows(hugging_face(6)._ex_iterable)


UNDER_LIGHTNING = {
    "sampler": lambda: {"dataset": Counted(5), "sampler": sampler(Rewinding, 5)},
    "set_epoch": lambda: {"dataset": range(6), "sampler": data.DistributedSampler(range(6), 1, 0)},
    "iterable": lambda: {"dataset": iterable(Rewinding, 5, sized=True)},
    "Hugging Face": lambda: {"dataset": sized_hugging_face()},
}


@pytest.mark.filterwarnings("ignore")  # Lightning's advice on workers and on resuming
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", UNDER_LIGHTNING)
def test_lightning_resumes_from_a_checkpoint_after_any_batch(tmp_path, name, workers):
    def make():
        return DataLoader(**UNDER_LIGHTNING[name](), batch_size=2, num_workers=workers, persistent_workers=workers > 0)

    saving = partial(ModelCheckpoint, filename="{step}", save_top_k=-1)
    callbacks = [saving(tmp_path / "batch", every_n_train_steps=1), saving(tmp_path / "epoch", every_n_epochs=1)]
    whole = fit(make(), callbacks=callbacks)
    assert [epoch for epoch, _ in whole] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for step in range(1, 7):
        assert fit(make(), tmp_path / "batch" / f"step={step}.ckpt") == whole[step:], step
    if name == "Hugging Face":  # which carries nothing from one epoch to the next
        assert fit(make(), tmp_path / "epoch" / "step=3.ckpt") == whole[3:]


@pytest.mark.filterwarnings("ignore")
def test_lightning_hands_on_no_state_from_a_checkpoint_at_an_epochs_end(tmp_path):
    first, resumed = (DataLoader(range(5), 2, sampler=sampler(Rewinding, 5)) for _ in range(2))
    fit(first, callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)])
    resumed.load_state_dict = pytest.fail
    assert len(fit(resumed, tmp_path / "step=3.ckpt")) == 6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_without_a_length_lightning_saves_a_state_that_is_one_batch_late(tmp_path, kind):
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    whole = fit(kind(hugging_face(12), 2), callbacks=[saving])
    assert fit(kind(hugging_face(12), 2), tmp_path / "step=2.ckpt")[:3] == whole[3:6]


@pytest.mark.filterwarnings("ignore")
def test_limit_train_batches_gives_lightning_a_length(tmp_path):
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    whole = fit(DataLoader(hugging_face(12), 2), callbacks=[saving], limit_train_batches=6)
    assert fit(DataLoader(hugging_face(12), 2), tmp_path / "step=2.ckpt", limit_train_batches=6) == whole[2:]
