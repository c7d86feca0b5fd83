"""The most that a process holds of something, while it goes through one shuffled epoch of numbered rows."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import psutil

from benchmarks.digest import MismatchError
from benchmarks.side import fresh_process


def peak(gauge: Callable[[psutil.Process], int], opener: str, source: Path, rows: int) -> tuple[int, int, float]:
    """The gauge before the epoch and at its highest, and the seconds. `opener` is "read" or "stream"."""
    with fresh_process() as pool:
        process = psutil.Process(pool.submit(_imported).result())
        before = highest = gauge(process)
        epoch = pool.submit(_epoch, opener, source, rows)
        while not wait([epoch], timeout=0.002).done:
            highest = max(highest, gauge(process))
        return before, highest, epoch.result()


def _imported() -> int:
    import feedline  # noqa: F401

    return psutil.Process().pid


def _epoch(opener: str, source: Path, rows: int) -> float:
    import feedline as fl

    start = time.perf_counter()
    seen, count, rising = np.zeros(rows, bool), 0, 0
    for batch in fl.DataLoader(getattr(fl, opener)(source), 256, shuffle=True):
        seen[batch["row"]] = True
        count += len(batch["row"])
        rising += int((np.diff(batch["row"]) > 0).sum())
    if count != rows or not seen.all() or not 0.45 < rising / rows < 0.55:
        raise MismatchError("the epoch did not hold every row once, shuffled")
    return time.perf_counter() - start
