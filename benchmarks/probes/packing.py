"""The time to pack ten million documents whole, beside the time to sort their lengths."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

DOCUMENTS, LENGTH = 10_000_000, 2048


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    with fresh_process() as process:
        packing, sorting, full = process.submit(time_both, repeats).result()
    detail = f"{packing:.2f} s / {sorting:.2f} s; {full:.2%} full"
    yield Figure("packing 10M lengths / np.sort of them", packing / sorting, 10, detail)


def time_both(repeats: int) -> tuple[float, float, float]:
    import feedline as fl

    lengths = np.random.default_rng(0).lognormal(5.5, 1, DOCUMENTS).round().clip(1, LENGTH).astype(np.int64)
    # Pages that are never written take no memory, and packing reads no token.
    tokens = np.zeros(lengths.sum(), np.uint8)
    documents = fl.as_dataset({"ids": fl.Ragged(tokens, np.append(0, lengths.cumsum()))})

    packing, sorting = [], []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        packed = documents.pack("ids", LENGTH, split=False)
        middle = time.perf_counter()
        np.sort(lengths)
        packing.append(middle - start)
        sorting.append(time.perf_counter() - middle)
    full = len(tokens) / (len(packed) * LENGTH)
    if full > 1 or packed[::1000].column("ids").lengths.max() > LENGTH:
        raise MismatchError("the sequences cannot hold all the tokens")
    return median(packing[1:]), median(sorting[1:]), full
