"""One encoded image's pixels, upright and as a viewer shows them."""

import io
import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import simplejpeg
from PIL import Image

from feedline.columns.memory import Array
from feedline.errors import DataError, warn
from feedline.formats.images.header import ADVICE, Header, has_16_bits, header_of, opened, reporting
from feedline.formats.images.metadata import JPEG, Bytes
from feedline.formats.images.plain_png import plain_png
from feedline.image.jpeg import decode_window
from feedline.image.jpeg_damage import checked
from feedline.image.pixels import MAX_PIXELS, MIRRORED, UPSIDE_DOWN

TILE_WIDTH, TILE_HEIGHT = 0x0142, 0x0143
SPACES = {"RGB": "RGB", "L": "GRAY", "RGBA": "RGBA"}
WORTH_SKIPPING = 1 << 15  # pixels; libjpeg decodes a smaller image about as fast as we do a window of it
FIRST_CROPS = 1024
MOST_CLASSES = 128  # a palette file that uses more colours is taken for a picture, not a mask
FOR_MASKS = 'For the class numbers of a mask, use Decode("P"), or name its column in masks= of the image\'s Pipeline.'

_crops = itertools.count()


def decode(
    data: Bytes | Image.Image, found: Header, mode: str, window: Sequence[int], scratch: Array, factor: int
) -> Array:
    """The upright pixels, which may lie in `scratch`, and be wrong outside the window (top, left, bottom, right).

    A JPEG that simplejpeg reads can be made smaller by a `factor` of 2, 4 or 8. The window is in its small pixels.
    """
    shape = -(-found.height // factor), -(-found.width // factor), len(mode)
    if isinstance(data, Image.Image):
        with reporting():
            pixels = _converted(data, mode)
    elif found.turbo and mode != "P":
        pixels = _jpeg(data, found, mode, window, np.ndarray(shape, np.uint8, scratch), factor)
    elif mode == "P" and (plain := plain_png(data)):
        with reporting():
            numbers = Image.frombytes("L", (plain.width, plain.height), b"".join(plain.compressed), "zip", "L")
        pixels = np.asarray(numbers)[..., None]
    else:
        pixels = _by_pillow(checked(data, "") if data[:2] == JPEG else data, mode)
    if pixels.shape != shape:  # kernels trust the size
        raise DataError(f"the image does not have the size that its header gave. {ADVICE}")
    return _upright(pixels, found.orientation)


def _jpeg(data: Bytes, found: Header, mode: str, window: Sequence[int], room: Array, factor: int) -> Array:
    height, width, _ = room.shape
    top, left, bottom, right = window = window if found.orientation == 1 else (0, 0, height, width)
    # A pipeline that never crops is spared the wait for our decoder to compile.
    is_part = (bottom - top) * (right - left) < height * width
    use_ours = factor == 8 or (factor == 1 and is_part and height * width >= WORTH_SKIPPING and _worth_compiling())
    if use_ours and mode == "RGB" and decode_window(data, window, room, factor == 8):
        return room
    least = {"min_height": height, "min_width": width} if factor > 1 else {}
    try:
        pixels: Array = simplejpeg.decode_jpeg(data, SPACES[mode], buffer=room, strict=True, **least)
        if simplejpeg.decode_jpeg_header(data)[2] not in ("CMYK", "YCCK"):
            return pixels
    except ValueError as error:
        data = checked(data, str(error))  # Pillow would not notice damage to the compressed data
    return _by_pillow(data, mode, factor)


def _worth_compiling() -> bool:
    """libjpeg gives the same pixels, so a first run's first batches do not wait for our decoder to compile."""
    return _was_compiled() or next(_crops) >= FIRST_CROPS


@cache
def _was_compiled() -> bool:
    from feedline.kernels.machine_code import folders, saved

    return any(saved(folder, "image.jpeg") for folder in folders())


def _by_pillow(data: Bytes, mode: str, factor: int = 1) -> Array:
    with opened(data) as image:
        if factor > 1:
            image.draft(None, (image.width // factor, image.height // factor))
        # A TIFF is decoded a whole tile at a time, and its tiles may be larger than the image.
        tags = getattr(image, "tag_v2", {})
        if (tile := int(tags.get(TILE_WIDTH, 0)) * int(tags.get(TILE_HEIGHT, 0))) > MAX_PIXELS:
            raise DataError(f"the image has tiles of {tile:,} pixels, over the limit of {MAX_PIXELS:,}. {ADVICE}")
        return _converted(image, mode)


def _converted(image: Image.Image, mode: str) -> Array:
    """Height x width x channels."""
    if mode == "P":
        return _numbers(image)[..., None]
    if mode == "L" and image.mode == "P":
        _warn_of_lost_classes(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)  # Pillow's own conversion clips at 255
    elif image.mode == "CMYK":
        image = _cmyk_to_rgb(image)
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, len(mode))


def _numbers(image: Image.Image) -> Array:
    """What the file stores for each pixel: its place in the palette, or its grey value."""
    if image.mode not in ("P", "L", "1") and not image.mode.startswith("I"):
        raise DataError(
            f"expected one class number a pixel, as in a palette or grey file, but the image has the mode "
            f"{image.mode}. Turn it into an array of class numbers in a map, or save it as a palette or grey PNG."
        )
    most = _most_stored(image)  # before the pixels are read, which makes Pillow forget it
    values = np.asarray(image)
    dtype = header_of(image).stored
    if most:
        values = np.rint(values * (most / np.iinfo(dtype).max))
    return values.astype(dtype, copy=False)


def _most_stored(image: Image.Image) -> int | None:
    """The greatest value that a grey file can hold, if Pillow stretches its values to fill 8 or 16 bits."""
    for codec, _, _, options in getattr(image, "tile", [])[:1]:
        options = options if isinstance(options, tuple) else (options,)
        if codec in ("ppm", "ppm_plain") and image.mode != "1":
            return int(options[-1])
        return {"L;2": 3, "L;4": 15}.get(options[0])
    return None


def _warn_of_lost_classes(image: Image.Image) -> None:
    used = np.flatnonzero(image.histogram()).tolist()
    colours = image.getpalette() or []
    is_mask = image.format != "GIF" and len(used) <= MOST_CLASSES
    if is_mask and any(colours[3 * number : 3 * number + 3] != [number] * 3 for number in used):
        warn(f'Decode("L") gives the brightness of the colours in a palette, not their numbers. {FOR_MASKS}')


def _eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if not has_16_bits(image):
        raise DataError(
            f"the image holds {values.dtype} measurements, which have no one look in 8 bits. Read it into an array in "
            "a map, and give that to a Pipeline without Decode."
        )
    if 0 < values.max() < 256:
        warn(f"Decode keeps the upper 8 of 16 bits, which turns an image with values below 256 black. {FOR_MASKS}")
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


def _upright(image: Array, orientation: int) -> Array:
    if orientation == 1:
        return image
    from feedline.kernels.image.pixels import gather_tiles

    view = image.swapaxes(0, 1) if orientation > 4 else image
    view = view[:: -1 if orientation in UPSIDE_DOWN else 1, :: -1 if orientation in MIRRORED else 1]
    out = np.empty(view.shape, view.dtype)
    gather_tiles(view, out)
    return out
