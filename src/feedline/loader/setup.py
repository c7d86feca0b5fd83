"""From a loader's arguments to its parts, refusing those that cannot work together."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.batches import Padding
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad, SharedPad, added_names, axis_count
from feedline.data import scanning
from feedline.data.blaming import SkippedRecords
from feedline.data.dataset import Dataset
from feedline.data.datasets.view import View
from feedline.data.shares.building import refusal, refuse
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.mixed import refuse_stages
from feedline.errors import quoted, warn
from feedline.executors.executor import Workers
from feedline.formats.sources import FileStream
from feedline.loader.batch_functions import BatchFunction
from feedline.loader.groups import given_groups, no_full_batch, warn_of_decoding
from feedline.loader.lengths import RowLengths, given_lengths
from feedline.loader.output import is_global, require_one_shape, staged
from feedline.loader.planners.dataset import DatasetPlanner
from feedline.loader.planners.files import EpochPlanner, LapPlanner
from feedline.loader.planners.planner import Planner
from feedline.loader.planners.stream import StreamPlanner, WindowReader
from feedline.loader.prefetch import Delivery, Prefetcher, TaskRunner
from feedline.loader.sizing import (
    BULKY,
    FLIGHT_BYTES,
    MOST_SECONDS,
    PART_SECONDS,
    REMOTE_SECONDS,
    STAGED_BYTES,
    TASK_BYTES,
    TASK_SECONDS,
    TaskSizer,
)
from feedline.loader.state import Position
from feedline.loader.task import BatchBuilder, warn_of_unpadded
from feedline.plan.batching import Batching, Shard, Tail
from feedline.plan.buckets import Lengths
from feedline.plan.epochs import Epochs

DEFAULT_BUFFER = 10_000
MANY_RANKS, MUCH_BYTES = 4, 1 << 28  # from these on, it is worth saying that every rank reads everything
ONE_EACH = "Columns of one width can have a Pad each: pad={('a', 'b'): (fl.Pad(attention_mask='a_mask'), fl.Pad(-100))}"


def batching(
    batch_size: Any, max_tokens: Any, shuffle: Any, seed: Any, drop_last: Any, fill_last: Any, steps: Any, grouped: bool
) -> Batching:
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, or max_tokens with bucket_by")
    if arguments.flag("drop_last", drop_last) and fill_last is not None:
        raise ValueError("drop_last leaves the last rows out and fill_last keeps them: give one of the two")
    tail: Tail = "drop" if drop_last else "even" if fill_last is None else "fill"
    return Batching(
        arguments.whole_or_none("batch_size", batch_size, least=1),
        None if max_tokens is None else arguments.positive("max_tokens", max_tokens),
        arguments.flag("shuffle", shuffle),
        arguments.whole("seed", seed),
        tail,
        arguments.whole_or_none("steps", steps, least=1),
        grouped,
    )


def batch_builder(
    source: Source,
    how: Batching,
    pad: Any,
    collate_fn: Callable[..., Any] | None,
    fill_last: Any,
    on_error: Any,
    batch_fn: Any,
) -> BatchBuilder:
    if collate_fn is not None:
        arguments.function("collate_fn", collate_fn)
        if isinstance(collate_fn, BatchFunction):
            name = type(collate_fn).__name__
            raise TypeError(f"{name} takes a batch, and collate_fn gets a list of rows. Give batch_fn={name}(...)")
        if pad is not None:
            raise ValueError("collate_fn takes the place of pad: give one of the two. fl.pad can pad inside collate_fn")
    own_pads = source._traits.pads
    if isinstance(batch_fn, BatchFunction):
        own_pads = {} if batch_fn._pads else own_pads
        batch_fn = batch_fn._for_loader(source._traits.packed_length)
    elif batch_fn is not None:
        _check_batch_fn(batch_fn)
    padding = _padding(source, pad, own_pads)
    if isinstance(batch_fn, BatchFunction):
        batch_fn._check(padding)
    if fill_last is not None:
        if not isinstance(fill_last, str):
            raise TypeError(f'fill_last names the column to add, such as "is_real", and cannot be {quoted(fill_last)}')
        if fill_last in (source._known_columns() or ()):
            raise ValueError(f"fill_last adds a column, but {quoted(fill_last)} exists already. Choose another name")
    pads = list(padding.values()) if isinstance(padding, Mapping) else []
    made = [*(padding if isinstance(padding, Mapping) else ()), *(name for pad in pads for name in added_names(pad))]
    for name in made:
        if made.count(name) > 1 or name == fill_last:
            raise ValueError(f"pad and fill_last would make the column {quoted(name)} twice. Give each its own name")
    skip = arguments.skips(on_error)
    fill_to = None if fill_last is None else how.full_size
    return BatchBuilder(padding, collate_fn, fill_last, fill_to, skip, batch_fn, how.grouped)


def _check_batch_fn(function: Any) -> None:
    arguments.function("batch_fn", function)
    if isinstance(function, type) and issubclass(function, BatchFunction):
        raise TypeError(f"batch_fn takes an object of that class: batch_fn={function.__name__}()")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        raise TypeError("batch_fn is called as fn(batch, rng), so it must take two arguments") from None
    except ValueError:
        pass  # a compiled function may have no signature


def workers(source: Source, builder: BatchBuilder, num_workers: Any, executor: Any) -> Workers:
    traits = source._traits
    return Workers.chosen(num_workers, executor, traits.user_code or builder.user_code, traits.objects)


def task_sizer(source: Source, builder: BatchBuilder, workers: Workers, prefetch: Any) -> TaskSizer:
    prefetch = arguments.whole("prefetch", prefetch)
    # A remote worker needs its next task at hand, since asking for one takes a while.
    busy = workers.count * (2 if workers.remote else 1)
    most_ahead = max(prefetch, busy) if prefetch and busy else 0
    least = min(MOST_SECONDS, source._traits.parts * PART_SECONDS)
    seconds = max(least, REMOTE_SECONDS if workers.remote else TASK_SECONDS)
    if not source._traits.user_code and not builder.user_code:
        most_bytes = STAGED_BYTES if source._traits.staged else TASK_BYTES
        if source._traits.bulky:  # but a task for each worker has to fit in flight
            seconds, most_bytes = max(least, BULKY * TASK_SECONDS), min(BULKY * TASK_BYTES, FLIGHT_BYTES // (busy + 1))
        return TaskSizer(most_ahead, 8, seconds, busy, most_bytes).within(source._traits.flight_bytes)
    # With nothing ahead, a user's code runs for no batch but the one that is asked for.
    return TaskSizer(most_ahead, 2 if most_ahead else 1, seconds, busy).within(source._traits.flight_bytes)


def planner(
    source: Dataset | Stream,
    how: Batching,
    builder: BatchBuilder,
    workers: Workers,
    bucket_by: Any,
    weights: Any,
    buffer: Any,
    group_by: Any,
    by_files: bool,
) -> Planner:
    buffer = arguments.whole("shuffle_buffer", buffer, least=1)
    if how.max_tokens is not None and bucket_by is None:
        raise ValueError("max_tokens needs bucket_by, to say which columns' lengths count")
    in_blocks = isinstance(source, Stream) and (bucket_by is not None or how.grouped)
    if buffer != DEFAULT_BUFFER and not how.shuffle and not in_blocks:
        warn("shuffle_buffer alone shuffles nothing. Give shuffle=True as well, or leave it out.")
    if how.shuffle or weights is not None:
        by = "shuffle=True" if how.shuffle else "weights"
        for rows in source._walk(lambda part: isinstance(part, Stream)):
            if isinstance(rows, Dataset):
                refuse_stages(rows, by, "Leave it out: the length shuffles each source already.")
    names, keys = _bucket_names(source, bucket_by), _group_names(source, group_by, weights)
    row_lengths = RowLengths(names, builder.padding, how, builder.skip, keys) if names or keys else None
    if isinstance(source, Stream):
        if weights is not None:
            raise ValueError("weights draws rows by index, which a Stream cannot give. Use fl.read")
        if bucket_by is not None and not names:
            raise ValueError("on a Stream, bucket_by must name columns")
        if how.drops_groups and 2 * buffer < (how.batch_size or 0):
            raise ValueError(no_full_batch(how, f"a block of 2 x shuffle_buffer={buffer}", " Or raise shuffle_buffer."))
        if by_files:
            refuse(_unshared(source, how))
            kind = EpochPlanner if how.steps is None else LapPlanner
            return kind(source, how, buffer, row_lengths, builder.skip, builder.padding)
        windows = WindowReader(source, how, buffer, row_lengths)
        return StreamPlanner(windows, workers.count > 0, builder.skip, builder.padding, workers.remote)

    if by_files:
        raise ValueError(
            'shard_by="files" is for Streams: of a Dataset, each rank fetches only its own rows anyway. Leave it out, '
            "or open the files with fl.stream."
        )
    warn_of_unpadded(source, builder.padding)
    _warn_of_selections(source)
    if how.steps is not None and not len(source):
        raise ValueError(f"the dataset has no rows, so it cannot fill steps={how.steps}")
    if weights is not None and how.max_tokens is not None:
        raise ValueError("with weights, max_tokens would give each epoch another number of batches. Use batch_size")
    cumulative = None if weights is None else _cumulative(weights, len(source))
    epochs = Epochs(len(source), how, _lengths(source, how, row_lengths, workers, bucket_by, group_by), cumulative)
    if how.steps is not None and not epochs.period:
        raise ValueError(no_full_batch(how, "the dataset"))
    return DatasetPlanner(source, epochs)


def _lengths(
    source: Dataset, how: Batching, named: RowLengths | None, workers: Workers, bucket_by: Any, group_by: Any
) -> Lengths | None:
    """From the columns that are `named`, and from the arrays that were given in their place."""
    if bucket_by is None and group_by is None:
        return None
    lengths = Lengths(np.zeros((0, len(source)), np.int64), how)
    if named is not None:
        if named.group_by and source._only(named.group_by)._traits.random:
            raise ValueError(
                "group_by reads its column once, but a random transform before it may give other values in every "
                "epoch. Give group_by the keys from before that transform: np.array(ds.column(name))."
            )
        scanning.refuse_random(source._only(named.columns), "bucket_by")
        warn_of_decoding(source, named.group_by)
        lengths = named.measure(source, workers)
    if bucket_by is not None and not len(lengths.table):
        lengths = replace(given_lengths(bucket_by, source, how), groups=lengths.groups)
    return replace(lengths, groups=given_groups(group_by, source)) if isinstance(group_by, np.ndarray) else lengths


def prefetcher(
    planner: Planner,
    how: Batching,
    builder: BatchBuilder,
    workers: Workers,
    sizer: TaskSizer,
    output: tuple[Any, Any],
    skipped: SkippedRecords,
    start: Position,
    shard: Shard,
) -> Prefetcher:
    """Starts the workers of a pass. `output` has the loader's `output` and `device`."""
    source = planner.source
    if is_global(output[1], shard.world):
        divides = not isinstance(source, Stream) and (len(source) - start.row) % shard.world == 0
        require_one_shape(how, builder, divides)
    stages = staged(*output, shard.world)
    delivery = Delivery(stages.convert, skipped.report, shard.world > 1)
    runner = TaskRunner(workers, source, builder, planner.key(how, start.epoch, shard), stages.ahead, planner.by_files)
    tasks = planner.tasks(start, shard, sizer, workers, runner.call)
    return Prefetcher(start, tasks, runner, sizer, workers.count > 0 and isinstance(source, Stream), delivery)


