"""The vocabularies of a click log's categories. An epoch is one fit, and its rows are the classes that it finds.

The first `fl.read` of the file converts it into the cache folder, and that is not timed. So polars also races from a
decoded copy.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.clicks import CATEGORIES, FILE, fitted_by_feedline, fitted_by_polars, write
from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit, Workload


def as_batches(classes: dict[str, list[str]]):
    for column, name in enumerate(CATEGORIES):
        labels = classes[name]
        yield {
            "column": np.full(len(labels), column),
            "number": np.arange(len(labels)),
            "label": np.array(labels, "S8"),
        }


def with_feedline(folder: Path) -> Epochs:
    return lambda epoch: as_batches(fitted_by_feedline(folder))


def with_polars(engine: str, folder: Path) -> Epochs:
    import polars as pl

    return lambda epoch: as_batches(fitted_by_polars(pl.scan_parquet(folder / FILE), engine))


def with_polars_in_memory(folder: Path) -> Epochs:
    """From a copy that was decoded before the timing, as feedline's is."""
    import polars as pl

    log = pl.read_parquet(folder / FILE, columns=CATEGORIES).lazy()
    return lambda epoch: as_batches(fitted_by_polars(log))


def counting(folder: Path) -> list[Callable[[], None]]:
    import pyarrow.parquet

    from feedline.columns.labels import Counts

    def run(columns: list) -> None:
        for column in columns:
            counts = Counts()
            for part in column.chunks:
                counts.add(part)

    return shared_out(run, pyarrow.parquet.read_table(folder / FILE, columns=CATEGORIES).columns)


WORKLOAD = Workload(
    summary="the 26 vocabularies of that log, which fl.read has converted before; min_freq=10; a row is a class",
    write=write,
    feedline=with_feedline,
    peers={
        "polars": partial(with_polars, "in-memory"),
        "polars streaming": partial(with_polars, "streaming"),
        "polars, decoded before": with_polars_in_memory,
    },
    limit=Limit("counting the values, which are in memory", counting),
    shuffled=False,
    target=1,
)
