"""Many requests at once, since each mostly waits."""

import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import TypeVar

from feedline.executors.ahead import ahead
from feedline.executors.threads import Pool

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def each(call: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None) -> list[R]:
    """In order. `stop` is set when the calls that are under way should give up."""
    with closing(Pool(THREADS)) as pool:
        try:
            jobs = (pool.submit(partial(call, item)) for item in items)
            return [job.result() for job in ahead(jobs, lambda: 32 * THREADS)]
        finally:
            if stop is not None:
                stop.set()
