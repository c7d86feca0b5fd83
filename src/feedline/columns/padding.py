"""Padding ragged rows into rectangles, for many batches at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from feedline import arguments
from feedline.columns import column as columns
from feedline.columns import memory
from feedline.columns.column import Column, Uneven
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.numbers import convert, misfits, scalar
from feedline.columns.ragged import Ragged, Spans, offsets_of
from feedline.columns.shapes import WAY_OUT, Shaped, strips
from feedline.errors import DataError, blame, blamed, quoted, warn

MAX_BATCH_BYTES = 8 << 30  # of one padded column with its masks, or one of images
MOST_AXES = 64  # as in NumPy
CHANNELS = (1, 3, 4)  # grey, colour, and colour with alpha


@dataclass(frozen=True)
class Pad:
    """How a loader pads a column. Masks come from the rows' lengths, never from comparing with `value`.

    Args:
        value: What fills the padding.
        side: Where the padding goes.
        axis: The axis to pad, among a row's own: -1 for a spectrogram of (bands, frames). With several, such as
            `(-2, -1)` for images with their channels first, the other options apply to each. Rows must agree along
            the axes that are not padded. A mask has the batch's axis, and then the padded ones in the row's order.
        length: Make every batch exactly this long. Longer rows are truncated.
        max_length: Make no batch longer than this. Longer rows are truncated.
        keep: Whether a truncated row keeps its "first" items or its "last".
        multiple_of: Round a batch's length up to a multiple of this.
        dtype: The type of the padded array. A value that does not fit it is an error.
        padding_mask: The name of a bool column to add, True on padding.
        attention_mask: The name of an int64 column to add, 1 on real items and 0 on padding.
        lengths: The name of an int64 column to add, with each row's length after truncation, along each padded axis.

    >>> import feedline as fl
    >>> rows = fl.as_dataset({"ids": [[5, 3, 8], [7]]})
    >>> batch = next(iter(fl.DataLoader(rows, 2, pad={"ids": fl.Pad(-1, side="left", attention_mask="mask")})))
    >>> batch["ids"].tolist(), batch["mask"].tolist()
    ([[5, 3, 8], [-1, -1, 7]], [[1, 1, 1], [0, 0, 1]])
    >>> clips = fl.as_dataset([30, 50]).map(lambda frames: {"mel": np.ones((80, frames))})
    >>> batch = next(iter(fl.DataLoader(clips, 2, pad={"mel": fl.Pad(axis=-1, padding_mask="silent")})))
    >>> batch["mel"].shape, batch["silent"].shape
    ((2, 80, 50), (2, 50))
    """

    value: float = 0
    _: KW_ONLY
    side: Literal["right", "left"] = "right"
    axis: int | tuple[int, ...] = 0
    length: int | None = None
    max_length: int | None = None
    keep: Literal["first", "last"] = "first"
    multiple_of: int = 1
    dtype: DTypeLike | None = None
    padding_mask: str | None = None
    attention_mask: str | None = None
    lengths: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real | np.bool_):
            raise TypeError(f"the pad value must be a number, not {quoted(self.value)}")
        arguments.one_of("side", self.side, "right", "left")
        arguments.one_of("keep", self.keep, "first", "last")
        given = self.axis if isinstance(self.axis, tuple | list) else [self.axis]
        axes = tuple(arguments.whole("axis", axis, least=-MOST_AXES) for axis in given)
        if not axes or len(set(axes)) < len(axes):
            raise ValueError(f"axis must name at least one axis, and none twice, not {quoted(self.axis)}")
        object.__setattr__(self, "axis", axes if len(axes) > 1 else axes[0])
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


@dataclass(frozen=True)
class SharedPad(Pad):
    """The Pad of one of several `columns` that get one width."""

    columns: tuple[Name, ...] = ()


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


def axis_count(how: Pad) -> int:
    return 1 if isinstance(how.axis, int) else len(how.axis)


def padded_lengths(how: Pad, lengths: Array) -> Array:
    """How wide a batch is whose longest row has that length."""
    if how.length is not None:
        return np.full(lengths.shape, how.length, np.int64)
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


def longest_rows(column: Column, how: Pad, cuts: Array) -> Array:
    """For each batch, the most that a row has along each padded axis."""
    return np.maximum.reduceat(row_sizes(column, how), cuts[:-1])


def row_sizes(column: Column, how: Pad) -> Array:
    """Each row's size along each padded axis, before truncation."""
    if _by_first_axis(column, how):
        return columns.as_sequences(column, "padded", WAY_OUT).lengths[:, None]
    rows = Shaped.of(column)
    return rows.shapes[:, rows.axes(how.axis)]


class _Strips(NamedTuple):
    """What the kernel pads. Batch `b` has the strips `cuts[b]:cuts[b + 1]`, and the shape `shapes[b]` in their items.

    They are the rows themselves, unless `owners` has the row of each.
    """

    spans: Spans
    cuts: Array
    shapes: Array
    owners: Array | None = None


