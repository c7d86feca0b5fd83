"""The choices that decide which rows share a batch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from feedline.plan.permutation import derive

Tail = Literal["even", "drop", "fill"]


class Shard(NamedTuple):
    rank: int = 0
    world: int = 1


@dataclass(frozen=True)
class Batching:
    """With `max_tokens`, `batch_size` is only a cap. With `steps`, epochs have no tail: batches run on across them."""

    batch_size: int | None
    max_tokens: int | None = None
    shuffle: bool = False
    seed: int = 0
    tail: Tail = "even"
    steps: int | None = None

    @property
    def fixed_size(self) -> int | None:
        """The rows in a full batch, where that is one number."""
        return self.batch_size if self.max_tokens is None else None

    def key(self, epoch: int) -> int:
        """With a position, it tells one batch from all others. With `steps`, positions run on across the passes."""
        return derive(self.seed, 0 if self.steps else epoch)
