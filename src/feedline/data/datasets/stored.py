"""Rows saved in a folder of Arrow files, and memory-mapped. Opening one runs no code from it."""

import json
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns, join, naming
from feedline.columns.column import storable
from feedline.columns.layout import Layout, Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.datasets.concat import ChunkedTable
from feedline.data.datasets.table import Table
from feedline.data.identity import Identity
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.errors import DataError
from feedline.executors.cores import default_threads
from feedline.storage.publish import use
from feedline.storage.remote.retries import map_concurrently

VERSION = 2  # which added the manifest's list of other files
MANIFEST = "manifest.json"
DAMAGE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)
CHECKED_BYTES = 1 << 30  # in a larger folder, only parts that were written to since are read whole on opening
PART_BYTES = 1 << 27  # writing holds about twice this; a fetch does some Python work for each part that it touches
COPIED_ROW_BYTES = 1 << 26  # a larger row is a whole file of tokens, which may not fit into memory
_UNSAVED = "cannot be saved in a folder. Turn such values into numbers, text, bytes or JSON, or cache in memory."


def write_blocks(
    path: Path, blocks: Iterable[Columns], note: Any = None, add_files: Callable[[Path], None] = lambda path: None
) -> None:
    """Make the folder `path`. Give at least one block, if only an empty one. `note` is JSON for `read_note`.

    After the last block, `add_files` may write other files there, which `is_whole` then checks too.
    """
    path.mkdir()
    parts = []
    for number, block in enumerate(_parts(blocks)):
        file = path / f"part-{number:05}.arrow"
        arrays = []
        for name, column in block.data.items():
            with naming(name):
                arrays.append(storable(column, _UNSAVED))
        batch = pa.RecordBatch.from_arrays(arrays, names=[str(name) for name in block.data])
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        objects = [name for name, column in block.data.items() if isinstance(column, list)]
        parts.append({**_entry(file), "columns": list(block.data), "objects": objects})
    add_files(path)
    others = [_entry(file) for file in sorted(path.iterdir()) if file.suffix != ".arrow"]
    manifest = {"version": VERSION, "parts": parts, "others": others, "note": note}
    (path / MANIFEST).write_text(json.dumps({**manifest, "crc32": _seal(manifest)}, indent=1), encoding="utf-8")


def read_note(path: Path) -> Any:
    return _manifest(path)["note"]


def is_whole(path: Path) -> bool:
    """Whether the folder is sound. One that a newer release wrote is an error, so that it is not written over."""
    try:
        manifest = _manifest(path)
        parts = manifest["parts"] + manifest.get("others", [])
        small = sum(part["bytes"] for part in parts) <= CHECKED_BYTES
        suspects = [part for part in parts if small or _file(path, part).stat().st_mtime_ns != part["modified"]]
        threads = default_threads() if len(manifest["parts"]) > 1 else 0
        found = map_concurrently(_checksum, [_file(path, part) for part in suspects], threads=threads)
        return found == [part["crc32"] for part in suspects] and bool(_open(path))
    except DAMAGE:
        return False


class Stored(Dataset):
    """The rows of a folder that `write_blocks` made. `times` are its parts' when they were last known to be sound."""

    def __init__(self, path: Path, layout: Layout | None = None, times: Sequence[int] = ()) -> None:
        self._path = Path(path).absolute()
        self._layout = layout
        try:
            parts = _open(self._path)
        except DAMAGE as error:
            raise damaged(path, error) from None
        self._files = [file for file, _ in parts]
        for file, time in zip(self._files, times, strict=False):
            file.modified = time
        tables = [_Part(Columns(block.data, len(block), layout), file) for file, block in parts]
        self._rows = tables[0] if len(tables) == 1 else ChunkedTable(tables)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._made_again(self._path, self._layout, [file.modified for file in self._files])

    def _files_in_use(self) -> list[Path]:
        return [self._path]

    def __len__(self) -> int:
        return len(self._rows)

    def _fetch(self, request: Request) -> Columns:
        return self._rows._fetch(request).to_columns()

    def _stretches(self, request: Request, length: int) -> Columns | None:
        return self._rows._stretches(request, length)

    def _origins(self, request: Request) -> Origins:
        return Origins.numbered(request.indices, path=str(self._path))

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        return self._rows._only(names)

    def _lengths(self, indices: Array) -> Array | None:
        return self._rows._lengths(indices)

    def _identity(self) -> Identity:
        return self._rows._identity()


