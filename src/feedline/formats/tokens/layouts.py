"""Where the documents lie in a file of tokens. Kernels trust the result, so all of it is checked against the file."""

import io
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from feedline.columns.memory import Array
from feedline.columns.spans import offsets_of
from feedline.errors import DataError

MEGATRON = b"MMIDIDX\0\0"
NUMPY = b"\x93NUMPY"

_HEADER = struct.Struct("<9sQBQQ")
_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # forks disagree on the others
_LLM_C = struct.Struct("<iii1012x")  # a magic number, a version and the count of tokens
_LLM_C_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}


class Layout(NamedTuple):
    """The tokens begin at the byte `start`, and document `i` is those from `offsets[i]` to `offsets[i + 1]`."""

    dtype: np.dtype[Any]
    start: int
    offsets: Array


def megatron(index: Array, name: str, size: int) -> Layout:
    """From the bytes of the index called `name`, whose tokens take `size` bytes."""
    if bytes(index[: len(MEGATRON)]) != MEGATRON:
        raise DataError(
            "this is no index of Megatron's mmap format, which begins with MMIDIDX. Preprocess the data again with "
            "that format, or move this file away to read its .bin as a flat array.",
            path=name,
        )
    damaged = DataError("this index is damaged or cut short. Fetch or build it again.", path=name)
    if len(index) < _HEADER.size:
        raise damaged
    _, version, code, sequences, documents = _HEADER.unpack(bytes(index[: _HEADER.size]))
    if version != 1 or code not in _CODES:
        raise DataError(
            f"this index has version {version} and the type code {code}, but only version 1 with integer tokens (the "
            f"codes {', '.join(map(str, _CODES))}) can be read. Preprocess the data again with such a type.",
            path=name,
        )
    edges = np.cumsum([_HEADER.size, 4 * sequences, 8 * sequences, 8 * documents], dtype=object)
    if len(index) not in (edges[-1], edges[-1] + sequences):  # multimodal data has a byte more for each sequence
        raise damaged
    dtype = np.dtype(_CODES[code])
    sizes, pointers, firsts = (
        index[edges[i] : edges[i + 1]].view(kind) for i, kind in enumerate(["<i4", "<i8", "<i8"])
    )
    offsets = offsets_of(sizes)
    if sizes.min(initial=0) < 0 or not np.array_equal(pointers, offsets[:-1] * dtype.itemsize):
        raise damaged
    if documents and (firsts[0] != 0 or firsts[-1] > sequences or (firsts[1:] < firsts[:-1]).any()):
        raise damaged
    if int(offsets[-1]) * dtype.itemsize != size:
        raise DataError(
            f"this index lists {offsets[-1]:,} tokens of {dtype}, but its .bin has {size:,} bytes. One of them is cut "
            "short, or they are not a pair. Fetch both again.",
            path=name,
        )
    # Some writers never end a document: each sequence after the last that was ended is then one.
    rest = offsets[int(firsts[-1]) + 1 :] if documents else offsets
    return Layout(dtype, 0, np.concatenate([offsets[firsts], rest]))


def flat(data: Array, name: str, dtype: np.dtype[Any] | None) -> Layout:
    """One document, or one for each row of a NumPy matrix. `dtype` is for a file that has no header."""
    if bytes(data[: len(NUMPY)]) == NUMPY:
        return _numpy(data, name)
    start, count = 0, None
    if len(data) >= _LLM_C.size:
        magic, version, listed = _LLM_C.unpack(bytes(data[: _LLM_C.size]))
        if (magic, version) in _LLM_C_TYPES:
            dtype, start, count = np.dtype(_LLM_C_TYPES[magic, version]), _LLM_C.size, listed
    if dtype is None:
        raise DataError(
            "this file has no .idx beside it and no header, so the type of its tokens is unknown. For a flat array, "
            'name it, as in Tokens(dtype="uint16").',
            path=name,
        )
    found, rest = divmod(len(data) - start, dtype.itemsize)
    if rest or count not in (None, found):
        expected = "a whole number of" if count is None else f"a header and {count:,}"
        problem = f"its {len(data):,} bytes are not {expected} {dtype} tokens. It is cut short, or of another type."
        raise DataError(problem, path=name)
    return Layout(dtype, start, np.array([0, found], np.int64))


def _numpy(data: Array, name: str) -> Layout:
    head = io.BytesIO(bytes(data[: 1 << 14]))
    try:
        early = np.lib.format.read_magic(head) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if early else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read(head)
    except Exception as error:  # NumPy lets the errors of Python's own parser through, of many types
        raise DataError(f"its NumPy header is damaged ({error}). Save the array again.", path=name) from None
    if dtype.kind not in "iu" or not dtype.isnative or len(shape) not in (1, 2) or by_column or min(shape) < 0:
        raise DataError(
            f"tokens are a vector or matrix of integers, in C order and this machine's byte order, but this array is "
            f"{dtype}{list(shape)}{', in Fortran order' if by_column else ''}. Convert it, and save it again.",
            path=name,
        )
    if head.tell() + math.prod(shape) * dtype.itemsize != len(data):
        raise DataError("this array is cut short, or has bytes after its end. Fetch or save it again.", path=name)
    return Layout(dtype, head.tell(), np.arange(math.prod(shape[:-1]) + 1, dtype=np.int64) * shape[-1])
