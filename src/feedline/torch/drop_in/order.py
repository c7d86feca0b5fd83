"""One pass's order: drawn as PyTorch draws it, and remembered well enough to be drawn again.

A sampler is the user's code, so it is resumed by restoring its generators and running it again up to the saved step.
"""

import base64
import random
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils import data

from feedline.data.identity import digest, sketch
from feedline.errors import StateError
from feedline.loader.state import Position
from feedline.torch.drop_in.fetching import Fetcher

States = dict[str, Any]

_KINDS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


def global_generators() -> dict[str, Any]:
    return {"random": random, "numpy": np.random, "torch": torch.default_generator}


def own_generators(loader: Any) -> dict[str, Any]:
    """The generators that the loader and its samplers hold, by a path such as "loader.sampler.generator"."""
    found: dict[int, tuple[str, Any]] = {}
    for path, holder in with_samplers(loader):
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):  # which has no state
                found.setdefault(id(value), (f"{path}.{name}", value))
    found.pop(id(torch.default_generator), None)
    return dict(found.values())


def with_samplers(holder: Any, path: str = "loader") -> Iterator[tuple[str, Any]]:
    """A loader or sampler and all the samplers inside it, each with its path."""
    yield path, holder
    for name in ("sampler", "batch_sampler"):
        inner = getattr(holder, "__dict__", {}).get(name)
        if inner is not None and inner is not holder:
            yield from with_samplers(inner, f"{path}.{name}")


def states(generators: Mapping[str, Any]) -> States:
    return {name: _state(generator) for name, generator in generators.items()}


def restore(generators: Mapping[str, Any], saved: States) -> None:
    for name, state in saved.items():
        if name not in generators:
            raise StateError(f"this state was saved with a generator at {name}. Build the loader as it was.")
        generator = generators[name]
        if isinstance(generator, torch.Generator):
            generator.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif hasattr(generator, "setstate"):
            generator.setstate((state[0], tuple(state[1]), state[2]))
        else:
            generator.set_state(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return base64.b64encode(generator.get_state().numpy().tobytes()).decode()
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    return generator.getstate() if hasattr(generator, "getstate") else _plain(generator.get_state(legacy=False))


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


class Order:
    """Gives the sampler's items, or the groups of rows of an IterableDataset that is read in this process.

    `seed` is the workers' seed, and `turn` counts the passes since it was drawn.
    `step` counts the batches handed out.
    """

    def __init__(self, loader: Any, fetcher: Fetcher, start: Position, restoring: bool) -> None:
        saved: dict[str, Any] = start.block or {}
        self.epoch, self.step = start.epoch, start.step
        self.started = self.ended = False
        self.last: Any = None  # the indices of the latest batch that was handed out
        self.sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._start, self._persistent = start, loader.persistent_workers
        self._own, self._globals = own_generators(loader), global_generators()
        self._all = self._own | self._globals
        self._with_epoch = {path: each for path, each in with_samplers(loader) if _has_epoch(each)}
        self._iterable, inline = fetcher.iterable, not loader.num_workers
        self._snapshots: list[States] = []  # the generators' states before `iter`, and before the first `next`
        self._items: Iterator[Any]
        self._globals_used = set(saved.get("generators", ())) & set(self._globals)
        source: Any = fetcher.groups if self._iterable and inline else partial(iter, self.sampler)

        if start.step:
            self.seed, self.turn = saved["seed"], saved["turn"]
            self._replay(source, saved, skip=start.step if inline or not self._iterable else 0)
        else:
            if restoring:
                restore(self._all, saved["generators"])
            self._begin(source, saved, loader.generator, early=inline and not self._iterable)

    def next(self) -> Any:
        return next(self._items) if len(self._snapshots) > 1 else self._recorded(self._items.__next__)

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
        if not self.started:
            return self._start
        if self.ended or self._at_end():
            return self.following()
        saved = {
            **self._seeding(self.turn),
            "marks": self._snapshots,
            "generators": self._current_states({}),
            "epochs": {path: int(sampler.epoch) for path, sampler in self._with_epoch.items()},
            "last": None if self._iterable else [_rank(), _digest(self.last)],
        }
        return Position(self.epoch, self.step, block=saved)

    def ended_early(self) -> StateError:
        return StateError(
            f"this state is at batch {self.step}, but the {'dataset' if self._iterable else 'sampler'} now ends before "
            "that. To resume, it must yield what it did."
        )

    def _seeding(self, turn: int) -> dict[str, int]:
        return {"seed": self.seed, "turn": turn}

    def _current_states(self, own: dict[str, Any]) -> States:
        return states(own | {name: self._globals[name] for name in sorted(self._globals_used)})

    def _recorded(self, draw: Callable[[], Any]) -> Any:
        before = states(self._all)
        try:
            return draw()
        finally:
            moved = {name for name, state in states(self._globals).items() if state != before[name]}
            self._globals_used |= moved
            self._snapshots.append({name: before[name] for name in before if name in moved or name in self._own})

    def _at_end(self) -> bool:
        """After the last batch, the sampler is run out, since that may move its generator."""
        length = None
        if not self._iterable and isinstance(self.sampler, Sized):
            with suppress(TypeError, NotImplementedError):  # a BatchSampler of a sampler that has no length
                length = len(self.sampler)
        if self.step != length:
            return False
        more = list(islice(self._items, 1))
        self._items = chain(more, self._items)
        return not more

    def _begin(self, source: Callable[[], Iterator[Any]], saved: dict[str, Any], generator: Any, early: bool) -> None:
        """Make torch's draws, in torch's order. Unless `early`, torch restarts the sampler after drawing the seed."""
        self._start = self._start._replace(block={**saved, "generators": self._current_states(self._own)})
        self.turn = saved.get("turn", 0) if self._persistent else 0
        if self.turn:
            self.seed = saved["seed"]
        else:
            self._items = self._recorded(source) if early else iter(self.sampler)
            self.seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        if self.turn or not early:
            self._items = self._recorded(source)

    def _replay(self, source: Callable[[], Iterator[Any]], saved: dict[str, Any], skip: int) -> None:
        self._snapshots = opened, begun = saved["marks"]
        for path, sampler in self._with_epoch.items():
            sampler.set_epoch(saved["epochs"].get(path, sampler.epoch))
        kept = states(self._globals)
        try:
            restore(self._all, opened)
            self._items = source()
            restore(self._all, begun)
            last = list(islice(self._items, skip - 1, skip)) if skip else [None]
        finally:
            restore(self._all, kept)
        if not last:
            raise self.ended_early()
        if saved["last"] is not None and saved["last"][0] == _rank() and saved["last"][1] != _digest(last[0]):
            raise StateError(
                f"this state cannot be resumed: run again, the sampler gives other rows for batch {self.step}. Keep "
                "its random generator as an attribute, or draw the whole order as the pass begins."
            )
        restore(self._all, saved["generators"])


def _has_epoch(sampler: Any) -> bool:
    return hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int)


def _digest(indices: Any) -> str:
    return digest(sketch(indices))[:12]


def _rank() -> int:
    """Saved with the last batch's digest: a state may be loaded on other ranks, whose samplers give other rows."""
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0
