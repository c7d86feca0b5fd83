"""hf:// through Hugging Face's own client, against a mock of the Hub's API on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

SCRIPT = """
import os, huggingface_hub, feedline as fl
assert huggingface_hub.hf_hub_url("owner/name", "a").startswith(os.environ["HF_ENDPOINT"])
for path in "", "/data/*.jsonl", "@v1/data":
    for source in fl.read, fl.stream:
        rows = source(f"hf://datasets/owner/name{path}", storage_options={"token": "dummy"})
        print(sum(batch["n"].sum() for batch in fl.DataLoader(rows, 10_000)))
"""
FILES = {"data/a.jsonl": b'{"n":1}\n' * 200_000, "data/b.jsonl": b'{"n":2}\n', "README.md": b"x"}


def entry(path):
    if path not in FILES:
        return {"type": "directory", "path": path, "oid": "0" * 40}
    return {"type": "file", "path": path, "size": len(FILES[path]), "oid": hashlib.sha1(FILES[path]).hexdigest()}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if tree := re.search(r"/tree/\w+/?(.*)", path):
            self.answer(list(map(entry, ["data/a.jsonl", "data/b.jsonl"] if tree[1] else ["data", "README.md"])))
        elif file := re.search(r"/resolve/\w+/(.*)", path):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.answer(FILES[file[1]][first : last + 1], 206)
        else:
            self.answer({"id": "owner/name"})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer(list(map(entry, form["paths"])))

    def answer(self, body, status=200):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def test_a_repository_is_read(tmp_path):
    """In a new process, since the client settles its addresses when it is imported."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        finally:
            server.shutdown()
    assert output.split() == ["200002"] * 6
