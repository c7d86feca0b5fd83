"""The order and the batches of rows whose lengths matter: a Dataset's epoch, or one block of a Stream."""

from dataclasses import dataclass
from functools import cached_property

from feedline.columns.memory import Array
from feedline.plan.batching import Batching
from feedline.plan.buckets import WINDOW, bucket_order
from feedline.plan.budget import Budget


@dataclass(frozen=True, eq=False)
class Lengths:
    """`table` has a line of padded lengths for each `bucket_by` column."""

    table: Array
    batching: Batching
    window: int = WINDOW

    @cached_property
    def budget(self) -> Budget:
        assert self.batching.max_tokens is not None
        return Budget.of(self.table, self.batching.max_tokens, self.batching.batch_size)

    def arrange(self, rows: Array, start: int, key: int) -> tuple[Array, Array | None]:
        """An order for `rows`, which begin at position `start`; and under a budget, the edges of their batches."""
        batch_key = key if self.batching.shuffle else None
        size = self.batching.fixed_size
        if size is None:
            return self.budget.arrange(batch_key)
        return rows[bucket_order(self.table.sum(axis=0)[rows], size, -start % size, batch_key, self.window)], None
