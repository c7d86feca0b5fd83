"""What ten times the sources, transformed columns or bad rows cost, and what a batch of one row does."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import tables
from benchmarks.digest import MismatchError
from benchmarks.figure import Figure
from benchmarks.side import fresh_process

BY_NAME_ONLY = True
ROWS_EACH = 2000
SINGLE_ROWS = 20_000

Epoch = Callable[[], None]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for number in range(100):
        tables.save(tables.texts(100 * ROWS_EACH).slice(number * ROWS_EACH, ROWS_EACH), folder / f"{number}.parquet")
    grown = [
        ("concat of Datasets, 100 sources / 10", partial(datasets, "concat"), 10),
        ("concat of Datasets, 1,000 sources / 100", partial(datasets, "concat"), 100),
        ("mix of Datasets, 100 sources / 10", partial(datasets, "mix"), 10),
        ("concat of Streams, 100 sources / 10", partial(streams, folder, "concat"), 10),
        ("mix of Streams, 100 sources / 10", partial(streams, folder, "mix"), 10),
        ("fill_missing, cast and stack, 2,000 columns / 200", wide_chain, 200),
        ("skipping every tenth row, batches of 10,000 / 1,000", skipping, 1000),
    ]
    for summary, make, size in grown:
        yield ratio(summary, 11, partial(make, 10 * size), partial(make, size), repeats)
    summary = "a Stream's filter that passes 1 row in 1,000, batch size 1 / 512"
    yield ratio(summary, 2, partial(filtered, folder, 1), partial(filtered, folder, 512), repeats)
    summary = "a map at batch size 1 / PyTorch's DataLoader"
    yield ratio(summary, 1, mapped, in_torch, repeats) if find_spec("torch") else Figure(summary, None, 1, "torch")


def ratio(summary: str, limit: float, ours: Callable[[], Epoch], base: Callable[[], Epoch], repeats: int) -> Figure:
    with fresh_process() as process:
        first, second = process.submit(time_in_turns, [ours, base], 2 * repeats).result()
    return Figure(summary, first / second, limit, f"{first:.3f} s / {second:.3f} s")


def time_in_turns(makers: list[Callable[[], Epoch]], repeats: int) -> list[float]:
    def seconds(epoch: Epoch) -> float:
        start = time.perf_counter()
        epoch()
        return time.perf_counter() - start

    epochs = [make() for make in makers]
    turns = [[seconds(epoch) for epoch in epochs] for _ in range(1 + repeats)]
    return [median(each) for each in zip(*turns[1:], strict=True)]


def checked(batches: Callable[[], Iterable[dict]], expected: np.ndarray) -> Epoch:
    """An epoch that must hold these values of the column "row"."""

    def epoch() -> None:
        found = np.concatenate([batch["row"] for batch in batches()])
        if (len(found), found.sum()) != (len(expected), expected.sum()):
            raise MismatchError(f"an epoch of {len(expected)} rows held {len(found)}, or other ones")

    return epoch


def join(how: str, parts: list) -> Epoch:
    import feedline as fl

    source = fl.concat(parts) if how == "concat" else fl.mix(parts, [1] * len(parts))
    return checked(lambda: fl.DataLoader(source, 64, shuffle=True, pad=0), np.arange(len(parts) * ROWS_EACH))


def sequences(first: int, count: int) -> dict:
    return {"row": np.arange(first, first + count), "ids": [np.ones(1 + n % 5, np.int64) for n in range(count)]}


def datasets(how: str, count: int) -> Epoch:
    import feedline as fl

    return join(how, [fl.as_dataset(sequences(number * ROWS_EACH, ROWS_EACH)) for number in range(count)])


def streams(folder: Path, how: str, count: int) -> Epoch:
    import feedline as fl

    return join(how, [fl.stream(folder / f"{number}.parquet") for number in range(count)])


def wide_chain(columns: int) -> Epoch:
    import feedline as fl

    names = [f"c{number}" for number in range(columns)]
    rows = fl.as_dataset({"row": np.arange(ROWS_EACH)} | {name: np.full(ROWS_EACH, np.nan) for name in names})

    def batches() -> Iterable[dict]:
        chain = rows.fill_missing(dict.fromkeys(names, 0)).cast(dict.fromkeys(names, "float32")).stack("x", names)
        return fl.DataLoader(chain, 256, shuffle=True)

    return checked(batches, np.arange(ROWS_EACH))


def skipping(rows: int) -> Epoch:
    import feedline as fl

    def refuse_tenths(row: dict) -> dict:
        if not row["row"] % 10:
            raise fl.DataError("a tenth row")
        return row

    warnings.simplefilter("ignore")
    source = fl.as_dataset({"row": np.arange(rows)}).map(refuse_tenths)
    return checked(lambda: fl.DataLoader(source, rows, on_error="skip"), np.flatnonzero(np.arange(rows) % 10))


def filtered(folder: Path, batch_size: int) -> Epoch:
    import feedline as fl

    source = fl.stream(folder / "*.parquet").filter(lambda row: not row["row"] % 1000)
    return checked(lambda: fl.DataLoader(source, batch_size), np.arange(0, 100 * ROWS_EACH, 1000))


def mapped() -> Epoch:
    import feedline as fl

    source = fl.as_dataset(sequences(0, SINGLE_ROWS)).map(lambda row: row)
    return checked(lambda: fl.DataLoader(source, 1, shuffle=True, pad=0, output="torch"), np.arange(SINGLE_ROWS))


def in_torch() -> Epoch:
    from torch.utils.data import DataLoader

    rows = [{"row": row, "ids": ids} for row, ids in enumerate(sequences(0, SINGLE_ROWS)["ids"])]
    return checked(lambda: DataLoader(rows, 1, shuffle=True), np.arange(SINGLE_ROWS))
