"""Finding the lists that have one length although their type allows any, so that they can be served as arrays."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from feedline.columns import arrow
from feedline.columns.block import Columns
from feedline.columns.spans import Spans

Shapes = dict[str, tuple[int | None, ...]]


def list_shapes(batches: Iterable[pa.RecordBatch]) -> Shapes:
    """For each column of lists of numbers, their length at each depth, or None where it varies."""
    lengths: defaultdict[str, defaultdict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for batch in batches:
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if arrow.is_number(arrow.leaf_type(array.type)):
                for depth in range(len(arrow.shape_of(array.type))):
                    array = array.flatten() if depth else array
                    found = arrow.list_lengths(array)
                    lengths[name][depth].update((int(found.min()), int(found.max())) if len(found) else ())
        if lengths and all(len(seen) > 1 for depths in lengths.values() for seen in depths.values()):
            break
    return {name: tuple(_only(seen) for seen in depths.values()) for name, depths in lengths.items()}


def as_columns(batch: pa.RecordBatch | pa.Table, shapes: Shapes) -> Columns:
    """A stream's shapes come from its first rows, so a batch may not have them."""
    block = Columns({}, len(batch))
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        length, *inner = shapes.get(name, (None,))
        column = arrow.from_arrow(array, square=False)
        if inner and None not in inner and isinstance(column, pa.Array):
            with suppress(pa.ArrowInvalid):
                items = column.flatten().cast(arrow.shaped_type(arrow.leaf_type(column.type), inner))
                column = arrow.from_arrow(arrow.with_values(column, items), square=False)
        if isinstance(column, Spans) and length and (column.lengths == length).all():
            column = column.values.reshape(len(column), length, *column.values.shape[1:])
        block.data[name] = column
    return block


def _only(lengths: set[int]) -> int | None:
    return max(lengths) or None if len(lengths) == 1 else None
