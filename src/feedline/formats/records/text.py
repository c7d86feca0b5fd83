"""What the text formats share: a file's first lines, its encoding, and columns of strings."""

import codecs
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.errors import DataError, quoted
from feedline.formats.records.parser import Fault, Faults, Records
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.kernels.parse.kinds import NO_BYTE
from feedline.storage.compression import PlainBytes
from feedline.storage.file import File

MAX_HEAD_BYTES = MAX_RECORD_BYTES // 4
NAME_THE_ENCODING = 'If the file has another encoding, name it with encoding=, such as "cp1252" or "utf-16".'


def check_encoding(value: Any) -> None:
    if not isinstance(value, str):
        raise TypeError(f'encoding must be a name such as "latin-1", not {quoted(value)}')
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError(f'encoding must be one that Python knows, such as "latin-1", not {quoted(value)}') from None


def read_head(file: File, encoding: str, size: int, lines: int = 0) -> tuple[bytes, int, bool]:
    """The first `size` bytes or `lines` lines, past any byte-order mark; their offset; and whether the file ends."""
    with PlainBytes(file, encoding) as source:
        head = source.read(size)
        while len(head) == size < MAX_HEAD_BYTES and max(head.count(b"\n"), head.count(b"\r")) < lines:
            head += source.read(size)
            size *= 2
    offset = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:4]:
        problem = f"expected {encoding} text, found the bytes {quoted(head[:12])}. {NAME_THE_ENCODING}"
        raise DataError(problem, path=file.name, record=1)
    return head[offset:], offset, len(head) < size


def is_blank(file: File, encoding: str) -> bool:
    """Whether the file has nothing but white space, as a shard may that a filter left no rows for."""
    head, _, final = read_head(file, encoding, 4096)
    return final and not head.strip()


def encoding_fault(raw: bytes) -> Fault | None:
    try:
        raw.decode()
    except UnicodeDecodeError as error:
        near = raw[max(0, error.start - 12) : error.end + 12]
        return Fault(f"found bytes that are not valid text, in {quoted(near, 100)}. {NAME_THE_ENCODING}")
    return None


def encoding_faults(records: Records) -> Faults:
    """The records that are not UTF-8. They must be in their file's order."""
    if _is_text(strings(records.extent, np.array([0, len(records.extent)]))):
        return {}
    return {row: fault for row in range(len(records)) if (fault := encoding_fault(records.raw(row)))}


def stray_line_end(records: Records) -> tuple[int, str] | None:
    """The first record that ends in the rarer way, if some end in a lone CR and some in LF; and the usual line end."""
    data, ends = records.data, records.ends[records.ends + 1 < len(records.data)]
    returns = data[ends] == ord("\r")
    if not returns.any() or not (lone := returns & (data[ends + 1] != ord("\n"))).any():
        return None
    # By all the bytes at hand, since the records may be few of those that were read together.
    feeds, all_returns = (np.flatnonzero(data == ord(byte)) for byte in "\n\r")
    pairs = int((data[feeds[feeds > 0] - 1] == ord("\r")).sum())
    if len(all_returns) - pairs > 2 * len(feeds):
        return None if lone.all() else (int(lone.argmin()), "\r")
    return int(lone.argmax()), "\r\n" if 2 * pairs > len(feeds) else "\n"


def copy_spans(
    data: Array, starts: Array, ends: Array, styles: Array | None = None, quote: int = NO_BYTE, escape: int = NO_BYTE
) -> tuple[Array, Array]:
    """The spans' bytes end to end, and their offsets."""
    from feedline.kernels.parse.delimited import copy_text

    starts, ends = np.ascontiguousarray(starts), np.ascontiguousarray(ends)
    styles = np.zeros(len(starts), np.uint8) if styles is None else np.ascontiguousarray(styles)
    out, offsets = memory.empty(int((ends - starts).sum()), np.uint8), np.empty(len(starts) + 1, np.int64)
    copy_text(data, starts, ends, styles, quote, out, offsets, escape)
    return out, offsets


def strings(text: Array, offsets: Array, missing: Array | None = None, *, binary: bool = False) -> pa.Array:
    buffers = [validity(missing), pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary() if binary else pa.large_string(), len(offsets) - 1, buffers)


def checked_strings(text: Array, offsets: Array, missing: Array | None, name: str, faults: Faults) -> pa.Array:
    """A column of strings. A row that is not UTF-8 is added to `faults`, and blanked."""
    column = strings(text, offsets, missing)
    if not _is_text(column):
        for row in range(len(column)):
            cell = text[offsets[row] : offsets[row + 1]]
            if fault := encoding_fault(cell.tobytes()):
                faults.setdefault(row, Fault(fault.problem, name))
                cell[:] = ord(" ")
    return column


def validity(missing: Array | None) -> pa.Buffer | None:
    if missing is None or not missing.any():
        return None
    return pa.py_buffer(np.packbits(~missing, bitorder="little"))


def _is_text(column: pa.Array) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
