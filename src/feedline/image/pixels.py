"""What a pipeline starts from: images whose shapes are known before any pixel is touched."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.columns import column as columns
from feedline.columns.collate import as_array, is_array_type
from feedline.columns.column import Column
from feedline.columns.memory import Array
from feedline.errors import DataError, blame, quoted, warn

MAX_PIXELS = 1 << 27
UPSIDE_DOWN, MIRRORED = (3, 4, 7, 8), (2, 3, 6, 7)  # the EXIF turns that flip each axis, after 5 to 8 have swapped them

Shape = tuple[int | None, int | None, int | None]  # None where it may differ between images
Run = tuple[slice, Array, Array]  # consecutive rows, a flat array that holds their pixels, and where each begins
Windows = Callable[[], Array]  # the top, left, bottom and right of the pixels that are needed of each image

ZERO = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Pixels:
    """`shapes` has each image's height, width and channels.

    `runs(most, windows)` yields the pixels of up to `most` images at a time. Those outside the windows may be wrong.
    `turns` has the EXIF orientation of each file, from 1 (none) to 8. The shapes and pixels are upright already.
    `reduced(most)`, where the decoder offers it, gives the same images, each up to `most` times smaller.
    """

    shapes: Array
    dtype: np.dtype[Any]
    shape: Shape
    runs: Callable[[int, Windows], Iterable[Run]]
    turns: Array | None = None
    reduced: Callable[[Array], "Reduced"] | None = None


class Reduced(NamedTuple):
    """Images whose pixel (y, x) stands for the square of side `factor` from `factor * (y, x) - inset` at full size."""

    pixels: Pixels
    factors: Array
    insets: Array


def in_memory(values: Array, starts: Array, shapes: Array, shape: Shape) -> Pixels:
    def runs(most: int, windows: Windows) -> Iterator[Run]:
        for first in range(0, len(starts), most):
            yield slice(first, first + most), values, starts[first : first + most]

    return Pixels(shapes, values.dtype, shape, runs)


def is_pixel_type(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def from_arrays(column: Column) -> Pixels:
    """A column that holds images already."""
    if isinstance(column, np.ndarray):
        _check(column.shape[1:], column.dtype, columns.describe(column))
        height, width, channels = (*column.shape[1:], 1)[:3]
        starts = np.arange(len(column)) * (height * width * channels)
        shapes = np.tile(np.array([height, width, channels], np.int64), (len(column), 1))
        return in_memory(column.ravel(), starts, shapes, (height, width, channels))
    if columns.is_text_or_bytes(column):
        raise DataError(_no_image(columns.describe(column)))
    images = [_array(value, row) for row, value in enumerate(columns.row_values(column))]
    dtype = images[0].dtype if images else np.dtype(np.uint8)
    for image in images:
        if image.dtype != dtype:
            raise DataError(f"found images of {dtype} beside images of {image.dtype}. Give them one type in a map.")
    shapes = np.array([(*image.shape, 1)[:3] for image in images], np.int64).reshape(-1, 3)
    return Pixels(shapes, dtype, (None, None, None), lambda *_: one_by_one(image.ravel() for image in images))


def one_by_one(images: Iterable[Array]) -> Iterator[Run]:
    return ((slice(row, row + 1), values, ZERO) for row, values in enumerate(images))


def not_an_image(expected: str, value: Any, row: int) -> DataError:
    """Only a missing image can be skipped. A value of another type is a bug in the program, which that would hide."""
    if value is None:
        return blame(DataError('the image is missing. Leave such rows out with filter or on_error="skip".'), row)
    found = f"an array of the shape {tuple(value.shape)}" if is_array_type(type(value)) else quoted(value)
    return DataError(f"{expected}, but found {found}. Check the column's name, and the Pipeline's first step.")


def _array(value: Any, row: int) -> Array:
    if isinstance(value, bytes):
        raise DataError(_no_image(quoted(value)))
    if not is_array_type(type(value)):
        raise not_an_image("without Decode or DecodeRaw as its first step, a Pipeline takes arrays", value, row)
    image = as_array(value)
    _check(image.shape, image.dtype, f"{image.dtype}{list(image.shape)}")
    return image


def _check(shape: tuple[int, ...], dtype: np.dtype[Any], found: str) -> None:
    if len(shape) not in (2, 3):
        raise DataError(_no_image(found))
    if not is_pixel_type(dtype):
        raise DataError(f"pixels must be integers, float32 or float64, but found {found}. Cast the column first.")
    if len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape[1:]) >= 8:
        warn(
            f"a Pipeline takes height x width x channels, but these images look channels-first: it reads their first "
            f"axis as a height of {shape[0]}, and their last as channels. Move the channels last in a map, with "
            'np.moveaxis(image, 0, -1), and give layout="CHW" to the last Pipeline only.'
        )


def _no_image(found: str) -> str:
    return (
        f"expected images as arrays of height x width x channels, but found {found}. For files and encoded images "
        "begin the Pipeline with Decode(), and for the bytes of bare pixels with DecodeRaw(shape)."
    )
