"""Padding ragged rows into rectangles, for many batches at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns import column as columns
from feedline.columns import memory
from feedline.columns.column import Column
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.numbers import convert, misfits, scalar
from feedline.columns.ragged import Ragged, Spans, offsets_of
from feedline.errors import DataError, blame, quoted

MAX_BATCH_BYTES = 8 << 30  # of one padded column with its masks, or one of images


@dataclass(frozen=True)
class Pad:
    """How a loader pads a column. Masks come from the rows' lengths, never from comparing with `value`.

    Args:
        value: What fills the padding.
        side: Where the padding goes.
        length: Make every batch exactly this long. Longer rows keep their first `length` items.
        max_length: Make no batch longer than this. Longer rows keep their first `max_length` items.
        multiple_of: Round a batch's length up to a multiple of this.
        dtype: The type of the padded array. A value that does not fit it is an error.
        padding_mask: The name of a bool column to add, True on padding.
        attention_mask: The name of an int64 column to add, 1 on real items and 0 on padding.
        lengths: The name of an int64 column to add, with each row's length after truncation.

    >>> import feedline as fl
    >>> rows = fl.as_dataset({"ids": [[5, 3, 8], [7]]})
    >>> batch = next(iter(fl.DataLoader(rows, 2, pad={"ids": fl.Pad(-1, side="left", attention_mask="mask")})))
    >>> batch["ids"].tolist(), batch["mask"].tolist()
    ([[5, 3, 8], [-1, -1, 7]], [[1, 1, 1], [0, 0, 1]])
    """

    value: float = 0
    _: KW_ONLY
    side: Literal["right", "left"] = "right"
    length: int | None = None
    max_length: int | None = None
    multiple_of: int = 1
    dtype: DTypeLike | None = None
    padding_mask: str | None = None
    attention_mask: str | None = None
    lengths: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real | np.bool_):
            raise TypeError(f"the pad value must be a number, not {quoted(self.value)}")
        arguments.one_of("side", self.side, "right", "left")
        arguments.whole("multiple_of", self.multiple_of, least=1)
        for name in ("length", "max_length"):
            limit = arguments.whole_or_none(name, getattr(self, name), least=1)
            if limit is not None and limit % self.multiple_of:
                raise ValueError(f"{name}={limit} must be a multiple of multiple_of={self.multiple_of}")
        if self.length is not None and self.max_length is not None:
            raise ValueError("give length (every batch that long) or max_length (no batch longer), not both")
        if self.dtype is not None:
            dtype = arguments.number_dtype("dtype", self.dtype)
            if misfits(np.asarray([self.value]), dtype, rounding=True) is not None:
                raise ValueError(f"the pad value {self.value} does not fit dtype={dtype}")
        for added in added_names(self):
            if not isinstance(added, str):
                raise TypeError(f"padding_mask, attention_mask and lengths name a column to add, not {quoted(added)}")


def pad(
    sequences: Ragged | Sequence[Any], value: float = 0, *, side: Literal["right", "left"] = "right"
) -> tuple[Array, Array]:
    """Pad sequences to the length of the longest.

    Args:
        sequences: Lists or arrays of numbers, or a `Ragged`.
        value: What fills the padding.
        side: Where the padding goes.

    Returns:
        The padded array, and a mask that is True on padding.

    >>> ids, mask = pad([[5, 3, 8], [2, 9]])
    >>> ids.tolist(), mask.tolist()
    ([[5, 3, 8], [2, 9, 0]], [[False, False, False], [False, False, True]])
    """
    how = Pad(value, side=side, padding_mask="mask")
    column = columns.adopt(sequences)
    if not len(column):
        column = np.zeros((0, 0), np.int64)
    padded, _ = pad_batches(0, column, how, np.array([0, len(column)]))
    return next(padded[0]), next(padded["mask"])


def added_names(how: Pad) -> list[str]:
    return [name for name in (how.padding_mask, how.attention_mask, how.lengths) if name is not None]


def padded_lengths(how: Pad, lengths: Array) -> Array:
    """How wide a batch is whose longest row has that length."""
    if how.length is not None:
        return np.full(len(lengths), how.length, np.int64)
    rounded = lengths if how.multiple_of == 1 else -(-lengths // how.multiple_of) * how.multiple_of
    return rounded if how.max_length is None else np.minimum(rounded, how.max_length)


def passed_by(data: dict[Name, Column], how: Pad) -> Iterator[tuple[Name, str]]:
    """A column whose rows happen to have one length is an array, which a Pad for all ragged ones leaves as it is.

    These are the arrays that it would have changed, each with what to say of it.
    """
    for name, column in data.items():
        if isinstance(column, np.ndarray) and column.ndim > 1:
            width, retyped = column.shape[1], how.dtype is not None and how.dtype != column.dtype
            if retyped or padded_lengths(how, np.array([width]))[0] != width:
                problem = (
                    f"these rows all have the length {width}, so one Pad for all ragged columns cannot tell whether "
                    "this is one. Name the columns to pad, as in pad={'ids': fl.Pad(...)}."
                )
                yield name, problem


def refuse_unnamed(data: dict[Name, Column], how: Pad) -> None:
    for name, problem in passed_by(data, how):
        raise DataError(problem, column=name)


def pad_batches(name: Name, column: Column, how: Pad, cuts: Array) -> tuple[dict[Name, Iterator[Array]], int]:
    """The padded column and those that `how` adds, a batch at a time, and their bytes. `cuts` are as in `cut`."""
    from feedline.kernels import padding as kernels

    way_out = "Turn the values into such sequences in a map, or leave the column out of pad."
    spans = columns.as_sequences(column, "padded", way_out)
    limit = how.length or how.max_length
    if limit is not None:
        spans = Spans(spans.values, spans.starts, np.minimum(spans.lengths, limit))
    dtype = spans.dtype if how.dtype is None else np.dtype(how.dtype)
    sizes = cuts[1:] - cuts[:-1]
    widths = padded_lengths(how, np.maximum.reduceat(spans.lengths, cuts[:-1]) if len(spans) else sizes)
    _check_size(spans, cuts, sizes * widths.astype(float), dtype, how)
    integers = all(each.kind in "iu" and each.isnative for each in (spans.dtype, dtype))
    widens = integers and dtype != spans.dtype and np.can_cast(spans.dtype, dtype)
    if not widens:  # widening integers is safe, so the kernel does it as it copies
        spans = convert(spans, dtype)
    if dtype.itemsize > 8:
        raise DataError(f"{dtype} cannot be padded. Cast the column to a type of at most 64 bits.")

    edges = offsets_of(sizes * widths)
    if len(sizes) > 1 and int(edges[-1]) * math.prod(spans.values.shape[1:]) * dtype.itemsize > memory.MOST_TASK_BYTES:
        raise MemoryError("these batches have to be padded one by one")  # which `BatchBuilder.run` then does
    shapes = sizes.tolist(), widths.tolist()
    left, rest = how.side == "left", spans.values.shape[1:]

    out = memory.empty((int(edges[-1]), *rest), dtype)
    values, filler, target = spans.values, scalar(how.value, dtype, "the pad value"), out
    if widens:
        values, target = values.reshape(-1), out.reshape(-1)
    else:
        values, filler, target = kernels.bits(values), kernels.bits(filler), kernels.bits(out)
    starts, lengths, strides = spans.starts, spans.lengths, widths
    if rest:
        scale = int(np.prod(rest))
        starts, lengths, strides = starts * scale, lengths * scale, widths * scale
    kernels.pad(values, starts, lengths, cuts, strides, left, filler[0], target)
    batches, nbytes = {name: _views(out, edges, *shapes)}, out.nbytes

    for added, real, padding in ((how.padding_mask, False, True), (how.attention_mask, np.int64(1), 0)):
        if added is not None:  # a mask is one constant row, cut to each length and padded
            row = np.full(widths.max(), real)
            mask, firsts = memory.empty(edges[-1], row.dtype), np.zeros(len(spans), np.int64)
            row = kernels.bits(row)
            kernels.pad(row, firsts, spans.lengths, cuts, widths, left, row.dtype.type(padding), kernels.bits(mask))
            batches[added] = _views(mask, edges, *shapes)
            nbytes += mask.nbytes
    if how.lengths is not None:
        batches[how.lengths] = iter(np.split(spans.lengths.copy(), cuts[1:-1]))
    return batches, nbytes


def _check_size(spans: Spans, cuts: Array, positions: Array, dtype: np.dtype[Any], how: Pad) -> None:
    batch = int(positions.argmax())
    masks = (how.padding_mask is not None) + 8 * (how.attention_mask is not None)
    size = positions[batch] * (math.prod(spans.values.shape[1:]) * dtype.itemsize + masks)
    if size <= MAX_BATCH_BYTES:
        return
    takes = (
        f"would take {size / 2**30:,.1f} GiB{' with its masks' * bool(masks)}, and the limit is {MAX_BATCH_BYTES >> 30}"
    )
    row = cuts[batch] + spans.lengths[cuts[batch] : cuts[batch + 1]].argmax()
    if how.length is not None or how.multiple_of >= spans.lengths[row]:
        # No row is blamed: on_error="skip" would drop sound rows until the rest fit.
        option = "multiple_of" if how.length is None else "length"
        raise DataError(f"padded, a batch {takes}. Give Pad a smaller {option}, or use a smaller batch.")
    problem = (
        f"padded, this row's batch {takes}. The row has a length of {spans.lengths[row]:,}. "
        "Use Pad(max_length=...), max_tokens or a smaller batch."
    )
    raise blame(DataError(problem), row)


def _views(whole: Array, edges: Array, sizes: list[int], widths: list[int]) -> Iterator[Array]:
    """The constructor takes half the time of a slice and a reshape, and that is much of what a small batch costs."""
    offsets = (edges[:-1] * (whole.nbytes // max(1, len(whole)))).tolist()
    view: Callable[..., Array] = np.ndarray
    shapes = zip(sizes, widths, *map(repeat, whole.shape[1:]), strict=False)
    return map(view, shapes, repeat(whole.dtype), repeat(whole.data), offsets)
