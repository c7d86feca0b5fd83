"""One encoded image: its size from its header, and later its pixels, upright and as a viewer shows them."""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from feedline.columns.memory import Array
from feedline.errors import DataError, quoted
from feedline.image.jpeg import APP1, decode_window, segments
from feedline.image.pixels import MAX_PIXELS

Bytes = bytes | memoryview

# Not all of Pillow's formats, since it starts other programs to read some of them.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
EXIF = b"Exif\0\0"
ORIENTATION, TILE_WIDTH, TILE_HEIGHT = 0x0112, 0x0142, 0x0143
SPACES = {"RGB": "RGB", "L": "GRAY", "RGBA": "RGBA"}
WORTH_SKIPPING = 1 << 15  # unused pixels; with fewer, libjpeg decodes the whole image as fast as we do the window
ADVICE = 'Replace the image, or leave it out with on_error="skip".'


@dataclass(frozen=True)
class Header:
    """The size as it is stored, before EXIF's rotation."""

    height: int
    width: int
    orientation: int
    turbo: bool  # whether simplejpeg (libjpeg-turbo) can read it

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def header(data: Bytes) -> Header:
    if data[:2] == b"\xff\xd8":
        with suppress(ValueError, KeyError):  # a rare subsampling, or damage: Pillow can tell which
            height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            return Header(int(height), int(width), _jpeg_orientation(data), True)
    with _opened(data) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    exif = image.info.get("exif")  # absent from a TIFF, which Pillow rotates itself
    return Header(image.height, image.width, _exif_orientation(exif) if isinstance(exif, bytes) else 1, False)


def decode(data: Bytes | Image.Image, found: Header, mode: str, window: Sequence[int], scratch: Array) -> Array:
    """The upright pixels, which may lie in `scratch`, and be wrong outside the window (top, left, bottom, right)."""
    if isinstance(data, Image.Image):
        with _reporting():
            pixels = _converted(data, mode)
    elif not found.turbo or (jpeg := _jpeg(data, found, mode, window, scratch)) is None:
        with _opened(data) as image:
            pixels = _converted(image, mode)
    else:
        pixels = jpeg
    if pixels.shape != (found.height, found.width, len(mode)):  # kernels trust the size
        raise DataError(f"the image does not have the size that its header gave. {ADVICE}")
    return _upright(pixels, found.orientation)


def _jpeg(data: Bytes, found: Header, mode: str, window: Sequence[int], scratch: Array) -> Array | None:
    """None leaves the file to Pillow. Damage to the compressed data is raised here, since Pillow would not notice."""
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
    """Some cameras leave bytes between the headers, or pad the end. Spare bytes elsewhere mean damage."""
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
            # A TIFF is decoded a whole tile at a time, and its tiles may be larger than the image.
            tags = getattr(image, "tag_v2", {})
            if (tile := int(tags.get(TILE_WIDTH, 0)) * int(tags.get(TILE_HEIGHT, 0))) > MAX_PIXELS:
                raise DataError(f"the image has tiles of {tile:,} pixels, over the limit of {MAX_PIXELS:,}. {ADVICE}")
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


def _converted(image: Image.Image, mode: str) -> Array:
    """Height x width x channels."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)  # Pillow's own conversion clips at 255
    elif image.mode == "CMYK":
        image = _cmyk_to_rgb(image)
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, len(mode))


def _eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    # Mode "I" is 16 bits only in these formats.
    if not image.mode.startswith("I;16") and (image.mode, image.format) not in (("I", "PNG"), ("I", "PPM")):
        raise DataError(
            f"the image holds {values.dtype} measurements, which have no one look in 8 bits. Read it into an array in "
            "a map, and give that to a Pipeline without Decode."
        )
    grey = Image.fromarray((values >> 8).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


def _cmyk_to_rgb(image: Image.Image) -> Image.Image:
    """By the file's ICC profile, if it has one: the same CMYK values look different on different presses."""
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        image.load()
        with suppress(ImageCms.PyCMSError):  # viewers ignore a damaged profile too
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image


def _jpeg_orientation(data: Bytes) -> int:
    for marker, start, end in segments(data):
        if marker == APP1 and data[start : start + len(EXIF)] == EXIF:
            return _exif_orientation(data[start:end])
    return 1


def _exif_orientation(exif: Bytes) -> int:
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


def _upright(image: Array, orientation: int) -> Array:
    if orientation == 1:
        return image
    from feedline.kernels.image.pixels import gather_tiles

    view = image.swapaxes(0, 1) if orientation > 4 else image
    view = view[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    out = np.empty(view.shape, view.dtype)
    gather_tiles(view, out)
    return out
