"""PyTorch's DataLoader, with feedline's workers and a state."""

from collections.abc import Mapping, Sized
from contextlib import suppress
from typing import Any, TypeVar

from torch.utils import data

from feedline.errors import StateError
from feedline.loader import state
from feedline.loader.position import Position
from feedline.torch.drop_in import generators
from feedline.torch.drop_in.batches import Batches, inline
from feedline.torch.drop_in.fetching import Fetching
from feedline.torch.drop_in.lanes import Lanes
from feedline.torch.drop_in.order import Order
from feedline.torch.drop_in.pinning import pinner
from feedline.torch.drop_in.team import Team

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
            team = Team(self, fetching, pin)
            batches = Batches(team)
        if self.persistent_workers:
            self._iterator = batches
        return batches._serving(self, order, Lanes(self, team, order, fetching.iterable).next)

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
