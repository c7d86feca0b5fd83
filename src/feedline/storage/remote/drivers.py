"""Single requests to a file system: what is at an address, what a folder holds, and a range of a file.

fsspec's `cat_file` gives a range whole or not at all, and does not say of which version. So for S3 and HTTP the
response is read as it arrives, through the driver's own client.
"""

import asyncio
import io
import re
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from feedline.storage.remote.address import Address
from feedline.storage.remote.retries import Stopped

T = TypeVar("T")

STALL_SECONDS = 60.0
_BLOCK_BYTES = 1 << 24
_RECHECK_SECONDS = 10.0  # between checks of a file's version, since some servers limit the rate of such requests
_VERSION_KEYS = "ETag etag generation blob_id mtime last-modified last_modified LastModified created".split()  # noqa: SIM905


class Info(NamedTuple):
    """What a server says of a file or folder. `size` is None, and `version` empty, where it does not tell."""

    folder: bool = False
    size: int | None = None
    version: str = ""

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


def driver(address: Address, stop: threading.Event | None = None) -> "Driver":
    kind = {"http": _Http, "https": _Http, "s3": _S3, "s3a": _S3}.get(address.scheme, Driver)
    return kind(address, stop or threading.Event())


class Driver:
    """For any file system of fsspec."""

    def __init__(self, address: Address, stop: threading.Event) -> None:
        self._system, self._path = address.connect()
        self._stop = stop
        self._recheck = 0.0

    def describe(self) -> Info:
        self._system.invalidate_cache(self._path)
        return _info_of(self._system.info(self._path))

    def children(self) -> dict[str, Info]:
        """What the folder holds, by name. fsspec fetches all pages of the listing."""
        self._system.invalidate_cache(self._path)
        own = self._path.strip("/")
        entries = {entry["name"].strip("/"): entry for entry in self._system.ls(self._path, detail=True)}
        return {path.rpartition("/")[2]: _info_of(entry) for path, entry in entries.items() if path != own}

    def request(self, start: int, end: int | None, size: int | None) -> Body:
        end = min(end or start + _BLOCK_BYTES, start + _BLOCK_BYTES)
        data, info = self._system.cat_file(self._path, start=start, end=end), Info()
        if end == size or len(data) < end - start or time.monotonic() >= self._recheck:
            info, self._recheck = self.describe(), time.monotonic() + _RECHECK_SECONDS
        return Body(start, end, info, io.BytesIO(data).read)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on fsspec's event loop, until it ends, stalls or is stopped."""
        future = asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, STALL_SECONDS), self._system.loop)
        try:
            while not self._stop.is_set():
                try:
                    return future.result(0.1)
                except TimeoutError:
                    if future.done():
                        return future.result()
            raise Stopped
        finally:
            future.cancel()

    def _body(self, status: int, headers: Mapping[str, str], content: Any, close: Callable[[], object]) -> Body:
        span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("content-range", ""))
        if status == 206 and span:
            start, end, size = int(span[1]), int(span[2]) + 1, None if span[3] == "*" else int(span[3])
        else:  # the server ignores ranges
            start, end = 0, None
            size = int(headers["content-length"]) if "content-length" in headers else None
        return Body(
            start,
            end,
            Info(False, size, _version(headers)),
            lambda count: self._wait(content.read(count)),
            lambda: self._system.loop.call_soon_threadsafe(close),
        )


class _S3(Driver):
    def request(self, start: int, end: int | None, size: int | None) -> Body:
        bucket, key, version = self._system.split_path(self._path)
        extra = self._system.req_kw | ({"VersionId": version} if version else {})
        try:
            call = self._system._call_s3("get_object", Bucket=bucket, Key=key, Range=_range(start, end), **extra)
            response = self._wait(call)
        except OSError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") != "InvalidRange":
                raise
            return _past_the_end(start)
        status, headers = (response["ResponseMetadata"][name] for name in ("HTTPStatusCode", "HTTPHeaders"))
        return self._body(status, headers, response["Body"], response["Body"].close)


class _Http(Driver):
    def describe(self) -> Info:
        """Asks for the first byte, since a URL that is signed for GET refuses HEAD."""
        response = self._wait(self._get(0, 1))
        body = self._opened(response, 0)
        body.close()
        is_index = response.url.path.endswith("/") and response.content_type == "text/html"
        return Info(True) if is_index else body.info

    def children(self) -> dict[str, Info]:
        """The links of an index page that lead one level down."""
        from html import unescape
        from urllib.parse import urljoin, urlsplit

        async def page() -> tuple[str, str]:
            async with await self._get(None, None) as response:
                return str(response.url), await response.text(errors="replace")

        url, text = self._wait(page())
        here, found = urlsplit(url), {}
        for _, link in re.findall(r"""<a\s[^>]*?href=(["'])(.*?)\1""", text, re.IGNORECASE):
            there = urlsplit(urljoin(url, unescape(link)))
            name = re.fullmatch(re.escape(here.path.rstrip("/")) + "/([^/]+)(/?)", there.path)
            if name and there.netloc == here.netloc:
                found[name[1]] = Info(bool(name[2]))
        return found

    def request(self, start: int, end: int | None, size: int | None) -> Body:
        return self._opened(self._wait(self._get(start, end)), start)

    def _opened(self, response: Any, start: int) -> Body:
        body = self._body(response.status, response.headers, response.content, response.release)
        if response.status != 416:
            return body
        body.close()
        return _past_the_end(start)

    async def _get(self, start: int | None, end: int | None) -> Any:
        import aiohttp

        # Offsets count the stored bytes, so nothing is decompressed. No overall timeout: a download may take hours.
        options = {"timeout": aiohttp.ClientTimeout(), **self._system.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if start is not None:
            options["headers"]["Range"] = _range(start, end)
        session = await self._system.set_session()
        response = await session.get(self._system.encode_url(self._path), **options)
        if response.status != 416:
            response.raise_for_status()
        return response


def _info_of(entry: Mapping[str, Any]) -> Info:
    return Info(entry["type"] == "directory", entry.get("size"), _version(entry))


def _version(entry: Mapping[str, Any]) -> str:
    """Normalised, since a driver may spell the same version differently in a listing and for a single file."""
    for key in filter(entry.get, _VERSION_KEYS):
        value = entry[key].timestamp() if isinstance(entry[key], datetime) else entry[key]
        return f"{key.lower()}=" + str(value).removeprefix("W/").strip('"')
    return ""


def _range(start: int, end: int | None) -> str:
    return f"bytes={start}-{'' if end is None else end - 1}"


def _past_the_end(start: int) -> Body:
    return Body(start, None, Info(False, start), lambda count: b"")
