"""One evaluation by Hugging Face's Trainer from a loader, in which each row counts once.

The Trainer takes all ranks' batches to be of one size, and averages their losses as if they were alike. A loader's
last batches differ in size, and packed ones in their count of labels.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

import torch

from feedline.data.transforms.packing import IGNORED, LABELS
from feedline.loader.data_loader import DataLoader


class Evaluation:
    """The Trainer iterates over this, and gathers the ranks' results through it.

    `shifted` says that the model predicts each label from the tokens before it, and so never a row's first.
    """

    remainder = -1  # for Accelerate: no repeated rows have to be cut off the end

    def __init__(self, loader: DataLoader, accelerator: Any, shifted: bool) -> None:
        self._loader = loader
        self._accelerator = accelerator
        self._shifted = shifted
        self.end_of_dataloader = False
        self._sums = torch.zeros(3, dtype=torch.float64)  # of weighted losses, of their weights, and of rows
        self._real = torch.ones(0, dtype=torch.bool)  # for each row of the current batch, whether it counts
        self._weight = 0
        self._loss_is_next = False

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        # Processes that have the same rows, as without sharding or under tensor parallelism, leave them to the first.
        shards = import_module("accelerate.utils").gather_object([self._loader._shard.rank])
        counts = shards.index(self._loader._shard.rank) == self._accelerator.process_index
        self._loader.set_epoch(0)  # every evaluation gets the same batches
        with closing(self._loader), self._followed():
            batches = iter(self._loader)
            batch = next(batches, None)
            while batch is not None:
                following = next(batches, None)
                self.end_of_dataloader = following is None
                yield self._without_repeats(batch, counts)
                batch = following

    @contextmanager
    def _followed(self) -> Iterator[None]:
        """With `batch_eval_metrics`, the Trainer asks Accelerate whether a batch is the last."""
        self._accelerator.gradient_state._add_dataloader(self)
        try:
            yield
        finally:
            self._accelerator.gradient_state._remove_dataloader(self)

    def _without_repeats(self, given: Mapping[str, Any], counts: bool) -> dict[str, Any]:
        """The rows that `fill_last` has added lose their labels if those are tokens, and otherwise go."""
        batch = dict(given)
        marks = batch.pop(self._loader._builder.fill_last or "", None)
        size = next(len(value) for value in batch.values() if isinstance(value, torch.Tensor) and value.ndim)
        real = torch.ones(size, dtype=torch.bool) if marks is None else torch.as_tensor(marks).cpu()
        if len(real) != size:
            raise ValueError("fill_last cannot mark the rows of a flattened batch. Evaluate with batch_fn=Causal()")
        real, labels = real & counts, batch.get(LABELS)
        if isinstance(labels, torch.Tensor) and labels.ndim == 2 and not labels.is_floating_point():
            batch[LABELS] = labels = labels.masked_fill(~real[:, None].to(labels.device), IGNORED)
            self._weight = int((labels[:, int(self._shifted) :] != IGNORED).sum())
        else:
            self._weight = kept = int(real.sum())
            if 0 < kept < size:  # a rank with no row still runs the model, since the others may wait for it there
                batch = {name: value[:kept] if _has_rows(value, size) else value for name, value in batch.items()}
                real = real[:kept]
        self._real = real
        self._sums[2] += real.sum()
        return batch

    def count(self, loss: torch.Tensor | None) -> None:
        """`loss` is the mean over this rank's batch."""
        self._loss_is_next = loss is not None
        if loss is not None and self._weight:
            self._sums[:2] += torch.tensor([loss.item() * self._weight, self._weight], dtype=torch.float64)

    def gather(self, tensors: Any) -> Any:
        """The rows that count, from all ranks."""
        if self._loss_is_next:  # the Trainer has repeated it for a batch of its own size
            self._loss_is_next, tensors = False, tensors[:1].repeat(len(self._real))
        return import_module("accelerate.utils").recursively_apply(self._gathered, tensors)

    def _gathered(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor if tensor.ndim else tensor[None]
        real = self._real if len(tensor) == len(self._real) else torch.ones(len(tensor))
        accelerator = self._accelerator
        rows, counted = (
            accelerator.gather(accelerator.pad_across_processes(each))
            for each in (tensor, real.to(tensor.device, torch.int64))
        )
        kept: torch.Tensor = rows[counted.bool()].to(tensor.dtype)
        return kept

    def totals(self) -> tuple[float | None, int]:
        """Over all ranks: the mean loss, if there is one, and the count of rows."""
        sums = import_module("accelerate.utils").gather_object([self._sums.tolist()])
        loss, weight, rows = map(sum, zip(*sums, strict=True))
        return loss / weight if weight else None, int(rows)


def _has_rows(value: Any, size: int) -> bool:
    return (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == size
