"""What a step costs the last of 1,024 ranks over ten billion shuffled rows, beside what it costs a lone rank."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.side import fresh_process

ROWS, BATCH_SIZE, STEPS = 10**10, 32, 50_000
NOISE = 1.05  # the aim is 1, which two equal timings miss half of the time


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    with fresh_process() as process:
        alone, last = process.submit(time_both, 3 * repeats).result()
    detail = f"{last * 1e6:.2f} us / {alone * 1e6:.2f} us"
    yield Figure("a step of rank 1,023 of 1,024 / of one rank, 10^10 rows", last / alone, NOISE, detail)


def time_both(repeats: int) -> tuple[float, float]:
    import feedline as fl

    def step_seconds(shard: tuple[int, int]) -> float:
        # Without workers, so that all of the plan's work is on the clock.
        start = time.perf_counter()
        with fl.DataLoader(range(ROWS), BATCH_SIZE, shuffle=True, shard=shard, num_workers=0) as loader:
            deque(islice(loader, STEPS), maxlen=0)
        return (time.perf_counter() - start) / STEPS

    alone, last = zip(*((step_seconds((0, 1)), step_seconds((1023, 1024))) for _ in range(1 + repeats)), strict=True)
    return median(alone[1:]), median(last[1:])
