"""Datasets from what users already hold in memory."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Block, Columns, Rows, named
from feedline.columns.collate import is_array_type
from feedline.columns.column import PANDAS_COLUMNS, fits_arrow, is_instance
from feedline.columns.layout import cells
from feedline.columns.ragged import Ragged
from feedline.data import scanning
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import ChunkedTable
from feedline.data.datasets.on_disk import is_on_disk, portable, table_of
from feedline.data.datasets.table import Range, RowList, Table
from feedline.data.identity import Identity, digest, exact
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.traits import Traits
from feedline.errors import DataError, call_each, quoted, warn

SIGNED_ROWS = 4
JOINED_BYTES = 1 << 30  # a larger Arrow table may be memory-mapped, so its chunks stay where they are


def as_dataset(x: Any) -> Dataset:
    """Make a Dataset of data that is already in Python.

    Args:
        x: A dict or tuple of columns; a list of rows; an array or a range; a pandas, polars, Arrow or Hugging Face
            table; or anything with `__len__` and `__getitem__`. Arrays are not copied, so leave them unchanged.
            Columns of HDF5, Zarr and memory-mapped files stay in those files, and are pickled as their paths.

    For keyed data, map over the keys:

    >>> ages = {"ann": 31, "bob": 45}
    >>> as_dataset(list(ages)).map(lambda name: {"name": name, "age": ages[name]})[1]
    {'name': 'bob', 'age': 45}
    """
    if isinstance(x, Dataset):
        return x
    if isinstance(x, str | bytes | os.PathLike):
        raise TypeError(f"as_dataset takes data, not a path. Use fl.read({quoted(os.fsdecode(x), 200)})")
    if isinstance(x, range):
        return Range(x)
    if is_instance(x, "datasets", "Dataset"):
        return _hugging_face(x)
    if is_instance(x, "datasets", "DatasetDict"):
        raise TypeError(f"choose one split of this DatasetDict: {quoted(list(x))}")
    if is_instance(x, "polars", "DataFrame") and all(map(fits_arrow, x.get_columns())):
        return _arrow(x.to_arrow())
    if is_instance(x, "pandas", "DataFrame") or is_instance(x, "polars", "DataFrame"):
        return Table.compact(Columns.adopt(x))
    if isinstance(x, pa.Table | pa.RecordBatch):
        return _arrow(pa.table(x))
    if isinstance(x, np.ndarray) and x.dtype.names:
        return table_of({name: x[name] for name in x.dtype.names})
    if is_instance(x, "zarr", "Group") and not isinstance(x, Mapping):
        return table_of(dict(sorted(x.arrays())))
    if isinstance(x, Mapping) or _is_column(x) or _are_columns(x) or (is_on_disk(x) and not hasattr(x, "__len__")):
        return table_of(x)
    if type(x) in (list, tuple):
        return _rows(list(x))
    if isinstance(x, Source):
        raise TypeError(
            "cannot make a Dataset of a Stream, which gives no rows by index. Open its files with fl.read, or hold its "
            "rows in memory with fl.as_dataset(list(stream))."
        )
    if not (hasattr(x, "__len__") and hasattr(x, "__getitem__")):
        raise TypeError(
            f"cannot make a Dataset of a {type(x).__name__}, which gives no rows by index. For rows that only arrive "
            "in order, use fl.Stream.from_generator."
        )
    if has_own_state(x):
        warn(
            f"the {type(x).__name__}'s state_dict is never called, so a resumed run gives the same rows only if each "
            "depends on its index alone. feedline.torch.DataLoader saves and restores a dataset's own state."
        )
    return UserObject(portable(x) if is_on_disk(x) else x)


def has_own_state(x: Any) -> bool:
    """Whether it follows torchdata's protocol."""
    try:
        return callable(x.state_dict) and callable(x.load_state_dict)
    except Exception:  # a __getattr__ that looks up columns may raise a KeyError
        return False


class UserObject(Dataset):
    """A user's own object with `__len__` and `__getitem__`."""

    _traits = Traits(objects=True)

    def __init__(self, rows: Any) -> None:
        self._rows = rows
        self._size = len(rows)

    def __len__(self) -> int:
        return self._size

    def _fetch(self, request: Request) -> Block:
        return Rows(call_each(self._rows.__getitem__, request.indices.tolist()))

    def _identity(self) -> Identity:
        # No rows are sampled: reading one may be random, or may move the user's own generators.
        return Identity(digest("object", self._size))

    def _signature(self) -> str:
        # A training and a test set may have one size, and must not find each other's cache.
        indices = np.unique(np.linspace(0, self._size - 1, min(self._size, SIGNED_ROWS), dtype=np.int64))
        return digest("object", self._size, *map(exact, scanning.rows(self, Request(indices))))


class UserRows(RowList):
    """A user's list of rows, which is read again in every epoch."""

    def _fetch(self, request: Request) -> Rows:
        return super()._fetch(dataclasses.replace(request, again=True))

    def _signature(self) -> str:
        return digest(*map(exact, self._rows.rows))


def _is_column(value: Any) -> bool:
    others = (("torch", "Tensor"), ("jax", "Array"), ("polars", "Series"), *PANDAS_COLUMNS)
    ours = isinstance(value, Ragged | pa.Array | pa.ChunkedArray | np.ndarray)
    return ours or any(is_instance(value, *other) for other in others)


def _are_columns(x: Any) -> bool:
    """A tuple of nothing but lists is taken for rows."""
    arrays = isinstance(x, tuple) and any(_is_column(part) or is_on_disk(part) for part in x)
    return arrays and all(_is_column(part) or is_on_disk(part) or isinstance(part, list) for part in x)


def _rows(rows: list[Any]) -> Dataset:
    """As columns, which are much faster, unless that would change the objects that a user's function gets."""
    if rows and len(set(map(type, rows))) == 1 and _survives(rows[0]):
        try:
            columns = Rows(rows).to_columns()
        except DataError:
            pass  # rows of several shapes are fine for a map or a collate_fn that evens them out
        else:
            return Table.compact(columns)
    return UserRows(Rows(rows)) if rows else Table(Columns({}, 0))


def _survives(row: Any) -> bool:
    foreign = any(is_array_type(type(value)) and not isinstance(value, np.ndarray) for value in cells(row).values())
    return not foreign and not dataclasses.is_dataclass(row) and (type(row) is dict or not isinstance(row, Mapping))


def _arrow(table: pa.Table) -> Dataset:
    whole = arrow.nbytes(table) <= JOINED_BYTES
    parts = []
    for part in [table] if whole else [batch for batch in table.to_batches() if len(batch)]:
        data = named(table.column_names, [arrow.from_arrow(column) for column in part.columns])
        parts.append(Table(Columns(data, len(part))))
    return parts[0] if len(parts) == 1 else ChunkedTable(parts)


def _hugging_face(dataset: Any) -> Dataset:
    """Straight from its Arrow table, unless it formats or decodes rows as it gives them."""
    if dataset.format["type"] in ("arrow", "pandas", "polars"):  # which would give each row as a table
        dataset = dataset.with_format(None, dataset.format["columns"], dataset.format["output_all_columns"])
    plain = dataset.format["type"] is None and dataset.format["columns"] == dataset.column_names
    if not plain or "decode=True" in repr(dataset.features):
        return UserObject(dataset)
    rows = _arrow(dataset.data.table)
    return rows if dataset._indices is None else rows.select(dataset._indices.column(0).to_numpy())
