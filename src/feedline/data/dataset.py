"""Rows by index."""

import operator
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from feedline import arguments
from feedline.columns.block import Block, Columns, naming
from feedline.columns.column import describe, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, scanning
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.transforms.labels import distinct_labels
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, Place, quoted


class Dataset(Source):
    """Rows by index: lazy, immutable, reusable and picklable. Make one with `fl.read` or `fl.as_dataset`.

    `ds[7]` is a row, and `ds[a:b]` a lazy view. Outside a loader, random transforms see seed 0 and epoch 0.

    >>> import feedline as fl
    >>> ds = fl.as_dataset({"ids": [[1, 2], [3], [4, 5, 6]], "label": [0, 1, 0]})
    >>> ds
    Dataset(3 rows; ids: int64[*], label: int64)
    >>> ds[1], len(ds[1:])
    ({'ids': array([3]), 'label': 1}, 2)
    """

    _kind_name = "Dataset"
    _types: object = None  # chunks of a stream that share this object have columns of the same forms

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__getitem__" in vars(cls) and cls._fetch is Dataset._fetch:
            raise TypeError(
                f"fl.Dataset is no base class for {cls.__name__}. A class with __len__ and __getitem__ needs none: "
                "give its objects to fl.DataLoader or fl.as_dataset."
            )

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _fetch(self, request: Request) -> Block:
        """The rows, in arrays that nothing else will write to. Asked for none, a built-in source gives its columns."""

    def _locate(self, index: int) -> Place:
        return Place(None, "row", index)

    def _numbers_of(self, indices: Array) -> Array:
        """What messages call these rows: their indices, but in a chunk of a stream their counts from its start."""
        return indices

    def _only(self, names: Collection[Name]) -> "Dataset":
        """A dataset with the same values in these columns, which may skip the work for the others."""
        return self

    def _lengths(self, indices: Array) -> Array | None:
        """The rows' lengths, where those are known unread, and are the same in every column.

        A dataset that knows them gives only the `row_slices` that a request asks for: a row may be a whole file.
        """
        return None

    def _signature(self) -> str:
        """Changes whenever the rows visibly may have. It names a saved cache, for which a sample is not enough."""
        return str(self._identity())

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._view(range(len(self))[index])
        if isinstance(index, str):
            raise TypeError(f"a Dataset is indexed by row. For a column, use ds.column({quoted(index)})")
        if np.ndim(index):
            raise TypeError("for several rows use ds.take(indices), a batch, or ds.select(indices), a Dataset")
        return scanning.rows(self, Request(self._checked([operator.index(index)])))[0]

    def __iter__(self) -> Iterator[Any]:
        return scanning.each_row(self)

    def take(self, indices: ArrayLike) -> Any:
        """The rows at `indices`, as a batch.

        Args:
            indices: Integers, of which negative ones count from the end, or a boolean for each row.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [10, 11, 12]}).take([2, 0])
        {'x': array([12, 10])}
        """
        if isinstance(indices, int | np.integer):
            raise TypeError(f"take needs a list of indices. For the first {indices} rows, use ds[:{indices}]")
        request = Request(self._checked(indices))
        if not len(request.indices):
            return self._sample().take(request.indices).to_batch()
        with blaming.pointing(self, request.indices):
            return self._fetch(request).to_columns().to_batch()

    def column(self, name: Name) -> Any:
        """One whole column: an array, a `Ragged` or a list.

        Args:
            name: The column.

        >>> import feedline as fl
        >>> fl.as_dataset([{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]).column("y")
        ['a', 'b']
        """
        self._require([arguments.column_name("name", name)])
        whole = scanning.whole(self._only([name]), f"reading {name}", only=[name])
        with blaming.pointing(self, range(len(self))):
            return Columns({name: whole[name]}, len(whole)).to_batch()[name] if whole.data else []

    def select(self, indices: ArrayLike) -> "Dataset":
        """A lazy view of some rows.

        Args:
            indices: Integers, in any order and with any repeats, or a boolean for each row.

        >>> import feedline as fl
        >>> list(fl.as_dataset({"x": [10, 11, 12]}).select([2, 2]))
        [{'x': 12}, {'x': 12}]
        """
        return self._view(self._checked(indices))

    def filter(self, fn: Callable[[Any], object], *, num_workers: int | None = None) -> "Dataset":
        """The rows for which `fn(row)` is true. It reads every row now.

        Args:
            fn: Gets each row, as in `map`.
            num_workers: How many processes test the rows. By default this one does.

        >>> import feedline as fl
        >>> len(fl.as_dataset({"x": [1, 2, 3]}).filter(lambda row: row["x"] > 1))
        2
        """
        arguments.function("fn", fn)
        scanning.refuse_random(self, "filter")
        workers = arguments.whole_or_none("num_workers", num_workers)
        return self._view(scanning.accepted(self, fn, workers), "filter")

    def split(
        self, ratios: Sequence[float], *, seed: int = 0, stratify: Name | None = None, shuffle: bool = True
    ) -> tuple["Dataset", ...]:
        """Deal the rows into disjoint parts, the same ones on every run.

        Args:
            ratios: The parts' relative sizes, such as `[0.9, 0.1]` or `[5, 3, 2]`.
            seed: Chooses the parts.
            stratify: A column of labels, each of which is shared out by the ratios.
            shuffle: If False, the first rows go to the first part, and so on.

        >>> import feedline as fl
        >>> [len(part) for part in fl.as_dataset(range(10)).split([5, 3, 2])]
        [5, 3, 2]
        """
        from feedline.data.datasets.view import split

        return tuple(self._view(rows, "split") for rows in split(self, ratios, seed, stratify, shuffle))

    def cache(
        self, folder: str | os.PathLike[str] | None = None, *, key: str | None = None, num_workers: int | None = None
    ) -> "Dataset":
        """Compute every row now, once.

        Args:
            folder: Where to save the rows, to be memory-mapped now and found again by later runs. By default they
                are held in memory.
            key: Needed with a folder after a user's function, whose changes feedline cannot see. Change the key
                when the function changes.
            num_workers: How many workers compute the rows: processes if any Python of yours runs, or else threads.

        >>> import feedline as fl
        >>> fl.as_dataset(range(3)).map(lambda i: {"square": i * i}).cache("squares", key="v1").column("square")
        array([0, 1, 4])
        """
        from feedline.data.datasets.cache import cache

        return cache(self, folder, key, arguments.whole_or_none("num_workers", num_workers))

    @property
    def columns(self) -> list[Name]:
        """The names of the columns. After a `map`, finding them computes the first row.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [1], "y": [2]}).columns
        ['x', 'y']
        """
        return list(self._sample().data)

    def __repr__(self) -> str:
        size = f"{len(self):,} row{'' if len(self) == 1 else 's'}"
        try:
            sample = self._sample().data
        except Exception as error:  # a repr must not fail; using the dataset raises it in full
            return f"Dataset({size}; reading the first raises {type(error).__name__})"
        labels = {name: name if str(name).isidentifier() else quoted(name) for name in sample}
        types = ", ".join(f"{labels[name]}: {describe(column)}" for name, column in sample.items())
        return f"Dataset({size}; {types})" if types else f"Dataset({size})"

    def _repr_html_(self) -> str:
        from feedline.data.preview import html_table

        return html_table(self)

    def _sample(self) -> Columns:
        """Enough rows to show the columns: none, unless a user's code makes them."""
        if not self._traits.user_code:
            return self._fetch(Request(np.zeros(0, np.int64))).to_columns()
        return scanning.first_row(self)

    def _known_columns(self) -> list[Name] | None:
        return None if self._traits.user_code else self.columns or None

    def _then(self, transform: Transform) -> Self:
        from feedline.data.datasets.mapped import Mapped

        self._require(transform._effects.reads)
        return cast(Self, Mapped.checked(self, transform))

    def _packed(self, how: Packing) -> Self:
        from feedline.data.datasets.packed import Packed

        return cast(Self, Packed.of(self, how))

    def _distinct(self, name: Name) -> list[Any]:
        source = self._only([name])
        scanning.refuse_random(source, "encode_labels")
        with naming(name):
            return distinct_labels(block[name] for block in scanning.column_blocks(source, "finding labels", [name]))

    def _holds_lists(self, name: Name) -> bool:
        source = self._only([name])
        if not source._traits.user_code:
            with suppress(DataError):  # it comes again when the rows are used
                return any(isinstance(value, list) for value in row_values(scanning.first_row(source)[name]))
        return False

    def _view(self, rows: range | Array, kind: str = "select") -> "Dataset":
        from feedline.data.datasets.view import View

        return View(self, rows, kind)

    def _checked(self, indices: ArrayLike) -> Array:
        given = np.asarray(indices)
        size = len(self)
        if given.dtype == bool and given.shape == (size,):
            return np.flatnonzero(given).astype(np.int64)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(f"expected a list of integer indices, or a mask of {size} booleans, not {quoted(indices)}")
        outside = (given < -size) | (given >= size)
        if outside.any():
            raise IndexError(f"there is no row {given[outside][0]} in a dataset of {size} rows")
        rows = given.astype(np.int64)
        rows[rows < 0] += size
        return rows
