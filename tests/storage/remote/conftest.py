"""Servers on loopback. The S3 client gets dummy credentials, and never looks for others."""

import itertools
import logging
import threading
from types import SimpleNamespace

import pytest

from feedline.storage.remote import retries
from tests.storage.remote.web import Web

_buckets = itertools.count()


@pytest.fixture(scope="package", autouse=True)
def _no_cloud(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("AWS_PROFILE", raising=False)
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
            patch.setenv(name, str(tmp_path_factory.getbasetemp() / "absent"))
        patch.setattr(retries, "DELAYS", (0.001,) * len(retries.DELAYS))
        yield


@pytest.fixture
def web(tmp_path):
    (tmp_path / "site").mkdir()
    with Web(tmp_path / "site") as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.released.set()
        server.shutdown()
        thread.join()


@pytest.fixture(scope="package")
def endpoint(_no_cloud):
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
    return SimpleNamespace(
        url=f"s3://{bucket}",
        bucket=bucket,
        options=options,
        system=system,
        put=lambda name, data: system.pipe_file(f"{bucket}/{name}", data),
    )


@pytest.fixture(params=["s3", "http", "memory"])
def store(request):
    """Each kind of driver in turn. The in-memory file system goes the way of gs://, hf:// and all others."""
    if request.param == "s3":
        return request.getfixturevalue("s3")
    if request.param == "memory":
        import fsspec

        system, url = fsspec.filesystem("memory"), f"memory://bucket{next(_buckets)}"
        return SimpleNamespace(url=url, options={}, put=lambda name, data: system.pipe_file(f"{url}/{name}", data))
    web = request.getfixturevalue("web")

    def put(name, data):
        (web.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (web.folder / name).write_bytes(data)

    return SimpleNamespace(url=web.url, options={}, put=put)
