"""A remote file as a seekable one, which reads ahead wherever it is read in order."""

import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from feedline.errors import DataError
from feedline.executors.ahead import result_of
from feedline.executors.threads import Job, Pool
from feedline.storage.compression import compression_of_head
from feedline.storage.file import HEAD_BYTES, Ranges
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import driver
from feedline.storage.remote.drivers.generic import Body, Driver, Info, unpacked_on_the_way
from feedline.storage.remote.expected import MOST_BYTES, Expected
from feedline.storage.remote.retries import retried

FIRST_BYTES = 1 << 16
_HELD_BYTES = 3 * MOST_BYTES
_CHUNK_BYTES = 1 << 20


class Transfer:
    """Fetches ranges of one file, with retries. For one thread at a time, which gives up when `stop` is set."""

    def __init__(self, address: Address, info: Info, stop: threading.Event) -> None:
        self._address, self._expected, self._stop = address, info, stop
        self._driver: Driver | None = None
        self._body: Body | None = None
        self._at = 0  # the byte that the body gives next

    def chunks(self, start: int, end: int | None) -> Iterator[bytes]:
        """The bytes up to `end`, or with None to the file's end. The count of retries starts anew for each chunk."""
        while end is None or start < end:
            chunk = retried(self._address.name, lambda: self._next(start, end), self._stop, answered=True)  # noqa: B023
            if not chunk:
                return
            start += len(chunk)
            yield chunk

    def close(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            body.close()

    def _next(self, start: int, end: int | None) -> bytes:
        try:
            body = self._body_for(start, end)
            while True:
                before = self._at
                chunk = body.read(min(_CHUNK_BYTES, start - before or (end or start + _CHUNK_BYTES) - start))
                self._at += len(chunk)
                if not chunk and end is not None:
                    raise ConnectionResetError
                self._check(body, before, chunk)
                if before == start or not chunk:
                    return chunk
        except BaseException:
            self.close()
            raise

    def _check(self, body: Body, start: int, chunk: bytes) -> None:
        """Refuse what a Content-Encoding has made into other bytes than the formats can read."""
        encoding = body.info.encoding or self._expected.encoding
        if start == 0 and encoding in ("br", "deflate", "compress") and not compression_of_head(chunk):
            problem = (
                f'it is stored with the Content-Encoding "{encoding}", which feedline cannot unpack. Store it plain, '
                "or packed with gzip or zstd."
            )
            raise DataError(problem, path=self._address.name)
        # A store that unpacks a file tells no length, and goes on past the size that it listed.
        if body.end is None and body.info.size is None and self._at == self._expected.size and body.read(1):
            raise unpacked_on_the_way(self._address)

    def _body_for(self, start: int, end: int | None) -> Body:
        """A response that will give the byte `start`: the open one if it can, as when the server ignores ranges."""
        body = self._body
        if body is not None and (self._at <= start if body.end is None else self._at == start < body.end):
            return body
        self.close()
        self._driver = self._driver or driver(self._address, self._stop)
        body = self._body = self._driver.request(start, end, self._expected)
        self._at = body.start
        if body.info.contradicts(self._expected):
            problem = "the file changed since it was listed. Wait until it is written, then call read or stream again."
            raise DataError(problem, path=self._address.name)
        if body.start > start:
            raise ConnectionResetError
        return body


@dataclass(eq=False)
class _Window:
    """A range of the file that has been requested. `sequential` bytes were read in order just before it."""

    start: int
    end: int
    sequential: int
    data: Job[bytes]


class Kept(NamedTuple):
    """A range of a file that all its readers share."""

    start: int
    end: int
    data: Callable[[], bytes]


class RemoteReader(io.RawIOBase):
    """It holds several windows, since Parquet reads its columns in turns. If `sparing`, it never guesses ahead."""

    def __init__(self, address: Address, info: Info, kept: Sequence[Kept], sparing: bool = False) -> None:
        self._size, self._kept, self._sparing = info.size or 0, kept, sparing
        self._position = 0
        self._stop = threading.Event()
        self._transfer = Transfer(address, info, self._stop)
        self._pool = Pool(1)
        self._windows: list[_Window] = []
        self._idle: list[Transfer] = []
        self._expected = Expected(partial(_on_any, partial(Transfer, address, info, self._stop), self._idle))

    def expect(self, ranges: Ranges) -> None:
        """Request these ranges, which are about to be read."""
        for kept in self._kept:
            ranges = [(kept.end if kept.start <= start < kept.end else start, end) for start, end in ranges]
        self._expected.add((max(0, start), min(end, self._size)) for start, end in ranges)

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
            part = self._expected.take(self._position, wanted) or self._unexpected(wanted)
            out[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def close(self) -> None:
        self._stop.set()
        self._pool.close()
        self._expected.close()
        for transfer in self._transfer, *self._idle:
            transfer.close()
        self._windows.clear()
        super().close()

    def _unexpected(self, wanted: int) -> memoryview:
        for kept in self._kept:
            if kept.start <= self._position < kept.end:
                return memoryview(kept.data())[self._position - kept.start :][:wanted]
            if self._position < kept.start:
                wanted = min(wanted, kept.start - self._position)
        window = self._window(wanted)
        return memoryview(result_of(window.data))[self._position - window.start :][:wanted]

    def _window(self, wanted: int) -> _Window:
        position = self._position
        before = next((window for window in self._windows if window.end == position), None)
        if before is not None:
            self._windows.remove(before)
        window = self._holding(position) or self._request(position, wanted, before)
        # Read ahead only after some sequential reading: most files are first opened just to look at their start.
        ahead = not self._sparing and window.sequential >= 2 * FIRST_BYTES
        if ahead and window.end < self._size and not self._holding(window.end):
            self._request(window.end, 0, window)
        return window

    def _holding(self, position: int) -> _Window | None:
        return next((window for window in self._windows if window.start <= position < window.end), None)

    def _request(self, start: int, wanted: int, before: _Window | None) -> _Window:
        sequential = before.sequential + before.end - before.start if before else 0
        end = min(
            self._size, start + min(MOST_BYTES, max(HEAD_BYTES if self._sparing else FIRST_BYTES, wanted, sequential))
        )
        window = _Window(start, end, sequential, self._pool.submit(partial(_whole, self._transfer, start, end)))
        self._windows.append(window)
        while sum(held.end - held.start for held in self._windows) > _HELD_BYTES:
            del self._windows[0]
        return window


def _on_any(make: Callable[[], Transfer], idle: list[Transfer], start: int, end: int) -> bytes:
    """On the transfer that ended last, whose response goes on with these bytes if the server ignores ranges."""
    transfer = None
    with suppress(IndexError):
        transfer = idle.pop()
    transfer = transfer or make()
    data = _whole(transfer, start, end)
    idle.append(transfer)
    return data


def _whole(transfer: Transfer, start: int, end: int) -> bytes:
    return b"".join(transfer.chunks(start, end))
