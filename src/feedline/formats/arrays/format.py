"""The Arrays format: mapped for `read`, and read in order for `stream`."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.columns.block import Columns, join
from feedline.columns.column import Column, adopt, take, text_in_arrow
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.windows import stretches
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import Concat
from feedline.data.identity import Identity, digest, spelled
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.streams.chunks import Chunk
from feedline.errors import DataError, quoted, warn
from feedline.formats.arrays.headers import COLUMN, StoredArray, arrays_in
from feedline.formats.blocks import BlockSlice, chunk_of, stride_for
from feedline.formats.format import PACKING, Format, Opener
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.storage.compression import PlainBytes
from feedline.storage.file import COMPRESSION, File, content_digest
from feedline.storage.mapping import mapped
from feedline.storage.remote.address import is_url

Table = dict[str, StoredArray]

_KEPT_HEADERS = 256
_IDX_LABELS = re.compile(r"labels([-.]idx)\d(?=[-.\w]*$)")
_IDX_IMAGES = re.compile(r"images([-.]idx)\d(?=[-.\w]*$)")
_TARGETS = re.compile(r"(?<![a-z])(y|labels?|targets?|masks?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Arrays(Format):
    """NumPy's `.npy` and `.npz` files, and MNIST's idx. The first axis of an array counts its rows.

    An `.npz` has a column for each array. A `.npy` has the column "array", or one for each field of its records. idx
    files of images and of labels that are read together are the columns "image" and "label". Otherwise several files
    give their rows one after another. Nothing is unpickled.

    `read` maps the files into memory, after unpacking compressed ones into the cache folder.

    >>> import numpy as np, feedline as fl
    >>> np.savez("train.npz", x=np.zeros((5, 3), "float32"), y=np.arange(5))
    >>> fl.read("train.npz", fl.Arrays())
    Dataset(5 rows; x: float32[3], y: int64)
    """

    _suffixes: ClassVar[tuple[str, ...]] = (".npy", ".npz")
    _spelling = "Arrays()"

    def _seeks(self, file: File) -> bool:
        return super()._seeks(file) and not file.name.lower().endswith(".npz")

    def _read(self, files: Sequence[File]) -> Dataset:
        groups = [group for group in _grouped(files) if group]
        parts = [ArrayFile(group) for group in groups]
        for part in parts:
            _check_alike(parts[0]._table, part._table)
        _warn_of_targets(files)
        return parts[0] if len(parts) == 1 else Concat(parts)

    def _opener(self, files: Sequence[File]) -> Opener:
        return ArrayOpener(files)


def _grouped(files: Sequence[File]) -> list[list[File]]:
    """For each file, those that make its rows: itself, with its labels if it is idx. Those labels get none."""
    names = {file.name for file in files}
    plain = [re.sub(f"({COMPRESSION})$", "", file.name) for file in files]
    # torchvision leaves each download beside its unpacked copy.
    groups = [[] if name != file.name and name in names else [file] for name, file in zip(plain, files, strict=True)]
    kept = [(name, group) for name, group in zip(plain, groups, strict=True) if group]
    images = {_IDX_IMAGES.sub(r"\1", name): group for name, group in kept if _IDX_IMAGES.search(name)}
    for name, group in kept:
        if _IDX_LABELS.search(name) and (partner := images.get(_IDX_LABELS.sub(r"\1", name))):
            partner.append(group.pop())
    return groups


def _table(group: Sequence[File]) -> Table:
    table = {name: array for file in group for name, array in arrays_in(file).items()}
    if len({array.shape[0] for array in table.values()}) > 1:
        counts = " and ".join(f"{array.shape[0]:,}" for array in table.values())
        problem = f"it and {group[-1].name} have {counts} rows, so they are no pair. Fetch both again."
        raise DataError(problem, path=group[0].name)
    return table


def _outline(table: Table) -> dict[str, str]:
    def kind(dtype: np.dtype[Any]) -> object:
        return {"U": "str", "S": "bytes"}.get(dtype.kind) or dtype.newbyteorder("=")

    return {name: f"{kind(array.dtype)}{list(array.shape[1:]) or ''}" for name, array in table.items()}


def _check_alike(first: Table, table: Table) -> None:
    if _outline(first) != _outline(table):
        one, other = (next(iter(each.values())).file for each in (first, table))
        way_out = "Read them apart."
        if list(first) == list(table) == [COLUMN] and first[COLUMN].shape[0] == table[COLUMN].shape[0]:
            way_out = f"If they are columns, use {_as_columns([one, other])}"
        found = (
            f"its rows are {quoted(_outline(table), 200)}, but those of {one.name} are {quoted(_outline(first), 200)}."
        )
        raise DataError(f"{found} {way_out}", path=other.name)


def _as_columns(files: Sequence[File]) -> str:
    loads = (f'{quoted(PurePath(file.name).stem)}: np.load({quoted(file.name, 400)}, mmap_mode="r")' for file in files)
    return f"fl.as_dataset({{{', '.join(loads)}}})"


def _warn_of_targets(files: Sequence[File]) -> None:
    """x.npy and y.npy may have one shape, and are still no shards."""
    kinds = {bool(_TARGETS.search(PurePath(file.name).stem)): file for file in files if file.name.endswith(".npy")}
    if len(kinds) > 1:
        pair = [kinds[False], kinds[True]]
        warn(f"the rows of {pair[1].name} are joined to those of {pair[0].name}. For columns, use {_as_columns(pair)}")


def _fields(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    """The columns of an array: itself, or else the fields of its records."""
    if values.dtype.names is None:
        yield name, values
    for field in values.dtype.names or ():
        yield from _fields(field if name == COLUMN else f"{name}.{field}", values[field])


def _column(values: Array) -> Column:
    if values.dtype.kind in "US" and values.ndim == 1:
        return pa.array(values.tolist(), pa.large_string() if values.dtype.kind == "U" else pa.large_binary())
    return text_in_arrow(adopt(np.ascontiguousarray(values)))


def _mapped(array: StoredArray) -> tuple[Array, File]:
    """Its values, and the file on a disk that they lie in."""
    data, file = mapped(array.file)
    array.check_size(len(data))
    return np.ndarray(array.shape, array.dtype, data, array.start, order="F" if array.by_column else "C"), file


def _is_usual(values: Array) -> bool:
    """Kernels take only aligned numbers in the machine's own byte order."""
    return values.flags.aligned and values.dtype.isnative and values.dtype.kind in "biuf"


