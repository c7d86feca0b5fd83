"""One encoded image: its size from its header, and later its pixels. libjpeg-turbo reads JPEG, and Pillow the rest."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import simplejpeg
from PIL import Image, UnidentifiedImageError

from feedline.columns.memory import Array
from feedline.errors import DataError, quoted
from feedline.image import orientation
from feedline.image.colours import converted
from feedline.image.jpeg import decode_window

Bytes = bytes | memoryview

# Not all that Pillow knows: for some formats it starts other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
SPACES = {"RGB": "RGB", "L": "GRAY", "RGBA": "RGBA"}
WORTH_SKIPPING = 1 << 15  # pixels; for fewer, libjpeg decodes the whole as fast as we do the window
ADVICE = 'Replace the image, or leave it out with on_error="skip".'


@dataclass(frozen=True)
class Header:
    """The size as it is stored, before any turn."""

    height: int
    width: int
    orientation: int
    turbo: bool  # whether libjpeg-turbo's own interface takes it

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def header(data: Bytes) -> Header:
    if data[:2] == b"\xff\xd8":
        with suppress(ValueError, KeyError):  # a rare subsampling, or damage: Pillow can tell which
            height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            return Header(int(height), int(width), orientation.of_jpeg(data), True)
    with _opened(data) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    exif = image.info.get("exif")  # absent from a TIFF, which Pillow turns itself
    return Header(image.height, image.width, orientation.of_exif(exif) if isinstance(exif, bytes) else 1, False)


def decode(data: Bytes | Image.Image, found: Header, mode: str, window: Sequence[int], scratch: Array) -> Array:
    """The upright pixels, which may lie in `scratch`, and be wrong outside the window (top, left, bottom, right)."""
    if isinstance(data, Image.Image):
        with _reporting():
            pixels = converted(data, mode)
    elif not found.turbo or (jpeg := _jpeg(data, found, mode, window, scratch)) is None:
        with _opened(data) as image:
            pixels = converted(image, mode)
    else:
        pixels = jpeg
    if pixels.shape != (found.height, found.width, len(mode)):  # kernels trust the size
        raise DataError(f"the image does not have the size that its header gave. {ADVICE}")
    return orientation.upright(pixels, found.orientation)


def _jpeg(data: Bytes, found: Header, mode: str, window: Sequence[int], scratch: Array) -> Array | None:
    """None leaves the file to Pillow, which overlooks damage to the compressed data: so that is refused here."""
    top, left, bottom, right = window
    unused = found.height * found.width - (bottom - top) * (right - left)
    if unused >= WORTH_SKIPPING and mode == "RGB" and found.orientation == 1:
        pixels: Array = scratch[: found.height * found.width * 3].reshape(found.height, found.width, 3)
        if decode_window(data, window, pixels):
            return pixels
    try:
        pixels = simplejpeg.decode_jpeg(data, SPACES[mode], buffer=scratch, strict=True)
        return None if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK") else pixels
    except ValueError as error:
        if _is_damage(str(error), data):
            raise DataError(f"the JPEG is damaged or cut short ({error}). {ADVICE}") from None
        return None


def _is_damage(complaint: str, data: Bytes) -> bool:
    """Some cameras leave bytes between the headers, or pad the end. Other spare bytes mean that decoding strayed."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0x(\w\w)", complaint)
    if spare is None:
        return "corrupt jpeg data" in complaint.lower() or "premature end" in complaint.lower()
    if spare[2] != "d9":
        return "d0" <= spare[2] <= "d7"  # restart markers lie within the compressed data
    return bytes(int(spare[1])) + b"\xff\xd9" not in bytes(data)


@contextmanager
def _opened(data: Bytes) -> Iterator[Image.Image]:
    with _reporting():
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except UnidentifiedImageError:
            raise DataError(_unknown(bytes(data[:256]), len(data))) from None
        with image:
            yield image


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise DataError(f"{error} If it is sound, shrink it or cut it into tiles first.") from None
    except Exception as error:  # Pillow's plugins report damage with many types
        raise DataError(f"the image is damaged or cut short ({error}). {ADVICE}") from None


def _unknown(start: bytes, size: int) -> str:
    if not size:
        return f"the image is empty. {ADVICE}"
    if start.startswith((b"\xff\xd8", b"\x89PNG")):
        return f"the image's header is damaged or cut short. {ADVICE}"
    if re.fullmatch(rb"[^\0\n]+\.\w{3,4}", start):
        return f"found the bytes {quoted(start)}, which look like a path. To open it, cast the column to str first."
    return (
        f"found {size:,} bytes that begin {quoted(start[:16])}, which is none of {', '.join(FORMATS)}. "
        f"For bare pixels use DecodeRaw(shape). {ADVICE}"
    )
