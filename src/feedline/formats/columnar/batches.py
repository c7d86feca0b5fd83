"""One Parquet or Arrow file's batches, in types that all the files share."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from feedline.columns import arrow, dictionaries
from feedline.columns.block import no_such_column
from feedline.data.wanted import Wanted
from feedline.errors import DataError, quoted
from feedline.executors.ahead import Background
from feedline.formats.columnar.footers import Footer
from feedline.formats.columnar.hf_types import features_of, unwrapped, unwrapped_type
from feedline.formats.format import for_width
from feedline.storage.compression import open_seekable
from feedline.storage.file import File
from feedline.storage.remote.address import is_url

BATCH_BYTES = 1 << 23
SMALL_BATCH_BYTES = 1 << 18  # smaller batches are merged
AHEAD_BYTES = 1 << 22  # a smaller file is not worth a thread

Marks = dict[int, int]  # the marks that lie in a batch, each with its row there


class Extent(NamedTuple):
    """How much of a file is read: the `wanted` columns, up to the mark `stop`. `footer` is given if known."""

    wanted: Wanted | None = None
    stop: int = 1 << 62
    footer: Footer | None = None
    ahead: bool = False  # as in `Opener.narrowed`

    def coded(self, schema: pa.Schema) -> frozenset[str]:
        """The columns that may be given as dictionaries."""
        named = self.wanted.coded if self.wanted else ()
        return frozenset(field.name for field in schema if field.name in named and arrow.is_text(field.type))


WHOLE = Extent()


class BatchFile(Protocol):
    """An open Parquet or Arrow file. A mark is a number for a place where reading can start; the first is 0."""

    schema: pa.Schema

    def batches(self, names: list[str], mark: int) -> Iterator[tuple[Marks, pa.RecordBatch]]:
        """These columns, in this order, from `mark` up to the `stop` that it was opened with."""


@dataclass(frozen=True)
class BatchSlice:
    """Consecutive rows of a file, from the one with the index `first`."""

    batch: pa.RecordBatch
    first: int

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def nbytes(self) -> int:
        return int(self.batch.get_total_buffer_size())


class BatchReader:
    """Reads a file in the types of `like`. Its state is a mark, the rows read since then, and those read in all."""

    def __init__(
        self,
        file: File,
        format: str,
        parse: Callable[[pa.NativeFile, Extent], BatchFile],
        columns: Sequence[str] | None,
        like: pa.Schema | None,
        state: list[int] | None,
        extent: Extent = WHOLE,
    ) -> None:
        self._file, self._format = file, format
        mark, since, self._row = state or (0, 0, 0)
        self._marks = deque([(mark, self._row - since)])  # each with its row: the last one passed, and those read ahead
        self._waiting: pa.RecordBatch | None = None
        self._most_rows = 0
        self._kept: set[str] = set()  # its columns that stay dictionaries
        if not file.size:
            raise DataError("the file is empty. Fill it, or leave it out.", path=file.name)
        self._source = open_seekable(file) if extent.footer is None else file.open_native()
        try:
            with self._explained():
                self.opened = parse(self._source, extent)
                self.schema, fits = self._fitting(columns, like)
            self._given = _narrowed(self.schema, extent.wanted)
            self._coded = extent.coded(self._given)
            self._own = self.opened.batches(self._given.names, mark) if fits else iter(())
            # Dictionaries take as long to check and hand on as to decode. A store's reader is ahead by itself.
            if extent.ahead and self._coded and file.size > AHEAD_BYTES and not is_url(file.path):
                self._own = Background((batch for batch in self._own), lambda: 1)
        except BaseException:
            self._source.close()
            raise
        self._batches = merged(self._checked_batches(), SMALL_BATCH_BYTES)

    def _fitting(self, columns: Sequence[str] | None, like: pa.Schema | None) -> tuple[pa.Schema, bool]:
        """The types to read in, and whether the file has them. One with no rows need not, as pandas writes it."""
        try:
            schema = _selected(self.opened.schema, columns, self._file)
            return schema if like is None else common_schema(like, schema, self._file), True
        except DataError:
            if like is None or has_rows(self.opened):
                raise
            return like, False

    @property
    def features(self) -> dict[str, Any]:
        """Hugging Face's, of the columns that are read."""
        return {name: found for name, found in features_of(self.opened.schema).items() if name in self.schema.names}

    def read(self, count: int) -> BatchSlice | None:
        with self._explained():
            if not self._waiting:
                if (batch := next(self._batches, None)) is None:
                    return None
                self._kept = {name for name in self._coded if dictionaries.is_coded(batch[name])}
                self._waiting, self._most_rows = batch, _rows_at_once(batch, self._kept)
            batch, self._waiting = self._waiting, None
            if (count := min(count, self._most_rows)) < len(batch):
                batch, self._waiting = batch.slice(0, count), batch.slice(count)
            batch = conformed(batch, self._given, self._kept)
        self._row += len(batch)
        while len(self._marks) > 1 and self._marks[1][1] < self._row:
            self._marks.popleft()
        return BatchSlice(batch, self._row - len(batch))

    def state(self) -> list[int]:
        mark, row = self._marks[0]
        return [mark, self._row - row, self._row]

    def marks(self) -> tuple[Marks, int]:
        """Instead of reading: all the file's marks, each with its row, and its count of rows."""
        marks, rows = Marks(), 0
        with self._explained():
            for within, batch in self._own:
                marks |= {mark: rows + row for mark, row in within.items()}
                rows += len(batch)
        self._check_unchanged()
        return marks, rows

    def close(self) -> None:
        self._batches.close()  # it refers to this reader, whose buffers would wait for the garbage collector
        if isinstance(self._own, Background):
            self._own.close()
        self._own = iter(())
        self._source.close()

    def _checked_batches(self) -> Iterator[pa.RecordBatch]:
        """The file's own batches, from the state's row on. None is empty."""
        (_, row), start = self._marks[0], self._row
        for marks, batch in self._own:
            self._check_unchanged()
            self._marks.extend((mark, row + within) for mark, within in marks.items())
            skipped, row = max(0, start - row), row + len(batch)
            if skipped < len(batch):
                batch.validate(full=True)  # kernels trust its offsets
                yield batch.slice(skipped) if skipped else batch
        self._check_unchanged()  # an Arrow stream that is cut between two batches just ends

    def _check_unchanged(self) -> None:
        if not isinstance(self._source, pa.BufferReader):  # which holds a copy: a compressed file, unpacked
            self._file.check(self._source)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_unchanged()
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            cause = quoted(str(error), 200)
            problem = f"it cannot be read as {self._format}: {cause}. It may be cut short, or of another format."
            raise DataError(problem, path=self._file.name) from None


