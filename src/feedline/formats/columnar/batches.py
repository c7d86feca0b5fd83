"""One Parquet or Arrow file's batches, in types that all the files share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import no_such_column
from feedline.errors import DataError, quoted
from feedline.storage.compression import open_seekable
from feedline.storage.file import File

BATCH_BYTES = 1 << 23


class BatchFile(Protocol):
    """An open Parquet or Arrow file. A mark is a number for a place where reading can start; the first is 0."""

    schema: pa.Schema

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The batches from `mark` on, each with the last mark at or before its start."""


@dataclass(frozen=True)
class BatchSlice:
    """Consecutive rows of a file, from the one with the index `first`."""

    batch: pa.RecordBatch
    first: int

    def __len__(self) -> int:
        return len(self.batch)


class BatchReader:
    """Reads a file in the types of `like`. Its state is a mark, the rows read since then, and those read in all."""

    def __init__(
        self,
        file: File,
        format: str,
        parse: Callable[[pa.NativeFile], BatchFile],
        columns: Sequence[str] | None,
        like: pa.Schema | None,
        state: list[int] | None,
    ) -> None:
        self._file, self._format = file, format
        self._mark, self._since, self._row = state or (0, 0, 0)
        self._skip = self._since
        self._waiting: pa.RecordBatch | None = None
        if not file.size:
            raise DataError("the file is empty. Fill it, or leave it out.", path=file.name)
        self._source = open_seekable(file)
        try:
            with self._explained():
                self.opened = parse(self._source)
                self.schema = _selected(self.opened.schema, columns, file)
            self.schema = self.schema if like is None else common_schema(like, self.schema, file)
            self._batches = self.opened.batches(self.schema.names, self._mark)
        except BaseException:
            self._source.close()
            raise

    def read(self, count: int) -> BatchSlice | None:
        with self._explained():
            while not self._waiting:
                mark, batch = next(self._batches, (0, None))
                if batch is None:
                    return None
                if mark != self._mark:
                    self._mark, self._since = mark, 0
                skipped = min(self._skip, len(batch))
                self._skip -= skipped
                if skipped < len(batch):
                    batch.validate(full=True)  # kernels trust its offsets
                self._waiting = batch.slice(skipped)
            # Other programs may write the whole file as one batch, so take at most BATCH_BYTES of it.
            count = min(count, max(1, BATCH_BYTES * len(self._waiting) // max(1, self._waiting.nbytes)))
            batch, self._waiting = self._waiting.slice(0, count), self._waiting.slice(min(count, len(self._waiting)))
            arrays = [arrow.plain(batch.column(field.name)) for field in self.schema]
            arrays = [a if a.type == kind else a.cast(kind) for a, kind in zip(arrays, self.schema.types, strict=True)]
        self._since += len(batch)
        self._row += len(batch)
        return BatchSlice(pa.RecordBatch.from_arrays(arrays, schema=self.schema), self._row - len(batch))

    def state(self) -> list[int]:
        return [self._mark, self._since, self._row]

    def close(self) -> None:
        self._source.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            self._file.open().close()
            cause = quoted(str(error), 200)
            problem = f"it cannot be read as {self._format}: {cause}. It may be cut short, or of another format."
            raise DataError(problem, path=self._file.name) from None


def common_schema(first: pa.Schema, schema: pa.Schema, file: File) -> pa.Schema:
    """The schema that holds both, in the order of `first`. A column that is all missing takes the other's type."""
    if set(first.names) != set(schema.names):
        problem = (
            f"its columns are {quoted(schema.names, 300)}, but those of the first file are {quoted(first.names, 300)}. "
            "Choose those that all files have with columns=."
        )
        raise DataError(problem, path=file.name)
    fields = []
    for field in first:
        own = schema.field(field.name)
        try:
            fields.append(pa.unify_schemas([pa.schema([field]), pa.schema([own])]).field(0))
        except pa.ArrowException:
            problem = (
                f"its type is {own.type}, but {field.type} in the files before. Leave it out with columns=, or read "
                "the files apart, cast them to one type, and concat them."
            )
            raise DataError(problem, path=file.name, column=field.name) from None
    return pa.schema(fields)


def _selected(schema: pa.Schema, columns: Sequence[str] | None, file: File) -> pa.Schema:
    for name in columns or schema.names:
        if name not in schema.names:
            raise DataError(no_such_column(name, schema.names), path=file.name)
        if schema.names.count(name) > 1:
            raise DataError("two columns have this name. Leave it out with columns=.", path=file.name, column=name)
    if not schema.names:
        raise DataError("it has no columns.", path=file.name)
    return pa.schema([(name, arrow.plain_type(schema.field(name).type)) for name in columns or schema.names])
