"""The loader with LiBai's habits: one for training never ends, and one for testing repeats itself."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.loader.data_loader import DataLoader
from feedline.loader.position import Position
from feedline.torch.libai.dist_tensor import DistTensorData
from feedline.torch.libai.instance import Instance

ENDLESS = 1 << 62  # steps


class CyclicLoader(DataLoader):
    """One pass without end, from the row `consumed_samples` of all ranks' rows. Each `iter` continues it."""

    mixup_func: Callable[..., Any] | None = None

    def __init__(self, rows: Dataset, batch_size: int, consumed_samples: int, **options: Any) -> None:
        if not len(rows):
            raise ValueError("the training dataset has no rows")
        super().__init__(rows, batch_size, steps=ENDLESS, **options)
        self._passes.move(Position(row=arguments.whole("consumed_samples", consumed_samples)))

    def __len__(self) -> int:
        raise TypeError("a training loader cycles without end, so it has no len. Use itertools.islice(loader, steps)")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        self._passes.move(self._passes.position)
        yield from super().__iter__()

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: the count of rows consumed chooses the epoch."""


class SingleRoundLoader(DataLoader):
    """Every pass gives the same batches, even after one that was left early."""

    def __iter__(self) -> Iterator[Any]:
        self.set_epoch(0)
        name = self._recipe.fill_last
        for batch in super().__iter__():
            # The loader knows no Instance, and so puts the marks of `fill_last` beside one.
            if name is not None and type(batch) is tuple and len(batch) == 2 and isinstance(batch[0], Instance):
                batch, marks = batch
                if batch.has(name):
                    raise ValueError(f"fill_last adds a field, but {name!r} exists already. Choose another name")
                batch.set(name, DistTensorData(torch.as_tensor(marks), placement_idx=-1))
            yield batch
