"""Spark's INT96 times. Arrow reads them as nanoseconds, which wrap round outside the years 1677 to 2262."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns.memory import Array
from feedline.errors import DataError, printable, quoted, warn
from feedline.formats.columnar.batches import Marks

_MOST_MICROSECONDS = np.iinfo(np.int64).max // 1000


class BeyondNanoseconds(DataError):
    """Its `column` has to be read in microseconds, and so in all the files."""


def int96_columns(file: Any) -> set[str]:
    """Of an open ParquetFile."""
    if not any(pa.types.is_nested(kind) or pa.types.is_timestamp(kind) for kind in file.schema_arrow.types):
        return set()
    paths, leaves = file.reader.column_paths, file.schema
    return {path[0] for leaf, path in enumerate(paths) if leaves.column(leaf).physical_type == "INT96"}


class Int96Columns:
    """Reads these columns again in microseconds: to serve the `wide` ones so, and to check that the others fit."""

    def __init__(self, reopen: Callable[..., Any], names: set[str], wide: Collection[str], path: str) -> None:
        self._file, self._names, self._path = reopen(coerce_int96_timestamp_unit="us"), names, path
        self._wide = names.intersection(wide)
        self._warned = False

    def schema(self, own: pa.Schema) -> pa.Schema:
        coarse = self._file.schema_arrow
        return pa.schema([coarse.field(f.name) if f.name in self._wide else f for f in own], own.metadata)

    def mended(
        self, batches: Iterable[tuple[Marks, pa.RecordBatch]], groups: list[int], names: list[str]
    ) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        """`batches` are all those of these row groups."""
        names = [name for name in names if name in self._names]
        coarse, row = self._file.read_row_groups(groups, columns=names, use_threads=False), 0
        for name in names:
            if name not in self._wide:
                self._check_range(name, _times(coarse[name]))
        for marks, batch in batches:
            for name in self._wide.intersection(names):
                values = coarse[name].slice(row, len(batch)).combine_chunks()
                self._check_digits(name, _times(batch[name]), _times(values))
                batch = batch.set_column(batch.schema.get_field_index(name), name, values)
            row += len(batch)
            yield marks, batch

    def _check_range(self, name: str, times: Array) -> None:
        if len(beyond := times[np.abs(times) >= _MOST_MICROSECONDS]):
            problem = (
                f"the time {np.datetime64(int(beyond[0]), 'us')} does not fit in nanoseconds, which the stream's first "
                "rows did. Use fl.read, which looks at all rows, or leave the column out with columns=."
            )
            raise BeyondNanoseconds(problem, path=self._path, column=name)

    def _check_digits(self, name: str, fine: Array, coarse: Array) -> None:
        if not self._warned and (fine != coarse * 1000).any():  # the product wraps round just as Arrow's did
            self._warned = True
            warn(
                f"{printable(self._path)}: column {quoted(name)} has times outside the years 1677 to 2262, and so "
                "is read in microseconds. Its nanoseconds are cut off."
            )


def _times(array: pa.Array | pa.ChunkedArray) -> Array:
    """All the timestamps in it, at any depth, as integers."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        parts = array.chunks
    elif pa.types.is_timestamp(kind):
        times: Array = array.drop_null().view(pa.int64()).to_numpy()
        return times
    elif pa.types.is_map(kind):
        parts = [array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))]
    elif pa.types.is_struct(kind):
        parts = array.flatten()
    else:
        parts = [array.flatten()] if pa.types.is_nested(kind) else []
    return np.concatenate([np.zeros(0, np.int64), *map(_times, parts)])
