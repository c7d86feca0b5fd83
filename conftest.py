"""Fixtures for the tests, and for the examples in docstrings."""

import doctest
import gc
import os
import sysconfig
import tempfile
import threading
import warnings
from pathlib import Path

import pyarrow as pa
import pytest

from feedline.columns import memory

SHARED = Path(__file__).resolve().parent.parent / "shared" / "data"
LAUNCHERS = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_", "OMPI_", "PMI_", "MPI_", "MV2_")
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

pytest_plugins = ["tests.quick"]
collect_ignore = ["src/feedline/image/encoded.py"] if FREE_THREADED else []  # it imports simplejpeg


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On a free-threaded Python, skips the tests and examples that decode images or tokenise."""
    try:
        return (yield)
    except (ModuleNotFoundError, doctest.UnexpectedException) as error:
        cause = error.exc_info[1] if isinstance(error, doctest.UnexpectedException) else error
        if FREE_THREADED and isinstance(cause, ModuleNotFoundError) and cause.name in ("simplejpeg", "tokenizers"):
            pytest.skip(f"{cause.name} has no free-threaded build")
        raise


@pytest.fixture(autouse=True, scope="module")
def _light():
    """Many tests fork or collect garbage, whose cost grows with all that the process has gathered."""
    gc.collect()
    gc.freeze()
    memory.release()
    pa.default_memory_pool().release_unused()


@pytest.fixture(scope="session")
def _caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path_factory, monkeypatch, _caches):
    """Gives each test a cache folder of its own and no launcher, and each docstring a folder to write in."""
    monkeypatch.setenv("FEEDLINE_CACHE", tempfile.mkdtemp(dir=_caches))  # mktemp would list all the earlier ones
    for name in "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK":  # no cloud driver may look for its machine's metadata
        monkeypatch.setenv(name, "true")
    for name in list(os.environ):
        if name.startswith(LAUNCHERS):
            monkeypatch.delenv(name)
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))


@pytest.fixture
def recwarn(recwarn):
    """Only UserWarnings, as feedline's are. Others depend on earlier tests: once JAX has run, it warns of each fork."""
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", UserWarning)
    return recwarn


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
