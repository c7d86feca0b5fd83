"""Looking at a batch."""

import math
import os
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.columns.collate import as_array
from feedline.columns.memory import Array

CHANNELS = (1, 3, 4)
INCHES = 2.0  # the width of a cell


def show(images: Any, labels: Iterable[Any] | None = None, path: str | os.PathLike[str] | None = None) -> None:
    """Draw images in a grid: in a window, in a notebook, or into a file. It needs matplotlib, the "plot" extra.

    Args:
        images: A batch from NumPy, PyTorch or JAX, or a list of images of any sizes, with channels first or last.
            Values from 0 to 255, and floats from 0 to 1, are drawn as they are. Others, as of normalised images, are
            stretched so that each channel spans its range over the whole batch.
        labels: A caption for each image.
        path: The file to write instead of showing the grid. Its suffix gives the format.

    >>> show(np.zeros((2, 30, 40, 3), np.uint8), ["night", "cave"], "batch.png")
    >>> os.path.exists("batch.png")
    True
    """
    pictures = _visible([_channels_last(image) for image in _separate(images)])
    captions = None if labels is None else [_caption(label) for label in labels]
    if captions is not None and len(captions) != len(pictures):
        raise ValueError(f"show got {len(pictures)} images and {len(captions)} labels. Give a label for each image")
    try:
        from matplotlib import pyplot
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('show needs matplotlib: the "plot" extra of feedline', name=error.name) from None

    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    tallness = min(2.0, max(0.25, *(picture.shape[0] / picture.shape[1] for picture in pictures)))
    size = columns * INCHES, rows * (INCHES * tallness + (0.3 if captions else 0.0))
    # For a file, make the Figure without pyplot, which would open a window and keep the figure alive.
    figure = pyplot.figure(figsize=size, layout="tight") if path is None else Figure(size, layout="tight")
    for number, picture in enumerate(pictures):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
        if captions:
            axes.set_title(
                textwrap.fill(captions[number], 24, max_lines=2), fontsize=10, parse_math=False, usetex=False
            )
    if path is None:
        pyplot.show()
    else:
        figure.savefig(path)


def _separate(images: Any) -> list[Array]:
    if isinstance(images, dict | str):
        raise TypeError('show takes the images themselves, such as batch["image"]')
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in CHANNELS):
        images = [images]
    separate = [as_array(image) for image in images]
    if not separate:
        raise ValueError("show got no images")
    return separate


def _channels_last(image: Array) -> Array:
    if image.dtype.kind not in "biuf":
        raise TypeError("show takes arrays of pixels. Decode the images first, with Pipeline(column, Decode())")
    if image.size and image.ndim == 2:
        return image[..., None]
    if image.size and image.ndim == 3 and image.shape[2] in CHANNELS:
        return image
    if image.size and image.ndim == 3 and image.shape[0] in CHANNELS:
        return np.moveaxis(image, 0, 2)
    raise ValueError(f"show takes images of 1, 3 or 4 channels, first or last, but one has the shape {image.shape}")


def _visible(images: list[Array]) -> list[Array]:
    """As RGB or RGBA, from 0 to 1."""
    floats = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    floats = [image.repeat(3, axis=2) if image.shape[2] == 1 else image for image in floats]
    least, most = min(image.min() for image in floats), max(image.max() for image in floats)
    if least >= 0 and most <= 1 and images[0].dtype.kind in "bf":
        return floats
    if least >= 0 and most <= 255:
        return [image / 255 for image in floats]
    low = np.min([image[..., :3].min(axis=(0, 1)) for image in floats], axis=0)
    high = np.max([image[..., :3].max(axis=(0, 1)) for image in floats], axis=0)
    return [(image[..., :3] - low) / np.where(high > low, high - low, 1) for image in floats]


def _caption(label: Any) -> str:
    label = label.tolist() if hasattr(label, "tolist") else label
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)
