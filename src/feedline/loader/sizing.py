"""How large tasks are, and how many are in flight. Neither changes any batch."""

from dataclasses import dataclass, replace

from feedline.loader.task import TaskResult

TASK_BYTES = 24 << 20  # so that a task a little over it still fits 32 MiB of recycled memory
STAGED_BYTES = 4 << 20  # values that are made and then copied should still be in the cache
LEAST_BYTES = 1 << 21  # a smaller task would be mostly Python
TASK_SECONDS = 0.008
REMOTE_SECONDS = 0.02  # a hand-off to another process costs more
PART_SECONDS = 0.001  # for each joined source, so that the fixed cost of asking it is a small part of a task
MOST_SECONDS = 1.0
BULKY = 4  # times the bytes and the time, for images: each task evicts the interpreter from the CPU's cache
MOST_BATCHES = 1024
FLIGHT_BYTES = 1 << 29


@dataclass
class TaskSizer:
    """A task starts as one batch, and grows while batches prove small and cheap."""

    most_ahead: int
    growth: int
    seconds: float = TASK_SECONDS
    busy: int = 1  # the tasks that keep every worker at work
    most_bytes: int = TASK_BYTES
    batches: int = 1
    batch_bytes: int = 1

    def within(self, budget: int | None) -> "TaskSizer":
        """With fewer and smaller tasks where needed, so that with the last two handed out they take about `budget`."""
        if budget is None or budget >= (self.most_ahead + 2) * self.most_bytes:
            return self
        ahead = min(self.most_ahead, max(self.busy, budget // (2 * STAGED_BYTES) - 2))  # few large ones are the quicker
        return replace(self, most_ahead=ahead, most_bytes=min(self.most_bytes, max(LEAST_BYTES, budget // (ahead + 2))))

    def learn(self, result: TaskResult) -> None:
        count = len(result.batches)
        if count:
            # A small batch, such as an epoch's last, must not make the next tasks huge.
            self.batch_bytes = max(1, result.nbytes // count, self.batch_bytes * 7 // 8)
            by_bytes = self.most_bytes // self.batch_bytes
            spent = sum(result.clock.values())
            # Never shrink after a short task, and only a little after a slow one: it may have waited for a core.
            least = self.batches if spent < self.seconds else self.batches * 3 // 4
            by_time = max(least, int(self.seconds * count / max(1e-9, spent)))
            self.batches = max(1, min(by_bytes, by_time, self.batches * self.growth, MOST_BATCHES))

    def depth(self) -> int:
        """How many tasks may be in flight, besides the one whose batches are being handed out."""
        task_bytes = self.batch_bytes * self.batches
        # Two full tasks are many batches ahead already, and each further one is fresh memory to be paged in.
        enough = self.most_ahead if self.batches == 1 else max(self.busy, 2 * TASK_BYTES // task_bytes)
        return min(self.most_ahead, enough, max(1, FLIGHT_BYTES // task_bytes))
