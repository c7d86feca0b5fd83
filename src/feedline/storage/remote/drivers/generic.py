"""Requests to any file system of fsspec, and what the drivers for particular ones share."""

import asyncio
import io
import re
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from feedline.errors import DataError
from feedline.storage.remote.address import Address
from feedline.storage.remote.retries import Stopped

T = TypeVar("T")

STALL_SECONDS = 60.0
RECHECK_SECONDS = 10.0  # between checks of a file's version, since some servers limit the rate of such requests
_BLOCK_BYTES = 1 << 24
_VERSION_KEYS = "ETag etag generation blob_id mtime last-modified last_modified LastModified created".split()  # noqa: SIM905


class Info(NamedTuple):
    """What a server says of a file or folder. `size` is None, and a text empty, where it does not tell.

    `encoding` is the Content-Encoding. The size is that of the stored bytes, and so are the offsets of all ranges.
    """

    folder: bool = False
    size: int | None = None
    version: str = ""
    encoding: str = ""

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "Info":
        """From what fsspec's `ls` and `info` give."""
        encoding = entry.get("contentEncoding") or getattr(entry.get("content_settings"), "content_encoding", None)
        return cls(entry["type"] == "directory", entry.get("size"), _version(entry), (encoding or "").lower())

    def contradicts(self, other: "Info") -> bool:
        """Only versions of one kind can be compared, such as "etag=..." with "etag=..."."""
        if None not in (self.size, other.size) and self.size != other.size:
            return True
        return self.version != other.version and self.version.split("=")[0] == other.version.split("=")[0]


class Body(NamedTuple):
    """A response that begins at the byte `start`. `read(count)` gives up to that many, and none at its end."""

    start: int
    end: int | None
    info: Info
    read: Callable[[int], bytes]
    close: Callable[[], object] = lambda: None

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], read: Callable[[int], bytes]) -> "Body":
        """From the answer to an HTTP request for a range."""
        span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("content-range", ""))
        if status == 206 and span:
            start, end, size = int(span[1]), int(span[2]) + 1, None if span[3] == "*" else int(span[3])
        else:  # the server ignores ranges
            start, end = 0, None
            size = int(headers["content-length"]) if "content-length" in headers else None
        return cls(start, end, Info(False, size, _version(headers), headers.get("content-encoding", "").lower()), read)

    @classmethod
    def past_the_end(cls, start: int) -> "Body":
        return cls(start, None, Info(False, start), lambda count: b"")


class Driver:
    def __init__(self, address: Address, stop: threading.Event) -> None:
        self._address, self._stop = address, stop
        self._system, self._path = self._connect()
        self._recheck = 0.0

    def describe(self) -> Info:
        self._system.invalidate_cache(self._path)
        return Info.of(self._system.info(self._path))

    def children(self) -> list[tuple[str, Info]]:
        """What the folder holds, with the names. fsspec fetches all pages of the listing."""
        self._system.invalidate_cache(self._path)
        return self._named(self._system.ls(self._path, detail=True))

    def request(self, start: int, end: int | None, expected: Info) -> Body:
        end = block_end(start, end)
        data, info = self._block(start, end, expected), Info()
        if end == expected.size or len(data) != end - start or time.monotonic() >= self._recheck:
            info, self._recheck = self.describe(), time.monotonic() + RECHECK_SECONDS
        if len(data) > end - start and len(data) == expected.size:  # the file system ignores ranges
            start, end = 0, len(data)
        if len(data) != end - start and (info.encoding or len(data) > end - start) and not info.contradicts(expected):
            raise unpacked_on_the_way(self._address)
        return Body(start, end, info, io.BytesIO(data).read)

    def _connect(self) -> tuple[Any, str]:
        return self._address.connect()

    def _block(self, start: int, end: int, expected: Info) -> bytes:
        data: bytes = self._system.cat_file(self._path, start=start, end=end)
        return data

    def _named(self, entries: list[dict[str, Any]]) -> list[tuple[str, Info]]:
        own = self._path.strip("/")
        others = {path: entry for entry in entries if (path := entry["name"].strip("/")) != own}
        names = {path.rpartition("/")[2]: entry for path, entry in others.items()}
        return [(name, Info.of(entry)) for name, entry in names.items() if name not in ("", ".", "..")]

    def _wait(self, work: Coroutine[Any, Any, T], *, patient: bool = False) -> T:
        """Run `work` on fsspec's event loop, until it ends, is stopped, or stalls, which `patient` work never does."""

        async def limited() -> T:
            try:
                async with asyncio.timeout(None if patient else STALL_SECONDS):
                    return await work
            except Exception:
                if self._stop.is_set():  # nobody takes the error any more, and so asyncio would print it
                    raise asyncio.CancelledError from None
                raise

        future = asyncio.run_coroutine_threadsafe(limited(), self._system.loop)
        try:
            while not self._stop.is_set():
                try:
                    return future.result(0.1)
                except TimeoutError:
                    if future.done():
                        return future.result()
            raise Stopped
        except CancelledError:
            raise Stopped from None
        finally:
            future.cancel()

    def _arriving(self, status: int, headers: Mapping[str, str], content: Any, close: Callable[[], object]) -> Body:
        """A response of aiohttp, to be read as it arrives."""
        body = Body.of(status, headers, lambda count: self._wait(content.read(count)))
        return body._replace(close=lambda: self._system.loop.call_soon_threadsafe(close))


def with_options(system: Any, **options: Any) -> Any:
    """Another such file system. Its other options stay, also those that came from fsspec's configuration."""
    return type(system)(**system.storage_options | options)


def block_end(start: int, end: int | None) -> int:
    """The end of a range that has to fit in memory."""
    return min(end or start + _BLOCK_BYTES, start + _BLOCK_BYTES)


def range_header(start: int, end: int | None) -> str:
    return f"bytes={start}-{'' if end is None else end - 1}"


def unpacked_on_the_way(address: Address) -> DataError:
    problem = (
        "what arrives is not of the size that is listed, as when a file with a Content-Encoding is unpacked on the "
        "way. Store it again with no Content-Encoding, either plain or packed with gzip or zstd."
    )
    return DataError(problem, path=address.name)


def _version(entry: Mapping[str, Any]) -> str:
    """Normalised, since a driver may spell the same version differently in a listing and for a single file."""
    for key in filter(entry.get, _VERSION_KEYS):
        value = entry[key].timestamp() if isinstance(entry[key], datetime) else entry[key]
        return f"{key.lower()}=" + str(value).removeprefix("W/").strip('"')
    return ""
