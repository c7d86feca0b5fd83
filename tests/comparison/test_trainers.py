"""Lightning, Accelerate and Hugging Face's Trainer, each on two processes."""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path

import accelerate
import pytest
import torch
import transformers

import feedline as fl
from feedline.torch import DataLoader, HuggingFaceTrainerMixin
from tests.comparison.trainers.job import EPOCHS, ROWS, STEPS, VALID_ROWS, Line, Run, row
from tests.launch import launch

TRAINERS = ["lightning", "accelerate", "transformers"]
UNBROKEN = [(trainer, "unbroken") for trainer in TRAINERS] + [("lightning", "stream")]
# By when the checkpoint was taken: after a batch, of which the tenth is an epoch's last, or after that epoch.
RESUMED = [
    *((trainer, "unbroken", "batch", step) for trainer in TRAINERS for step in (2, 7, 10)),
    *((trainer, "unbroken", "epoch", 10) for trainer in TRAINERS),
    ("lightning", "unbroken", "validation", 10),
    *(("accelerate", "drop_in", "drop_in", step) for step in (7, 10)),
    ("transformers", "accumulated", "accumulated", 7),
]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """What each rank noted in one run of a trainer's job."""

    @cache
    def job(trainer):
        folder = tmp_path_factory.mktemp(trainer)
        launch(2, folder, Path(__file__).parent / "trainers" / f"with_{trainer}.py", folder)
        return folder

    return lambda trainer, run: [json.loads((job(trainer) / f"{run}-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize(("trainer", "run"), UNBROKEN)
def test_each_row_once_an_epoch_in_a_new_order(notes, trainer, run):
    ranks = [rank["batches"] for rank in notes(trainer, run)]
    assert [len(batches) for batches in ranks] == [EPOCHS * STEPS] * 2
    epochs = [
        tuple(row for batches in ranks for batch in batches[epoch * STEPS : (epoch + 1) * STEPS] for row in batch)
        for epoch in range(EPOCHS)
    ]
    assert [sorted(rows) for rows in epochs] == [list(range(ROWS))] * EPOCHS
    assert len(set(epochs)) == EPOCHS


@pytest.mark.parametrize(("trainer", "original", "moment", "step"), RESUMED)
def test_resumes_with_the_next_batch_and_reads_no_earlier_one(notes, trainer, original, moment, step):
    for unbroken, resumed in zip(notes(trainer, original), notes(trainer, f"{moment}{step}"), strict=True):
        assert resumed["batches"] == unbroken["batches"][step:]
        assert resumed["read"] == [row for batch in resumed["batches"] for row in batch]
        assert resumed["weights"] == pytest.approx(unbroken["weights"], abs=1e-6)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_evaluation_counts_each_row_once(notes, trainer):
    assert [rank["mean_id"] for rank in notes(trainer, "unbroken")] == pytest.approx([(VALID_ROWS - 1) / 2] * 2)


@pytest.mark.parametrize("kind", ["uneven", "filled", "mostly-filled", "unsharded", "stream", "by-batch"])
def test_hugging_face_counts_each_row_of_a_loader_once(notes, kind):
    for rank in notes("transformers", "evaluated"):
        assert rank[kind]["ids"] == list(range(VALID_ROWS))
        assert rank[kind]["loss"] == pytest.approx(rank[kind]["alone"], rel=1e-5)


@pytest.mark.parametrize("trainer", ["Trainer", "SFTTrainer"])
def test_the_loss_is_the_mean_over_labelled_tokens_across_accumulation_and_ranks(notes, trainer):
    for rank in notes("language_model", "update"):
        for name, expected in rank["by hand"].items():
            assert rank[trainer][name] == pytest.approx(expected, abs=1e-4), name


def test_hugging_face_resumes_on_another_number_of_ranks(notes, tmp_path):
    """Two ranks have taken seven steps: an epoch, and 16 rows of the next."""
    before = [row for rank in notes("transformers", "unbroken") for batch in rank["batches"][:7] for row in batch]
    run = Run()
    arguments = transformers.TrainingArguments(tmp_path, num_train_epochs=EPOCHS, use_cpu=True)
    trainer = Trainer(Line(run), arguments, train_dataset=run.loader())
    with pytest.warns(UserWarning, match="had 5 batches an epoch and 1 an update, and now there are 10 and 1.* 23,"):
        trainer.train(notes("transformers", "evaluated")[0]["checkpoint"])
    assert sorted(before + [row for batch in run.notes["batches"] for row in batch]) == sorted([*range(ROWS)] * EPOCHS)
    assert (trainer.state.global_step, trainer.state.epoch, trainer.lr_scheduler.get_last_lr()[0]) == (23, EPOCHS, 0)


@pytest.mark.filterwarnings("ignore:this checkpoint had")
@pytest.mark.parametrize("loader", [{}, {"steps": 7}], ids=str)
@pytest.mark.parametrize("length", [{"num_train_epochs": 3}, {"max_steps": 14}], ids=str)
@pytest.mark.parametrize("accumulations", [(1, 3, 2), (4, 1, 3), (3, 3, 12)], ids=str)
def test_hugging_face_resumes_with_another_accumulation_again_and_again(tmp_path, accumulations, length, loader):
    whole = Run().loader(**loader)
    expected = [batch["ids"].tolist() for _ in range(30) for batch in whole]
    seen, checkpoint = [], None

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            updates.append(len(run.notes["batches"]))
            control.should_save = True
            control.should_training_stop |= len(updates) == 2 and stops

    for number, accumulation in enumerate(accumulations, 1):
        run, updates, stops = Run(), [], number < len(accumulations)
        options = {"gradient_accumulation_steps": accumulation, "use_cpu": True, "disable_tqdm": True, **length}
        arguments = transformers.TrainingArguments(tmp_path, **options)
        trainer = Trainer(Line(run), arguments, train_dataset=run.loader(**loader), callbacks=[Stop()])
        trainer.train(checkpoint)
        for start, stop in pairwise([0, *updates]):  # only an epoch's last update may be short
            assert stop - start == accumulation or (len(seen) + stop) % len(whole) == 0
        seen += run.notes["batches"]
        checkpoint = str(tmp_path / f"checkpoint-{trainer.state.global_step}")
    assert seen == expected[: len(seen)]
    assert trainer.state.global_step == trainer.state.max_steps == length.get("max_steps", trainer.state.max_steps)
    assert "max_steps" in length or len(seen) == 3 * len(whole)


@pytest.mark.filterwarnings("ignore:this checkpoint had", "ignore:the mix has changed")
@pytest.mark.parametrize(("mixed", "options"), [({}, {}), ({"length": 24}, {}), ({}, {"steps": 6})], ids=str)
def test_hugging_face_resumes_with_a_changed_mix_and_then_again(tmp_path, mixed, options):
    def loader(**weights):
        sources = {name: fl.as_dataset([row(100 * "abc".index(name) + n) for n in range(12)]) for name in weights}
        return fl.DataLoader(fl.mix(sources, weights, **mixed), 4, output="torch", **options)

    def trained(loader, checkpoint=None):
        run = Run()
        arguments = transformers.TrainingArguments(tmp_path, num_train_epochs=2, save_steps=2, use_cpu=True)
        Trainer(Line(run), arguments, train_dataset=loader).train(checkpoint and str(tmp_path / checkpoint))
        return run.notes["batches"]

    trained(loader(a=1, b=1))
    state = json.loads((tmp_path / "checkpoint-2/trainer_state.json").read_text())["stateful_callbacks"]["feedline"]
    del state["pace"]
    alone, changed = loader(a=2, b=1, c=1), loader(a=2, b=1, c=1)
    for each in alone, changed:
        each.load_state_dict(state, strict=False)
    expected = [batch["ids"].tolist() for _ in range(2) for batch in alone]
    assert trained(changed, "checkpoint-2") == expected
    assert trained(loader(a=2, b=1, c=1), "checkpoint-4") == expected[2:]


def test_hugging_face_evaluates_the_training_loader_without_moving_it(tmp_path):
    run, plain = Run(), Run()
    hugging_face(tmp_path, plain).train()
    trainer = hugging_face(tmp_path, run)
    trainer.eval_dataset, trainer.args.eval_strategy, trainer.args.eval_steps = trainer.train_dataset, "steps", 2
    trainer.train()
    assert sum("eval_loss" in entry for entry in trainer.state.log_history) == 2
    assert run.notes["batches"] == plain.notes["batches"]


def test_accelerate_replaces_the_drop_in_that_it_prepares():
    prepared = accelerate.Accelerator(cpu=True).prepare(DataLoader(range(4), 2))
    assert type(prepared.base_dataloader) is torch.utils.data.DataLoader


def test_the_drop_in_that_accelerate_does_not_prepare_shares_out_every_row(notes):
    ranks = [rank["batches"] for rank in notes("accelerate", "drop_in")]
    for epoch in range(EPOCHS):
        rows = [row for batches in ranks for batch in batches[epoch * STEPS : (epoch + 1) * STEPS] for row in batch]
        assert (set(rows), len(rows)) == (set(range(ROWS)), ROWS + 1)  # DistributedSampler repeats one


class Trainer(HuggingFaceTrainerMixin, transformers.Trainer):
    pass


def hugging_face(folder, run, loader=None, **options):
    arguments = transformers.TrainingArguments(folder, max_steps=4, save_steps=2, use_cpu=True, **options)
    return Trainer(Line(run), arguments, train_dataset=run.loader() if loader is None else loader)


def test_hugging_face_refuses_a_checkpoint_that_it_would_resume_wrongly(tmp_path):
    first, checkpoint = Run(), tmp_path / "checkpoint-2"
    hugging_face(tmp_path, first).train()
    with pytest.raises(fl.StateError, match="seed was 0 and is now 1"):
        hugging_face(tmp_path, Run(), Run().loader(seed=1)).train(str(checkpoint))

    state = json.loads((checkpoint / "trainer_state.json").read_text())
    del state["stateful_callbacks"]["feedline"]
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    with pytest.raises(fl.StateError, match="ignore_data_skip=True"):
        hugging_face(tmp_path, Run()).train(str(checkpoint))
    again = Run()
    hugging_face(tmp_path, again, ignore_data_skip=True).train(str(checkpoint))
    assert again.notes["batches"] == first.notes["batches"][:2]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (fl.as_dataset(range(9)), "must be a feedline.DataLoader"),
        (fl.DataLoader(range(9), 2), 'output="torch"'),
        (fl.DataLoader(fl.Stream.from_generator(range), 2, output="torch"), "unless it is given steps"),
    ],
)
def test_hugging_face_refuses_what_it_cannot_train_from(tmp_path, loader, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hugging_face(tmp_path, Run(), loader).train()
