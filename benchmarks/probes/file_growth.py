"""What ten times the columns, files or row groups cost, and one small file among ten thousand."""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks import tables
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

BY_NAME_ONLY = True  # it takes minutes
SUFFIXES = ("parquet", "arrow", "csv", "jsonl")
COLUMNS, WIDE_ROWS = 400, 1000
FILES, ROWS_EACH = 1000, 100
GROUPS, GROUP_ROWS = 2000, 100


class Data(NamedTuple):
    path: Path
    rows: int


class Cost(NamedTuple):
    seconds: float
    memory: int


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for suffix in SUFFIXES:
        few, many = (wide(folder, columns, suffix) for columns in (COLUMNS, 10 * COLUMNS))
        for opener in "read", "stream":
            # No figure for memory: a batch itself is ten times as large.
            summary = f"{opener} of {suffix}, 4,000 columns / 400"
            yield time_ratio(summary, *(cost(opener, data, repeats) for data in (few, many)))

    for suffix in SUFFIXES:
        few, many = (scattered(folder, files, suffix) for files in (FILES, 10 * FILES))
        for opener in "read", "stream":
            small, large = (cost(opener, data, repeats) for data in (few, many))
            yield from ratios(f"{opener} of {suffix}, 10,000 files / 1,000", opener, small, large)
            each = large.seconds * 1000 / (10 * FILES)
            yield Figure(f"{opener} of {suffix}, a file among 10,000 / 1 ms", each, 1, f"{each:.2f} ms")

    for suffix in "parquet", "arrow":
        few, many = (grouped(folder, groups, suffix) for groups in (GROUPS, 10 * GROUPS))
        for opener in "read", "stream":
            summary = f"{opener} of {suffix}, 20,000 row groups / 2,000"
            yield from ratios(summary, opener, *(cost(opener, data, repeats) for data in (few, many)))


def wide(folder: Path, columns: int, suffix: str) -> Data:
    return Data(tables.save(tables.numbers(WIDE_ROWS, columns), folder / f"{columns}-columns.{suffix}"), WIDE_ROWS)


def scattered(folder: Path, files: int, suffix: str) -> Data:
    table, path = tables.texts(files * ROWS_EACH), folder / f"{files}-{suffix}-files"
    for number in range(files):
        tables.save(table.slice(number * ROWS_EACH, ROWS_EACH), path / f"{number:05}.{suffix}")
    return Data(path, len(table))


def grouped(folder: Path, groups: int, suffix: str) -> Data:
    table = tables.texts(groups * GROUP_ROWS)
    return Data(tables.save(table, folder / f"{groups}-groups.{suffix}", GROUP_ROWS), len(table))


def time_ratio(summary: str, small: Cost, large: Cost) -> Figure:
    return Figure(summary, large.seconds / small.seconds, 11, f"{large.seconds:.2f} s / {small.seconds:.2f} s")


def ratios(summary: str, opener: str, small: Cost, large: Cost) -> Iterator[Figure]:
    yield time_ratio(summary, small, large)
    if opener == "stream":
        detail = f"{large.memory / 1e6:.0f} MB / {small.memory / 1e6:.0f} MB"
        yield Figure(f"{summary}: peak memory", large.memory / small.memory, 1.1, detail)


def cost(opener: str, data: Data, repeats: int) -> Cost:
    """Of opening the data and going through one shuffled epoch. Memory is sampled in the first, which is not timed."""
    with fresh_process() as pool:
        process, memory = psutil.Process(pool.submit(_pid).result()), 0
        warm_up = pool.submit(_epoch, opener, data)
        while wait([warm_up], timeout=0.005).not_done:
            memory = max(memory, process.memory_info().rss)
        warm_up.result()
        return Cost(median(pool.submit(_epoch, opener, data).result() for _ in range(repeats)), memory)


def _pid() -> int:
    return psutil.Process().pid


def _epoch(opener: str, data: Data) -> float:
    import feedline as fl

    start, count, total = time.perf_counter(), 0, 0
    # The default buffer, but no larger than the table: for one of wide rows, the loader would warn of its size.
    options = {"shuffle_buffer": min(data.rows, 10_000)} if opener == "stream" else {}
    for batch in fl.DataLoader(getattr(fl, opener)(data.path), 256, shuffle=True, **options):
        count, total = count + len(batch["row"]), total + int(batch["row"].sum())
    tables.check_rows(count, total, data.rows)
    return time.perf_counter() - start
