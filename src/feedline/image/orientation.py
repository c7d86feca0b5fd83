"""Turning a photo upright, as its EXIF data says.

Pillow takes longer to parse that data than a small JPEG takes to decode, and holds the GIL, so one tag is read here.
"""

import struct

import numpy as np

from feedline.columns.memory import Array
from feedline.image.jpeg import APP1, segments

EXIF = b"Exif\0\0"
ORIENTATION = 0x0112


def of_jpeg(data: bytes | memoryview) -> int:
    for marker, start, end in segments(data):
        if marker == APP1 and data[start : start + len(EXIF)] == EXIF:
            return of_exif(data[start:end])
    return 1


def of_exif(exif: bytes | memoryview) -> int:
    """From 1, upright, to 8. Viewers take data that is absent or damaged as 1."""
    tiff = exif[len(EXIF) :] if exif[: len(EXIF)] == EXIF else exif
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind, _, short = struct.unpack_from(order + "HHIH", tiff, entry)
            if tag == ORIENTATION:
                value: int = short if kind == 3 else struct.unpack_from(order + "I", tiff, entry + 8)[0]
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def upright(image: Array, orientation: int) -> Array:
    if orientation == 1:
        return image
    from feedline.kernels.pixels import gather_tiles

    view = image.swapaxes(0, 1) if orientation > 4 else image
    view = view[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    out = np.empty(view.shape, view.dtype)
    gather_tiles(view, out)
    return out
