"""What runs inside a worker process."""

import gc
import io
import marshal
import os
import pickle
import random
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from pkgutil import resolve_name
from queue import SimpleQueue
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np

from feedline.executors.by_value import ByValue
from feedline.executors.messages import Codec
from feedline.executors.processes.channel import Channel
from feedline.executors.threads import start_thread


class SpawnPayload:
    """The resident objects for a process that is not forked. Pickling it gives None, and fills `data`.

    Locks and shared values can be pickled only while a process starts, so it is among that process's arguments. But
    `data` is sent later, since `Process.start` hangs on a large argument if the child dies before it has read it.
    """

    def __init__(self, resident: Sequence[object]) -> None:
        self._resident = resident
        self.data = b""

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        try:
            _SpawnPickler(file, 5).dump(self._resident)
            self.data = file.getvalue()
        except Exception as error:
            try:  # by name, since a function may use an unpicklable global that importing the script creates again
                self.data = bytes(ForkingPickler.dumps(self._resident))
            except Exception:
                error.add_note(
                    "Worker processes that are not forked need a pickle of the dataset and of your functions. Open "
                    "files and connections at their first use, not before; or use num_workers=0."
                )
                raise error from None
        return type(None), ()


# After `from random import random`, a function holds one of these. With a copy, which no task would seed, every worker
# would draw the same numbers.
GLOBAL_GENERATORS = ("random:random.__self__", "numpy.random:rand.__self__")


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles functions so that they behave in a worker as they would after a fork."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, random.Random | np.random.RandomState):
            for name in GLOBAL_GENERATORS:
                if value is resolve_name(name):
                    return resolve_name, (name,)
        if isinstance(value, ByValue):
            file = io.BytesIO()
            _CodePickler(file, 5).dump(value.function)
            return pickle.loads, (file.getvalue(),)
        return super().reducer_override(value)


class _SpawnPickler(_CodePickler):
    def reducer_override(self, value: Any) -> Any:
        reducer = ForkingPickler._extra_reducers.get(type(value))  # type: ignore[attr-defined]
        # torch's reducer would move every tensor to /dev/shm, which may be small.
        if reducer is not None and not _is_private(value):
            return reducer(value)
        return super().reducer_override(value)


def _is_private(value: Any) -> bool:
    """Whether it is a tensor, or a tensor's storage, that is not in shared memory."""
    is_shared = getattr(value, "_is_shared", None) or getattr(value, "is_shared", None)  # the first gives no warning
    return is_shared is not None and not is_shared()


GRACE_SECONDS = 0.5  # how long a worker that is told to stop has for finishing its call


def serve(calls: Any, results: Channel, lifeline: Any, resident: Sequence[object] | None) -> None:
    """Answer each call with `(value, error)`, in order. Without `resident`, the first message is its pickle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a trainer's handler would save a checkpoint from here
    signal.set_wakeup_fd(-1)
    _die_with_parent(lifeline)
    gc.freeze()  # collecting what a fork inherited would copy its pages, and run the parent's finalisers
    inbox: SimpleQueue[bytes] = SimpleQueue()
    stopped = threading.Event()
    start_thread([], "feedline-inbox", _receive, calls, inbox, stopped)

    load_error = None
    if resident is None:
        try:
            resident = pickle.loads(inbox.get())
        except Exception as error:
            error.add_note("Raised as a worker process unpickled the dataset and your functions.")
            load_error = error
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)  # OpenMP hangs after a fork, and the workers are the parallelism
    codec = Codec(resident or ())
    with suppress(OSError, EOFError):  # the parent has gone
        while not stopped.is_set() and (message := inbox.get()):
            results.send(_answer(codec, message) if load_error is None else codec.answer(None, load_error))


def _answer(codec: Codec, message: bytes) -> list[memoryview]:
    try:
        value = codec.loads(message)()
    except Exception as error:
        return codec.answer(None, error)
    return codec.answer(value, None)


def _receive(calls: Any, inbox: SimpleQueue[bytes], stopped: threading.Event) -> None:
    """Empty the pipe, so that the parent never waits to send. When it closes, the parent is done or dead: exit."""
    with suppress(OSError, EOFError):
        while True:
            inbox.put(calls.recv_bytes())
    stopped.set()
    inbox.put(b"")
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def _die_with_parent(lifeline: Any) -> None:
    """Have Linux end this process when the pipe closes. Unlike `_receive`, that works while a call holds the GIL."""
    if sys.platform == "linux":
        import fcntl

        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
