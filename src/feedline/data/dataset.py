"""Rows by index."""

import math
import operator
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, Self, cast, overload

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from feedline import arguments
from feedline.columns.block import Block, Columns
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.values import as_table
from feedline.data import blaming, fitting, scanning
from feedline.data.origins import Origin, Origins
from feedline.data.pickling import cached_property
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.transforms import expansion
from feedline.data.transforms.labels import ClassRule
from feedline.data.transforms.packing import Packing
from feedline.data.transforms.transform import Transform
from feedline.errors import DataError, Place, quoted, warn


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
    _left_out: Sequence[DataError] = ()  # the bad records that this dataset itself has skipped
    _redraws = False  # it has other rows in each epoch, as a mix with a length has
    _pins = False  # it keeps the rows that a mix beneath it has in its first epoch
    _pending = False  # it has yet to compute its rows, which a saved cache after it can spare it
    _hides_code = False  # its rows come from a user's code that its traits do not show, nor its signature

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

    def _origins(self, request: Request) -> Origins:
        """Where the rows came from. It reads none of them."""
        return Origins.numbered(request.indices)

    def _amount(self) -> str:
        return f"{len(self):,} rows"

    def _locate(self, index: int) -> Place:
        return self._origins(Request(np.array([index]))).places()[0][0]

    def _redrawn(self) -> list["Dataset"]:
        """The mixes that give this dataset other rows in each epoch."""
        beneath = self._walk(lambda node: not node._pins) if self._traits.random else ()
        return [node for node in beneath if node._redraws]

    def _numbers_of(self, indices: Array) -> Array:
        """What messages call these rows: their indices, but in a chunk of a stream their counts from its start."""
        return indices

    def _only(self, names: Collection[Name], whole: bool = False) -> "Dataset":
        """A dataset with the same values in these columns, which may skip the work for the others.

        With `whole`, a transform is left out entirely or not at all. Buckets need that where bad records are skipped:
        a row that fails while it is measured counts as empty, so failing in fewer rows would change a seed's order.
        """
        return self

    def _lengths(self, indices: Array) -> Array | None:
        """The rows' lengths, where those are known unread, and are the same in every column.

        A dataset that knows them gives only the `row_slices` that a request asks for: a row may be a whole file.
        """
        return None

    def _stretches(self, request: Request, length: int) -> Columns | None:
        """The `length` rows from each of the indices, if it can copy them as stretches, with no index for each row."""
        return None

    def _bytes_at_hand(self) -> float:
        """About how much its rows take, if they lie in memory just as they are fetched; otherwise infinity."""
        return math.inf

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

    def to_arrow(self) -> pa.Table:
        """All the rows, as an Arrow table in memory, in the types that `fl.write` would save.

        >>> import feedline as fl
        >>> fl.as_dataset({"ids": [[1, 2], [3]], "text": ["a", "b"]}).to_arrow().to_pydict()
        {'ids': [[1, 2], [3]], 'text': ['a', 'b']}
        """
        whole = scanning.whole(self, "reading")
        with blaming.pointing(self, range(len(self))):
            return as_table(whole)

    def select(self, indices: ArrayLike) -> "Dataset":
        """A lazy view of some rows.

        Args:
            indices: Integers, in any order and with any repeats, or a boolean for each row.

        >>> import feedline as fl
        >>> list(fl.as_dataset({"x": [10, 11, 12]}).select([2, 2]))
        [{'x': 12}, {'x': 12}]
        """
        return self._view(self._checked(indices))

    def filter(
        self,
        fn: Callable[[Any], object],
        *,
        num_workers: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> "Dataset":
        """The rows for which `fn(row)` is true. It reads every row now.

        Args:
            fn: Gets each row, as in `map`.
            num_workers: How many processes test the rows. By default this one does.
            on_error: "raise", or "skip" to leave bad records out, with one warning, and list them in `skipped`.

        >>> import feedline as fl
        >>> len(fl.as_dataset({"x": [1, 2, 3]}).filter(lambda row: row["x"] > 1))
        2
        """
        arguments.function("fn", fn)
        scanning.refuse_random(self, "filter")
        workers = arguments.whole_or_none("num_workers", num_workers)
        errors: list[DataError] = []
        rows = scanning.accepted(self, fn, workers, errors.append if arguments.skips(on_error) else None)
        return self._view(rows, "filter")._having_skipped(errors)

    def flat_map(
        self,
        fn: Callable[[Any], Iterable[Any]] | expansion.Expansion,
        *,
        num_workers: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> "Dataset":
        """Replace each row by the rows of `fn(row)`, which may be none.

        They are computed once, when the dataset is first used, and held in memory as by `cache()`. A saved
        `cache(folder)` after it is opened without computing them. Each new row has the origin of the row that gave it.

        Args:
            fn: Gets each row, as in `map`, and returns a list of rows or yields them. Or a `feedline.lm.Chat`.
            num_workers: How many processes make the rows. By default this one does.
            on_error: "raise", or "skip" to leave bad records out, with one warning, and list them in `skipped`.

        >>> import feedline as fl
        >>> lines = fl.as_dataset({"text": ["a b", "", "c"]})
        >>> lines.flat_map(lambda row: [{"word": word} for word in row["text"].split()]).column("word")
        ['a', 'b', 'c']
        """
        from feedline.data.datasets.flat_mapped import FlatMapped

        how = expansion.checked(fn)
        scanning.refuse_random(self, "flat_map")
        return FlatMapped(self, how, arguments.whole_or_none("num_workers", num_workers), arguments.skips(on_error))

    def split(
        self,
        ratios: Sequence[float],
        *,
        seed: int = 0,
        stratify: Name | None = None,
        shuffle: bool = True,
        group: Name | None = None,
    ) -> tuple["Dataset", ...]:
        """Deal the rows into disjoint parts, the same ones on every run.

        The parts of a mix with a `length` keep the rows of its first epoch. A part that gets no row warns, unless its
        ratio is 0.

        Args:
            ratios: The parts' relative sizes, such as `[0.9, 0.1]` or `[5, 3, 2]`.
            seed: Chooses the parts.
            stratify: A column of labels, each of which is shared out by the ratios.
            shuffle: If False, the first rows go to the first part, and so on.
            group: A column, such as a patient or a series, whose rows stay in one part, and in their order. The ratios
                still count rows, as nearly as whole groups allow. Under `stratify`, a group with several labels goes
                by its rarest.

        >>> import feedline as fl
        >>> [len(part) for part in fl.as_dataset(range(10)).split([5, 3, 2])]
        [5, 3, 2]
        >>> [part.column("who") for part in fl.as_dataset({"who": list("abcabc")}).split([2, 1], group="who")]
        [['a', 'c', 'a', 'c'], ['b', 'b']]
        """
        from feedline.data.datasets.view import parts

        return parts(self, ratios, seed, stratify, shuffle, group)

    def windows(self, length: int, *, stride: int = 1, by: Name | None = None, order: Name | None = None) -> "Dataset":
        """Make a row of every `length` consecutive rows: each column but `by` gains a first axis.

        It reads `by` and `order` now, and copies no other value until a batch needs it. Groups come as they first
        appear, and a warning counts those that are too short. A window has the origin of its first row, and is a bad
        record if any of its rows is. Windows that overlap share rows, so a shuffled `split` of them is refused unless
        its `group` is `by`, and an unshuffled one warns: split the rows first.

        Args:
            length: The rows in a window. For a forecast, the past and the future together.
            stride: The rows from one window's start to the next. A group's last rows may then be in none.
            by: A column that tells the series. No window holds rows of two.
            order: A column of numbers, times or ISO 8601 text, to sort each series by. Ties keep their order, and gaps
                are not noticed. By default the rows are taken as they come.

        >>> import feedline as fl
        >>> sales = fl.as_dataset({"shop": list("ababa"), "sold": [1, 10, 2, 20, 3]})
        >>> [(row["shop"], row["sold"].tolist()) for row in sales.windows(2, by="shop")]
        [('a', [1, 2]), ('a', [2, 3]), ('b', [10, 20])]
        """
        from feedline.data.datasets.windows import Windows

        return Windows.checked(self, length, stride, by, order)

    def cache(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        key: str | None = None,
        num_workers: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> "Dataset":
        """Compute every row now, once.

        Args:
            folder: Where to save the rows, to be memory-mapped now and found again by later runs. By default they
                are held in memory.
            key: Needed with a folder after a user's function, whose changes feedline cannot see. Change the key
                when the function changes.
            num_workers: How many workers compute the rows: processes if any Python of yours runs, or else threads.
            on_error: "raise", or "skip" to leave bad records out, with one warning, and list them in `skipped`.

        >>> import feedline as fl
        >>> fl.as_dataset(range(3)).map(lambda i: {"square": i * i}).cache("squares", key="v1").column("square")
        array([0, 1, 4])
        """
        from feedline.data.datasets.cache import cache

        return cache(self, folder, key, arguments.whole_or_none("num_workers", num_workers), arguments.skips(on_error))

    def origin(self, i: int) -> list[Origin]:
        r"""Where a row came from, as `(source, path, record)`: one entry, or after `pack` one for each document.

        `source` is its name or position in the outermost `concat` or `mix`, or 0 with none. `path` and `record` are
        as in `DataError`, so rows from memory have no path. A cache that was saved without origins gives its own folder
        and row. A mix with a `length` has other rows in each epoch: ask `DataLoader.origins` for those.

        Args:
            i: The row's index.

        >>> import pathlib, feedline as fl
        >>> _ = pathlib.Path("more.csv").write_text("x\n7\n8\n")
        >>> ds = fl.concat([fl.as_dataset({"x": [5, 6]}), fl.read("more.csv")]).select([3, 0]).cache()
        >>> ds.origin(0), ds.origin(1)
        ([(1, 'more.csv', 3)], [(0, None, 0)])
        """
        if self._redrawn():
            raise ValueError(
                "a mix with a length has other rows in each epoch, so an index does not tell the row. Use "
                "loader.origins(step, epoch), which knows the epoch."
            )
        return self._origins(Request(self._checked([operator.index(i)]))).listed()[0]

    @property
    def skipped(self) -> list[DataError]:
        r"""The bad records that `on_error="skip"` has left out on the way to these rows, in any step.

        >>> import pathlib, feedline as fl
        >>> _ = pathlib.Path("cut.jsonl").write_text('{"x": 1}\n{"x": \n{"x": 3}\n')
        >>> ds = fl.read("cut.jsonl", on_error="skip")
        >>> len(ds), [(error.path, error.record) for error in ds.skipped]
        (2, [('cut.jsonl', 2)])
        """
        skippers = sorted((node for node in self._walk() if node._left_out), key=lambda node: node._depth)
        return list(dict.fromkeys(error for node in skippers for error in node._left_out))

    @property
    def columns(self) -> list[Name]:
        """The names of the columns. After a `map`, finding them computes the first row.

        >>> import feedline as fl
        >>> fl.as_dataset({"x": [1], "y": [2]}).columns
        ['x', 'y']
        """
        return list(self._sample().data)

    def __repr__(self) -> str:
        from feedline.data.preview import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from feedline.data.preview import html_table

        return html_table(self)

    def _sample(self) -> Columns:
        """Enough rows to show the columns: none, unless a user's code makes them."""
        return scanning.first_row(self) if self._traits.user_code else self._no_rows

    @cached_property
    def _no_rows(self) -> Columns:
        return self._fetch(Request.empty()).to_columns()

    def _known_columns(self) -> list[Name] | None:
        return None if self._traits.user_code or self._waits() else self.columns or None

    def _waits(self) -> bool:
        """Whether using it would first compute the rows of a `flat_map`."""
        return self._traits.deferred and any(node._pending for node in self._walk())

    def _then(self, transform: Transform) -> Self:
        from feedline.data.datasets.mapped import Mapped

        self._require(transform._effects.reads)
        return cast(Self, Mapped.checked(self, transform))

    def _packed(self, how: Packing) -> Self:
        from feedline.data.datasets.packed import Packed

        return cast(Self, Packed.of(self, how))

    def _fitted_classes(self, names: Sequence[Name], rule: ClassRule) -> dict[Name, tuple[Any, ...]]:
        return fitting.classes(self, names, rule)

    def _fitted_moments(self, names: Sequence[Name]) -> dict[Name, tuple[Any, Any]]:
        return fitting.moments(self, names)

    def _holds_lists(self, name: Name) -> bool:
        return fitting.holds_lists(self, name)

    def _view(self, rows: range | Array, kind: str = "select") -> "Dataset":
        from feedline.data.datasets.view import View

        view = View(self, rows, kind)
        if "_no_rows" in vars(self):
            view._try_on_no_rows()
        return view

    def _having_skipped(self, errors: Sequence[DataError]) -> Self:
        """For a dataset that was just made."""
        if errors:
            self._left_out = errors
            count = "1 bad record" if len(errors) == 1 else f"{len(errors):,} bad records"
            warn(f"skipped {count}, which the dataset's .skipped lists. The first: {errors[0]}")
        return self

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
