import base64
import json
import os
import pickle
import socket
import traceback
from pathlib import Path

import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.storage.paths import find_files

SECRET = "hunter2hunter2"
BASIC = base64.b64encode(f"me:{SECRET}".encode()).decode()


def told(error):
    chain = []
    while error is not None:
        chain += [*traceback.format_exception(error), repr(error), repr(vars(error))]
        error = error.__context__
    return "".join(chain)


@pytest.fixture(params=["password", "query", "header"])
def guarded(request, web):
    """A function from a file's name to the arguments that the server accepts."""
    web.password = BASIC if request.param == "password" else SECRET
    root = web.url.replace("://", f"://me:{SECRET}@") if request.param == "password" else web.url
    query = f"?download=1&token={SECRET}" if request.param == "query" else ""
    options = {"headers": {"Authorization": f"Bearer {SECRET}"}} if request.param == "header" else None
    return lambda name: {"source": f"{root}/{name}{query}", "storage_options": options}


@pytest.mark.parametrize("source", [fl.read, fl.stream])
def test_nothing_that_is_shown_or_saved_holds_one(web, guarded, source, monkeypatch, recwarn):
    monkeypatch.setattr(decoded, "SMALL_BYTES", 0)
    (web.folder / "a.csv").write_text("a,b\n1,2\n3\n4,5\n")
    rows = source(**guarded("*.csv"))
    loader = fl.DataLoader(rows, 1, on_error="skip")
    states = [json.dumps(loader.state_dict()) for _ in loader]
    assert len(states) == 2
    assert loader.skipped[0].path == f"{web.url}/a.csv"
    source_, options = guarded("a.csv").values()
    shown = [rows, loader, loader.stats(), find_files(source_, (), options), *states, *map(told, loader.skipped)]
    shown += [warning.message for warning in recwarn]
    for path in Path(os.environ["FEEDLINE_CACHE"]).rglob("*"):
        shown += [path, path.is_file() and path.read_bytes()]
    if source is fl.read:
        shown.append(pickle.dumps(rows))
    assert SECRET not in repr(shown)


@pytest.mark.parametrize("status", [400, 401, 404, 503])
@pytest.mark.parametrize("name", ["a.csv", "*.csv"])
def test_no_error_holds_one(web, guarded, status, name):
    web.statuses.extend([status] * 50)
    with pytest.raises(OSError, match=web.url) as caught:
        fl.read(**guarded(name))
    assert SECRET not in told(caught.value)
    assert BASIC not in told(caught.value)


@pytest.mark.parametrize("password", [SECRET, f"a/{SECRET}", f"a@{SECRET}", f"a#{SECRET}?"])
def test_nor_does_that_of_a_server_that_is_down(password):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host = "{}:{}".format(*silent.getsockname())
        with pytest.raises(OSError, match=f"http://{host}/a.csv'") as caught:
            fl.read(f"http://me:{password}@{host}/a.csv?sig={SECRET}")
    assert SECRET not in told(caught.value)


def test_s3_errors(s3):
    for url, extra, error, message in [
        (f"{s3.url}x/a.csv", {}, FileNotFoundError, "a.csv"),
        (f"{s3.url}/a.csv", {"secrit": "dummy-secret"}, TypeError, 'no option "secrit"'),
        ("s3://dummy-key-id:dummy-secret/1@bucket/a.csv", {}, ValueError, "storage_options"),
    ]:
        with pytest.raises(error, match=message) as caught:
            fl.read(url, storage_options=s3.options | extra)
        assert "dummy-" not in told(caught.value)


def test_a_new_signature_finds_the_old_download_and_another_parameter_does_not(s3, web):
    s3.put("a.txt", b"one\n")
    for seconds in 100, 200:
        assert fl.read(s3.system.url(f"{s3.bucket}/a.txt", seconds)).column("text") == ["one"]
    copies = Path(os.environ["FEEDLINE_CACHE"], "remote")
    assert sum(path.stat().st_size for path in copies.iterdir()) == 4
    (web.folder / "a.txt").write_bytes(b"two\n")
    fl.read([f"{web.url}/a.txt?id=1", f"{web.url}/a.txt?id=2"])
    assert sum(path.stat().st_size for path in copies.iterdir()) == 12
