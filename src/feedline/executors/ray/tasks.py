"""Calls as Ray tasks. Unlike an actor's calls, tasks go to any node, and are run again if their node is lost."""

import io
import os
import pickle
import socket
import stat
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import cloudpickle
import numpy as np
import ray

from feedline.columns import memory
from feedline.errors import WorkerError
from feedline.executors.ahead import leave_if_stopped
from feedline.executors.messages import Codec
from feedline.executors.ray import cluster
from feedline.executors.threads import POLL_SECONDS, Job, refuse_fork

Stamp = tuple[int, ...] | None

_WAY_OUT = (
    "Every node needs the data and the cache folder (FEEDLINE_CACHE) on a shared file system, at the same paths. "
    "Or use fl.stream, or .cache() with no folder, whose rows are sent to the nodes."
)


class RayPayload(NamedTuple):
    """The pickled resident objects, and the size and time of each file that they use."""

    data: bytes
    stamps: dict[str, Stamp]

    @classmethod
    def of(cls, resident: Sequence[object]) -> "RayPayload":
        file = io.BytesIO()
        pickler = _PayloadPickler(file, 5)
        pickler.paths = []
        try:
            pickler.dump(resident)
        except Exception as error:
            error.add_note(
                "Ray needs a pickle of the dataset and of your functions. Open files and connections at their first "
                "use, not before."
            )
            raise
        return cls(file.getvalue(), {path: _stamp(path) for path in pickler.paths})

    def unpack(self, node: str) -> Sequence[object]:
        """Check the files first: one that this node lacks would be reported as deleted, or skipped as bad records."""
        for path, stamp in self.stamps.items():
            if stamp is not None and (found := _stamp(path)) != stamp:
                problem = "cannot see" if found is None else "has a copy with another size or time in place of"
                raise WorkerError(f"the Ray node {node} {problem} {path}. {_WAY_OUT}")
        try:
            resident: Sequence[object] = pickle.loads(self.data)
        except Exception as error:
            error.add_note(
                "Raised as the dataset and your functions were unpickled. Install their modules on every node, or "
                "name them in ray.init(runtime_env=...)."
            )
            raise
        return resident


class _PayloadPickler(cloudpickle.Pickler):  # type: ignore[misc]
    paths: list[str]

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "_files_in_use"):
            self.paths += map(os.fspath, value._files_in_use())
        return super().reducer_override(value)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


T = TypeVar("T")

RETRIES = 5


class RayExecutor:
    """If there is no cluster, it starts a local one of `count` cores, which lasts until `holder` is released."""

    def __init__(self, holder: object, count: int, resident: Sequence[object]) -> None:
        payload = RayPayload.of(resident)
        cluster.connect(holder, count)
        self._owner = os.getpid()
        self._codec = Codec(resident, by_value=True)
        # In a list, or Ray would unpickle it for each task.
        self._payload = [ray.put(payload)]
        self._running: set[Any] = set()

    def submit(self, call: Callable[[], T], label: object = None) -> "RayJob[T] | Job[T]":
        refuse_fork(self._owner)
        try:
            message = self._codec.dumps(call)
        except Exception as error:
            error.add_note(f"Raised as {label} were pickled for Ray. Use plain data, or num_workers=0.")
            return Job[T]().set_result(None, error)
        reference = _remote_answer.remote(self._payload, message)
        self._running.add(reference)
        return RayJob(reference, self._running, self._codec, label)

    def close(self) -> None:
        running, self._payload = list(self._running), []
        self._running.clear()
        if os.getpid() == self._owner and ray.is_initialized():
            for reference in running:
                ray.cancel(reference)


class RayJob(Generic[T]):
    def __init__(self, reference: Any, running: set[Any], codec: Codec, label: object) -> None:
        self.nbytes = 0
        self._owner = os.getpid()
        self._reference, self._running, self._codec, self._label = reference, running, codec, label
        self._future = reference.future()  # this starts fetching the result from its node as soon as it is ready

    def result(self) -> T:
        value: T
        value, error = self._answer
        if error is not None:
            raise error
        return value

    @cached_property
    def _answer(self) -> Any:
        refuse_fork(self._owner)
        while not wait([self._future], POLL_SECONDS).done:
            leave_if_stopped()
            if not ray.is_initialized():
                raise WorkerError("Ray was shut down in the middle of a pass. Close the loader first.")
        self._running.discard(self._reference)
        try:
            data, *arrays = self._future.result()
        except ray.exceptions.RayError as error:
            raise WorkerError(
                f"Ray could not finish {self._label} ({type(error).__name__}). Check that every node has the same "
                "packages and enough memory. To debug your functions in this process, use num_workers=0."
            ) from error
        del self._future, self._reference
        self.nbytes = len(data) + sum(map(len, arrays))
        return self._codec.loads(data, *map(_writable, arrays))


def _writable(array: Any) -> Any:
    """Ray's arrays are read-only, and would pin its shared memory."""
    copy = memory.empty(len(array), np.uint8)
    copy[:] = array
    return copy


def _answer(payload: list[Any], message: bytes) -> list[Any]:
    """In a worker: the pickle of `(value, error)`, then its large arrays."""
    codec, value, failure = Codec(()), None, None
    try:
        codec = _unpacked(payload[0])
        value = codec.loads(message)()
    except Exception as error:
        failure = error
    # A task that fails part of the way gives its error along with its batches.
    if isinstance(raised := failure or getattr(value, "error", None), OSError | ImportError):
        raised.add_note(f"Raised on the Ray node {_node()}, which may lack files or packages that this machine has.")
    data, *arrays = codec.answer(value, failure)
    return [bytes(data), *(np.frombuffer(array, np.uint8) for array in arrays)]


@lru_cache(2)  # a pass for training, and one for validation in the middle of it
def _unpacked(payload: Any) -> Codec:
    return Codec(ray.get(payload).unpack(_node()))


def _node() -> str:
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


_remote_answer = ray.remote(num_cpus=1, max_retries=RETRIES)(_answer)
