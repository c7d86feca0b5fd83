"""The entry that the mixin keeps in trainer_state.json. The real Trainer runs in tests/comparison."""

import json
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
