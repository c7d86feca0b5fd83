"""A remote file as a seekable one, which reads ahead wherever it is read in order."""

import io
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline.executors.threads import Job, Pool
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import Facts
from feedline.storage.remote.transfer import Transfer

FIRST_BYTES = 1 << 16
MOST_BYTES = 1 << 22
_HELD_BYTES = 3 * MOST_BYTES


@dataclass(eq=False)
class _Window:
    """`run` is the number of bytes that were read in order before it."""

    start: int
    end: int
    run: int
    data: Job[bytes]


class Reader(io.RawIOBase):
    """It holds several windows, since Parquet reads its columns in turns. `head()` gives the first FIRST_BYTES."""

    def __init__(self, address: Address, size: int, version: str, head: Callable[[], bytes]) -> None:
        self._size, self._head = size, head
        self._position = 0
        self._stop = threading.Event()
        self._transfer = Transfer(address, Facts(False, size, version), self._stop)
        self._pool = Pool(1)
        self._windows: list[_Window] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fills it, unless the file ends: Arrow takes a short read for the end."""
        out, filled = memoryview(buffer).cast("B"), 0
        while (wanted := min(len(out) - filled, self._size - self._position)) > 0:
            if self._position < FIRST_BYTES:
                start, data = 0, self._head()
            else:
                window = self._window(wanted)
                start, data = window.start, window.data.result()
            part = memoryview(data)[self._position - start :][:wanted]
            out[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def close(self) -> None:
        self._stop.set()
        self._pool.close()
        self._transfer.close()
        self._windows.clear()
        super().close()

    def _window(self, wanted: int) -> _Window:
        position = self._position
        before = next((window for window in self._windows if window.end == position), None)
        if before is not None:
            self._windows.remove(before)
        window = self._holding(position) or self._ask(position, wanted, before)
        # Only once the reading has proved to go on: most files are first opened for a look at their start.
        if window.run >= 2 * FIRST_BYTES and window.end < self._size and not self._holding(window.end):
            self._ask(window.end, 0, window)
        return window

    def _holding(self, position: int) -> _Window | None:
        return next((window for window in self._windows if window.start <= position < window.end), None)

    def _ask(self, start: int, wanted: int, before: _Window | None) -> _Window:
        run = before.run + before.end - before.start if before else 0
        end = min(self._size, start + min(MOST_BYTES, max(FIRST_BYTES, wanted, run)))
        window = _Window(start, end, run, self._pool.submit(partial(_whole, self._transfer, start, end)))
        self._windows.append(window)
        while sum(held.end - held.start for held in self._windows) > _HELD_BYTES:
            del self._windows[0]
        return window


def _whole(transfer: Transfer, start: int, end: int) -> bytes:
    return b"".join(transfer.chunks(start, end))
