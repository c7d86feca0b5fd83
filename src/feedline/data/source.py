"""What a Dataset and a Stream have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns.block import no_such_column
from feedline.columns.layout import Name
from feedline.data.hints import absent
from feedline.data.identity import Identity
from feedline.data.pickling import Picklable
from feedline.data.traits import Traits
from feedline.data.transforms.expansion import Expansion
from feedline.data.transforms.functions import Map, MapBatches, RandomMap
from feedline.data.transforms.labels import ClassRule, EncodeColumns, EncodeLabels, HashLabels
from feedline.data.transforms.moments import Standardize
from feedline.data.transforms.names import Drop, Keep, Rename, WithIndex
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Transform
from feedline.data.transforms.values import Cast, FillMissing, Stack
from feedline.errors import DataError, quoted, warn

PICKLED_LEVELS = 16  # of a chain, that one recursion of `pickle` goes through
DEEP = 150  # levels of recursion, each of which takes a few of Python's 1,000 frames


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
    def _fitted_classes(self, names: Sequence[Name], rule: ClassRule) -> dict[Name, tuple[Any, ...]]: ...

    @abstractmethod
    def _fitted_moments(self, names: Sequence[Name]) -> dict[Name, tuple[Any, Any]]: ...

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

    @property
    def moments(self) -> dict[Name, tuple[Any, Any]]:
        """For each standardized column, the mean and the deviation (over n, not n - 1) that it was scaled by.

        >>> import feedline as fl
        >>> fl.as_dataset({"age": [20, 40]}).standardize("age").moments
        {'age': (30.0, 10.0)}
        """
        return deepcopy(dict(self._traits.moments or {}))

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
        if not callable(fn) and not isinstance(fn, Transform) and type(fn).__module__.startswith("feedline.image."):
            raise TypeError(f'an image step runs in a Pipeline: map(Pipeline("image", {type(fn).__name__}(...)))')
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

    def map_batches(
        self,
        fn: Callable[[Any], Any],
        *,
        columns: Name | Iterable[Name] | None = None,
        format: Literal["numpy", "arrow"] = "numpy",
    ) -> Self:
        """Replace batches by `fn(batch)`, which must have as many rows.

        Args:
            fn: Gets at most one of the loader's batches, unpadded, or blocks of 1,024 rows under `cache` and `filter`
                (32 after an image `Pipeline`). It returns all the new columns, as a dict or a table.
            columns: If given, `fn` gets only these, and the columns that it returns are added to the rows, or replace
                those of their names. The others are not converted, so they may have gaps.
            format: "numpy" gives `fn` a dict of columns, and "arrow" a `pyarrow.Table`, in which a value may be null.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [1, 2]}).map_batches(lambda batch: {"x": batch["x"] * 10}).column("x")
        array([10, 20])
        >>> rows = fl.as_dataset({"x": [1, 2], "text": ["a", "b"]})
        >>> rows.map_batches(lambda batch: {"y": -batch["x"]}, columns=["x"])[1]
        {'x': 2, 'text': 'b', 'y': -2}
        """
        names = None if columns is None else arguments.column_names("columns", columns)
        in_arrow = arguments.one_of("format", format, "numpy", "arrow") == "arrow"
        return self._then(MapBatches(arguments.function("fn", fn), names, in_arrow))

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

    def encode_labels(
        self,
        name: Name | Iterable[Name],
        classes: Iterable[Any] | Mapping[Any, list[Any]] | None = None,
        *,
        min_freq: int = 1,
        max_size: int | None = None,
        unknown: str | int | None = None,
    ) -> Self:
        """Turn labels, or lists of them, into the numbers 0..k-1.

        Args:
            name: The column, or a list of columns, whose classes are found in one pass.
            classes: The labels, in the order of their numbers; or another source's `.classes`, which has them for each
                column. By default they are all that the column holds, sorted. A Stream needs them.
            min_freq: A label that occurs less often gets no class of its own.
            max_size: The most classes, counting `unknown`. The commonest stay, and of equals the first in sorted order.
            unknown: The name of a class 0 for rare, unseen and missing labels, such as "<unk>". Without it they are
                errors. Give it also with `classes`. A label of another type than the classes is still an error, but a
                date, a time or a decimal is the same label as its text.

        >>> import feedline as fl
        >>> pets = fl.as_dataset({"pet": ["dog", "cat", "dog"]})
        >>> pets.encode_labels("pet").column("pet")
        array([1, 0, 1])
        >>> train = pets.encode_labels("pet", min_freq=2, unknown="<unk>")
        >>> train.classes
        {'pet': ['<unk>', 'dog']}
        >>> fl.as_dataset({"pet": ["eel", "dog"]}).encode_labels("pet", train.classes, unknown="<unk>").column("pet")
        array([0, 1])
        """
        self._require(names := arguments.column_names("name", name))
        rule = ClassRule.checked(min_freq, max_size, unknown, classes is not None)
        labels = self._fitted_classes(names, rule) if classes is None else rule.given(names, classes)
        steps = self._traits.neighbours.steps
        parts = tuple(
            EncodeLabels(name, labels[name], self._holds_lists(name), unknown is not None, steps(name))
            for name in names
        )
        return self._then(parts[0] if len(parts) == 1 else EncodeColumns(parts))

    def hash_labels(self, names: Name | Iterable[Name], buckets: int) -> Self:
        """Turn labels, or lists of them, into numbers below `buckets`, with nothing to fit.

        A missing label gets 0, and any other `1 + hash % (buckets - 1)`. The hash is the unsigned MurmurHash3_x86_32,
        with the seed 0, of `str(label)` in UTF-8, so 7 and "7" agree. A whole float counts as an integer, and bytes
        are hashed as they are.

        Args:
            names: One column or several.
            buckets: From 2 to 2**32.

        >>> import feedline as fl
        >>> fl.as_dataset({"site": ["hello", None]}).hash_labels("site", 1000).column("site")
        array([119,   0])
        """
        self._require(checked := arguments.column_names("names", names))
        count = arguments.whole("buckets", buckets, least=2)
        steps = {name: self._traits.neighbours.steps(name) for name in checked}
        return self._then(HashLabels(checked, count, tuple(filter(self._holds_lists, checked)), steps))

    def standardize(self, names: Name | Iterable[Name], moments: Mapping[Any, Any] | None = None) -> Self:
        """Scale columns to mean 0 and deviation 1, as float32.

        Missing values are left out of the moments, and are NaN. An infinite one is an error. With a deviation of 0
        only the mean is taken off, so a constant column becomes 0. Vectors of one length have moments for each place
        on their last axis, and ragged sequences of numbers have one pair for all their values.

        Args:
            names: One column or several, whose moments are found in one pass.
            moments: `{name: (mean, std)}`, such as another source's `.moments`. A Stream needs them.

        >>> import feedline as fl
        >>> train = fl.as_dataset({"age": [20, None, 40]}).standardize("age")
        >>> train.column("age")
        array([-1., nan,  1.], dtype=float32)
        >>> fl.as_dataset({"age": [55]}).standardize("age", train.moments).column("age")
        array([2.5], dtype=float32)
        """
        self._require(checked := arguments.column_names("names", names))
        return self._then(Standardize.checked(checked, self._fitted_moments(checked) if moments is None else moments))
