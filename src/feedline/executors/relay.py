"""Finishing the results of remote workers in this process, ahead of the loop that wants them."""

from collections.abc import Callable
from typing import Generic, TypeVar

from feedline.executors.executor import Pending
from feedline.executors.threads import Job, Pool

T = TypeVar("T")


class Relay(Generic[T]):
    """Applies `finish` to each result, in order, on a thread. Close the executor first, which ends any wait."""

    def __init__(self, finish: Callable[[T], T]) -> None:
        self._finish = finish
        self._pool = Pool(1)
        self.close = self._pool.close

    def after(self, pending: Pending[T]) -> Job[T]:
        relayed: Job[T] = Job()

        def relay() -> None:
            try:
                value = self._finish(pending.result())
            except Exception as error:
                relayed.settle(None, error)
            else:
                relayed.nbytes = pending.nbytes
                relayed.settle(value, None)

        self._pool.submit(relay)
        return relayed
