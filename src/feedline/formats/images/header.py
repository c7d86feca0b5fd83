"""Opening an encoded image, and its size from its header."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import simplejpeg
from PIL import Image, UnidentifiedImageError

from feedline.errors import DataError, quoted
from feedline.formats.images.metadata import (
    JPEG,
    ORIENTATION,
    Bytes,
    exif_orientation,
    jpeg_orientation,
    without_metadata,
)
from feedline.formats.images.plain_png import plain_png

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
# Not all of Pillow's others: it starts a program to read some, and a few have no signature to tell them by.
RARE_FORMATS = "HEIF JXL PSD QOI DDS ICO CUR ICNS PCX DCX SGI SUN DIB XBM XPM MSP BLP FLI FITS TGA"
ADVICE = 'Replace the image, or leave it out with on_error="skip".'


@dataclass(frozen=True)
class Header:
    """The size as it is stored, before EXIF's rotation."""

    height: int
    width: int
    orientation: int
    turbo: bool  # whether simplejpeg (libjpeg-turbo) can read it
    stored: str = "uint8"  # the type of the one number that it stores for a pixel; "" if it is in colour
    turned: int = 1  # the orientation of a TIFF, which Pillow has applied already, also to the size

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def header(data: Bytes) -> Header:
    if is_jpeg := data[:2] == JPEG:
        with suppress(ValueError, KeyError):  # a rare subsampling, or damage: Pillow can tell which
            height, width, space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            return Header(int(height), int(width), jpeg_orientation(data), True, "uint8" if space == "Gray" else "")
    if plain := plain_png(data):
        return Header(plain.height, plain.width, 1, False)
    with opened(data) as image:
        return Header(image.height, image.width, jpeg_orientation(data), False) if is_jpeg else header_of(image)


def header_of(image: Image.Image) -> Header:
    exif = image.info.get("exif")  # absent from a TIFF, which Pillow rotates itself
    orientation = exif_orientation(exif) if isinstance(exif, bytes) else 1
    turned = getattr(image, "tag_v2", {}).get(ORIENTATION, 1)
    stored = "uint16" if has_16_bits(image) else "int32" if image.mode == "I" else "uint8"
    stored = stored if len(image.getbands()) == 1 else ""
    return Header(image.height, image.width, orientation, False, stored, int(turned) if turned in range(9) else 1)


def has_16_bits(image: Image.Image) -> bool:
    """Mode "I" is 16 bits only in two formats."""
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


@contextmanager
def opened(data: Bytes) -> Iterator[Image.Image]:
    with reporting(), _identified(data) as image:
        yield image


def _identified(data: Bytes) -> Image.Image:
    with suppress(UnidentifiedImageError):
        return Image.open(io.BytesIO(without_metadata(data)), formats=FORMATS)
    Image.init()
    try:
        return Image.open(io.BytesIO(data), formats=[name for name in RARE_FORMATS.split() if name in Image.OPEN])
    except (OSError, ValueError):  # with signatures so short, the bytes are more likely something else
        raise DataError(_unknown(bytes(data[:256]), len(data))) from None


@contextmanager
def reporting() -> Iterator[None]:
    """Turn Pillow's errors into ours."""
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
    if start.startswith((JPEG, b"\x89PNG")):
        return f"the image's header is damaged or cut short. {ADVICE}"
    if start.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, which stands for an image that was never downloaded. Run git lfs pull."
    if re.match(rb"(?s)....ftyp(hei[cxms]|hev[cx]|m[is]f1)", start):
        return "the image is HEIC, for which Pillow needs a plugin. Call pillow_heif.register_heif_opener() first."
    if re.fullmatch(rb"[^\0\n]+\.\w{3,4}", start):
        return f"found the bytes {quoted(start)}, which look like a path. To open it, cast the column to str first."
    return (
        f"found {size:,} bytes that begin {quoted(start[:16])}, which is none of {', '.join(FORMATS)}. "
        f"For bare pixels use DecodeRaw(shape). {ADVICE}"
    )
