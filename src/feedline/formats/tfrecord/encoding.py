"""Columns as framed Examples. A message is a list of parts, each with some bytes for every row, until it is joined."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from feedline.columns import arrow, memory
from feedline.columns.block import Columns, naming
from feedline.columns.column import describe, storable
from feedline.columns.memory import Array
from feedline.columns.numbers import misfits
from feedline.columns.ragged import Spans, holder, offsets_of
from feedline.errors import DataError, blame, blamed, quoted
from feedline.formats.records.reader import MAX_RECORD_BYTES
from feedline.formats.tfrecord.columns import KINDS
from feedline.formats.tfrecord.features import Feature
from feedline.kernels.parse import examples, framing
from feedline.kernels.parse.examples import BYTES, FLOATS, INTS, KINDLESS

Message = list[Spans]


def encode(block: Columns, features: Mapping[str, Feature] | None) -> Array:
    """The rows as TFRecord frames, end to end. With `features`, only those columns, each as its declared dtype."""
    context: Message = []
    lists: Message = []
    for name in features or block.data:
        with naming(name):
            array = _plain(block[name])
            declared = KINDS[features[str(name)].dtype] if features else None
            listed = _has_steps(array.type)
            value = _feature_list(array, declared) if listed else _feature(array, declared)
        entry = _field(1, _field(1, [_constant(str(name).encode(), len(block))]) + _field(2, value))
        (lists if listed else context).extend(_where(entry, _present(array)))
    message = _field(1, context or [_constant(b"", len(block))]) + (_field(2, lists) if lists else [])
    if (large := _sizes(message) > MAX_RECORD_BYTES - framing.HEADER - framing.FOOTER).any():
        problem = (
            f"the record would be over {MAX_RECORD_BYTES >> 20} MiB, which is the most that can be read. Split it."
        )
        raise blame(DataError(problem), int(large.argmax()))
    header, footer = (_constant(bytes(size), len(block)) for size in (framing.HEADER, framing.FOOTER))
    data, offsets = _joined([header, *message, footer])
    framing.seal(data, offsets)
    return data


def _plain(column: object) -> pa.Array:
    if isinstance(column, list) and any(isinstance(value, list) for value in column):
        try:
            return pa.array(column)  # lists of text, which would be stored as JSON
        except (pa.ArrowException, OverflowError):
            pass
    array = storable(column)
    return _plain(arrow.to_objects(array)) if isinstance(array.type, pa.JsonType) and array is column else array


def _has_steps(kind: pa.DataType) -> bool:
    """Whether it is lists of lists, other than an array of one shape, which is written flat."""
    levels = []
    while arrow.is_list(kind):
        levels.append(pa.types.is_fixed_size_list(kind))
        kind = kind.value_type
    return len(levels) > 1 and not all(levels)


def _feature_list(array: pa.Array, declared: int | None) -> Message:
    steps = arrow.list_lengths(array)
    try:
        if _has_steps(array.type.value_type):
            raise DataError("a TFRecord holds lists, and lists of lists, but none deeper. Flatten these in a map.")
        return [_grouped(*_joined(_field(1, _feature(array.flatten(), declared))), steps)]
    except DataError as error:
        raise blame(error, holder(steps, blamed(error) or 0)) from None


def _feature(array: pa.Array, declared: int | None) -> Message:
    counts = arrow.list_lengths(array) if arrow.is_list(array.type) else _present(array).astype(np.int64)
    values = array.flatten() if arrow.is_list(array.type) else array.drop_null()
    while arrow.is_list(values.type):
        counts, values = np.diff(offsets_of(arrow.list_lengths(values))[offsets_of(counts)]), values.flatten()
    try:
        kind, data, offsets = _values(values, declared)
    except DataError as error:
        raise blame(error, holder(counts, blamed(error) or 0)) from None
    body = [_grouped(data, offsets, counts)]
    return body if kind == KINDLESS else _field(kind, body if kind == BYTES else _where(_field(1, body), counts > 0))


def _values(values: pa.Array, declared: int | None) -> tuple[int, Array, Array]:
    """The values' kind, their encoded bytes, and where each value begins."""
    type = values.type
    if values.null_count and not pa.types.is_floating(type):
        problem = "a value is missing inside a list, which a TFRecord cannot show. Give it one with fill_missing."
        raise blame(DataError(problem), int(_present(values).argmin()))
    if pa.types.is_null(type):
        return KINDLESS, np.zeros(0, np.uint8), np.zeros(1, np.int64)
    textual = arrow.is_text(type) or describe(values) == "bytes" or pa.types.is_fixed_size_binary(type)
    if not textual and not arrow.is_number(type):
        raise DataError(
            f"a TFRecord holds numbers, text and bytes, but this is {describe(values)}. Convert it in a map."
        )
    kind = BYTES if textual else declared or (FLOATS if pa.types.is_floating(type) else INTS)
    if declared is not None and textual != (declared == BYTES):
        raise DataError(f"this is {describe(values)}, but features declares another dtype. Change one of them.")
    if textual:
        _, offsets, data = values.cast(pa.large_binary()).buffers()
        offsets = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
        return BYTES, *_joined(_field(1, [Spans(np.frombuffer(data, np.uint8), offsets[:-1].copy(), np.diff(offsets))]))
    numbers, dtype = arrow.from_arrow(values), np.dtype(np.float32 if kind == FLOATS else np.int64)
    if (bad := misfits(numbers, dtype, rounding=declared is not None)) is not None:
        way_out = 'To round it, cast the column to "float32".' if kind == FLOATS else "Cast the column to another type."
        problem = f"a TFRecord holds {dtype}, and {quoted(numbers[bad.argmax()].item())} does not fit that. {way_out}"
        raise blame(DataError(problem), int(bad.argmax()))
    numbers = numbers.astype(dtype)
    if kind == FLOATS:
        return FLOATS, numbers.view(np.uint8), 4 * np.arange(len(numbers) + 1)
    return INTS, *_varints(numbers)


def _present(array: pa.Array) -> Array:
    present: Array = arrow.from_arrow(array.is_valid()) if array.null_count else np.ones(len(array), bool)
    return present


def _varints(numbers: Array) -> tuple[Array, Array]:
    data, offsets = memory.empty(10 * len(numbers), np.uint8), np.empty(len(numbers) + 1, np.int64)
    examples.varints(numbers.view(np.uint64), data, offsets)
    return data[: offsets[-1]].copy(), offsets


def _constant(data: bytes, rows: int) -> Spans:
    return Spans(np.frombuffer(bytearray(data), np.uint8), np.zeros(rows, np.int64), np.full(rows, len(data), np.int64))


def _sizes(message: Message) -> Array:
    return sum((part.lengths for part in message[1:]), message[0].lengths)


def _field(number: int, message: Message) -> Message:
    """`message` as a protobuf field. Its tag and length are stored once if all rows have the same length."""
    sizes = _sizes(message)
    alike = len(sizes) > 0 and bool((sizes == sizes[0]).all())
    sizes = sizes[:1] if alike else sizes
    data, offsets = _varints(np.stack([np.full_like(sizes, number << 3 | 2), sizes], 1).reshape(-1))
    head = _grouped(data, offsets, np.full(len(sizes), 2))
    if alike:
        head = Spans(data, *(np.broadcast_to(value, len(message[0])) for value in (head.starts, head.lengths)))
    return [head, *message]


def _where(message: Message, present: Array) -> Message:
    return message if present.all() else [Spans(part.values, part.starts, part.lengths * present) for part in message]


def _grouped(data: Array, offsets: Array, counts: Array) -> Spans:
    edges = offsets[offsets_of(counts)]
    return Spans(data, edges[:-1], np.diff(edges))


def _joined(message: Message) -> tuple[Array, Array]:
    offsets = offsets_of(_sizes(message))
    out, places = memory.empty(int(offsets[-1]), np.uint8), offsets[:-1].copy()
    for part in message:
        examples.append(part.values, np.ascontiguousarray(part.starts), np.ascontiguousarray(part.lengths), places, out)
    return out, offsets
