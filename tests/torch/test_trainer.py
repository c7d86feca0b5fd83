"""The entry that the mixin keeps in trainer_state.json. The real Trainer runs in tests/comparison."""

import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

import feedline as fl
from feedline.torch import HuggingFaceTrainerMixin
from feedline.torch.trainer import _batches_left

SAMPLE = Path(__file__).parents[1] / "samples/trainer-state-v1.json"


class Hooks:
    def _save_checkpoint(self):
        return json.loads(json.dumps(self.state.stateful_callbacks))

    def _load_callback_state(self):
        assert not self.state.stateful_callbacks  # the Trainer would warn of an entry that is no callback's


class Trainer(HuggingFaceTrainerMixin, Hooks):
    def __init__(self, entries):
        self.train_dataset = fl.DataLoader(range(10), 2, output="torch")
        self.args = SimpleNamespace(ignore_data_skip=False, gradient_accumulation_steps=1)
        self.state = SimpleNamespace(stateful_callbacks=entries)


def test_a_stored_entry_resumes_and_is_saved_as_it_was():
    trainer = Trainer(json.loads(SAMPLE.read_text()))
    trainer._load_callback_state()
    assert trainer._save_checkpoint() == json.loads(SAMPLE.read_text())
    loader = trainer.get_resumed_dataloader(trainer.get_train_dataloader(), 3)
    assert [batch.tolist() for batch in loader] == [[6, 7], [8, 9]]


@pytest.mark.filterwarnings("ignore:these files have only")
@pytest.mark.parametrize(
    ("opened", "options"),
    [(fl.read, {}), (fl.read, {"steps": 5}), (fl.stream, {"steps": 5}), (fl.stream, {"shard_by": "files"})],
)
def test_the_batches_that_are_left_of_an_epoch_are_known_on_other_ranks(opened, options, tmp_path):
    fl.write({"x": range(41)}, tmp_path / "rows.parquet")
    saved, resumed = (fl.DataLoader(opened(tmp_path / "rows.parquet"), 2, shard=(0, n), **options) for n in (3, 2))
    with saved:
        batches = iter(saved)
        next(batches), next(batches)
        resumed.load_state_dict(saved.state_dict())
    assert _batches_left(resumed) == len(list(resumed))


@pytest.mark.filterwarnings("ignore:the mix has changed")
def test_a_changed_mix_resumes_once_it_was_loaded_as_the_error_says(tmp_path):
    def trainer(weights, entries):
        made = Trainer(entries)
        made.train_dataset = fl.DataLoader(fl.mix({"a": range(40), "b": range(100, 140)}, weights), 4)
        return made

    before = trainer([1, 1], {})
    before.train_dataset.advance(2)
    saved = json.dumps({"stateful_callbacks": before._save_checkpoint()})
    (tmp_path / "trainer_state.json").write_text(saved)
    after = trainer([1, 0], json.loads(saved)["stateful_callbacks"])
    with pytest.raises(fl.StateError, match="strict=False") as refusal:
        after._load_callback_state()
    advice = textwrap.dedent(refusal.value.__notes__[0].partition("\n")[2])
    exec(advice, {"json": json, "Path": Path, "checkpoint": tmp_path, "loader": after.train_dataset})
    after.state.stateful_callbacks = json.loads(saved)["stateful_callbacks"]
    after._load_callback_state()
    assert next(iter(after.train_dataset)).tolist() == [4, 5, 6, 7]


@pytest.mark.filterwarnings("ignore:these files have only")
@pytest.mark.parametrize("gather", [None, False])
def test_states_that_a_checkpoint_would_lose_are_refused_before_training(gather, tmp_path):
    fl.write({"x": range(41)}, tmp_path / "rows.parquet")
    trainer = Trainer({})
    options = {"steps": 5, "shard": (0, 2), "shard_by": "files", "gather_state": gather, "output": "torch"}
    trainer.train_dataset = fl.DataLoader(fl.stream(tmp_path / "rows.parquet"), 2, **options)
    trainer.args.save_strategy = "steps"
    with pytest.raises(ValueError, match="gather_state=True"):
        trainer.get_train_dataloader()
    trainer.args.save_strategy = "no"
    assert trainer.get_train_dataloader() is trainer.train_dataset
