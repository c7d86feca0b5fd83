"""The first step of a pipeline: images that are stored as files, or as the bytes of their pixels."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns import memory
from feedline.columns.block import Columns
from feedline.columns.column import Column, byte_spans, describe, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans
from feedline.errors import DataError, blame, quoted
from feedline.image.pixels import (
    MAX_PIXELS,
    MIRRORED,
    UPSIDE_DOWN,
    Pixels,
    Reduced,
    in_memory,
    is_pixel_type,
    not_an_image,
    one_by_one,
)
from feedline.image.sizes import integers
from feedline.image.stage import table_of
from feedline.image.step import Decoder, side

if TYPE_CHECKING:
    from feedline.formats.images.header import Header

HELD_BYTES = 1 << 26  # how much of the files that were read for their headers is kept. The rest are read twice
LEAST_REDUCED = 64  # pixels along a side. libjpeg is asked for a size, which in a tiny image several scales give


@dataclass(frozen=True)
class Decode(Decoder):
    """Decode JPEG, PNG, WebP, GIF, BMP, TIFF, PPM, AVIF or JPEG 2000 to uint8, upright by EXIF, whatever the suffix.

    The column holds the files' bytes, their paths as `str` or `Path`, or the images of a Hugging Face dataset. Pillow's
    rarer formats, such as PSD and TGA, are read too; HEIC needs `pillow_heif.register_heif_opener()` first. Paths are
    local, and relative to the working folder.

    - TensorFlow and torchvision ignore the EXIF turn by default, so see `annotated` of `Pipeline` for masks and boxes.
    - JPEGs get Pillow's pixels. TensorFlow's default is a faster transform, which differs by a few levels.
    - Of 16 bits it keeps the upper 8. Floats and 32-bit integers are a `DataError`.
    - CMYK becomes RGB through its colour profile, if it has one. The profiles of RGB and grey files are ignored.
    - An animation, an MPO or a file of several pages gives its first frame.
    - Spare bytes, faulty or very large metadata and a missing end marker are ignored. But bytes after a JPEG's picture
      count as damage if they read as more of it, which random bytes do in under 2% of files.
    - JPEG has no checksum, so some damage only changes pixels.
    - An image of too many pixels is refused by its header. For formats other than JPEG, Pillow's
      `Image.MAX_IMAGE_PIXELS` applies too.

    Args:
        mode: "RGB", "L" for one grey channel, or "RGBA". Without an alpha channel, what is transparent shows white.
            "P" gives the numbers that a mask stores, in one channel: a palette's numbers, or grey values in the file's
            own integer type. A file in colour is then a `DataError`.
        reduce: Decode a JPEG at a half, a quarter or an eighth where the first resize loses those pixels anyway, which
            is several times faster for large photos. Sizes, boxes and geometry stay those of the full decode, and
            values differ by a few levels. Only crops and flips may come before that resize, or before `Views` that all
            begin so. It must not be by the nearest pixel, or inside `RandomApply` or `RandomChoice`.

    >>> import feedline as fl
    >>> from PIL import Image
    >>> from feedline.image import Pipeline
    >>> Image.new("P", (40, 30)).save("dark.png")
    >>> fl.as_dataset({"image": ["dark.png"]}).map(Pipeline("image", Decode()))[0]["image"].shape
    (30, 40, 3)
    """

    mode: str = "RGB"
    reduce: bool = False

    _spelling = "Decode(mode)"

    def __post_init__(self) -> None:
        arguments.one_of("mode", self.mode, "RGB", "L", "RGBA", "P")
        vars(self).update(reduce=arguments.flag("reduce", self.reduce))
        if self.reduce and self.mode == "P":
            raise ValueError('reduce=True would average the class numbers that mode="P" gives. Leave it out')
        for module in "PIL", "simplejpeg":
            if find_spec(module) is None:
                raise ModuleNotFoundError(
                    'Decode needs Pillow and simplejpeg: the "image" extra of feedline', name=module
                )

    def _open(self, column: Column, others: Columns) -> Pixels:
        from PIL.Image import Image

        from feedline.formats.images.header import header, header_of

        values = _values(column)
        headers, contents, held = [], [], 0
        for row, value in enumerate(values):
            if not isinstance(value, bytes | bytearray | memoryview | str | os.PathLike | Image):
                raise not_an_image("Decode takes the bytes or the path of an image file", value, row)
            try:
                data = _content(value)
                found = header_of(data) if isinstance(data, Image) else header(data)
                if found.height * found.width > MAX_PIXELS:
                    raise DataError(
                        f"the image has {found.height:,} x {found.width:,} pixels, over the limit of "
                        f"{MAX_PIXELS:,}. If it is sound, shrink it or cut it into tiles first."
                    )
            except DataError as error:
                raise _blamed(error, row, value) from None
            held += 0 if data is value else len(data)
            headers.append(found)
            contents.append(data if held <= HELD_BYTES else value)
        files = _Files(values, contents, headers, self.mode)
        return replace(files.pixels(np.ones(len(values), np.int64)), reduced=files.reduced if self.reduce else None)


class _Files:
    """Image files whose headers have been read."""

    def __init__(self, values: list[Any], contents: list[Any], headers: list["Header"], mode: str) -> None:
        self._values, self._contents, self._headers, self._mode = values, contents, headers, mode
        self._sizes = np.array([found.upright_size for found in headers], np.int64).reshape(-1, 2)
        self._turns = np.array([max(found.orientation, found.turned) for found in headers], np.int64)
        self._dtype = _one_type([found.stored for found in headers]) if mode == "P" else np.dtype(np.uint8)

    def pixels(self, factors: Array) -> Pixels:
        from feedline.image.encoded import decode

        channels = len(self._mode)
        shapes = table_of(-(-self._sizes // factors[:, None]), np.full(len(factors), channels))

        def images(windows: Array) -> Iterator[Array]:
            scratch = memory.empty(int(shapes.prod(axis=1).max()), np.uint8)
            files = zip(self._contents, self._headers, windows.tolist(), factors.tolist(), strict=True)
            for row, (content, found, window, factor) in enumerate(files):
                try:
                    pixels = decode(_content(content), found, self._mode, window, scratch, factor)
                except DataError as error:
                    raise _blamed(error, row, self._values[row]) from None
                yield pixels.ravel()

        shape = None, None, channels
        return Pixels(shapes, self._dtype, shape, lambda _, windows: one_by_one(images(windows())), self._turns)

    def reduced(self, most: Array) -> Reduced:
        able = np.array([found.turbo for found in self._headers], bool) & (self._sizes.min(axis=1) >= LEAST_REDUCED)
        factors = np.where(able, 2 ** np.log2(most.clip(1, 8)).astype(np.int64), 1)
        # The squares begin at the first stored corner, so a turn can put the incomplete ones at the top or left.
        mirrored = np.column_stack([np.isin(self._turns, UPSIDE_DOWN), np.isin(self._turns, MIRRORED)])
        return Reduced(self.pixels(factors), factors, mirrored * (-self._sizes % factors[:, None]))


def _one_type(names: list[str]) -> np.dtype[Any]:
    """Not the widest, since a mask's type would then depend on the rows that are decoded with it."""
    first, *others = sorted(set(names) - {""}) or ["uint8"]  # a file in colour is refused later, by its row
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


def _blamed(error: DataError, row: int, value: Any) -> DataError:
    """Marked with its row, and with the image's path in its message if the row holds one."""
    named = f"{quoted(os.fspath(value), 400)}: " if isinstance(value, str | os.PathLike) else ""
    return blame(DataError(f"{named}{error}"), row)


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
            shapes[:, axis] = integers(others, each, "DecodeRaw") if isinstance(each, str) else each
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


def _wrong_size(data: Array, shape: Array, dtype: str, needed: float) -> DataError:
    encoded = [name for signature, name in SIGNATURES.items() if data[:4].tobytes().startswith(signature)]
    advice = f"They are a {encoded[0]} file: use Decode()." if encoded else "Check the shape and the dtype."
    size = f"takes {needed:,.0f}" if (shape > 0).all() else "is no image"
    return DataError(f"found {len(data):,} bytes, but the shape {tuple(shape.tolist())} of {dtype} {size}. {advice}")
