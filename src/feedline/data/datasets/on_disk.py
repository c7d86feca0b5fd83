"""Columns that a user gave, and that stay in their files: HDF5, Zarr and memory maps."""

import mmap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, adopt, is_instance, text_in_arrow
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.identity import digest_of_parts, spread
from feedline.data.pickling import Picklable
from feedline.data.request import Request
from feedline.errors import DataError

_STEP_BYTES = 1 << 24
# Arrays of these libraries are in memory, or on a device, where indexing would be slower than one copy.
_IN_MEMORY = {"numpy", "torch", "jax", "jaxlib", "tensorflow", "cupy", "pandas", "polars", "pyarrow", "xarray", "dask"}


def is_on_disk(value: Any) -> bool:
    """Whether it is an array that reads its rows as they are asked for, as those of h5py and Zarr do."""
    if any(kind.__module__.partition(".")[0] in _IN_MEMORY for kind in type(value).__mro__):
        return False
    if not all(hasattr(value, name) for name in ("__array__", "__getitem__", "shape")):
        return False
    if is_instance(value, "h5py", "Dataset") and value.file.driver in ("core", "fileobj"):  # it cannot be opened again
        return False
    return isinstance(getattr(value, "dtype", None), np.dtype) and bool(value.shape)


class Hdf5Array:
    """h5py's datasets cannot be pickled, and end with their `with` block. This then opens the file for each read."""

    _open: Any = None

    def __init__(self, dataset: Any) -> None:
        file = dataset.file
        if file.mode != "r":
            file.flush()
        self._open, self._path, self._name = dataset, str(Path(file.filename).absolute()), dataset.name
        self.shape, self.dtype = dataset.shape, dataset.dtype

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open"}

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Any:
        with self._opened() as dataset:
            return dataset[rows]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if self._open:
            yield self._open
            return
        import h5py

        try:
            file = h5py.File(self._path, "r")
        except FileNotFoundError:
            raise _changed(self._path) from None
        except BlockingIOError:  # the process that made the dataset has it open for writing
            file = h5py.File(self._path, "r", locking=False)
        with file:
            dataset = file.get(self._name)
            if (
                dataset is None
                or (dataset.dtype, dataset.shape[1:]) != (self.dtype, self.shape[1:])
                or len(dataset) < len(self)
            ):
                raise _changed(self._path)
            yield dataset


def _changed(path: str) -> DataError:
    problem = "the file was deleted or changed while a dataset used it. Keep it, or give as_dataset np.array(column)."
    return DataError(problem, path=path)


def portable(array: Any) -> Any:
    return Hdf5Array(array) if is_instance(array, "h5py", "Dataset") else array


class LazyColumn(Picklable):
    """Reads the rows that are asked for. It has the form that the whole array would have in memory."""

    def __init__(self, array: Any) -> None:
        self._array, self._size = portable(array), int(array.shape[0])
        self._empty = self._column(self._read(np.arange(min(1, self._size))))[:0]

    def __len__(self) -> int:
        return self._size

    def take(self, indices: Array) -> Column:
        if not len(indices):
            return self._empty
        rows, back = np.unique(indices, return_inverse=True)  # h5py wants them in order, and none twice
        return self._column(self._read(rows)[back])

    def _read(self, rows: Array) -> Array:
        first, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        if stop - first <= 2 * len(rows):  # a slice is much quicker than a list of rows
            values: Array = np.asarray(self._array[first:stop])[rows - first]
            return values
        if isinstance(self._array, Hdf5Array) or hasattr(self._array, "oindex"):
            return np.asarray(getattr(self._array, "oindex", self._array)[rows])
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)  # other libraries may take nothing but slices
        return np.concatenate([self._array[int(run[0]) : int(run[-1]) + 1] for run in runs])

    def _column(self, values: Array) -> Column:
        column = text_in_arrow(adopt(values))
        return (
            Spans.of(column)
            if values.dtype == object and isinstance(column, np.ndarray) and column.ndim > 1
            else column
        )

    def varies(self) -> bool:
        """Whether its rows are sequences, of which a sample has several lengths."""
        sample = self.take(spread(self._size))
        return isinstance(sample, Spans) and len(set(sample.lengths.tolist())) > 1


