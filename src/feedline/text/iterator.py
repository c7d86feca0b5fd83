"""Podium's iterators, as faces on the one loader."""

from collections import abc
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.data.pickling import Picklable
from feedline.errors import quoted
from feedline.loader.data_loader import DataLoader
from feedline.loader.lengths import Windowed
from feedline.loader.output import converter, staged
from feedline.text.batching import Numbered, Shaper
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, Example, outline

Key = Callable[[Example], Any]
Output = Literal["numpy", "torch", "jax"]


class Iterator(Picklable):
    """Serves a text dataset in padded batches. A pass continues where the last one stopped, also after pickling.

    A batch has the fields as keys and as attributes, and unpacks into their values. Labels have the shape (B, 1), and a
    field with `include_lengths` gives `(ids, lengths)`.

    Args:
        dataset: A text dataset. It may also be given later, to `set_dataset`.
        batch_size: The rows in a batch.
        sort_key: Orders the rows within each batch, by `sort_key(example)`.
        shuffle: Take the rows in a new order in each epoch.
        seed: Chooses the orders.
        matrix_class: A function to apply to each array, such as `torch.tensor`.
        disable_batch_matrix: Give each field as a list of unpadded rows.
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

    def __init__(
        self,
        dataset: Dataset | None = None,
        batch_size: int = 32,
        sort_key: Key | None = None,
        shuffle: bool = True,
        seed: int = 1,
        matrix_class: Callable[[Any], Any] | None = None,
        disable_batch_matrix: bool = False,
        *,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        converter(output, device)
        if output != "numpy" and matrix_class is not None:
            raise ValueError("output takes the place of matrix_class: give one of the two")
        self._batch_size = arguments.whole("batch_size", batch_size, least=1)
        self._sort_key = _optional("sort_key", sort_key)
        self._shuffle, self._seed = arguments.flag("shuffle", shuffle), arguments.whole("seed", seed)
        self._matrix_class = _optional("matrix_class", matrix_class)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._shard, self._output = shard, (output, device)
        self._dataset: Dataset | None = None
        self._state: dict[str, Any] | None = None  # where a loader that is yet to be built begins
        if dataset is not None:
            self.set_dataset(dataset)

    def set_dataset(self, dataset: Dataset) -> None:
        """Serve this dataset from now on, from the start."""
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"an iterator needs a text dataset, such as a TabularDataset, not {quoted(type(dataset))}. For any "
                "other, and after map, use fl.DataLoader"
            )
        self.reset()
        for name in "_shaper", "_buckets":
            vars(self).pop(name, None)
        self._dataset = dataset
        self._loader  # noqa: B018 (what cannot work is an error now)

    def reset(self) -> None:
        """Start over, with the first batch of the first epoch."""
        if (loader := vars(self).pop("_loader", None)) is not None:
            loader.close()
        self._state = None

    @property
    def batch_size(self) -> int:
        """The rows in a full batch."""
        return self._batch_size

    @property
    def epoch(self) -> int:
        """The epoch that is being served, or will be next, from 0."""
        return 0 if self._dataset is None else self._loader.epoch

    @property
    def iterations(self) -> int:
        """How many batches of that epoch have been handed out."""
        return 0 if self._dataset is None else self._loader.step

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> abc.Iterator[Batch]:
        loader = self._loader
        loader.load_state_dict(loader.state_dict())  # or a pass that was left would count as an epoch
        output = staged(*self._output)
        steps = [step for step in (self._matrix_class, output.ahead, output.convert) if step is not None]
        yield from map(replace(self._shaper, conversions=steps), loader)

    def __call__(self, dataset: Dataset) -> abc.Iterator[Batch]:
        """`set_dataset`, and a pass over it."""
        self.set_dataset(dataset)
        return iter(self)

    def __repr__(self) -> str:
        return outline(self, self._shown())

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        if "_loader" in vars(self):
            attributes["_state"] = self._loader.state_dict()
        return version, attributes

    def _shown(self) -> dict[str, Any]:
        position = {"epoch": self.epoch, "iteration": self.iterations}
        return {"batch_size": self._batch_size, **position, "shuffle": self._shuffle}

    @property
    def _rows(self) -> Dataset:
        if self._dataset is None:
            raise ValueError("this iterator has no dataset yet. Give it one with set_dataset")
        return self._dataset

    @cached_property
    def _shaper(self) -> Shaper:
        ranks = None if self._sort_key is None else _ranks(self._rows, self._sort_key)
        return Shaper(self._rows._columns, self._unpadded, ranks)

    @cached_property
    def _buckets(self) -> Any:
        return None

    @cached_property
    def _loader(self) -> DataLoader:
        loader = DataLoader(
            Numbered(self._rows),
            self._batch_size,
            self._shuffle,
            seed=self._seed,
            bucket_by=self._buckets,
            pad=self._shaper.pads(self._batch_size),
            shard=self._shard,
        )
        if self._state is not None:
            loader.load_state_dict(self._state)
        return loader


class BucketIterator(Iterator):
    """An `Iterator` whose batches hold rows with like keys, which saves padding. The batches come in random order.

    Args:
        look_ahead_multiplier: How many batches are sorted together, at most. By default, the loader's own 256.
        bucket_sort_key: The key of an example, such as its length; by default `sort_key`. The others are as in
            `Iterator`.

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
        seed: int = 1,
        matrix_class: Callable[[Any], Any] | None = None,
        *,
        look_ahead_multiplier: int | None = None,
        bucket_sort_key: Key | None = None,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        if sort_key is None and bucket_sort_key is None:
            raise ValueError("give bucket_sort_key, such as lambda example: len(example.text[1]), or sort_key")
        self._window = arguments.whole_or_none("look_ahead_multiplier", look_ahead_multiplier, least=1)
        self._bucket_key = _optional("bucket_sort_key", bucket_sort_key)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(dataset, batch_size, sort_key, shuffle, seed, matrix_class, **options)

    def _shown(self) -> dict[str, Any]:
        return {**super()._shown(), "look_ahead_multiplier": self._window}

    @cached_property
    def _buckets(self) -> Any:
        ranks = self._shaper.ranks if self._bucket_key is None else _ranks(self._rows, self._bucket_key)
        return ranks if self._window is None or ranks is None else Windowed(ranks, self._window)


class SingleBatchIterator(Iterator):
    """An `Iterator` whose one batch is the whole dataset.

    Args:
        add_padding: If False, each field is a list of unpadded rows. The others are as in `Iterator`.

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

    def set_dataset(self, dataset: Dataset) -> None:
        self._batch_size = max(1, len(dataset))
        super().set_dataset(dataset)


def _optional(name: str, function: Any) -> Callable[..., Any] | None:
    return None if function is None else arguments.function(name, function)


def _ranks(dataset: Dataset, key: Key) -> Array:
    """Integers that sort as the rows' keys do, whatever those are, and are equal where they are."""
    keys = dataset._each(key)
    order = sorted(range(len(keys)), key=keys.__getitem__)
    ranks = np.zeros(len(keys), np.int64)
    ranks[order[1:]] = np.cumsum([keys[low] < keys[high] for low, high in pairwise(order)], dtype=np.int64)
    return ranks
