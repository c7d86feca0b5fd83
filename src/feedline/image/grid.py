"""Looking at a batch, or at a dataset's first rows."""

import math
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline.columns.collate import as_array, is_array_type
from feedline.columns.layout import Name, cells
from feedline.columns.memory import Array
from feedline.data.dataset import Dataset
from feedline.data.stream import Stream
from feedline.errors import quoted
from feedline.image.pictures import CHANNELS, decoded, pictures_in, visible

INCHES = 2.0  # the width of a cell
CELLS = 16  # rows of a dataset are read until they have given so many pictures
BACKGROUND, IGNORED = 0, 255  # class numbers
BOX_COLOUR = "#ffe119"


def show(
    images: Any,
    labels: Iterable[Any] | Name | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    masks: Any = None,
    boxes: Any = None,
) -> None:
    """Draw images in a grid: in a window, in a notebook, or into a file. It needs matplotlib, the "plot" extra.

    Args:
        images: A batch from NumPy, PyTorch or JAX, or a list of images of any sizes, with channels first or last.
            Values from 0 to 255, and floats from 0 to 1, are drawn as they are. Others, as of normalised images, are
            stretched so that each channel spans its range over the whole batch.
            Or a Dataset or Stream, for its first 16 pictures, decoded and upright: those of the column "image", or
            else of every column that holds some. `labels`, `masks` and `boxes` then name its columns.
        labels: A caption for each image. A dataset's encoded labels are shown by their names.
        path: The file to write instead of showing the grid. Its suffix gives the format.
        masks: The class numbers of each image's pixels. Each class has one tint in all images; 0 has none, and 255,
            which usually marks pixels to ignore, is grey.
        boxes: Each image's boxes, as (x1, y1, x2, y2) in pixels. Those with no area, such as padding, are left out.

    >>> show(np.zeros((2, 30, 40, 3), np.uint8), ["night", "cave"], "batch.png", boxes=[[[5, 5, 20, 25]], []])
    >>> os.path.exists("batch.png")
    True
    """
    if isinstance(images, Dataset | Stream):
        grid = _of_rows(images, {"labels": labels, "masks": masks, "boxes": boxes})
    else:
        grid = _of_batch(images, labels, masks, boxes)
    if not grid:
        raise ValueError("show got no images")
    pyplot = _pyplot()
    pictures = visible([cell.image for cell in grid])
    tints = [_tint(cell.mask, picture, n) for n, (cell, picture) in enumerate(zip(grid, pictures, strict=True))]
    outlines = [_outlines(cell.boxes, number) for number, cell in enumerate(grid)]

    square = math.ceil(math.sqrt(len(pictures)))
    columns = min(square, square + 1, key=lambda count: -len(pictures) % count)  # with the fewest empty cells
    rows = math.ceil(len(pictures) / columns)
    tallness = min(2.0, max(0.25, *(picture.shape[0] / picture.shape[1] for picture in pictures)))
    size = columns * INCHES, rows * (INCHES * tallness + 0.3 * any(cell.label is not None for cell in grid))
    # For a file, make the Figure without pyplot, which would open a window and keep the figure alive.
    figure = pyplot.figure(figsize=size, layout="tight") if path is None else pyplot.Figure(size, layout="tight")
    for number, cell in enumerate(grid):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.imshow(pictures[number], cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
        if tints[number] is not None:
            axes.imshow(tints[number], interpolation="nearest")
        for left, top, right, bottom in outlines[number]:
            corner = left - 0.5, top - 0.5  # matplotlib puts whole numbers at the centres of pixels
            axes.add_patch(pyplot.Rectangle(corner, right - left, bottom - top, fill=False, ec=BOX_COLOUR, lw=1.5))
        if cell.label is not None:
            axes.set_title(textwrap.fill(cell.label, 24, max_lines=2), fontsize=10, parse_math=False, usetex=False)
    if path is None:
        pyplot.show()
    else:
        figure.savefig(path)


@dataclass(frozen=True)
class _Cell:
    image: Array
    label: str | None
    mask: Any
    boxes: Any


def _of_batch(images: Any, labels: Any, masks: Any, boxes: Any) -> list[_Cell]:
    if isinstance(images, dict | str):
        raise TypeError('show takes the images themselves, such as batch["image"]')
    if isinstance(masks, str) or isinstance(boxes, str):
        raise TypeError('masks and boxes name columns only of a dataset. With a batch give them, as in batch["mask"]')
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in CHANNELS):
        images, masks, boxes = [images], None if masks is None else [masks], None if boxes is None else [boxes]
    arrays = [as_array(image) for image in images]
    captions = None if labels is None else map(_caption, labels)
    given: dict[str, Any] = {"labels": captions, "masks": masks, "boxes": boxes}
    lists = {name: [None] * len(arrays) if values is None else list(values) for name, values in given.items()}
    for name, values in lists.items():
        if len(values) != len(arrays):
            each = {"labels": "a label", "masks": "a mask", "boxes": "an array of boxes"}[name]
            raise ValueError(f"show got {len(arrays)} images and {len(values)} {name}. Give {each} for each image")
    return list(map(_Cell, arrays, *lists.values()))