def has_rows(opened: BatchFile) -> bool:
    return any(len(batch) for _, batch in opened.batches([], 0))


def conformed(batch: pa.RecordBatch, schema: pa.Schema, kept: Collection[str] = ()) -> pa.RecordBatch:
    """In the types of `schema`, which has the same columns in the same order. The `kept` columns stay as they are."""
    own = zip(schema.names, batch.schema.types, schema.types, strict=True)
    if kept and all(name in kept or (found == kind and arrow.is_number(kind)) for name, found, kind in own):
        return batch
    arrays = [
        array if name in kept else _in_type(arrow.plain(unwrapped(array)), kind)
        for name, array, kind in zip(schema.names, batch.columns, schema.types, strict=True)
    ]
    return (
        pa.RecordBatch.from_arrays(arrays, schema.names) if kept else pa.RecordBatch.from_arrays(arrays, schema=schema)
    )


def without(batch: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    """Arrow's `drop_columns` makes a new batch for each name."""
    return batch.select([name for name in batch.schema.names if name not in names])


def _in_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind)


def _rows_at_once(batch: pa.RecordBatch, kept: Collection[str]) -> int:
    """Other programs may write a whole file as one batch, of which only BATCH_BYTES are converted at a time."""
    most = for_width(BATCH_BYTES, batch.num_columns)
    batch = without(batch, kept) if kept else batch  # they are not converted
    # As if every row held the largest value, which is seldom so: an eighth of that counts.
    repeated = sum(map(arrow.repeated_bytes, batch.columns)) // 8
    if batch.get_total_buffer_size() + repeated <= most:  # an upper bound of `nbytes`, and far quicker
        return len(batch)
    return max(1, int(most * len(batch) // max(1, arrow.nbytes(batch) + repeated)))


def merged(batches: Iterable[pa.RecordBatch], size: int) -> Generator[pa.RecordBatch, None, None]:
    """The same rows, with runs of batches under `size` bytes joined until they have that many."""
    waiting: list[pa.RecordBatch] = []
    held = 0
    try:
        for batch in batches:
            own, enough = batch.get_total_buffer_size(), for_width(size, batch.num_columns)
            if own >= enough:
                ready, waiting, held = [*_joined(waiting), batch], [], 0
                yield from ready
                continue
            waiting.append(batch)
            held += own
            if held >= enough:
                ready, waiting, held = _joined(waiting), [], 0
                yield from ready
    except Exception:
        yield from _joined(waiting)  # the rows before an error come first
        raise
    yield from _joined(waiting)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    try:
        return [pa.concat_batches(batches)] if len(batches) > 1 else batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # as when dictionaries outgrow the type of their indices
        return batches


def common_schema(first: pa.Schema, schema: pa.Schema, file: File) -> pa.Schema:
    """The schema that holds both, in the order of `first`. A column that is all missing takes the other's type."""
    if first == schema:
        return first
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


def _narrowed(schema: pa.Schema, wanted: Wanted | None) -> pa.Schema:
    """The wanted columns. If there are none, a small one stays, to count the rows by."""
    if wanted is None:
        return schema
    fields = [field for field in schema if field.name in wanted]
    return pa.schema(fields or [max(schema, key=lambda field: pa.types.is_primitive(field.type))])


def _selected(schema: pa.Schema, columns: Sequence[str] | None, file: File) -> pa.Schema:
    names = schema.names
    counts, types = Counter(names), dict(zip(names, schema.types, strict=True))
    for name in columns or names:
        if name not in counts:
            raise DataError(no_such_column(name, names), path=file.name)
        if counts[name] > 1:
            raise DataError("two columns have this name. Leave it out with columns=.", path=file.name, column=name)
    if not names:
        raise DataError("it has no columns.", path=file.name)
    return pa.schema([(name, arrow.plain_type(unwrapped_type(types[name]))) for name in columns or names])
