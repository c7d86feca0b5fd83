"""The usual file of a mask: a sound PNG with one byte a pixel. Opening it in Pillow takes longer than decoding it."""

import struct
import zlib
from dataclasses import dataclass

from feedline.formats.images.metadata import PNG, Bytes

START = PNG + b"\0\0\0\x0dIHDR"
KINDS = b"\x08\x00\0\0\0", b"\x08\x03\0\0\0"  # 8 bits of grey or of a palette, not interlaced
HARMLESS = b"IHDR", b"PLTE", b"tRNS", b"pHYs", b"tIME", b"gAMA", b"sRGB", b"cHRM", b"bKGD"  # to the stored numbers
MOST_PIXELS = 1 << 24  # a larger file is worth opening, and gets Pillow's checks of size


@dataclass(frozen=True)
class PlainPNG:
    height: int
    width: int
    compressed: list[Bytes]


def plain_png(data: Bytes) -> PlainPNG | None:
    """None for any other file, and for one whose chunks are damaged."""
    if data[: len(START)] != START or bytes(data[24:29]) not in KINDS:
        return None
    width, height = struct.unpack_from(">II", data, len(START))
    view, at, compressed = memoryview(data), len(PNG), list[Bytes]()
    while at + 12 <= len(data) and 0 < height * width <= MOST_PIXELS:
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if zlib.crc32(view[at + 4 : end]).to_bytes(4, "big") != view[end : end + 4]:
            break
        if kind == b"IEND" and compressed:
            return PlainPNG(height, width, compressed)
        if kind == b"IDAT":
            compressed.append(view[at + 8 : end])
        elif kind not in HARMLESS or compressed:
            break
        at = end + 4
    return None
