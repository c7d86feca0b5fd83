"""From any of Pillow's modes to the 8-bit pixels that a viewer shows."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from feedline.columns.memory import Array
from feedline.errors import DataError


def converted(image: Image.Image, mode: str) -> Array:
    """Height x width x channels."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)  # Pillow's own conversion clips at 255
    elif image.mode == "CMYK":
        image = _inks_to_rgb(image)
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


def _inks_to_rgb(image: Image.Image) -> Image.Image:
    """What inks look like depends on the press, which the file's profile describes."""
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        image.load()
        with suppress(ImageCms.PyCMSError):  # viewers pass over a damaged profile too
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image
