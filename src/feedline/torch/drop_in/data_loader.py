"""PyTorch's DataLoader, with feedline's workers and a state."""

import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping, Sized
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory

from feedline import arguments
from feedline.data.datasets.adapters import has_own_state
from feedline.errors import StateError, warn
from feedline.loader.output import pinned
from feedline.loader.state import Position
from feedline.torch.drop_in import stored
from feedline.torch.drop_in.fetching import Fetcher
from feedline.torch.drop_in.generators import own_generators, with_samplers
from feedline.torch.drop_in.order import Order, restore_epochs
from feedline.torch.drop_in.workers import Failed, RoundRobin, WorkerPool


class _SerialPinning(TorchFunctionMode):
    """On this thread, sends `tensor.pin_memory()` to `pinned`, also where a batch's own class makes that call."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Older releases of torch pass device=None, as a positional argument.
        if function is torch.Tensor.pin_memory and args[1:] in ((), (None,)) and not kwargs:
            return pinned(torch, args[0])
        return function(*args, **(kwargs or {}))


def _pin_function(loader: Any) -> Callable[[Any], Any] | None:
    """A function for any thread, which pins a batch for the current device. None if nothing is to be pinned."""
    if not loader.pin_memory:
        return None
    backend: Any = next((each for each in (torch.cuda, torch.xpu) if each.is_available()), None)
    if backend is None:
        warn("pin_memory is set, but no CUDA or XPU device was found, so no memory is pinned.")
        return None
    device = backend.current_device()
    mode = _SerialPinning if loader.num_workers else nullcontext  # without workers, the loop waits for the copy

    def pin(batch: Any) -> Any:
        with backend.device(device), mode():  # a new thread starts on device 0, where every rank would take memory
            return pin_memory(batch)  # type: ignore[no-untyped-call]

    return pin


def _fetch_inline(order: Order, make: Callable[[Any], Any], pin: Callable[[Any], Any] | None) -> tuple[Any, Any]:
    item = order.next()
    try:
        return make(item) if pin is None else pin(make(item)), item
    except Exception as error:
        return Failed(error), item


class BatchIterator:
    """What `iter(loader)` gives. Its workers end when its pass does, unless they persist, or when it is dropped."""

    def __init__(self, pool: WorkerPool | None) -> None:
        self._pool = pool
        self._close: Callable[[], Any] = (lambda: None) if pool is None else weakref.finalize(self, pool.close)

    def _serving(self, loader: Any, order: Order, fetch: Callable[[], tuple[Any, Any]]) -> Self:
        self._pass = _Pass(order, fetch, None if loader.persistent_workers else self._close, loader)
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        running = self._pass
        del self  # a traceback that is kept, as in a notebook, must not keep this object and so its workers alive
        return running.next()

    def __len__(self) -> int:
        return len(self._pass.order.sampler)


class _Pass:
    """Hands out one pass's batches, and keeps the order's count of them."""

    def __init__(
        self, order: Order, fetch: Callable[[], tuple[Any, Any]], close: Callable[[], Any] | None, loader: Any
    ) -> None:
        self.order, self._fetch, self._close = order, fetch, close
        self._taken = order.step  # including batches that raised
        self._length: int | None = loader._IterableDataset_len_called  # what `len` has given, if it was called

    def next(self) -> Any:
        order = self.order
        try:
            batch, indices = self._fetch()
        except StopIteration:
            order.started = order.ended = True
            if self._close is not None:
                self._close()
            raise
        self._taken += 1
        if type(batch) is Failed:
            raise batch.error
        order.started, order.step, order.last = True, self._taken, indices
        if self._length is not None and self._taken == self._length + 1:
            warnings.warn(
                f"the IterableDataset gave its length as {self._length}, but has yielded more batches than that. "
                "With workers, each must yield only its own share: see torch.utils.data.get_worker_info.",
                stacklevel=3,
            )
        return batch


# What workers are given as they start. Persistent ones keep it.
_FIXED_IN_WORKERS = (
    "num_workers",
    "collate_fn",
    "worker_init_fn",
    "multiprocessing_context",
    "pin_memory",
    "snapshot_every_n_steps",
)


def _why_ignored(loader: Any, name: str, value: Any) -> str | None:
    """Why assigning this attribute does not do what the argument of that name does. None if it does."""
    if name == "shuffle" and type(loader) is DataLoader:  # a subclass may well keep it for itself
        return "the sampler has been made already"
    if name == "generator" and isinstance(sampler := vars(loader).get("sampler"), data.RandomSampler):
        built = "generator" in vars(loader)
        return "the sampler keeps the one that it was made with" if built and sampler.generator is not value else None
    pool = getattr(vars(loader).get("_iterator"), "_pool", None)
    if name in _FIXED_IN_WORKERS and pool is not None and not pool.closed and value != getattr(loader, name):
        return None if name == "num_workers" and not value else "the persistent workers have started already"
    return None


def _after_torchs(init: Callable[..., None]) -> inspect.Signature:
    """torch's arguments, which vary with its release, and then ours. Trainers rebuild a loader from its signature."""
    ours = [each for each in inspect.signature(init).parameters.values() if each.kind is each.KEYWORD_ONLY]
    theirs = inspect.signature(data.DataLoader.__init__)
    return theirs.replace(parameters=[*theirs.parameters.values(), *ours])