def pad_batches(
    name: Name, column: Column, how: Pad, cuts: Array, longest: Array | None = None
) -> tuple[dict[Name, Iterator[Array]], int]:
    """The padded column and those that `how` adds, a batch at a time, and their bytes. `cuts` are as in `cut`.

    `longest` is as from `longest_rows`, where other columns have a say in the widths.
    """
    if _by_first_axis(column, how):
        values, masks, kept = _first_axis(columns.as_sequences(column, "padded", WAY_OUT), how, cuts, longest)
    else:
        values, masks, kept = _any_axes(name, Shaped.of(column), how, cuts, longest)
    spans = values.spans
    dtype = spans.dtype if how.dtype is None else np.dtype(how.dtype)
    integers = all(each.kind in "iu" and each.isnative for each in (spans.dtype, dtype))
    if dtype != spans.dtype and not (integers and np.can_cast(spans.dtype, dtype)):  # the kernel widens integers
        try:
            values = values._replace(spans=convert(spans, dtype))
        except DataError as error:
            strip = blamed(error)
            raise error if values.owners is None or strip is None else blame(error, values.owners[strip]) from None
    if dtype.itemsize > 8:
        raise DataError(f"{dtype} cannot be padded. Cast the column to a type of at most 64 bits.")

    left, batches = how.side == "left", {}
    batches[name], nbytes = _padded(values, scalar(how.value, dtype, "the pad value"), left)
    for added, real, padding in ((how.padding_mask, False, True), (how.attention_mask, np.int64(1), 0)):
        if added is not None:
            batches[added], size = _mask(masks, np.array([real, padding]), left)
            nbytes += size
    if how.lengths is not None:
        batches[how.lengths] = iter(np.split((kept if kept.shape[1] > 1 else kept[:, 0]).copy(), cuts[1:-1]))
    return batches, nbytes


def _by_first_axis(column: Column, how: Pad) -> bool:
    """Whether the rows are plain sequences, which need no shape each. Images do, since their channels are checked."""
    return (
        how.axis == 0 and not isinstance(column, Uneven) and not (isinstance(column, np.ndarray) and column.ndim == 4)
    )


def _first_axis(spans: Spans, how: Pad, cuts: Array, longest: Array | None) -> tuple[_Strips, _Strips, Array]:
    """The strips of the values and of the masks, and the sizes that the rows keep."""
    if (limit := how.length or how.max_length) is not None:
        lengths = np.minimum(spans.lengths, limit)
        starts = spans.starts + spans.lengths - lengths if how.keep == "last" else spans.starts
        spans = Spans(spans.values, starts, lengths)
    kept = spans.lengths[:, None]
    shapes = _batch_shapes(kept, how, cuts, longest)
    _check_size(kept, cuts, shapes, math.prod(spans.values.shape[1:]), spans.dtype, how)
    rows = _Strips(spans, cuts, shapes)
    return rows, rows, kept


