"""Which cluster: the one that this process is connected to, the one that `ray.init()` would join, or our own."""

import atexit
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import nullcontext, suppress
from pathlib import Path

from feedline.errors import WorkerError
from feedline.executors import interrupts
from feedline.executors.cores import default_threads
from feedline.executors.ray import head

try:
    import ray
except ImportError as error:
    raise ImportError('executor="ray" needs Ray. Install feedline with its extra "ray".') from error

_STOP_SECONDS = 30.0

_lock = threading.RLock()
_own: "_LocalCluster | None" = None
_inherited = False  # this process is a fork of one that was connected to Ray


def _note_fork() -> None:
    global _inherited
    _inherited = ray.is_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _refuse_inherited() -> None:
    if _inherited:  # the connection's threads are gone, so a call to Ray would wait for ever
        raise WorkerError('Ray cannot be used in a fork of a process that is connected to it. Use executor="threads".')


def cores() -> int:
    """The number of cores in the cluster that `connect` would use."""
    _refuse_inherited()
    with _lock:
        if _own is not None or not _join_existing():
            return default_threads()
    return max(default_threads(), int(ray.cluster_resources().get("CPU", 0)))  # it may yet have to scale up


def connect(holder: object, count: int) -> None:
    """A cluster of our own gets `count` cores, and lasts until every `holder` is released, or this process ends."""
    global _own
    _refuse_inherited()
    with _lock:
        if _own is not None and not _own.connected:
            _end_own()
        if _own is None and not _join_existing():
            try:
                with interrupts.deferred():
                    _own = _LocalCluster(count)
                _own.connect()
                atexit.register(_end_own)
            except BaseException:
                _end_own()
                raise
        if _own is not None:
            _own.holders[id(holder)] = holder


def release(holder: object) -> None:
    with _lock:
        if _own is not None and _own.holders.pop(id(holder), None) is not None and not _own.holders:
            _end_own()


def _end_own() -> None:
    global _own
    with interrupts.deferred():
        own, _own = _own, None
        atexit.unregister(_end_own)
        if own is not None:
            own.close()


def _join_existing() -> bool:
    if not ray.is_initialized():
        address = ray._private.services.get_ray_address_from_environment(None, None)
        if address in (None, "local"):
            return False
        _join(address)
    return True


def _join(address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with head.confined() if address.startswith(("127.", "localhost:", "[::1]:")) else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    finally:
        # Ray replaces the SIGTERM handler, which a trainer may need in order to save a checkpoint.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


class _LocalCluster:
    def __init__(self, count: int) -> None:
        self.holders: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._owner = os.getpid()
        self._address: str | None = None
        # Short, since the paths of Ray's sockets begin with it, and macOS's own folder is too long for them.
        self._folder = Path(tempfile.mkdtemp(prefix="fl", dir="/tmp" if sys.platform == "darwin" else None))
        with (self._folder / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", head.__file__, str(count), self._folder],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | head.ENVIRONMENT | {"RAY_ADDRESS": "", "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for this process to handle
            )

    @property
    def connected(self) -> bool:
        """False also if the user has called `ray.shutdown` and joined another cluster."""
        return bool(ray.is_initialized() and ray.get_runtime_context().gcs_address == self._address)

    def connect(self) -> None:
        while not (self._folder / "address").exists():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.05)
                output = (self._folder / "output").read_text(errors="replace")[-2000:]
                raise WorkerError(f'Ray did not start. Use executor="processes", or mend what it says:\n{output}')
        self._address = (self._folder / "address").read_text()
        _join(self._address)

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        try:
            if self.connected:
                ray.shutdown()
        finally:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(b"\n", _STOP_SECONDS)  # a forked process may hold the pipe open
            self._process.kill()
            self._process.wait()
            shutil.rmtree(self._folder, ignore_errors=True)
