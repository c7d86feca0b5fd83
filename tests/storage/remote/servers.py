"""Fixtures of servers on loopback. Each client gets dummy credentials or none, and never looks for others."""

import itertools
import logging
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from feedline.storage.remote import retries
from tests.storage.remote.clouds import Azure, Gcs, Hub
from tests.storage.remote.web import Web

__all__ = ["_no_cloud", "azure", "bucket", "endpoint", "gcs", "hub", "proxy", "s3", "store", "web"]

_buckets = itertools.count()


@pytest.fixture(autouse=True)
def _no_cloud(tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("AZURE_") or name == "AWS_PROFILE":
            monkeypatch.delenv(name)
    for name in "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "HF_HUB_DISABLE_TELEMETRY":
        monkeypatch.setenv(name, "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HF_HOME":
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "absent"))
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # which asks Google for a bucket's kind
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retries, "DELAYS", (0.001,) * len(retries.DELAYS))


@contextmanager
def _serving(server):
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def _web(folder):
    folder.mkdir()
    with _serving(Web(folder)) as server:
        yield server
        server.released.set()


@pytest.fixture
def web(tmp_path):
    yield from _web(tmp_path / "site")


@pytest.fixture
def proxy(tmp_path):
    """It answers from its own folder for whichever server is asked for."""
    yield from _web(tmp_path / "proxy")


@pytest.fixture
def gcs():
    pytest.importorskip("gcsfs")
    with _serving(Gcs(f"bucket{next(_buckets)}")) as server:
        yield server


@pytest.fixture
def azure():
    pytest.importorskip("adlfs")
    with _serving(Azure(f"bucket{next(_buckets)}")) as server:
        yield server


@pytest.fixture
def hub():
    pytest.importorskip("huggingface_hub")
    with _serving(Hub(f"set{next(_buckets)}")) as server:
        yield server


@pytest.fixture(params=["s3", "gcs", "azure"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint):
    """A new bucket. `put` makes an object behind the back of the file system that feedline uses."""
    import s3fs

    options = {"key": "dummy-key-id", "secret": "dummy-secret", "endpoint_url": endpoint}
    system, bucket = s3fs.S3FileSystem(**options, use_listings_cache=False), f"bucket{next(_buckets)}"
    system.mkdir(bucket)

    def put(name, data, encoding=None):
        extra = {"ContentEncoding": encoding} if encoding else {}
        system.call_s3("put_object", Bucket=bucket, Key=name, Body=data, **extra)

    return SimpleNamespace(url=f"s3://{bucket}", bucket=bucket, options=options, system=system, put=put)


@pytest.fixture(params=["s3", "gcs", "azure", "hub", "http", "memory"])
def store(request):
    """Each kind of driver in turn. The in-memory file system goes the way of all that have none of their own."""
    if request.param not in ("http", "memory"):
        return request.getfixturevalue(request.param)
    if request.param == "memory":
        import fsspec

        system, url = fsspec.filesystem("memory"), f"memory://bucket{next(_buckets)}"
        return SimpleNamespace(url=url, options={}, put=lambda name, data: system.pipe_file(f"{url}/{name}", data))
    web = request.getfixturevalue("web")

    def put(name, data, encoding=None):
        web.encodings.update({f"/{name}": encoding or "identity"})
        (web.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (web.folder / name).write_bytes(data)

    return SimpleNamespace(url=web.url, options={}, put=put)
