"""How each format turns blocks of rows into bytes."""

import bz2
import io
import json
import lzma
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns, naming
from feedline.columns.column import describe, storable
from feedline.data.traits import Traits
from feedline.errors import DataError, at_row, blame, blamed, quoted
from feedline.formats.columnar.format import ColumnarFormat
from feedline.formats.columnar.hf_types import converted, described
from feedline.formats.columnar.parquet import Parquet
from feedline.formats.format import for_width
from feedline.formats.jsonl.format import JSONL
from feedline.formats.records.parser import MOST_CELLS
from feedline.formats.tfrecord.format import TFRecord

# With these, each block is compressed on its own, so that no shard keeps a compressor of many MB. gzip and zlib files
# are one stream instead, which TensorFlow needs.
_BLOCKWISE: dict[str | None, Callable[[Any], Any]] = {
    "zstd": lambda data: pa.compress(data, "zstd"),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


class OutputFile(io.RawIOBase):
    """A shard. Writes wait in memory for `save`, which alone opens the file, so any number of shards can be begun."""

    def __init__(self, path: Path, compression: str | None) -> None:
        path.touch()
        self.path, self._compression = path, compression
        self._deflater: Any = None
        self._waiting: list[Any] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._waiting.append(data)
        return memoryview(data).nbytes

    def save(self, last: bool = False) -> None:
        pieces, self._waiting = self._waiting, []
        if self._compression in _BLOCKWISE:
            pieces = [_BLOCKWISE[self._compression](b"".join(pieces))]
        elif self._compression:
            self._deflater = self._deflater or zlib.compressobj(wbits=31 if self._compression == "gzip" else 15)
            pieces = [self._deflater.compress(piece) for piece in pieces] + ([self._deflater.flush()] if last else [])
        with self.path.open("r+b") as handle:  # with "ab", a deleted file would be made again, without its start
            handle.seek(0, os.SEEK_END)
            handle.writelines(pieces)
            if last:
                self._deflater = None
                handle.flush()
                os.fsync(handle.fileno())  # before it is renamed, so that a power cut leaves no empty file


class Encoder(ABC):
    """Writes blocks in one format. All the shards share one encoder."""

    def prepare(self, block: Columns) -> None:  # noqa: B027
        """Called with each block before its rows are dealt to shards."""

    @abstractmethod
    def add(self, block: Columns, output: OutputFile) -> None: ...

    def finish(self, output: OutputFile) -> None:  # noqa: B027
        """Write what ends the file."""

    def types(self) -> dict[str, str]:
        """The type that the files give each column, where the first block has settled one."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release what is held for files that were not finished."""


class ExampleEncoder(Encoder):
    def __init__(self, format: TFRecord) -> None:
        self._features = format.features

    def add(self, block: Columns, output: OutputFile) -> None:
        from feedline.formats.tfrecord.encoding import encode

        for first, part in _parts(block, MOST_CELLS // 16):
            with counting_from(first):
                output.write(encode(part, self._features))


class JsonEncoder(Encoder):
    def __init__(self, format: JSONL) -> None:
        if format.schema is not None or format.encoding != "utf-8":
            raise ValueError("write takes no schema or encoding: it writes the columns' own types, in UTF-8")
        self._dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_python_numbers).encode

    def add(self, block: Columns, output: OutputFile) -> None:
        for first, part in _parts(Columns(block.data, len(block)), MOST_CELLS // 256):
            with counting_from(first):
                output.write(b"".join(self._line(row, number) for number, row in enumerate(part.to_rows())))

    def _line(self, row: dict[Any, Any], number: int) -> bytes:
        try:
            text = self._dumps(row)
        except (TypeError, ValueError):
            for name, value in row.items():
                try:
                    row[name] = _without_nan(value)
                    self._dumps(row[name])
                except (TypeError, ValueError):
                    problem = f"JSON cannot hold {quoted(value)}. Convert it in a map, or write Parquet."
                    raise blame(DataError(problem, column=name), number) from None
            text = self._dumps(row)
        return text.encode(errors="backslashreplace") + b"\n"  # a lone surrogate, as JSON escapes it


class BatchEncoder(Encoder):
    """Parquet or Arrow, in the first block's types. After a user's code, later lists may have other lengths."""

    def __init__(self, format: ColumnarFormat, traits: Traits) -> None:
        self._parquet, self._traits = isinstance(format, Parquet), traits
        self._schema: pa.Schema | None = None
        self._written = pa.schema([])  # the same, with Hugging Face's types where columns have them
        self._writers: dict[OutputFile, Any] = {}

    def prepare(self, block: Columns) -> None:
        if self._schema is None:
            types = {name: array.type for name, array in _arrays(block).items()}
            varying = self._traits.user_code
            self._schema = pa.schema({str(name): _ragged(t) if varying else t for name, t in types.items()})
            self._written = described(self._schema, self._traits)

    def add(self, block: Columns, output: OutputFile) -> None:
        assert self._schema is not None
        arrays = [_cast(array, self._schema.field(str(name)).type, name) for name, array in _arrays(block).items()]
        arrays = list(map(converted, arrays, self._written.types))
        self._writer(output).write_batch(pa.RecordBatch.from_arrays(arrays, schema=self._written))

    def finish(self, output: OutputFile) -> None:
        self._writer(output).close()
        del self._writers[output]

    def types(self) -> dict[str, str]:
        return {field.name: describe(pa.nulls(0, field.type)) for field in self._schema or ()}

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _writer(self, output: OutputFile) -> Any:
        if output not in self._writers and self._parquet:
            import pyarrow.parquet

            self._writers[output] = pyarrow.parquet.ParquetWriter(output, self._written)
        elif output not in self._writers:
            self._writers[output] = pa.ipc.new_file(output, self._written)
        return self._writers[output]


@contextmanager
def counting_from(first: int) -> Iterator[None]:
    """Add `first` to the row of any error, for code that sees only the rows from `first` on."""
    try:
        yield
    except DataError as error:
        position = blamed(error)
        at_row(error, None if position is None else first + position)
        raise


def _parts(block: Columns, cells: int) -> Iterator[tuple[int, Columns]]:
    step = max(1, for_width(cells, len(block.data)) // max(1, len(block.data)))
    for first in range(0, len(block), step):
        yield first, rows_of(block, first, min(first + step, len(block)))


def rows_of(block: Columns, start: int, stop: int) -> Columns:
    return Columns({name: column[start:stop] for name, column in block.data.items()}, stop - start)


def _python_numbers(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value.tolist()
    raise TypeError


def _without_nan(value: Any) -> Any:
    """NaN is how a missing float is held, and null is how JSON says so."""
    if isinstance(value, np.ndarray | np.generic):
        value = _python_numbers(value)
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and value != value else value


def _arrays(block: Columns) -> dict[Any, pa.Array]:
    arrays = {}
    for name, column in block.data.items():
        with naming(name):
            arrays[name] = storable(column)
    return arrays


def _ragged(kind: pa.DataType) -> pa.DataType:
    return pa.large_list(kind.value_type) if pa.types.is_fixed_size_list(kind) else kind


def _cast(array: pa.Array, kind: pa.DataType, name: Any) -> pa.Array:
    """To `kind`, the type of the first block, if that changes no value."""
    if array.type == kind:
        return array
    have, want = arrow.leaf_type(array.type), arrow.leaf_type(kind)
    empty = arrow.is_list(array.type) and not len(array.flatten())
    if have == want or pa.types.is_null(have) or empty or (pa.types.is_integer(have) and arrow.is_number(want)):
        try:
            if not pa.types.is_boolean(want) or not pa.types.is_integer(have):
                return array.cast(kind)
        except pa.ArrowException:
            pass
    numbers = arrow.is_number(have) and (arrow.is_number(want) or pa.types.is_null(want))
    castable = numbers and len(arrow.shape_of(array.type)) == len(arrow.shape_of(kind))
    way_out = "Cast the column." if castable else "Give all rows a value of one type in a map, or write JSONL."
    problem = f"the first rows were {describe(pa.nulls(0, kind))}, but later ones are {describe(array)}. {way_out}"
    raise DataError(problem, column=name)