def _unshared(stream: Stream, how: Batching) -> str | None:
    """Why ranks cannot read only their shares."""
    if how.steps is None and how.fixed_size is None:
        return refusal(stream, True) or (
            f"under {'group_by' if how.grouped else 'max_tokens'}, no rank knows how many batches it will have, so a "
            'whole epoch cannot have equal steps. Give the loader steps, or use shard_by="rows".'
        )
    return refusal(stream, how.steps is not None)


def warn_of_shared_reading(stream: Stream, how: Batching, world: int) -> None:
    if world < MANY_RANKS:
        return
    sources = (part for part in stream._walk() if isinstance(part, FileStream))
    size = sum(file.size for source in sources for file in source._files)
    if size >= MUCH_BYTES and (not (problem := _unshared(stream, how)) or not refusal(stream, True)):
        warn(
            f"each of the {world:,} ranks will read all {size / 1e9:,.1f} GB of these files. For each to read only its "
            f'share, in another order, give the loader shard_by="files"{" and steps" if problem else ""}.'
        )


def _warn_of_selections(source: Dataset) -> None:
    """Choosing rows after something random may not do what it seems to."""
    beneath = source._walk(lambda part: part._traits.random and not part._pins)
    views = [part for part in beneath if isinstance(part, View) and part._traits.random]
    if any(view._redrawn() for view in views):
        warn(
            "this loader serves a slice or a selection of a mix with a length, which has other rows in each epoch, "
            "also those of other slices. For parts that stay apart, use split; for a shorter epoch, a smaller length."
        )
    elif any(view._repeats() for view in views):
        warn(
            "select repeats rows after a random transform, so the copies of a row get the same random numbers. For "
            "each to get its own, put select before the transform."
        )


