"""Shuffled batches of windows of 512 over ten million steps, beside NumPy's `sliding_window_view`."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import wait
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

STEPS, LENGTH, BATCH_SIZE, BATCHES, GROUPS = 10_000_000, 512, 256, 4000, 1000
KINDS = {"one series": {}, "1,000 series with ids and times": {"by": "id", "order": "time"}}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for kind, options in KINDS.items():
        with fresh_process() as process:
            child = psutil.Process(process.submit(_warm_up, options).result())
            overhead = peak = child.memory_info().rss
            serving = process.submit(_serve, options)
            while wait([serving], timeout=0.005).not_done:
                peak = max(peak, child.memory_info().rss)
            size = serving.result()
            ours, theirs = process.submit(time_both, options, repeats).result()
        detail = f"({peak / 1e6:.0f} MB - {overhead / 1e6:.0f} MB) / {size / 1e6:.0f} MB"
        yield Figure(f"windows of {kind}: peak memory / the series", (peak - overhead) / size, 1.5, detail)
        detail = f"{ours / BATCHES * 1e6:.0f} us / {theirs / BATCHES * 1e6:.0f} us a batch"
        yield Figure(f"windows of {kind}: time / NumPy's", ours / theirs, 1, detail)


def series(options: dict[str, str], steps: int) -> dict[str, np.ndarray]:
    """Each value is its own position, which a float32 holds exactly."""
    columns = {"value": np.arange(steps, dtype=np.float32)}
    if options:
        columns["id"] = np.repeat(np.arange(GROUPS, dtype=np.int32), steps // GROUPS)
        columns["time"] = np.tile(np.arange(steps // GROUPS), GROUPS)
    return columns


def with_feedline(columns: dict[str, np.ndarray], options: dict[str, str], **more):
    import feedline as fl

    return fl.DataLoader(fl.as_dataset(columns).windows(LENGTH, **options), BATCH_SIZE, shuffle=True, **more)


def with_numpy(columns: dict[str, np.ndarray], starts: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    views = {name: np.lib.stride_tricks.sliding_window_view(column, LENGTH) for name, column in columns.items()}
    views |= {"id": columns["id"]} if "id" in columns else {}
    return ({name: view[rows] for name, view in views.items()} for rows in starts)


def time_both(options: dict[str, str], repeats: int, steps: int = STEPS, batches: int = BATCHES) -> tuple[float, float]:
    """NumPy gets the starts of feedline's batches, and so pays nothing for its shuffle."""
    columns = series(options, steps)
    loader = with_feedline(columns, options)

    def first_batches() -> Iterator[dict[str, np.ndarray]]:
        loader.set_epoch(0)
        return islice(loader, batches)

    starts = np.array([batch["value"][:, 0].astype(np.int64) for batch in first_batches()])
    for own, other in zip(first_batches(), with_numpy(columns, starts), strict=True):
        if any(own[name].dtype != other[name].dtype or not np.array_equal(own[name], other[name]) for name in columns):
            raise MismatchError("the windows differ from NumPy's")
    if len(np.unique(starts)) < starts.size or (np.diff(starts.ravel()) > 0).all():
        raise MismatchError("the windows are not shuffled, each once")

    def seconds(make) -> float:
        start = time.perf_counter()
        deque(make(), maxlen=0)
        return time.perf_counter() - start

    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(seconds(first_batches))
        theirs.append(seconds(lambda: with_numpy(columns, starts)))
    return median(ours), median(theirs)


def _warm_up(options: dict[str, str]) -> int:
    """The imports and the kernels are the overhead. One batch leaves the loader next to no buffers."""
    next(iter(with_feedline(series(options, GROUPS * (LENGTH + 8)), options, num_workers=0)))
    return psutil.Process().pid


def _serve(options: dict[str, str]) -> int:
    columns = series(options, STEPS)
    deque(islice(with_feedline(columns, options), BATCHES), maxlen=0)
    return sum(column.nbytes for column in columns.values())