def _of_rows(source: Dataset | Stream, names: dict[str, Any]) -> list[_Cell]:
    rows = iter(source)
    first = next(rows, None)
    if first is None or is_array_type(type(first)):  # no columns: a list of images
        return [] if first is None else _of_batch(chain([first], rows), **names)
    known = list(cells(first))
    for argument, name in names.items():
        if name is not None and not (isinstance(name, str | int) and name in known):
            raise ValueError(f"{argument} must name one of the columns {quoted(known, 200)}, not {quoted(name)}")
    others = [name for name in known if name not in names.values()]
    shown = ["image"] if "image" in others else [name for name in others if pictures_in(cells(first)[name])]
    if not shown:
        raise ValueError(
            f"show found no images in the columns {quoted(known, 200)}. For paths or the bytes of bare pixels, map a "
            "Pipeline with Decode() or DecodeRaw(shape) first"
        )
    classes, grid = source.classes.get(names["labels"]), list[_Cell]()
    for row in map(cells, chain([first], rows)):
        label, mask, boxes = (None if name is None else row[name] for name in names.values())
        if classes and isinstance(label, int | np.integer) and 0 <= label < len(classes):
            label = classes[label]
        for name in shown:
            parts = [name] * (len(shown) > 1) + [label] * (label is not None)
            caption = ": ".join(map(_caption, parts)) if parts else None
            grid += [_Cell(image, caption, mask, boxes) for image in _images(row[name])]
        if len(grid) >= CELLS:
            break
    return grid


def _images(value: Any) -> list[Array]:
    return (pictures_in(value) or [as_array(value)]) if is_array_type(type(value)) else [decoded(value)]


def _tint(mask: Any, picture: Array, number: int) -> Array | None:
    """RGBA to lay over the picture."""
    if mask is None:
        return None
    classes = as_array(mask) if is_array_type(type(mask)) or isinstance(mask, list) else decoded(mask, "P")
    size = picture.shape[:2]
    if classes.dtype.kind not in "biu" or classes.shape not in (size, (*size, 1), (1, *size)):
        raise ValueError(
            f"image {number} needs a mask of integers in the shape {size}, not {classes.dtype} in {classes.shape}"
        )
    from matplotlib.colors import hsv_to_rgb

    found, places = np.unique(classes.astype(np.int64), return_inverse=True)
    # Steps of the golden ratio keep the hues of any few neighbouring classes far apart.
    hsv = np.column_stack([(found - 1) * 0.618034 % 1, found != IGNORED, np.where(found == IGNORED, 0.6, 1)])
    tints: Array = np.column_stack([hsv_to_rgb(hsv), 0.55 * (found != BACKGROUND)]).astype(np.float32)
    return tints[places.reshape(size)]


def _outlines(boxes: Any, number: int) -> list[list[float]]:
    corners = as_array([] if boxes is None else boxes)
    if corners.size and (corners.dtype.kind not in "iuf" or corners.shape[1:] != (4,)):
        raise ValueError(f"image {number} needs boxes in the shape (n, 4), not {corners.dtype} in {corners.shape}")
    return [box for box in corners.reshape(-1, 4).tolist() if box[2] > box[0] and box[3] > box[1]]


def _caption(label: Any) -> str:
    label = label.tolist() if hasattr(label, "tolist") else label
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('show needs matplotlib: the "plot" extra of feedline', name=error.name) from None
    return pyplot
