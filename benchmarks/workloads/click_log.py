"""A click log, streamed from Parquet to a matrix of floats and a matrix of ids. The vocabularies are given."""

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.clicks import CATEGORIES, COUNTS, FILE, UNKNOWN, fitted_by_feedline, fitted_by_polars, write
from benchmarks.limits import shared_out
from benchmarks.workload import Epochs, Limit, Workload

BATCH_SIZE = 4096
BLOCK = 16 * BATCH_SIZE  # a row group


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl

    rows = fl.stream(folder / FILE).encode_labels(CATEGORIES, fitted_by_feedline(folder), unknown=UNKNOWN)
    rows = rows.fill_missing(dict.fromkeys(COUNTS, 0)).stack("counts", COUNTS).stack("ids", CATEGORIES, "int64")
    rows = rows.map_batches(lambda batch: {"counts": np.log1p(batch["counts"])}, columns=["counts"])
    loader = fl.DataLoader(rows, BATCH_SIZE)
    return lambda epoch: loader


def by_hand(folder: Path) -> Epochs:
    """A row group at a time, with both libraries on all cores, and the next group read while this one is converted."""
    from concurrent.futures import ThreadPoolExecutor

    import polars as pl
    import pyarrow.parquet

    classes = fitted_by_polars(pl.scan_parquet(folder / FILE))
    ids = [pl.col(name).cast(pl.Enum(classes[name]), strict=False).to_physical().fill_null(0) for name in CATEGORIES]
    ids = [column.cast(pl.Int64) for column in ids]
    counts = pl.col(COUNTS).fill_null(0).cast(pl.Float32)

    def epoch(number: int):
        blocks = map(pl.from_arrow, pyarrow.parquet.ParquetFile(folder / FILE).iter_batches(BLOCK))
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, blocks, None)
            while (frame := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                floats = np.log1p(frame.select(counts).to_numpy(order="c"))
                numbers = frame.select(ids).to_numpy(order="c")
                for start in range(0, len(frame), BATCH_SIZE):
                    yield {"counts": floats[start : start + BATCH_SIZE], "ids": numbers[start : start + BATCH_SIZE]}

    return epoch


def decoding(folder: Path) -> list[Callable[[], None]]:
    import pyarrow.parquet

    def run(groups: list[int]) -> None:
        with pyarrow.parquet.ParquetFile(folder / FILE, read_dictionary=CATEGORIES) as file:
            deque(map(partial(file.read_row_group, use_threads=False), groups), 0)

    return shared_out(run, list(range(pyarrow.parquet.read_metadata(folder / FILE).num_row_groups)))


WORKLOAD = Workload(
    summary="1M rows of Parquet, 13 counts with gaps and 26 categories, to log1p floats and ids; batch 4,096",
    write=write,
    feedline=with_feedline,
    peers={"Arrow and polars": by_hand},
    limit=Limit("decoding the file, with its categories left as dictionaries", decoding),
    shuffled=False,
    target=1.5,
)
