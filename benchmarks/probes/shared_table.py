"""The memory of eight ranks on one machine that each `read` the same file of 94 MiB, and go through their share."""

import os
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks import tables
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

RANKS, FILE_BYTES, SAMPLE_ROWS = 8, 94 << 20, 30_000
LIMIT = 1.5  # unshared, it is above 8; the half is for an index of 16 bytes a row, and for what allocators keep

_held: list[object] = []  # in a rank's process


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for suffix in "parquet", "csv", "jsonl":
        summary = f"8 ranks read 94 MiB of {suffix}: memory beyond their overhead / the table"
        if not psutil.LINUX:  # no other system tells a process's share of the pages that several map
            yield Figure(summary, None, LIMIT, "needs Linux")
            continue
        sample = tables.save(tables.texts(SAMPLE_ROWS), folder / f"sample.{suffix}")
        table = tables.texts(SAMPLE_ROWS * FILE_BYTES // sample.stat().st_size)
        path = tables.save(table, folder / f"whole.{suffix}")
        overhead, total, peak = memory_of_ranks(sample, path, len(table))
        path.unlink()
        detail = (
            f"({total / 1e6:.0f} MB - {overhead / 1e6:.0f} MB) / {table.nbytes / 1e6:.0f} MB; "
            f"{peak / 1e6:.0f} MB at the peak"
        )
        yield Figure(summary, (total - overhead) / table.nbytes, LIMIT, detail)


def memory_of_ranks(sample: Path, path: Path, rows: int) -> tuple[int, int, int]:
    """Of all the ranks together: what they hold after reading the sample, after the file, and at most meanwhile."""
    with ExitStack() as stack:
        ranks = [stack.enter_context(fresh_process()) for _ in range(RANKS)]
        warm_ups = [process.submit(_epoch, sample, rank) for rank, process in enumerate(ranks)]
        processes = [psutil.Process(warm_up.result()[0]) for warm_up in warm_ups]

        def memory() -> int:
            return sum(process.memory_full_info().pss for process in processes)

        overhead = peak = memory()
        epochs = [process.submit(_epoch, path, rank) for rank, process in enumerate(ranks)]
        while wait(epochs, timeout=0.05).not_done:
            peak = max(peak, memory())
        _, counts, totals = zip(*(epoch.result() for epoch in epochs), strict=True)
        tables.check_rows(sum(counts), sum(totals), rows)
        total = memory()
        return overhead, total, max(peak, total)


def _epoch(path: Path, rank: int) -> tuple[int, int, int]:
    import feedline as fl

    os.environ["LOCAL_WORLD_SIZE"] = str(RANKS)  # as torchrun does
    dataset = fl.read(path)
    _held.append(dataset)
    count = total = 0
    # Not by a loader, whose buffers are a rank's own overhead, and vary in all by more than the table's size.
    for start in range(256 * rank, len(dataset), 256 * RANKS):
        batch = dataset.take(range(start, min(start + 256, len(dataset))))
        count, total = count + len(batch["row"]), total + int(batch["row"].sum())
    return psutil.Process().pid, count, total
