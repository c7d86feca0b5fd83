"""Making one source of several."""

from collections.abc import Iterable, Mapping, Sequence, Set
from fractions import Fraction
from itertools import pairwise
from typing import Any, overload

import numpy as np

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.datasets.concat import Concat, Mixed
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.derived import Limited, Repeated
from feedline.data.streams.mixed import ConcatStream, MixedStream, refuse_stages
from feedline.data.streams.sources import DatasetStream, GeneratorStream
from feedline.errors import SourceName, quoted, warn
from feedline.plan.blend import Blend, Stages

Weights = Iterable[float] | Mapping[str, float]
Staged = Iterable[tuple[int, Weights]]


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
    sources: Iterable[Dataset] | Mapping[str, Dataset],
    weights: Weights | Staged,
    *,
    length: int | None = None,
    seed: int = 0,
) -> Dataset: ...
@overload
def mix(
    sources: Iterable[Dataset | Stream] | Mapping[str, Dataset | Stream],
    weights: Weights | Staged,
    *,
    length: int | None = None,
    seed: int = 0,
) -> Stream: ...
def mix(
    sources: Iterable[Any], weights: Iterable[Any], *, length: int | None = None, seed: int = 0
) -> Dataset | Stream:
    """The rows of several sources with the same columns, taking turns in exact proportions.

    Args:
        sources: A list, or `{name: source}`. Datasets give a Dataset; with a Stream among them, the result is a Stream.
            Names change no row. They appear in origins and in `loader.consumed`, and let a run change its mix: see
            `DataLoader.load_state_dict`.
        weights: Each source's share of the rows, such as `[0.7, 0.3]`, `[7, 3]` or `{"web": 7, "code": 3}`. Or stages,
            `[(0, weights), (900_000, weights)]`, each from that row of the mix on, counted across epochs. Every source
            goes on where it stopped. Stages need a `length` or endless Streams.
        length: The rows in an epoch. Each source is then walked in shuffled order, on across epochs, so a small one
            repeats and a large one is seen whole in time. Without it, each gives its rows in its own order, and the
            mix ends when one of them runs out.
        seed: Chooses the shuffled orders, where there is a `length`.

    >>> import feedline as fl
    >>> fl.mix([fl.as_dataset({"x": range(100)}), fl.as_dataset({"x": [-1, -2]})], [2, 1]).column("x")
    array([ 0, -1,  1,  2, -2,  3,  4])
    >>> stages = [(0, {"web": 1, "code": 0}), (3, {"web": 1, "code": 1})]
    >>> list(fl.mix({"web": ["w"], "code": ["c"]}, stages, length=7))
    ['w', 'w', 'w', 'w', 'c', 'w', 'c']
    """
    names = _names(sources)
    parts = _parts(sources.values() if isinstance(sources, Mapping) else sources, "mix", ", [0.7, 0.3]", names)
    labels = names or range(len(parts))
    blend = Stages.of((start, Blend.of(_shares(stage, labels))) for start, stage in _stages(weights))
    length, seed = arguments.whole_or_none("length", length), arguments.whole("seed", seed)
    if seed and length is None:
        warn(f"seed={seed} has no effect, since a mix without a length shuffles nothing. Give length too, or no seed.")
    for label, part, share in zip(labels, parts, blend.shares, strict=True):
        if length is not None:
            refuse_stages(part, "another mix with a length", "Put all the sources into one mix, with the stages.")
        if length and share and isinstance(part, Dataset) and not len(part):
            raise ValueError(f"source {quoted(label)} has no rows, so it cannot give its share. Give it a weight of 0.")
        if length is None and share and isinstance(blend, Stages) and _ends(part):
            raise ValueError(
                f"stages run on across epochs, but the mix ends when source {quoted(label)} does. Give the mix a length"
                + (", or make each Stream endless with repeat()." if isinstance(part, Stream) else ".")
            )
    datasets = [part for part in parts if isinstance(part, Dataset)]
    if len(datasets) < len(parts):
        streams = [DatasetStream(part) if isinstance(part, Dataset) else part for part in parts]
        return MixedStream(streams, blend, length, seed, names)
    return Mixed(Concat.checked(datasets, names), blend, length, seed)


