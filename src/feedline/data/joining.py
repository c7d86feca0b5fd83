"""Making one source of several."""

from collections.abc import Iterable, Mapping, Set
from fractions import Fraction
from typing import Any, overload

import numpy as np

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.datasets.concat import Concat, Mixed
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.mixed import ConcatStream, MixedStream
from feedline.data.streams.sources import DatasetStream
from feedline.errors import quoted, warn
from feedline.plan.blend import Blend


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
    parts = _parts(sources, "concat")
    datasets = [part for part in parts if isinstance(part, Dataset)]
    if len(datasets) < len(parts):
        return ConcatStream([DatasetStream(part) if isinstance(part, Dataset) else part for part in parts])
    return Concat.checked(datasets)


@overload
def mix(  # type: ignore[overload-overlap]
    sources: Iterable[Dataset], weights: Iterable[float], *, length: int | None = None, seed: int = 0
) -> Dataset: ...
@overload
def mix(
    sources: Iterable[Dataset | Stream], weights: Iterable[float], *, length: int | None = None, seed: int = 0
) -> Stream: ...
def mix(
    sources: Iterable[Any], weights: Iterable[float], *, length: int | None = None, seed: int = 0
) -> Dataset | Stream:
    """The rows of several sources with the same columns, taking turns in exact proportions.

    Args:
        sources: Datasets, which give a Dataset; with a Stream among them, the result is a Stream.
        weights: Each source's share of the rows, such as `[0.7, 0.3]` or `[7, 3]`.
        length: The rows in an epoch. Each source is then walked in shuffled order, on across epochs, so a small one
            repeats and a large one is seen whole in time. Without it, each gives its rows in its own order, and the
            mix ends when one of them runs out.
        seed: Chooses the shuffled orders, where there is a `length`.

    >>> import feedline as fl
    >>> fl.mix([fl.as_dataset({"x": range(100)}), fl.as_dataset({"x": [-1, -2]})], [2, 1]).column("x")
    array([ 0, -1,  1,  2, -2,  3,  4])
    """
    parts = _parts(sources, "mix", ", [0.7, 0.3]")
    shares = _shares(weights, len(parts))
    length, seed = arguments.whole_or_none("length", length), arguments.whole("seed", seed)
    if seed and length is None:
        warn(f"seed={seed} has no effect, since a mix without a length shuffles nothing. Give length too, or no seed.")
    for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
        if length and share and isinstance(part, Dataset) and not len(part):
            raise ValueError(f"source {number} has no rows, so it cannot give its share. Give it a weight of 0.")
    datasets = [part for part in parts if isinstance(part, Dataset)]
    if len(datasets) < len(parts):
        streams = [DatasetStream(part) if isinstance(part, Dataset) else part for part in parts]
        return MixedStream(streams, Blend.of(shares), length, seed)
    return Mixed(Concat.checked(datasets), Blend.of(shares), length, seed)


def _shares(weights: Any, count: int) -> list[Fraction]:
    listed = isinstance(weights, Iterable) and not isinstance(weights, Set | Mapping)
    given = np.asarray(list(weights) if listed else None)
    if given.ndim != 1 or given.dtype.kind not in "iuf":
        raise TypeError(f"weights must be a list of numbers, such as [0.7, 0.3], not {quoted(weights)}")
    if len(given) != count:
        raise ValueError(f"there must be a weight for each source, but there are {len(given)} for {count}")
    if not np.isfinite(given).all() or (given < 0).any() or not given.any():
        raise ValueError(f"weights must be finite, none negative, and not all zero, not {quoted(given.tolist(), 200)}")
    return [Fraction(str(weight)) for weight in given]  # as written, so that a float32 0.7 is seven tenths too


def _parts(sources: Any, name: str, rest: str = "") -> list[Dataset | Stream]:
    if isinstance(sources, Source | str) or not isinstance(sources, Iterable):
        raise TypeError(f"{name} takes a list of sources, as in fl.{name}([train, extra]{rest})")
    parts = [source if isinstance(source, Stream) else as_dataset(source) for source in sources]
    if not parts:
        raise ValueError(f"{name} needs at least one source")
    known = [(number, names) for number, part in enumerate(parts) if (names := part._known_columns())]
    for number, names in known:
        if set(names) != set(known[0][1]):
            raise ValueError(
                f"source {number} has the columns {quoted(names, 200)}, but source {known[0][0]} has "
                f"{quoted(known[0][1], 200)}. Give them the same ones with keep and rename."
            )
    return parts
