"""The memory that it takes to index a 5 GB JSONL file, and to go through it shuffled whole."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figure import Figure
from benchmarks.sentences import Sentences
from benchmarks.watching import peak

BY_NAME_ONLY = True  # it takes minutes, and 5 GB of disk
BYTES, LIMIT = 5 * 10**9, 500 * 10**6


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    path = folder / "large.jsonl"
    try:
        rows = write(path)
        _, highest, seconds = peak(own_memory, "read", path, rows)
    finally:
        path.unlink(missing_ok=True)
    detail = f"{highest / 1e6:.0f} MB; {rows / 1e6:.0f}M rows in {seconds:.0f} s"
    yield Figure("own memory for 5 GB of JSONL, shuffled whole / 500 MB", highest / LIMIT, 1, detail)


def own_memory(process: psutil.Process) -> int:
    """Without the mapped pages of files, which the system takes back at need; only Linux tells them apart."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def write(path: Path) -> int:
    tails = [f', "ids": {ids.tolist()}}}\n' for ids in Sentences.draw(50_000, mean_length=60).rows()]
    rows = 0
    with path.open("wb") as file:
        while file.tell() < BYTES:
            file.write("".join([f'{{"row": {row}{tail}' for row, tail in enumerate(tails, rows)]).encode())
            rows += len(tails)
    return rows
