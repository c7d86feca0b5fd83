"""The work of `flat_map`, from a chunk to the chunks of its new rows. These keep their row's number and origin."""

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.columns.block import Block, Columns, Rows
from feedline.columns.column import row_bytes
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import holding
from feedline.data.request import Request
from feedline.data.stream import Run
from feedline.data.streams.chunks import Chunk, joined
from feedline.data.transforms.expansion import Expansion, FlatMap
from feedline.errors import DataError, HeldError, warn
from feedline.executors.ahead import leave_if_stopped

PART_BYTES = 1 << 22  # a function's rows are passed on once they take this much
ROW_OVERHEAD = 256  # bytes of Python's own for each row, which `row_bytes` leaves out


@dataclass
class Growth:
    """How many sound rows have been expanded, and how many they gave."""

    given: int = 0
    made: int = 0

    def warn(self, how: Expansion | FlatMap) -> bool:
        """Give the expansion's warning, if it has one."""
        if message := isinstance(how, Expansion) and how._warning(self.given, self.made):
            warn(message)
        return bool(message)


def expanded(
    chunks: Iterable[Dataset],
    run: Run,
    how: Expansion | FlatMap,
    held: HeldError | None = None,
    growth: Growth | None = None,
) -> Dataset:
    """All the new rows of the chunks, as one. With `held`, an error goes there, and the rows before it are returned."""
    parts: list[Dataset] = []
    with nullcontext() if held is None else held:
        for chunk in chunks:
            parts.extend(expanded_parts(chunk, run, how, growth or Growth(), math.inf))
    return joined(parts) if parts else Chunk(holding(Columns({}, 0)), 0)


def expanded_parts(
    chunk: Dataset, run: Run, how: Expansion | FlatMap, growth: Growth, most_bytes: float
) -> Iterator["Part"]:
    """The new rows, made as they are asked for. The rows before an error come first.

    A function's rows come in parts of about `most_bytes`. If it fails on a row that has given more than that, the parts
    that are out stay out; otherwise a bad row gives none.
    """

    def work(request: Request) -> tuple[Block, Array, int]:
        block = chunk._fetch(request)
        if isinstance(how, FlatMap):
            return block, request.indices, len(block)
        made, counts = how._expand(block, request)
        return made, np.repeat(request.indices, counts), len(block)

    def in_steps(indices: Array, step: int) -> Iterator[tuple[Block, Array]]:
        for start in range(0, len(indices), step):
            leave_if_stopped()  # it may give no row for a long time
            request = Request(indices[start : start + step])
            try:
                found = blaming.attempt(chunk, request, work, run.skip)
            except Exception:
                if len(request.indices) > 1 and run.any_count:
                    yield from in_steps(request.indices, 1)
                raise
            if found is not None:
                growth.given += found[2]
                yield found[:2]

    # After a user's code, the types of columns may depend on which rows are fetched together.
    step = run.batch_rows if chunk._traits.user_code else max(run.batch_rows, scanning.block_rows(chunk))
    found = in_steps(np.arange(len(chunk)), step)
    for block, owners in _called(how, chunk, found, run.skip, most_bytes) if isinstance(how, FlatMap) else found:
        growth.made += len(block)
        yield Part(block, chunk, owners)


class Part(Chunk):
    """New rows, made of the rows `owners` of a chunk, which it does not hold."""

    def __init__(self, block: Block, chunk: Dataset, owners: Array) -> None:
        super().__init__(holding(block), chunk._numbers_of(owners), chunk._origins(Request(owners)).take)
        self.nbytes = block.nbytes


def _called(
    how: FlatMap, chunk: Dataset, given: Iterable[tuple[Block, Array]], skip: blaming.Skip | None, most_bytes: float
) -> Iterator[tuple[Block, Array]]:
    """Calls the function once for each row of the blocks, also where bad ones are skipped."""
    rows: list[Any] = []
    owners: list[int] = []
    size = 0

    def taken() -> tuple[Block, Array]:
        nonlocal rows, owners, size
        part = Rows(rows), np.array(owners, np.int64)
        rows, owners, size = [], [], 0
        return part

    held = HeldError()
    with held:
        for index, row in (
            pair for block, indices in given for pair in zip(indices.tolist(), block.to_rows(), strict=True)
        ):
            first, own = len(rows), 0  # where its rows begin, and their bytes
            try:
                for new in how.rows(row):
                    rows.append(new)
                    owners.append(index)
                    own += row_bytes(new) + ROW_OVERHEAD
                    if own >= most_bytes:
                        yield taken()
                        first = own = 0
            except Exception as error:
                del rows[first:], owners[first:]
                blaming.point(error, chunk, Request(np.array([index])))
                if skip is None or not isinstance(error, DataError):
                    raise
                skip(error.with_traceback(None))
            size += own
            if rows and size >= most_bytes:
                yield taken()
    if rows:
        yield taken()
    held.raise_if_any()
