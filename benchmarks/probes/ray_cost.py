"""What Ray adds to a batch, on a local cluster, and from how much work a batch it beats one process."""

import os
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

BY_NAME_ONLY = True

BATCH_SIZE = 32
SIZES = {"4 kB": 4_000, "1 MB": 1_000_000}
WORK_MS = 20


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    if find_spec("ray") is None:
        yield Figure("Ray's time / one process's", None, 1, "Ray is missing")
        return
    with fresh_process() as process:
        start_up, timings = process.submit(time_all, repeats).result()
    for size, (inline, ray, inline_busy, ray_busy) in timings.items():
        detail = f"{ray_busy * 1e3:.1f} / {inline_busy * 1e3:.1f} ms"
        yield Figure(f"Ray / one process, {WORK_MS} ms of work and {size} a batch", ray_busy / inline_busy, 1, detail)
        detail = f"{(ray - inline) * 1e3:.2f} ms a batch; start {start_up:.1f} s"
        yield Figure(f"what Ray adds to a batch of {size} / {WORK_MS} ms", (ray - inline) * 1e3 / WORK_MS, 0.25, detail)


def time_all(repeats: int) -> tuple[float, dict[str, list[float]]]:
    import feedline as fl

    os.environ["RAY_ADDRESS"] = "local"  # never somebody's running cluster

    def seconds_a_batch(nbytes: int, work: float, steps: int, **options: object) -> float:
        def prepare(numbers: np.ndarray) -> np.ndarray:
            until = time.thread_time() + work
            while time.thread_time() < until:
                pass
            return np.repeat(numbers[:, None], nbytes // (8 * BATCH_SIZE), axis=1)

        rows = steps * BATCH_SIZE
        times = []
        with fl.DataLoader(fl.as_dataset(np.arange(rows)).map_batches(prepare), BATCH_SIZE, True, **options) as loader:
            for _ in range(1 + repeats):
                start = time.perf_counter()
                total = sum(int(batch[:, -1].sum()) for batch in loader)
                times.append(time.perf_counter() - start)
                if total != rows * (rows - 1) // 2:
                    raise MismatchError("the epoch did not hold every row once")
        return median(times[1:]) / steps

    start = time.perf_counter()
    with fl.DataLoader(range(1), 1, executor="ray") as keeps_the_cluster:
        list(keeps_the_cluster)
        start_up = time.perf_counter() - start
        return start_up, {
            size: [
                seconds_a_batch(nbytes, work, steps, **options)
                for work, steps in ((0, 500), (WORK_MS / 1e3, 50))
                for options in ({"num_workers": 0}, {"executor": "ray"})
            ]
            for size, nbytes in SIZES.items()
        }
