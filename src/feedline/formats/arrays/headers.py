"""Which arrays a file holds, and where their values lie."""

import io
import math
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import DataError, quoted, warn
from feedline.storage.compression import PlainBytes, compression_of
from feedline.storage.file import File
from feedline.storage.zip import members

NUMPY = b"\x93NUMPY"
HEAD_BYTES = 1 << 14  # NumPy refuses a longer header
COLUMN = "array"

_IDX = re.compile(rb"\0\0([\x08\x09\x0b-\x0e])([\x01-\x04])")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@dataclass(frozen=True)
class StoredArray:
    """Its values begin at `start` in the file's plain bytes. With `by_column` they are in Fortran's order."""

    file: File
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    by_column: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize

    def check_size(self, size: int) -> None:
        """`size` is that of the file's plain bytes."""
        if size < self.end:
            problem = f"the array {self.dtype}{list(self.shape)} is cut short. Fetch or save it again."
            raise DataError(problem, path=self.file.name)
        if size > self.end:
            problem = (
                f"it has more bytes after the array {self.dtype}{list(self.shape)}. If several arrays were saved into "
                "it, yield each from np.load(file) in a Reader. Otherwise fetch or save it again."
            )
            raise DataError(problem, path=self.file.name)


def numpy_header(name: str, head: bytes) -> tuple[int, np.dtype[Any], tuple[int, ...], bool]:
    """The fields of a StoredArray after its file, from the first HEAD_BYTES of the `.npy` file of this name."""
    handle = io.BytesIO(head)
    try:
        version = np.lib.format.read_magic(handle)
        read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read(handle)
        if version == (3, 0) and dtype.names:  # as version 2, but in UTF-8
            dtype.names = tuple(field.encode("latin-1").decode() for field in dtype.names)
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
    except Exception as error:  # NumPy lets the errors of Python's own parser through, of many types
        raise DataError(f"its NumPy header is damaged ({error}). Save the array again.", path=name) from None
    return handle.tell(), dtype, shape, by_column


def _idx_array(file: File, head: bytes) -> StoredArray | None:
    if (found := _IDX.match(head)) is None or len(head) < 4 + 4 * (axes := found[2][0]):
        return None
    return StoredArray(file, 4 + 4 * axes, np.dtype(_IDX_TYPES[found[1][0]]), struct.unpack_from(f">{axes}I", head, 4))


def holds_arrays(file: File, head: bytes) -> bool:
    """Whether a file that begins so is evidently one for `Arrays`."""
    if head.startswith(b"PK"):
        return file.name.lower().endswith(".npz")
    if idx := _idx_array(file, head):
        return idx.end == file.size or re.search(r"idx\d|ubyte", file.name) is not None
    return head.startswith(NUMPY)


def arrays_in(file: File) -> dict[str, StoredArray]:
    """By the names of their columns. They have one length."""
    with PlainBytes(file) as source:
        head = source.read(HEAD_BYTES)
    if head.startswith(NUMPY):
        return {
            COLUMN: _checked(
                StoredArray(file, *numpy_header(file.name, head)),
                f"np.load({quoted(file.name, 400)}, allow_pickle=True)",
            )
        }
    if idx := _idx_array(file, head):
        labels = "label" in file.name.rpartition("/")[2] or len(idx.shape) == 1
        return {"label" if labels else "image" if len(idx.shape) > 2 else COLUMN: _checked(idx, "")}
    if (inside := members(file)) is None:
        problem = f"expected a .npy, .npz or idx file, but it begins {quoted(head[:16])}. Choose the files with a glob."
        raise DataError(problem, path=file.name)
    return _zipped(
        file, {name.removesuffix(".npy"): inside[name] for name in sorted(inside, key=lambda name: inside[name].offset)}
    )


def _zipped(file: File, inside: dict[str, File]) -> dict[str, StoredArray]:
    arrays, others = {}, []
    for name, member in inside.items():
        with member.open() as handle:
            head = handle.read(HEAD_BYTES)
        if head.startswith(NUMPY) and (array := StoredArray(member, *numpy_header(member.name, head))).shape:
            arrays[name] = _checked(array, f"np.load({quoted(file.name, 400)}, allow_pickle=True)[{quoted(name)}]")
        else:
            others.append(name)
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if not arrays:
        raise DataError(f"it holds no array with rows, but only {quoted(others, 200)}.", path=file.name)
    if len(set(lengths.values())) > 1:
        longest = [name for name, length in lengths.items() if length == max(lengths.values())]
        raise DataError(
            f"its arrays differ in length, {quoted(lengths, 300)}, so they are no columns of one table. Choose some: "
            f"fl.as_dataset({{name: np.load({quoted(file.name, 400)})[name] for name in {quoted(longest, 400)}}})",
            path=file.name,
        )
    if others:
        warn(f"{file.name}: {quoted(others, 200)} are no arrays with rows, and are left out. np.load gives them.")
    return arrays


def _checked(array: StoredArray, loading: str) -> StoredArray:
    """`loading` is the call that unpickles it."""
    if array.dtype.hasobject:
        call = f"fl.as_dataset({loading}.tolist())"
        problem = f"it holds pickled objects, which can run any code when they are loaded. If you trust it, use {call}"
        raise DataError(problem, path=array.file.name)
    if not array.shape:
        raise DataError("it holds a single value, and no rows. np.load gives it.", path=array.file.name)
    if compression_of(array.file) in (None, "zip"):
        array.check_size(array.file.size)
    return array
