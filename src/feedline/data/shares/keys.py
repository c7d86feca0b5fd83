"""Rows' keys, which random transforms draw from.

A rank does not know how many rows came before one of its own. So where a stream's chunks number their rows, a share's
have a hash of the lap, the piece and the record. It is negative, which tells messages that it is no number to show.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.columns.block import Block
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.datasets.mapped import Mapped, transform_seed
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.streams.derived import Transformed
from feedline.data.transforms.transform import Effects, Transform


def hashed(keys: int | Array, numbers: Array) -> Array:
    """A key for each number, by SplitMix64. It never changes."""
    bits = np.asarray(keys, np.int64).view(np.uint64) + (numbers.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray((bits ^ (bits >> 31)) | (1 << 63)).view(np.int64)


def keys_of(chunk: Dataset) -> Array:
    return chunk._numbers_of(np.arange(len(chunk)))


@dataclass(frozen=True)
class _Keyed(Transform):
    """Changes nothing. A chunk that has it gives its arrival's numbers, also when it is joined or sent to a worker."""

    _kind = "read"

    @cached_property
    def _effects(self) -> Effects:
        return Effects(writes=(), itemwise=True)

    def _apply(self, block: Block, request: Request) -> Block:
        return block


_KEYED = _Keyed()


def keyed(chunk: Dataset, keys: Array) -> Dataset:
    return Mapped(chunk, _KEYED, Request(keys))


def seeded(chain: Sequence[Transformed], seed: int) -> list[tuple[Transform, int]]:
    """Each stream's transform, with its seed."""
    return [(stream._transform, transform_seed(seed, stream._traits.random)) for stream in chain]


def transformed(chunk: Dataset, transforms: Sequence[tuple[Transform, int]]) -> Dataset:
    keys = keys_of(chunk)
    for transform, seed in transforms:
        chunk = Mapped(chunk, transform, Request(keys, seed))
    return chunk
