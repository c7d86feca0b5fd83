"""A loader's `batch_fn`, and what one of feedline's own can ask of the loader."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from feedline.columns.batches import Padding
from feedline.data.pickling import Picklable


class BatchFunction(Picklable, ABC):
    """A built-in `batch_fn`. It is no user's code, so it runs on the loader's threads.

    Its names begin with "_", since users hold one. A row that it cannot take is raised with `errors.blame`.
    """

    _pads: ClassVar[bool] = True  # it pads by itself, so the loader pads only what its `pad` argument names

    @abstractmethod
    def __call__(self, batch: Any, rng: np.random.Generator) -> Any: ...

    def _for_loader(self, packed_length: int | None) -> "BatchFunction":
        """The function that a loader calls, which asks once, as it is built. This object must not change.

        `packed_length` is the `length` of the `pack` that made the source's rows, or None if they are not packed.
        """
        return self

    def _check(self, padding: Padding) -> None:
        """Raise if it cannot take batches that the loader has padded so."""
        return
