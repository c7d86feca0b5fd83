"""A seeded click log in Parquet, shaped as Criteo's: counts with gaps, and categories as eight hex digits."""

from pathlib import Path

import numpy as np

FILE = "clicks.parquet"
COUNTS = [f"n{number}" for number in range(13)]
CATEGORIES = [f"c{number}" for number in range(26)]
MIN_FREQ, UNKNOWN = 10, "<unk>"


def write(folder: Path, rows: int = 1_000_000) -> None:
    """The categories have from 4 to 200,000 values, whose frequencies follow Zipf's law."""
    import pyarrow as pa

    from benchmarks.tables import save

    rng, columns = np.random.default_rng(0), {}
    for name in COUNTS:
        columns[name] = pa.array(rng.lognormal(2, 1.5, rows).astype(np.int64), mask=rng.random(rows) < 0.2)
    for name, size in zip(CATEGORIES, np.geomspace(4, max(4, rows // 5), len(CATEGORIES)).round(), strict=True):
        values = pa.array([f"{value:08x}" for value in rng.choice(2**32, int(size), replace=False).tolist()])
        shares = np.cumsum(1 / np.arange(1, size + 1))
        columns[name] = values.take(np.searchsorted(shares, rng.random(rows) * shares[-1]))
    save(pa.table(columns), folder / FILE)


def fitted_by_feedline(folder: Path) -> dict[str, list[str]]:
    import feedline as fl

    log = fl.read(folder / FILE, fl.Parquet(columns=CATEGORIES))
    return log.encode_labels(CATEGORIES, min_freq=MIN_FREQ, unknown=UNKNOWN).classes


def fitted_by_polars(log, engine: str = "streaming") -> dict[str, list[str]]:
    """Of a LazyFrame. All the queries run together, so that they share the cores."""
    import polars as pl

    queries = [log.group_by(name).len().filter(pl.col("len") >= MIN_FREQ).sort(name) for name in CATEGORIES]
    found = pl.collect_all(queries, engine=engine)
    return {name: [UNKNOWN, *frame[name].to_list()] for name, frame in zip(CATEGORIES, found, strict=True)}
