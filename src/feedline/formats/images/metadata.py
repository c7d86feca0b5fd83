"""What an image file holds besides its pixels: the one tag that matters, and leaving out the rest."""

import re
import struct
import zlib
from collections.abc import Iterator

Bytes = bytes | memoryview

JPEG, PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
END, SCAN, APP0, APP1, APP2, ADOBE, APP15, COMMENT = 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE, 0xEF, 0xFE
EXIF = b"Exif\0\0"
ORIENTATION = 0x0112

# A marker that begins a segment, or ends the image. A search for it passes over stray bytes and compressed data.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
# The segments of metadata that say what the colours mean, each with its first bytes and its least size.
_COLOURS = {APP0: (b"JFIF\0", 14), APP2: (b"ICC_PROFILE\0", 14), ADOBE: (b"Adobe", 12)}


def segments(data: Bytes) -> Iterator[tuple[int, int, int]]:
    """Each of a JPEG's segments: its marker, and where its content starts and ends. The last is END, if it has one."""
    at = len(JPEG)
    while found := _MARKER.search(data, at):
        at = found.end()
        if (marker := data[at - 1]) == END:
            yield END, at, at
        if marker == END or at + 2 > len(data):
            return
        start, at = at + 2, at + max(2, data[at] << 8 | data[at + 1])
        yield marker, start, at


def jpeg_orientation(data: Bytes) -> int:
    for marker, start, end in segments(data):
        if marker == APP1 and data[start : start + len(EXIF)] == EXIF:
            return exif_orientation(data[start:end])
        if marker == SCAN:
            break
    return 1


def exif_orientation(exif: Bytes) -> int:
    """From 1 (upright, also if the tag is absent or damaged) to 8. Pillow's parser is slower than a small decode."""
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


def without_metadata(data: Bytes) -> Bytes:
    """A JPEG or PNG with only what its pixels depend on. Pillow parses all the rest, and refuses a file for it."""
    if data[: len(JPEG)] == JPEG:
        return _bare_jpeg(data)
    return _bare_png(data) if data[: len(PNG)] == PNG else data


def _bare_jpeg(data: Bytes) -> Bytes:
    parts: list[Bytes] = [JPEG]
    for marker, start, end in segments(data):
        if marker == SCAN:
            return b"".join([*parts, data[start - 4 :]])
        if marker in _COLOURS:
            first, least = _COLOURS[marker]
            needed = end - start >= least and data[start : start + len(first)] == first
        else:
            needed = not (APP0 <= marker <= APP15 or marker in (COMMENT, END))
        if needed:
            parts.append(data[start - 4 : end])
    return b"".join(parts)


def _bare_png(data: Bytes) -> Bytes:
    parts, kept, at = [], 0, len(PNG)  # the bytes from `kept` to `at` stay
    while at + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 12 + size
        if kind == b"IEND" or not kind.isalpha():
            break
        # A name that begins in lower case marks a chunk that a decoder may ignore.
        if kind[:1].islower() and kind != b"tRNS" and not _is_sound_exif(data[at + 4 : end]):
            parts.append(data[kept:at])
            kept = end
        at = end
    return b"".join([*parts, data[kept:]]) if parts else data


def _is_sound_exif(chunk: Bytes) -> bool:
    is_exif = bytes(chunk[:9]).startswith((b"eXIf", b"tEXtexif\0"))
    return is_exif and zlib.crc32(chunk[:-4]) == int.from_bytes(chunk[-4:], "big")
