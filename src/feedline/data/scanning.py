"""Reading a dataset: row by row, or all of it once in blocks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from feedline.columns.block import Block, Columns, join
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data.blaming import Skip, attempt, pointing
from feedline.data.progress import progress
from feedline.data.request import Request
from feedline.errors import DataError, call_each
from feedline.executors.ahead import ahead
from feedline.executors.cores import default_threads
from feedline.executors.executor import Workers
from feedline.executors.seeding import seed_globals

if TYPE_CHECKING:
    from feedline.data.dataset import Dataset

T = TypeVar("T")

BLOCK = 1024  # rows; what map_batches gets under cache and filter
BULKY_BLOCK = 32  # 1,024 decoded photos would take tens of GB
SHARES = 64  # processes get at least this many pieces of work, since even few rows may be slow


def block_rows(dataset: "Dataset") -> int:
    return BULKY_BLOCK if dataset._traits.bulky else BLOCK


def scan(
    dataset: "Dataset",
    label: str,
    work: Callable[[Request], T],
    workers: Workers | int | None = None,
    skip: Skip | None = None,
    rows: int | None = None,
) -> Iterator[T]:
    """`work` on each block of rows, in order. Unless told, built-in work takes threads, and a user's code this one.

    A number of `workers` means threads. `rows` asks for larger blocks, where only built-in work makes small rows.
    """
    size, traits = len(dataset), dataset._traits
    step = block_rows(dataset) if rows is None or traits.user_code or traits.bulky else rows
    if workers is None:
        workers = 0 if traits.user_code or size <= step else default_threads()
    pool = workers if isinstance(workers, Workers) else Workers(workers)
    if pool.remote and not dataset._traits.sees_blocks:
        step = max(1, min(step, size // SHARES))
    skips = skip is not None  # `skip` itself stays in this process

    def run(start: int) -> tuple[T | None, list[DataError]]:
        if pool.remote:
            seed_globals(start)
        skipped: list[DataError] = []
        request = Request(np.arange(start, min(start + step, size)))
        return attempt(dataset, request, work, skipped.append if skips else None), skipped

    with closing(pool.start([run])) as executor, progress(label, size) as advance:
        jobs = (
            executor.submit(partial(run, start), f"the rows {start} to {min(start + step, size) - 1}")
            for start in range(0, size, step)
        )
        for job in ahead(jobs, lambda: 2 * pool.count):
            result, skipped = job.result()
            advance(step)
            if skip is not None:
                for error in skipped:
                    skip(error)
            if result is not None:
                yield result


def column_blocks(
    dataset: "Dataset", label: str, only: Collection[Name] | None = None, workers: int | None = None
) -> Iterator[Columns]:
    return (block for _, block in numbered_blocks(dataset, label, only, workers, None))


def numbered_blocks(
    dataset: "Dataset", label: str, only: Collection[Name] | None, workers: int | None, skip: Skip | None
) -> Iterator[tuple[Array, Columns]]:
    """Each block of columns, after the indices of its rows."""
    pool = None if workers is None else Workers.fitting(workers, dataset._traits.user_code)

    def work(request: Request) -> tuple[Array, Columns]:
        block = dataset._fetch(request).to_columns(only)
        block = block if only is None else Columns({name: block[name] for name in only}, len(block))
        return request.indices, block.compact() if pool and pool.remote else block

    return scan(dataset, label, work, pool, skip)


def whole(dataset: "Dataset", label: str, only: Collection[Name] | None = None) -> Columns:
    blocks: list[Block] = list(column_blocks(dataset, label, only)) or [dataset._sample()]
    with pointing(dataset, range(len(dataset))):
        return join(blocks).to_columns()


def accepted(dataset: "Dataset", predicate: Callable[[Any], object], workers: int | None, skip: Skip | None) -> Array:
    """The indices of the rows that pass."""

    def work(request: Request) -> Array:
        return request.indices[verdicts(predicate, dataset._fetch(request))]

    found = scan(dataset, "filtering", work, Workers(workers or 0, "processes"), skip)
    return np.concatenate([np.zeros(0, np.int64), *found])


def without_bad_records(dataset: "Dataset") -> "Dataset":
    def work(request: Request) -> Array:
        dataset._fetch(request)
        return request.indices

    errors: list[DataError] = []
    sound = np.concatenate([np.zeros(0, np.int64), *scan(dataset, "checking records", work, skip=errors.append)])
    return dataset._view(sound, "skip")._having_skipped(errors) if errors else dataset


def verdicts(predicate: Callable[[Any], object], block: Block) -> Array:
    return np.array(call_each(lambda row: bool(predicate(row)), block.to_rows()), bool)


def refuse_random(dataset: "Dataset", operation: str) -> None:
    if dataset._traits.random:
        way_out = f"Put that after {'split' if operation == 'stratify' else operation}."
        if operation == "bucket_by":
            way_out = (
                "Give bucket_by an array of lengths, measured before the transform, such as ds.column(name).lengths. "
                "For buckets in a mix with a length, mix Streams."
            )
        raise ValueError(
            f"{operation} reads its input once, but a random transform (or a mix with a length) before it gives other "
            f"rows in every epoch. {way_out}"
        )


def rows(dataset: "Dataset", request: Request) -> list[Any]:
    with pointing(dataset, request.indices):
        return dataset._fetch(request).to_rows()


def each_row(dataset: "Dataset") -> Iterator[Any]:
    """One at a time where a user's code makes them, so that none is made unasked; in blocks otherwise."""
    most = 1 if dataset._traits.user_code else block_rows(dataset)
    start, count = 0, 1
    while start < len(dataset):
        stop = min(start + count, len(dataset))
        try:
            block = rows(dataset, Request(np.arange(start, stop)))
        except DataError:
            if count == 1:
                raise
            count = 1  # the rows before the bad one come first
            continue
        yield from block
        start, count = stop, min(most, 2 * count)


def first_row(dataset: "Dataset") -> Columns:
    """The first row that is not a bad record, as columns; or no columns."""
    errors: list[DataError] = []
    for index in range(min(len(dataset), 100)):
        found = attempt(dataset, Request(np.array([index])), lambda r: dataset._fetch(r).to_columns(), errors.append)
        if found is not None:
            return found
    if errors:
        raise errors[0]
    return Columns({}, 0)
