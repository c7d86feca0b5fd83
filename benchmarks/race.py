"""Check a workload's sides against each other, then time them in turns."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.digest import Digest, MismatchError, require_same
from benchmarks.figure import Figure
from benchmarks.side import Side, fresh_process, limit_seconds
from benchmarks.store import serving
from benchmarks.workload import Workload

SECONDS_A_SIDE = 5  # a slow side stops early, after two turns at least
SECONDS_A_TURN = 0.5
OF_THE_LIMIT = 0.8  # a target beyond this share of the workload's limit counts as met there


@dataclass(frozen=True)
class Result:
    rows_per_second: float
    spread: float  # the slowest epoch less the fastest, over the median
    first_batch_seconds: float
    peak_bytes: int
    epoch_seconds: list[float]
    requests: float = 0  # to the store, in a mean epoch
    fetched_bytes: float = 0


@dataclass(frozen=True)
class Race:
    summary: str
    results: dict[str, Result]
    missing: dict[str, str]  # a peer's name, and the module that it lacks
    fastest_peer: str | None
    ratio: float | None
    target: float | None
    limit: str | None
    limit_rows_per_second: float | None
    figures: list[Figure] = field(default_factory=list)
    fastest_loop: str | None = None  # of the loops by hand, if it beats every peer

    def over(self, side: str) -> float:
        return self.results["feedline"].rows_per_second / self.results[side].rows_per_second

    @property
    def share_of_limit(self) -> float | None:
        return self.results["feedline"].rows_per_second / self.limit_rows_per_second if self.limit else None

    @property
    def verdict(self) -> str:
        if self.ratio >= self.target:
            return "met"
        # A limit that feedline passes binds only the peers.
        return "met at its limit" if OF_THE_LIMIT <= (self.share_of_limit or 0) <= 1 else "missed"


def race(workload: Workload, folder: Path, repeats: int) -> Race:
    sides, missing, digests, peaks = {}, {}, {}, {}
    with ExitStack() as processes:
        requests = processes.enter_context(serving(folder / "store")) if workload.shares else list
        for name, case in {"feedline": workload.feedline, **workload.peers, **workload.by_hand}.items():
            try:
                sides[name] = Side(processes.enter_context(fresh_process()), case, folder, workload.rows)
            except ModuleNotFoundError as error:
                if name not in workload.peers:
                    raise
                missing[name] = error.name
            else:
                digests[name], peaks[name] = _warmed_up(name, sides[name], workload, folder)
        free = ({"batch_size": 0} if workload.packed else {}) | ({"values": 0} if workload.shares else {})
        require_same({name: replace(each, **free) for name, each in digests.items()})
        # Taking turns spreads a machine's slow spells over all sides.
        epochs, served = {name: [] for name in sides}, {name: [] for name in sides}
        for turn in range(1, repeats + 1):
            for name, side in sides.items():
                if turn <= 2 or sum(timing.seconds for timing in epochs[name]) < SECONDS_A_SIDE:
                    requests()
                    epochs[name].append(side.time(0 if workload.shares else SECONDS_A_TURN))
                    served[name].append(requests())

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
            requests=mean(map(len, served[name])),
            fetched_bytes=mean(sum(request.size for request in log) for log in served[name]),
        )
    fastest = max(workload.peers.keys() & results.keys(), key=lambda name: results[name].rows_per_second, default=None)
    ratio = results["feedline"].rows_per_second / results[fastest].rows_per_second if fastest else None
    rival = max(results.keys() - {"feedline"}, key=lambda name: results[name].rows_per_second, default=None)
    loop = rival if rival in workload.by_hand else None
    limit, limit_rate = None, None
    if workload.limit:
        with fresh_process() as process:
            seconds = process.submit(limit_seconds, workload.limit, folder, repeats).result()
        limit, limit_rate = workload.limit.summary, digests["feedline"].rows / seconds
    figures = list(workload.shares.figures(folder, results)) if workload.shares else []
    return Race(workload.summary, results, missing, fastest, ratio, workload.target, limit, limit_rate, figures, loop)


def _warmed_up(name: str, side: Side, workload: Workload, folder: Path) -> tuple[Digest, int]:
    """Where epochs are ranks it runs two, to check that they get different rows."""
    if not workload.shares:
        return side.warm_up()
    with TemporaryDirectory(dir=folder) as copies:
        found = side.warm_up(0, Path(copies))
        require_same(
            {name: replace(found[0], values=0), "its next rank": replace(side.warm_up(1, Path(copies))[0], values=0)}
        )
        try:
            workload.shares.check(folder, [dict(np.load(path)) for path in sorted(Path(copies).iterdir())])
        except MismatchError as error:
            raise MismatchError(f"{name} {error}") from None
    return found
