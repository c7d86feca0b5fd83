"""Orders and states of long runs that an earlier release wrote. The sample is never written again."""

import json
import pickle
import shutil

import pytest

from tests.stored_runs import GROUPED_RUNS, RUNS, begun_in_groups, leg
from tests.stored_sources import SAMPLES, plain


@pytest.mark.parametrize("name", RUNS | GROUPED_RUNS)
def test_a_seed_and_each_saved_state_give_the_batches_that_they_gave(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / "long-runs-v2", tmp_path / "copy"))
    legs = json.loads((SAMPLES / f"{'long' if name in RUNS else 'grouped'}-runs-v2/runs.json").read_text())[name]
    assert len(legs) == len((RUNS | GROUPED_RUNS)[name])
    for number, saved in enumerate(legs):
        assert leg(name, number, number and legs[number - 1]["states"])["batches"] == saved["batches"]


def test_a_pickled_loader_goes_on_in_its_groups():
    saved = pickle.loads((SAMPLES / "grouped-runs-v2/loader.pickle").read_bytes())
    assert plain(list(saved)) == plain(list(begun_in_groups())) != []
