"""examples/train_ddp.py under a real torchrun, with gloo on the loopback interface."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.launch import launch

RANK_SCRIPT = Path(__file__).with_name("observed_rank.py")
EXAMPLE = Path(__file__).parents[2] / "examples/train_ddp.py"

# A row is known by its first column, which is its number over 2048: exact in float32.
TRAIN, VALID = range(1009), range(1009, 2010)
STEPS = 22  # of an epoch on three ranks; the last has one row for all three to share, so the tail must be evened
SAVED_STEPS, FATAL_STEP = 10, 15  # of epoch 1


@dataclass
class Job:
    output: str
    checkpoint: Path
    logs: list[list[dict]]  # for each rank, its batches

    def rows(self, among: range, epoch: int, steps: int | None = None) -> list[int]:
        return [row for log in self.logs for batch in batches_of(log, among, epoch)[:steps] for row in batch]

    def weights(self) -> torch.Tensor:
        return torch.cat([tensor.ravel() for tensor in torch.load(self.checkpoint)["model"].values()])

    def evaluation(self) -> tuple[float, int]:
        error, rows = re.search(r"mean squared error (\S+) on (\d+) rows", self.output).groups()
        return float(error), int(rows)


def batches_of(log: list[dict], among: range, epoch: int) -> list[list[int]]:
    batches = [[round(key * 2048) for key in batch["keys"]] for batch in log if batch["epoch"] == epoch]
    return [batch for batch in batches if batch[0] in among]


@pytest.fixture(scope="module")
def torchrun(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    for name, rows in {"train.csv": TRAIN, "valid.csv": VALID}.items():
        a, b = rng.normal(size=(2, len(rows)))
        table = np.column_stack([np.array(rows) / 2048, a, b, a - 2 * b])
        np.savetxt(data / name, table, delimiter=",", header="key,a,b,target", comments="")

    def torchrun(ranks: int, *, after: Job | None = None, fatal_batch: int = 0, forked: bool = True) -> Job:
        folder = tmp_path_factory.mktemp("job")
        checkpoint = folder / "checkpoint.pt"
        if after:
            shutil.copy(after.checkpoint, checkpoint)
        script = [RANK_SCRIPT, folder, str(fatal_batch), EXAMPLE, data / "train.csv", data / "valid.csv", checkpoint]
        output = launch(ranks, folder, *script, fails=bool(fatal_batch), forked=forked)
        logs = [list(map(json.loads, (folder / f"{rank}.jsonl").read_text().splitlines())) for rank in range(ranks)]
        return Job(output, checkpoint, logs)

    return torchrun


@pytest.fixture(scope="module")
def unbroken(torchrun):
    return torchrun(3, forked=False)


@pytest.fixture(scope="module")
def killed(torchrun):
    job = torchrun(3, fatal_batch=STEPS + FATAL_STEP)
    assert len(batches_of(job.logs[1], TRAIN, epoch=1)) == FATAL_STEP - 1, job.output
    return job


def test_three_ranks_learn_from_each_row_once_an_epoch_in_equal_steps(unbroken):
    for epoch in range(3):
        assert sorted(unbroken.rows(TRAIN, epoch)) == list(TRAIN)
        assert [len(batches_of(log, TRAIN, epoch)) for log in unbroken.logs] == [STEPS] * 3
    assert unbroken.evaluation()[0] < 0.5  # the target's variance is 5


def test_killed_on_three_ranks_and_resumed_on_two_sees_each_row_once(torchrun, killed):
    resumed = torchrun(2, after=killed)
    assert resumed.rows(TRAIN, epoch=0) == []
    assert sorted(killed.rows(TRAIN, epoch=1, steps=SAVED_STEPS) + resumed.rows(TRAIN, epoch=1)) == list(TRAIN)
    assert sorted(resumed.rows(TRAIN, epoch=2)) == list(TRAIN)


def test_resumed_on_three_ranks_ends_with_the_weights_of_an_unbroken_run(torchrun, killed, unbroken):
    resumed = torchrun(3, after=killed)
    # DDP lays out its first step's gradients differently, which can move the last bit of their sum.
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), rtol=0, atol=1e-6)
    assert (killed.weights() - unbroken.weights()).abs().max() > 1e-3


def test_evaluation_of_1001_rows_on_four_ranks_equals_that_on_one(torchrun, unbroken):
    four, one = torchrun(4, after=unbroken), torchrun(1, after=unbroken)
    assert sorted(four.rows(VALID, epoch=0)) == list(VALID)
    assert four.evaluation() == (pytest.approx(one.evaluation()[0], rel=1e-6), 1001)
