"""`feedline compile`. That its code serves other processors is tested with the kernels."""

import subprocess
import sys

import pytest

UNCALLED = """
import importlib, pathlib, pkgutil
from numba.core.dispatcher import Dispatcher
from feedline import kernels
from feedline.cli.small_jobs import JOBS

for name, job in JOBS.items():
    pathlib.Path(name).mkdir()
    job(pathlib.Path(name))
for module in pkgutil.walk_packages(kernels.__path__, "feedline.kernels."):
    names = vars(importlib.import_module(module.name)).items()
    print(*(name for name, value in names if isinstance(value, Dispatcher) and not value.signatures))
"""


@pytest.mark.slow
def test_the_small_jobs_call_every_kernel(tmp_path):
    pytest.importorskip("simplejpeg")
    uncalled = subprocess.check_output([sys.executable, "-W", "ignore", "-c", UNCALLED], cwd=tmp_path, text=True)
    assert set(uncalled.split()) - {"checksum"} == {"follow"}  # one serves other kernels, and one damaged JPEGs


def test_a_program_that_fails_fails_the_build(run, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    assert "ended with the status 3" in run("compile", "--", sys.executable, "-c", "exit(3)", status=1).output


def test_a_folder_that_cannot_be_written_is_named(run, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "file"))
    assert f"cannot write to {tmp_path / 'file'}" in run("compile", status=1).output
