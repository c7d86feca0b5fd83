"""One pass's order: drawn as PyTorch draws it, and remembered well enough to be drawn again.

A sampler is the user's code, so it is resumed by restoring its generators and its own state, if it has one, and running
it from there up to the saved step. A position's block holds:

- `seed` and `turn`: the workers' seed, and the passes since it was drawn.
- `generators`: the states to go on from. `spare` has global ones that the order may yet be drawn from.
- `epochs`: those of the objects with `set_epoch`. Between passes, `counting` lists the ones that have moved their own.
- Only once a pass has begun, `marks`: the generators before `iter` and before the first `next`. Then `first_epochs` are
  from the latter moment too, and `last` tells the latest batch.
- `own`: the marks of the `reader`, of a `dataset` with `__getitem__` in this process, and of the `workers`.
"""

import sys
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sized
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Self

import torch
from torch import distributed
from torch.utils import data

from feedline.data.datasets.adapters import has_own_state
from feedline.data.identity import digest, sketch
from feedline.errors import StateError, warn
from feedline.loader.state import Position
from feedline.torch.drop_in.generators import (
    States,
    global_generators,
    moved_by,
    own_generators,
    restore,
    states,
    with_samplers,
)
from feedline.torch.drop_in.reader import BEFORE, DURING, ENDED, Mark, Reader, load_holder, mark_of
from feedline.torch.drop_in.shares import Shares


