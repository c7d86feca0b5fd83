"""Making one source of several."""

from collections.abc import Iterable
from typing import Any, overload

from feedline.data.adapters import as_dataset
from feedline.data.concat import Concat
from feedline.data.dataset import Dataset
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.chained import Chained
from feedline.data.streams.walked import Walked
from feedline.errors import quoted


@overload
def concat(sources: Iterable[Dataset]) -> Dataset: ...  # type: ignore[overload-overlap]
@overload
def concat(sources: Iterable[Dataset | Stream]) -> Stream: ...
def concat(sources: Iterable[Any]) -> Dataset | Stream:
    """The rows of several sources with the same columns, one after another.

    Args:
        sources: Datasets, which give a Dataset; with a Stream among them, the result is a Stream.

    >>> import feedline as fl
    >>> fl.concat([fl.as_dataset({"x": [1, 2]}), fl.as_dataset({"x": [3]})]).column("x")
    array([1, 2, 3])
    """
    if isinstance(sources, Source | str) or not isinstance(sources, Iterable):
        raise TypeError("concat takes a list of sources, as in fl.concat([train, extra])")
    parts = [source if isinstance(source, Stream) else as_dataset(source) for source in sources]
    if not parts:
        raise ValueError("concat needs at least one source")
    known = [(number, names) for number, part in enumerate(parts) if (names := part._known_columns())]
    for number, names in known:
        if set(names) != set(known[0][1]):
            raise ValueError(
                f"source {number} has the columns {quoted(names, 200)}, but source {known[0][0]} has "
                f"{quoted(known[0][1], 200)}. Give them the same ones with keep and rename."
            )
    datasets = [part for part in parts if isinstance(part, Dataset)]
    if len(datasets) < len(parts):
        return Chained([Walked(part) if isinstance(part, Dataset) else part for part in parts])
    return Concat.checked(datasets)
