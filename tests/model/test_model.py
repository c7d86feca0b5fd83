"""The loader's promises, over random programs that a seed draws from tables of sources, transforms and options.

    make model                      # 2,000 seeds
    make model SEEDS=17 ARGS=-rP    # one seed, and its program as code. A failure prints that too.

A new feature is one entry in sources.py, transforms.py or options.py, and a new promise one in promises.py.
"""

import os
import random

import pytest

from tests.model import long_runs  # noqa: F401 (it adds its checks)
from tests.model.case import SCALES, WARNINGS, Case, draw
from tests.model.promises import CHECKS
from tests.model.recipe import OPTIONS, SOURCES, TRANSFORMS

QUICK = 50  # seeds

pytestmark = pytest.mark.filterwarnings("error::UserWarning", f"ignore:{WARNINGS}")


def seeds(text):
    """Such as "3,10-19"."""
    spans = (span.partition("-") for span in text.split(","))
    return [seed for first, _, last in spans for seed in range(int(first), int(last or first) + 1)]


def check_seed(seed, folder):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        case = Case.built(seed, monkeypatch)
        for name, (when, check) in CHECKS.items():
            if when(case):
                check(case, random.Random(f"{seed} {name}"))


@pytest.mark.parametrize("seed", seeds(os.environ.get("SEEDS", f"0-{QUICK - 1}")))
def test_a_random_program_keeps_the_promises(seed, tmp_path):
    check_seed(seed, tmp_path)


@pytest.mark.skipif("SEEDS" in os.environ, reason="only the chosen seeds run")
def test_so_does_a_program_for_each_entry_that_the_first_seeds_miss(tmp_path_factory):
    missed = {*SCALES, *SOURCES, *TRANSFORMS, *OPTIONS}
    for seed in range(2000):
        if found := missed & draw(seed)[0].used:
            missed -= found
            if seed >= QUICK:
                check_seed(seed, tmp_path_factory.mktemp("seed"))
        if not missed:
            break
    assert not missed