class OnDiskTable(Table):
    """A Table with `_lazy` columns, for which its block holds a stand-in. Its maps are pickled as their paths."""

    def __init__(self, block: Columns, lazy: dict[Name, LazyColumn], stamps: dict[str, tuple[int, int]]) -> None:
        super().__init__(block)
        self._lazy, self._stamps = lazy, stamps

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        maps = {name: found for name, column in self._block.data.items() if (found := self._place(column))}
        block = self._block.having({name: [] for name in maps})
        return version, attributes | {"_block": block, "_maps": maps}

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        super().__setstate__(state)
        maps = vars(self).pop("_maps")
        self._block = self._block.having({name: self._mapped(*place) for name, place in maps.items()})

    def _place(self, column: Column) -> tuple[Any, ...] | None:
        """None unless it lies in a mapped file that can still be opened by its name."""
        whole = map_of(column)
        if whole is None or self._stamps.get(path := str(whole.filename), ()) != _stamp(path):
            return None
        assert isinstance(column, np.ndarray)
        offset = whole.offset + column.ctypes.data - whole.ctypes.data
        return path, Path(path).stat().st_mtime_ns, column.shape, column.dtype, offset, column.strides

    def _mapped(self, path: str, modified: int, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
        stamp = _stamp(path)
        if stamp is None or (stamp[1], Path(path).stat().st_mtime_ns) != (self._stamps[path][1], modified):
            raise _changed(path)
        self._stamps = self._stamps | {path: stamp}
        return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)

    def _files_in_use(self) -> list[str]:
        return [
            *self._stamps,
            *(lazy._array._path for lazy in self._lazy.values() if isinstance(lazy._array, Hdf5Array)),
        ]

    def _fetch(self, request: Request) -> Columns:
        held = {name: column for name, column in self._block.data.items() if name not in self._lazy}
        data = Table(Columns(held, len(self)))._fetch(request).data
        for name, column in self._lazy.items():
            with naming(name):
                data[name] = column.take(request.indices)
        return Columns({name: data[name] for name in self._block.data}, len(request.indices), self._block.layout)

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return None if self._lazy else super()._stretches(request, length)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        table = super()._only(names)
        if table is self:
            return self
        assert isinstance(table, Table)
        return OnDiskTable(table._block, {name: self._lazy[name] for name in names if name in self._lazy}, self._stamps)

    def _lengths(self, indices: Array) -> Array | None:
        return None if self._lazy else super()._lengths(indices)

    def _bytes_at_hand(self) -> float:
        return float("inf") if self._lazy else super()._bytes_at_hand()

    def _rows_of(self, name: Name, rows: Array) -> Column:
        return self._lazy[name].take(rows) if name in self._lazy else super()._rows_of(name, rows)

    def _signed(self, name: Name, column: Column) -> list[Any]:
        lazy = self._lazy.get(name)
        if lazy is None or not isinstance(first := lazy.take(np.arange(min(1, len(self)))), np.ndarray):
            return super()._signed(name, column if lazy is None else lazy.take(np.arange(len(self))))
        step = max(1, _STEP_BYTES // max(1, first.nbytes))
        parts: Any = (lazy.take(np.arange(start, min(start + step, len(self)))) for start in range(0, len(self), step))
        return [name, first.dtype, (len(self), *first.shape[1:]), digest_of_parts(len(self) * first.nbytes, parts)]


def map_of(column: Any) -> "np.memmap[Any, Any] | None":
    """The map that an array is a view of, if that shows just what its file holds."""
    while isinstance(column, np.ndarray):
        if isinstance(column, np.memmap) and isinstance(column.base, mmap.mmap):
            return column if column.filename and column.mode != "c" else None
        column = column.base
    return None


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size


def table_of(batch: Any) -> Table:
    """From a user's dict, tuple or single one of columns."""
    lazy: dict[Name, LazyColumn] = {}

    def wrapped(value: Any) -> Any:
        """Zarr's arrays are dataclasses, whose fields would be taken for columns."""
        return tuple(map(wrapped, value)) if type(value) is tuple else LazyColumn(value) if is_on_disk(value) else value

    def held(name: Name, value: Any) -> Column:
        if isinstance(column := LazyColumn(value) if is_on_disk(value) else value, LazyColumn):
            # Sequences that all have one length are a matrix, which only reading them all can show.
            if not isinstance(column._empty, Spans) or column.varies():
                lazy[name] = column
                return pa.nulls(len(column))
            value = column._array[:]
        return adopt(value)

    table = Table.compact(Columns.adopt(wrapped(batch), held))
    paths = [str(whole.filename) for column in table._block.data.values() if (whole := map_of(column)) is not None]
    stamps = {path: stamp for path in paths if (stamp := _stamp(path))}
    return OnDiskTable(table._block, lazy, stamps) if lazy or stamps else table
