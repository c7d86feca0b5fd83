"""An HTTP server on loopback that serves a folder, and misbehaves on request."""

import re
import sys
import threading
import zlib
from collections import deque
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit


class Seen(NamedTuple):
    path: str
    start: int
    sent: int


class Web(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.statuses = deque()  # for the next requests; None serves one
        self.refused = {}  # a status for each of some paths
        self.drop_after = None  # bytes of each response
        self.stall_from = None  # a response that begins there or later never does
        self.stalled, self.released = threading.Event(), threading.Event()
        self.ranges = self.lengths = self.tags = True
        self.encodings = {}  # the Content-Encoding of some paths
        self.targets = []  # of all requests, as they were sent
        self.headers = []
        self.redirects = {}  # the Location for some paths
        self.password = None  # to be found in the query or the Authorization header

    def sent(self):
        return sum(seen.sent for seen in self.seen)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web, name = self.server, unquote(urlsplit(self.path).path)
        path = web.folder / name.lstrip("/")
        web.targets.append(self.path)
        web.headers.append(self.headers)
        status = web.statuses.popleft() if web.statuses else web.refused.get(name)
        if web.password and web.password not in self.path + self.headers.get("Authorization", ""):
            status = 403
        if not status and name in web.redirects:
            self._begin(302, {"Location": web.redirects[name], "Content-Length": 0})
        elif status or not path.exists():
            self._begin(status or 404, {"Retry-After": 0, "Content-Length": 0})
        elif path.is_file():
            self._file(name, path.read_bytes())
        elif not name.endswith("/"):
            self._begin(301, {"Location": quote(name) + "/"})
        else:
            links = ["../", "?C=N", *(quote(item.name) + "/" * item.is_dir() for item in path.iterdir())]
            self._begin(200, {"Content-Type": "text/html"})
            self.wfile.write("".join(f'<a href="{escape(link)}">link</a>' for link in links).encode())

    def _file(self, name, data):
        web, start, status = self.server, 0, 200
        headers = {"ETag": f'"{zlib.crc32(data)}"'} if web.tags else {}
        if name in web.encodings:
            headers["Content-Encoding"] = web.encodings[name]
        if web.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            start, end, status = int(span[1]), min(len(data), int(span[2] or len(data)) + 1), 206
            if start >= len(data):
                self._begin(416, {"Content-Length": 0})
                return
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            data = data[start:end]
        if web.stall_from is not None and start >= web.stall_from:
            web.stalled.set()
            web.released.wait()
        web.seen.append(Seen(name, start, len(data[: web.drop_after])))
        self._begin(status, headers | ({"Content-Length": len(data)} if web.lengths else {}))
        self.wfile.write(data[: web.drop_after])

    def _begin(self, status, headers):
        self.send_response(status, self.path)  # as some servers echo what they were sent
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass
