"""The first step of a pipeline: images that are stored as files, or as the bytes of their pixels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns import memory
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, byte_spans, describe, export, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.errors import DataError, blame, quoted
from feedline.image.pixels import MAX_PIXELS, Pixels, in_memory, is_pixel_type, not_an_image, one_by_one
from feedline.image.step import Decoder, side

HELD_BYTES = 1 << 26  # how much of the files that were read for their headers is kept. The rest are read twice


@dataclass(frozen=True)
class Decode(Decoder):
    """Decode JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, AVIF or JPEG 2000 to uint8, upright by EXIF, whatever the suffix.

    The column holds the files' bytes, their paths as `str` or `Path`, or the images of a Hugging Face dataset. Pillow's
    rarer formats, such as PSD and TGA, are read too. Spare bytes and faulty metadata are ignored.

    Args:
        mode: "RGB", "L" for one grey channel, or "RGBA". Without an alpha channel, what is transparent shows white.
            "P" gives the numbers that a mask stores, in one channel: a palette's numbers, or grey values in the file's
            own integer type. A file in colour is then a `DataError`.

    >>> import feedline as fl
    >>> from PIL import Image
    >>> from feedline.image import Pipeline
    >>> Image.new("P", (40, 30)).save("dark.png")
    >>> fl.as_dataset({"image": ["dark.png"]}).map(Pipeline("image", Decode()))[0]["image"].shape
    (30, 40, 3)
    """

    mode: str = "RGB"

    _spelling = "Decode(mode)"

    def __post_init__(self) -> None:
        arguments.one_of("mode", self.mode, "RGB", "L", "RGBA", "P")
        for module in "PIL", "simplejpeg":
            if find_spec(module) is None:
                raise ModuleNotFoundError(
                    'Decode needs Pillow and simplejpeg: the "image" extra of feedline', name=module
                )

    def _open(self, column: Column, others: Columns) -> Pixels:
        from PIL.Image import Image

        from feedline.formats.images.header import header, header_of
        from feedline.image import encoded

        values = _values(column)
        headers, contents, held = [], [], 0
        for row, value in enumerate(values):
            if not isinstance(value, bytes | bytearray | memoryview | str | os.PathLike | Image):
                raise not_an_image("Decode takes the bytes or the path of an image file", value, row)
            with _blaming(row, value):
                data = _content(value)
                found = header_of(data) if isinstance(data, Image) else header(data)
                if found.height * found.width > MAX_PIXELS:
                    raise DataError(
                        f"the image has {found.height:,} x {found.width:,} pixels, over the limit of "
                        f"{MAX_PIXELS:,}. If it is sound, shrink it or cut it into tiles first."
                    )
            held += 0 if data is value else len(data)
            headers.append(found)
            contents.append(data if held <= HELD_BYTES else value)
        channels = len(self.mode)
        shapes = np.array([(*found.upright_size, channels) for found in headers], np.int64).reshape(-1, 3)

        def images(windows: Array) -> Iterator[Array]:
            scratch = memory.empty(int(shapes.prod(axis=1).max()), np.uint8)
            for row, (found, window) in enumerate(zip(headers, windows.tolist(), strict=True)):
                with _blaming(row, values[row]):
                    pixels = encoded.decode(_content(contents[row]), found, self.mode, window, scratch)
                yield pixels.ravel()

        dtype = _one_type([found.stored for found in headers]) if self.mode == "P" else np.dtype(np.uint8)
        turns = np.array([max(found.orientation, found.turned) for found in headers], np.int64)
        return Pixels(shapes, dtype, (None, None, channels), lambda _, windows: one_by_one(images(windows())), turns)


def _one_type(names: list[str]) -> np.dtype[Any]:
    """Not the widest, since a mask's type would then depend on the rows that are decoded with it."""
    first, *others = sorted(set(names)) or ["uint8"]
    if others:
        raise DataError(
            f"found files of {first} beside files of {others[0]}. Save them all with one depth, or read them into "
            "arrays of one type in a map."
        )
    return np.dtype(first)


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
    """Mark a DataError with its row, and put the image's path into its message if the row holds one."""
    try:
        yield
    except DataError as error:
        named = f"{quoted(os.fspath(value), 400)}: " if isinstance(value, str | os.PathLike) else ""
        raise blame(DataError(f"{named}{error}"), row) from None


