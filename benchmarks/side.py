"""One case, kept in a fresh process of its own from its warm-up to its last timed epoch."""

import gc
import multiprocessing
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import starmap
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import psutil

from benchmarks.digest import Digest, Rows, as_arrays, digest
from benchmarks.workload import Case, Epochs, Limit

_epochs: Epochs  # set in the case's process alone


@dataclass(frozen=True)
class Timing:
    seconds: float
    first_batch_seconds: float
    first_rows: int  # their hash, to tell whether epochs differ in order


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Side:
    """Builds `case` in `process`. Raises `ModuleNotFoundError` where its library is missing."""

    def __init__(self, process: ProcessPoolExecutor, case: Case, folder: Path, rows: Rows) -> None:
        self._process, self._rows, self._epoch = process, rows, 1
        self._pid = process.submit(_build, case, folder).result()

    def warm_up(self, number: int = 0, copies: Path | None = None) -> tuple[Digest, int]:
        """Run an untimed epoch; return what it held and its peak memory, whose sampling would disturb a timed one.

        With `copies`, it saves each batch in that folder, in the order of the files' names.
        """
        process, peak = psutil.Process(self._pid), 0
        epoch = self._process.submit(_digest, number, self._rows, copies)
        while True:
            with suppress(psutil.NoSuchProcess):  # a worker may end between being listed and being read
                # A worker counts only its own pages, since a forked one shares the rest.
                workers = sum(child.memory_full_info().uss for child in process.children(recursive=True))
                peak = max(peak, process.memory_info().rss + workers)
            if wait([epoch], timeout=0.01).done:
                return epoch.result(), peak

    def time(self, least: float) -> Timing:
        """The mean of the next epochs: as many as take `least` seconds, so that noise does not decide a short one."""
        timings = self._process.submit(_time_several, self._epoch, least, self._rows).result()
        self._epoch += len(timings)
        seconds, first_batch_seconds, first_rows = zip(*map(astuple, timings), strict=True)
        return Timing(mean(seconds), mean(first_batch_seconds), first_rows[0])


def limit_seconds(limit: Limit, folder: Path, repeats: int) -> float:
    calls, seconds = limit.case(folder), []
    with ThreadPoolExecutor(len(calls)) as threads:
        for _ in range(1 + repeats):
            start = time.perf_counter()
            for future in [threads.submit(call) for call in calls]:
                future.result()
            seconds.append(time.perf_counter() - start)
    return median(seconds[1:])


def _build(case: Case, folder: Path) -> int:
    global _epochs
    # A spawned process would spawn its workers too; a peer gets the platform's default, as in a user's script.
    multiprocessing.set_start_method(None, force=True)
    _epochs = case(folder)
    gc.freeze()  # or each full collection would walk the imports and the rows, and slow the peers that hold objects
    return psutil.Process().pid


def _digest(number: int, rows: Rows, copies: Path | None) -> Digest:
    def copied(step: int, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        if copies:
            np.savez(copies / f"{number}-{step:06}.npz", **as_arrays(batch))
        return batch

    return digest(starmap(copied, enumerate(_epochs(number))), rows)


def _time_several(first: int, least: float, rows: Rows) -> list[Timing]:
    timings = [_time(first, rows)]
    while sum(timing.seconds for timing in timings) < least:
        timings.append(_time(first + len(timings), rows))
    return timings


def _time(epoch: int, rows: Rows) -> Timing:
    start = time.perf_counter()
    batches = iter(_epochs(epoch))
    first = next(batches)
    first_at = time.perf_counter()
    deque(batches, maxlen=0)
    end = time.perf_counter()
    return Timing(end - start, first_at - start, hash(tuple(rows(as_arrays(first)))))
