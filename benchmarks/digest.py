"""The check that all sides of a workload give the same rows, in whatever order."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

Rows = Callable[[dict[str, np.ndarray]], Iterable[bytes]]


class MismatchError(Exception):
    """The sides do different work, so their times cannot be compared."""


@dataclass(frozen=True)
class Digest:
    rows: int
    batch_size: int
    types: list[tuple[str, str, int]]
    values: int


def whole_rows(batch: dict[str, np.ndarray]) -> Iterable[bytes]:
    """Each row's shapes and values, over all columns."""
    columns = [batch[name] for name in sorted(batch)]
    shapes = repr([column.shape[1:] for column in columns]).encode()
    cells = np.hstack([np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint8) for column in columns])
    return (shapes + row.tobytes() for row in cells)


def as_arrays(batch: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.asarray(column) for name, column in batch.items()}


def digest(batches: Iterable[Mapping[str, Any]], rows: Rows) -> Digest:
    sizes, types, values = [], set(), 0
    for batch in map(as_arrays, batches):
        hashes = [int.from_bytes(hashlib.blake2b(row, digest_size=8).digest()) for row in rows(batch)]
        sizes.append(len(hashes))
        types |= {(name, column.dtype.name, column.ndim) for name, column in batch.items()}
        values += sum(hashes)  # a sum ignores order, and unlike XOR it counts repeats
    return Digest(sum(sizes), max(sizes, default=0), sorted(types), values % 2**64)


def require_same(digests: Mapping[str, Digest]) -> None:
    (first, expected), *others = digests.items()
    for name, found in others:
        for aspect, wanted in asdict(expected).items():
            if (got := getattr(found, aspect)) != wanted:
                raise MismatchError(f"{name} and {first} differ in {aspect}: {got} against {wanted}")
