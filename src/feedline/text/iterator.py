"""Podium's iterators, built on `fl.DataLoader`."""

from collections import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.data import blaming, dataset
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.pickling import Picklable
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import DataError, blame, quoted
from feedline.loader.data_loader import DataLoader
from feedline.loader.lengths import WindowedLengths
from feedline.loader.output import converter, staged
from feedline.text.columns import FieldColumn
from feedline.text.dataset import Dataset
from feedline.text.example import Batch, Example, outline
from feedline.text.settings import FixedSettings

Key = Callable[[Example], Any]

ROW = 0  # the name of the column of row indices. It is no string, so no field has it


class IndexedRows(dataset.Dataset):
    """A text dataset plus a column of row indices. It declares no default padding: the iterator chooses that."""

    def __init__(self, rows: Dataset) -> None:
        self._rows = rows
        self._traits = Traits(functions=rows._traits.functions, staged=True)

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Columns:
        return self._rows._fetch(request).having({ROW: request.indices})

    def _origins(self, request: Request) -> Origins:
        return self._rows._origins(request)

    def _known_columns(self) -> list[Name]:
        return [*self._rows.columns, ROW]

    def _identity(self) -> Identity:
        return self._rows._identity()


@dataclass(frozen=True)
class Shaper:
    """Gives a loader's batch Podium's shapes. Rows are sorted by `sort_keys`, and arrays go through `conversions`."""

    columns: Mapping[str, FieldColumn]
    unpadded: bool
    sort_keys: Array | None
    conversions: Sequence[Callable[[Any], Any]] = ()

    def pads(self, batch_size: int) -> dict[str, Pad]:
        pads = {}
        for name, column in self.columns.items():
            if column.ragged and not (self.unpadded or column.field._unpadded):
                if column.padding_id is None:
                    _require_even(column, batch_size)
                pads[name] = Pad(column.padding_id or 0, length=column.field._fixed_length)
        return pads

    def __call__(self, batch: dict[Name, Any]) -> Batch:
        rows = batch[ROW]
        order = None if self.sort_keys is None else np.argsort(self.sort_keys[rows], kind="stable")
        return Batch({name: self._shaped(column, batch[name], rows, order) for name, column in self.columns.items()})

    def _shaped(self, column: FieldColumn, values: Any, rows: Array, order: Array | None) -> Any:
        field, numeric = column.field, column.numbering.numeric
        absent = column.absent(rows) if field._allow_missing else np.zeros(len(rows), bool)
        if numeric and column.flat:
            values = values[:, None]
        is_matrix = numeric and not (self.unpadded or field._unpadded)
        if is_matrix:
            if field._allow_missing and absent.any():
                values[absent] = field._missing_token
            shaped = self._matrix(values if order is None else values[order])
        else:
            if numeric:
                values = [None if gap else self._matrix(row) for row, gap in zip(values, absent, strict=True)]
            shaped = values if order is None else [values[place] for place in order]
        if not field._include_lengths:
            return shaped
        lengths = column.tokens.codes.lengths[rows] * ~absent
        if is_matrix:
            lengths = np.minimum(lengths, values.shape[1])
        return shaped, self._matrix(lengths if order is None else lengths[order])

    def _matrix(self, array: Any) -> Any:
        for conversion in self.conversions:
            array = conversion(array)
        return array


def _integer_keys(key: Key, rows: Dataset) -> Array:
    """An integer for each row that compares with the others as the rows' keys do, whatever type those have."""
    keys = rows._each(key)
    order = sorted(range(len(keys)), key=keys.__getitem__)
    sort_keys = np.zeros(len(keys), np.int64)
    sort_keys[order[1:]] = np.cumsum([keys[low] < keys[high] for low, high in pairwise(order)], dtype=np.int64)
    return sort_keys


def _require_even(column: FieldColumn, batch_size: int) -> None:
    """Without a padding id no row may need padding. All rows are checked at once, as any two may share a batch."""
    lengths, fixed = column.tokens.codes.lengths, column.field._fixed_length
    present = ~column.absent(np.arange(len(lengths)))
    if present.any() and (fixed is not None or batch_size > 1):
        width = fixed or int(lengths[present].max())
        if (short := np.flatnonzero(present & (lengths < width))).size:
            problem = (
                f"the field {quoted(column.field.name)} has no padding id, but this row has {lengths[short[0]]} tokens "
                f"where a batch may need {width}. Put PAD() among its vocabulary's specials, or give it padding_token= "
                "or disable_batch_matrix=True."
            )
            raise blame(DataError(problem), int(short[0]))


Output = Literal["numpy", "torch", "jax"]


class Iterator(FixedSettings, Picklable):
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
        self._sort_key = _optional_function("sort_key", sort_key)
        self._shuffle, self._seed = arguments.flag("shuffle", shuffle), arguments.whole("seed", seed)
        self._matrix_class = _optional_function("matrix_class", matrix_class)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._shard, self._output = shard, (output, device)
        self._state: dict[str, Any] | None = None  # the loader's state, in an unpickled iterator
        self._loader  # noqa: B018 (built here, so that wrong arguments fail early)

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
        loader.load_state_dict(loader.state_dict())  # resume after a `break`, instead of beginning a new epoch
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
        sort_keys = None if self._sort_key is None else _integer_keys(self._sort_key, self._dataset)
        return Shaper(self._dataset._columns, self._unpadded, sort_keys)

    @cached_property
    def _buckets(self) -> Any:
        return None

    @cached_property
    def _loader(self) -> DataLoader:
        shaper = self._shaper
        with blaming.pointing(self._dataset, range(len(self._dataset))):
            pads = shaper.pads(self._batch_size)
        loader = DataLoader(
            IndexedRows(self._dataset),
            self._batch_size,
            self._shuffle,
            seed=self._seed,
            bucket_by=self._buckets,
            pad=pads,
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
        dataset: A text dataset.
        batch_size: The rows in a batch.
        sort_key: Orders the rows within each batch, by `sort_key(example)`.
        shuffle: Make other batches, in a new order, in each epoch.
        seed: Chooses the orders.
        matrix_class: As in `Iterator`.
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
        dataset: Dataset,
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
        self._bucket_key = _optional_function("bucket_sort_key", bucket_sort_key)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(dataset, batch_size, sort_key, shuffle, seed, matrix_class, **options)

    def _shown(self) -> dict[str, Any]:
        return {**super()._shown(), "look_ahead_multiplier": self._window}

    @cached_property
    def _buckets(self) -> Any:
        sort_keys = (
            self._shaper.sort_keys if self._bucket_key is None else _integer_keys(self._bucket_key, self._dataset)
        )
        return sort_keys if self._window is None or sort_keys is None else WindowedLengths(sort_keys, self._window)
