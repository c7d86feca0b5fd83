"""Putting Ctrl-C off for the moment that it takes to start or end a process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# Those for which a program may have a handler that raises: Ctrl-C, a trainer's shutdown, a time limit.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


@contextmanager
def deferred() -> Iterator[None]:
    """Run Python's handlers of those signals after the block. A signal that comes twice is handled at once.

    `multiprocessing` loses track of a process if it is interrupted just after the fork, and `os.fork` swallows any
    exception that is raised in its hooks.
    """
    on_main = threading.current_thread() is threading.main_thread()  # handlers run in no other thread
    handlers: dict[int, Callable[..., Any]] = {
        number: handler for number in SIGNALS if on_main and callable(handler := signal.getsignal(number))
    }
    arrived: dict[int, FrameType | None] = {}
    deferring_in = None  # the process; one that is forked inside the block keeps `handle`, and never leaves the block

    def handle(number: int, frame: FrameType | None) -> None:
        if deferring_in == os.getpid() and number not in arrived:
            arrived[number] = frame
        elif deferring_in in (None, os.getpid()) or number != signal.SIGINT:  # a worker ignores Ctrl-C
            arrived.pop(number, None)
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, handle)
        deferring_in = os.getpid()
        yield
    finally:
        try:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        finally:
            deferring_in = None
        for number, frame in arrived.items():
            handlers[number](number, frame)