def fetch_mapped(fetch: Callable[[Request], Columns], request: Request, guard: AbstractContextManager[None]) -> Columns:
    """Rows of a mapped file, which may be read only inside `guard`. Ragged ones point into it until they are copied."""
    if request.guards is not None:
        request.guards.enter_context(guard)
        return fetch(request)
    with guard:
        block = fetch(request)
        ragged = sum(column.nbytes for column in block.data.values() if isinstance(column, Spans))
        return block.compact() if ragged and ragged <= len(block) * COPIED_ROW_BYTES else block


class MappedFile:
    """A mapped file. Unlike a source, it may be deleted or replaced, since the map keeps the old one, or touched."""

    def __init__(self, path: Path, status: os.stat_result, checksum: int) -> None:
        self._path, self.checksum = path, checksum
        self._inode, self._size, self.modified = status.st_ino, status.st_size, status.st_mtime_ns
        use(path, self)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Wrap every read of the map: a cut before it would kill the process, and a write would give other rows."""
        self._check()
        try:
            yield
        finally:
            self._check()

    def _check(self) -> None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return
        if status.st_ino == self._inode and (status.st_size, status.st_mtime_ns) != (self._size, self.modified):
            if status.st_size != self._size or _checksum(self._path) != self.checksum:
                raise damaged(self._path.parent, f"{self._path.name} has changed")
            self.modified = status.st_mtime_ns


class _Part(Table):
    """Columns that point into a mapped file. They are pickled as a plain Table."""

    def __init__(self, block: Columns, file: MappedFile) -> None:
        super().__init__(block)
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        with self._file.unchanged():
            return Table, (self._block,)

    def _fetch(self, request: Request) -> Columns:
        return fetch_mapped(super()._fetch, request, self._file.unchanged())

    def _stretches(self, request: Request, length: int) -> Columns | None:
        with self._file.unchanged():
            return super()._stretches(request, length)

    def _only(self, names: Collection[Name], whole: bool = False) -> Dataset:
        table = super()._only(names)
        return self if table is self else _Part(cast(Table, table)._block, self._file)

    def _identity(self) -> Identity:
        with self._file.unchanged():
            return super()._identity()

    def _signature(self) -> str:
        with self._file.unchanged():
            return super()._signature()


def damaged(path: Path, cause: object) -> DataError:
    problem = f"this cache was deleted or damaged while it was in use ({cause}). Build the dataset again."
    return DataError(problem, path=str(path))


def _manifest(path: Path) -> Any:
    manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
    if manifest["version"] > VERSION:
        problem = f"this cache has format version {manifest['version']}, from a newer release. Upgrade feedline."
        raise DataError(problem, path=str(path))
    if manifest.pop("crc32") != _seal(manifest):
        raise ValueError(f"{MANIFEST} is damaged")
    return manifest


def _entry(file: Path) -> dict[str, Any]:
    stat = file.stat()
    return {"file": file.name, "bytes": stat.st_size, "modified": stat.st_mtime_ns, "crc32": _checksum(file)}


def _seal(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def _file(path: Path, part: dict[str, Any]) -> Path:
    return path / Path(part["file"]).name


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as handle:
        while data := handle.read(1 << 20):
            checksum = zlib.crc32(data, checksum)
    return checksum


def _open(path: Path) -> list[tuple[MappedFile, Columns]]:
    parts = []
    for part in _manifest(path)["parts"]:
        # The mapping outlives the handle, for as long as an array points into it.
        with pa.memory_map(str(_file(path, part))) as source:
            if source.size() != part["bytes"]:
                raise ValueError(f"{part['file']} has {source.size()} bytes instead of {part['bytes']}")
            file = MappedFile(_file(path, part), os.fstat(source.fileno()), part["crc32"])
            batch = pa.ipc.open_file(source).get_batch(0)
        batch.validate()
        for array in batch.columns:
            if arrow.is_list(array.type) and (arrow.list_lengths(array) < 0).any():  # kernels trust the offsets
                raise ValueError(f"{part['file']} is damaged")
        data = {
            name: array if name in part["objects"] else arrow.from_arrow(array, square=False)
            for name, array in zip(part["columns"], batch.columns, strict=True)
        }
        parts.append((file, Columns(data, len(batch))))
    return parts


def _parts(blocks: Iterable[Columns]) -> Iterator[Columns]:
    waiting: list[Columns] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += block.nbytes
        if size >= PART_BYTES:
            yield join(waiting).to_columns()
            waiting, size = [], 0
    if waiting:
        yield join(waiting).to_columns()
