"""Compiling kernels, and keeping their machine code. Each run is a new process, which must load or compile."""

import os
import pty
import subprocess
import sys

import pytest

from feedline.kernels import machine_code
from feedline.kernels.compiler import NOTICE

KERNEL = """
from feedline.kernels.jit import kernel

@kernel
def _plus(x, y):
    return x + y

@kernel
def twice(x):
    return _plus(x, x) + _plus(0, 0)
"""
RUN = "from doubling import twice; print(twice(2), 'loaded' if twice.stats.cache_hits else 'compiled')"
# As for a folder that is mounted read-only, which permissions cannot imitate for the superuser.
READ_ONLY = """
import tempfile
def refuse(*arguments, **options):
    raise OSError(30, "Read-only file system")
tempfile.TemporaryFile = refuse
"""
portable = pytest.mark.skipif(not machine_code.portable_settings(), reason="this processor has no AVX2")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "doubling.py").write_text(KERNEL)

    def run(code=RUN, before=(), stderr=None, **settings):
        command = [*before, sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, env=os.environ | settings, text=True, stderr=stderr).strip()

    return run


def test_code_is_kept_for_each_type_until_it_is_damaged_or_its_source_changes(run, tmp_path):
    assert run(RUN + "; twice(1.5)") == "4 compiled"
    files = list((tmp_path / "kernels/feedline").iterdir())
    assert len(files) == 2  # and none for the callee
    assert run() == "4 loaded"
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert run() == "4 compiled"
    (tmp_path / "doubling.py").write_text(KERNEL.replace("x + y", "x + y + 1"))
    assert run() == "6 compiled"


def test_a_terminal_is_told_once_of_compiling_and_never_of_loading(run):
    ours, theirs = pty.openpty()
    for _ in range(2):
        run(RUN + "; twice(1.5)", stderr=theirs)
    assert os.read(ours, 9999).decode().strip() == NOTICE
    os.close(ours)
    os.close(theirs)


@portable
def test_compiled_code_serves_another_processor_with_avx2_where_nothing_can_be_written(run, tmp_path):
    command = [sys.executable, "-c", "from feedline.cli.main import feedline; feedline()", "compile", "--json", "--"]
    assert '"kernels": 1, "portable": true' in run(before=command)
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": machine_code.PORTABLE_FEATURES + ",+pclmul"}
    assert run(READ_ONLY + RUN, **haswell) == "4 loaded"
    assert run(READ_ONLY + RUN, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="+sse4.2") == "4 compiled"
    assert len(list((tmp_path / "kernels/feedline").iterdir())) == 1
