import re

import pytest

from benchmarks import clicks
from benchmarks.digest import digest, require_same, whole_rows
from benchmarks.workloads import click_fit, click_log


def test_the_click_model_beats_the_click_rate_and_serves_an_unseen_site(example):
    pytest.importorskip("torch")
    output = example("clicks.py")
    loss, guess, chance = map(float, re.findall(r"\d\.\d+", output))
    assert loss < 0.85 * guess
    assert 0 < chance < 1


@pytest.mark.parametrize("workload", [click_log.WORKLOAD, click_fit.WORKLOAD], ids=["log", "fit"])
def test_the_sides_of_a_click_workload_agree(workload, tmp_path):
    pytest.importorskip("polars")
    clicks.write(tmp_path, rows=5000)
    sides = {"feedline": workload.feedline, **workload.peers}
    require_same({name: digest(case(tmp_path)(0), whole_rows) for name, case in sides.items()})
