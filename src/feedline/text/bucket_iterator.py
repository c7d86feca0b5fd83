"""The iterator that puts rows of like length together."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedline import arguments
from feedline.loader.lengths import Windowed
from feedline.text.batching import Key, ranks_by
from feedline.text.dataset import Dataset
from feedline.text.iterator import Iterator, Output, optional_function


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
        self._bucket_key = optional_function("bucket_sort_key", bucket_sort_key)
        options = {"shard": shard, "output": output, "device": device}
        super().__init__(dataset, batch_size, sort_key, shuffle, seed, matrix_class, **options)

    def _shown(self) -> dict[str, Any]:
        return {**super()._shown(), "look_ahead_multiplier": self._window}

    @cached_property
    def _buckets(self) -> Any:
        ranks = self._shaper.ranks if self._bucket_key is None else ranks_by(self._bucket_key, self._dataset)
        return ranks if self._window is None or ranks is None else Windowed(ranks, self._window)