def _names(sources: Any) -> tuple[str, ...] | None:
    if not isinstance(sources, Mapping):
        return None
    for name in sources:
        if not isinstance(name, str):
            raise TypeError(f'the name of a source must be text, such as "web", not {quoted(name)}')
    return tuple(map(str.__str__, sources))  # plain text, also for the members of an enum


def _ends(source: Source) -> bool:
    """Whether it is sure to end. A generator may not."""

    def bounded(node: Source) -> bool:
        return isinstance(node, Dataset | Limited) or (isinstance(node, MixedStream) and node._length is not None)

    beneath = source._walk(lambda node: not bounded(node))
    return not any(
        isinstance(node, GeneratorStream) or (isinstance(node, Repeated) and node._times is None) for node in beneath
    )


def _stages(weights: Any) -> list[tuple[int, Any]]:
    """Plain weights are one stage."""
    if not isinstance(weights, Iterable) or isinstance(weights, Set | Mapping):
        return [(0, weights)]
    items = list(weights)
    if not any(isinstance(item, tuple | list) for item in items):
        return [(0, items)]
    if not all(isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Iterable) for item in items):
        raise TypeError(
            "weights must be a list of numbers, or of stages such as [(0, [9, 1]), (900_000, [5, 5])], not "
            f"{quoted(items, 200)}"
        )
    starts = [arguments.whole("the first row of a stage", start) for start, _ in items]
    if starts[0] or any(earlier >= later for earlier, later in pairwise(starts)):
        raise ValueError(f"the first stage must begin at row 0, and each other after the last, not at {starts}")
    return [(start, stage) for start, (_, stage) in zip(starts, items, strict=True)]


def _shares(weights: Any, labels: Sequence[SourceName]) -> list[Fraction]:
    count = len(labels)
    if isinstance(weights, Mapping):
        if not isinstance(labels[0], str):
            raise TypeError(
                'weights by name need sources with names, as in fl.mix({"web": web, "code": code}, weights). Give '
                "those, or a list of numbers."
            )
        if weights.keys() != set(labels):
            raise ValueError(
                f"there are weights for {quoted(list(weights), 200)}, but the sources are {quoted(list(labels), 200)}. "
                "Give each source a weight, which may be 0."
            )
        weights = [weights[label] for label in labels]
    listed = isinstance(weights, Iterable) and not isinstance(weights, Set | Mapping)
    given = np.asarray(list(weights) if listed else None)
    if given.ndim != 1 or given.dtype.kind not in "iuf":
        raise TypeError(f"weights must be a list of numbers, such as [0.7, 0.3], not {quoted(weights)}")
    if len(given) != count:
        raise ValueError(f"there must be a weight for each source, but there are {len(given)} for {count}")
    if not np.isfinite(given).all() or (given < 0).any() or not given.any():
        raise ValueError(f"weights must be finite, none negative, and not all zero, not {quoted(given.tolist(), 200)}")
    return [Fraction(str(weight)) for weight in given]  # as written, so that a float32 0.7 is seven tenths too


def _parts(sources: Any, name: str, rest: str = "", labels: Sequence[str] | None = None) -> list[Dataset | Stream]:
    if isinstance(sources, Source | str) or not isinstance(sources, Iterable):
        raise TypeError(f"{name} takes a list of sources, as in fl.{name}([train, extra]{rest})")
    parts = [source if isinstance(source, Stream) else as_dataset(source) for source in sources]
    if not parts:
        raise ValueError(f"{name} needs at least one source")
    labelled = zip(labels or range(len(parts)), parts, strict=True)
    known = [(quoted(label), names) for label, part in labelled if (names := part._known_columns())]
    for label, names in known:
        if set(names) != set(known[0][1]):
            raise ValueError(
                f"source {label} has the columns {quoted(names, 200)}, but source {known[0][0]} has "
                f"{quoted(known[0][1], 200)}. Give them the same ones with keep and rename."
            )
    return parts
