"""The iterator over one pass."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

from feedline.torch.drop_in.order import Order
from feedline.torch.drop_in.team import Team
from feedline.torch.drop_in.worker import Failed


def inline(order: Order, make: Callable[[Any], Any], pin: Callable[[Any], Any] | None) -> Callable[[], tuple[Any, Any]]:
    def fetch() -> tuple[Any, Any]:
        item = order.next()
        try:
            batch = make(item)
            return batch if pin is None else pin(batch), item
        except Exception as error:
            return Failed(error), item

    return fetch


class Batches:
    """The iterator. Its workers end when its pass does, unless they persist, or when it is dropped."""

    def __init__(self, team: Team | None) -> None:
        self._team = team
        self._close: Callable[[], Any] = (lambda: None) if team is None else weakref.finalize(self, team.close)

    def _serving(self, loader: Any, order: Order, fetch: Callable[[], tuple[Any, Any]]) -> Self:
        self._pass = _Pass(order, fetch, None if loader.persistent_workers else self._close, loader)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        running = self._pass
        del self  # or a traceback that is kept, as a notebook keeps one, would keep the workers
        return running.next()

    def __len__(self) -> int:
        return len(self._pass.order.sampler)


class _Pass:
    """Counts the batches on their way out."""

    def __init__(
        self, order: Order, fetch: Callable[[], tuple[Any, Any]], close: Callable[[], Any] | None, loader: Any
    ) -> None:
        self.order, self._fetch, self._close = order, fetch, close
        self._taken = order.step  # with those that failed
        self._promised: int | None = loader._IterableDataset_len_called

    def next(self) -> Any:
        order = self.order
        try:
            batch, indices = self._fetch()
        except StopIteration:
            order.touched = order.ended = True
            if self._close is not None:
                self._close()
            raise
        self._taken += 1
        if type(batch) is Failed:
            raise batch.error
        order.touched, order.step, order.last = True, self._taken, indices
        if self._promised is not None and self._taken == self._promised + 1:
            warnings.warn(
                f"the IterableDataset gave its length as {self._promised}, but has yielded more batches than that. "
                "With workers, each must yield only its own share: see torch.utils.data.get_worker_info.",
                stacklevel=3,
            )
        return batch
