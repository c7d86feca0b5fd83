"""What a Dataset and a Stream have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns.block import no_such_column
from feedline.columns.layout import Name
from feedline.columns.padding import Pad
from feedline.data.identity import Identity
from feedline.data.pickling import Picklable
from feedline.data.transforms.expansion import Expansion
from feedline.data.transforms.functions import Map, MapBatches, RandomMap
from feedline.data.transforms.labels import EncodeLabels
from feedline.data.transforms.names import Drop, Keep, Rename, WithIndex
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Classes, Transform
from feedline.data.transforms.values import Cast, FillMissing, Stack
from feedline.errors import DataError, quoted, warn

PICKLED_LEVELS = 16  # of a chain, that one recursion of `pickle` goes through
DEEP = 150  # levels of recursion, each of which takes a few of Python's 1,000 frames

_OF_ANY_SOURCE = {
    "shuffle shuffled": "The loader shuffles: fl.DataLoader(source, batch_size, shuffle=True).",
    "batch batched": "The loader makes the batches: fl.DataLoader(source, batch_size).",
    "padded_batch": "The loader pads: fl.DataLoader(source, batch_size, pad=0).",
    "shard": 'The loader shards: fl.DataLoader(source, batch_size, shard="auto").',
    "prefetch": "The loader prefetches unasked.",
    "set_format with_format": 'The loader converts: fl.DataLoader(source, batch_size, output="torch").',
    "remove_columns select_columns": "Name the columns to keep, keep(*names), or to leave out, drop(*names).",
    "rename_column rename_columns": "Use rename({old: new}).",
    "column_names": "Use columns.",
}
_OF_A_DATASET = {
    "limit head skip": "Take a slice, such as ds[:100].",
    "repeat": "Each pass over a loader is the next epoch, and DataLoader(steps=...) runs on across epochs.",
    "train_test_split": "Use split([0.9, 0.1]).",
}
_OF_A_STREAM = {
    "take head": "For the first rows, use limit(n).",
    "origin": "Its rows have no indices. Ask the loader: loader.origins(step).",
    "skipped": 'A loader skips bad records, and lists them: fl.DataLoader(..., on_error="skip").skipped.',
    "cache column select split train_test_split": "That needs rows by index, which fl.read gives.",
}


def absent(source: Any, name: str, kind: str) -> AttributeError:
    """`kind` is "Dataset" or "Stream", since the source's own class is one that the user has never heard of."""
    known = _OF_ANY_SOURCE | (_OF_A_DATASET if kind == "Dataset" else _OF_A_STREAM)
    advice = [text for names, text in known.items() if name in names.split()]
    return AttributeError(" ".join([f"a {kind} has no attribute {name!r}.", *advice]), name=name, obj=source)


@dataclass(frozen=True)
class Traits:
    """What is known of a source without reading it."""

    functions: bool = False  # reading it calls a user's function
    objects: bool = False  # reading it calls a user's own dataset object
    random: int = 0  # how many random transforms it has
    classes: Classes = field(default_factory=dict)
    pads: Mapping[Name, Pad] = field(default_factory=dict)  # how a loader pads these columns unless it is told
    bulky: bool = False  # a row may take megabytes, as a decoded photo does
    sees_blocks: bool = False  # a user's function gets whole blocks, whose size must not depend on the workers
    staged: bool = False  # its values are made anew for each fetch, and then copied into the batches
    parts: int = 1  # how many joined sources a fetch may have to ask, each at a cost of its own
    deferred: bool = False  # a dataset beneath it computes its rows at first use: see `Dataset._pending`
    packed_length: int | None = None  # of the `pack` that made its rows
    features: Mapping[Name, Any] | None = None  # Hugging Face's types, which the files gave these columns

    @property
    def user_code(self) -> bool:
        return self.functions or self.objects

    def then(self, transform: Transform) -> "Traits":
        effects = transform._effects
        features = {
            name: own for name, own in effects.carried(self.features or {}).items() if name not in effects.classes
        }
        return Traits(
            self.functions or effects.user_code,
            self.objects,
            self.random + effects.random,
            {**effects.carried(self.classes), **effects.classes},
            {} if effects.writes is None else effects.carried(self.pads),  # it may have put anything there
            self.bulky or effects.bulky,
            self.sees_blocks or effects.sees_blocks,
            parts=self.parts,
            deferred=self.deferred,
            packed_length=self.packed_length,
            features=features or None,
        )

    def repacked(self, length: int) -> "Traits":
        """For rows that were joined or cut: a column's pad value still holds, but not a length that it was given."""
        return replace(self, pads={name: Pad(pad.value) for name, pad in self.pads.items()}, packed_length=length)

    @classmethod
    def joined(cls, parts: Sequence["Traits"]) -> "Traits":
        classes, features = _joined_labels(parts)
        functions, objects = any(part.functions for part in parts), any(part.objects for part in parts)
        pads = {name: pad for name, pad in parts[0].pads.items() if all(part.pads.get(name) == pad for part in parts)}
        bulky, sees_blocks = any(part.bulky for part in parts), any(part.sees_blocks for part in parts)
        random, count = max(part.random for part in parts), sum(part.parts for part in parts)
        deferred = any(part.deferred for part in parts)
        lengths = [part.packed_length or 0 for part in parts]
        traits = cls(functions, objects, random, classes, pads, bulky, sees_blocks, parts=count, deferred=deferred)
        return replace(traits, packed_length=max(lengths) if all(lengths) else None, features=features or None)


