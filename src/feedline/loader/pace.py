"""How large tasks are, and how many are in flight. Neither changes any batch."""

from dataclasses import dataclass

from feedline.loader.task import Outcome

TASK_BYTES = 8 << 20
TASK_SECONDS = 0.004
REMOTE_SECONDS = 0.02  # a hand-off to another process costs more
MOST_BATCHES = 512
FLIGHT_BYTES = 1 << 29


@dataclass
class Pace:
    """A task starts as one batch, and grows while batches prove small and cheap."""

    most_ahead: int
    growth: int
    seconds: float = TASK_SECONDS
    batches: int = 1
    task_bytes: int = 0

    def learn(self, outcome: Outcome) -> None:
        count = len(outcome.batches)
        if count:
            room = min(TASK_BYTES / max(1, outcome.nbytes), self.seconds / max(1e-9, sum(outcome.clock.values())))
            # An epoch's last task may be short, and then its fixed costs say little about a long one.
            if room < 1 or count >= self.batches // self.growth:
                self.batches = max(1, min(int(count * room), self.batches * self.growth, MOST_BATCHES))
            self.task_bytes = outcome.nbytes * self.batches // count

    def depth(self) -> int:
        """How many tasks may be in flight, besides the one whose batches are being handed out."""
        return min(self.most_ahead, max(1, FLIGHT_BYTES // max(1, self.task_bytes)))
