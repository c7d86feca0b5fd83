"""`DataLoader`, which ties together a planner, the workers, and the position across passes."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from feedline import arguments
from feedline.columns import memory
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.data.blaming import SkippedRecords
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.hints import refusing_pytorchs_arguments
from feedline.data.history import History
from feedline.data.origins import Origin
from feedline.data.outline import Outline
from feedline.data.pickling import Picklable
from feedline.data.stream import Stream
from feedline.data.streams.pieces import known_by_pieces
from feedline.errors import DataError, SourceName, warn
from feedline.executors.executor import Workers
from feedline.loader import ranks, setup, state
from feedline.loader.consumed import consumed, placed
from feedline.loader.output import converter, staged
from feedline.loader.own_states import Gather
from feedline.loader.passes import EpochTracker
from feedline.loader.planners.dataset import DatasetPlanner
from feedline.loader.planners.planner import Planner
from feedline.loader.prefetch import Prefetcher
from feedline.loader.resuming import Resumer
from feedline.loader.sizing import TaskSizer
from feedline.loader.state import Position
from feedline.loader.stats import Stats
from feedline.loader.steps import advanced, indices_of, known_start, origins_of, prepared
from feedline.loader.tally import without_tally
from feedline.loader.task import Task
from feedline.plan.batching import Shard


class DataLoader(Picklable):
    """Serves the rows of a Dataset or a Stream in batches. Each pass over it is the next epoch.

    Args:
        source: A Dataset, a Stream, or anything that `as_dataset` takes.
        batch_size: The rows in a batch, on each rank. With `max_tokens`, the most that a batch may have.
        shuffle: Take the rows in a new order in each epoch.
        seed: Chooses the orders, and the numbers of random transforms.
        drop_last: Leave out the last rows, if they do not fill a batch on every rank; and each group's short batch.
        fill_last: Fill short batches with repeated rows, and add a column of this name that is False on them.
        steps: Make a pass this many full batches, running on across epochs.
        weights: A weight for each row of a Dataset. An epoch then draws as many rows, with replacement.
        shuffle_buffer: For a Stream, which is shuffled, bucketed and grouped in blocks of twice this many rows.
        bucket_by: A column, several, or an array of lengths. Rows of like length then share a batch. A sequence counts
            along the axes that its `Pad` pads, multiplied. A column of numbers is itself the length, such as seconds.
        max_tokens: The most positions in a batch, padding included, summed over the `bucket_by` columns.
        group_by: A column, several, or for a Dataset a NumPy array of keys. Every batch then holds one value of it. A
            group's last batch in an epoch, or in a Stream's block, is short. Under `max_tokens` none counts as short.
        pad: `{column: a Pad or a value}`, or one value for every ragged column. Others stay `Ragged`. A key that is a
            tuple gives those columns one width, and takes one Pad or value for all, or a tuple of one for each.
        collate_fn: Makes a batch of a list of rows, in place of the built-in collating and padding.
        batch_fn: `batch_fn(batch, rng)` runs on the workers, after padding or `collate_fn` and before `output`, and
            its result is the batch. `rng` is a NumPy `Generator` that depends only on the seed, the epoch and the
            batch's place in the order.
        shard: "auto", `(rank, world_size)`, a torch ProcessGroup, or False for every row. Needed under a launcher.
        shard_by: How ranks share a Stream. With "rows", each reads all of it and keeps its own rows. With "files",
            each reads, transforms and shuffles only its own pieces of the files. A whole epoch then needs the pieces'
            counts of rows, and takes only transforms that keep the count. With `steps` it needs no counts, and also
            takes `filter`, `flat_map`, `pack`, `mix`, `max_tokens` and `group_by`; each row then comes once a lap.
        gather_state: With "files" and `steps`, each rank has a state of its own. If True, `state_dict()` gives those of
            all ranks, and every rank must call it; they go through `shard`'s group, or else all processes of
            torch.distributed or JAX. If False, it gives this rank's.
        num_workers: How many workers prepare batches; 0 does all in the calling thread. By default, built-in work
            takes a thread for each core, your functions one thread, and your own dataset object the calling thread.
        executor: What the workers are: "threads", "processes" or "ray". With "auto" and `num_workers`, they are
            processes if any Python of yours runs. In a process, the global generators are seeded anew for each batch.
        prefetch: The most tasks that are prepared ahead. A task is one batch, or some milliseconds' worth of them.
        output: "numpy", "torch" or "jax".
        device: Where torch or JAX should put the batches.
        on_error: "raise", or "skip" to leave bad records out, with a warning, and list them in `skipped`.

    >>> import feedline as fl
    >>> rows = fl.as_dataset({"ids": [[5, 3, 8], [2, 9], [7]], "label": [0, 1, 0]})
    >>> for batch in fl.DataLoader(rows, batch_size=2, pad=0):
    ...     print(batch["ids"].tolist(), batch["label"])
    [[5, 3, 8], [2, 9, 0]] [0 1]
    [[7]] [0]
    """

    batch_sampler = None  # Lightning reads it from any validation loader that has a `sampler`
    _shard_by, _gather_state, _group, _group_by = "rows", None, None, None
    _changes: list[Any] | None = None  # the fields of a `History`

    @refusing_pytorchs_arguments
    def __init__(
        self,
        source: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        fill_last: str | None = None,
        steps: int | None = None,
        weights: ArrayLike | None = None,
        shuffle_buffer: int = 10_000,
        bucket_by: Name | Sequence[Name] | ArrayLike | None = None,
        max_tokens: float | None = None,
        group_by: Name | Sequence[Name] | Array | None = None,
        pad: Mapping[Any, Pad | float] | Pad | float | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_fn: Callable[[Any, np.random.Generator], Any] | None = None,
        shard: Any = None,
        shard_by: Literal["rows", "files"] = "rows",
        gather_state: bool | None = None,
        num_workers: int | None = None,
        executor: Literal["auto", "threads", "processes", "ray"] = "auto",
        prefetch: int = 4,
        output: Literal["numpy", "torch", "jax"] = "numpy",
        device: Any = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._source = rows = source if isinstance(source, Stream) else as_dataset(source)
        how = setup.batching(batch_size, max_tokens, shuffle, seed, drop_last, fill_last, steps, group_by is not None)
        self._batching, self._group_by = how, group_by
        self._builder = setup.batch_builder(rows, how, pad, collate_fn, fill_last, on_error, batch_fn)
        self._asked_order = (bucket_by, weights, shuffle_buffer)
        self._asked_workers, self._prefetch = (num_workers, executor), prefetch
        self._asked_shard = ranks.checked(shard)
        self._shard_by = arguments.one_of("shard_by", shard_by, "rows", "files")
        self._gather_state = None if gather_state is None else arguments.flag("gather_state", gather_state)
        self._group = shard if ranks.is_group(shard) else None
        self._output = (output, device)
        self._first_position = Position()  # of the first pass
        self._skipped = SkippedRecords()

        # The cached properties are left out of pickles. They are made here, so that a wrong argument raises at once.
        converter(output, device)
        if shard is None:
            ranks.settled(None)  # and again at the first use, when a process group may have been started
        _ = self._sizer, self._planner
        if isinstance(self._asked_shard, Shard):
            self._planner.steps(self._shard)  # raises if the last rows cannot give every rank a batch

    def __len__(self) -> int:
        steps = self._planner.steps(self._shard)
        if steps is None:
            raise TypeError("a loader over a Stream has no len, unless it is given steps")
        return steps

    def __iter__(self) -> Iterator[Any]:
        return self._passes.run(self._prefetcher, lambda: self._shard.world > 1)

    @property
    def epoch(self) -> int:
        """The number of the pass that is running or was abandoned; otherwise, of the next one."""
        return self._passes.position.epoch

    @property
    def step(self) -> int:
        """How many batches of that pass have been handed out."""
        return self._passes.position.step

    @property
    def skipped(self) -> list[DataError]:
        """The bad records that `on_error="skip"` has left out on this rank."""
        return list(self._skipped.errors.values())

    @property
    def consumed(self) -> dict[SourceName, int]:
        """`{name: rows}` that each source of the outermost `mix` has given, over the whole run and all ranks.

        A source without a name has its position. With `shard_by="files"` it is this rank's count. It includes advanced
        steps and removed sources, and is empty if there is no mix.

        It counts the rows of the mix, not what later steps make of them: documents under `pack`, and on a Stream also
        those that a `filter` has dropped. With "files", those steps count a block of rows when they begin it. Where the
        epoch tells where the sources stand, as for a Dataset or a mix with a `length`, earlier epochs count as whole.

        >>> import feedline as fl
        >>> loader = fl.DataLoader(fl.mix({"web": range(90), "code": range(30)}, [3, 1]), 8)
        >>> loader.advance(2)
        >>> loader.consumed
        {'web': 12, 'code': 4}
        """
        return consumed(self._planner, self._history, self._passes.resumption, self._shard)

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for trainers that call `loader.sampler.set_epoch`."""

        def set_epoch(epoch: int) -> None:
            # Of a loader with no len, Lightning reads one batch before it names the epoch, and then reads on.
            running = self._passes.running and (self.epoch, self.step) == (epoch, 1)
            if not running or self._planner.steps(self._shard) is not None:
                self.set_epoch(epoch)

        return SimpleNamespace(set_epoch=set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loader that was restored into it keeps its place.

        Args:
            epoch: Its number, from 0.

        >>> loader = DataLoader(range(6), 2, shuffle=True)
        >>> loader.set_epoch(3)
        >>> len(list(loader)), loader.epoch
        (3, 4)
        """
        self._passes.set_epoch(arguments.whole("epoch", epoch), self._start)

    def state_dict(self) -> dict[str, Any]:
        """The position, as JSON that counts only batches that were handed out.

        It is the same on every rank, but for `shard_by="files"` with `steps`: see `gather_state`.

        >>> import feedline as fl
        >>> loader = fl.DataLoader(range(6), 2)
        >>> next(iter(loader))
        array([0, 1])
        >>> resumed = fl.DataLoader(range(6), 2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [array([2, 3]), array([4, 5])]
        """
        position = placed(self._planner, self._passes.resumption)
        position = self._planner.stored(position, self._shard, Gather(self._gather_state, self._group))
        plain = isinstance(self._source, Dataset) and self._outline.is_plain
        return state.dump(position, self._settings, None if plain else self._outline, self._history)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]], strict: bool = True) -> None:
        """Make the next pass continue with the very next row, on any number of workers and ranks.

        Args:
            state_dict: What `state_dict()` gave. One that is damaged, or from other data or another order, is a
                `StateError`, and changes nothing. With `shard_by="files"` it may be a list of all ranks' states.
            strict: With False, the outermost `mix` may have other weights, and named sources may have been added or
                removed. Each that remains must be unchanged, and goes on where it stopped; a warning lists what has
                changed. Later states remember it, and load with `strict=True`. The state must have the sources' names,
                and a Dataset must be taken in the mix's order.

        >>> alone = DataLoader(range(6), 2)
        >>> _ = next(iter(alone))
        >>> second_of_two = DataLoader(range(6), 2, shard=(1, 2))
        >>> second_of_two.load_state_dict(alone.state_dict())
        >>> list(second_of_two)
        [array([4, 5])]
        """
        known = self._source, self._settings, self._outline, self._history, self._planner, self._planner_of
        resumer = Resumer(*known, lambda: self._shard)
        history, planner, position = resumer.resumed(state_dict, arguments.flag("strict", strict))
        self._passes.load(position)
        self._changes, self._planner = history and list(history), planner

    def advance(self, steps: int) -> None:
        """Pass over some steps, without preparing their batches. Every rank must call it, in a pass or before one.

        They count as handed out. A Stream is read up to there, but only what its order depends on is computed. After a
        `break`, the next pass goes on from there, and not with the next epoch.

        Args:
            steps: How many. It stops at the end of the pass.

        >>> loader = DataLoader(range(10), 2)
        >>> for batch in loader:
        ...     print(batch)
        ...     loader.advance(1)
        [0 1]
        [4 5]
        [8 9]
        """
        position, count = self._passes.position, arguments.whole("steps", steps)
        count = count if self._batching.steps is None else min(count, self._batching.steps - position.step)
        if count > 0 and not self._passes.complete:
            self._passes.advance(*advanced(self._planner, position, count, self._shard))

    def peek(self, step: int, epoch: int | None = None) -> Any:
        """This rank's batch at a step, as a pass gives it. The loader does not move. A Stream is read up to that step.

        Before the state that was loaded, the steps are those of a run that had these ranks and batches from its start.

        Args:
            step: The batch's number in its epoch, from 0. In a pass, that of the latest batch is `loader.step - 1`.
            epoch: By default, the current one.

        >>> DataLoader(range(10), 2).peek(3)
        array([6, 7])
        """
        output = staged(*self._output, self._shard.world)
        return prepared(self._task_at(step, epoch), self._planner.source, self._builder, self._workers, output)

    def indices(self, step: int, epoch: int | None = None) -> Array:
        """The rows of a Dataset that this rank gets at a step. Nothing is read.

        Args:
            step: The batch's number in its epoch, from 0.
            epoch: By default, the current one.

        >>> import feedline as fl
        >>> fl.DataLoader(range(10), 2, shard=(1, 2)).indices(0)
        array([2, 3])
        """
        if not isinstance(self._planner, DatasetPlanner):
            raise TypeError("the rows of a Stream have no indices. Number them with with_index, or use fl.read")
        return indices_of(self._task_at(step, epoch), self._builder)

    def origins(self, step: int, epoch: int | None = None) -> list[list[Origin]]:
        r"""Where each row of this rank's batch at a step came from, as `Dataset.origin` gives it.

        The loader does not move. A Stream is read up to that step. With `on_error="skip"`, the batch is also prepared,
        to leave out the rows that it leaves out.

        Args:
            step: The batch's number in its epoch, from 0.
            epoch: By default, the current one.

        >>> import pathlib, feedline as fl
        >>> _ = pathlib.Path("rows.csv").write_text("x\n5\n6\n7\n")
        >>> fl.DataLoader(fl.stream("rows.csv"), 2).origins(1)
        [[(0, 'rows.csv', 4)]]
        """
        return origins_of(self._task_at(step, epoch), self._builder)

    def stats(self) -> Stats:
        """Print whether the latest pass waited for data, and for which stage. The fields of the result may change.

        >>> loader = DataLoader(range(6), 2)
        >>> _ = list(loader)
        >>> _ = loader.stats()  # doctest: +ELLIPSIS
        3 batches in ... Since then the loop waited for data ...
        """
        stats = self._passes.stats
        print(stats.report(self._source._traits))
        return stats

    def close(self) -> None:
        """End the running pass, if any, and free its workers, files and memory. The loader can be used again.

        >>> with DataLoader(range(6), 2) as loader:  # which calls it
        ...     batches = iter(loader)
        ...     next(batches)
        array([0, 1])
        """
        self._passes.stop()
        self._workers.release()
        memory.release()

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass may keep arguments for its own use, and a trainer may note the batch size that it has.
        if name in _ARGUMENTS and "_batching" in vars(self):
            is_batch_size = name == "batch_size"
            is_ours = type(self).__module__.startswith("feedline.")
            if value != self._batching.batch_size if is_batch_size else is_ours:
                warn(
                    f"assigning {name} changes no batch, since a loader's settings are fixed. Build a new DataLoader "
                    f"with that {name}"
                    + ("; to go on at the same row, give it this one's state_dict()." if is_batch_size else ".")
                )
        super().__setattr__(name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        """A copy is where this loader is, and settles its own shard, workers and plan."""
        version, attributes = super().__getstate__()
        position = without_tally(self._passes.resumption)
        position = position._replace(block=json.loads(json.dumps(position.block)))  # so it names none of our classes
        return version, attributes | {"_first_position": position, "_skipped": self._skipped.copy(), "_group": None}

    @cached_property
    def _workers(self) -> Workers:
        return setup.workers(self._source, self._builder, *self._asked_workers)

    @cached_property
    def _sizer(self) -> TaskSizer:
        return setup.task_sizer(self._source, self._builder, self._workers, self._prefetch)

    @cached_property
    def _planner(self) -> Planner:
        return self._planner_of(self._source if self._history is None else self._history.applied_to(self._source))

    @cached_property
    def _passes(self) -> EpochTracker:
        # A stream that cannot seek stays open between passes of `steps`: each would read it again from its start.
        # So does a rank's own share, whose windows would be fetched and computed again.
        source, by_files = self._source, self._shard_by == "files"
        return EpochTracker(
            self._first_position,
            self._batching.steps,
            lambda: by_files or (isinstance(source, Stream) and not source._seeks),
        )

    @cached_property
    def _shard(self) -> Shard:
        shard = ranks.settled(self._asked_shard)
        if self._shard_by == "rows" and isinstance(self._source, Stream):
            setup.warn_of_shared_reading(self._source, self._batching, shard.world)
        return shard

    @cached_property
    def _settings(self) -> dict[str, Any]:
        with self._identifying():
            return state.settings_of(self._source, self._batching, self._planner.order())

    @cached_property
    def _outline(self) -> Outline:
        with self._identifying():
            return Outline.of(self._source)

    def _identifying(self) -> AbstractContextManager[None]:
        return known_by_pieces(self._batching.steps is None) if self._shard_by == "files" else nullcontext()

    @property
    def _history(self) -> History | None:
        return None if self._changes is None else History(*self._changes)

    def _planner_of(self, source: Any) -> Planner:
        asked = *self._asked_order, self._group_by, self._shard_by == "files"
        return setup.planner(source, self._batching, self._builder, self._workers, *asked)

    def _start(self, epoch: int) -> Position:
        if self._batching.steps is None:
            return Position(epoch)
        return self._planner.start_after(self._passes.latest_up_to(epoch, 0) or Position(), epoch, self._shard)

    def _task_at(self, step: int, epoch: int | None) -> Task:
        """The task of that one batch."""
        step = arguments.whole("step", step)
        epoch = self.epoch if epoch is None else arguments.whole("epoch", epoch)
        start = known_start(self._planner, self._passes, self._batching.steps, self._history, epoch, step)
        return self._planner.task_at(start or self._start(epoch), step, self._shard)

    def _prefetcher(self, start: Position) -> Prefetcher:
        parts = self._planner, self._batching, self._builder, self._workers, self._sizer
        return setup.prefetcher(*parts, self._output, self._skipped, start, self._shard)


_ARGUMENTS = {*inspect.signature(DataLoader).parameters, "dataset"}