def _joined_labels(parts: Sequence[Traits]) -> tuple[Classes, dict[Name, Any]]:
    """Their classes and features. Names that only a file gave the labels do not stop a join, but are given up."""
    features = {name: own for part in reversed(parts) for name, own in (part.features or {}).items()}
    classes: dict[Name, list[Any]] = {}
    differing: dict[Name, str] = {}
    for part in parts:
        for name, labels in part.classes.items():
            if classes.setdefault(name, labels) != labels:
                found = f"{quoted(classes[name], 200)} and {quoted(labels, 200)}"
                differing[name] = f"the sources number the labels of {quoted(name)} differently: {found}."
    for name, problem in differing.items():
        if name not in features:
            raise ValueError(f"{problem} Call encode_labels after joining, or give each the same classes.")
        warn(f"{problem} They are joined as plain numbers. If one number means two things, renumber them in a map.")
        del classes[name], features[name]
    return classes, features


class Source(Picklable, ABC):
    """Rows, and lazy transforms of them. Each method returns a new source, and leaves this one as it is."""

    _kind_name: ClassVar[str]
    _traits: Traits = Traits()
    _depth = 0  # how many sources lie beneath it, on the longest way down
    _nesting = 0  # how deep reading it recurses: like `_depth`, but a chain that is read in a loop counts as one

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __getattr__(self, name):
            if hasattr(type(self), name):  # a property has raised an AttributeError, which Python has discarded
                return object.__getattribute__(self, name)
            raise absent(self, name, self._kind_name)

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        if not self._depth or self._depth % PICKLED_LEVELS:
            return version, attributes
        # Pickle recurses until it meets an object that it has written, so some go first, the deepest before the others.
        beneath = (node for node in self._walk() if node is not self and not node._depth % PICKLED_LEVELS)
        return version, {"_beneath": sorted(beneath, key=lambda node: node._depth), **attributes}

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        super().__setstate__(state)
        vars(self).pop("_beneath", None)

    @property
    def _inputs(self) -> Sequence["Source"]:
        """The sources that it reads."""
        return ()

    def _walk(self, into: Callable[[Any], bool] = lambda source: True) -> Iterator[Any]:
        """This source, and the inputs of each one that `into` accepts. Each comes once."""
        waiting: list[Source] = [self]
        seen = set()
        while waiting:
            source = waiting.pop()
            if id(source) not in seen:
                seen.add(id(source))
                yield source
                waiting += reversed(source._inputs) if into(source) else ()

    def _measure_depth(self, looped: type | tuple[type, ...] = ()) -> None:
        """For a constructor to call. An input of the class `looped` is gone through in a loop, with no recursion."""
        self._depth = 1 + max(source._depth for source in self._inputs)
        self._nesting = max(source._nesting + (not isinstance(source, looped)) for source in self._inputs)
        if self._nesting == DEEP > max(source._nesting for source in self._inputs):
            warn(
                f"this source is nested {DEEP} deep, and not much more will exceed Python's limit on recursion. Join "
                "all sources in one call of concat or mix, and put the maps together and the filters together."
            )

    @abstractmethod
    def _identity(self) -> Identity: ...

    @abstractmethod
    def _then(self, transform: Transform) -> Self: ...

    @abstractmethod
    def _packed(self, how: Packing) -> Self: ...

    @abstractmethod
    def _distinct(self, name: Name) -> list[Any]:
        """The sorted labels of a column."""

    def _setting(self) -> str:
        """For a refused state's message: how its last step chooses or packs rows, if it does."""
        return ""

    def _amount(self) -> str:
        """For the same message: how many rows or files it has, if that is known."""
        return ""

    def _holds_lists(self, name: Name) -> bool:
        """Whether the column's first value is a list, where finding that opens no stream and runs no user's code."""
        return False

    def _known_columns(self) -> list[Name] | None:
        """The names, where finding them opens no stream and runs no user's code."""
        return None

    def _require(self, names: Iterable[Name]) -> None:
        known = self._known_columns()
        if known is not None:
            present = set(known)
            for name in names:
                if name not in present:
                    raise ValueError(no_such_column(name, known))

    @property
    @abstractmethod
    def columns(self) -> list[Name]: ...

    @property
    def classes(self) -> dict[Name, list[Any]]:
        """For each column of encoded labels, the label that each number stands for.

        >>> import feedline as fl
        >>> fl.as_dataset({"pet": ["dog", "cat"]}).encode_labels("pet").classes
        {'pet': ['cat', 'dog']}
        """
        return {name: list(labels) for name, labels in self._traits.classes.items()}

    def map(self, fn: Callable[[Any], Any] | Transform) -> Self:
        """Replace each row by `fn(row)`, or apply a `feedline.image.Pipeline`.

        Args:
            fn: Gets sequences of numbers as arrays, and nested JSON as `json.loads` gives it. Its result is the whole
                new row, so to keep the other columns return `{**row, "new": value}`.

        >>> import feedline as fl
        >>> fl.as_dataset({"text": ["a b c"]}).map(lambda row: {"words": len(row["text"].split())})[0]
        {'words': 3}
        """
        if isinstance(fn, Expansion):
            name = type(fn).__name__
            raise TypeError(f"{name} may make several rows of one, which map never does. Use flat_map({name}(...))")
        return self._then(fn if isinstance(fn, Transform) else Map(arguments.function("fn", fn)))

    def random_map(self, fn: Callable[[Any, np.random.Generator], Any]) -> Self:
        """Replace each row by `fn(row, rng)`, where `rng` depends only on the seed, epoch, transform and row.

        Args:
            fn: As for `map`, and also gets a NumPy `Generator`.

        >>> import feedline as fl
        >>> noisy = fl.as_dataset({"x": [1.0]}).random_map(lambda row, rng: {"x": row["x"] + rng.normal()})
        >>> noisy[0] == noisy[0]
        True
        """
        return self._then(RandomMap(arguments.function("fn", fn)))

    def map_batches(self, fn: Callable[[Any], Any]) -> Self:
        """Replace batches by `fn(batch)`, which must have as many rows.

        Args:
            fn: Gets at most one of the loader's batches, unpadded, or blocks of 1,024 rows under `cache` and `filter`
                (32 after an image `Pipeline`). It returns all the new columns, as a dict or a table.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [1, 2]}).map_batches(lambda batch: {"x": batch["x"] * 10}).column("x")
        array([10, 20])
        """
        return self._then(MapBatches(arguments.function("fn", fn)))

    def keep(self, *names: Name) -> Self:
        """Keep only these columns, in this order. A Stream of Parquet or Arrow files then fetches no others.

        Args:
            names: The columns.

        >>> import feedline as fl
        >>> fl.as_dataset({"a": [1], "b": [2], "c": [3]}).keep("c", "a")[0]
        {'c': 3, 'a': 1}
        """
        if len(names) == 1 and isinstance(names[0], list | tuple):
            raise TypeError("keep takes the names one by one. For a list of them, use keep(*names)")
        return self._then(Keep(arguments.column_names("keep", names)))

    def drop(self, *names: Name) -> Self:
        """Leave these columns out. A Stream of Parquet or Arrow files then does not fetch them.

        Args:
            names: The columns.

        >>> import feedline as fl
        >>> fl.as_dataset({"a": [1], "b": [2], "c": [3]}).drop("b")[0]
        {'a': 1, 'c': 3}
        """
        if len(names) == 1 and isinstance(names[0], list | tuple):
            raise TypeError("drop takes the names one by one. For a list of them, use drop(*names)")
        drop = Drop(arguments.column_names("drop", names))
        if (known := self._known_columns()) is None:
            return self._then(drop)
        try:
            return self._then(Keep(drop.others(known)))  # which also skips the work for the dropped ones
        except DataError as error:
            raise ValueError(str(error)) from None

    def rename(self, names: Mapping[Any, Name]) -> Self:
        """Rename columns.

        Args:
            names: `{old: new}`.

        >>> import feedline as fl
        >>> fl.as_dataset({"y": [1]}).rename({"y": "labels"}).columns
        ['labels']
        """
        checked = arguments.by_column("rename", names)
        return self._then(Rename({old: arguments.column_name("a new name", new) for old, new in checked.items()}))

    def cast(self, dtypes: Mapping[Any, DTypeLike]) -> Self:
        """Change the types of columns.

        A cast to a float type rounds, and makes missing values NaN. A value that does not fit is an error.

        Args:
            dtypes: `{name: dtype}`, with NumPy number types or `str`.

        >>> import feedline as fl
        >>> fl.as_dataset({"age": [31, None]}).cast({"age": "float32"}).column("age")
        array([31., nan], dtype=float32)
        """
        checked: dict[Name, np.dtype[Any] | type[str]] = {}
        for name, dtype in arguments.by_column("cast", dtypes).items():
            text = dtype is str or (isinstance(dtype, str) and dtype == "str")
            checked[name] = str if text else arguments.number_dtype(f"the type for {quoted(name)}", dtype)
        return self._then(Cast(checked))

    def fill_missing(self, values: Mapping[Any, Any]) -> Self:
        """Replace `None` and NaN.

        Args:
            values: `{name: value}`. In a column of sequences, a number fills the gaps inside them, and a list takes
                the place of missing ones.

        >>> import feedline as fl
        >>> fl.as_dataset({"age": [31, None]}).fill_missing({"age": -1}).column("age")
        array([31, -1])
        """
        checked = arguments.by_column("fill_missing", values)
        for name, value in checked.items():
            if value is None:
                raise ValueError(f"the fill value for {quoted(name)} is None, which is what missing values are")
            if isinstance(value, np.ndarray | tuple):
                checked[name] = np.asarray(value).tolist()
        return self._then(FillMissing(checked))

    def with_index(self, name: str) -> Self:
        """Add a column with each row's index, which does not depend on shuffling or sharding.

        Args:
            name: The new column.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [7, 8]}).with_index("row")[1]
        {'x': 8, 'row': 1}
        """
        return self._then(WithIndex(arguments.column_name("name", name)))

    def stack(self, name: str, columns: Iterable[Name], dtype: DTypeLike = "float32") -> Self:
        """Replace some columns by one matrix.

        Args:
            name: The new column.
            columns: Columns of numbers, or of vectors of one length, in the matrix's order.
            dtype: The matrix's type. In a float type, missing values are NaN.

        >>> import feedline as fl
        >>> fl.as_dataset({"a": [1], "b": [2.5]}).stack("x", ["a", "b"])[0]
        {'x': array([1. , 2.5], dtype=float32)}
        """
        parts = arguments.column_names("columns", columns)
        return self._then(Stack(arguments.column_name("name", name), parts, arguments.number_dtype("dtype", dtype)))

    def pack(
        self,
        columns: Name | Iterable[Name],
        length: int,
        *,
        split: bool,
        overlap: int = 0,
        too_long: Literal["raise", "truncate", "skip", "split"] = "raise",
    ) -> Self:
        """Join rows, which are documents, into sequences of at most `length` tokens.

        It adds `position_ids`, from 0 in each document or piece of one, and `segment_ids`, from 1 in each sequence.
        On a Dataset it measures every row now, and copies none.

        Args:
            columns: The columns, each with a value for each token. A column that is not listed is an error.
            length: The most tokens in a sequence.
            split: If False, documents stay whole, each in the sequence that it fits best. If True, they are
                joined in order and cut, so that all but the last sequence are full.
            overlap: With `split`, how many tokens a sequence shares with the next: 1 for shifted targets.
            too_long: Without `split`, what happens to a document of more than `length` tokens: "raise"; "truncate" to
                keep its first ones; "skip" to leave it out; or "split" to cut it into pieces, each packed as a
                document. A warning counts such documents, and those whose column `labels` is left with nothing but
                -100. A Stream gives it where it first meets them.

        >>> import feedline as fl
        >>> documents = fl.as_dataset({"ids": [[1, 2, 3], [4, 5, 6, 7], [8]]})
        >>> documents.pack("ids", 4, split=False)[0]
        {'ids': array([1, 2, 3, 8]), 'position_ids': array([0, 1, 2, 0]), 'segment_ids': array([1, 1, 1, 2])}
        >>> documents.pack("ids", 4, split=True, overlap=1).column("ids").tolist()
        [[1, 2, 3, 4], [4, 5, 6, 7], [7, 8]]
        """
        return self._packed(Packing.checked(columns, length, split, overlap, too_long))

    def encode_labels(self, name: Name, classes: Iterable[Any] | None = None) -> Self:
        """Turn labels, or lists of them, into the numbers 0..k-1. An unknown label is an error.

        Args:
            name: The column.
            classes: The labels, in the order of their numbers. By default they are all that the column holds, sorted;
                a Stream needs them.

        >>> import feedline as fl
        >>> pets = fl.as_dataset({"pet": ["dog", "cat", "dog"]}).encode_labels("pet")
        >>> pets.column("pet"), pets.classes["pet"]
        (array([1, 0, 1]), ['cat', 'dog'])
        """
        self._require([arguments.column_name("name", name)])
        if classes is None:
            classes = self._distinct(name)
        if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
            raise TypeError(f"classes must be a list of labels, in the order of their numbers, not {quoted(classes)}")
        labels = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
        if len(set(labels)) < len(labels):
            raise ValueError(f"classes lists a label twice: {quoted(list(labels), 200)}")
        return self._then(EncodeLabels(name, labels, self._holds_lists(name)))
