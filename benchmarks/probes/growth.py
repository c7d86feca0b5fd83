"""What ten times the rows cost, for a Dataset in memory and for a Stream."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.race import Result, race
from benchmarks.sentences import Sentences
from benchmarks.workload import Workload
from benchmarks.workloads import csv_stream, pad_short


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    def at_both_sizes(workload: Workload, write: Callable[[int], None], rows: int) -> Iterator[Result]:
        alone = replace(workload, peers={}, by_hand={})
        for size in (rows, 10 * rows):
            write(size)
            yield race(alone, folder, repeats).results["feedline"]

    small, large = at_both_sizes(pad_short.WORKLOAD, lambda rows: Sentences.draw(rows, 19).save(folder), 100_000)
    yield time_growth("a Dataset's epoch, 1M rows / 100k", small, large)

    small, large = at_both_sizes(csv_stream.WORKLOAD, lambda rows: csv_stream.write(folder, rows), 400_000)
    yield time_growth("a Stream's epoch, 4M rows / 400k", small, large)
    detail = f"{large.peak_bytes / 1e6:.0f} MB / {small.peak_bytes / 1e6:.0f} MB"
    yield Figure("a Stream's peak memory, 4M rows / 400k", large.peak_bytes / small.peak_bytes, 1.1, detail)


def time_growth(summary: str, small: Result, large: Result) -> Figure:
    short, long = median(small.epoch_seconds), median(large.epoch_seconds)
    return Figure(summary, long / short, 11, f"{long:.3f} s / {short:.3f} s")
