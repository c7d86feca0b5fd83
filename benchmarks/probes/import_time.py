"""A process that only imports feedline."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.stopwatch import against_torch, warm_process_seconds


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    seconds = warm_process_seconds("import feedline", repeats)
    yield against_torch("import feedline / import torch", seconds, 0.25, repeats)
