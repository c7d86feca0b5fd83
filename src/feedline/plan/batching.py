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
    """With `max_tokens`, `batch_size` is only a cap. With `steps`, epochs have no tail: batches run on across them.

    If it is `grouped`, a batch has the rows of one group, and a group's last batch is short.
    """

    batch_size: int | None
    max_tokens: float | None = None
    shuffle: bool = False
    seed: int = 0
    tail: Tail = "even"
    steps: int | None = None
    grouped: bool = False

    @property
    def full_size(self) -> int | None:
        """The rows in a full batch, where that is one number."""
        return self.batch_size if self.max_tokens is None else None

    @property
    def fixed_size(self) -> int | None:
        """As `full_size`, where only the tail has short batches. Otherwise the batches' edges are listed."""
        return None if self.grouped else self.full_size

    @property
    def drops_groups(self) -> bool:
        """Whether each group's short batch is left out of the order, so that positions do not count its rows."""
        return self.grouped and self.tail == "drop" and self.max_tokens is None

    def key(self, epoch: int) -> int:
        """With a position, it tells one batch from all others. With `steps`, positions run on across the passes."""
        return derive(self.seed, 0 if self.steps else epoch)
