"""A whole process that takes one shuffled batch from a small CSV file."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.stopwatch import against_torch, process_seconds, warm_process_seconds
from benchmarks.workloads import csv_stream


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    csv_stream.write(folder, rows=1_000)
    path = str(folder / "floats.csv")
    code = f"import feedline as fl; next(iter(fl.DataLoader(fl.read({path!r}), 32, shuffle=True)))"

    def caches(name: str) -> dict[str, str]:
        return {"NUMBA_CACHE_DIR": str(folder / name / "kernels"), "FEEDLINE_CACHE": str(folder / name / "data")}

    warm = warm_process_seconds(code, repeats, **caches("warm"))
    yield against_torch("first batch of a small CSV, kernels cached / import torch", warm, 1, repeats)
    cold = median(process_seconds(code, **caches(f"cold-{run}")) for run in range(min(repeats, 3)))
    yield against_torch("first batch of a small CSV, first run ever / import torch", cold, 4, repeats)
