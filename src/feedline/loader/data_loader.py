"""The loader, whose position is the one thing in feedline that changes."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from time import perf_counter
from types import SimpleNamespace
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from feedline import arguments
from feedline.columns import memory
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.columns.padding import Pad
from feedline.data.adapters import as_dataset
from feedline.data.identity import digest
from feedline.data.stream import Stream
from feedline.errors import DataError
from feedline.loader import ranks, setup, state
from feedline.loader.crew import Crew
from feedline.loader.dataset_planner import DatasetPlanner
from feedline.loader.feed import Delivery, Feed
from feedline.loader.output import converter, staged
from feedline.loader.position import Position
from feedline.loader.skipped import Skipped
from feedline.loader.stats import Stats
from feedline.plan.batching import Shard
from feedline.plan.permutation import derive


class DataLoader:
    """Serves the rows of a Dataset or a Stream in batches. Each pass over it is the next epoch.

    Args:
        source: A Dataset, a Stream, or anything that `as_dataset` takes.
        batch_size: The rows in a batch, on each rank. With `max_tokens`, the most that a batch may have.
        shuffle: Take the rows in a new order in each epoch.
        seed: Chooses the orders, and the numbers of random transforms.
        drop_last: Leave out the last rows, if they do not fill a batch on every rank.
        fill_last: Fill short batches with repeated rows, and add a column of this name that is False on them.
        steps: Make a pass this many full batches, running on across epochs.
        weights: A weight for each row of a Dataset. An epoch then draws as many rows, with replacement.
        shuffle_buffer: For a Stream, which is shuffled and bucketed in blocks of twice this many rows.
        bucket_by: A column, several, or an array of lengths. Rows of like length then share a batch.
        max_tokens: The most positions in a batch, padding included, summed over the `bucket_by` columns.
        pad: `{column: a Pad or a value}`, or one value for every ragged column. Others stay `Ragged`.
        collate_fn: Makes a batch of a list of rows, in place of the built-in collating and padding.
        shard: "auto", `(rank, world_size)`, a torch ProcessGroup, or False for every row. Needed under a launcher.
        num_workers: How many workers prepare batches; 0 does all in the calling thread. By default, built-in work
            takes a thread for each core, your functions one thread, and your own dataset object the calling thread.
        executor: What the workers are: "threads", "processes" or "ray". With "auto" and `num_workers`, they are
            processes if any Python of yours runs. In a process, the global generators are seeded anew for each batch.
        prefetch: How many tasks are prepared ahead. A task is one batch, or up to 28 MB of batches that are cheap.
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
        max_tokens: int | None = None,
        pad: Mapping[Any, Pad | float] | Pad | float | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        shard: Any = None,
        num_workers: int | None = None,
        executor: Literal["auto", "threads", "processes", "ray"] = "auto",
        prefetch: int = 4,
        output: Literal["numpy", "torch", "jax"] = "numpy",
        device: Any = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._source = rows = source if isinstance(source, Stream) else as_dataset(source)
        self._batching = how = setup.batching(batch_size, max_tokens, shuffle, seed, drop_last, fill_last, steps)
        self._recipe = recipe = setup.recipe(rows, how, pad, collate_fn, fill_last, on_error)
        self._workers = setup.workers(rows, recipe, num_workers, executor)
        self._pace = setup.pace(rows, recipe, self._workers, prefetch)
        self._output = (output, device)
        converter(output, device)
        self._asked_shard = ranks.checked(shard)
        if shard is None:
            ranks.settled(None)  # and again at the first use, when a process group may have been started
        self._planner = setup.planner(rows, how, recipe, self._workers, bucket_by, weights, shuffle_buffer)
        if isinstance(self._asked_shard, Shard):
            self._planner.steps(self._shard)  # a tail that cannot be evened is an error now

        self._origin = Position()  # where the current epoch's pass began, or will
        self._left: Position | None = None  # where a pass was abandoned
        self._feed: Feed | None = None  # of the running pass, or kept from the last one
        self._pass: object | None = None  # the token of the running pass
        self._skipped = Skipped()
        self._stats = Stats()
        self._began = 0.0

    def __len__(self) -> int:
        steps = self._planner.steps(self._shard)
        if steps is None:
            raise TypeError("a loader over a Stream has no len, unless it is given steps")
        return steps

    def __iter__(self) -> Iterator[Any]:
        feed = self._begin()
        self._pass = token = object()
        try:
            for batch in feed.batches(self._batching.steps, self._stats):
                yield batch
                if self._pass is not token:
                    raise RuntimeError(
                        "this pass is over: the loader was closed, moved, or began another. A loader has one position, "
                        "so use two loaders for two passes at once. To resume a Stream under Lightning, give it steps."
                    )
        finally:
            if self._pass is token:
                self._end()

    @property
    def epoch(self) -> int:
        """The number of the pass that is running or was abandoned; otherwise, of the next one."""
        return self._position.epoch

    @property
    def step(self) -> int:
        """How many batches of that pass have been handed out."""
        return self._position.step

    @property
    def skipped(self) -> list[DataError]:
        """The bad records that `on_error="skip"` has left out on this rank."""
        return list(self._skipped.errors.values())

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, for trainers that call `loader.sampler.set_epoch`."""

        def set_epoch(epoch: int) -> None:
            # Of a loader with no len, Lightning reads one batch before it names the epoch, and then reads on.
            running = self._pass is not None and (self.epoch, self.step) == (epoch, 1)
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
        epoch = arguments.whole("epoch", epoch)
        if self._whole and epoch == self._origin.epoch + 1:
            self._end()  # trainers count batches and never ask for the end; with `steps`, go on from the very next row
        if epoch != self._origin.epoch:
            self._move(self._start(epoch))
        elif self._pass is not None or self._left is not None:
            self._move(self._origin)

    def state_dict(self) -> dict[str, Any]:
        """The position, as JSON that is the same on every rank. It counts only batches that were handed out.

        >>> import feedline as fl
        >>> loader = fl.DataLoader(range(6), 2)
        >>> next(iter(loader))
        array([0, 1])
        >>> resumed = fl.DataLoader(range(6), 2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [array([2, 3]), array([4, 5])]
        """
        position = self._position
        return state.dump(self._after(position) if self._whole else position, self._settings)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue with the very next row, on any number of workers and ranks.

        Args:
            state_dict: What `state_dict()` gave. One that is damaged, or from other data or another order, is a
                `StateError`, and changes nothing.

        >>> alone = DataLoader(range(6), 2)
        >>> _ = next(iter(alone))
        >>> second_of_two = DataLoader(range(6), 2, shard=(1, 2))
        >>> second_of_two.load_state_dict(alone.state_dict())
        >>> list(second_of_two)
        [array([4, 5])]
        """
        self._move(state.load(state_dict, self._settings))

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
        step = arguments.whole("step", step)
        epoch = self.epoch if epoch is None else arguments.whole("epoch", epoch)
        origin = self._origin if epoch == self._origin.epoch and step >= self._origin.step else self._start(epoch)
        schedule = self._planner.schedule(origin, self._shard)
        if step >= origin.step + schedule.steps:
            raise IndexError(f"there is no step {step} in an epoch of {origin.step + schedule.steps}")
        rows = self._planner.plan(schedule, epoch, self._shard, step - origin.step, 1).task.request.indices
        return rows[self._recipe.filled(len(rows))]

    def stats(self) -> Stats:
        """Print whether the latest pass waited for data, and for which stage. The fields of the result may change.

        >>> loader = DataLoader(range(6), 2)
        >>> _ = list(loader)
        >>> _ = loader.stats()  # doctest: +ELLIPSIS
        3 batches in ... Since then the loop waited for data ...
        """
        if self._pass is not None:
            self._stats.elapsed = perf_counter() - self._began
        print(self._stats.report(self._source._traits))
        return self._stats

    def close(self) -> None:
        """End the running pass, if any, and free its workers, files and memory. The loader can be used again.

        >>> with DataLoader(range(6), 2) as loader:  # which calls it
        ...     batches = iter(loader)
        ...     next(batches)
        array([0, 1])
        """
        self._stop()
        self._workers.release()
        memory.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is where this loader is, and settles its own shard."""
        position = self._position
        origin = self._after(position) if self._whole else position
        copied = {**vars(self), "_origin": origin, "_left": None, "_feed": None, "_pass": None}
        copied.pop("_shard", None)
        return copied

    @cached_property
    def _shard(self) -> Shard:
        return ranks.settled(self._asked_shard)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """All that a saved position depends on."""
        how, order = self._batching, self._planner.order()
        content, kinds = self._source._identity()
        chain = ", ".join(kinds)
        stream = isinstance(self._source, Stream)
        settings = {
            "source": "Stream" if stream else "Dataset",
            "rows": None if isinstance(self._source, Stream) else len(self._source),
            "transforms": f"[{chain}]" if len(chain) <= 200 else f"[{chain[:180]}... {digest(chain)[:12]}]",
            "content": content,
            "shuffle": how.shuffle,
            "seed": how.seed,
            "steps": True if how.steps else None,
            "max_tokens": how.max_tokens,
            "batch_size": how.batch_size if order["bucket_by"] else None,
            **order,
        }
        return {key: value for key, value in settings.items() if value is not None}

    @property
    def _position(self) -> Position:
        return self._feed.position if self._pass is not None and self._feed else self._left or self._origin

    @property
    def _whole(self) -> bool:
        """Whether a pass is running, and has handed out its last batch."""
        if self._pass is None or self._feed is None:
            return False
        return self._feed.at_end or self._feed.step >= (self._batching.steps or self._feed.step + 1)

    def _start(self, epoch: int) -> Position:
        return Position(epoch) if self._batching.steps is None else self._planner.start(epoch, self._shard)

    def _after(self, position: Position) -> Position:
        """The start of the next pass: with `steps`, at the very next row."""
        return (
            position._replace(epoch=position.epoch + 1, step=0)
            if self._batching.steps
            else Position(position.epoch + 1)
        )

    def _begin(self) -> Feed:
        shard = self._shard
        if self._pass is not None:
            self._end()
        if self._left is not None:
            if shard.world > 1:
                warnings.warn(
                    f"the pass over epoch {self._left.epoch} stopped at step {self._left.step}, so this one is epoch "
                    f"{self._left.epoch + 1}. If only some ranks did that, as with a peek at a batch, they now read "
                    "different epochs. Call loader.set_epoch(epoch) on every rank before a pass.",
                    stacklevel=3,
                )
            self._origin, self._left = self._after(self._left), None
        self._stats, self._began = Stats(), perf_counter()
        if self._feed is None:
            tasks = self._planner.tasks(self._origin, shard, self._pace)
            background = self._workers.count > 0 and isinstance(self._source, Stream)
            output = staged(*self._output)
            delivery = Delivery(output.convert, self._skipped.report, shard.world > 1)
            # With `steps`, positions run on across passes, so they tell the batches apart without the epoch.
            key = derive(self._batching.seed, 0 if self._batching.steps else self._origin.epoch)
            crew = Crew(self._workers, self._source, self._recipe, key, output.ahead)
            self._feed = Feed(self._origin, tasks, crew, self._pace, background, delivery)
        self._feed.epoch, self._feed.step = self._origin.epoch, self._origin.step
        return self._feed

    def _end(self) -> None:
        position, whole = self._position, self._whole
        self._pass = None
        self._stats.elapsed = perf_counter() - self._began
        if whole:
            self._origin = self._after(position)
        else:
            self._left = position
        # A stream that cannot seek stays open between passes of `steps`: each would read it again from its start.
        if not (whole and self._batching.steps and isinstance(self._source, Stream) and not self._source._seeks):
            self._stop()

    def _stop(self) -> None:
        if self._pass is not None:
            self._end()
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()

    def _move(self, position: Position) -> None:
        self._stop()
        self._origin, self._left = position, None
