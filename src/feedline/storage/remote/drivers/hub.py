"""The Hugging Face Hub, which allows only some hundred calls to its API in five minutes. Downloads are not such calls.

Its file system lists a file's folder whenever the file is opened, in each thread anew. So here one of them serves the
whole process, a file is fetched by its URL, and its version is taken from the response.
"""

import hashlib
import io
import os
import re
import threading
import time
from typing import Any

from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import generic
from feedline.storage.remote.drivers.generic import Body, Driver, Info, block_end, range_header, with_options


class _SharedSystem:
    """A file system that keeps its listings until they are `forgotten`. Under `lock`, threads do not repeat a call."""

    def __init__(self, address: Address) -> None:
        self.system = with_options(address.connect()[0], skip_instance_cache=True)
        self.lock = threading.RLock()
        self.forgotten = time.monotonic()

    def forget(self, older_than: float = 0.0) -> None:
        with self.lock:
            if time.monotonic() - self.forgotten >= older_than:
                self.system.invalidate_cache()
                self.forgotten = time.monotonic()


_systems: dict[tuple[int, str], _SharedSystem] = {}


def forget_listings() -> None:
    """To be called once for each of a user's calls that lists files, so that it sees the Hub as it is."""
    _systems.clear()


class HubDriver(Driver):
    def describe(self) -> Info:
        with self._shared.lock:
            return Info.of(self._system.info(self._path, expand_info=False))

    def children(self) -> list[tuple[str, Info]]:
        with self._shared.lock:
            self._system.resolve_path(self._path)  # the first time, it asks whether the repository exists
        return self._named(self._system.ls(self._path, detail=True, expand_info=False))

    def request(self, start: int, end: int | None, expected: Info) -> Body:
        from huggingface_hub import constants, utils

        headers = utils.build_hf_headers(token=self._system.token)
        headers |= {"Range": range_header(start, block_end(start, end)), "Accept-Encoding": "identity"}
        response = utils.http_backoff("GET", self._url(), headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        if response.status_code == 416:
            return Body.past_the_end(start)
        utils.hf_raise_for_status(response)
        body = Body.of(response.status_code, response.headers, io.BytesIO(response.content).read)
        if response.status_code == 206 and body.end is None:  # a mirror that does not repeat the range
            body = Body(start, start + len(response.content), Info(), body.read)
        version = _version(response, expected.size)
        if version != expected.version:
            # Only a listing can tell. Where responses never name the version, a recent one has to do.
            changed = version and expected.version.startswith("blob_id=")
            self._shared.forget(0.0 if changed else generic.RECHECK_SECONDS)
            version = self.describe().version
        return body._replace(info=body.info._replace(version=version))

    def _connect(self) -> tuple[Any, str]:
        from fsspec.utils import tokenize

        key = os.getpid(), tokenize(dict(self._address.options))
        self._shared = _systems.get(key) or _systems.setdefault(key, _SharedSystem(self._address))
        return self._shared.system, self._shared.system._strip_protocol(self._address.url)

    def _url(self) -> str:
        from huggingface_hub import hf_hub_url

        with self._shared.lock:
            place = self._system.resolve_path(self._path)
            if not hasattr(place, "repo_id"):  # a bucket
                return str(self._system.url(self._path))
        where = {"repo_type": place.repo_type, "revision": place.revision, "endpoint": self._system.endpoint}
        return str(hf_hub_url(place.repo_id, place.path_in_repo, **where))


def _version(response: Any, size: int | None) -> str:
    """The file's id in git, as listings give it. For a large file, git holds a pointer, and the tag is its SHA-256."""
    tags = [hop.headers.get("X-Linked-ETag") for hop in (*response.history, response)]
    tag = next(filter(None, tags), response.headers.get("ETag", "")).removeprefix("W/").strip('"')
    if re.fullmatch("[0-9a-f]{64}", tag):
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{tag}\nsize {size}\n"
        tag = hashlib.sha1(f"blob {len(pointer)}\0{pointer}".encode(), usedforsecurity=False).hexdigest()
    return f"blob_id={tag}" if re.fullmatch("[0-9a-f]{40}", tag) else ""
