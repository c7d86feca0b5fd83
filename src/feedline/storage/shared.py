"""A value that several processes of one machine need, such as the table that every rank reads: built and held once.

The first process builds the value, and writes it to an unnamed file in memory, which all of them then map. While it
uses the value, it also holds a socket in Linux's abstract namespace, named for the value's key. Nothing is sent through
that: connecting only tells the others which process has the file. The system frees both with their last user, so even
a killed job leaves nothing behind.
"""

import errno
import os
import pickle
import socket
import struct
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from feedline.columns import memory
from feedline.executors.cores import has_other_ranks
from feedline.storage.publish import cache_name

if sys.platform == "linux":
    import fcntl

T = TypeVar("T")

MOST_OFFERS = 32  # each holds two descriptors, so beyond this many the oldest is withdrawn
_offers: dict[str, ExitStack] = {}
_CREDENTIALS = struct.Struct("iII")  # a process, its user and its group
_TAIL = struct.Struct("<Q")  # ends the file: the length of the pickle before it


def build_shared(key: object, build: Callable[[], T]) -> T:
    """What `build` returns, with its arrays read-only if it is shared. Where it cannot be, each process has its own."""
    if not hasattr(os, "memfd_create"):
        return build()
    name = f"shared-{cache_name((key, os.getuid(), sys.prefix, __file__))}"
    for met_another in False, True:
        with ExitStack() as offer:
            try:
                file, listener = _claim(name, offer)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
            else:
                value = build()
                # Sharing costs a copy, which a process that is alone need not pay.
                if met_another or has_other_ranks() or _is_awaited(listener):
                    value = _lend(name, value, file, offer)
                    _release_idle_memory()  # that of the first copy
                return value
        with suppress(OSError):  # its builder has failed, died or not shared it, or is out of reach
            return _borrow(name)  # type: ignore[no-any-return]
    return build()


def _claim(name: str, offer: ExitStack) -> tuple[BinaryIO, socket.socket]:
    """An empty, locked file, and the socket by which the others find it until `offer` is closed."""
    file = offer.enter_context(open(os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "wb", 0))  # noqa: PTH123, SIM115
    fcntl.flock(file, fcntl.LOCK_EX)
    offer.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would not do, since a forked process may have it too
    listener = offer.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(f"\0feedline-{name}")
    listener.listen(socket.SOMAXCONN)
    return file, listener


def _is_awaited(listener: socket.socket) -> bool:
    listener.setblocking(False)
    try:
        listener.accept()[0].close()
    except OSError:
        return False
    return True


def _lend(name: str, value: T, file: BinaryIO, offer: ExitStack) -> T:
    """The value as it is mapped from the file, which stays on offer as long. Or as it is, if there is no room."""
    _release_idle_memory()
    try:
        _write(value, file)
        value, mapped = _load(file)
    except OSError:
        return value
    fcntl.flock(file, fcntl.LOCK_UN)
    _offers[name] = offer.pop_all()
    weakref.finalize(mapped, _withdraw, name)
    for oldest in list(_offers)[:-MOST_OFFERS]:
        _withdraw(oldest)
    return value


def _release_idle_memory() -> None:
    memory.release()
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # malloc's, which NumPy uses


def _withdraw(name: str) -> None:
    _offers.pop(name, ExitStack()).close()


def _borrow(name: str) -> Any:
    for link in Path(f"/proc/{_lender(name)}/fd").iterdir():
        with suppress(FileNotFoundError):  # a descriptor that was closed meanwhile
            if link.readlink().name.startswith(f"memfd:{name}"):
                with link.open("rb", 0) as file:
                    fcntl.flock(file, fcntl.LOCK_SH)  # waits until it is built
                    if fcntl.fcntl(file, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE:
                        return _load(file)[0]
    raise FileNotFoundError(name)


def _lender(name: str) -> int:
    """The process that holds the socket. It must be this user's, since its pickle will be loaded."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        if connection.connect_ex(f"\0feedline-{name}"):
            time.sleep(0.1)  # it may have bound the socket, and not yet listen
            connection.connect(f"\0feedline-{name}")
        found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    process, user, _ = _CREDENTIALS.unpack(found)
    if user != os.geteuid():
        raise PermissionError(name)
    return int(process)


def _write(value: object, file: BinaryIO) -> None:
    """The arrays, then a pickle of the rest. The seal marks the file as whole, and lets nobody change or cut it."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, 5, buffer_callback=arrays.append)
    places = []
    with open(file.fileno(), "wb", closefd=False) as writer:  # buffered, since a bare write may be partial
        for array in arrays:
            writer.write(bytes(-writer.tell() % memory.ALIGNMENT))
            places.append((writer.tell(), writer.write(array.raw())))
        writer.write(_TAIL.pack(writer.write(pickle.dumps((rest, places)))))
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)


def _load(file: BinaryIO) -> tuple[Any, object]:
    """The value, and the map, which lives as long as any of the value's arrays."""
    with pa.memory_map(f"/proc/self/fd/{file.fileno()}") as source:  # unlike Python's, this map keeps no descriptor
        mapped = np.frombuffer(source.read_buffer(), np.uint8)
    (size,) = _TAIL.unpack(mapped[-_TAIL.size :].data)
    rest, places = pickle.loads(mapped[-_TAIL.size - size : -_TAIL.size].data)
    return pickle.loads(rest, buffers=[mapped[start : start + length] for start, length in places]), mapped