class Order:
    """Gives the sampler's items, or the groups of rows of an IterableDataset that is read in this process.

    `seed` is the workers' seed, and `turn` counts the passes since it was drawn.
    `step` counts the batches handed out. `begin` or `resume` starts the pass; before that it is a fresh loader's.
    """

    def __init__(self, loader: Any, previous: Self | None = None) -> None:
        self.epoch = self.step = self.seed = self.turn = 0
        self.started = self.ended = False
        self.waits = False  # whether the workers should leave the sampler alone until a batch is asked for
        self.last: Any = None  # the indices of the latest batch that was handed out
        self.sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self.shares: Shares | None = None
        self._dataset, self._generator, self._persistent = loader.dataset, loader.generator, loader.persistent_workers
        self._iterable, self._inline = isinstance(loader.dataset, data.IterableDataset), not loader.num_workers
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._workers, self._every = loader.num_workers, loader.snapshot_every_n_steps
        self._own, self._globals = own_generators(loader), global_generators()
        self._all = self._own | self._globals
        self._globals_used: set[str] = set()
        self._spare: States = {}
        self._with_epoch = _with_epoch(loader)
        self._snapshots: list[States] = []  # the generators' states before `iter`, and before the first `next`
        self._epochs: list[dict[str, int]] = []  # at the same moments
        self._marks: deque[Mark] = deque()  # the reader's: the latest up to `step`, and those drawn ahead
        self._drawn = 0
        self._ahead: list[Any] = []  # an item that was drawn before it was asked for

        self._reads_rows = self._iterable and self._inline
        # The sampler in torch's BatchSampler is read directly, to reach its iterator. It is begun as late as there.
        self._lazy = not self._reads_rows and type(self.sampler) is data.BatchSampler
        read = (self.sampler, None, False)
        if self._reads_rows:
            read = (loader.dataset, loader.batch_size, loader.drop_last)
        elif self._lazy:
            read = (self.sampler.sampler, self.sampler.batch_size, self.sampler.drop_last)
        self._holder = read[0]
        self._reader: Reader = Reader(*read, self._all, previous._reader if previous else None)

    def next(self) -> Any:
        if self._ahead:
            return self._ahead.pop()
        if len(self._snapshots) < 2:
            return self._first()
        item = next(self._reader)
        self._drawn += 1
        if self._reader.stateful and not self._inline and self._every and not self._drawn % self._every:
            self._take_mark()
        return item

    @property
    def safe_to_draw(self) -> int:
        """How many of the first items may be drawn at any time, since drawing them changes nothing else."""
        inner = self.sampler.sampler if type(self.sampler) is data.BatchSampler else self.sampler
        plain = (data.SequentialSampler, data.SubsetRandomSampler, data.WeightedRandomSampler, data.DistributedSampler)
        if type(inner) in (*plain, list, range) or (type(inner) is data.RandomSampler and inner.generator is None):
            return len(self.sampler)
        if type(inner) is data.RandomSampler and not inner.replacement and inner.num_samples <= len(inner.data_source):
            return len(self.sampler) - 1  # at its end it moves the user's generator once more
        return 0

    def following(self) -> Position:
        """Where the next pass begins. An iterator that gave no batch does not count as an epoch."""
        saved = {**self._seeding(self.turn + 1), "generators": self._current_states(self._own)}
        return Position(self.epoch + self.started, block=saved)

    def position(self) -> Position:
        self._warn_of_hidden_states()
        if not self._snapshots:
            return self._between(Position(block={"generators": states(self._own)}), self._globals)
        if self._drawn == self.step:
            self._take_mark()
        if self.ended or (self.started and self._at_end()):
            return self._between(self.following(), ["torch"])
        mark = next((mark for mark in reversed(self._marks) if mark.batches <= self.step), None)
        undrawn = len(self._snapshots) < 2
        run_again = not (undrawn or (mark and mark.phase == ENDED))  # which leaves its generators as they are now
        saved = {
            **self._seeding(self.turn),
            **self._spare_states(self._globals if undrawn else ()),
            "marks": self._snapshots,
            "generators": self._current_states({} if run_again else self._own),
            "epochs": self._epochs[0],
            "first_epochs": self._current_epochs() if undrawn else self._epochs[1],
            "last": None if self._iterable or not self.step else [_rank(), _digest(self.last)],
            "own": self._own_states(mark, self.shares),
        }
        return Position(self.epoch, self.step, block=saved)

    def ended_early(self) -> StateError:
        return StateError(
            f"this state is at batch {self.step}, but the {'dataset' if self._iterable else 'sampler'} now ends before "
            "that. To resume, it must yield what it did."
        )

    def begin(self, start: Position) -> None:
        """Make torch's draws, in torch's order. Unless `early`, torch restarts the sampler after drawing the seed."""
        saved: dict[str, Any] = start.block or {}
        self.epoch, self.turn = start.epoch, saved.get("turn", 0) if self._persistent else 0
        self._globals_used = set(saved.get("generators", ())) & set(self._globals)
        self.shares = self.shares or self._shares(None)
        early = self._inline and not self._iterable
        with self._borrowed():
            if self.turn:
                self.seed = saved["seed"]
            else:
                if early:
                    self._recorded(self._open)
                else:
                    iter(self.sampler)
                self.seed = _draw_seed(self._generator)
            if self.turn or not early:
                self._recorded(self._open)
        if not self.turn and self._generator is None and "torch" in self._spare:
            _draw_seed(None)  # the program's own generator moves as it does in every pass
        self._keep_mark()

    def resume(self, start: Position) -> None:
        saved: dict[str, Any] = start.block or {}
        own = saved.get("own") or {}
        mark = Mark(*own["reader"]) if own.get("reader") else None
        self._spare = saved.get("spare", {}) if saved.get("rank") == _rank() else {}
        self.shares = self._shares(own.get("workers"), onward="marks" not in saved)
        if "marks" in saved:
            self.epoch, self.step, self.seed, self.turn = start.epoch, start.step, saved["seed"], saved["turn"]
            self._globals_used = set(saved["generators"]) & set(self._globals)
            self._replay(saved, mark)
        epochs = self._current_epochs()
        if own.get("dataset"):
            load_holder(self._dataset, Mark(*own["dataset"]))
        if "marks" in saved:
            return
        if mark is not None:
            self._reader.load_holder(Mark(0, BEFORE, mark.states))
        self._set_epochs(epochs, always=False)  # the user may have set the next one since that state
        restore(self._all, saved["generators"])
        self.begin(start)
        # On resuming, Lightning calls `set_epoch` only after `iter`.
        self.waits = bool(self._with_epoch) and not self._iterable and not self._globals_used

    def _shares(self, saved: dict[str, Any] | None, onward: bool = False) -> Shares | None:
        if self._inline or not (saved or self._iterable or has_own_state(self._dataset)):
            return None
        return Shares(self._workers, self._iterable, saved, onward)

    def _open(self) -> None:
        if not self._lazy:
            self._reader.open()

    def _first(self) -> Any:
        def draw() -> Any:
            self._reader.open()
            self._keep_mark()
            return next(self._reader)

        try:
            with self._borrowed():
                item = self._recorded(draw)
        finally:
            self._spare = {}
        self._drawn += 1
        self._take_mark()
        return item

    def _peek(self) -> bool:
        with suppress(StopIteration):
            self._ahead = [self.next()]
        return bool(self._ahead)

    def _take_mark(self) -> None:
        self._reader.take_mark(self._drawn)
        self._keep_mark()

    def _keep_mark(self) -> None:
        if self._reader.mark is not None:
            self._marks.append(self._reader.mark)
            while len(self._marks) > 1 and self._marks[1].batches <= self.step:
                self._marks.popleft()

    def _between(self, position: Position, spare: Collection[str]) -> Position:
        epochs = self._current_epochs()
        saved = {
            **(position.block or {}),
            **self._spare_states(spare),
            "epochs": epochs,
            "counting": [path for path in epochs if self._epochs and epochs[path] != self._epochs[0].get(path)],
            "own": self._own_states(self._reader.take_mark(0), self.shares if self._persistent else None),
        }
        return position._replace(block=saved)

    def _own_states(self, mark: Mark | None, shares: Shares | None) -> dict[str, Any]:
        here = self._inline and not self._iterable and has_own_state(self._dataset)
        dataset = mark_of(self._dataset, None, self.step, DURING if self.started else BEFORE) if here else None
        return {"reader": mark, "dataset": dataset, "workers": shares and shares.saved(self.turn)}

    def _warn_of_hidden_states(self) -> None:
        if self._reader.stateful or self._reads_rows or not (self.started or self.ended):
            return
        for _, inner in with_samplers(self._holder):
            if has_own_state(inner):
                outer = type(self._holder).__name__
                warn(
                    f"the {type(inner).__name__}'s own state is not saved, since the {outer} around it has no "
                    f"state_dict. Give the {outer} a state_dict and a load_state_dict that pass it on."
                )

    def _seeding(self, turn: int) -> dict[str, int]:
        return {"seed": self.seed, "turn": turn}

    def _current_states(self, own: dict[str, Any]) -> States:
        return states(own | {name: self._globals[name] for name in sorted(self._globals_used)})

    def _unused_states(self, names: Collection[str]) -> States:
        return states({name: self._globals[name] for name in names if name not in self._globals_used})

    def _spare_states(self, names: Collection[str]) -> dict[str, Any]:
        return {"spare": self._unused_states(names), "rank": _rank()}

    def _current_epochs(self) -> dict[str, int]:
        return {path: int(each.epoch) for path, each in self._with_epoch.items()}

    def _set_epochs(self, epochs: dict[str, int], always: bool) -> None:
        for path, each in self._with_epoch.items():
            if path in epochs and (always or each.epoch != epochs[path]):
                each.set_epoch(epochs[path])

    @contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Draw from the spare states. A global generator that the order turns out not to use is left as it was."""
        kept = self._unused_states(self._spare)
        restore(self._globals, self._spare)
        try:
            yield
        finally:
            self._spare = self._unused_states(self._spare)
            restore(self._globals, {name: kept[name] for name in self._spare})

    def _recorded(self, draw: Callable[[], Any]) -> Any:
        before = states(self._all)
        self._epochs.append(self._current_epochs())
        try:
            return draw()
        finally:
            moved = {name for name, state in states(self._globals).items() if state != before[name]}
            self._globals_used |= moved
            self._snapshots.append({name: before[name] for name in before if name in moved or name in self._own})

    def _length(self) -> int | None:
        sized = self._dataset if self._iterable else self.sampler
        if isinstance(sized, Sized):
            with suppress(TypeError, NotImplementedError):  # a BatchSampler of a sampler that has no length
                size = self._size if self._iterable and self._size else 1
                return len(sized) // size if self._drop_last else -(-len(sized) // size)
        return None

    def _at_end(self) -> bool:
        """After the last batch, the sampler or dataset is run out, since that may move its generator or its state."""
        if self.step != self._length() or (self._iterable and not _asked_by_lightning()):
            return False
        if self._iterable and self.shares is not None:
            return self.shares.run_out()
        return self._drawn == self.step and not self._peek()

    def _replay(self, saved: dict[str, Any], mark: Mark | None) -> None:
        """Run the reader from its mark, or from its start, up to the step. The generators are as they were then."""
        self._snapshots = opened, *rest = list(saved["marks"])
        self._epochs = [saved["epochs"], saved.get("first_epochs", {})][: len(self._snapshots)]
        first_epochs, begun = saved.get("first_epochs", {}), rest[0] if rest else {}
        skip = self.step - (mark.batches if mark else 0) if self._inline or not self._iterable else 0
        reader, kept = self._reader, states(self._globals)
        loaded: set[str] = set()  # the generators that the user's load_state_dict has set, and so sees to
        drawn: set[str] = set()
        try:
            self._set_epochs(saved["epochs"] | (first_epochs if self._lazy else {}), always=True)
            restore(self._all, opened | (begun if self._lazy else {}))
            if mark is not None:
                loaded = moved_by(lambda: reader.load_holder(mark), self._all)
            if rest or not self._lazy:
                reader.open()
            if not self._lazy:
                restore(self._all, {name: state for name, state in begun.items() if name not in loaded})
                if mark is None:
                    self._set_epochs(first_epochs, always=False)
            if mark is not None:
                loaded |= moved_by(reader.load_iterator, self._all)
            self._drawn = self.step
            self._keep_mark()
            if skip:
                drawn = moved_by(lambda: self._skip(skip, saved["last"]), self._all)
            elif rest and not self._iterable:  # a sampler may shuffle as it gives its first item
                drawn = moved_by(self._peek, self._all)
        finally:
            restore(self._all, {name: state for name, state in kept.items() if name not in loaded})
        restore(self._all, {name: state for name, state in saved["generators"].items() if name not in drawn & loaded})

    def _skip(self, count: int, last: list[Any] | None) -> None:
        found = list(islice(self._reader, count - 1, count))
        if not found:
            raise self.ended_early()
        if last is not None and last[0] == _rank() and last[1] != _digest(found[0]):
            raise StateError(
                f"this state cannot be resumed: run again, the sampler gives other rows for batch {self.step}. Keep "
                "its random generator as an attribute, or draw the whole order as the pass begins."
            )


def restore_epochs(loader: Any, position: Position) -> None:
    """For a state from between passes. It is done on loading, so that the user's next `set_epoch` has the last word."""
    saved = position.block or {}
    if "marks" not in saved:
        for path, each in _with_epoch(loader).items():
            epoch = saved.get("epochs", {}).get(path, each.epoch)
            if epoch != each.epoch and (not each.epoch or path in saved["counting"]):
                each.set_epoch(epoch)


def _with_epoch(loader: Any) -> dict[str, Any]:
    found = dict(with_samplers(loader))
    if isinstance(loader.dataset, data.IterableDataset) and has_own_state(loader.dataset):
        found["loader.dataset"] = loader.dataset  # Hugging Face's passes over a state from another epoch
    return {path: each for path, each in found.items() if _has_epoch(each)}


def _asked_by_lightning() -> bool:
    """An IterableDataset's epoch ends only with the loop over it, so its last batch resumes with an empty pass.

    Lightning goes by `len` instead and resumes in the next epoch, for which it would take that empty pass.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith(("lightning.pytorch.", "pytorch_lightning.")) for name in modules)


def _draw_seed(generator: Any) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))


def _has_epoch(sampler: Any) -> bool:
    return hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int)


def _digest(indices: Any) -> str:
    return digest(sketch(indices))[:12]


def _rank() -> int:
    """Saved with the last batch's digest: a state may be loaded on other ranks, whose samplers give other rows."""
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0
