"""Finding the pictures among a row's values, to look at them."""

import base64
import io
import os
import warnings
from typing import Any

import numpy as np

from feedline.columns.block import Columns
from feedline.columns.collate import as_array, is_array_type
from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.image.decode import Decode

CHANNELS = (1, 3, 4)
LEAST_SIDE = 8  # a smaller array is more likely a table of numbers
THUMBNAIL = 96  # pixels along the longer side


def decoded(value: Any, mode: str = "RGB") -> Array:
    """One file's pixels. It needs no Pipeline, whose kernels may take seconds to compile."""
    pixels = Decode(mode)._open([value], Columns({}, 1))
    height, width, channels = pixels.shapes[0].tolist()
    ((_, values, _),) = pixels.runs(1, lambda: np.array([[0, 0, height, width]]))
    return values.reshape(height, width, channels)


def pictures_in(value: Any) -> list[Array]:
    """What a value shows, if it is an image file's content, an array of pixels, or several views. No path is opened."""
    if not is_array_type(type(value)):
        if isinstance(value, dict):  # as Hugging Face stores an image
            value = value.get("bytes")
        try:
            return [] if isinstance(value, str | os.PathLike) else [decoded(value)]
        except DataError:
            return []
    array = as_array(value)
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        return []
    if array.ndim == 2:  # floats in two axes are more often features than grey pixels
        return [array] if array.dtype == np.uint8 and min(array.shape) >= LEAST_SIDE else []
    first, middle, last = array.shape[-3:]
    if array.ndim > 4 or min(first, last) not in CHANNELS or min(middle, max(first, last)) < LEAST_SIDE:
        return []
    return list(array) if array.ndim == 4 else [array]


def channels_last(image: Array) -> Array:
    if image.dtype.kind not in "biuf":
        raise TypeError("show takes arrays of pixels. Decode the images first, with Pipeline(column, Decode())")
    if image.size and image.ndim == 2:
        return image[..., None]
    if image.size and image.ndim == 3 and image.shape[2] in CHANNELS:
        return image
    if image.size and image.ndim == 3 and image.shape[0] in CHANNELS:
        return np.moveaxis(image, 0, 2)
    raise ValueError(f"show takes images of 1, 3 or 4 channels, first or last, but one has the shape {image.shape}")


def visible(images: list[Array]) -> list[Array]:
    """As RGB or RGBA, from 0 to 1."""
    floats = [np.nan_to_num(channels_last(image).astype(np.float32), posinf=0, neginf=0) for image in images]
    floats = [image.repeat(3, axis=2) if image.shape[2] == 1 else image for image in floats]
    least, most = min(image.min() for image in floats), max(image.max() for image in floats)
    if least >= 0 and most <= 1 and images[0].dtype.kind in "bf":
        return floats
    if least >= 0 and most <= 255:
        return [image / 255 for image in floats]
    low = np.min([image[..., :3].min(axis=(0, 1)) for image in floats], axis=0)
    high = np.max([image[..., :3].max(axis=(0, 1)) for image in floats], axis=0)
    return [(image[..., :3] - low) / np.where(high > low, high - low, 1) for image in floats]


def thumbnail(value: Any) -> str | None:
    """A small PNG as a data URL, if the value is a picture. It is encoded anew, so no user's bytes reach the page."""
    from PIL import Image

    with warnings.catch_warnings(action="ignore"):  # they advise on a Decode that the user did not write
        pictures = pictures_in(value)
    if not pictures:
        return None
    pixels = channels_last(pictures[0])
    step = max(1, max(pixels.shape[:2]) // (4 * THUMBNAIL))  # a phone's photo would take 150 MB as floats
    small = Image.fromarray(np.rint(visible([pixels[::step, ::step]])[0] * 255).astype(np.uint8))
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    small.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
