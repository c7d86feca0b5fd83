"""Decoding only a window of a JPEG, which no binding of libjpeg offers, or an eighth of its size, faster than libjpeg.

It handles the usual kind: baseline YCbCr in one scan, subsampled 4:4:4, 4:2:2 or 4:2:0. Others are left to libjpeg.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from feedline.columns.memory import Array
from feedline.formats.images.metadata import ADOBE, APP0, JPEG, SCAN, segments

BASELINE, HUFFMAN, QUANTISERS, RESTARTS = 0xC0, 0xC4, 0xDB, 0xDD
UNITS = {0x11: (1, 1), 0x21: (1, 2), 0x22: (2, 2)}  # luma's sampling byte: its rows and columns of blocks in an MCU
# 8 bits, the size, and three components, each with its number, its sampling and the name of its quantiser.
USUAL_FRAME = re.compile(rb"\x08....\x03\x01([\x11\x21\x22])(.)\x02\x11(.)\x03\x11(.)", re.DOTALL)
# The same three, each with the names of its two Huffman tables, which the chroma share; then all 64 coefficients.
USUAL_SCAN = re.compile(rb"\x03\x01(.)\x02(.)\x03\2\x00\x3f\x00", re.DOTALL)
IMAGE_SIZE = re.compile(rb"\xff\xc0\x00\x11\x08(....)", re.DOTALL)
SCAN_HEADER = re.compile(rb"\xff\xda.{12}", re.DOTALL)


def decode_window(data: bytes | memoryview, window: Sequence[int], out: Array, eighth: bool = False) -> bool:
    """Fill the window (top, left, bottom, right) of the RGB image `out`. False if the file is unusual or damaged.

    libjpeg must have accepted the headers. With `eighth`, `out` and the window are those of the small image.
    """
    from feedline.kernels.image.jpeg import decode_blocks, to_rgb

    height, width, _ = out.shape
    coding, end = _coding_of(data)
    if coding is None or width <= 4:  # in so narrow an image, libjpeg upsamples chroma by another method
        return False
    tall, wide = coding.unit
    high, broad = coding.unit if eighth else (8 * tall, 8 * wide)  # a unit's pixels
    rows, columns = -(-height // high), -(-width // broad)
    top, left, bottom, right = window
    y, x = max(top - 2, 0) // high, max(left - 2, 0) // broad
    down, across = min((bottom + 1) // high + 1, rows) - y, min((right + 1) // broad + 1, columns) - x
    luma = np.empty((high * down, broad * across), np.uint8)
    chroma = np.empty((2, *luma.shape) if eighth else (2, 8 * down, 8 * across), np.uint8)
    scan = np.frombuffer(memoryview(data).toreadonly()[end:], np.uint8)
    grid = rows, columns, tall, wide, coding.interval or rows * columns
    if not decode_blocks(scan, coding.tables, coding.steps, grid, (y, x, down, across), luma, chroma):
        return False
    to_rgb(luma, chroma, (high * y, broad * x), (top, left, bottom, right), out.reshape(height, -1))
    return True


@dataclass(frozen=True, eq=False)
class _Coding:
    unit: tuple[int, int]
    interval: int
    tables: Array
    steps: Array


def _coding_of(data: bytes | memoryview) -> tuple[_Coding | None, int]:
    """And where the scan begins. Files from one encoder differ only in metadata and size, so they share one parse."""
    first = len(JPEG)
    for marker, start, stop in segments(data):
        if start != first + 4 or marker < APP0 or marker == ADOBE:
            break
        first = stop
    scan = SCAN_HEADER.search(data, first)
    size = scan and IMAGE_SIZE.search(data, first, scan.start())
    if not scan or not size:
        return None, 0
    return _coding(bytes(data[first : size.start(1)]), bytes(data[size.end() : scan.end()])), scan.end()


@lru_cache(16)
def _coding(before_size: bytes, after_size: bytes) -> _Coding | None:
    from feedline.kernels.image.jpeg import TABLE, ZIGZAG, fill_table

    data = JPEG + before_size + bytes(4) + after_size
    headers, end = [], len(JPEG)
    for marker, start, stop in segments(data):
        # Stray bytes, or a table that happens to hold the bytes that were searched for.
        if start != end + 4 or (marker == BASELINE and start + 1 != len(JPEG + before_size)):
            return None
        if (marker == SCAN) != (stop == len(data)):
            return None
        end = stop
        if marker < APP0 or marker == ADOBE:  # the others hold only metadata
            headers.append((marker, data[start:end]))
    last = dict(headers)
    if not {BASELINE, SCAN} <= last.keys() <= {BASELINE, SCAN, HUFFMAN, QUANTISERS, RESTARTS, ADOBE}:
        return None
    frame, scan = USUAL_FRAME.fullmatch(last[BASELINE]), USUAL_SCAN.fullmatch(last[SCAN])
    is_rgb = any(content[11:12] != b"\x01" for marker, content in headers if marker == ADOBE)
    if frame is None or scan is None or is_rgb:
        return None
    sampling, *step_names = map(ord, frame.groups())
    codes, quantisers = definitions(headers, HUFFMAN), definitions(headers, QUANTISERS)
    tables, steps = np.empty((2, 2, TABLE), np.uint32), np.empty((3, 64), np.int32)
    for (dc, ac), chosen in zip(tables, map(ord, scan.groups()), strict=True):
        for table, name in (dc, chosen >> 4), (ac, 16 + chosen % 16):
            if name not in codes or not fill_table(codes[name], name >= 16, table):
                return None
    for row, name in zip(steps, step_names, strict=True):
        if name not in quantisers:
            return None
        row[ZIGZAG[:64]] = quantisers[name]
    return _Coding(UNITS[sampling], int.from_bytes(last.get(RESTARTS, b""), "big"), tables, steps)


def definitions(headers: Sequence[tuple[int, bytes]], kind: int) -> dict[int, Array]:
    """The tables of a kind, by the byte that names each. Empty if one is cut short, too long, or of 16-bit steps."""
    found, rest = {}, b"".join(content for marker, content in headers if marker == kind)
    while rest:
        size = 16 + sum(rest[1:17]) if kind == HUFFMAN else 64
        if not size < len(rest) or size > 16 + 256 or (kind == QUANTISERS and rest[0] >= 16):
            return {}
        found[rest[0]], rest = np.frombuffer(rest, np.uint8, size, 1), rest[1 + size :]
    return found
