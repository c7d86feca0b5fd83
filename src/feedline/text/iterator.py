"""Podium's iterators, as faces on the one loader."""

from collections import abc
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from feedline import arguments
from feedline.data.pickling import Picklable
from feedline.errors import quoted
from feedline.loader.data_loader import DataLoader
from feedline.loader.output import converter, staged
from feedline.text.batching import Key, Numbered, Shaper, ranks_by
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, outline

Output = Literal["numpy", "torch", "jax"]


class Iterator(Picklable):
    """Serves a text dataset in padded batches. A pass continues where the last one stopped, also after pickling.

    A batch has the fields as keys and as attributes, and unpacks into their values. Labels have the shape (B, 1), and a
    field with `include_lengths` gives `(ids, lengths)`.

    Args:
        dataset: A text dataset.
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
        dataset: Dataset,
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
        self._dataset = _checked(dataset)
        self._batch_size = arguments.whole("batch_size", batch_size, least=1)
        self._sort_key = optional_function("sort_key", sort_key)
        self._shuffle, self._seed = arguments.flag("shuffle", shuffle), arguments.whole("seed", seed)
        self._matrix_class = optional_function("matrix_class", matrix_class)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._shard, self._output = shard, (output, device)
        self._state: dict[str, Any] | None = None  # where the loader of an unpickled iterator begins
        self._loader  # noqa: B018 (what cannot work is an error now)

    def reset(self) -> None:
        """Start over, with the first batch of the first epoch.

        >>> from feedline.text import LabelField, TabularDataset
        >>> batches = Iterator(TabularDataset({"y": [7, 8]}, [LabelField("y", int)]), batch_size=1, shuffle=False)
        >>> peek = next(iter(batches))
        >>> batches.reset()
        >>> [batch.y.item() for batch in batches]
        [7, 8]
        """
        if (loader := vars(self).pop("_loader", None)) is not None:
            loader.close()
        self._state = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> abc.Iterator[Batch]:
        loader = self._loader
        loader.load_state_dict(loader.state_dict())  # or a pass that was left would count as an epoch
        output = staged(*self._output)
        steps = [step for step in (self._matrix_class, output.ahead, output.convert) if step is not None]
        yield from map(replace(self._shaper, conversions=steps), loader)

    def __repr__(self) -> str:
        return outline(self, self._shown())

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        if "_loader" in vars(self):
            attributes["_state"] = self._loader.state_dict()
        return version, attributes

    def _shown(self) -> dict[str, Any]:
        position = {"epoch": self._loader.epoch, "iteration": self._loader.step}
        return {"batch_size": self._batch_size, **position, "shuffle": self._shuffle}

    @cached_property
    def _shaper(self) -> Shaper:
        ranks = None if self._sort_key is None else ranks_by(self._sort_key, self._dataset)
        return Shaper(self._dataset._columns, self._unpadded, ranks)

    @cached_property
    def _buckets(self) -> Any:
        return None

    @cached_property
    def _loader(self) -> DataLoader:
        loader = DataLoader(
            Numbered(self._dataset),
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


class SingleBatchIterator(Iterator):
    """An `Iterator` whose one batch is the whole dataset.

    Args:
        dataset: A text dataset.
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
        dataset: Dataset,
        shuffle: bool = True,
        add_padding: bool = True,
        *,
        shard: Any = None,
        output: Output = "numpy",
        device: Any = None,
    ) -> None:
        size, unpadded = max(1, len(_checked(dataset))), not arguments.flag("add_padding", add_padding)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(dataset, size, shuffle=shuffle, disable_batch_matrix=unpadded, **options)


def optional_function(name: str, function: Any) -> Callable[..., Any] | None:
    return None if function is None else arguments.function(name, function)


def _checked(dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"an iterator needs a text dataset, such as a TabularDataset, not {quoted(type(dataset))}. For any other, "
            "and after map, use fl.DataLoader"
        )
    return dataset
