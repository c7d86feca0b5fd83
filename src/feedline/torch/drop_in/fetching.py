"""From a sampler's indices, or an IterableDataset's rows, to a batch."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import IterableDataset, TensorDataset

from feedline.errors import quoted
from feedline.torch.drop_in import collate


@dataclass(frozen=True)
class Fetching:
    """Without `batched`, a batch is one row."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    @property
    def iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def groups(self) -> Iterator[Any]:
        """The rows of each batch of an IterableDataset. It is no generator, which an exception would end."""
        rows = chain(iter(self.dataset))  # which asks no more of an iterator that has ended

        def take() -> list[Any] | None:
            group = list(islice(rows, self.batch_size))
            return group if len(group) == self.batch_size or (group and not self.drop_last) else None

        return iter(take, None) if self.batched else rows

    def maker(self) -> Callable[[Any], Any]:
        """What makes a batch of an item of the sampler, or of `groups`."""
        dataset, collate_fn = self.dataset, collate.quickened(self.collate_fn)
        if self.iterable:
            return collate_fn
        fetch = _row if not self.batched else _rows_at_once if getattr(dataset, "__getitems__", None) else _rows

        def make(indices: Any) -> Any:
            rows = fetch(dataset, indices)
            try:
                return collate_fn(rows)
            except Exception as error:
                error.add_note(f"Raised by collate_fn, on the rows {quoted(indices, 200)}.")
                raise

        def select(indices: Any) -> Any:
            with suppress(Exception):  # row by row, negative indices work, and an error finds its row
                chosen = torch.tensor(indices)
                if chosen.dtype == torch.int64 and chosen.ndim == 1:
                    return [tensor.index_select(0, chosen) for tensor in dataset.tensors]
            return make(indices)

        whole = type(dataset) is TensorDataset and self.batched and collate.is_stock(self.collate_fn)
        return select if whole and all(tensor.layout == torch.strided for tensor in dataset.tensors) else make


def _rows(dataset: Any, indices: Any) -> list[Any]:
    rows = []
    for index in indices:
        try:
            rows.append(dataset[index])
        except Exception as error:
            error.add_note(f"Raised on row {quoted(index, 200)}.")
            raise
    return rows


def _row(dataset: Any, index: Any) -> Any:
    return _rows(dataset, [index])[0]


def _rows_at_once(dataset: Any, indices: Any) -> Any:
    try:
        return dataset.__getitems__(indices)
    except Exception as error:
        error.add_note(f"Raised on one of the rows {quoted(indices, 200)}.")
        raise
