"""A folder as a read-only S3 store on loopback, which delays each request and logs it. Its subfolders are buckets."""

import os
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from benchmarks.offline import OFFLINE
from benchmarks.side import fresh_process

DELAY = 0.03  # seconds, about what S3 takes to the first byte
PAGE_KEYS = 1000  # as on S3


class Served(NamedTuple):
    """One request: the bucket and key that it asked for (None for a listing), and the bytes of the answer's body."""

    path: str | None
    size: int
    arrived: float  # by `time.time`, which all processes share


Log = Callable[[], list[Served]]  # gives the requests since it was last called
_log: list[Served] = []  # filled in the server's process alone


@contextmanager
def serving(folder: Path, delay: float = DELAY) -> Iterator[Log]:
    """Meanwhile the environment gives dummy credentials and this endpoint to s3fs, boto3 and obstore."""
    with fresh_process() as process:
        endpoint = f"http://127.0.0.1:{process.submit(_start, folder, delay).result()}"
        environment = {name: value for name, value in os.environ.items() if not _is_of_clouds(name)} | OFFLINE
        environment |= dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], endpoint)
        environment |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy")
        environment |= dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1")
        environment |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        with patch.dict(os.environ, environment | {"AWS_ALLOW_HTTP": "true", "no_proxy": "127.0.0.1"}, clear=True):
            yield lambda: process.submit(_taken).result()


def storage_options() -> dict[str, str]:
    """For s3fs, inside `serving`."""
    return {"key": "dummy", "secret": "dummy", "endpoint_url": os.environ["S3_ENDPOINT_URL"]}


def _is_of_clouds(name: str) -> bool:
    return name.startswith(("AWS_", "LIGHTNING_")) or name.lower().endswith("_proxy")


def _start(folder: Path, delay: float) -> int:
    server = _Server(("127.0.0.1", 0), _Handler)
    server.folder, server.delay = folder, delay
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def _taken() -> list[Served]:
    taken = _log[:]
    del _log[: len(taken)]
    return taken


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # a connection that finds the queue full waits for a second

    def handle_error(self, request, address) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may leave before the end of an answer
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        name = unquote(url.path).strip("/")
        path = self.server.folder / name
        if "/" not in name and path.is_dir():
            page = _page(path, dict(parse_qsl(url.query)))
            if self._answer(None, 200, len(page), {"Content-Type": "application/xml"}):
                self.wfile.write(page)
        elif ".." in name.split("/") or not path.is_file():
            self._answer(name, 404, 0, {})
        else:
            self._object(name, path)

    do_HEAD = do_GET

    def _object(self, name: str, path: Path) -> None:
        size = path.stat().st_size
        status, start, stop = 200, 0, size
        headers = {"ETag": f'"{size}"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "Accept-Ranges": "bytes"}
        if asked := self.headers["Range"]:
            first, last = asked.removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, size - int(last))
            stop = min(size, int(last) + 1) if first and last else size
            status, headers["Content-Range"] = 206 if start < stop else 416, f"bytes {start}-{stop - 1}/{size}"
        if self._answer(name, status, max(0, stop - start), headers):
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    def _answer(self, name: str | None, status: int, size: int, headers: dict[str, str]) -> bool:
        """Whether a body is to follow."""
        body = size if self.command == "GET" else 0
        _log.append(Served(name, body, time.time()))
        time.sleep(self.server.delay)
        self.send_response_only(status)
        for header, value in (headers | {"Content-Length": str(size)}).items():
            self.send_header(header, value)
        self.end_headers()
        return body > 0

    def log_message(self, *arguments) -> None:
        pass


def _page(bucket: Path, query: dict[str, str]) -> bytes:
    """An answer to ListObjectsV2. Buckets here have no folders."""
    keys = _keys(bucket, query.get("prefix", ""), bucket.stat().st_mtime_ns)
    start = bisect_right(keys, query.get("continuation-token", query.get("start-after", "")))
    page = keys[start : start + min(PAGE_KEYS, int(query.get("max-keys", PAGE_KEYS)))]
    more = start + len(page) < len(keys)
    parts = [
        f"<Name>{bucket.name}</Name><KeyCount>{len(page)}</KeyCount><IsTruncated>{str(more).lower()}</IsTruncated>"
    ]
    parts += [f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>"] if more else []
    for key in page:
        size = (bucket / key).stat().st_size
        parts.append(
            f"<Contents><Key>{escape(key)}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            f'<ETag>"{size}"</ETag><Size>{size}</Size><StorageClass>STANDARD</StorageClass></Contents>'
        )
    return f'<?xml version="1.0" encoding="UTF-8"?><ListBucketResult>{"".join(parts)}</ListBucketResult>'.encode()


@lru_cache(8)
def _keys(bucket: Path, prefix: str, modified: int) -> list[str]:
    return sorted(path.name for path in bucket.iterdir() if path.name.startswith(prefix))
