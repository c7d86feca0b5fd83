"""The time to the last batch of a billion shuffled rows, from a saved state."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

ROWS, BATCH_SIZE = 10**9, 32


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    with fresh_process() as process:
        fresh, resumed = process.submit(time_both, 5 * repeats).result()
    detail = f"{resumed * 1e3:.2f} ms / {fresh * 1e3:.2f} ms"
    yield Figure("resuming at the last step of 10^9 rows / a fresh first batch", resumed / fresh, 2, detail)


def time_both(repeats: int) -> tuple[float, float]:
    import feedline as fl

    dataset = fl.as_dataset(range(ROWS))
    steps = ROWS // BATCH_SIZE

    # A state counts the rows of all ranks, so one step on enough ranks passes half of the batches that are left.
    state, left = None, steps
    while left > 1:
        ranks = left // 2
        with fl.DataLoader(dataset, BATCH_SIZE, shuffle=True, shard=(0, ranks), drop_last=True) as wide:
            if state:
                wide.load_state_dict(state)
            next(iter(wide))
            state, left = wide.state_dict(), left - ranks
    last_batch = list(fl.DataLoader(dataset, BATCH_SIZE, shuffle=True).indices(steps - 1))

    def seconds_to_batch(state: dict | None) -> float:
        start = time.perf_counter()
        with fl.DataLoader(dataset, BATCH_SIZE, shuffle=True) as loader:
            if state:
                loader.load_state_dict(state)
            batches = iter(loader)
            batch = next(batches)
            seconds = time.perf_counter() - start
            if state and (list(batch) != last_batch or next(batches, None) is not None):
                raise MismatchError("the resumed loader did not begin at the last step")
        return seconds

    fresh, resumed = zip(*((seconds_to_batch(None), seconds_to_batch(state)) for _ in range(repeats)), strict=True)
    return median(fresh), median(resumed)
