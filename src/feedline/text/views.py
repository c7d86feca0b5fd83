"""Podium's classes for parts and joins of datasets. Here every part shares its dataset's tokens, so they are thin."""

from collections.abc import Iterable, Mapping
from typing import Any

from feedline.errors import quoted
from feedline.text.concatenation import concat
from feedline.text.dataset import Dataset, text_dataset
from feedline.text.field import Field


class DatasetIndexedView(Dataset):
    """`dataset[indices]`: these rows, in this order.

    Args:
        dataset: A text dataset.
        indices: The rows. One may come several times.

    >>> from feedline.text import TabularDataset
    >>> DatasetIndexedView(TabularDataset({"text": ["a", "b"]}, [Field("text")]), [1, 1]).as_dict()
    {'text': [['b'], ['b']]}
    """

    def __init__(self, dataset: Dataset, indices: Iterable[int]) -> None:
        vars(self).update(vars(text_dataset("a view", dataset).select(list(indices))))


class DatasetSlicedView(Dataset):
    """`dataset[s]`: a slice of the rows.

    Args:
        dataset: A text dataset.
        s: The slice.

    >>> from feedline.text import TabularDataset
    >>> DatasetSlicedView(TabularDataset({"text": ["a", "b"]}, [Field("text")]), slice(1, None)).as_dict()
    {'text': [['b']]}
    """

    def __init__(self, dataset: Dataset, s: slice) -> None:
        if not isinstance(s, slice):
            raise TypeError(f"s must be a slice, not {quoted(s)}. For a list of rows, use DatasetIndexedView")
        vars(self).update(vars(text_dataset("a view", dataset)[s]))


class DatasetConcatView(Dataset):
    """`concat(datasets, field_overrides)`. It also finalises the eager vocabularies of the overrides.

    Args:
        datasets: As in `concat`.
        field_overrides: As in `concat`.

    >>> from feedline.text import TabularDataset
    >>> ds = TabularDataset({"text": ["a", "b"]}, [Field("text")])
    >>> len(DatasetConcatView([ds, ds]))
    4
    """

    def __init__(
        self, datasets: Iterable[Dataset], field_overrides: Mapping[str, Field] | Iterable[Field] | None = None
    ) -> None:
        overrides = field_overrides if isinstance(field_overrides, Mapping) else list(field_overrides or ())
        vars(self).update(vars(concat(datasets, overrides)))
        for field in overrides.values() if isinstance(overrides, Mapping) else overrides:
            if field.eager:
                field.finalize()


def create_view(dataset: Dataset, i: Any) -> Dataset:
    """A `DatasetSlicedView` for a slice, and otherwise a `DatasetIndexedView`.

    Args:
        dataset: A text dataset.
        i: A slice, or indices.

    >>> from feedline.text import TabularDataset
    >>> len(create_view(TabularDataset({"text": ["a", "b"]}, [Field("text")]), [0]))
    1
    """
    return DatasetSlicedView(dataset, i) if isinstance(i, slice) else DatasetIndexedView(dataset, i)
