"""Check a workload's sides against each other, then time them in turns."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.digest import MismatchError, require_same
from benchmarks.side import Side, fresh_process, limit_seconds
from benchmarks.workload import Workload

SECONDS_A_SIDE = 5  # a slow side stops early, after two epochs at least


@dataclass(frozen=True)
class Result:
    rows_per_second: float
    spread: float  # the slowest epoch less the fastest, over the median
    first_batch_seconds: float
    peak_bytes: int
    epoch_seconds: list[float]


@dataclass(frozen=True)
class Race:
    summary: str
    results: dict[str, Result]
    missing: dict[str, str]  # a peer's name, and the module that it lacks
    fastest_peer: str | None
    ratio: float | None
    first: float | None
    target: float | None
    limit: str | None
    limit_rows_per_second: float | None


def race(workload: Workload, folder: Path, repeats: int) -> Race:
    sides, missing, digests, peaks = {}, {}, {}, {}
    with ExitStack() as processes:
        for name, case in {"feedline": workload.feedline, **workload.peers, **workload.by_hand}.items():
            try:
                sides[name] = Side(processes.enter_context(fresh_process()), case, folder, workload.rows)
            except ModuleNotFoundError as error:
                if name not in workload.peers:
                    raise
                missing[name] = error.name
            else:
                digests[name], peaks[name] = sides[name].warm_up()
        require_same(
            {name: replace(each, batch_size=0) for name, each in digests.items()} if workload.packed else digests
        )
        # Taking turns spreads a machine's slow spells over all sides.
        epochs = {name: [] for name in sides}
        for epoch in range(1, repeats + 1):
            for name, side in sides.items():
                if epoch <= 2 or sum(timing.seconds for timing in epochs[name]) < SECONDS_A_SIDE:
                    epochs[name].append(side.time(epoch))

    results = {}
    for name, timings in epochs.items():
        if workload.shuffled and len({timing.first_rows for timing in timings}) < len(timings):
            raise MismatchError(f"{name} does not shuffle: it began two epochs with the same batch")
        seconds = [timing.seconds for timing in timings]
        results[name] = Result(
            rows_per_second=digests[name].rows / median(seconds),
            spread=(max(seconds) - min(seconds)) / median(seconds),
            first_batch_seconds=median(timing.first_batch_seconds for timing in timings),
            peak_bytes=peaks[name],
            epoch_seconds=seconds,
        )
    fastest = max(workload.peers.keys() & results.keys(), key=lambda name: results[name].rows_per_second, default=None)
    ratio = results["feedline"].rows_per_second / results[fastest].rows_per_second if fastest else None
    limit, limit_rate = None, None
    if workload.limit:
        with fresh_process() as process:
            seconds = process.submit(limit_seconds, workload.limit, folder, repeats).result()
        limit, limit_rate = workload.limit.summary, digests["feedline"].rows / seconds
    return Race(workload.summary, results, missing, fastest, ratio, workload.first, workload.target, limit, limit_rate)