def _padding(source: Source, pad: Any, own_pads: Mapping[Name, Pad]) -> Padding:
    """`own_pads` are those that the source asks for."""
    if pad is None:
        return dict(own_pads) or None
    if isinstance(pad, Mapping):
        listed = [each for key, value in pad.items() for each in _pads_of(key, value)]
        pads = dict(listed)
        if len(pads) < len(listed):
            raise ValueError(f"pad names a column twice, among {quoted([name for name, _ in listed])}. {ONE_EACH}")
        source._require(pads)
        return {**own_pads, **pads}
    if isinstance(pad, bool | str | list | tuple):
        raise TypeError("pad takes the value to pad with, such as pad=0, or a dict such as pad={'ids': fl.Pad(0)}")
    if added_names(_pad(pad)):
        raise ValueError("a Pad that adds a mask or lengths needs its column: pad={'ids': fl.Pad(...)}")
    if _pad(pad).axis != 0:
        raise ValueError("a Pad with an axis needs its column: pad={'image': fl.Pad(axis=...)}")
    return _pad(pad)


def _pads_of(key: Any, value: Any) -> list[tuple[Name, Pad]]:
    """One entry of `pad`. A key of several columns takes one Pad for all, or one for each."""
    if not isinstance(key, tuple):
        return [(arguments.column_name("a key of pad", key), _pad(value))]
    names = arguments.column_names("a key of pad", key)
    pads = [*map(_pad, value)] if isinstance(value, tuple | list) else [_pad(value)] * len(names)
    added = [name for pad in pads for name in added_names(pad)]
    if len(pads) != len(names) or len(set(added)) < len(added):
        raise ValueError(f"each of the columns {quoted(key)} needs one Pad, and its own names for masks. {ONE_EACH}")
    if len({(axis_count(pad), pad.length, pad.max_length, pad.multiple_of) for pad in pads}) > 1:
        raise ValueError(
            f"the columns {quoted(key)} get one width, so their Pads need the same length, max_length and multiple_of, "
            "and as many axes"
        )
    return [(name, SharedPad(**vars(pad), columns=names)) for name, pad in zip(names, pads, strict=True)]


