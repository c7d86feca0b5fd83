"""What ten times the rows cost, for a Dataset in memory and for a Stream."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.sentences import Sentences
from benchmarks.side import Side, fresh_process
from benchmarks.workload import Workload
from benchmarks.workloads import csv_stream, pad_short


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    def write_sentences(folder: Path, rows: int) -> None:
        Sentences.draw(rows, mean_length=19).save(folder)

    (short, long), _ = at_both_sizes(pad_short.WORKLOAD, write_sentences, 100_000, folder, repeats)
    yield Figure("a Dataset's epoch, 1M rows / 100k", long / short, 11, f"{long:.3f} s / {short:.3f} s")

    (short, long), (small, large) = at_both_sizes(csv_stream.WORKLOAD, csv_stream.write, 300_000, folder, repeats)
    yield Figure("a Stream's epoch, 3M rows / 300k", long / short, 11, f"{long:.3f} s / {short:.3f} s")
    detail = f"{large / 1e6:.0f} MB / {small / 1e6:.0f} MB"
    yield Figure("a Stream's peak memory, 3M rows / 300k", large / small, 1.1, detail)


def at_both_sizes(
    workload: Workload, write: Callable[[Path, int], None], rows: int, folder: Path, repeats: int
) -> tuple[list[float], list[int]]:
    """The seconds of an epoch and the peak memory, at `rows` and at ten times as many."""
    sides, peaks = [], []
    with ExitStack() as processes:
        for size in (rows, 10 * rows):
            data = folder / str(size)
            data.mkdir()
            write(data, size)
            if not sides:  # compiling kernels takes memory, which would flatter the ratio
                with fresh_process() as process:
                    Side(process, workload.feedline, data, workload.rows).time(0)
            sides.append(Side(processes.enter_context(fresh_process()), workload.feedline, data, workload.rows))
            digest, peak = sides[-1].warm_up()
            if digest.rows != size:
                raise MismatchError(f"an epoch of {size} rows held {digest.rows}")
            peaks.append(peak)
        turns = [[side.time(epoch).seconds for side in sides] for epoch in range(1, repeats + 1)]
    return [median(seconds) for seconds in zip(*turns, strict=True)], peaks
