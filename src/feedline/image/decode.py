"""Images that are stored as files, or as the bytes of files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns import memory
from feedline.columns.block import Columns
from feedline.columns.column import Column, describe, row_values
from feedline.columns.memory import Array
from feedline.errors import DataError, blame, quoted
from feedline.image.pixels import MAX_PIXELS, Pixels, byte_spans, not_an_image, one_by_one
from feedline.image.step import Decoder

HELD_BYTES = 1 << 26  # of files read for their headers; those beyond are read again


@dataclass(frozen=True)
class Decode(Decoder):
    """Decode JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, AVIF or JPEG 2000 to uint8, upright by EXIF, whatever the suffix.

    The column holds the files' bytes, their paths as `str` or `Path`, or the images of a Hugging Face dataset.

    Args:
        mode: "RGB", "L" for one grey channel, or "RGBA". Without an alpha channel, what is transparent shows white.

    >>> import feedline as fl
    >>> from PIL import Image
    >>> from feedline.image import Pipeline
    >>> Image.new("P", (40, 30)).save("dark.png")
    >>> fl.as_dataset({"image": ["dark.png"]}).map(Pipeline("image", Decode()))[0]["image"].shape
    (30, 40, 3)
    """

    mode: str = "RGB"

    def __post_init__(self) -> None:
        arguments.one_of("mode", self.mode, "RGB", "L", "RGBA")
        for module in "PIL", "simplejpeg":
            if find_spec(module) is None:
                raise ModuleNotFoundError(
                    'Decode needs Pillow and simplejpeg: the "image" extra of feedline', name=module
                )

    def _open(self, column: Column, others: Columns) -> Pixels:
        from PIL.Image import Image

        from feedline.image import encoded

        values = _values(column)
        headers, contents, held = [], [], 0
        for row, value in enumerate(values):
            if not isinstance(value, bytes | bytearray | memoryview | str | os.PathLike | Image):
                raise not_an_image("Decode takes the bytes or the path of an image file", value, row)
            with _blaming(row, value):
                data = _content(value)
                header = encoded.header_of(data) if isinstance(data, Image) else encoded.header(data)
                if header.height * header.width > MAX_PIXELS:
                    raise DataError(
                        f"the image has {header.height:,} x {header.width:,} pixels, over the limit of "
                        f"{MAX_PIXELS:,}. If it is sound, shrink it or cut it into tiles first."
                    )
            held += 0 if data is value else len(data)
            headers.append(header)
            contents.append(data if held <= HELD_BYTES else value)
        channels = len(self.mode)
        shapes = np.array([(*header.upright_size, channels) for header in headers], np.int64).reshape(-1, 3)

        def images(windows: Array) -> Iterator[Array]:
            scratch = memory.empty(int(shapes.prod(axis=1).max()), np.uint8)
            for row, (header, window) in enumerate(zip(headers, windows.tolist(), strict=True)):
                with _blaming(row, values[row]):
                    pixels = encoded.decode(_content(contents[row]), header, self.mode, window, scratch)
                yield pixels.ravel()

        shape = None, None, channels
        return Pixels(shapes, np.dtype(np.uint8), shape, lambda _, windows: one_by_one(images(windows())))


def _values(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        raise DataError(
            f"Decode takes the bytes or the paths of image files, but found {describe(column)}. Check the column's "
            "name; for images that are arrays already, leave Decode out."
        )
    if (spans := byte_spans(column)) is not None:
        data = spans.values.data
        return [data[start:][:size] for start, size in zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True)]
    # Hugging Face stores an image as both fields, of which one may be None.
    return [
        value["bytes"] or value["path"] if isinstance(value, dict) and value.keys() == {"bytes", "path"} else value
        for value in row_values(column)
    ]


def _content(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    try:
        return Path(value).read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        raise DataError("there is no such file. Paths are local, and relative to the working folder.") from None


@contextmanager
def _blaming(row: int, value: Any) -> Iterator[None]:
    """The error's own place is the row, in its table; the message names the file that the row points to."""
    try:
        yield
    except DataError as error:
        named = f"{quoted(os.fspath(value), 400)}: " if isinstance(value, str | os.PathLike) else ""
        raise blame(DataError(f"{named}{error}"), row) from None
