"""Stand-ins on loopback for Google Cloud Storage, Azure's blobs and the Hugging Face Hub, for their real drivers."""

import base64
import gzip
import hashlib
import json
import re
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


class _Cloud(ThreadingHTTPServer):
    """`answer(path, query, headers)` gives a response's status, headers and body."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.endpoint = name, f"http://127.0.0.1:{self.server_port}"
        self.objects, self.encodings, self.paths = {}, {}, []

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # gcsfs asks two ways at once, and drops the slower
            super().handle_error(request, address)

    def put(self, key, data, encoding=None):
        self.objects[key], self.encodings[key] = data, encoding

    def listed(self, prefix):
        """The keys and the folders directly under it."""
        rests = [key[len(prefix) :].partition("/") for key in sorted(self.objects) if key.startswith(prefix)]
        folders = sorted({f"{prefix}{name}/" for name, slash, _ in rests if slash})
        return [prefix + name for name, slash, _ in rests if not slash], folders

    def ranged(self, key, asked, headers):
        data = self.objects[key]
        headers = headers | ({"Content-Encoding": self.encodings[key]} if self.encodings[key] else {})
        if not asked:
            return 200, headers, data
        first, last = map(int, re.findall(r"\d+", asked))
        if first >= len(data):
            return 416, {}, b""
        part = data[first : last + 1]
        return 206, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}, part


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.paths.append(url.path)
        status, headers, body = self.server.answer(unquote(url.path), dict(parse_qsl(url.query)), self.headers)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Gcs(_Cloud):
    def __init__(self, name):
        super().__init__(name)
        self.url, self.options = f"gs://{name}", {"token": "anon", "project": "dummy", "endpoint_url": self.endpoint}
        self.always_unpacks = False  # as the store does with gzip of a file that was packed already

    def answer(self, path, query, headers):
        key = path.partition(f"/b/{self.name}/o/")[2]
        if path.rstrip("/").endswith(f"/b/{self.name}/o") and not key:
            keys, folders = self.listed(query.get("prefix", ""))
            return 200, {}, {"kind": "storage#objects", "items": list(map(self._item, keys)), "prefixes": folders}
        if path.endswith(f"/b/{self.name}"):
            return 200, {}, {"name": self.name}
        if key not in self.objects:
            return 404, {}, {}
        if query.get("alt") != "media":
            return 200, {}, self._item(key)
        if self.encodings[key] == "gzip" and (self.always_unpacks or "gzip" not in headers.get("Accept-Encoding", "")):
            return 200, {}, gzip.decompress(self.objects[key])
        return self.ranged(key, headers.get("Range"), {})

    def _item(self, key):
        data = self.objects[key]
        item = {"name": key, "bucket": self.name, "size": str(len(data)), "etag": str(zlib.crc32(data))}
        return item | ({"contentEncoding": self.encodings[key]} if self.encodings[key] else {})


class Azure(_Cloud):
    def __init__(self, name):
        super().__init__(name)
        self.url = f"abfs://{name}@dummy.dfs.core.windows.net"  # the connection string says where that is
        key = base64.b64encode(b"dummy").decode()
        self.options = {"connection_string": f"AccountName=dummy;AccountKey={key};BlobEndpoint={self.endpoint}/dummy"}

    def answer(self, path, query, headers):
        key = path.removeprefix(f"/dummy/{self.name}")[1:]
        if query.get("comp") == "list":
            keys, folders = self.listed(query.get("prefix", ""))
            if "delimiter" not in query:
                keys, folders = [key for key in sorted(self.objects) if key.startswith(query.get("prefix", ""))], []
            blobs = [*map(self._blob, keys), *(f"<BlobPrefix><Name>{escape(f)}</Name></BlobPrefix>" for f in folders)]
            page = f'<EnumerationResults ContainerName="{self.name}"><Blobs>{"".join(blobs)}</Blobs><NextMarker/>'
            return 200, {"Content-Type": "application/xml"}, f"{page}</EnumerationResults>".encode()
        if query.get("restype") == "container":
            return 200, {"ETag": '"0"', "Last-Modified": DATE}, b""
        if key not in self.objects:
            return 404, {"x-ms-error-code": "BlobNotFound"}, b""
        known = {"ETag": f'"{zlib.crc32(self.objects[key])}"', "Last-Modified": DATE, "x-ms-blob-type": "BlockBlob"}
        return self.ranged(key, headers.get("x-ms-range") or headers.get("Range"), known)

    def _blob(self, key):
        data = self.objects[key]
        known = {"Etag": zlib.crc32(data), "Last-Modified": DATE, "Content-Length": len(data), "BlobType": "BlockBlob"}
        known["Content-Encoding"] = self.encodings[key] or ""
        properties = "".join(f"<{name}>{value}</{name}>" for name, value in known.items())
        return f"<Blob><Name>{escape(key)}</Name><Properties>{properties}</Properties></Blob>"


class Hub(_Cloud):
    """Files of over 100 bytes are large ones: git holds a pointer to each, and a redirect leads to its bytes."""

    def __init__(self, name):
        super().__init__(name)
        self.url, self.options = f"hf://datasets/me/{name}", {"endpoint": self.endpoint, "token": False}
        self.tags = True

    def api_calls(self):
        return sum(path.startswith("/api/") for path in self.paths)

    def answer(self, path, query, headers):
        if path.startswith("/api/") and "/tree/main" not in path:
            return 200, {}, {"id": f"me/{self.name}"}
        if path.startswith("/api/"):
            folder = path.partition("/tree/main")[2].strip("/")
            keys, folders = self.listed(folder and f"{folder}/")
            entries = [{"type": "directory", "path": name[:-1], "oid": "0"} for name in folders]
            entries += [{"type": "file", "path": k, "size": len(self.objects[k]), "oid": self._id(k)} for k in keys]
            return (200, {}, entries) if entries else (404, {"X-Error-Code": "EntryNotFound"}, {})
        if path.startswith("/cdn/"):
            return self.ranged(path.removeprefix("/cdn/"), headers.get("Range"), {"ETag": f'"{"c" * 64}"'})
        key = path.partition("/resolve/main/")[2]
        if key not in self.objects:
            return 404, {"X-Error-Code": "EntryNotFound"}, {}
        if self.tags and len(self.objects[key]) > 100:
            tag = hashlib.sha256(self.objects[key]).hexdigest()
            return 302, {"Location": f"/cdn/{quote(key)}", "X-Linked-ETag": f'"{tag}"'}, b""
        return self.ranged(key, headers.get("Range"), {"ETag": f'"{self._id(key)}"'} if self.tags else {})

    def _id(self, key):
        data = self.objects[key]
        if len(data) > 100:
            lines = "version https://git-lfs.github.com/spec/v1", f"oid sha256:{hashlib.sha256(data).hexdigest()}"
            data = "\n".join([*lines, f"size {len(data)}\n"]).encode()
        return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
