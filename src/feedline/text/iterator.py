"""Podium's iterators, built on `fl.DataLoader`."""

from collections import abc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from feedline import arguments
from feedline.data import blaming
from feedline.data.pickling import Picklable
from feedline.errors import FeedlineError, quoted
from feedline.loader.data_loader import DataLoader
from feedline.loader.lengths import WindowedLengths
from feedline.loader.output import converter, staged
from feedline.text.batching import ROW, IndexedRows, Key, Shaper, integer_keys
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, outline
from feedline.text.settings import FixedSettings, setting

Output = Literal["numpy", "torch", "jax"]


class NoRandomStateError(FeedlineError, RuntimeError):
    """Podium's programs expect a RuntimeError."""


class Iterator(FixedSettings, Picklable):
    """Serves a text dataset in padded batches. A pass continues where the last one stopped, also after pickling.

    A batch has the fields as keys and as attributes, and unpacks into their values. Labels have the shape (B, 1), and a
    field with `include_lengths` gives `(ids, lengths)`.

    Args:
        dataset: A text dataset, or None to give it later, by `set_dataset`.
        batch_size: The rows in a batch.
        sort_key: Orders the rows within each batch, by `sort_key(example)`.
        shuffle: Take the rows in a new order in each epoch.
        seed: Chooses the orders.
        matrix_class: A function to apply to each array, such as `torch.tensor`.
        disable_batch_matrix: Give each field as a list of unpadded rows.
        internal_random_state: What `get_internal_random_state` gave. It takes the place of `seed`.
        shard: As in `fl.DataLoader`.
        output: As in `fl.DataLoader`.
        device: As in `fl.DataLoader`.

    >>> from feedline.text import Field, LabelField, TabularDataset, Vocab
    >>> fields = [Field("text", numericalizer=Vocab()), LabelField("label")]
    >>> ds = TabularDataset([("a gem", "good"), ("dull", "bad")], fields)
    >>> for text, label in Iterator(ds, batch_size=2, shuffle=False):
    ...     print(text.tolist(), label.tolist())
    [[2, 3], [4, 1]] [[0], [1]]
    """

    # The loader's epoch chooses the order. It is `_first_order` in the iterator's own epoch `_first_epoch`.
    _first_order = _first_epoch = 0

    def __init__(
        self,
        dataset: Dataset | None = None,
        batch_size: int = 32,
        sort_key: Key | None = None,
        shuffle: bool = True,
        seed: int | None = 1,
        matrix_class: Callable[[Any], Any] | None = None,
        disable_batch_matrix: bool = False,
        internal_random_state: Sequence[int] | None = None,
        *,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        converter(output, device)
        if output != "numpy" and matrix_class is not None:
            raise ValueError("output takes the place of matrix_class: give one of the two")
        self._dataset = None if dataset is None else _checked(dataset)
        self._batch_size = arguments.whole("batch_size", batch_size, least=1)
        self._sort_key = _optional_function("sort_key", sort_key)
        self._shuffle, self._seed = arguments.flag("shuffle", shuffle), arguments.whole_or_none("seed", seed) or 0
        if internal_random_state is not None:
            self._seed, self._first_order = self._checked_state(internal_random_state)
        elif shuffle and seed is None:
            raise ValueError("an iterator that shuffles needs a seed, or an internal_random_state")
        self._matrix_class = _optional_function("matrix_class", matrix_class)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._shard, self._output = shard, (output, device)
        self._state: dict[str, Any] | None = None  # the loader's state, in an unpickled iterator
        if dataset is not None:
            self._current()  # built here, so that wrong arguments fail early

    @setting
    def batch_size(self) -> int:
        """The rows in a batch."""
        return self._batch_size

    @setting
    def sort_key(self) -> Key | None:
        """As it was given."""
        return self._sort_key

    @setting
    def matrix_class(self) -> Callable[[Any], Any]:
        """As it was given, or else `np.array`."""
        return self._matrix_class or np.array

    @setting
    def epoch(self) -> int:
        """How many passes it has completed."""
        return self._epoch_of(self._position()[0])

    @setting
    def iterations(self) -> int:
        """How many batches of this pass it has handed out."""
        return self._position()[1]

    def set_dataset(self, dataset: Dataset) -> None:
        """Serve another dataset, with `epoch` and `iterations` at 0. The orders go on, and do not start over.

        `iterator(dataset)` does this, and begins a pass.

        >>> from feedline.text import LabelField, TabularDataset
        >>> batches = Iterator(batch_size=1)
        >>> batches.set_dataset(TabularDataset({"y": [7, 8]}, [LabelField("y", int)]))
        >>> len(batches)
        2
        """
        checked = _checked(dataset)
        self._restart(self._next_order(), 0)
        self._forget_rows()
        self._dataset = checked
        self._current()

    def get_internal_random_state(self) -> tuple[int, int]:
        """Two numbers that choose the orders of the passes that have not begun.

        >>> Iterator(seed=7).get_internal_random_state()
        (7, 0)
        """
        self._require_shuffle()
        return self._seed, self._next_order()

    def set_internal_random_state(self, state: Sequence[int]) -> None:
        """Begin a new pass, in the orders that `get_internal_random_state` stood for. `epoch` stays.

        >>> Iterator().set_internal_random_state(Iterator(seed=7).get_internal_random_state())
        """
        seed, order = self._checked_state(state)
        self._restart(order, self._epoch_of(self._position()[0]))
        self._seed = seed

    def reset(self) -> None:
        """Start over, with the first batch of the first epoch.

        >>> from feedline.text import LabelField, TabularDataset
        >>> batches = Iterator(TabularDataset({"y": [7, 8]}, [LabelField("y", int)]), batch_size=1, shuffle=False)
        >>> peek = next(iter(batches))
        >>> batches.reset()
        >>> [batch.y.item() for batch in batches]
        [7, 8]
        """
        self._restart(self._first_order, 0)

    def __call__(self, dataset: Dataset) -> abc.Iterator[Batch]:
        self.set_dataset(dataset)
        return iter(self)

    def __len__(self) -> int:
        return len(self._current())

    def __iter__(self) -> abc.Iterator[Batch]:
        loader = self._current()
        loader.load_state_dict(loader.state_dict())  # resume after a `break`, instead of beginning a new epoch
        output = staged(*self._output)
        steps = [step for step in (self._matrix_class, output.ahead, output.convert) if step is not None]
        shaper, source = replace(self._shaper, conversions=steps), self._rows
        for batch in loader:
            with blaming.pointing(source, batch[ROW]):
                shaped = shaper(batch)
            yield shaped

    def __repr__(self) -> str:
        return outline(self, self._shown())

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        if "_loader" in vars(self):
            self._state = self._current().state_dict()
        return super().__getstate__()

    def _shown(self) -> dict[str, Any]:
        position = {"epoch": self.epoch, "iteration": self.iterations}
        return {"batch_size": self._batch_size, **position, "shuffle": self._shuffle}

    def _position(self) -> tuple[int, int]:
        """The loader's epoch and step."""
        return (self._first_order, 0) if self._dataset is None else (self._loader.epoch, self._loader.step)

    def _epoch_of(self, order: int) -> int:
        return self._first_epoch + order - self._first_order

    def _next_order(self) -> int:
        order, step = self._position()
        return order + bool(step)

    def _restart(self, order: int, epoch: int) -> None:
        if (loader := vars(self).pop("_loader", None)) is not None:
            loader.close()
        self._state, self._first_order, self._first_epoch = None, order, epoch

    def _forget_rows(self) -> None:
        for name in "_rows", "_shaper", "_buckets":
            vars(self).pop(name, None)

    def _current(self) -> DataLoader:
        """The loader. If the dataset has changed in place, it is a new one, at the start of the next pass."""
        if self._dataset is not None and self._rows._columns is not self._dataset._columns:
            order = self._next_order()
            self._restart(order, self._epoch_of(order))
            self._forget_rows()
        return self._loader

    def _require_shuffle(self) -> None:
        if not self._shuffle:
            raise NoRandomStateError("an iterator with shuffle=False has no random state.")

    def _checked_state(self, state: Any) -> tuple[int, int]:
        self._require_shuffle()
        if not isinstance(state, Sequence) or len(state) != 2:
            raise ValueError(f"a random state is what get_internal_random_state gave, not {quoted(state)}")
        seed, order = (arguments.whole("each number of a random state", number) for number in state)
        return seed, order

    @cached_property
    def _rows(self) -> Dataset:
        """A copy of the dataset that shares its columns, and that no change in place reaches."""
        if self._dataset is None:
            raise TypeError("this iterator has no dataset. Give it one with set_dataset")
        rows = object.__new__(type(self._dataset))
        vars(rows).update(vars(self._dataset))
        return rows

    @cached_property
    def _shaper(self) -> Shaper:
        sort_keys = None if self._sort_key is None else integer_keys(self._sort_key, self._rows)
        return Shaper(self._rows._columns, self._unpadded, sort_keys)

    @cached_property
    def _buckets(self) -> Any:
        return None

    @cached_property
    def _loader(self) -> DataLoader:
        shaper = self._shaper
        with blaming.pointing(self._rows, range(len(self._rows))):
            pads = shaper.pads(self._batch_size)
        loader = DataLoader(
            IndexedRows(self._rows),
            self._batch_size,
            self._shuffle,
            seed=self._seed,
            bucket_by=self._buckets,
            pad=pads,
            shard=self._shard,
        )
        if self._state is not None:
            loader.load_state_dict(self._state)
        elif self._first_order:
            loader.set_epoch(self._first_order)
        return loader


class SingleBatchIterator(Iterator):
    """An `Iterator` whose one batch is the whole dataset.

    Args:
        dataset: A text dataset, or None to give it later, by `set_dataset`.
        shuffle: Take the rows in a new order in each epoch.
        add_padding: If False, each field is a list of unpadded rows.
        shard: As in `fl.DataLoader`.
        output: As in `fl.DataLoader`.
        device: As in `fl.DataLoader`.

    >>> from feedline.text import Field, TabularDataset, Vocab
    >>> ds = TabularDataset({"text": ["a", "a b", "b"]}, [Field("text", numericalizer=Vocab())])
    >>> [batch.text.shape for batch in SingleBatchIterator(ds)]
    [(3, 2)]
    """

    def __init__(
        self,
        dataset: Dataset | None = None,
        shuffle: bool = True,
        add_padding: bool = True,
        *,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        unpadded = not arguments.flag("add_padding", add_padding)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(dataset, shuffle=shuffle, disable_batch_matrix=unpadded, **options)

    @cached_property
    def _loader(self) -> DataLoader:
        self._batch_size = max(1, len(self._rows))
        return super()._loader


def _optional_function(name: str, function: Any) -> Callable[..., Any] | None:
    return None if function is None else arguments.function(name, function)


def _checked(dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"an iterator needs a text dataset, such as a TabularDataset, not {quoted(type(dataset))}. For any other, "
            "and after map, use fl.DataLoader"
        )
    return dataset


class BucketIterator(Iterator):
    """An `Iterator` whose batches hold rows with like keys, which saves padding. The batches come in random order.

    Args:
        dataset: A text dataset, or None to give it later, by `set_dataset`.
        batch_size: The rows in a batch.
        sort_key: Orders the rows within each batch, by `sort_key(example)`.
        shuffle: Make other batches, in a new order, in each epoch.
        seed: Chooses the orders.
        matrix_class: As in `Iterator`.
        internal_random_state: As in `Iterator`.
        look_ahead_multiplier: How many batches are sorted together, at most. By default, the loader's own 256.
        bucket_sort_key: The key of an example, such as its length; by default `sort_key`.
        shard: As in `fl.DataLoader`.
        output: As in `fl.DataLoader`.
        device: As in `fl.DataLoader`.

    >>> from feedline.text import Field, TabularDataset, Vocab
    >>> ds = TabularDataset({"text": ["a", "a b c", "b", "c b a"]}, [Field("text", numericalizer=Vocab())])
    >>> sorted(batch.text.shape for batch in BucketIterator(ds, 2, bucket_sort_key=lambda row: len(row.text[1])))
    [(2, 1), (2, 3)]
    """

    def __init__(
        self,
        dataset: Dataset | None = None,
        batch_size: int = 32,
        sort_key: Key | None = None,
        shuffle: bool = True,
        seed: int | None = 1,
        matrix_class: Callable[[Any], Any] | None = None,
        internal_random_state: Sequence[int] | None = None,
        look_ahead_multiplier: int | None = None,
        bucket_sort_key: Key | None = None,
        *,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        if sort_key is None and bucket_sort_key is None:
            raise ValueError("give bucket_sort_key, such as lambda example: len(example.text[1]), or sort_key")
        self._window = arguments.whole_or_none("look_ahead_multiplier", look_ahead_multiplier, least=1)
        self._bucket_key = _optional_function("bucket_sort_key", bucket_sort_key)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(
            dataset, batch_size, sort_key, shuffle, seed, matrix_class, False, internal_random_state, **options
        )

    @setting
    def look_ahead_multiplier(self) -> int | None:
        """As it was given."""
        return self._window

    @setting
    def bucket_sort_key(self) -> Key | None:
        """As it was given."""
        return self._bucket_key

    def _shown(self) -> dict[str, Any]:
        return {**super()._shown(), "look_ahead_multiplier": self._window}

    @cached_property
    def _buckets(self) -> Any:
        sort_keys = self._shaper.sort_keys if self._bucket_key is None else integer_keys(self._bucket_key, self._rows)
        return sort_keys if self._window is None or sort_keys is None else WindowedLengths(sort_keys, self._window)