def _any_axes(name: Name, rows: Shaped, how: Pad, cuts: Array, longest: Array | None) -> tuple[_Strips, _Strips, Array]:
    """As `_first_axis`."""
    axes, left = rows.axes(how.axis), how.side == "left"
    common, depth = rows.common_shape(axes), axes[-1] + 1
    whole = rows.shapes[:, :depth]
    kept = whole.copy()
    if (limit := how.length or how.max_length) is not None:
        kept[:, axes] = np.minimum(kept[:, axes], limit)
    padded = _batch_shapes(kept[:, axes], how, cuts, longest)
    _warn_of_channels(name, rows.shapes, axes, padded[:, 1:], how)
    flat, rest = rows.flat(), common[depth:].tolist()
    _check_size(kept[:, axes], cuts, padded, math.prod(np.delete(common, axes).tolist()), flat.dtype, how)
    shapes = np.tile([0, *common[:depth]], (len(padded), 1))
    shapes[:, [0, *(axis + 1 for axis in axes)]] = padded

    def laid_out(items: Array, starts: Array, whole: Array, kept: Array, shapes: Array) -> _Strips:
        firsts = (whole - kept) * (how.keep == "last")
        starts, lengths, owners = strips(starts, whole, firsts, kept, shapes[:, 1:-1].repeat(shapes[:, 0], 0), left)
        return _Strips(Spans(items, starts, lengths), offsets_of(shapes[:, :-1].prod(axis=1)), shapes, owners)

    scale = max(1, math.prod(rest))
    items = flat.values.reshape(len(flat.values) // scale, *rest)
    values = laid_out(items, flat.starts // scale, whole, kept * (flat.lengths > 0)[:, None], shapes)
    kept = kept[:, axes]
    return values, laid_out(items, flat.starts, kept, kept, padded), kept


def _batch_shapes(kept: Array, how: Pad, cuts: Array, longest: Array | None) -> Array:
    """Each batch's count of rows, and then its size along each padded axis."""
    sizes = (cuts[1:] - cuts[:-1])[:, None]
    if longest is None:
        longest = np.maximum.reduceat(kept, cuts[:-1]) if len(kept) else sizes
    # Laid out by column, since NumPy is slow along short rows.
    return np.concatenate((sizes.T, padded_lengths(how, longest).T)).T


def _warn_of_channels(name: Name, shapes: Array, axes: list[int], widths: Array, how: Pad) -> None:
    if shapes.shape[1] != 3:
        return
    for channel, others in ((0, (1, 2)), (2, (0, 1))):
        size = int(shapes[0, channel])
        images = size in CHANNELS and (shapes[:, channel] == size).all() and shapes[:, others].min() > max(CHANNELS)
        if images and channel in axes and (added_names(how) or (widths[:, axes.index(channel)] != size).any()):
            warn(
                f"the column {quoted(name)} looks like images with {size} channel{'s' * (size > 1)} on axis {channel}, "
                f"and its Pad pads that axis. To pad their heights and widths, give Pad(axis={others})."
            )


def _check_size(kept: Array, cuts: Array, shapes: Array, items: int, dtype: np.dtype[Any], how: Pad) -> None:
    """A padded position holds `items` numbers."""
    positions, item_bytes = (
        np.multiply.reduce(shapes, 1, float),
        items * np.dtype(dtype if how.dtype is None else how.dtype).itemsize,
    )
    batch = int(positions.argmax())
    masks = (how.padding_mask is not None) + 8 * (how.attention_mask is not None)
    size = positions[batch] * (item_bytes + masks)
    if size <= MAX_BATCH_BYTES:
        if len(shapes) > 1 and positions.sum() * item_bytes > memory.MOST_TASK_BYTES:
            raise MemoryError("these batches have to be padded one by one")  # which `BatchBuilder.run` then does
        return
    takes = (
        f"would take {size / 2**30:,.1f} GiB{' with its masks' * bool(masks)}, and the limit is {MAX_BATCH_BYTES >> 30}"
    )
    lengths = kept[cuts[batch] : cuts[batch + 1]].max(axis=1)
    if how.length is not None or how.multiple_of >= lengths.max():
        # No row is blamed: on_error="skip" would drop sound rows until the rest fit.
        option = "multiple_of" if how.length is None else "length"
        raise DataError(f"padded, a batch {takes}. Give Pad a smaller {option}, or use a smaller batch.")
    problem = (
        f"padded, this row's batch {takes}. The row has a length of {lengths.max():,}. "
        "Use Pad(max_length=...), max_tokens or a smaller batch."
    )
    raise blame(DataError(problem), cuts[batch] + lengths.argmax())


def _padded(rows: _Strips, filler: Array, left: bool) -> tuple[Iterator[Array], int]:
    """The batches, in the type of `filler`, and their bytes."""
    from feedline.kernels import padding as kernels

    spans, edges = rows.spans, offsets_of(np.multiply.reduce(rows.shapes, 1))
    rest = spans.values.shape[1:]
    out = memory.empty((int(edges[-1]), *rest), filler.dtype)
    if spans.dtype != filler.dtype:
        values, target = spans.values.reshape(-1), out.reshape(-1)
    else:
        values, filler, target = kernels.bits(spans.values), kernels.bits(filler), kernels.bits(out)
    starts, lengths, strides = spans.starts, spans.lengths, rows.shapes[:, -1].copy()
    if rest:
        scale = math.prod(rest)
        starts, lengths, strides = starts * scale, lengths * scale, strides * scale
    kernels.pad(values, starts, lengths, rows.cuts, strides, left, filler[0], target)
    return _views(out, edges, rows.shapes), out.nbytes


def _mask(rows: _Strips, real_and_padding: Array, left: bool) -> tuple[Iterator[Array], int]:
    """Each row is a slice of one that changes its value halfway. Copies of one length are much the quicker."""
    from feedline.kernels import padding as kernels

    widths = rows.shapes[:, -1].repeat(rows.cuts[1:] - rows.cuts[:-1])
    half = int(rows.shapes[:, -1].max())
    both = (real_and_padding[::-1] if left else real_and_padding).repeat(half)
    starts = half - (widths - rows.spans.lengths if left else rows.spans.lengths)
    edges = offsets_of(np.multiply.reduce(rows.shapes, 1))
    out = memory.empty(int(edges[-1]), both.dtype)
    kernels.gather(kernels.bits(both), starts, widths, kernels.bits(out))
    return _views(out, edges, rows.shapes), out.nbytes


def _views(whole: Array, edges: Array, shapes: Array) -> Iterator[Array]:
    """The constructor takes half the time of a slice and a reshape, and that is much of what a small batch costs."""
    offsets = (edges[:-1] * (whole.nbytes // max(1, len(whole)))).tolist()
    view: Callable[..., Array] = np.ndarray
    full = zip(*shapes.T.tolist(), *map(repeat, whole.shape[1:]), strict=False)
    return map(view, full, repeat(whole.dtype), repeat(whole.data), offsets)
