"""Fixtures for the tests, and for the examples in docstrings."""

import os
import threading
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parent.parent / "shared" / "data"
LAUNCHERS = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_", "OMPI_", "PMI_", "MPI_", "MV2_")


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path_factory, monkeypatch):
    """Gives each test a cache folder of its own and no launcher, and each docstring a folder to write in."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.startswith(LAUNCHERS):
            monkeypatch.delenv(name)
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))


@pytest.fixture
def shared():
    """The folder of real files, which is no part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


@pytest.fixture
def new_threads():
    """A function that lists the threads started since the test began, and still alive."""
    before = set(threading.enumerate())
    return lambda: [thread for thread in threading.enumerate() if thread not in before]
