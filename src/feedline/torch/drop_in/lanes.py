"""Dealing a pass's batches to the workers in turn, as PyTorch does, but many to a message where nobody can tell."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from feedline.errors import WorkerError
from feedline.executors.threads import Job
from feedline.loader.pace import REMOTE_SECONDS, Pace
from feedline.loader.task import Outcome
from feedline.torch.drop_in.order import Order
from feedline.torch.drop_in.team import Item, Team
from feedline.torch.drop_in.worker import Ended


@dataclass(eq=False)
class _Lane:
    """One worker's batches, from the youngest to the oldest."""

    number: int
    unsent: list[Item] = field(default_factory=list)
    jobs: deque[Job[Outcome]] = field(default_factory=deque)
    ready: deque[Any] = field(default_factory=deque)


class Lanes:
    """The sampler is drawn `prefetch_factor` batches a worker ahead, and further only where `Order.unseen` allows."""

    def __init__(self, loader: Any, team: Team, order: Order, iterable: bool) -> None:
        self._team, self._order, self._iterable = team, order, iterable
        self._pace = Pace(loader.prefetch_factor, 4, REMOTE_SECONDS)  # anew, so that the first batch comes soon
        self._timeout: float = loader.timeout
        self._window: int = loader.prefetch_factor * team.count
        self._unseen = order.unseen
        self._lanes = deque(_Lane(number) for number in range(team.count))  # those not ended, the next one first
        self._due: deque[tuple[_Lane, Any]] = deque()
        self._drawn = 0 if iterable else order.step
        self._unwanted = order.step - self._drawn  # the way to a step of an IterableDataset leads through all before
        self._lanes.rotate(-self._drawn)
        self._drained = False
        team.begin(order.seed, order.turn)
        self._draw()

    def next(self) -> tuple[Any, Any]:
        """The next batch, or `Failed`, and its indices."""
        while self._due:
            lane, indices = self._due[0]
            if not lane.ready:
                self._receive(lane)
            self._due.popleft()
            batch = lane.ready.popleft()
            if batch is Ended:
                self._lanes = deque(other for other in self._lanes if other is not lane)
            self._draw()
            if batch is not Ended:
                if not self._unwanted:
                    return batch, indices
                self._unwanted -= 1
        if self._unwanted:
            raise self._order.ended_early()
        raise StopIteration

    def _draw(self) -> None:
        size = self._pace.batches
        while self._lanes and not self._drained:
            if len(self._due) >= self._window * (size if self._drawn < self._unseen else 1):
                break
            try:
                indices = self._order.next()
            except StopIteration:
                self._drained = True
                break
            lane = self._lanes[0]
            self._lanes.rotate(-1)
            self._due.append((lane, indices))
            lane.unsent.append((self._drawn, None if self._iterable else indices))
            self._drawn += 1
            if len(lane.unsent) >= size or not self._unseen:
                self._send(lane)
        if self._drawn >= self._unseen:
            for lane in self._lanes:
                self._send(lane)

    def _send(self, lane: _Lane) -> None:
        if lane.unsent:
            items, lane.unsent = lane.unsent, []
            lane.jobs.append(self._team.submit(lane.number, items))

    def _receive(self, lane: _Lane) -> None:
        if not lane.jobs:
            self._send(lane)
        job = lane.jobs[0]
        if self._timeout and not job.wait(self._timeout):
            raise WorkerError(f"DataLoader timed out after {self._timeout} seconds, waiting for worker {lane.number}.")
        try:
            outcome = job.result()
        except Exception:
            self._team.close()  # a whole task is lost, so the pass cannot go on
            raise
        lane.jobs.popleft()
        outcome.nbytes = job.nbytes
        self._pace.learn(outcome)
        lane.ready.extend(outcome.batches)
