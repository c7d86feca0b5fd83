"""Orders and states of long runs that an earlier release wrote. The sample is never written again."""

import json
import shutil

import pytest

from tests.stored_runs import RUNS, leg
from tests.stored_sources import SAMPLES


@pytest.mark.parametrize("name", RUNS)
def test_a_seed_and_each_saved_state_give_the_batches_that_they_gave(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / "long-runs-v2", tmp_path / "copy"))
    legs = json.loads((SAMPLES / "long-runs-v2/runs.json").read_text())[name]
    assert len(legs) == len(RUNS[name])
    for number, saved in enumerate(legs):
        assert leg(name, number, number and legs[number - 1]["states"])["batches"] == saved["batches"]
