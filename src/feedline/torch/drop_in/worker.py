"""What a worker process of the drop-in does."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as theirs

from feedline.executors.seeding import GLOBALS, seed_globals
from feedline.loader.task import Outcome
from feedline.torch.drop_in import collate
from feedline.torch.drop_in.fetching import Fetching
from feedline.torch.drop_in.generators import global_generators, states


class Ended:
    """Stands for the batch after the last of a worker's IterableDataset."""


@dataclass
class Failed:
    """Stands for a batch that raised. As with torch, the next one can still be asked for."""

    error: Exception


class Worker:
    """Each process has its own copy."""

    def __init__(self, fetching: Fetching, init_fn: Callable[[int], None] | None, count: int) -> None:
        self._fetching, self._init_fn, self._count = fetching, init_fn, count
        self._make: Callable[[Any], Any] | None = None
        self._failed: Failed | None = None
        self._groups: Iterator[Any] = iter(())
        self._ours: list[str] = []  # the global generators that worker_init_fn has left alone
        self._seed = self._turn = 0

    def begin(self, number: int, seed: int, turn: int) -> None:
        """Before each pass."""
        self._seed, self._turn, self._failed = seed, turn, None
        try:
            if self._make is None:
                self._set_up(number)
            if self._fetching.iterable:
                if turn:  # or a resumed pass would depend on those before it
                    seed_globals(self._seed, turn, number)
                self._groups = self._fetching.groups()
        except Exception as error:
            self._failed = Failed(error)

    def run(self, items: list[tuple[int, Any]]) -> Outcome:
        """A batch for each pair of a step and its indices."""
        started = perf_counter()
        batches = [self._failed or self._batch(step, indices) for step, indices in items]
        return Outcome(batches, clock={"read": perf_counter() - started})

    def _batch(self, step: int, indices: Any) -> Any:
        assert self._make is not None
        try:
            if not self._fetching.iterable:
                seed_globals(self._seed, self._turn, step, which=self._ours)
                return self._make(indices)
            group = next(self._groups, Ended)
            return Ended if group is Ended else self._make(group)
        except Exception as error:
            return Failed(error)

    def _set_up(self, number: int) -> None:
        """With the seeds that torch gives its workers."""
        seed = self._seed + number
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(np.random.SeedSequence([number, self._seed & 0xFFFFFFFF, self._seed >> 32, 0]).generate_state(4))
        info = {"id": number, "num_workers": self._count, "seed": seed, "dataset": self._fetching.dataset}
        theirs._worker_info = theirs.WorkerInfo(**info)
        collate.install()
        self._ours = list(GLOBALS)
        if self._init_fn is not None:
            before = states(global_generators())
            self._init_fn(number)
            self._ours = [name for name, state in states(global_generators()).items() if state == before[name]]
        self._make = self._fetching.maker()
