"""Where the state of Hugging Face's IterableDataset cannot be taken at its word, also inside a user's own dataset."""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils import data

from feedline.columns.column import is_instance
from feedline.data.datasets.adapters import has_own_state

_MODULE = "datasets.iterable_dataset"
_MOST = 1000  # of a list's items, since it may hold millions of rows


def has_shuffle_buffer(*holders: Any) -> bool:
    """Its state counts the rows in that buffer as given, so to resume from it would lose them."""
    return any(is_instance(part, _MODULE, "BufferShuffledExamplesIterable") for part in _parts(holders, set()))


def forget(dataset: Any) -> bool:
    """It would begin every later pass at the state that it was given last. False if the dataset is of another kind."""
    theirs = is_instance(dataset, _MODULE, "IterableDataset")
    keeps = theirs and type(dataset).load_state_dict.__module__ == _MODULE
    if keeps:
        dataset.load_state_dict({})
    return keeps


def forget_inside(holder: Any) -> None:
    for part in _parts(holder, set()):
        forget(part)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """The datasets, the objects with a state and Hugging Face's steps that are reached through attributes."""
    if _MODULE not in sys.modules or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, list | tuple | dict):
        for item in islice(value.values() if isinstance(value, dict) else value, _MOST):
            if not isinstance(item, list | tuple | dict):
                yield from _parts(item, seen)
    elif isinstance(value, data.IterableDataset) or type(value).__module__ == _MODULE or has_own_state(value):
        yield value
        for item in getattr(value, "__dict__", {}).values():
            yield from _parts(item, seen)