def _pad(value: Any) -> Pad:
    return value if isinstance(value, Pad) else Pad(value)


def _bucket_names(source: Source, bucket_by: Any) -> tuple[Name, ...]:
    """Empty where it gives no columns. A list of integers gives lengths; a tuple of them, places in tuple rows."""
    several = isinstance(bucket_by, list) and bucket_by and all(isinstance(name, str) for name in bucket_by)
    if not several and not isinstance(bucket_by, str | int | tuple):
        return ()
    names = arguments.column_names("bucket_by", bucket_by)
    source._require(names)
    return names


def _group_names(source: Source, group_by: Any, weights: Any) -> tuple[Name, ...]:
    """Empty where it gives no columns."""
    if group_by is None:
        return ()
    if weights is not None:
        raise ValueError(
            "with weights, group_by would give each epoch another number of batches. Repeat rows with select in place "
            "of weights, or mix Streams."
        )
    if isinstance(source, Dataset) and source._redrawn():
        raise ValueError(
            "a mix with a length has other rows in each epoch, so group_by would give each another number of batches. "
            "Leave the length out, or mix Streams."
        )
    if isinstance(group_by, np.ndarray):
        if isinstance(source, Stream):
            raise ValueError("on a Stream, group_by must name columns")
        return ()
    try:
        names = arguments.column_names("group_by", group_by)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error}. To give a key for each row of a Dataset, give them as a NumPy array") from None
    source._require(names)
    return names


def _cumulative(weights: Any, size: int) -> Array:
    given = np.asarray(weights)
    if given.shape != (size,) or given.dtype.kind not in "biuf":
        raise ValueError(
            f"weights must be a number for each of the {size} rows, not {quoted(weights)}. To balance classes, give "
            "1 / np.bincount(labels)[labels], where labels = ds.encode_labels(name).column(name)."
        )
    cumulative: Array = np.cumsum(given, dtype=np.float64)
    if size and ((given < 0).any() or not 0 < cumulative[-1] < np.inf):
        raise ValueError("weights must be finite, none negative, and not all zero")
    return cumulative
