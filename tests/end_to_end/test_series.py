import re

import pytest

from benchmarks.digest import MismatchError
from benchmarks.probes import windows


def test_the_forecaster_beats_yesterday_on_later_days_but_not_the_noise(example):
    pytest.importorskip("torch")
    output = example("forecast.py")
    assert f"{8 * (48 * 24 - 59):,} windows to train on, and {8 * (12 * 24 - 59):,} from later days" in output
    model, naive = map(float, re.findall(r"off by ([\d.]+)", output))
    assert 2.3 < model < 0.75 * naive  # the noise alone is off by 2.39, and only a leak could do better


@pytest.mark.parametrize("options", windows.KINDS.values(), ids=["one", "many"])
def test_the_probe_of_windows_times_only_sides_that_agree(options, monkeypatch):
    assert min(windows.time_both(options, 1, steps=600_000, batches=3)) > 0
    with_numpy = windows.with_numpy
    monkeypatch.setattr(windows, "with_numpy", lambda columns, starts: with_numpy(columns, starts[::-1]))
    with pytest.raises(MismatchError):
        windows.time_both(options, 1, steps=600_000, batches=3)
