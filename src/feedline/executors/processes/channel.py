"""How results reach the parent: through a pipe if they are small, and through shared memory if they are large.

The shared memory is an unnamed file, so it cannot clash or be left behind, and on Linux it does not count against
/dev/shm. It is written and read, never mapped, so that a lack of room raises OSError instead of a bus error.
"""

import os
import pickle
import sys
import tempfile
from contextlib import suppress
from multiprocessing import reduction
from typing import Any

import numpy as np

from feedline.columns import memory

SMALL = 1 << 16


class Channel:
    """One end of the channel. `file` is the descriptor of the shared memory, if there is any."""

    def __init__(self, connection: Any, file: int | None) -> None:
        self.connection = connection
        self._file = file
        self._unread = False  # the other end has not yet said that it has read the file

    @classmethod
    def pair(cls, context: Any) -> tuple["Channel", "Channel"]:
        ours, theirs = context.Pipe()
        file = _shared_file()
        return cls(ours, file), cls(theirs, None if file is None else os.dup(file))

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited, (self.connection, None if self._file is None else reduction.DupFd(self._file))

    def send(self, parts: list[memoryview]) -> None:
        if len(parts) == 1 and len(parts[0]) < SMALL:
            self.connection.send_bytes(b"=" + parts[0])
            return
        shared = self._share(parts)
        self.connection.send_bytes(b"+" + pickle.dumps((shared, [len(part) for part in parts])))
        for part in () if shared else parts:
            self.connection.send_bytes(part)

    def receive(self) -> list[Any]:
        """Each part is copied to memory of its own, so a batch that the user keeps holds no other batch or file."""
        message = memoryview(self.connection.recv_bytes())
        if message[0] == ord("="):
            return [message[1:]]
        shared, sizes = pickle.loads(message[1:])
        parts = [memory.empty(size, np.uint8) for size in sizes]
        if shared:
            self._copy(os.preadv, [part.data for part in parts])
            with suppress(OSError):  # the result is whole, even if the worker has died since
                self.connection.send_bytes(b"read")
        else:
            for part in parts:
                self.connection.recv_bytes_into(part)
        return parts

    def close(self) -> None:
        self.connection.close()
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def _share(self, parts: list[memoryview]) -> bool:
        if self._file is None:
            return False
        if self._unread:
            self.connection.recv_bytes()
        try:
            self._copy(os.pwritev, parts)
        except OSError:
            os.ftruncate(self._file, 0)
            self._unread = False
        else:
            self._unread = True
        return self._unread

    def _copy(self, move: Any, parts: list[memoryview]) -> None:
        offset = 0
        for part in parts:
            while part:
                count = move(self._file, [part[: 1 << 30]], offset)
                if not count:
                    raise OSError("the shared memory has ended early")
                part, offset = part[count:], offset + count


def _shared_file() -> int | None:
    if sys.platform == "win32":
        return None
    try:
        if sys.platform == "linux" and hasattr(os, "memfd_create"):
            return os.memfd_create("feedline")
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    except OSError:
        return None


def _inherited(connection: Any, file: Any) -> Channel:
    return Channel(connection, None if file is None else file.detach())
