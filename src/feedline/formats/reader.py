"""A user's own format: a function that reads one file."""

import io
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import IO, Any, ClassVar, cast

import numpy as np
import pyarrow as pa

from feedline import arguments
from feedline.columns.block import Columns, join, naming
from feedline.columns.column import Column, copied, is_instance, text_in_arrow
from feedline.columns.forms import common_form
from feedline.columns.layout import Name
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.identity import digest, sketch
from feedline.data.origins import Origins
from feedline.data.progress import progress
from feedline.data.request import Request
from feedline.data.streams.chunks import Chunk
from feedline.errors import DataError, StateError, quoted
from feedline.executors.by_value import ByValue
from feedline.formats.blocks import BlockSlice, chunk_of, stride_for
from feedline.formats.decoded import FileOffsets
from feedline.formats.format import PACKING, SAMPLE_BYTES, SAMPLE_FILES, SAMPLE_ROWS, STRIDE_BYTES, Format, Opener
from feedline.storage.compression import PlainBytes, compression_of
from feedline.storage.file import File


@dataclass(frozen=True)
class Reader(Format):
    r"""Your own format. `read` holds the rows in memory; `stream` reads a file again from its start to resume in it.

    Args:
        fn: Gets each file, open for reading bytes and unpacked if it is compressed. It yields batches of any size:
            Arrow batches or tables, data frames, or dicts of columns. It must give the same rows each time.

    >>> import pathlib, feedline as fl
    >>> _ = pathlib.Path("genes.fasta").write_text(">one\nACGT\n>two\nTTA\n")
    >>> def fasta(file):
    ...     lines = file.read().decode().split()
    ...     yield {"name": [line[1:] for line in lines[::2]], "bases": lines[1::2]}
    >>> fl.read("genes.fasta", fl.Reader(fasta))[1]
    {'name': 'two', 'bases': 'TTA'}
    """

    fn: Callable[[IO[bytes]], Iterable[Any]]

    _suffixes: ClassVar[tuple[str, ...]] = ()
    _spelling = "Reader()"

    def __post_init__(self) -> None:
        if isinstance(self.fn, ByValue):  # copy.copy hands over what `__reduce__` gave without pickling it
            object.__setattr__(self, "fn", self.fn.function)
        arguments.function("fn", self.fn)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (ByValue(self.fn),)

    @property
    def _function_name(self) -> str:
        function = getattr(self.fn, "func", self.fn)
        return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__qualname__)}"

    @property
    def _options(self) -> str:
        """It names stored counts of rows, so it has what shows of the function, and not the address in its `repr`."""
        function = getattr(self.fn, "func", self.fn)
        code = getattr(function, "__code__", None)
        values = [getattr(self.fn, name, None) for name in ("args", "keywords", "__defaults__", "__kwdefaults__")]
        values += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        return f"[{self._function_name}, {digest(sketch(values), code and (code.co_code, sketch(code.co_consts)))}]"

    def _seeks(self, file: File) -> bool:
        return False

    def _read(self, files: Sequence[File]) -> Dataset:
        blocks: list[Columns] = []
        counts = []
        with progress(f"reading {files[0].name}", len(files)) as advance:
            for file in files:
                counts.append(0)
                for block in _blocks(self.fn, file, blocks[0] if blocks else None):
                    blocks.append(block)
                    counts[-1] += len(block)
                advance(1)
        return ReaderRows(_joined(blocks, files), FileOffsets.of(files, counts))

    def _opener(self, files: Sequence[File]) -> Opener:
        return _ReaderOpener(self.fn, files)


class ReaderRows(Table):
    """Known by their values, since a change to the function would not show in the files."""

    def __init__(self, block: Columns, offsets: FileOffsets) -> None:
        super().__init__(block)
        self._offsets = offsets

    def _origins(self, request: Request) -> Origins:
        return self._offsets.origins(request.indices)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        table = super()._only(names)
        return self if table is self else ReaderRows(cast(Table, table)._block, self._offsets)


def _joined(blocks: list[Columns], files: Sequence[File]) -> Columns:
    if not blocks:
        raise DataError("the Reader's function yields no rows for any file.", path=files[0].name)
    return join(blocks).to_columns()


def _blocks(
    fn: Callable[[IO[bytes]], Iterable[Any]], file: File, like: Columns | None
) -> Generator[Columns, None, None]:
    """What the function yields, with the columns of `like`. None is empty."""
    rows = 0
    raw = _Unpacked(file) if compression_of(file) else file.open()
    raw.name = file.name  # type: ignore[attr-defined]
    with io.BufferedReader(raw) as handle:
        batches: Any = None
        try:
            batches = fn(handle)
            for batch in [batches] if _is_batch(batches) or not isinstance(batches, Iterable) else batches:
                if len(block := _as_columns(batch)):
                    like = like or block
                    if block.data.keys() != like.data.keys():
                        raise DataError(
                            f"the Reader's function yields the columns {quoted(list(block.data), 200)} after "
                            f"{quoted(list(like.data), 200)}. Yield the same ones, with None for a missing value."
                        )
                    rows += len(block)
                    yield block
        except Exception as error:
            if isinstance(error, DataError):
                error.path = error.path or file.name
            else:
                error.add_note(f"Raised while the Reader's function read {file.name}, after {rows:,} rows.")
            raise
        finally:
            if isinstance(batches, Generator):
                batches.close()
    file.open().close()  # which refuses a file that has changed meanwhile