T_co = TypeVar("T_co", covariant=True)


class DataLoader(data.DataLoader[T_co]):
    """`torch.utils.data.DataLoader`, faster and resumable. It takes the same arguments, and gives the same batches.

    Like PyTorch's, it shards nothing itself. In a worker, the global generators of `random`, NumPy and torch are
    seeded anew for each batch of a dataset with `__getitem__`, except those that `worker_init_fn` has used.

    It also stands in for torchdata's `StatefulDataLoader`: a dataset, sampler or batch sampler that has `state_dict`
    and `load_state_dict`, or whose iterator has, is saved and restored through them, in each worker for itself.

    Args:
        snapshot_every_n_steps: With workers, how often such objects are asked for their states; None or 0 asks only
            as a pass begins. The loader's state is exact at every step, since resuming makes again the batches since
            the last snapshot. Raise it if their states are large. Without workers, `state_dict` itself asks them.

    >>> loader = DataLoader([10, 11, 12, 13, 14], batch_size=2)
    >>> next(iter(loader))
    tensor([10, 11])
    >>> resumed = DataLoader([10, 11, 12, 13, 14], batch_size=2)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed)
    [tensor([12, 13]), tensor([14])]
    """

    snapshot_every_n_steps: int | None = 1
    _order: Order | None = None  # of the latest pass
    _restored: Position | None = None  # where the next pass begins, until one has given a batch
    _iterator: Any

    def __init__(self, *args: Any, snapshot_every_n_steps: int | None = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.snapshot_every_n_steps = arguments.whole_or_none("snapshot_every_n_steps", snapshot_every_n_steps)

    __init__.__signature__ = _after_torchs(__init__)  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        if reason := _why_ignored(self, name, value):
            warn(f"assigning {name} does not work as the argument does: {reason}. Build a new DataLoader with {name}=.")
        super().__setattr__(name, value)

    def __iter__(self) -> Any:
        if self._is_data_pipe:
            return super().__iter__()  # they shard and seed themselves through torch's own iterator
        if self.timeout and not self.num_workers:
            raise ValueError("timeout needs workers: give num_workers, or leave timeout out")
        if self.num_workers and not self.prefetch_factor:
            raise ValueError("with workers, prefetch_factor must be at least 1")
        if self.num_workers > 1 and not getattr(self, "in_order", True):  # torch 2.6 has added it
            warn("in_order=False is ignored: batches come in order, so that a pass can be resumed. Leave it out.")
        if self.pin_memory_device:
            warn("pin_memory_device is ignored: pin_memory=True pins for the current device. Leave it out.")
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        batches: BatchIterator | None = self._iterator
        pool = batches._pool if batches is not None and batches._pool and not batches._pool.closed else None
        restored = self._pending
        order = Order(self, None if restored else self._order)
        if restored is not None:
            order.resume(restored)
        else:
            start = self._order.following() if self._order else Position()
            if self.persistent_workers and pool is None:
                start = start._replace(block={**(start.block or {}), "turn": 0})  # new workers get a new seed
            order.begin(start)
        self._order, self._restored = order, restored
        pin = _pin_function(self)
        if not self.num_workers:
            return BatchIterator(None)._serving(self, order, partial(_fetch_inline, order, fetcher.maker(), pin))
        self.check_worker_number_rationality()
        try:
            if batches is None or pool is None:
                pool = WorkerPool(self, fetcher, pin)
                batches = BatchIterator(pool)
            if self.persistent_workers:
                self._iterator = batches
            return batches._serving(self, order, RoundRobin(self, pool, order, fetcher.iterable).next)
        except BaseException:
            if pool is not None:
                pool.close()  # now, since the traceback refers to it, and may be kept
            raise

    def state_dict(self) -> dict[str, Any]:
        """The position in the latest pass, as JSON. It counts only batches that were handed out.

        Its `"epoch"` and `"step"` say where a resumed loader begins. It holds the states of the generators that the
        order is drawn from, so it takes some tens of KB, and the states of the datasets and samplers that have their
        own. Those are JSON too if they consist of Python's built-in values, arrays and tensors; anything else in them
        is listed under `"objects"` as it is. The keys are the same at every step.

        >>> loader = DataLoader(range(4), batch_size=2)
        >>> [loader.state_dict()["step"] for batch in loader], loader.state_dict()["epoch"]
        ([1, 0], 1)
        """
        settings = self._settings()
        return stored.dump(self._pending or (self._order or Order(self)).position(), settings)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue with the very next batch.

        Datasets and samplers get their own states back as that pass begins. A sampler that has none is run again up to
        there, and no row is loaded; an `IterableDataset` that has none is read again from its start.

        Args:
            state_dict: What `state_dict` returned. One that is damaged, or from another kind of loader, is a
                `StateError`, and changes nothing.

        >>> loader = DataLoader(range(4), batch_size=2)
        >>> _, state = next(iter(loader)), loader.state_dict()
        >>> loader.load_state_dict(state)
        >>> list(loader)
        [tensor([2, 3])]
        """
        position = stored.load(state_dict, self._settings())
        self._check_own_states(position)
        restore_epochs(self, position)
        self._restored = position
        if self._iterator is not None:
            self._iterator._close()  # its workers have another seed
        self._order = self._iterator = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no workers, and begins a new pass."""
        return {**vars(self), "_restored": self._pending, "_order": None, "_iterator": None}

    @property
    def _pending(self) -> Position | None:
        return None if self._order and self._order.started else self._restored

    @property
    def _is_data_pipe(self) -> bool:
        return isinstance(self.dataset, data.IterDataPipe | data.MapDataPipe)

    def _check_own_states(self, position: Position) -> None:
        own = (position.block or {})["own"]
        if own is None:
            for each in (self.dataset, self.sampler, self.batch_sampler):
                if has_own_state(each) and (position.epoch or position.step):
                    warn(
                        f"this state is from an earlier release, which did not save the {type(each).__name__}'s own "
                        "state. It resumes rightly only if that begins this epoch as it did then."
                    )
        elif own["workers"] or own["dataset"]:
            count = len(own["workers"]["shares"]) if own["workers"] else 0
            if count != self.num_workers:
                raise StateError(
                    f"this state belongs to another loader: num_workers was {count} and is now {self.num_workers}, "
                    f"and each copy of the dataset has its own state. Give num_workers={count}."
                )

    def _settings(self) -> dict[str, Any]:
        if self._is_data_pipe:
            raise StateError("a loader over a DataPipe has no state. Wrap the pipe in an IterableDataset.")
        iterable = isinstance(self.dataset, data.IterableDataset)
        settings: dict[str, Any] = {
            "source": "PyTorch IterableDataset" if iterable else "PyTorch Dataset",
            "the batch size": self.batch_size,
            "the list of generators": list(own_generators(self)),
        }
        if iterable:
            return settings | {"num_workers": self.num_workers}  # each worker has its own rows
        if isinstance(self.dataset, Sized):
            with suppress(TypeError, NotImplementedError):
                settings["rows"] = len(self.dataset)
        return settings | {"the sampler": [type(each).__name__ for _, each in with_samplers(self)][1:]}
