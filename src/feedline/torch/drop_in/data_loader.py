"""PyTorch's DataLoader, with feedline's workers and a state."""

import warnings
import weakref
from collections.abc import Callable, Mapping, Sized
from contextlib import suppress
from typing import Any, Self, TypeVar

import torch
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory

from feedline.errors import StateError
from feedline.loader import state
from feedline.loader.state import Position
from feedline.torch.drop_in import order as generators
from feedline.torch.drop_in.fetching import Fetching
from feedline.torch.drop_in.order import Order
from feedline.torch.drop_in.workers import Failed, RoundRobin, WorkerPool


def pinner(loader: Any) -> Callable[[Any], Any] | None:
    """What pins a batch for the calling thread's device, on any thread; None if there is nothing to pin for."""
    if not loader.pin_memory:
        return None
    backend: Any = next((each for each in (torch.cuda, torch.xpu) if each.is_available()), None)
    if backend is None:
        warnings.warn("pin_memory is set, but no CUDA or XPU device was found, so no memory is pinned.", stacklevel=3)
        return None
    device = backend.current_device()

    def pin(batch: Any) -> Any:
        with backend.device(device):  # a new thread's is the first, on which every rank would then take memory
            return pin_memory(batch)  # type: ignore[no-untyped-call]

    return pin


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

    def __init__(self, team: WorkerPool | None) -> None:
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


T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """`torch.utils.data.DataLoader`, faster and resumable. It takes the same arguments, and gives the same batches.

    Like PyTorch's, it shards nothing itself. In a worker, the global generators of `random`, NumPy and torch are
    seeded anew for each batch of a dataset with `__getitem__`, except those that `worker_init_fn` has used.

    >>> loader = DataLoader([10, 11, 12, 13, 14], batch_size=2)
    >>> next(iter(loader))
    tensor([10, 11])
    >>> resumed = DataLoader([10, 11, 12, 13, 14], batch_size=2)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed)
    [tensor([12, 13]), tensor([14])]
    """

    # There is no __init__, since trainers rebuild a loader from the signature of torch's.
    _order: Order | None = None  # of the latest pass
    _restored: Position | None = None  # where the next pass begins, until one has given a batch
    _iterator: Any

    def __iter__(self) -> Any:
        if self._is_data_pipe:
            return super().__iter__()  # they shard and seed themselves through torch's own iterator
        if self.timeout and not self.num_workers:
            raise ValueError("timeout needs workers: give num_workers, or leave timeout out")
        if self.num_workers and not self.prefetch_factor:
            raise ValueError("with workers, prefetch_factor must be at least 1")
        fetching = Fetching(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        batches: Batches | None = self._iterator
        team = batches._team if batches is not None and batches._team and not batches._team.closed else None
        restored = self._pending
        start = restored or (self._order.following() if self._order else Position())
        if self.persistent_workers and team is None and restored is None:
            start = start._replace(block={**(start.block or {}), "turn": 0})  # new workers get a new seed
        self._order = order = Order(self, fetching, start, restoring=restored is not None)
        self._restored = restored
        pin = pinner(self)
        if not self.num_workers:
            return Batches(None)._serving(self, order, inline(order, fetching.maker(), pin))
        self.check_worker_number_rationality()
        if batches is None or team is None:
            team = WorkerPool(self, fetching, pin)
            batches = Batches(team)
        if self.persistent_workers:
            self._iterator = batches
        return batches._serving(self, order, RoundRobin(self, team, order, fetching.iterable).next)

    def state_dict(self) -> dict[str, Any]:
        """The position in the latest pass, as JSON. It counts only batches that were handed out.

        Its `"epoch"` and `"step"` say where a resumed loader begins. It holds the states of the generators that the
        order is drawn from, so it takes some tens of KB.

        >>> loader = DataLoader(range(4), batch_size=2)
        >>> [loader.state_dict()["step"] for batch in loader], loader.state_dict()["epoch"]
        ([1, 0], 1)
        """
        position = self._pending or (self._order.position() if self._order else None)
        fresh = Position(block={"generators": generators.states(generators.own_generators(self))})
        return state.dump(position or fresh, self._settings())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue with the very next batch.

        A sampler is run again up to there, and no row is loaded; an `IterableDataset` is read again from its start.

        Args:
            state_dict: What `state_dict` returned. One that is damaged, or from another kind of loader, is a
                `StateError`, and changes nothing.

        >>> loader = DataLoader(range(4), batch_size=2)
        >>> _, state = next(iter(loader)), loader.state_dict()
        >>> loader.load_state_dict(state)
        >>> list(loader)
        [tensor([2, 3])]
        """
        self._restored = state.load(state_dict, self._settings())
        if self._iterator is not None:
            self._iterator._close()  # its workers have another seed
        self._order = self._iterator = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers, and begins a new pass."""
        return {**vars(self), "_restored": self._pending, "_order": None, "_iterator": None}

    @property
    def _pending(self) -> Position | None:
        return None if self._order and self._order.touched else self._restored

    @property
    def _is_data_pipe(self) -> bool:
        return isinstance(self.dataset, data.IterDataPipe | data.MapDataPipe)

    def _settings(self) -> dict[str, Any]:
        if self._is_data_pipe:
            raise StateError("a loader over a DataPipe has no state. Wrap the pipe in an IterableDataset.")
        iterable = isinstance(self.dataset, data.IterableDataset)
        settings: dict[str, Any] = {
            "source": "PyTorch IterableDataset" if iterable else "PyTorch Dataset",
            "the batch size": self.batch_size,
            "the list of generators": list(generators.own_generators(self)),
        }
        if iterable:
            return settings | {"num_workers": self.num_workers}  # each worker has its own rows
        if isinstance(self.dataset, Sized):
            with suppress(TypeError, NotImplementedError):
                settings["rows"] = len(self.dataset)
        return settings | {"the sampler": [type(each).__name__ for _, each in generators.holders(self)][1:]}