def _is_batch(value: Any) -> bool:
    frame = is_instance(value, "pandas", "DataFrame") or is_instance(value, "polars", "DataFrame")
    return frame or isinstance(value, Mapping | pa.RecordBatch | pa.Table)


def _as_columns(batch: Any) -> Columns:
    if not _is_batch(batch):
        raise TypeError(f"a Reader's function must yield Arrow batches or dicts of columns, not {quoted(batch)}")
    try:
        block = Columns.adopt(batch)
    except TypeError as error:
        raise TypeError(f'{error}. To yield one row, put each value in a list: {{"text": [text]}}') from None
    if not isinstance(batch, Mapping):
        return block
    return block.having({name: _own(column) for name, column in block.data.items()})


def _own(column: Column) -> Column:
    """The function may fill the same arrays again for its next batch."""
    if isinstance(column, Spans):
        return Spans.of(column.gathered())
    if isinstance(column, list):
        return text_in_arrow(copied(column))
    return column.copy() if isinstance(column, np.ndarray) else column


class _Unpacked(io.RawIOBase):
    """A compressed file's plain bytes. To seek backwards, it starts again."""

    def __init__(self, file: File) -> None:
        self._file, self._source, self._at = file, PlainBytes(file), 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, buffer: Any) -> int:
        count = self._source.read_into(memoryview(buffer).cast("B"))
        self._at += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(STRIDE_BYTES):
            pass
        target = offset if whence == io.SEEK_SET else self._at + offset
        if target < self._at:
            self._source.close()
            self._source, self._at = PlainBytes(self._file), 0
        while self._at < target and self.read(min(target - self._at, STRIDE_BYTES)):
            pass
        return self._at

    def close(self) -> None:
        self._source.close()
        super().close()


class _FileRows:
    """Its state is the count of rows that it has given."""

    def __init__(self, blocks: Generator[Columns, None, None], start: int, file: File) -> None:
        self._blocks, self._next, self._file = blocks, start, file
        self._block, self._end = Columns({}, 0), 0  # the latest block, and the count of rows up to its end

    def read(self, count: int) -> BlockSlice | None:
        while self._end <= self._next:
            if (block := next(self._blocks, None)) is None:
                if self._end < self._next:
                    raise StateError(
                        f"the state is at row {self._next} of {self._file.name}, for which the Reader's function now "
                        f"yields only {self._end}. To resume, it must yield the same rows each time."
                    )
                return None
            self._block, self._end = block, self._end + len(block)
        first, start = self._next, len(self._block) - (self._end - self._next)
        self._next = min(self._end, first + count)
        return BlockSlice(self._block.sliced(slice(start, start + self._next - first)), first)

    def state(self) -> list[int]:
        return [self._next]

    def close(self) -> None:
        self._blocks.close()


class _ReaderOpener(Opener):
    quick = True  # the function is never called on two threads at once

    def __init__(self, fn: Callable[[IO[bytes]], Iterable[Any]], files: Sequence[File]) -> None:
        self._fn, self._files = fn, files
        blocks: list[Columns] = []
        rows = size = 0
        for number, file in enumerate(files):
            if rows >= SAMPLE_ROWS or size >= SAMPLE_BYTES or (rows and number >= SAMPLE_FILES):
                break
            with closing(_blocks(fn, file, blocks[0] if blocks else None)) as found:
                while rows < SAMPLE_ROWS and size < SAMPLE_BYTES and (block := next(found, None)):
                    blocks.append(block)
                    rows, size = rows + len(block), size + block.nbytes
        self._like = _joined(blocks, files).take(np.arange(1)).detached()
        self.row_bytes, self.most_bytes = size / rows, PACKING * sum(file.size for file in files)
        self.stride = stride_for(self.row_bytes)

    def open(self, number: int, state: list[int] | None) -> _FileRows:
        file = self._files[number]
        return _FileRows(_blocks(self._fn, file, self._like), state[0] if state else 0, file)

    def join(self, pieces: Sequence[tuple[int, BlockSlice]], first: int) -> Chunk:
        block = join([piece.block for _, piece in pieces]).to_columns()
        data = {}
        for name, usual in self._like.data.items():  # so that a batch's types do not depend on which rows it has
            with naming(name):
                form = common_form([usual, block[name]])
                data[name] = block[name] if form is None else form.fit(block[name])
        return chunk_of(Columns(data, len(block)), self._files, pieces, first)
