"""What the end of a Parquet or Arrow file tells of its row groups or batches, without reading their rows."""

import struct
import zlib
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedline.columns.memory import Array
from feedline.storage.file import HEAD_BYTES, File

_LEAST_TAIL, _USUAL_TAIL, _MOST_TAIL = 1 << 13, 1 << 16, 1 << 20
_VARYING_BYTES = 1 << 14  # by which footers may well differ, since they hold the least and the greatest texts
_BLOCK = np.dtype([("start", "<i8"), ("header", "<i4"), ("padding", "<i4"), ("body", "<i8")])


class Footer(NamedTuple):
    """`sizes` and `rows` have an entry for each row group or batch. Sizes count only in proportion to each other."""

    file: File  # it keeps what opening the file reads again
    sizes: Array
    rows: Array
    length: int  # of the footer, in bytes
    checksum: int
    parsed: Any  # Parquet's metadata, or the start and end of each Arrow batch


def parquet_footer(file: File, likely: int | None) -> Footer | None:
    """None if the file does not end in one. `likely` is the length of another file's."""
    from pyarrow.parquet import read_metadata

    if (raw := _raw_footer(_keeping_ends(file, likely), b"PAR1")) is None:
        return None
    try:
        metadata = read_metadata(pa.BufferReader(raw))
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    except (pa.ArrowException, OSError, UnicodeError):  # opening the file says what is wrong
        return None
    sizes, rows = np.array([(group.total_byte_size, group.num_rows) for group in groups], np.int64).reshape(-1, 2).T
    return Footer(file.keeping(), sizes, rows, len(raw), zlib.crc32(raw), metadata)


def arrow_footer(file: File, likely: int | None) -> Footer | None:
    """As `parquet_footer`. Arrow's own reader tells neither where a batch lies nor, without reading it, its rows."""
    file = _keeping_ends(file, likely)
    if (raw := _raw_footer(file, b"ARROW1")) is None:
        return None
    try:
        listed = _target(raw, _field(raw, _target(raw, 0), 3))  # Footer.recordBatches
        blocks = np.frombuffer(raw, _BLOCK, _number("<I", raw, listed), listed + 4)
        starts, ends = blocks["start"], blocks["start"] + blocks["header"]
        if ((starts < 0) | (ends <= starts) | (blocks["body"] < 0) | (ends + blocks["body"] > file.size)).any():
            return None
        headers = list(zip(starts.tolist(), ends.tolist(), strict=True))
        with closing(file.expecting(headers).open()) as handle:
            rows = np.array([_batch_rows(_read(handle, *header)) for header in headers], np.int64)
    except (struct.error, ValueError):
        return None
    spans = np.stack([starts, ends + blocks["body"]], axis=1)
    return Footer(
        file, spans[:, 1] - starts, rows, len(raw), zlib.crc32(rows.astype("<i8").tobytes(), zlib.crc32(raw)), spans
    )


def _keeping_ends(file: File, likely: int | None) -> File:
    """Every rank fetches the tail, so it is small; one that proves too small costs another request."""
    guess = max(min(_USUAL_TAIL, file.size // 64), min(_MOST_TAIL, file.size // 1024))
    tail = guess if likely is None else likely + max(likely // 8, min(likely, _VARYING_BYTES))
    return file.keeping((max(0, file.size - max(_LEAST_TAIL, tail)), file.size), (0, HEAD_BYTES))


def _raw_footer(file: File, magic: bytes) -> bytes | None:
    """The footer, with the length and the magic bytes that follow it."""
    end = file.size - len(magic) - 4
    with closing(file.open()) as handle:
        if end < 0 or (last := _read(handle, end, file.size))[4:] != magic or (size := _number("<I", last, 0)) > end:
            return None
        return _read(handle, end - size, file.size)


def _read(handle: Any, start: int, end: int) -> bytes:
    handle.seek(start)
    return bytes(handle.read(end - start))


def _batch_rows(header: bytes) -> int:
    message = header[8 if header.startswith(b"\xff" * 4) else 4 :]
    batch = _target(message, _field(message, _target(message, 0), 2))  # Message.header
    at = _field(message, batch, 0)  # RecordBatch.length, which is left out if it is 0
    return 0 if at == batch else _number("<q", message, at)


# Arrow's metadata is FlatBuffers: a table points back to the offsets of its fields, and a reference points forwards.
def _field(data: bytes, table: int, number: int) -> int:
    """Where a field lies. For an absent one, that is the table's own place."""
    offsets = table - _number("<i", data, table)
    entry = 4 + 2 * number
    return table + (_number("<H", data, offsets + entry) if entry < _number("<H", data, offsets) else 0)


def _target(data: bytes, at: int) -> int:
    return at + _number("<I", data, at)


def _number(kind: str, data: bytes, at: int) -> int:
    number: int = struct.unpack_from(kind, data, at)[0]
    return number