SIGNATURES = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}


@dataclass(frozen=True)
class DecodeRaw(Decoder):
    """Read bytes as bare pixels, row by row, as `tf.io.decode_raw` and a reshape do.

    Args:
        shape: The height, width and, unless it is 1, the channels. Each is a number, or the name of a column.
        dtype: The type of a value: an integer type, float32 or float64, in the machine's own byte order.

    >>> import feedline as fl
    >>> from feedline.image import Pipeline
    >>> records = fl.as_dataset({"image": [bytes(range(12))], "height": [1], "width": [4]})
    >>> records.map(Pipeline("image", DecodeRaw(("height", "width", 3))))[0]["image"].shape
    (1, 4, 3)
    """

    shape: Sequence[int | str]
    dtype: DTypeLike = "uint8"

    _spelling = "DecodeRaw(shape, dtype)"

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or len(self.shape) not in (2, 3):
            raise ValueError(f"shape must be (height, width, channels) or (height, width), not {quoted(self.shape)}")
        shape = tuple(each if isinstance(each, str) else side("a number in shape", each) for each in self.shape)
        dtype = arguments.number_dtype("dtype", self.dtype)
        if not is_pixel_type(dtype):
            raise TypeError(f"dtype must be a native integer type, float32 or float64, not {quoted(self.dtype)}")
        vars(self).update(shape=(*shape, 1)[:3], dtype=dtype.name)

    @property
    def _reads(self) -> tuple[Name, ...]:
        return tuple(each for each in self.shape if isinstance(each, str))

    def _open(self, column: Column, others: Columns) -> Pixels:
        dtype = np.dtype(self.dtype)
        spans = byte_spans(column) or _joined(column)
        shapes = np.empty((len(column), 3), np.int64)
        for axis, each in enumerate(self.shape):
            shapes[:, axis] = _sizes(others, each) if isinstance(each, str) else each
        # In floats, since a product of damaged sizes could wrap around to the right integer.
        needed = shapes.prod(axis=1, dtype=np.float64) * dtype.itemsize
        wrong = (needed != spans.lengths) | (shapes < 1).any(axis=1)
        if wrong.any():
            row = int(wrong.argmax())
            data = spans.values[spans.starts[row] :][: spans.lengths[row]]
            raise blame(_wrong_size(data, shapes[row], dtype.name, needed[row]), row)
        if dtype.itemsize > 1:  # a copy aligns the values
            spans = Spans.packed(spans.gathered().values, spans.lengths)
        height, width, channels = (None if isinstance(each, str) else each for each in self.shape)
        return in_memory(spans.values.view(dtype), spans.starts // dtype.itemsize, shapes, (height, width, channels))


def _joined(column: Column) -> Spans:
    values = row_values(column)
    for row, value in enumerate(values):
        if not isinstance(value, bytes | bytearray):
            raise not_an_image("DecodeRaw takes bytes", value, row)
    return Spans.packed(np.frombuffer(b"".join(values), np.uint8), np.array([len(value) for value in values], np.int64))


def _sizes(columns: Columns, name: Name) -> Array:
    with naming(name):
        sizes = export(columns[name]) if len(columns) else np.zeros(0, np.int64)
        if not isinstance(sizes, np.ndarray) or sizes.dtype.kind not in "iu" or sizes.size != len(sizes):
            raise DataError(f"DecodeRaw needs one integer a row for a size, but found {describe(columns[name])}.")
    return sizes.ravel()


def _wrong_size(data: Array, shape: Array, dtype: str, needed: float) -> DataError:
    encoded = [name for signature, name in SIGNATURES.items() if data[:4].tobytes().startswith(signature)]
    advice = f"They are a {encoded[0]} file: use Decode()." if encoded else "Check the shape and the dtype."
    size = f"takes {needed:,.0f}" if (shape > 0).all() else "is no image"
    return DataError(f"found {len(data):,} bytes, but the shape {tuple(shape.tolist())} of {dtype} {size}. {advice}")
