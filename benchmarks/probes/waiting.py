"""The share of a training loop's time spent waiting for data, when a step takes 5 ms, or twice a batch's cost."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.side import fresh_process
from benchmarks.workload import Case
from benchmarks.workloads import csv_stream, pad_long

LEAST_STEP = 0.005  # seconds
MOST_STEPS = 600


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for name, workload in {"pad-long": pad_long.WORKLOAD, "csv-stream": csv_stream.WORKLOAD}.items():
        workload.write(folder)
        with fresh_process() as process:
            step, share = process.submit(time_waiting, workload.feedline, folder, repeats).result()
        yield Figure(f"waiting for data / the loop's time, {name}", share, 0.01, f"steps of {step * 1e3:.2f} ms")


def time_waiting(case: Case, folder: Path, repeats: int) -> tuple[float, float]:
    epochs = case(folder)

    def cost_of_a_batch(epoch: int) -> float:
        start = time.perf_counter()
        batches = sum(1 for _ in epochs(epoch))
        return (time.perf_counter() - start) / batches

    def waiting_share(epoch: int, step: float) -> float:
        """Everything outside the steps counts as waiting, the start of the epoch too."""
        start, stepping = time.perf_counter(), 0.0
        for _ in islice(epochs(epoch), MOST_STEPS):
            before = time.perf_counter()
            time.sleep(step)
            stepping += time.perf_counter() - before
        return 1 - stepping / (time.perf_counter() - start)

    step = max(LEAST_STEP, 2 * median([cost_of_a_batch(epoch) for epoch in range(4)][1:]))
    return step, median(waiting_share(epoch, step) for epoch in range(4, 4 + min(repeats, 3)))
