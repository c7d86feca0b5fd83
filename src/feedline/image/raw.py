"""Images that are stored as the bytes of their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns.block import Columns, naming
from feedline.columns.column import Column, describe, export, row_values
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.spans import Spans
from feedline.errors import DataError, blame, quoted
from feedline.image.pixels import Pixels, byte_spans, in_memory, is_pixel_type, not_an_image
from feedline.image.step import Decoder, side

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
            raise blame(_misfit(data, shapes[row], dtype.name, needed[row]), row)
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


def _misfit(data: Array, shape: Array, dtype: str, needed: float) -> DataError:
    encoded = [name for signature, name in SIGNATURES.items() if data[:4].tobytes().startswith(signature)]
    advice = f"They are a {encoded[0]} file: use Decode()." if encoded else "Check the shape and the dtype."
    size = f"takes {needed:,.0f}" if (shape > 0).all() else "is no image"
    return DataError(f"found {len(data):,} bytes, but the shape {tuple(shape.tolist())} of {dtype} {size}. {advice}")
