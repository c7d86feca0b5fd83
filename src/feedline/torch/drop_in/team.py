"""The worker processes of one loader, as the main process sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.errors import quoted
from feedline.executors.processes.pool import Processes
from feedline.executors.relay import Relay
from feedline.executors.threads import Job
from feedline.loader.task import Outcome
from feedline.torch.drop_in.fetching import Fetching
from feedline.torch.drop_in.worker import Ended, Failed, Worker

Item = tuple[int, Any]  # a step, and its indices


class Team:
    """With `persistent_workers` it serves many passes."""

    def __init__(self, loader: Any, fetching: Fetching, pin: Callable[[Any], Any] | None) -> None:
        self.count: int = loader.num_workers
        self._worker = Worker(fetching, loader.worker_init_fn, self.count)
        self._processes = Processes(self.count, [self._worker], loader.multiprocessing_context)
        self._relay = None if pin is None else Relay(partial(_pinned, pin))

    @property
    def closed(self) -> bool:
        return self._processes.closed

    def begin(self, seed: int, turn: int) -> None:
        for number in range(self.count):
            self._processes.submit(partial(self._worker.begin, number, seed, turn), "the start of a pass", number)

    def submit(self, number: int, items: list[Item]) -> Job[Outcome]:
        job = self._processes.submit(partial(self._worker.run, items), _About(items), number)
        return job if self._relay is None else self._relay.after(job)

    def close(self) -> None:
        self._processes.close()
        if self._relay is not None:
            self._relay.close()


@dataclass
class _About:
    items: list[Item]

    def __str__(self) -> str:
        step, indices = self.items[0]
        if indices is None:
            return f"about batch {step} of the IterableDataset"
        others = f" and {len(self.items) - 1} later batches" if len(self.items) > 1 else ""
        return f"the rows {quoted(indices, 200)}{others}"


def _pinned(pin: Callable[[Any], Any], outcome: Outcome) -> Outcome:
    outcome.batches = [b if b is Ended or isinstance(b, Failed) else pin(b) for b in outcome.batches]
    return outcome