class ArrayFile(Dataset):
    """The arrays of one file, or of a pair of idx files. It holds no open handle, and is pickled as its paths."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files, self._table = files, _table(files)
        maps = {name: _mapped(array) for name, array in self._table.items()}
        self._columns = dict(field for name, (values, _) in maps.items() for field in _fields(name, values))
        self._on_disk = {file for _, file in maps.values()}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made_again(self._files)

    def _files_in_use(self) -> list[str]:
        return [file.path for file in self._on_disk]

    def __len__(self) -> int:
        return next(iter(self._table.values())).shape[0]

    def _fetch(self, request: Request) -> Columns:
        self._check()  # reading a map of a file that was cut would kill the process
        data: dict[Name, Column] = {}
        for name, values in self._columns.items():
            data[name] = take(values, request.indices) if _is_usual(values) else _column(values[request.indices])
        self._check()
        return Columns(data, len(request.indices))

    def _stretches(self, request: Request, length: int) -> Columns | None:
        if not all(map(_is_usual, self._columns.values())):
            return None
        self._check()
        block = stretches(Columns(dict(self._columns.items()), len(self)), request.indices, length)
        self._check()
        return block

    def _check(self) -> None:
        for file in self._on_disk:
            file.open().close()

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        if not set(names) < self._columns.keys():
            return self
        narrow = object.__new__(ArrayFile)
        vars(narrow).update(_files=self._files, _table=self._table, _on_disk=self._on_disk)
        narrow._columns = {name: values for name, values in self._columns.items() if name in names}
        return narrow

    def _origins(self, request: Request) -> Origins:
        return Origins.numbered(request.indices, path=self._files[0].name)

    def _identity(self) -> Identity:
        return Identity(digest("Arrays", content_digest(self._files)))

    def _signature(self) -> str:
        return digest(*self._identity(), *map(spelled, self._files))


class _ArrayReader:
    """Its state is the count of rows that it has given."""

    def __init__(self, table: Table, row: int, stop: int) -> None:
        self._table, self._row, self._stop = table, row, stop
        self._sources: dict[str, PlainBytes | Array] = {}
        with ExitStack() as opened:
            for name, array in table.items():
                # In Fortran's order a row's values lie all over the file. A vast row is not held twice.
                if array.by_column or array.row_bytes > MAX_RECORD_BYTES:
                    self._sources[name] = _mapped(array)[0]
                else:
                    offset = array.start + row * array.row_bytes
                    self._sources[name] = opened.enter_context(PlainBytes(array.file, offset=offset))
            self.close = opened.pop_all().close

    def read(self, count: int) -> BlockSlice | None:
        first, count = self._row, min(count, self._stop - self._row)
        if count <= 0:
            return None
        data: dict[Name, Column] = {}
        for name, array in self._table.items():
            values = self._values(array, self._sources[name], count)
            data.update((field, _column(own)) for field, own in _fields(name, values))
        self._row += count
        return BlockSlice(Columns(data, count), first)

    def _values(self, array: StoredArray, source: PlainBytes | Array, count: int) -> Array:
        if not isinstance(source, PlainBytes):
            array.file.open().close()
            return source[self._row : self._row + count].copy()
        raw = memory.empty(count * array.row_bytes, np.uint8)
        size = source.read_into(raw.data)
        if size < len(raw) or self._row + count == array.shape[0]:  # reading past the end checks a packed file's sum
            array.check_size(array.start + self._row * array.row_bytes + size + len(source.read(1)))
        return np.ndarray((count, *array.shape[1:]), array.dtype, raw)

    def state(self) -> list[int]:
        return [self._row]


class ArrayOpener(Opener):
    def __init__(self, files: Sequence[File]) -> None:
        self._files, self._groups = files, _grouped(files)
        number = next(number for number, group in enumerate(self._groups) if group)
        self._first, self._first_number = _table(self._groups[number]), number
        self._table_of = lru_cache(_KEPT_HEADERS)(self._checked_table)
        _warn_of_targets(files)
        self.row_bytes = sum(array.row_bytes for array in self._first.values())
        self.stride, self.most_bytes = stride_for(self.row_bytes), PACKING * sum(file.size for file in files)
        self.quick = not is_url(files[0].path) and Arrays()._seeks(files[0])

    def _checked_table(self, number: int) -> Table:
        table = self._first if number == self._first_number else _table(self._groups[number])
        if table:
            _check_alike(self._first, table)
        return table

    def count(self, number: int) -> int:
        return next((array.shape[0] for array in self._table_of(number).values()), 0)

    def open(self, number: int, state: list[int] | None, stop: int | None = None) -> _ArrayReader:
        return _ArrayReader(
            self._table_of(number), state[0] if state else 0, self.count(number) if stop is None else stop
        )

    def join(self, pieces: Sequence[tuple[int, BlockSlice]], first: int) -> Chunk:
        return chunk_of(join([piece.block for _, piece in pieces]).to_columns(), self._files, pieces, first)
