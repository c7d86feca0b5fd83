"""How far each worker has got in its own copy of the dataset, counting only batches that were handed out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from feedline.torch.drop_in.reader import Mark
from feedline.torch.drop_in.stored import frozen, thawed

Item = tuple[int, Any]  # a step, and its indices


@dataclass
class Share:
    """A worker's latest mark, and its batches in this pass. Those since the mark are made again on resuming."""

    mark: Mark | None = None
    batches: int = 0
    since: list[Item] = field(default_factory=list)  # for a dataset with `__getitem__`


@dataclass
class Resumed:
    """What a worker resumes from. If `onward`, the share is from the end of the pass before, which had this `turn`."""

    share: Share
    turn: int
    onward: bool


class Shares:
    """Every worker's share of one pass. `first` is the worker whose turn it is."""

    def __init__(self, count: int, iterable: bool, saved: dict[str, Any] | None, onward: bool) -> None:
        self._iterable = iterable
        self._shares = [Share() for _ in range(count)]
        self._held: list[tuple[int, Item | None, Mark | None]] = []
        self.first = 0
        self.resumed: list[Resumed] = []
        # Both are the workers' to answer, and are set as they start.
        self.opening: Callable[[int], Mark | None] = lambda number: None
        self.run_out: Callable[[], bool] = lambda: False
        if saved is not None:
            shares = [Share(mark and Mark(*mark), batches, thawed(since)) for mark, batches, since in saved["shares"]]
            self.resumed = [Resumed(share, saved["turn"], onward) for share in shares]
            if not onward:
                self._shares, self.first = shares, saved["first"]

    def note(self, number: int, item: Item | None, mark: Mark | None) -> None:
        """A worker's batch, or with no item its end. It counts from `commit` on: one that raised is not handed out."""
        self._held.append((number, item, mark))

    def commit(self) -> None:
        for number, item, mark in self._held:
            share = self._shares[number]
            if item is not None:
                share.batches += 1
                self.first = (number + 1) % len(self._shares)
            if mark is not None:
                share.mark, share.since = mark, []
            elif item is not None and not self._iterable:
                share.since.append(item)
        self._held.clear()

    def saved(self, turn: int) -> dict[str, Any] | None:
        """None if neither the dataset nor its iterators have a state."""
        shares = [
            (share.mark or self.opening(number), share.batches, frozen(share.since))
            for number, share in enumerate(self._shares)
        ]
        return {"shares": shares, "first": self.first, "turn": turn} if any(share[0] for share in shares) else None
